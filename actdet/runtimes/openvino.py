"""Runs a network on a CPU with OpenVINO. Its graph is cached, so later runs skip torch."""

import logging
import platform
import sys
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
from actdet.support import cache
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import mapped, usable_cores

# Importing `openvino` reports to an analytics service and stores a tracking id, and so does its
# converter, unless `openvino_telemetry` is missing. So that package is hidden during the import.
_telemetry = sys.modules.get("openvino_telemetry")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
try:
    import openvino as ov
    from openvino import opset13 as ops
finally:
    del sys.modules["openvino_telemetry"]
    if _telemetry is not None:
        sys.modules["openvino_telemetry"] = _telemetry

__all__ = ["OpenVinoRuntime", "compile_model", "int8_is_faster", "int8_weights", "ops", "ov"]

log = logging.getLogger(__name__)

CACHED_UP_TO_BYTES = 64 << 20  # a larger network compiles as fast as it is read back
SHAPES_KEPT = 3  # how many compiled models a runtime keeps
# OpenVINO deadlocks if two threads both make the first access to a tensor's `data`, so all such
# accesses happen under this lock.
_COMPILING = threading.Lock()
_SETTINGS = {
    # A clip per core is faster than all cores on one clip.
    "PERFORMANCE_HINT": "THROUGHPUT",
    # By default, OpenVINO runs fp32 layers in 16 bits on processors that have them.
    "INFERENCE_PRECISION_HINT": "f32",
    # The decoder needs the same cores, and so may other actdet processes.
    "ENABLE_CPU_PINNING": False,
}


def int8_is_faster() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def int8_weights(weight: Floats, limit: int) -> tuple[Any, Floats]:
    """Rounds to ±`limit` levels for each output channel. Returns the node, and its values."""
    step = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True).clip(1e-12) / limit
    levels = np.ascontiguousarray(np.rint(weight / step), np.int8)
    return ops.multiply(ops.convert(ops.constant(levels), np.float32), step), levels * step


def compile_model(graph: Any, shape: tuple[int, ...], key: object = None) -> Any:
    """Compiles a copy of `graph` for inputs of one shape. With a `key`, the result is cached."""
    core = ov.Core()
    # By default, OpenVINO counts the host's cores and ignores a container's CPU quota.
    settings = _SETTINGS | {"INFERENCE_NUM_THREADS": usable_cores()}

    def compiled() -> Any:
        (shaped := graph.clone()).reshape(list(shape))
        return core.compile_model(shaped, "CPU", settings)

    if key is None:
        return compiled()
    # Machines with other instructions may share the cache.
    cpu = [core.get_property("CPU", x) for x in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    path = cache.entry("networks", key, shape, settings, cpu)
    blob = cache.stored(path, lambda: np.frombuffer(compiled().export_model().getvalue(), np.uint8))
    # OpenVINO refuses a model for other instructions. One processor's name can cover several sets.
    with suppress(RuntimeError):
        return core.import_model(blob.tobytes(), "CPU", settings)
    return compiled()


class Layout(Protocol):
    """How clips of one shape become the graph's input."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def write(self, clip: Pixels, target: Pixels) -> None: ...


class BatchOfOne:
    def __init__(self, shape: tuple[int, ...], int8: bool) -> None:
        self.shape = 1, *shape

    def write(self, clip: Pixels, target: Pixels) -> None:
        target[...] = clip


@dataclass(frozen=True)
class _Slot:
    """An inference request, with the arrays that it reads and writes."""

    request: Any
    layout: Layout
    input: Pixels
    output: Floats


class OpenVinoRuntime:
    """Runs a network on all cores of a CPU, with one clip on each.

    `build` takes the precision that was asked for, and returns a graph and its precision. It is
    called only if the cache has no graph for `key`, which must identify the network.
    """

    device = "cpu"
    batch_size = 1

    def __init__(
        self,
        build: Callable[[str], tuple[Any, str]],
        key: object,
        precision: str,
        layout: Callable[[tuple[int, ...], bool], Layout] = BatchOfOne,
    ) -> None:
        if precision == "fp16":
            raise UsageError("--precision fp16 needs a GPU. On a CPU, use auto, int8 or fp32.")
        self._layout = layout
        path = cache.entry("networks", key, precision, platform.machine())
        self._graph, self.precision, self._weights = _cached(path, partial(build, precision))
        self._key = path.name if np.size(self._weights) < CACHED_UP_TO_BYTES else None
        # There are more requests than cores, so that no core waits for Python to hand it a clip.
        self._slot_count = usable_cores() + 2
        self._pool = ThreadPoolExecutor(self._slot_count)
        self._idle: dict[tuple[int, ...], SimpleQueue[_Slot]] = {}

    def run(self, clips: Iterable[Pixels], on_device: bool = False) -> Iterator[Floats]:
        with_slots = ((self._slots_for(clip.shape), clip) for clip in clips)
        return mapped(self._pool, lambda pair: self._infer(*pair), with_slots, self._slot_count + 1)

    @staticmethod
    def _infer(idle: "SimpleQueue[_Slot]", clip: Pixels) -> Floats:
        slot = idle.get()
        try:
            slot.layout.write(clip, slot.input)
            slot.request.start_async()
            slot.request.wait()
            return slot.output[0].copy()
        finally:
            idle.put(slot)

    def _slots_for(self, shape: tuple[int, ...]) -> "SimpleQueue[_Slot]":
        with _COMPILING:
            idle = self._idle.pop(shape) if shape in self._idle else self._compile(shape)
            self._idle[shape] = idle  # now the most recent
            if len(self._idle) > SHAPES_KEPT:
                del self._idle[next(iter(self._idle))]
            return idle

    def _compile(self, shape: tuple[int, ...]) -> "SimpleQueue[_Slot]":
        layouts = [self._layout(shape, self.precision == "int8") for _ in range(self._slot_count)]
        compiled = compile_model(self._graph, layouts[0].shape, self._key)
        idle: SimpleQueue[_Slot] = SimpleQueue()
        for layout in layouts:
            request = compiled.create_infer_request()
            tensors = request.get_input_tensor(), request.get_output_tensor()
            idle.put(_Slot(request, layout, *(tensor.data for tensor in tensors)))
        return idle


class OpenVinoFunction:
    """Runs a graph whose inputs have any length. Several threads may call it at once."""

    def __init__(self, build: Callable[[], tuple[Any, str]], key: object) -> None:
        graph, _, self._weights = _cached(cache.entry("networks", key, platform.machine()), build)
        # A language model has outliers that would spoil a scale for a whole token.
        settings = {"INFERENCE_NUM_THREADS": usable_cores(), "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64}
        self._compiled = ov.Core().compile_model(graph, "CPU", _SETTINGS | settings)

    def __call__(self, *inputs: Any) -> Floats:
        with _COMPILING:
            request = self._compiled.create_infer_request()
            request.start_async(list(inputs))
        request.wait()
        with _COMPILING:
            return request.get_output_tensor().data.copy()


def _cached(path: Path, build: Callable[[], tuple[Any, str]]) -> tuple[Any, str, Any]:
    """The graph, its precision, and memory that it shares, which the caller must keep alive."""
    if not (stored := cache.load(path)):
        log.info("Preparing a network for this CPU. This is done once for each.")
        graph, precision = build()
        # OpenVINO serialises to files only, and reports a full disk as a RuntimeError.
        with suppress(OSError, RuntimeError), TemporaryDirectory() as folder:
            files = {"graph": Path(folder, "model.xml"), "weights": Path(folder, "model.bin")}
            ov.serialize(graph, *files.values())
            stored = {name: np.fromfile(file, np.uint8) for name, file in files.items()}
        if not stored:
            return graph, precision, None
        stored["precision"] = np.array(precision)
        cache.save(path, **stored)
    weights = ov.Tensor(stored["weights"], shared_memory=True)
    graph = ov.Core().read_model(stored["graph"].tobytes(), weights)
    return graph, str(stored["precision"]), stored["weights"]
