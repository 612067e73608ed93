#!/bin/bash
# A study on a Ray cluster of the job's nodes. From shared storage, with the environment active:
#   sbatch --nodes=4 --gpus-per-node=4 deploy/slurm.sbatch lambda_r data.root=$HOME/data
# The arguments are those of `tal-study run`. After pre-emption or the time limit it is requeued and goes on.
#SBATCH --job-name=tal-study
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

# Ray's ports are open to the cluster's network, so each job has a token of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
run=$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}

start_ray() {
    srun --overlap --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        python -m tal_study.ray_start --block --num-cpus="$SLURM_CPUS_PER_TASK" \
        --object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0 "${@:2}" >/dev/null &
}

wait_for_nodes() {
    for _ in {1..100}; do
        timeout 60 python -c 'import ray, sys
ray.init(sys.argv[1])
sys.exit(len(ray.nodes()) < int(sys.argv[2]))' "$address" "$1" &>/dev/null && return
        sleep 3
    done
    echo "Ray did not start on $1 nodes" >&2
    exit 1
}

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false --temp-dir="/tmp/ray-$run"
wait_for_nodes 1
for node in "${nodes[@]:1}"; do start_ray "$node" --address="$address"; done
wait_for_nodes "${#nodes[@]}"

tal-study run "$@" --address "$address" &
driver=$!
trap 'kill "$driver"; wait "$driver" || true; scontrol requeue "$SLURM_JOB_ID"' USR1
wait "$driver"
