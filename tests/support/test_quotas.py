"""A process's share of the work: its CPU quota, and its part of a job array."""

import os
import subprocess
from pathlib import Path

import pytest
from factories import ROOT

from actdet.support import concurrency

V2 = "30 25 0:26 {root} {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "35 25 0:31 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "37 25 0:33 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "46 25 0:42 / {top}/unified rw - cgroup2 cgroup2 rw"
)


def v1(group, quota):
    folder = f"cpu,cpuacct/{group}"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


MACHINES = {
    "docker --cpus 4": (V2, "/", "0::/", {"cpu.max": "400000 100000"}, 4),
    "a fraction": (V2, "/", "0::/", {"cpu.max": "125000 50000"}, 3),
    "less than a core": (V2, "/", "0::/", {"cpu.max": "10000 100000"}, 1),
    "no quota": (V2, "/", "0::/", {"cpu.max": "max 100000"}, 64),
    "more than there is": (V2, "/", "0::/", {"cpu.max": "9000000 100000"}, 64),
    "a pod's quota above a looser one": (
        *(V2, "/", "0::/pods/pod:1/box"),
        {"pods/pod:1/cpu.max": "200000 100000", "pods/pod:1/box/cpu.max": "800000 100000"},
        2,
    ),
    "another group's quota": (V2, "/", "0::/mine", {"theirs/cpu.max": "100000 100000"}, 64),
    "v1, only its own group mounted": (
        *(V1, "/docker/f00", "3:cpuset:/\n2:cpu,cpuacct:/docker/f00\n0::/"),
        v1(".", "300000"),
        3,
    ),
    "v1, nested": (
        *(V1, "/", "3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/"),
        v1(".", "-1") | v1("job", "600000") | v1("job/step", "-1") | v1("other", "100000"),
        6,
    ),
    "files of another form": ("junk", "/", "junk", {}, 64),
}


@pytest.fixture
def host(monkeypatch, tmp_path):
    """64 cores, and a folder that stands in for /proc/self."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(concurrency, "_PROCESS", tmp_path, raising=False)


@pytest.mark.parametrize("machine", MACHINES)
def test_the_cores_follow_the_tightest_quota(host, tmp_path, machine):
    mounts, root, groups, files, cores = MACHINES[machine]
    Path("mountinfo").write_text(mounts.format(root=root, top=tmp_path / "top") + "\n")
    Path("cgroup").write_text(groups + "\n")
    for name, content in files.items():
        Path("top", name).parent.mkdir(parents=True, exist_ok=True)
        Path("top", name).write_text(content + "\n")
    assert concurrency.usable_cores() == cores


def test_a_system_without_control_groups_has_all_its_cores(host):
    assert concurrency.usable_cores() == 64


@pytest.mark.parametrize(("arguments", "shard"), [([], "7/100"), (["20"], "7/20")])
def test_a_task_that_is_submitted_again_takes_the_same_part(arguments, shard):
    Path("actdet").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    Path("actdet").chmod(0o755)
    # As after `sbatch --array=7,12`.
    task = {"SLURM_ARRAY_TASK_ID": "7", "SLURM_ARRAY_TASK_COUNT": "2", "SLURM_ARRAY_TASK_MAX": "12"}
    called = subprocess.check_output(
        ["sh", ROOT / "examples/slurm.sh", "my videos", *arguments],
        env=os.environ | task | {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    assert called.splitlines() == ["extract", "--shard", shard, "-o", "features", "--", "my videos"]
