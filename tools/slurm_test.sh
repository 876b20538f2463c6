#!/usr/bin/env bash
# Test under Slurm: slurm_test.sh PARTITION JOB_NAME MODEL [flags of test.py]
# MODEL is a model file, a released model's name, or a config and its checkpoint.
set -euo pipefail
usage="usage: $0 PARTITION JOB_NAME MODEL [flags of test.py]"
: "${3:?$usage}"
exec bash "$(dirname "$0")/slurm_launch.sh" "$1" "$2" test.py "${@:3}"
