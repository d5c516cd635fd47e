"""Runtimes run a backbone's network on a device. This module chooses the device."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from re import fullmatch
from typing import Protocol

from actdet.arrays import Floats, Pixels
from actdet.concurrency import usable_cores
from actdet.errors import UsageError

PRECISIONS = ("auto", "fp32", "fp16", "int8")
# One decoder feeds about this many cores that run the network. A GPU outruns any one decoder.
CORES_PER_VIDEO_ON_CPU, CORES_PER_VIDEO_ON_GPU = 4, 2
MOST_PER_DEVICE, MAX_JOBS = 8, 256
# NVIDIA's, WSL's, Jetson's and AMD's.
_LINUX_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap", "/dev/kfd")


class Runtime(Protocol):
    device: str
    precision: str

    def run(self, clips: Iterable[Pixels]) -> Iterator[Floats]:
        """A feature vector per clip, in order. The clips are (T, H, W, channels), all one size.

        Several threads may call this at once.
        """
        ...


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

    def seats(self) -> list["Hardware"]:
        """The device of each video that is read at once. `cuda` stands for all visible GPUs."""
        devices = [self.resolve_device()]
        if devices == ["cuda"]:
            import torch

            devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        jobs = replace(self, device=devices[0]).videos_at_once(usable_cores(), len(devices))
        return [replace(self, device=devices[seat % len(devices)]) for seat in range(jobs)]

    def videos_at_once(self, cores: int, devices: int) -> int:
        cores_each = CORES_PER_VIDEO_ON_CPU if self.device == "cpu" else CORES_PER_VIDEO_ON_GPU
        return self.jobs or max(min(cores // cores_each, MOST_PER_DEVICE * devices), devices)

    def detector_device(self) -> str:
        """Where detectors are trained and run, on this machine."""
        return self.resolve_device()

    def resolve_device(self) -> str:
        if self.device == "cpu" or (self.device == "auto" and not _may_have_gpu()):
            return "cpu"
        if self.device == "auto" and self.precision == "int8":
            return "cpu"
        import torch

        present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        present = ["cuda", *present] if torch.cuda.is_available() else []
        present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
        if self.device == "auto":
            return present[0]
        if self.device not in present:
            raise UsageError(
                f"--device {self.device}: PyTorch finds no such device. Use {', '.join(present)}."
            )
        return self.device


def _may_have_gpu() -> bool:
    """Spares machines without a GPU driver the seconds that importing torch takes."""
    return sys.platform != "linux" or any(Path(node).exists() for node in _LINUX_GPU_DRIVERS)
