"""Runs a network on a CPU with OpenVINO. Its graph is cached, so later runs skip torch."""

import logging
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from actdet.arrays import Floats, Pixels
from actdet.concurrency import mapped, usable_cores
from actdet.errors import UsageError
from actdet.features.runtimes.openvino_import import ov
from actdet.files import cache_folder, replacing

log = logging.getLogger(__name__)

GRAPH_VERSION = 2  # raise it with every change to a graph
_SETTINGS = {
    # A clip per core is faster than all cores on one clip.
    "PERFORMANCE_HINT": "THROUGHPUT",
    # Left alone, OpenVINO runs fp32 layers in 16 bits on processors that have them.
    "INFERENCE_PRECISION_HINT": "f32",
    # The decoder needs the same cores, and so may other actdet processes.
    "ENABLE_CPU_PINNING": False,
}


class Layout(Protocol):
    """How clips of one shape become the graph's input."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def write(self, clip: Pixels, target: Pixels) -> None: ...


class AsItIs:
    def __init__(self, shape: tuple[int, ...], int8: bool) -> None:
        self.shape = shape

    def write(self, clip: Pixels, target: Pixels) -> None:
        target[...] = clip


class OpenVinoRuntime:
    """`graph` builds the model, in int8 or not."""

    device = "cpu"

    def __init__(
        self,
        graph: Callable[[bool], Any],
        checksum: str,
        precision: str,
        layout: Callable[[tuple[int, ...], bool], Layout] = AsItIs,
    ) -> None:
        if precision == "fp16":
            raise UsageError("--precision fp16 needs a GPU. On a CPU, use auto, int8 or fp32.")
        fastest = "int8" if platform.machine().lower() in ("x86_64", "amd64") else "fp32"
        self.precision = fastest if precision == "auto" else precision
        self._core, self._layout = ov.Core(), layout
        release = ov.__version__.partition("-")[0]
        name = f"{checksum}-{self.precision}-v{GRAPH_VERSION}-{release}.xml"
        self._model = self._prepared(cache_folder() / "networks" / name, graph)
        self._compiled, self._compiling = lru_cache(maxsize=4)(self._compile), threading.Lock()
        # More clips than cores are under way, so that no core waits for Python to hand it one.
        self._lanes = usable_cores() + 2
        self._pool, self._lane = ThreadPoolExecutor(self._lanes), threading.local()

    def run(self, clips: Iterable[Pixels]) -> Iterator[Floats]:
        return mapped(self._pool, self._infer, clips, ahead=self._lanes + 1)

    def _infer(self, clip: Pixels) -> Floats:
        lane = self._lane
        if getattr(lane, "shape", None) != clip.shape:
            lane.layout = self._layout(clip.shape, self.precision == "int8")
            with self._compiling:
                lane.request = self._compiled(lane.layout.shape).create_infer_request()
            lane.shape = clip.shape
        lane.layout.write(clip, lane.request.get_input_tensor().data)
        lane.request.start_async()
        lane.request.wait()
        return lane.request.get_output_tensor().data[0].copy()

    def _prepared(self, path: Path, build: Callable[[bool], Any]) -> Any:
        # A cache entry that is missing or damaged is made again.
        with suppress(RuntimeError):
            return self._core.read_model(path)
        log.info("Preparing the network for this CPU. This is done once.")
        model = build(self.precision == "int8")
        # The inner block ends first, so the graph never appears before its weights.
        with replacing(path) as graph, replacing(path.with_suffix(".bin")) as weights:
            named = graph.with_suffix(".xml"), graph.with_suffix(".bin")
            ov.serialize(model, *named)
            named[0].replace(graph)
            named[1].replace(weights)
        return self._core.read_model(path)

    def _compile(self, shape: tuple[int, ...]) -> Any:
        model = self._model.clone()
        model.reshape(list(shape))
        return self._core.compile_model(model, "CPU", _SETTINGS)
