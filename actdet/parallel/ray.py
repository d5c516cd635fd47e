"""Extraction on a Ray cluster, with an actor for each GPU, or for each node that has none.

The nodes share a file system, so only paths travel.
"""

import logging
import math
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from logging.handlers import QueueHandler
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2

from actdet.errors import ActdetError, InputError, UsageError
from actdet.features.holdings import Request
from actdet.features.store import FeatureStore, Job, Stored
from actdet.parallel.executor import local_workers
from actdet.runtimes import Hardware
from actdet.runtimes.devices import DeviceError
from actdet.support.concurrency import limit_cores, usable_cores
from actdet.support.text import counted

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 3
POLL_S = 0.5  # between looks at a node's free CPUs, and at an actor's messages
START_S = 60  # an actor that takes longer has probably lost its CPUs to another job
PATIENCE_S = 180  # for a run without any actor
# The variables that actors take from this process. No token is among them: the weights are
# public, and Ray's traffic is not encrypted.
_PATHS = re.compile("ACTDET_(WEIGHTS|CACHE)|HF_(HOME|HUB_CACHE|TOKEN_PATH)")
_SWITCHES = re.compile(r"HF_(ENDPOINT|HUB_(OFFLINE|DISABLE_\w+|\w+_TIMEOUT))|TRANSFORMERS_OFFLINE")


def start_workers(
    folder: Path, request: Request, hardware: Hardware, stack: ExitStack
) -> list[Callable[[Job], Stored]]:
    """One worker for each video that the cluster can read at once, if all of it is free."""
    ray = _connected(hardware.ray or "", stack)
    slots = [slot for node in ray.nodes() if node["Alive"] for slot in _slots(node, hardware)]
    if not slots:
        raise ActdetError(
            f"--ray {hardware.ray}: no node offers --device {hardware.device} with --precision "
            f"{hardware.precision}. `ray status` shows what the cluster has."
        )
    workers = sum(slot.videos_at_once(slot.cores) for slot in slots)
    nodes = counted(len({slot.node for slot in slots}), "node")
    log.info("Ray: up to %s at once, on %s", counted(workers, "video"), nodes)
    pool = _ActorPool(ray, folder.absolute(), request)
    stack.callback(pool.close)
    pool.start(slots)
    return [pool.ensure] * workers


def _connected(address: str, stack: ExitStack) -> Any:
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
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray._private import ray_constants, worker

    if not ray.is_initialized():
        # Whatever `log_to_driver` is, Ray prints each death in the cluster among the results.
        stack.enter_context(patch.object(worker, "_worker_logs_enabled", False, create=True))
        try:
            # Under `uv run`, Ray would upload the working folder, videos and all. It reads the
            # variable of this name only at import.
            with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, create=True):
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise ActdetError(
                f"--ray {address}: no cluster answers there. Start one with `ray start --head`, "
                "and run this on one of its nodes."
            ) from error
        except (RuntimeError, ray.exceptions.RayError) as error:  # such as another Ray release
            raise ActdetError(f"--ray {address}: {' '.join(str(error).split())}") from error
        stack.callback(ray.shutdown)
    return ray


@dataclass(frozen=True)
class _Slot:
    """The place for one actor: a GPU with its share of the node's cores, or a node without one."""

    node: str
    host: str
    hardware: Hardware
    cores: float

    @property
    def gpus(self) -> int:
        return int(self.hardware.device != "cpu")

    def videos_at_once(self, cores: float) -> int:
        return self.hardware.videos_at_once(int(cores), devices=1)

    def cores_among(self, free: dict[str, float]) -> float:
        """How many cores to ask for. Ray takes a fraction only below 1."""
        sharers = int(free.get("GPU", 0)) if self.gpus else 1
        cores = min(self.cores, free.get("CPU", 0) / sharers) if sharers else 0
        return math.floor(cores) or math.floor(100 * cores) / 100


def _slots(node: dict[str, Any], hardware: Hardware) -> list[_Slot]:
    cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    if gpus and hardware.device != "cpu" and hardware.precision != "int8":
        # Ray chooses the GPU. Under `auto`, the actor may find it unfit and take its CPUs instead.
        device, count = hardware.device.partition(":")[0], gpus
    elif hardware.device in ("auto", "cpu") and hardware.precision != "fp16":
        device, count = "cpu", 1
    else:
        return []
    own = replace(hardware, device=device, ray=None)
    slot = _Slot(node["NodeID"], node["NodeManagerHostname"], own, cores / count)
    return [slot] * count if cores else []


def _settings() -> dict[str, str]:
    return {
        name: str(Path(value).expanduser().absolute()) if _PATHS.fullmatch(name) else value
        for name, value in os.environ.items()
        if value and (_PATHS.fullmatch(name) or _SWITCHES.fullmatch(name))
    }


class _Worker:
    """The actor's side. Its network stays loaded from video to video."""

    # Not the constructor, whose arguments the cluster's head would store.
    def start(
        self,
        settings: dict[str, str],
        cores: float,
        folder: Path,
        request: Request,
        own: Hardware,
    ) -> None:
        os.environ.update(settings)
        limit_cores(cores)
        cv2.setNumThreads(usable_cores())
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logging.getLogger("actdet").addHandler(QueueHandler(self._records))
        logging.getLogger("actdet").setLevel(logging.INFO)
        self._run = local_workers(FeatureStore(folder, request, own.precision).ensure, own)[0]

    def messages(self) -> list[tuple[int, str]]:
        records = [self._records.get() for _ in range(self._records.qsize())]
        return [(record.levelno, record.getMessage()) for record in records]

    def ensure(self, video: Job) -> Stored | ActdetError:
        try:
            return self._run(video)
        except ActdetError as error:
            return error  # Ray would wrap a raised one in its traceback


@dataclass(eq=False)
class _Actor:
    """This process's side of an actor that has started."""

    handle: Any
    slot: _Slot
    capacity: int
    videos: int = 0
    is_reserved: bool = False  # for a video that must run alone
    is_lost: bool = False
    fault: ActdetError | None = None  # why its device cannot do the work
    relaying: threading.Lock = field(default_factory=threading.Lock)


class _ActorPool:
    """A thread for each slot keeps an actor there. Videos go only to actors that have started."""

    def __init__(self, ray: Any, folder: Path, request: Request) -> None:
        self._ray, self._request = ray, (folder, request)
        self._actor_class = ray.remote(_Worker)
        self._actors: list[_Actor] = []
        self._threads: list[threading.Thread] = []
        self._change, self._closed = threading.Condition(), threading.Event()
        self._last_had_actor = time.monotonic()
        self._ending = ActdetError("All workers were lost. Run the command again to go on.")

    def start(self, slots: list[_Slot]) -> None:
        for slot in slots:
            thread = threading.Thread(target=self._keep_filled, args=(slot,), daemon=True)
            thread.start()
            self._threads.append(thread)

    def close(self) -> None:
        """Ends all calls to Ray, since one after `ray.shutdown` would start a new cluster."""
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def ensure(self, video: Job) -> Stored:
        deaths, is_suspect = 0, False
        while deaths < MOST_ATTEMPTS:
            # Any of an actor's videos may have killed it. Only a run alone shows which.
            with self._actor_with_room(alone=is_suspect) as actor:
                if not self._relay_messages(actor):
                    continue
                if result := self._run_on(actor, video):
                    return result
                if not actor.fault:
                    log.warning("%s: its worker on %s was lost.", video.source, actor.slot.host)
                    deaths, is_suspect = deaths + self._is_alive(actor.slot), True
        raise InputError(f"{video.source}: {deaths} workers died on it. Check their memory.")

    def _run_on(self, actor: _Actor, video: Job) -> Stored | None:
        """None means that another actor must take the video."""
        call = actor.handle.ensure.remote(
            video._replace(
                source=replace(
                    video.source, file=video.source.file and video.source.file.absolute()
                )
            )
        )
        try:
            result = self._ray.get(call)
        except self._ray.exceptions.RayTaskError:
            raise
        except self._ray.exceptions.RayError:
            if self._closed.is_set():
                raise CancelledError from None
            actor.is_lost = True
            return None
        self._relay_messages(actor)
        if isinstance(result, DeviceError | UsageError):  # other nodes may have what it lacks
            actor.fault, actor.is_lost = result, True
            return None
        if isinstance(result, ActdetError):
            raise result
        return result

    @contextmanager
    def _actor_with_room(self, alone: bool) -> Iterator[_Actor]:
        with self._change:
            while not (actor := self._least_busy(alone)):
                self._change.wait(POLL_S)
            actor.videos, actor.is_reserved = actor.videos + 1, alone
        try:
            with self._change:
                self._change.wait_for(lambda: not alone or actor.videos == 1)
            yield actor
        finally:
            with self._change:
                actor.videos -= 1
                actor.is_reserved &= not alone
                self._change.notify_all()

    def _least_busy(self, alone: bool) -> _Actor | None:
        """An actor with room, or None to wait for one. Raises if none can be expected."""
        if self._closed.is_set():
            raise CancelledError
        if not any(thread.is_alive() for thread in self._threads):
            raise self._ending
        if not self._actors and time.monotonic() > self._last_had_actor + PATIENCE_S:
            raise ActdetError(
                f"No worker could start in {PATIENCE_S} s. `ray status` shows whether other jobs "
                "hold the cluster. Run the command again when some of it is free."
            )
        open_ = [actor for actor in self._actors if not (actor.is_lost or actor.is_reserved)]
        open_ = [actor for actor in open_ if alone or actor.videos < actor.capacity]
        return min(open_, key=lambda a: (a.videos / a.capacity, -a.slot.gpus), default=None)

    def _keep_filled(self, slot: _Slot) -> None:
        ray, is_first = self._ray, True
        pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(slot.node, False)
        while not self._closed.is_set() and self._is_alive(slot):
            free = ray._private.state.available_resources_per_node().get(slot.node, {})
            cores = slot.cores_among(free)
            if is_first and cores < slot.cores_among({"CPU": slot.cores, "GPU": 1}):
                plan = f"actdet takes {cores:g} of its CPUs" if cores else "actdet waits for it"
                log.info("%s: other jobs are using this node, so %s.", slot.host, plan)
            is_first = False
            if cores:
                capacity = slot.videos_at_once(cores)
                handle = self._actor_class.options(
                    scheduling_strategy=pinned,
                    num_cpus=cores,
                    num_gpus=slot.gpus,
                    max_concurrency=capacity + 1,  # one is for its messages
                ).remote()
                try:
                    if self._has_started(handle, slot, cores):
                        self._serve(_Actor(handle, slot, capacity))
                except (ray.exceptions.RayError, ActdetError) as error:
                    cause = str(error).strip().splitlines()[-1]
                    log.warning("A worker on %s is left out: %s", slot.host, cause)
                    return
                finally:
                    ray.kill(handle)
            self._closed.wait(POLL_S)

    def _has_started(self, handle: Any, slot: _Slot, cores: float) -> bool:
        call = handle.start.remote(_settings(), cores, *self._request, slot.hardware)
        deadline = time.monotonic() + START_S
        while time.monotonic() < deadline and not self._closed.is_set():
            if self._ray.wait([call], timeout=POLL_S)[0]:
                self._ray.get(call)
                return True
        return False

    def _serve(self, actor: _Actor) -> None:
        """Offers the actor until it is lost or the run ends, and raises the fault of its device."""
        with self._change:
            self._actors.append(actor)
            self._change.notify_all()
        while self._relay_messages(actor) and not self._closed.wait(POLL_S):
            pass
        self._ray.kill(actor.handle)
        with self._change:
            actor.is_lost = True
            self._change.wait_for(lambda: not actor.videos)
            self._actors.remove(actor)
            self._last_had_actor = time.monotonic()
        if actor.fault:
            self._ending = actor.fault
            raise actor.fault

    def _relay_messages(self, actor: _Actor) -> bool:
        """Logs here what the actor has logged, and returns whether it still answers."""
        with actor.relaying:
            try:
                for level, text in self._ray.get(actor.handle.messages.remote()):
                    log.log(level, "%s (on %s)", text, actor.slot.host)
            except self._ray.exceptions.RayError:
                actor.is_lost = True
        return not actor.is_lost

    def _is_alive(self, slot: _Slot) -> bool:
        return any(node["Alive"] for node in self._ray.nodes() if node["NodeID"] == slot.node)
