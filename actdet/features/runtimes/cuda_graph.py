"""Replays a network as a CUDA graph: one launch a batch, in place of hundreds from Python."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

WARM_UP_RUNS = 3  # cuDNN chooses its kernels and allocates in these, which a capture must not do
GRAPHS_KEPT = 8  # a device reads so many videos at once, and each may have its own shape


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    source: Tensor
    result: Tensor


class Replays:
    """A graph for each recent shape of batch. Its callers must take turns."""

    def __init__(self, compute: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self._compute, self._device = compute, device
        self._graphs: dict[tuple[int, ...], _Captured] = {}
        # The graphs run one after another and their output is copied at once, so they share memory.
        # PyTorch reuses a block only on the stream that it was first used on.
        self._stream = torch.cuda.Stream(device)

    def __call__(self, pixels: Tensor, size: int) -> Tensor:
        """`pixels` may hold fewer clips than `size`. The other rows are computed and dropped."""
        shape = (size, *pixels.shape[1:])
        with torch.cuda.device(self._device):
            captured = self._graphs.pop(shape) if shape in self._graphs else self._capture(shape)
            self._graphs[shape] = captured  # now the most recent
            if len(self._graphs) > GRAPHS_KEPT:
                del self._graphs[next(iter(self._graphs))]
            captured.source[: len(pixels)].copy_(pixels, non_blocking=True)
            captured.graph.replay()
            return captured.result[: len(pixels)].clone()

    def clear(self) -> None:
        """Gives up the graphs' memory, once those that are running have ended."""
        torch.cuda.synchronize(self._device)
        self._graphs.clear()

    def _capture(self, shape: tuple[int, ...]) -> _Captured:
        source = torch.zeros(shape, dtype=torch.uint8, device=self._device)
        # A pool ends with its last graph, and PyTorch fails if it is named again after that.
        pool = next((captured.graph.pool() for captured in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        # Unlike the inner block, this one puts the thread's stream back after a failed capture.
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_RUNS):
                self._compute(source)
            # It first waits for the device. Other threads go on fetching results meanwhile.
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                result = self._compute(source)
        return _Captured(graph, source, result)
