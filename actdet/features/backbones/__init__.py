"""Backbones turn a clip into a feature vector. A new one is a file and a line in `BACKBONES`."""

from abc import ABC, abstractmethod
from functools import cached_property
from pkgutil import resolve_name
from typing import ClassVar

from actdet import weights
from actdet.errors import UsageError
from actdet.features.runtimes import Hardware, Runtime

BACKBONES = {
    "i3d": "actdet.features.backbones.i3d:I3D",
    "xclip": "actdet.features.backbones.xclip:XClip",
}


class Backbone(ABC):
    weights_name: ClassVar[str]  # its entry in weights/sources.toml
    width: ClassVar[int]
    centre_short_side: ClassVar[int]  # the picture's short side before a centre crop
    frame_step: ClassVar[int] = 1  # the network sees every n-th frame of a window

    def __init__(self) -> None:
        self.source = weights.sources()[self.weights_name]

    @cached_property
    def checksum(self) -> str:
        return weights.identity(self.source)

    @abstractmethod
    def runtime(self, hardware: Hardware) -> Runtime:
        """The network, in the fastest form that `hardware` allows."""


def load_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UsageError(f"--backbone {name}: use {' or '.join(BACKBONES)}.")
    return resolve_name(BACKBONES[name])()
