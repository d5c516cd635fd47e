"""Extracts `in/` on a Ray cluster of two nodes, under `uv run` and beside another job.

One video kills every worker that opens it, and meanwhile a node is lost. test_ray.py runs this in a
network namespace of its own, which has loopback and nothing else.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

SET_INTERFACE_FLAGS, UP = 0x8914, 1
QUICK_TO_MISS_A_NODE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}
# Every Python on the nodes starts with this.
SITE = """
import json, logging, os, sys

def watch(event, arguments):
    path = str(arguments[0]) if event == "open" else ""
    if path.endswith(".mp4"):
        from actdet.support.concurrency import usable_cores

        seen = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
        seen |= {"cores": usable_cores()}
        with open(os.path.join(os.path.dirname(__file__), "seen.jsonl"), "a") as log:
            print(json.dumps(seen), file=log)
        logging.getLogger("actdet.video").warning("%s is opened", os.path.basename(path))
        if path.endswith("crash.mp4"):
            with open(os.path.join(os.path.dirname(__file__), "deaths"), "a") as log:
                print("died", file=log)
            os._exit(1)

sys.addaudithook(watch)
"""
OF_THE_COMMAND = {"HF_HOME": "hub", "HF_HUB_OFFLINE": "1", "HF_TOKEN": "made-up"}


def main():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", UP))
    plain = dict(os.environ)
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(SITE)
    os.environ["PYTHONPATH"] = os.pathsep.join([os.path.abspath("site"), *sys.path[1:]])  # noqa: PTH100
    options = {"object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    head = {"include_dashboard": False, "_system_config": QUICK_TO_MISS_A_NODE, **options}
    cluster = Cluster(initialize_head=True, head_node_args=head | {"num_cpus": 2})
    try:
        ray.init(cluster.address)
        ray.get(ray.util.placement_group([{"CPU": 1}]).ready())  # the other job
        second = cluster.add_node(num_cpus=1, **options)
        # Ray knows `uv run` by the command line of a parent process. Here, that is a shell.
        example = Path(__file__).parents[2] / "examples/ray.sh"
        Path("run").write_text('sh "$@" > results.txt\nexit $?\n')
        command = ["uv", "run", example, cluster.address, "in", "features", "--jobs=1"]
        with subprocess.Popen(
            command, executable="sh", env=plain | OF_THE_COMMAND, stderr=subprocess.PIPE, text=True
        ) as run:
            for line in run.stderr:
                print(line, end="", flush=True)
                if " s of video in " in line and second:
                    cluster.remove_node(second, False)
                    second = None
        assert not list(Path(cluster.head_node.get_session_dir_path()).rglob("*.mp4")), "uploaded"
        return run.returncode
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    sys.exit(main())
