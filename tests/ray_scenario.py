"""Extracts `in/` on a Ray cluster of two nodes, and meanwhile kills an actor and then a node.

test_ray.py runs this in a network namespace of its own, which has loopback and nothing else.
"""

import fcntl
import socket
import struct
import subprocess
import sys
from contextlib import suppress

from making import ROOT
from ray.cluster_utils import Cluster

SET_INTERFACE_FLAGS, UP = 0x8914, 1
QUICK_TO_MISS_A_NODE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 5,
}


def actors():
    import psutil  # Ray brings it

    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if "ray::_Worker" in " ".join(process.cmdline()) else []
    return found


def main():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", UP))
    options = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    head = {"include_dashboard": False, "_system_config": QUICK_TO_MISS_A_NODE, **options}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        second = cluster.add_node(**options)
        command = ["sh", ROOT / "examples/ray.sh", cluster.address, "in", "features"]
        mishaps = [lambda: actors()[0].kill(), lambda: cluster.remove_node(second, False)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
            for line in run.stderr:
                print(line, end="", flush=True)
                if " s of video in " in line and mishaps:
                    mishaps.pop(0)()
        return run.returncode
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    sys.exit(main())
