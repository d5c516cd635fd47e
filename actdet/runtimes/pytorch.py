"""Runs a network in PyTorch: on CUDA, on MPS, and on CPUs that have no faster runtime."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from actdet.errors import UsageError
from actdet.runtimes.devices import failures_of, is_out_of_memory, limit_torch_threads, queued_work
from actdet.support.arrays import Floats, Pixels

log = logging.getLogger(__name__)

PICTURE_MULTIPLE = 32  # the height and width of a picture are multiples of this
BATCH_SIZES = {"cuda": 16, "mps": 4, "cpu": 1}
# cuDNN's flags are global, and a process may capture one graph at a time. A launch does not wait
# for the device, so several GPUs still work at once.
_LAUNCHING = threading.Lock()

WARM_UP_RUNS = 3  # cuDNN chooses its kernels and allocates in these, which a capture must not do
GRAPHS_KEPT = 8  # a device reads up to this many videos at once, each with its own shape


def exclusive(device: str) -> AbstractContextManager[object]:
    """Must surround all use of `device`, copies included: MPS is not safe from several threads."""
    return _LAUNCHING if device == "mps" else nullcontext()


@contextmanager
def cudnn_set_to(precision: str, deterministic: bool = False) -> Iterator[None]:
    """Like `cudnn.flags`, which raises if the caller has set an `fp32_precision`."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        for owner, name, value in (
            (cudnn, "enabled", True),
            (cudnn, "benchmark", False),
            (cudnn, "deterministic", deterministic),
            (cudnn.conv, "fp32_precision", precision),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


class ModelSpec(Protocol):
    """How to feed a model and read its output. `Backbone` documents these members."""

    mean: ClassVar[tuple[float, ...]]
    deviation: ClassVar[tuple[float, ...]]
    side: ClassVar[int]
    patch_size: ClassVar[int]
    fixed_size: ClassVar[bool]
    per_frame: ClassVar[bool]

    def features(self, model: Any, pixels: Tensor) -> Tensor: ...


class ClipEncoder(nn.Module):
    """Wraps a model with its preprocessing: uint8 clips (N, T, H, W, channels) to vectors."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: nn.Module, spec: ModelSpec) -> None:
        super().__init__()
        self.model, self._spec = model, spec
        for name, values in (("mean", spec.mean), ("deviation", spec.deviation)):
            self.register_buffer(name, torch.tensor([255.0 * value for value in values]))

    def forward(self, pixels: Tensor) -> Tensor:
        clips = (pixels.float() - self.mean) / self.deviation
        frames = self._resized(clips.flatten(0, 1).permute(0, 3, 1, 2))
        if self._spec.per_frame:
            vectors = self._spec.features(self.model, frames).float()
            return vectors.unflatten(0, pixels.shape[:2]).mean(dim=1)
        # The clips are still channels-last in memory, which is the fastest layout except on MPS.
        clips = frames.unflatten(0, pixels.shape[:2]).transpose(1, 2)
        return self._spec.features(self.model, clips.contiguous() if clips.is_mps else clips)

    def _resized(self, frames: Tensor) -> Tensor:
        patch = self._spec.patch_size
        if self._spec.fixed_size:
            size = [self._spec.side] * 2
        elif PICTURE_MULTIPLE % patch:
            size = [(length + patch // 2) // patch * patch for length in frames.shape[2:]]
        else:
            return frames
        return nn.functional.interpolate(frames, size, mode="bilinear")


class _Running(NamedTuple):
    outputs: list[Tensor]
    order: list[int]  # each row's place in the batch, which was sorted by shape
    done: torch.cuda.Event | None  # until then, they are still being written


class TorchRuntime:
    """Runs a `network` that maps uint8 clips (N, T, H, W, channels) to vectors.

    Set `cuda_graphs` only for a network that never reads a tensor's value on the host.
    """

    def __init__(
        self, network: nn.Module, device: str, precision: str = "auto", cuda_graphs: bool = False
    ) -> None:
        if precision == "int8":
            raise UsageError(
                "--precision int8 needs a CPU, OpenVINO, and the i3d backbone or a transformer."
            )
        self._device = torch.device(device)
        self.device = self._device.type
        fastest = "fp32" if self.device == "cpu" else "fp16"
        self.precision = fastest if precision == "auto" else precision
        self.batch_size = BATCH_SIZES[self.device]
        # Not all of the 3-D kernels of MPS take channels-last weights.
        layout = torch.contiguous_format if self.device == "mps" else torch.channels_last_3d
        limit_torch_threads()
        with failures_of(device), _LAUNCHING:
            self._network = network.eval().to(self._device)
            for layer in network.modules():
                if isinstance(layer, nn.Conv3d):
                    layer.weight.data = layer.weight.data.contiguous(memory_format=layout)
            cuda_graphs = cuda_graphs and self.device == "cuda"
            self._graphs = CudaGraphs(self._compute, self._device) if cuda_graphs else None

    def run(self, clips: Iterable[Pixels], on_device: bool = False) -> Iterator[Floats]:
        source = iter(clips)
        size = self.batch_size
        running = _Running([], [], None)
        while batch := list(itertools.islice(source, size)):
            order = sorted(range(len(batch)), key=lambda index: batch[index].shape)
            # A batch is gathered while the device still works on the one before.
            with failures_of(str(self._device)):
                by_shape = itertools.groupby((batch[index] for index in order), np.shape)
                stacks = [self._stack(list(alike)) for _, alike in by_shape]
            yield from self._rows(running, on_device)
            with failures_of(str(self._device)):
                outputs = []
                for pixels in stacks:
                    started, size = self._start(pixels, size)
                    outputs += started
                running = self._queued(outputs, order, on_device)
        yield from self._rows(running, on_device)

    def _queued(self, outputs: list[Tensor], order: list[int], on_device: bool) -> _Running:
        """Queues any copy right behind its batch, and so before the batches of other videos."""
        if self.device != "cuda":
            return _Running(outputs, order, None)
        outputs = outputs if on_device else [x.to("cpu", non_blocking=True) for x in outputs]
        return _Running(outputs, order, queued_work(self._device))

    def _rows(self, running: _Running, on_device: bool) -> list[Any]:
        with failures_of(str(self._device)):
            if running.done:
                running.done.synchronize()
            rows = [row for x in running.outputs for row in (x if on_device else x.numpy())]
        return [rows[index] for index in np.argsort(running.order)]

    def _stack(self, batch: list[Pixels]) -> Tensor:
        shape = (len(batch), *batch[0].shape)
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device == "cuda")
        np.stack(batch, out=pixels.numpy())
        return pixels

    def _start(self, pixels: Tensor, size: int) -> tuple[list[Tensor], int]:
        """Starts the network on `pixels`. Also returns the batch size that fitted in memory."""
        while True:
            try:
                return [self._forward(part, size) for part in pixels.split(size)], size
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            size //= 2
            log.info("The %s device ran out of memory. Trying batches of %d.", self.device, size)
            with _LAUNCHING:  # another thread may be capturing a graph
                if self._graphs:
                    self._graphs.clear()
                torch.cuda.empty_cache()

    def _forward(self, pixels: Tensor, size: int) -> Tensor:
        half = self.precision == "fp16"
        with (
            _LAUNCHING,
            torch.inference_mode(),
            # A graph must not read weights from autocast's cache, which is freed after the block.
            torch.autocast(self.device, torch.float16, enabled=half, cache_enabled=False),
            # Unless told otherwise, cuDNN computes "fp32" convolutions with a 10-bit mantissa.
            cudnn_set_to("ieee"),
        ):
            if self._graphs:
                try:
                    return self._graphs(pixels, size)
                except RuntimeError as error:
                    if is_out_of_memory(error):
                        raise
                    log.info("Going on without a CUDA graph: %s", str(error).partition("\n")[0])
                    self._graphs = None
            result = self._compute(pixels.to(self._device, non_blocking=self.device == "cuda"))
            return result.cpu() if self.device == "mps" else result  # still under the lock

    def _compute(self, pixels: Tensor) -> Tensor:
        return self._network(pixels).float()


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    source: Tensor
    result: Tensor


class CudaGraphs:
    """Keeps a CUDA graph for each recent batch shape. It is not thread-safe."""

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
        """Frees the graphs' memory, after waiting for those that are running."""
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
