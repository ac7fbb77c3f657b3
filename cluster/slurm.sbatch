#!/usr/bin/env bash
# sbatch cluster/slurm.sbatch study.yaml, from an environment in which dsca-ray is installed. See docs/cluster.md.
#SBATCH --job-name=dsca-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=1
#SBATCH --mem=128G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
export RAY_idle_worker_killing_time_threshold_ms=120000  # starting a worker takes a second of imports
export DSCA_RAY_CACHE=${SLURM_TMPDIR:-/tmp}/dsca-ray-$USER  # each node's own disk
export DSCA_RAY_MAX_CPUS=$((SLURM_JOB_NUM_NODES * SLURM_CPUS_PER_TASK))
export DSCA_RAY_MAX_GPUS=$((SLURM_JOB_NUM_NODES * ${SLURM_GPUS_ON_NODE:-0}))

head=$(hostname)
port=$((20000 + SLURM_JOB_ID % 10000))
node=(--block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")

srun --nodes=1 --ntasks=1 --nodelist="$head" \
    ray start --head --port="$port" --dashboard-host=127.0.0.1 --disable-usage-stats "${node[@]}" &
for _ in {1..60}; do ray status --address="$head:$port" &>/dev/null && break; sleep 2; done

if ((SLURM_JOB_NUM_NODES > 1)); then
    srun --nodes=$((SLURM_JOB_NUM_NODES - 1)) --ntasks=$((SLURM_JOB_NUM_NODES - 1)) --exclude="$head" \
        ray start --address="$head:$port" "${node[@]}" &
fi

RAY_ADDRESS=$head:$port python -m dsca_ray.pipeline "$@"
