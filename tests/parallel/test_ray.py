"""Extraction on Ray: on one real cluster, and on a pretend one for GPUs and for exact timing."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent import futures
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import need
from factories import noise_video

import actdet
from actdet.features import file
from actdet.features.store import ExtractionResult
from actdet.parallel import ray as cluster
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
    own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    command = [*ISOLATED, sys.executable, Path(__file__).with_name("ray_scenario.py")]
    run = subprocess.run(command, env=own | settings, capture_output=True, text=True, timeout=300)
    print(run.stdout, run.stderr)
    assert run.returncode == 1
    assert "Traceback" not in run.stdout + run.stderr
    results = Path("results.txt").read_text().splitlines()
    assert [Path(line).name for line in results] == [f"{name}.npz" for name in expected]
    assert "on 2 nodes" in run.stdout
    assert "other jobs are using this node, so actdet takes 1 of its CPUs" in run.stdout
    assert "note: a.mp4 is opened (on " in run.stdout
    assert "in/crash.mp4: 3 workers died on it" in run.stdout
    assert run.stdout.count("workers died on it") == 1
    assert "6 videos: " in run.stdout
    assert "2 failed" in run.stdout
    for name, path in expected.items():
        assert np.array_equal(file.load(Path(f"features/{name}.npz")).rgb, file.load(path).rgb)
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
    """Its calls are futures, which all fail when it dies."""

    def __init__(self, ray, options):
        self.ray, self.options, self.calls, self.videos = ray, options, [], []
        self.is_dead = False
        self.start, self.messages, self.ensure = (
            SimpleNamespace(remote=lambda *arguments, work=work: self.call(work, arguments))
            for work in (self.set_up, list, self.extract)
        )
        ray.actors.append(self)

    def call(self, work, arguments):
        def run():
            result = work(*arguments)
            with self.ray.lock:
                if not call.done():
                    call.set_result(result)

        self.calls.append(call := futures.Future())
        if self.is_dead:
            self.die()
        elif self.options["scheduling_strategy"] not in self.ray.never_scheduled:
            threading.Thread(target=run).start()
        return call

    def die(self):
        with self.ray.lock:
            self.is_dead = True
            for call in self.calls:
                if not call.done():
                    call.set_exception(RayError("The actor died."))

    def set_up(self, settings, cores, folder, recipe, needed, hardware):
        self.device = hardware.device
        if self.options["scheduling_strategy"] in self.ray.broken:
            self.die()

    def extract(self, video):
        if self.options["scheduling_strategy"] == "old":
            return DeviceError("cuda:0", "PyTorch has no kernels for it")
        self.videos.append(video.id)
        deadline = time.monotonic() + 5
        while not self.ray.videos_may_end() and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.02 if video.id.startswith("crash") else 0.06)
        if video.id.startswith("crash"):
            self.die()
        return ExtractionResult(
            video.id, video.path, file.VideoSource(str(video.path), video.id, 1, [])
        )


class PretendRay:
    exceptions = SimpleNamespace(RayError=RayError, RayTaskError=ZeroDivisionError)
    util = SimpleNamespace(
        scheduling_strategies=SimpleNamespace(
            NodeAffinitySchedulingStrategy=lambda node, soft: node
        )
    )
    kill, get = staticmethod(PretendActor.die), staticmethod(futures.Future.result)

    def __init__(self):
        self.total, self.free, self.never_scheduled, self.broken = {}, {}, [], []
        self.actors, self.lock, self.videos_may_end = [], threading.Lock(), lambda: True
        state = SimpleNamespace(available_resources_per_node=lambda: self.total | self.free)
        self._private = SimpleNamespace(state=state)

    def nodes(self):
        return [
            {"NodeID": name, "NodeManagerHostname": name, "Alive": True, "Resources": resources}
            for name, resources in self.total.items()
        ]

    def remote(self, _):
        return SimpleNamespace(
            options=lambda **given: SimpleNamespace(remote=lambda: PretendActor(self, given))
        )

    def wait(self, calls, timeout):
        return futures.wait(calls, timeout)

    def grants(self):
        names = ("scheduling_strategy", "num_cpus", "num_gpus")
        return sorted((*map(actor.options.get, names), actor.device) for actor in self.actors)


@pytest.fixture
def ray(monkeypatch, caplog):
    pretend = PretendRay()
    monkeypatch.setattr(cluster, "_connected", lambda address, stack: pretend)
    monkeypatch.setattr(cluster, "POLL_S", 0.01)
    caplog.set_level(logging.INFO, "actdet")
    yield pretend
    assert all(actor.is_dead for actor in pretend.actors)


def extract(names="abcd", **options):
    for name in names:
        Path(f"{name}.mp4").touch()
    return list(actdet.extract([f"{name}.mp4" for name in names], ray="pretend", **options))


@pytest.mark.parametrize(
    ("options", "grants"),
    [
        ({}, [("cpu", 8, 0, "cpu"), *[("gpu", 4, 1, "auto")] * 2]),
        ({"precision": "fp16"}, [("gpu", 4, 1, "auto")] * 2),
        ({"device": "cuda"}, [("gpu", 4, 1, "cuda")] * 2),
        ({"precision": "int8"}, [("cpu", 8, 0, "cpu"), ("gpu", 9, 0, "cpu")]),
    ],
)
def test_the_nodes_that_are_taken(ray, options, grants):
    ray.total = {"head": {}, "cpu": {"CPU": 8}, "gpu": {"CPU": 9, "GPU": 2}}
    ray.videos_may_end = lambda: len(ray.actors) == len(grants)
    assert extract(**options) == list("abcd")
    assert ray.grants() == grants


def test_fp16_on_a_cluster_without_a_gpu_is_refused(ray):
    ray.total = {"cpu": {"CPU": 8}}
    with pytest.raises(actdet.ActdetError, match=r"no node offers .* --precision fp16"):
        extract(precision="fp16")


@pytest.mark.parametrize(("free", "each"), [(7, 3), (1, 0.5)])
def test_gpus_share_the_cpus_that_are_free(ray, free, each):
    ray.total, ray.free = {"gpu": {"CPU": 8, "GPU": 2}}, {"gpu": {"CPU": free, "GPU": 2}}
    ray.videos_may_end = lambda: len(ray.actors) == 2
    extract()
    assert ray.grants() == [("gpu", each, 1, "auto")] * 2


def test_no_video_waits_for_a_node_that_is_taken_or_broken(ray, caplog):
    ray.total = {name: {"CPU": 4} for name in ("busy", "just taken", "broken", "free")}
    ray.free, ray.never_scheduled, ray.broken = {"busy": {}}, ["just taken"], ["broken"]
    ray.videos_may_end = lambda: "busy: " in caplog.text and "on broken" in caplog.text
    assert extract() == list("abcd")
    assert "busy: other jobs are using this node, so actdet waits for it" in caplog.text
    assert "A worker on broken is left out: The actor died." in caplog.text


def test_a_gpu_that_fails_ends_the_run_only_if_it_is_the_last(ray, caplog):
    ray.total = {name: {"CPU": 2, "GPU": 1} for name in ("old", "new")}
    ray.videos_may_end = lambda: "is left out" in caplog.text
    assert extract(device="cuda") == list("abcd")
    assert caplog.text.count("A worker on old is left out: cuda:0 cannot be used") == 1
    del ray.total["new"]
    with pytest.raises(DeviceError, match="no kernels"):
        extract(device="cuda")


def test_an_actor_that_lost_its_cpus_to_another_job_asks_for_the_rest(ray, monkeypatch):
    def kill(actor):
        ray.free, ray.never_scheduled = {"cpu": {"CPU": 3}}, []
        actor.die()

    monkeypatch.setattr(cluster, "START_S", 0.2)
    ray.total, ray.never_scheduled, ray.kill = {"cpu": {"CPU": 4}}, ["cpu"], kill
    assert extract("a") == ["a"]
    assert (ray.actors[0].options["num_cpus"], ray.actors[-1].options["num_cpus"]) == (4, 3)


@pytest.mark.parametrize(
    ("state", "cause"),
    [({"free": {"cpu": {}}}, "other jobs hold"), ({"broken": ["cpu"]}, "All workers were lost")],
)
def test_a_run_without_any_worker_ends(ray, monkeypatch, state, cause):
    monkeypatch.setattr(cluster, "PATIENCE_S", 0.2 if "free" in state else 60)
    vars(ray).update(state, total={"cpu": {"CPU": 8}})
    with pytest.raises(actdet.ActdetError, match=cause):
        extract()


def test_only_the_videos_that_kill_their_workers_are_reported(ray):
    ray.total = {"cpu": {"CPU": 16}}
    ray.videos_may_end = lambda: len(ray.actors[0].videos) >= 4
    with pytest.raises(actdet.IncompleteError) as ending:
        extract(["a", "crash1", "b", "c", "crash2", "d"])
    assert ending.value.problems == [
        f"crash{n}.mp4: 3 workers died on it. Check their memory." for n in (1, 2)
    ]
    assert list(ending.value.result) == list("abcd")
    assert {"a", "crash1"} <= set(ray.actors[0].videos)
