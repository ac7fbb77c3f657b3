# ray up cluster/aws.yaml, once the two CHANGE-ME values are filled in. See docs/cluster.md.
cluster_name: dsca-ray
max_workers: 12
upscaling_speed: 2.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/dsca-ray:latest
  container_name: dsca-ray
  run_options:
    - --ulimit nofile=65536:65536
    # What the groups below can grow to, so that work is sized for that and not for the nodes of the moment.
    - --env DSCA_RAY_MAX_CPUS=320
    - --env DSCA_RAY_MAX_GPUS=4

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Throughput: 500, Encrypted: true}
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      InstanceType: c7a.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: &bucket-access {Arn: "arn:aws:iam::CHANGE-ME:instance-profile/ray-autoscaler-v1"}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6e.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: *bucket-access
      BlockDeviceMappings: *disk

# Everything is in the image. The launcher's default would install a nightly Ray.
setup_commands: []
head_setup_commands: []

# The dashboard stays on the head's loopback; `ray dashboard cluster/aws.yaml` tunnels to it over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
