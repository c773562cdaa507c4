#!/usr/bin/env bash
# A Ray head on this machine's loopback address, for trying `ray job submit`. It runs until Ctrl-C.
# Arguments go to `ray start`.
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$([[ $(uname) == Darwin ]] && echo lo0 || echo lo)}
# Without this file, a head asks three cloud metadata services where it runs.
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml
ray get-auth-token --generate >/dev/null

exec ray start --head --block --dashboard-host 127.0.0.1 "$@"
