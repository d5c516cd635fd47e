"""Runs a network on a CPU with OpenVINO. Its graph is cached, so later runs skip torch."""

import itertools
import logging
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import numpy as np

from actdet.errors import UsageError
from actdet.runtimes.openvino_import import ov
from actdet.support import cache
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import mapped, usable_cores

log = logging.getLogger(__name__)

GRAPH_VERSION = 2  # raise it with every change to a graph
SHAPES_KEPT = 3
# OpenVINO deadlocks if two threads are the first to ask for a tensor's `data`. Only lanes that are
# made under this lock ever ask.
_COMPILING = threading.Lock()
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


@dataclass(frozen=True)
class _Lane:
    """A request, with the arrays that it reads and writes."""

    request: Any
    layout: Layout
    input: Pixels
    output: Floats


class OpenVinoRuntime:
    """`graph` builds the model, in int8 or not."""

    device = "cpu"
    batch_size = 1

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
        key = checksum, self.precision, GRAPH_VERSION, ov.__version__
        self._model = self._prepared(cache.entry("networks", *key), graph)
        # Left alone, OpenVINO counts the host's cores, whatever a container's CPU quota is.
        self._cores = usable_cores()
        # More clips than cores are under way, so that no core waits for Python to hand it one.
        self._lane_count = self._cores + 2
        self._pool = ThreadPoolExecutor(self._lane_count)
        self._idle: dict[tuple[int, ...], SimpleQueue[_Lane]] = {}

    def run(self, clips: Iterable[Pixels]) -> Iterator[Floats]:
        source = iter(clips)
        for first in itertools.islice(source, 1):
            infer = partial(self._infer, self._lanes_for(first.shape))
            yield from mapped(
                self._pool, infer, itertools.chain([first], source), self._lane_count + 1
            )

    @staticmethod
    def _infer(idle: "SimpleQueue[_Lane]", clip: Pixels) -> Floats:
        lane = idle.get()
        try:
            lane.layout.write(clip, lane.input)
            lane.request.start_async()
            lane.request.wait()
            return lane.output[0].copy()
        finally:
            idle.put(lane)

    def _lanes_for(self, shape: tuple[int, ...]) -> "SimpleQueue[_Lane]":
        with _COMPILING:
            idle = self._idle.pop(shape) if shape in self._idle else self._compile(shape)
            self._idle[shape] = idle  # now the most recent
            if len(self._idle) > SHAPES_KEPT:
                del self._idle[next(iter(self._idle))]
            return idle

    def _prepared(self, path: Path, build: Callable[[bool], Any]) -> Any:
        if not (stored := cache.load(path)):
            log.info("Preparing the network for this CPU. This is done once.")
            model = build(self.precision == "int8")
            # OpenVINO serialises to files only, and reports a full disk as a RuntimeError.
            with suppress(OSError, RuntimeError), TemporaryDirectory() as folder:
                files = {"graph": Path(folder, "model.xml"), "weights": Path(folder, "model.bin")}
                ov.serialize(model, *files.values())
                stored = {name: np.fromfile(file, np.uint8) for name, file in files.items()}
            if not stored:
                return model
            cache.save(path, **stored)
        self._weights = stored["weights"]  # which the model reads in place
        weights = ov.Tensor(self._weights, shared_memory=True)
        return self._core.read_model(stored["graph"].tobytes(), weights)

    def _compile(self, shape: tuple[int, ...]) -> "SimpleQueue[_Lane]":
        layouts = [self._layout(shape, self.precision == "int8") for _ in range(self._lane_count)]
        model = self._model.clone()
        model.reshape(list(layouts[0].shape))
        settings = _SETTINGS | {"INFERENCE_NUM_THREADS": self._cores}
        compiled = self._core.compile_model(model, "CPU", settings)
        idle: SimpleQueue[_Lane] = SimpleQueue()
        for layout in layouts:
            request = compiled.create_infer_request()
            tensors = request.get_input_tensor(), request.get_output_tensor()
            idle.put(_Lane(request, layout, *(tensor.data for tensor in tensors)))
        return idle
