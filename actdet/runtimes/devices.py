"""Which GPUs there are, and whether they can compute. PyTorch is imported only where needed."""

import logging
import os
import shutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from actdet.errors import ActdetError
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import usable_cores

log = logging.getLogger(__name__)

# NVIDIA's, WSL's, Jetson's and AMD's.
_LINUX_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap", "/dev/kfd")
# A GPU's result may be this far from the CPU's, as a share of the vector's length. Rounding to fp16
# moves the synthetic clip's features by 0.002, and swapping its colours moves them by 0.2.
TOLERANCE = 0.03
_OTHER_BUILD = "pytorch.org/get-started/locally has builds for other versions of CUDA"


class DeviceError(ActdetError):
    """A device cannot do the work, though another might."""

    def __init__(self, device: str, cause: str) -> None:
        super().__init__(f"{device} cannot be used: {cause}. Pass --device cpu to do without it.")
        self.device, self.cause = device, cause


def may_have_gpu() -> bool:
    """Spares machines without a GPU driver the seconds that importing torch takes."""
    return sys.platform != "linux" or any(Path(node).exists() for node in _LINUX_GPU_DRIVERS)


def has_nvidia_driver() -> bool:
    return Path(_LINUX_GPU_DRIVERS[0]).exists() or bool(shutil.which("nvidia-smi"))


def cuda_devices() -> list[str]:
    """All visible GPUs. If there is a fault that hides them, `DeviceError` names it."""
    import torch

    # PyTorch warns at length about an old driver or missing kernels. We report these in one line.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if not torch.backends.cuda.is_built():
            raise DeviceError("cuda", f"this PyTorch is built without CUDA ({_OTHER_BUILD})")
        try:
            torch.cuda.init()  # unlike is_available(), this says what is wrong
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            if "GPUs are available" in str(error):  # hidden on purpose, as by a job scheduler
                return []
            raise DeviceError("cuda", _cause(error)) from error
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def probe(device: str) -> None:
    """Raises `DeviceError` unless a few small layers give on `device` what they give on the CPU."""
    import torch

    def layers(where: str) -> Floats:
        x = torch.linspace(0, 100, 8 * 16 * 16, device=where).view(8, 16, 16).sin()
        return (torch.conv1d(x, x[..., :3]) @ x[0, :14]).flatten()[None].cpu().numpy()

    with failures_of(device):
        compare(device, layers(device), layers("cpu"))


def on_host(arrays: Sequence[Any]) -> Floats:
    """Stacks arrays for NumPy. Tensors are fetched from their device together."""
    if not arrays or isinstance(arrays[0], np.ndarray):
        return np.array(arrays)
    import torch

    copy = torch.stack(list(arrays)).to("cpu", non_blocking=arrays[0].is_cuda)
    if arrays[0].is_cuda:
        queued_work(arrays[0].device).synchronize()
    return copy.numpy()


def queued_work(device: Any) -> Any:
    """An event that comes when a CUDA device has done all that it has been given so far."""
    import torch

    done = torch.cuda.Event(blocking=True)  # by default, waiting would keep a core busy
    done.record(torch.cuda.current_stream(device))
    return done


def synthetic_clip(frames: int, side: int, channels: int) -> Pixels:
    """A test input: waves that drift across a picture. Like most video, it is not square."""
    t, y, x, channel = np.ogrid[:frames, : max(side - 32, 64), : side + 32, :channels]
    waves = np.sin((x + 3 * t) / (9 + 4 * channel)) + np.sin((y - 2 * t) * (x + 3 * t) / 1500)
    return (127.5 + 60 * waves).astype(np.uint8)


def relative_error(found: Floats, expected: Floats) -> float:
    """The largest distance between two rows, as a share of the expected row's length."""
    if not np.isfinite(found).all():
        return np.inf
    lengths = np.linalg.norm(expected, axis=1).clip(1e-30)
    return float((np.linalg.norm(found - expected, axis=1) / lengths).max())


def compare(device: str, found: Floats, expected: Floats) -> None:
    """Raises `DeviceError` unless each row that `device` computed is close to the CPU's."""
    if not np.isfinite(found).all():
        raise DeviceError(device, "its output is not finite, where the CPU's is")
    if (error := relative_error(found, expected)) > TOLERANCE:
        raise DeviceError(device, f"its output differs from the CPU's by {error:.0%}")


@contextmanager
def failures_of(device: str) -> Iterator[None]:
    """Turns PyTorch's errors into `DeviceError`. On the CPU they are bugs, and pass through."""
    try:
        yield
    except RuntimeError as error:
        if device == "cpu":
            raise
        raise DeviceError(device, _cause(error)) from error


def is_out_of_memory(error: Exception) -> bool:
    """MPS, cuBLAS and cuDNN have no class of their own for this error."""
    return any(words in str(error) for words in ("out of memory", "_ALLOC"))


@cache
def warn_left_out(device: str, cause: str) -> None:
    """Warns only once, although detection and extraction both test the device."""
    log.warning("%s is left out: %s.", device, cause)


def limit_torch_threads() -> None:
    """Applies a container's CPU quota, which PyTorch ignores."""
    import torch

    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    # The default is a thread per physical or logical core. Any other number is the user's choice.
    defaults = {visible, visible // 2, torch.get_num_interop_threads()}
    is_chosen = any(os.environ.get(name) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"))
    threads = torch.get_num_threads()
    if not is_chosen and threads in defaults and threads > (cores := usable_cores()):
        torch.set_num_threads(cores)


def _cause(error: Exception) -> str:
    text = str(error).strip()
    if is_out_of_memory(error):
        return "it has too little free memory. Close other programs that use it"
    if "no kernel image" in text:
        return f"this PyTorch has no kernels for a GPU of its generation ({_OTHER_BUILD})"
    if "too old" in text:
        return f"the NVIDIA driver is too old for this PyTorch. Update the driver ({_OTHER_BUILD})"
    return text.partition("\n")[0].partition(". ")[0].rstrip(".")
