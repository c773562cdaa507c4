#!/usr/bin/env bash
# A Ray cluster on this machine's loopback address, for trying `ray job submit`. It runs until Ctrl-C.
#   cluster/local.sh [NODES [CPUS_EACH [OPTIONS OF THE HEAD'S `ray start`...]]]
set -euo pipefail

nodes=${1:-1}
cores=$(getconf _NPROCESSORS_ONLN)
cpus=${2:-$((cores > nodes ? cores / nodes : 1))}
shift $(($# < 2 ? $# : 2))

export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$([[ $(uname) == Darwin ]] && echo lo0 || echo lo)}
# Without this file, a head asks three cloud metadata services where it runs.
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml
ray get-auth-token --generate >/dev/null

address_file=${RAY_TMPDIR:-${TMPDIR:-/tmp}}/ray/ray_current_cluster
started=$(mktemp)
trap 'rm -f "$started"; kill $(jobs -p) 2>/dev/null; wait' EXIT
ray start --head --block --dashboard-host 127.0.0.1 --num-cpus "$cpus" "$@" &
head=$!
until [[ $address_file -nt $started && -s $address_file ]]; do
  kill -0 $head
  sleep 0.2
done
address=$(<"$address_file")
for ((node = 1; node < nodes; node++)); do
  # Nodes on one machine must not hand the same ports to their workers.
  ray start --block --address "$address" --num-cpus "$cpus" --dashboard-agent-listen-port 0 \
    --min-worker-port 0 --max-worker-port 0 &
done
wait $head
