#!/usr/bin/env bash
# Train under Slurm: slurm_train.sh PARTITION JOB_NAME CONFIG [flags of train.py]
set -euo pipefail
usage="usage: $0 PARTITION JOB_NAME CONFIG [flags of train.py]"
: "${3:?$usage}"
exec bash "$(dirname "$0")/slurm_launch.sh" "$1" "$2" train.py "${@:3}"
