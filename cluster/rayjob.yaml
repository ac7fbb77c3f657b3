# One study on a KubeRay cluster of its own, which is deleted afterwards. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dsca-ray-study
spec:
  entrypoint: python -m dsca_ray.pipeline
  runtimeEnvYAML: |
    env_vars:
      DSCA_RAY_CONFIG: s3://CHANGE-ME/study.yaml
  backoffLimit: 3  # a new attempt carries on where the last one stopped
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP  # reach the dashboard with kubectl port-forward
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: dsca-ray  # bind it to a role that can use the bucket
          containers:
            - name: ray
              image: CHANGE-ME/dsca-ray:latest
              env:  # what the groups below can grow to
                - {name: DSCA_RAY_MAX_CPUS, value: "320"}
                - {name: DSCA_RAY_MAX_GPUS, value: "4"}
              resources:
                limits: {cpu: 8, memory: 32Gi, ephemeral-storage: 120Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: dsca-ray  # bind it to a role that can use the bucket
            containers:
              - name: ray
                image: CHANGE-ME/dsca-ray:latest
                resources:
                  limits: {cpu: 32, memory: 64Gi, ephemeral-storage: 120Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: dsca-ray  # bind it to a role that can use the bucket
            containers:
              - name: ray
                image: CHANGE-ME/dsca-ray:latest
                resources:
                  limits: {cpu: 16, memory: 96Gi, ephemeral-storage: 120Gi, nvidia.com/gpu: 1}
