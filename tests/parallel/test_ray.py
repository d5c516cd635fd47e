"""Extraction on Ray: on one real cluster, and on a pretend one for GPUs."""

import json
import logging
import os
import shutil
import subprocess
import sys
from concurrent import futures
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import need
from factories import noise_video

import actdet
from actdet.features import file
from actdet.features.store import FeatureStore
from actdet.parallel import ray as cluster
from actdet.runtimes import Hardware
from actdet.runtimes.devices import DeviceError

# When the first process of the namespace ends, so do all the others.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


def test_a_shared_cluster_survives_a_deadly_video_and_the_loss_of_a_node():
    can_isolate = shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"]).returncode
    need(can_isolate and find_spec("ray"), "Ray, and a network namespace to keep it in")
    for seed, name in enumerate(["a", "b", "crash", "d", "e"]):
        noise_video(f"in/{name}.mp4", seed=seed)
    Path("in/bad.mp4").write_text("no video")
    expected = actdet.extract("in/?.mp4", "serial")
    settings = {
        "HOME": str(Path.cwd()),  # where Ray saves a new cluster's token
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes Ray take loopback for its address
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    command = [*ISOLATED, sys.executable, Path(__file__).with_name("ray_scenario.py")]
    run = subprocess.run(
        command, env=inherited | settings, capture_output=True, text=True, timeout=300
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 1
    assert "Traceback" not in run.stdout + run.stderr
    results = Path("results.txt").read_text().splitlines()
    assert results == [f"features/{name}.npz" for name in expected]
    assert "on 2 nodes" in run.stdout
    assert "other jobs leave 2 of the cluster's 3 CPUs free" in run.stdout
    assert "note: a.mp4 is opened (on " in run.stdout
    assert "in/crash.mp4: 3 workers died on it" in run.stdout
    assert run.stdout.count("workers died on it") == 1
    assert "error: in/bad.mp4: " in run.stdout
    assert "6 videos: " in run.stdout
    assert "2 failed" in run.stdout
    for name, path in expected.items():
        assert np.array_equal(file.load(Path(f"features/{name}.npz")).rgb, file.load(path).rgb)
    assert Path("site/deaths").read_text().count("died") >= 3
    [seen] = map(json.loads, set(Path("site/seen.jsonl").read_text().splitlines()))
    assert seen == {"HF_HOME": str(Path.cwd() / "hub"), "HF_HUB_OFFLINE": "1", "cores": 1}


@pytest.mark.parametrize(
    ("address", "advice"),
    [("local", "leave --ray out"), ("ray://127.0.0.1:10001", "Run it on one of the nodes")],
)
@pytest.mark.parametrize("is_in_variable", [False, True])
def test_addresses_that_cannot_work_are_explained(monkeypatch, address, advice, is_in_variable):
    need(find_spec("ray"), "Ray")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was asked to connect"))
    monkeypatch.setenv("RAY_ADDRESS", address if is_in_variable else "")
    with pytest.raises(actdet.UsageError, match=advice):
        actdet.extract(noise_video("v.mp4"), ray="auto" if is_in_variable else address)


class RayError(Exception):
    pass


class PretendActor:
    """Extracts on this process's CPU, unless its node has a fault. Its calls are futures."""

    def __init__(self, ray, options, cores, folder, request, hardware):
        self.node, self.store = (
            options["scheduling_strategy"],
            FeatureStore(folder, request, "auto"),
        )
        self.fault, self.jobs, self.is_dead = ray.faults.get(self.node), ray.jobs, False
        self.__ray_ready__ = self.messages = SimpleNamespace(remote=lambda: self.call(list))
        self.ensure = SimpleNamespace(options=lambda **_: SimpleNamespace(remote=self.extract))
        ray.grants.append((self.node, options["num_cpus"], options["num_gpus"], hardware.device))
        ray.actors.append(self)

    def call(self, work):
        call = futures.Future()
        if self.is_dead or self.fault == "dead":
            call.set_exception(RayError("The actor died."))
        elif self.fault != "held":
            call.set_result(work())
        return call

    def extract(self, job, settings):
        self.jobs.append(job)
        if self.fault == "old":
            return self.call(lambda: DeviceError("cuda:0", "PyTorch has no kernels for it"))
        return self.call(lambda: self.store.ensure(job, "cpu"))


class PretendRay:
    exceptions = SimpleNamespace(RayError=RayError, RayTaskError=ZeroDivisionError)
    util = SimpleNamespace(
        scheduling_strategies=SimpleNamespace(
            NodeAffinitySchedulingStrategy=lambda node, soft: node
        )
    )
    get = staticmethod(futures.Future.result)
    wait = staticmethod(futures.wait)

    def __init__(self):
        self.total, self.faults, self.held_cpus = {"cpu": {"CPU": 8}}, {}, 0
        self.actors, self.grants, self.jobs = [], [], []

    def nodes(self):
        return [
            {"NodeID": name, "NodeManagerHostname": name, "Alive": True, "Resources": resources}
            for name, resources in self.total.items()
        ]

    def available_resources(self):
        return {"CPU": sum(node.get("CPU", 0) for node in self.total.values()) - self.held_cpus}

    def remote(self, **options):
        return lambda _: SimpleNamespace(remote=partial(PretendActor, self, options))

    def kill(self, actor):
        actor.is_dead = True


@pytest.fixture
def ray(monkeypatch):
    pretend = PretendRay()
    monkeypatch.setattr(cluster, "connect", lambda address, stack: pretend)
    yield pretend
    assert all(actor.is_dead for actor in pretend.actors)


def grants(ray, videos=9, **options):
    with ExitStack() as stack:
        cluster.start_workers(ray, Path(), None, Hardware(**options), videos, stack)
    return ray.grants


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("cpu", 4, 0, "cpu")] * 2 + [("gpu", 4, 1, "auto")] * 2),
        ({"videos": 1}, [("cpu", 8, 0, "cpu"), ("gpu", 9, 1, "auto")]),
        ({"precision": "fp16"}, [("gpu", 4, 1, "auto")] * 2),
        ({"device": "cuda", "jobs": 5}, [("gpu", 4, 1, "cuda")] * 2),
        ({"precision": "int8", "jobs": 1}, [("cpu", 8, 0, "cpu"), ("gpu", 9, 0, "cpu")]),
    ],
)
def test_the_nodes_that_are_taken(ray, options, expected):
    ray.total = {"head": {}, "cpu": {"CPU": 8}, "gpu": {"CPU": 9, "GPU": 2}}
    assert grants(ray, **options) == expected


def test_fp16_on_a_cluster_without_a_gpu_is_refused(ray):
    with pytest.raises(actdet.ActdetError, match=r"no node offers .* --precision fp16"):
        grants(ray, precision="fp16")


@pytest.mark.parametrize(("held", "each"), [(1, 4), (5, 3), (8, 4)])
def test_a_worker_fits_into_the_cpus_that_are_left(ray, held, each):
    ray.held_cpus = held
    assert grants(ray) == [("cpu", each, 0, "cpu")] * 2


def test_no_video_waits_for_a_node_that_is_held_or_dead(ray, caplog):
    ray.total = {name: {"CPU": 4} for name in ("held", "dead", "free")}
    ray.faults = {"held": "held", "dead": "dead"}
    assert list(actdet.extract(noise_video("v.mp4"), ray="pretend")) == ["v"]
    assert caplog.messages == ["A worker on dead is left out: The actor died."]


def test_a_gpu_that_fails_ends_the_run_only_if_it_is_the_last(ray, caplog):
    ray.total, ray.faults = {name: {"CPU": 2, "GPU": 1} for name in ("old", "new")}, {"old": "old"}
    assert list(actdet.extract(noise_video("v.mp4"), ray="pretend", device="cuda")) == ["v"]
    assert caplog.text.count("A worker on old is left out: cuda:0 cannot be used") == 1
    del ray.total["new"]
    with pytest.raises(DeviceError, match="no kernels"):
        actdet.extract("v.mp4", ray="pretend", device="cuda")


def test_paths_are_absolute_only_on_the_workers(ray, caplog):
    caplog.set_level(logging.INFO, "actdet")
    inputs = [
        noise_video("in/v.mp4"),
        *actdet.extract(noise_video("w.mp4", seed=1), "old").values(),
    ]
    assert actdet.extract("in", ray="pretend") == {"v": Path("features/v.npz")}
    actdet.detect(inputs, ray="pretend", output="cluster.csv")
    actdet.detect(inputs, output="local.csv")
    assert Path("cluster.csv").read_text() == Path("local.csv").read_text()
    assert caplog.messages.count("in/v.mp4: reusing features/v.npz") == 2
    assert [job.source.file for job in ray.jobs] == [Path("in/v.mp4").absolute()] * 2
