"""Workers on a Ray cluster: an actor for each GPU, or for each video that a CPU node reads at once.

The nodes share a file system, so only paths travel. Ray restarts an actor and retries its videos.
"""

import logging
import math
import os
import queue
import re
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from importlib.util import find_spec
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any

import cv2

from actdet.errors import ActdetError, UsageError
from actdet.features.holdings import Request
from actdet.features.store import FeatureStore, Job, Stored
from actdet.parallel import executor
from actdet.runtimes import Hardware
from actdet.runtimes.devices import DeviceError
from actdet.support.concurrency import limit_cores, usable_cores
from actdet.support.text import counted

log = logging.getLogger(__name__)

POLL_S = 0.5  # between looks at an actor's messages
# The variables that actors take from this process. No token is among them: the weights are
# public, and Ray's traffic is not encrypted.
_PATHS = re.compile("ACTDET_(WEIGHTS|CACHE)|HF_(HOME|HUB_CACHE|TOKEN_PATH)")
_SWITCHES = re.compile(r"HF_(ENDPOINT|HUB_(OFFLINE|DISABLE_\w+|\w+_TIMEOUT))|TRANSFORMERS_OFFLINE")


def connect(address: str, stack: ExitStack) -> Any:
    """Returns Ray's module. No thread may use it after `stack`, or it would start a new cluster."""
    if not find_spec("ray"):
        raise ActdetError("--ray needs the ray extra. Run `pip install ray`.")
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address == "local":
        raise UsageError("--ray local: for one machine, leave --ray out. --jobs sets its pace.")
    if "://" in address:
        raise UsageError(
            f"--ray {address}: actdet works on the cluster's own files, so it cannot connect from "
            "outside. Run it on one of the nodes, with the head's HOST:PORT (usually port 6379)."
        )
    # Under `uv run`, Ray would upload the working folder, videos and all.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    import ray

    if not ray.is_initialized():
        # Whatever `log_to_driver` is, Ray prints each death in the cluster.
        stack.enter_context(redirect_stdout(sys.stderr))
        no_files = {"excludes": ["*"]}  # if Ray was imported before the variable was set
        try:
            ray.init(address, log_to_driver=False, logging_level="error", runtime_env=no_files)
        except (ConnectionError, ValueError) as error:
            raise ActdetError(
                f"--ray {address}: no cluster answers there. Start one with `ray start --head`, "
                "and run this on one of its nodes."
            ) from error
        except (RuntimeError, ray.exceptions.RayError) as error:  # such as another Ray release
            raise ActdetError(f"--ray {address}: {' '.join(str(error).split())}") from error
        stack.callback(ray.shutdown)
    return ray


def start_workers(
    ray: Any, folder: Path, request: Request, hardware: Hardware, videos: int, stack: ExitStack
) -> list["_Worker"]:
    """Lists each worker once for every video that it reads at once. `stack` stops them."""
    nodes = [node for node in ray.nodes() if node["Alive"] and _device_on(node, hardware)]
    if not nodes:
        raise ActdetError(
            f"--ray {hardware.ray}: no node offers --device {hardware.device} with --precision "
            f"{hardware.precision}. `ray status` shows what the cluster has."
        )
    workers, most_cores = [], _most_cores(ray)
    for node in nodes:
        on_node = replace(hardware, device=_device_on(node, hardware), ray=None)
        cores, is_gpu = node["Resources"]["CPU"], on_node.device != "cpu"
        actors = int(node["Resources"]["GPU"]) if is_gpu else on_node.videos_at_once(int(cores), 1)
        actors = min(actors, videos)
        share = min(cores / actors, most_cores)
        share = math.floor(share) or math.floor(1000 * share) / 1000  # fractions only below 1
        capacity = on_node.videos_at_once(int(share), devices=1) if is_gpu else 1
        for _ in range(actors):
            worker = _Worker(ray, node, share, capacity, folder, request, on_node)
            stack.callback(worker.stop)
            workers += [worker] * capacity
    at_once = counted(len(workers), "video")
    log.info("Ray: up to %s at once, on %s", at_once, counted(len(nodes), "node"))
    return workers


def _device_on(node: dict[str, Any], hardware: Hardware) -> str:
    """Empty if the node does not suit the options."""
    if not node["Resources"].get("CPU"):
        return ""
    if node["Resources"].get("GPU") and hardware.device != "cpu" and hardware.precision != "int8":
        # Ray chooses the GPU. Under `auto`, the actor may find it unfit and take its CPUs instead.
        return hardware.device.partition(":")[0]
    return "cpu" if hardware.device in ("auto", "cpu") and hardware.precision != "fp16" else ""


def _most_cores(ray: Any) -> float:
    """What an actor may ask for. Ray tells only how many are free, and some node has the mean."""
    sizes = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    free = int(ray.available_resources().get("CPU", 0))
    if free < int(sum(sizes)):
        log.info("Ray: other jobs leave %d of the cluster's %d CPUs free.", free, sum(sizes))
    return math.ceil(free / len(sizes)) if 0 < free < int(sum(sizes)) else math.inf


def _settings() -> dict[str, str]:
    return {
        name: str(Path(value).expanduser().absolute()) if _PATHS.fullmatch(name) else value
        for name, value in os.environ.items()
        if value and (_PATHS.fullmatch(name) or _SWITCHES.fullmatch(name))
    }


class _Actor:
    """Runs on a node. Its network stays loaded from video to video."""

    def __init__(self, cores: float, folder: Path, request: Request, hardware: Hardware) -> None:
        limit_cores(cores)
        cv2.setNumThreads(usable_cores())
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger("actdet").addHandler(QueueHandler(self._records))
        logging.getLogger("actdet").setLevel(logging.INFO)
        store = FeatureStore(folder, request, hardware.precision)
        self._run = executor.local_workers(store.ensure, hardware)[0]

    def messages(self) -> list[tuple[int, str]]:
        messages = []
        with suppress(queue.Empty):
            while record := self._records.get_nowait():
                messages.append((record.levelno, record.getMessage()))
        return messages

    def ensure(self, job: Job, settings: dict[str, str]) -> Stored | ActdetError:
        os.environ.update(settings)  # not in the constructor, whose arguments the head stores
        try:
            return self._run(job)
        except ActdetError as error:
            return error  # Ray would wrap a raised one in its traceback


class _Worker(executor.RemoteWorker):
    """Starts an actor and gives it jobs. Paths go out absolute, and come back as first spelt."""

    def __init__(
        self,
        ray: Any,
        node: dict[str, Any],
        cores: float,
        capacity: int,
        folder: Path,
        request: Request,
        hardware: Hardware,
    ) -> None:
        self._ray, self._host, self._folder = ray, node["NodeManagerHostname"], folder
        pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        actor_class = ray.remote(
            scheduling_strategy=pinned(node["NodeID"], soft=False),
            num_cpus=cores,
            num_gpus=int(hardware.device != "cpu"),
            max_concurrency=capacity + 1,  # one is for its messages
            max_restarts=-1,
            max_task_retries=-1,
        )(_Actor)
        self._actor = actor_class.remote(cores, folder.absolute(), request, hardware)
        self._started = self._actor.__ray_ready__.remote()

    def is_ready(self) -> bool:
        return bool(self._ray.wait([self._started], timeout=0)[0])

    def stop(self) -> None:
        self._ray.kill(self._actor)

    def __call__(self, job: Job) -> Stored:
        ray, video = self._ray, job.source.video
        ensure = self._actor.ensure.options(max_task_retries=executor.MOST_ATTEMPTS - 1)
        call = ensure.remote(Job(replace(job.source, file=video.absolute())), _settings())
        has_ended = False
        while not has_ended:
            has_ended = bool(ray.wait([call], timeout=POLL_S)[0])
            self._relay_messages(video)
        try:
            result = ray.get(call)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:  # though the actor answers again
            problem = f"{video}: {executor.MOST_ATTEMPTS} workers died on it. Check their memory."
            raise executor.CrashError(problem) from error
        if isinstance(result, DeviceError | UsageError):  # other nodes may have what it lacks
            raise self._lost(str(result)) from result
        if isinstance(result, ActdetError):
            result.args = (self._respelt(str(result), video),)
            raise result
        for holding in result.holdings.values():
            for stream, (stored, name) in holding.places.items():
                path = self._folder / stored.path.relative_to(self._folder.absolute())
                holding.places[stream] = replace(stored, path=path), name
        source = replace(result.source, file=video, fingerprint=result.source.content)
        return replace(result, source=source, how=self._respelt(result.how, video))

    def _relay_messages(self, video: Path) -> None:
        """Logs what the actor has logged. It waits for a restart, unless other jobs hold it up."""
        try:
            messages = self._ray.get(self._actor.messages.remote(), timeout=executor.PATIENCE_S)
        except self._ray.exceptions.RayError as error:
            raise self._lost(str(error).strip().splitlines()[-1]) from error
        for level, text in messages:
            log.log(level, "%s (on %s)", self._respelt(text, video), self._host)

    def _respelt(self, text: str, video: Path) -> str:
        for path in (video, self._folder):
            text = text.replace(str(path.absolute()), str(path))
        return text

    def _lost(self, cause: str) -> executor.WorkerLostError:
        self.stop()
        return executor.WorkerLostError(f"A worker on {self._host} is left out: {cause}")
