#!/usr/bin/env bash
# Start a tool under srun, one task to a GPU: slurm_launch.sh PARTITION JOB_NAME TOOL [arguments]
# Set GPUS (in all), GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS to change the request.
set -euo pipefail
tasks=${GPUS:-4}
per_node=${GPUS_PER_NODE:-$tasks}
read -ra more <<< "${SRUN_ARGS:-}"
exec srun --partition="$1" --job-name="$2" --kill-on-bad-exit=1 \
    --ntasks="$tasks" --ntasks-per-node="$per_node" --gres="gpu:$per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-4}" ${more[@]+"${more[@]}"} \
    "${PYTHON:-python}" -u "$(dirname "$0")/$3" "${@:4}" --launcher slurm
