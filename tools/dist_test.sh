#!/usr/bin/env bash
# Test in several processes: dist_test.sh CONFIG CHECKPOINT PROCESSES [flags of test.py]
set -euo pipefail
usage="usage: $0 CONFIG CHECKPOINT PROCESSES [flags of test.py]"
exec bash "$(dirname "$0")/launch.sh" "${3:?$usage}" test.py "$1" "$2" "${@:4}"
