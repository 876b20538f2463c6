#!/usr/bin/env bash
# Train in several processes: dist_train.sh CONFIG PROCESSES [flags of train.py]
set -euo pipefail
usage="usage: $0 CONFIG PROCESSES [flags of train.py]"
exec bash "$(dirname "$0")/launch.sh" "${2:?$usage}" train.py "$1" "${@:3}"
