"""Replays a network as a CUDA graph: one launch a batch, in place of hundreds from Python."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_RUNS = 3  # cuDNN chooses its kernels and allocates in these, which a capture must not do


class Replays:
    """A graph for each shape of batch. Its callers must take turns."""

    def __init__(self, compute: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self._compute, self._device = compute, device
        self._graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        # The graphs run one after another and their output is copied at once, so they share memory.
        self._memory = torch.cuda.graph_pool_handle()

    def __call__(self, pixels: Tensor, size: int) -> Tensor:
        """`pixels` may hold fewer clips than `size`. The other rows are computed and dropped."""
        shape = (size, *pixels.shape[1:])
        with torch.cuda.device(self._device):
            if shape not in self._graphs:
                self._graphs[shape] = self._capture(shape)
            graph, source, result = self._graphs[shape]
            source[: len(pixels)].copy_(pixels, non_blocking=True)
            graph.replay()
            return result[: len(pixels)].clone()

    def _capture(self, shape: tuple[int, ...]) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        source = torch.zeros(shape, dtype=torch.uint8, device=self._device)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                self._compute(source)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        # Other threads go on pinning memory and fetching results meanwhile.
        with torch.cuda.graph(graph, self._memory, stream, capture_error_mode="thread_local"):
            result = self._compute(source)
        return graph, source, result
