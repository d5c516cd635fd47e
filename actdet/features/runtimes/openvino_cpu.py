"""Runs I3D on a CPU with OpenVINO. The graph is made once and cached, so later runs skip torch."""

import itertools
import logging
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actdet.arrays import Floats, Pixels
from actdet.errors import UsageError
from actdet.features.runtimes.openvino_import import ov
from actdet.files import cache_folder, replacing

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)

GRAPH_VERSION = 1  # raise it with every change to openvino_graph.py
_SETTINGS = {
    # A clip per core is faster than all cores on one clip.
    "PERFORMANCE_HINT": "THROUGHPUT",
    # Left alone, OpenVINO runs fp32 layers in 16 bits on processors that have them.
    "INFERENCE_PRECISION_HINT": "f32",
    # The decoder needs the same cores, and so may other actdet processes.
    "ENABLE_CPU_PINNING": False,
}


class OpenVinoRuntime:
    device = "cpu"

    def __init__(
        self, network: Callable[[], "nn.Sequential"], checksum: str, frames: int, precision: str
    ) -> None:
        if precision == "fp16":
            raise UsageError("--precision fp16 needs a GPU. On a CPU, use auto, int8 or fp32.")
        fastest = "int8" if platform.machine().lower() in ("x86_64", "amd64") else "fp32"
        self.precision = fastest if precision == "auto" else precision
        self._core = ov.Core()
        release = ov.__version__.partition("-")[0]
        name = f"{checksum}-{frames}-{self.precision}-v{GRAPH_VERSION}-{release}.xml"
        self._model = self._prepared(cache_folder() / "networks" / name, network, frames)
        self._requests = lru_cache(maxsize=2)(self._compile)

    def run(self, clips: Iterable[Pixels]) -> Iterator[Floats]:
        source = iter(clips)
        first = next(source, None)
        if first is None:
            return
        idle = list(self._requests(first.shape))
        busy: deque[Any] = deque()
        try:
            for clip in itertools.chain([first], source):
                if not idle:
                    idle.append(busy.popleft())
                    yield _result(idle[-1])
                busy.append(idle.pop())
                busy[-1].start_async(clip)
            while busy:
                yield _result(busy.popleft())
        finally:
            for request in busy:
                request.wait()

    def _prepared(self, path: Path, network: Callable[[], "nn.Sequential"], frames: int) -> Any:
        # A cache entry that is missing or damaged is made again.
        with suppress(RuntimeError):
            return self._core.read_model(path)
        log.info("Preparing the network for this CPU. This is done once.")
        from actdet.features.runtimes.openvino_graph import translate

        model = translate(network(), frames, int8=self.precision == "int8")
        # The inner block ends first, so the graph never appears before its weights.
        with replacing(path) as graph, replacing(path.with_suffix(".bin")) as weights:
            named = graph.with_suffix(".xml"), graph.with_suffix(".bin")
            ov.serialize(model, *named)
            named[0].replace(graph)
            named[1].replace(weights)
        return self._core.read_model(path)

    def _compile(self, shape: tuple[int, ...]) -> list[Any]:
        model = self._model.clone()
        model.reshape(list(shape))
        compiled = self._core.compile_model(model, "CPU", _SETTINGS)
        # Twice as many as run at once, so that no core waits for Python to hand it a clip.
        count = 2 * compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        return [compiled.create_infer_request() for _ in range(count)]


def _result(request: Any) -> Floats:
    request.wait()
    return request.get_output_tensor().data[0].copy()
