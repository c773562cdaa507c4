"""A Ray cluster of several nodes on this machine's loopback address, for trying jobs. It runs until Ctrl-C.

A node that dies is replaced, as an autoscaler would replace a spot machine.
"""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

# Ray reads these on import.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")

from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.utils import write_ray_address
from ray.cluster_utils import Cluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2)
    parser.add_argument("--cpus", type=int, help="For each node. By default, they share this machine's.")
    parser.add_argument("--dashboard-port", type=int, default=8265, help="Where `ray job submit` connects.")
    options = parser.parse_args()
    each = {"num_cpus": options.cpus or max((os.cpu_count() or 1) // options.nodes, 1), "num_gpus": 0}
    each |= {"object_store_memory": 1 << 30, "dashboard_agent_listen_port": 0}

    # Without this file, a head asks three cloud metadata services where it runs.
    if not (bootstrap := Path.home() / "ray_bootstrap_config.yaml").exists():
        bootstrap.write_text("{}\n")
    ensure_token_if_auth_enabled()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster = Cluster()
    try:
        cluster.add_node(**each, include_dashboard=True, dashboard_port=options.dashboard_port)
        nodes = [cluster.add_node(**each) for _ in range(options.nodes - 1)]
        write_ray_address(cluster.address)
        print(f"Ray is up, with {options.nodes} nodes, at {cluster.address}.", flush=True)
        while True:
            time.sleep(1)
            for place, node in enumerate(nodes):
                if "raylet" in dict(node.dead_processes()):
                    cluster.remove_node(node, allow_graceful=False)
                    nodes[place] = cluster.add_node(**each, wait=False)
                    print("A node died, and has been replaced.", flush=True)
    except KeyboardInterrupt:
        pass
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
