"""The recipe: all that decides what a feature means."""

from dataclasses import asdict, dataclass, fields, replace

import numpy as np

from actdet.arrays import Floats
from actdet.errors import UsageError

STREAMS = ("rgb", "flow", "rgb+flow")
VIEWS = ("whole", "centre")
FAST_SHARE = 0.5  # of a backbone's frame rate, under --fast
MIRRORED = "-mirrored"  # ends the name of a view that swaps left and right
OUTSIDE = "outside"  # the backbone of features that another tool made


@dataclass(frozen=True)
class Recipe:
    weights: str  # checksum of the backbone's weights; those of two streams are joined by `+`
    backbone: str = "i3d"
    streams: str = "rgb"
    flow: str | None = None
    view: str = "whole"
    rate: float = 25
    window: int = 16
    stride: int = 16

    @property
    def stream_names(self) -> list[str]:
        return self.streams.split("+")

    @property
    def tag(self) -> str:
        """What a file name says of the settings that are not the default, such as `centre-s8`."""
        prefixes = {"rate": "r", "window": "w", "stride": "s"}
        return "-".join(
            f"{prefixes.get(setting.name, '')}{getattr(self, setting.name)}"
            for setting in fields(self)[1:]
            if getattr(self, setting.name) != setting.default
        )

    @property
    def mirrored(self) -> "Recipe":
        return replace(self, view=self.view + MIRRORED)

    def times(self, steps: int) -> Floats:
        """The start and the end of each step's window, in seconds."""
        return (np.arange(steps)[:, None] * self.stride + np.array([0, self.window])) / self.rate

    def narrowed(self, streams: str) -> "Recipe":
        """The recipe of one of two streams. Any other request leaves it as it is."""
        if streams not in self.stream_names or streams == self.streams:
            return self
        rgb, _, flow = self.weights.partition("+")
        if streams == "rgb":
            return replace(self, weights=rgb, streams=streams, flow=None)
        return replace(self, weights=flow, streams=streams)

    def differences(self, wanted: "Recipe", ignoring: frozenset[str] = frozenset()) -> list[str]:
        """Phrases such as `view centre, not whole`. A stream to spare is no difference."""
        own = self.narrowed(wanted.streams)
        if own.backbone == OUTSIDE:  # all that is known of them is their timing
            ignoring |= {"weights", "backbone", "flow", "view"}
        if not wanted.rate:
            ignoring |= {"rate", "window", "stride"}
        different = {
            name: f"{name} {_brief(value)}, not {_brief(getattr(wanted, name))}"
            for name, value in asdict(own).items()
            if name not in ignoring and value != getattr(wanted, name)
        }
        # Each of these entails other weights.
        causes = [different[name] for name in ("backbone", "streams", "flow") if name in different]
        return causes[:1] or list(different.values())


def check_streams(streams: str) -> None:
    if streams not in STREAMS:
        raise UsageError(f"--streams {streams}: use {', '.join(STREAMS)}.")


def _brief(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "+".join(part[:12] for part in text.split("+"))
