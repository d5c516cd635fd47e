"""Runtimes run a backbone's network on a device. This module chooses the device."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from re import fullmatch
from typing import Protocol

from actdet.arrays import Floats, Pixels
from actdet.errors import UsageError

PRECISIONS = ("auto", "fp32", "fp16", "int8")
# NVIDIA's, WSL's, Jetson's and AMD's.
_LINUX_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap", "/dev/kfd")


class Runtime(Protocol):
    device: str
    precision: str

    def run(self, clips: Iterable[Pixels]) -> Iterator[Floats]:
        """A feature vector per clip, in order. The clips are (T, H, W, channels), all one size."""
        ...


@dataclass(frozen=True)
class Hardware:
    """What the user asked for with --device and --precision."""

    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if not fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise UsageError(f"--device {self.device}: use auto, cpu, cuda, cuda:N or mps.")
        if self.precision not in PRECISIONS:
            raise UsageError(f"--precision {self.precision}: use {', '.join(PRECISIONS)}.")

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
