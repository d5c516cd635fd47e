"""The recipe: all that decides what a feature means."""

from dataclasses import asdict, dataclass, fields, replace

import numpy as np

from actdet.errors import UsageError
from actdet.support.arrays import Floats

STREAMS = ("rgb", "flow", "rgb+flow")
VIEWS = ("whole", "centre")
FAST_SHARE = 0.5  # of a backbone's frame rate, under --fast
FAST_BACKBONE = "i3d-small"  # what `train --fast` takes in place of i3d
MIRRORED = "-mirrored"  # ends the name of a view that swaps left and right
# These follow a main stream's name, in the names of the streams that are pooled over the actor.
ACTOR, POSITION = "_actor", "_position"
OUTSIDE = "outside"  # the backbone of features that another tool made, as feature files call it


@dataclass(frozen=True)
class Recipe:
    """`weights`, `backbone` and `streams` may each hold several values, joined by `+`."""

    weights: str  # a checksum for each of `stream_names`, and then RAFT's if it is used
    backbone: str = "i3d"
    streams: str = "rgb"  # what the first backbone is shown. Any others are shown RGB
    flow: str | None = None
    view: str = "whole"
    rate: float = 25
    window: int = 16
    stride: int = 16

    @property
    def stream_names(self) -> list[str]:
        """The name of each backbone pass's main stream."""
        return [*self.streams.split("+"), *self.backbone.split("+")[1:]]

    @property
    def step_s(self) -> float:
        return self.stride / self.rate

    @property
    def is_external(self) -> bool:
        """Whether another tool made the features. All that is known of those is their timing."""
        return self.backbone == OUTSIDE

    @property
    def tag(self) -> str:
        """The settings that differ from the default, for a file name, such as `centre-s8`."""
        prefixes = {"rate": "r", "window": "w", "stride": "s"}
        return "-".join(
            f"{prefixes.get(setting.name, '')}{getattr(self, setting.name)}"
            for setting in fields(self)[1:]
            if getattr(self, setting.name) != setting.default
        )

    @property
    def is_fast(self) -> bool:
        return self.rate < Recipe.rate or self.backbone == FAST_BACKBONE

    @property
    def skips_unchanged(self) -> bool:
        """The centre view is the papers' input, so all of its steps are computed."""
        return self.view.startswith("whole")

    @property
    def is_mirrored(self) -> bool:
        return self.view.endswith(MIRRORED)

    @property
    def mirrored(self) -> "Recipe":
        return replace(self, view=self.view + MIRRORED)

    def times(self, steps: int) -> Floats:
        """The start and the end of each step's window, in seconds."""
        return (np.arange(steps)[:, None] * self.stride + np.array([0, self.window])) / self.rate

    def narrowed(self, streams: str) -> "Recipe":
        """The recipe with only `rgb` or only `flow`. Any other request leaves it as it is."""
        if streams not in self.streams.split("+") or streams == self.streams:
            return self
        checksums = zip([*self.stream_names, "flow"], self.weights.split("+"), strict=False)
        kept = [checksum for name, checksum in checksums if name == streams or name not in STREAMS]
        flow = self.flow if streams == "flow" else None
        return replace(self, weights="+".join(kept), streams=streams, flow=flow)

    def differences(self, wanted: "Recipe", ignoring: frozenset[str] = frozenset()) -> list[str]:
        """Phrases such as `view centre, not whole`. Extra streams are ignored."""
        own = self.narrowed(wanted.streams)
        if own.is_external:
            ignoring |= {"weights", "backbone", "flow"}
            ignoring |= set() if wanted.is_mirrored else {"view"}
        if not wanted.rate:
            ignoring |= {"rate", "window", "stride"}
        different = {
            name: f"{name} {_brief(value)}, not {_brief(getattr(wanted, name))}"
            for name, value in asdict(own).items()
            if name not in ignoring and value != getattr(wanted, name)
        }
        # Each of these also changes the weights, so only the first is reported.
        causes = [different[name] for name in ("backbone", "streams", "flow") if name in different]
        return causes[:1] or list(different.values())


def check_streams(streams: str) -> None:
    if streams not in STREAMS:
        raise UsageError(f"--streams {streams}: use {', '.join(STREAMS)}.")


def _brief(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "+".join(part[:12] for part in text.split("+"))
