"""A Ray cluster as seats for a crew: an actor per GPU, or per node that has none.

The nodes share a file system, so only paths travel.
"""

import logging
import os
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from actdet.errors import ActdetError, UsageError
from actdet.features.crew import Seat, WorkerLostError
from actdet.features.extraction import Extractor
from actdet.features.recipe import Recipe
from actdet.features.runtimes import Hardware
from actdet.features.store import FeatureStore, Kept
from actdet.inputs import Input
from actdet.text import counted

log = logging.getLogger(__name__)

_SETTINGS = ("ACTDET_WEIGHTS", "ACTDET_CACHE")  # folders that the workers take from this process


def hire(folder: Path, recipe: Recipe, hardware: Hardware, stack: ExitStack) -> list[Seat]:
    ray = _connected(hardware.ray or "", stack)
    seats: list[Seat] = []
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    for node in nodes:
        cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        gpus = 0 if hardware.device == "cpu" or hardware.precision == "int8" else gpus
        if not gpus and hardware.device not in ("auto", "cpu"):
            continue
        own = replace(hardware, device="cuda:0" if gpus else "cpu", ray=None)
        share = cores / max(gpus, 1)
        jobs = own.videos_at_once(int(share), devices=1)
        options = {"num_cpus": int(share), "num_gpus": min(gpus, 1), "max_concurrency": jobs}
        for _ in range(max(gpus, 1)):
            post = _Post(ray, node["NodeID"], options, (folder.absolute(), recipe, own))
            stack.callback(post.dismiss)
            seats += [partial(post.ensure) for _ in range(jobs)]
    if not seats:
        raise ActdetError(f"--ray {hardware.ray}: no node offers --device {hardware.device}.")
    log.info("Ray: %s at once, on %s", counted(len(seats), "video"), counted(len(nodes), "node"))
    return seats


def _connected(address: str, stack: ExitStack) -> Any:
    if not find_spec("ray"):
        raise ActdetError("--ray needs the ray extra. Run `pip install ray`.")
    if address == "local":
        raise UsageError("--ray local: for one machine, leave --ray out. --jobs sets its pace.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if not ray.is_initialized():
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ActdetError(
                f"--ray {address}: no cluster answers there. Start one with `ray start --head`, "
                "and run this on one of its nodes."
            ) from error
        stack.callback(ray.shutdown)
    return ray


class _Worker:
    """The actor. Its network stays loaded from video to video."""

    def __init__(
        self, settings: dict[str, str], folder: Path, recipe: Recipe, hardware: Hardware
    ) -> None:
        os.environ.update(settings)
        self._store = FeatureStore(folder, Extractor(recipe, hardware))

    def is_ready(self) -> bool:
        return True

    def ensure(self, video: Input) -> Kept | ActdetError:
        try:
            return self._store.ensure(video)
        except ActdetError as error:
            return error  # Ray would wrap a raised one in its traceback


class _Post:
    """One device's place in the cluster, which gets a new actor when its own dies."""

    def __init__(self, ray: Any, node: str, options: dict[str, Any], job: tuple[Any, ...]) -> None:
        pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        settings = {name: os.environ[name] for name in _SETTINGS if os.environ.get(name)}
        settings = {name: str(Path(v).expanduser().absolute()) for name, v in settings.items()}
        actors = ray.remote(_Worker).options(scheduling_strategy=pinned, **options)
        self._ray, self._new_actor = ray, partial(actors.remote, settings, *job)
        self._actor, self._replacing = self._new_actor(), threading.Lock()
        self._is_dismissed = False

    def ensure(self, video: Input) -> Kept:
        actor, errors = self._actor, self._ray.exceptions
        try:
            self._ray.get(actor.is_ready.remote())
        except errors.RayError as error:
            # One that died idle is replaced like any other. A new one that cannot start is not.
            if not self._replace(actor):
                raise WorkerLostError(is_gone=True) from error
            actor = self._actor
        try:
            result = self._ray.get(actor.ensure.remote(replace(video, path=video.path.absolute())))
        except errors.RayTaskError:
            raise
        except errors.RayError as error:
            raise WorkerLostError(is_gone=not self._replace(actor)) from error
        if isinstance(result, ActdetError):
            raise result
        return result

    def dismiss(self) -> None:
        self._is_dismissed = True
        self._ray.kill(self._actor)

    def _replace(self, dead: Any) -> bool:
        """Whether the post has a working actor again."""
        with self._replacing:
            if self._actor is dead and not self._is_dismissed:
                self._ray.kill(dead)
                self._actor = self._new_actor()
            try:
                return not self._is_dismissed and self._ray.get(self._actor.is_ready.remote())
            except self._ray.exceptions.RayError as error:
                log.warning("A worker cannot start: %s", str(error).strip().splitlines()[-1])
                return False
