"""Runtimes run a backbone's network on a device. This module chooses the device."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from re import fullmatch
from typing import Protocol, TypeVar

from actdet.errors import ActdetError, UsageError
from actdet.runtimes import devices
from actdet.runtimes.devices import DeviceError
from actdet.support.arrays import Floats, Pixels

log = logging.getLogger(__name__)

Form = TypeVar("Form")
PRECISIONS = ("auto", "fp32", "fp16", "int8")
# One decoder feeds about this many cores that run the network. A GPU is faster than one decoder.
CORES_PER_VIDEO_ON_CPU, CORES_PER_VIDEO_ON_GPU = 4, 2
MAX_JOBS_PER_DEVICE, MAX_JOBS = 8, 256


class ConversionError(ActdetError):
    """A network cannot be converted for OpenVINO. PyTorch can still run it."""


class Runtime(Protocol):
    device: str
    precision: str
    batch_size: int  # clips that it computes together

    def run(self, clips: Iterable[Pixels], on_device: bool = False) -> Iterator[Floats]:
        """A feature vector per clip, in order. The clips are (T, H, W, channels).

        With `on_device`, they may be tensors that stay there. Any thread may call this.
        """
        ...


def fastest_form(
    name: str, device: str, in_openvino: Callable[[], Form], in_pytorch: Callable[[], Form]
) -> Form:
    """A network in OpenVINO where that can run it, and else in PyTorch."""
    if device == "cpu" and find_spec("openvino"):
        try:
            return in_openvino()
        except ConversionError as error:
            log.warning("%s: runs in PyTorch, which is slower: %s.", name, error)
    return in_pytorch()


@dataclass(frozen=True)
class Hardware:
    """What the user asked for with --device, --precision, --jobs and --ray."""

    device: str = "auto"
    precision: str = "auto"
    jobs: int | None = None  # videos at once
    ray: str | None = None

    def __post_init__(self) -> None:
        if not fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise UsageError(f"--device {self.device}: use auto, cpu, cuda, cuda:N or mps.")
        if self.precision not in PRECISIONS:
            raise UsageError(f"--precision {self.precision}: use {', '.join(PRECISIONS)}.")
        if self.jobs is not None and not 1 <= self.jobs <= MAX_JOBS:
            raise UsageError(f"--jobs {self.jobs}: give a number from 1 to {MAX_JOBS}.")

    def videos_at_once(self, cores: int, devices: int) -> int:
        cores_each = CORES_PER_VIDEO_ON_CPU if self.device == "cpu" else CORES_PER_VIDEO_ON_GPU
        return self.jobs or max(min(cores // cores_each, MAX_JOBS_PER_DEVICE * devices), devices)

    def detector_device(self) -> str:
        """Where detectors are trained and run, on this machine.

        Under Ray, the GPUs belong to the workers, and this node may have none. MPS is not used: it
        lacks Tb-SSAD's uneven pooling, and has known bugs in the gradients of average pooling.
        """
        gpus = [] if self.ray else [name for name in self.devices() if name.startswith("cuda")]
        for gpu in gpus:
            try:
                devices.probe(gpu)
                return gpu
            except DeviceError as error:
                self.leave_out(error, is_last=gpu == gpus[-1])
        return "cpu"

    def leave_out(self, error: DeviceError, is_last: bool) -> None:
        """Reports a failed device. If it was the last one, only `auto` falls back to the CPU."""
        if is_last and self.device != "auto":
            raise error
        devices.warn_left_out(error.device, error.cause)

    def devices(self) -> list[str]:
        """Lists the devices to use, without testing them. `cuda` means all visible GPUs."""
        if self.device == "cpu":
            return ["cpu"]
        if self.device == "auto" and (self.precision == "int8" or not devices.may_have_gpu()):
            return ["cpu"]
        import torch

        gpus, fault = [], ""
        try:
            gpus = devices.cuda_devices()
        except DeviceError as error:
            if self.device.startswith("cuda"):
                fault = f". {error.cause[:1].upper()}{error.cause[1:]}"
            elif self.device == "auto" and devices.has_nvidia_driver():
                devices.warn_left_out(error.device, error.cause)
        others = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
        if self.device == "auto" or (self.device == "cuda" and gpus):
            return gpus or others[:1]
        if self.device not in gpus + others:
            raise UsageError(
                f"--device {self.device}: PyTorch finds no such device{fault}. "
                f"Use {', '.join(gpus + others)}."
            )
        return [self.device]
