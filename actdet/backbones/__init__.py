"""Backbones turn a clip into a feature vector. A new one is a file and a line in `BACKBONES`."""

import threading
from abc import ABC, abstractmethod
from functools import cached_property
from pkgutil import resolve_name
from typing import ClassVar, NamedTuple

from actdet import weights
from actdet.errors import UsageError
from actdet.runtimes import Runtime

BACKBONES = {
    "i3d": "actdet.backbones.i3d:I3D",
    "xclip": "actdet.backbones.xclip:XClip",
    "i3d-r50": "actdet.backbones.pytorchvideo:I3DResNet",
    "x3d-s": "actdet.backbones.pytorchvideo:X3DSmall",
    "slowfast-r50": "actdet.backbones.pytorchvideo:SlowFast",
}
# Networks are loaded in turn. transformers fails if two threads are the first to import a model,
# and it changes PyTorch's global settings while it loads one.
LOADING = threading.RLock()


class StreamShape(NamedTuple):
    width: int
    rows_per_step: int = 1


class Backbone(ABC):
    weights_name: ClassVar[str]  # its entry in weights/sources.toml
    width: ClassVar[int]  # of its main stream
    # Further streams of the same pass. In the network's output, each follows flattened.
    further_streams: ClassVar[dict[str, StreamShape]] = {}
    centre_short_side: ClassVar[int]  # the picture's short side before a centre crop
    channels: ClassVar[int] = 3
    side: ClassVar[int] = 224  # of the square that the network was trained on
    rate: ClassVar[int] = 25
    window: ClassVar[int] = 16
    frame_step: ClassVar[int] = 1  # the network sees every n-th frame of a window

    def __init__(self) -> None:
        self.source = weights.sources()[self.weights_name]

    @cached_property
    def checksum(self) -> str:
        return weights.identity(self.source)

    def stream_shapes(self, main: str) -> dict[str, StreamShape]:
        """All its streams by their names in a feature file, in the order of the output."""
        further = {f"{main}_{name}": shape for name, shape in self.further_streams.items()}
        return {main: StreamShape(self.width), **further}

    def for_flow(self) -> "Backbone":
        """The network for optical flow that goes with this one."""
        raise UsageError("Of the backbones, only i3d has a flow stream. Use --streams rgb.")

    def runtime(self, device: str, precision: str = "auto") -> Runtime:
        """The network, in the fastest form that `device` allows."""
        return self.in_pytorch(device, precision)

    @abstractmethod
    def in_pytorch(self, device: str, precision: str = "auto") -> Runtime:
        """A network of its own for each call. On the CPU, it is what GPUs are checked against."""


def load_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UsageError(f"--backbone {name}: use {', '.join(BACKBONES)}.")
    return resolve_name(BACKBONES[name])()
