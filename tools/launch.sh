#!/usr/bin/env bash
# Start a tool under torchrun: launch.sh PROCESSES TOOL [arguments]
# For several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nproc-per-node "$1" --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    "$(dirname "$0")/$2" "${@:3}" --launcher pytorch
