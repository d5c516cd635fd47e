"""The recipe: all that decides what a feature means. It is a tuple of passes."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from actdet import weights
from actdet.backbones import BACKBONES, Backbone, load_backbone
from actdet.errors import UsageError
from actdet.features import flow
from actdet.support.arrays import Floats

STREAMS = ("rgb", "flow", "rgb+flow")
VIEWS = ("whole", "centre")
FAST_SHARE = 0.5  # of a backbone's frame rate, under --fast
FAST_BACKBONE = "i3d-small"  # what `train --fast` takes in place of i3d
# These follow a main stream's name, in the names of the streams that are pooled over the actor.
ACTOR, POSITION = "_actor", "_position"
STREAM_ENDINGS = "", ACTOR, POSITION  # of all the streams that a pass may give
OTHER = "_other"  # the nearest other actor's. No file holds it
OUTSIDE = "outside"  # the backbone of features that another tool made, as files call it

_MIRRORED = "-mirrored"
# A recipe as files and options spell it.
_DEFAULTS: dict[str, Any] = {
    **{"weights": "", "backbone": "i3d", "streams": "rgb", "flow": None, "view": "whole"},
    **{"rate": 25, "window": 16, "stride": 16},
}


@dataclass(frozen=True)
class Sampling:
    """How a video is cut into clips. Passes that share it can share one decoding."""

    view: str = "whole"
    rate: float = 25  # 0 if it is unknown, and then any timing fits
    window: int = 16
    stride: int = 16
    sides: tuple[int, ...] = ()  # of the pictures, and for a centre crop, the short one before it

    @property
    def step_s(self) -> float:
        return self.stride / self.rate

    @property
    def skips_unchanged(self) -> bool:
        """The centre view is the papers' input, so all of its steps are computed."""
        return self.view == "whole"

    def times(self, steps: int) -> Floats:
        """The start and the end of each step's window, in seconds."""
        return (np.arange(steps)[:, None] * self.stride + np.array([0, self.window])) / self.rate

    def middles(self, steps: int, parts: int) -> Floats:
        """The times of the middles of each step's equal parts."""
        offsets = ((np.arange(parts) + 0.5) / parts - 0.5) * self.step_s
        return (self.times(steps).mean(axis=1, keepdims=True) + offsets).ravel()


@dataclass(frozen=True)
class Pass:
    """One backbone on one view of a video. It is computed once, whichever recipe asks for it."""

    backbone: str
    weights: str  # their checksum
    sampling: Sampling
    is_flow: bool = False
    flow: str | None = None  # the method that estimates it
    flow_weights: str = ""  # if that is a network
    is_mirrored: bool = False

    def load(self) -> Backbone:
        backbone = load_backbone(self.backbone)
        return backbone.for_flow() if self.is_flow else backbone

    def differences(self, wanted: "Pass", ignoring: Set[str] = frozenset()) -> list[str]:
        """Phrases such as `view centre, not whole`."""
        if self.backbone == OUTSIDE:  # all that is known of such features is their timing
            ignoring |= {"weights", "backbone", "flow"}
            ignoring |= set() if wanted.is_mirrored else {"view"}
        if not wanted.sampling.rate:
            ignoring |= {"rate", "window", "stride"}
        if "view" in ignoring or self.sampling.view != wanted.sampling.view:
            ignoring |= {"picture"}
        present, other = self._settings(), wanted._settings()
        different = {
            name: f"{name} {_brief(present[name])}, not {_brief(other[name])}"
            for name in present
            if name not in ignoring and present[name] != other[name]
        }
        # Each of these also changes the weights, so only the first is reported.
        causes = [different[name] for name in ("backbone", "streams", "flow") if name in different]
        return causes[:1] or list(different.values())

    def _settings(self) -> dict[str, Any]:
        return Recipe((self,)).as_json() | {"picture": "×".join(map(str, self.sampling.sides))}


@dataclass(frozen=True)
class Recipe:
    """The passes share their sampling. Only the first backbone may be shown flow."""

    passes: tuple[Pass, ...]

    @classmethod
    def from_json(cls, stated: Mapping[str, Any]) -> Self:
        """Files and options join the values of several passes with `+`."""
        values = _DEFAULTS | dict(stated)
        timing = values["rate"], values["window"], values["stride"]
        if not all(0 <= size < math.inf for size in timing):
            raise ValueError("a recipe's timing is out of range")
        first, *others = values["backbone"].split("+")
        view = values["view"].removesuffix(_MIRRORED)
        sides: tuple[int, ...] = ()
        if kind := _backbone_class(first):
            sides = (kind.side,) if view == "whole" else (kind.side, kind.centre_short_side)
        sampling = Sampling(view, *timing, sides)
        shown = [(first, name == "flow") for name in values["streams"].split("+")]
        checksums = itertools.chain(values["weights"].split("+"), itertools.repeat(""))
        passes = [
            Pass(name, next(checksums), sampling, is_flow, is_mirrored=view != values["view"])
            for name, is_flow in [*shown, *((name, False) for name in others)]
        ]
        estimator = {"flow": values["flow"], "flow_weights": next(checksums)}
        return cls(
            tuple(replace(pass_, **estimator) if pass_.is_flow else pass_ for pass_ in passes)
        )

    def as_json(self) -> dict[str, Any]:
        passes, sampling = self.passes, self.sampling
        checksums = [pass_.weights for pass_ in passes] + [pass_.flow_weights for pass_ in passes]
        return {
            "weights": "+".join(filter(None, checksums)),
            "backbone": "+".join(self.backbones),
            "streams": "+".join(name for name in self.by_stream if name in STREAMS),
            "flow": next((pass_.flow for pass_ in passes if pass_.flow), None),
            "view": sampling.view + _MIRRORED * passes[0].is_mirrored,
            "rate": sampling.rate,
            "window": sampling.window,
            "stride": sampling.stride,
        }

    def __str__(self) -> str:
        return "+".join(self.backbones)

    @property
    def sampling(self) -> Sampling:
        return self.passes[0].sampling

    @property
    def backbones(self) -> list[str]:
        return list(dict.fromkeys(pass_.backbone for pass_ in self.passes))

    @property
    def by_stream(self) -> dict[str, Pass]:
        """Each pass, under the name of its main stream."""
        first = self.passes[0].backbone
        return {
            "flow" if pass_.is_flow else "rgb" if pass_.backbone == first else pass_.backbone: pass_
            for pass_ in self.passes
        }

    @property
    def actor_reads(self) -> dict[str, str]:
        """For each main stream whose backbone has a feature map, the `reads` entry of its actor."""
        return {
            main: f"{main}{ACTOR}+{main}{POSITION}"
            for main, pass_ in self.by_stream.items()
            if (kind := _backbone_class(pass_.backbone)) and kind.feature_map
        }

    @property
    def is_external(self) -> bool:
        return self.passes[0].backbone == OUTSIDE

    @property
    def is_fast(self) -> bool:
        return self.sampling.rate < Sampling.rate or self.backbones == [FAST_BACKBONE]

    @property
    def tag(self) -> str:
        """The settings that differ from the default, for a file name, such as `centre-s8`."""
        prefixes = {"rate": "r", "window": "w", "stride": "s"}
        return "-".join(
            f"{prefixes.get(name, '')}{value}"
            for name, value in self.as_json().items()
            if name != "weights" and value != _DEFAULTS[name]
        )

    @property
    def mirrored(self) -> "Recipe":
        return Recipe(tuple(replace(pass_, is_mirrored=True) for pass_ in self.passes))

    def sampled(self, **changes: Any) -> "Recipe":
        sampling = replace(self.sampling, **changes)
        return Recipe(tuple(replace(pass_, sampling=sampling) for pass_ in self.passes))

    def narrowed(self, backbones: str | None, streams: str | None) -> "Recipe | None":
        """The part of it that --backbone and --streams ask for, if it has all of that."""
        first, *others = backbones.split("+") if backbones else self.backbones
        names = [*(streams or self.as_json()["streams"]).split("+"), *others]
        if first != self.backbones[0] or not set(names) <= self.by_stream.keys():
            return None
        return Recipe(tuple(self.by_stream[name] for name in names))


def recipe_for(
    backbone: str = "i3d",
    streams: str = "rgb",
    flow_method: str | None = None,
    view: str = "whole",
    stride: int = 16,
    fast: bool = False,
) -> Recipe:
    """The recipe that these options give, with the weights that are in use."""
    check_streams(streams)
    if flow_method not in (None, *flow.METHODS):
        raise UsageError(f"--flow {flow_method}: use {', '.join(flow.METHODS)}.")
    if flow_method and streams == "rgb":
        raise UsageError(f"--flow {flow_method}: needs --streams rgb+flow or --streams flow.")
    if view.removesuffix(_MIRRORED) not in VIEWS:
        raise UsageError(f"--view {view}: use {' or '.join(VIEWS)}.")
    if stride < 1:
        raise UsageError(f"--stride {stride}: give a number of frames, 1 or more.")
    names = backbone.split("+")
    timings = {(pass_.rate, pass_.window) for pass_ in map(load_backbone, names)}
    if len(set(names)) < len(names) or len(timings) > 1:
        raise UsageError(f"--backbone {backbone}: name different ones of the same rate and window.")
    [(rate, window)] = timings
    options = {"backbone": backbone, "streams": streams, "flow": flow_method or flow.METHODS[0]}
    timing = {"rate": rate * (FAST_SHARE if fast else 1), "window": window, "stride": stride}
    recipe = Recipe.from_json({**options, "view": view, **timing})
    return Recipe(tuple(map(with_present_weights, recipe.passes)))


def with_present_weights(pass_: Pass) -> Pass:
    raft = weights.identity(weights.sources()[flow.RAFT_WEIGHTS]) if pass_.flow == "raft" else ""
    return replace(pass_, weights=pass_.load().checksum, flow_weights=raft)


def commonest_recipe(
    videos: Iterable[Sequence[Recipe]],
    backbone: str | None = None,
    streams: str | None = None,
    only_fast: bool = False,
) -> Recipe | None:
    """Takes the recipes that are stored for each video, and returns the one that serves most.

    It must fit the options. A tie goes to the one of most files, and then to the plainest.
    """
    held = [(recipes, {pass_ for x in recipes for pass_ in x.passes}) for recipes in videos]
    narrowed = (x.narrowed(backbone, streams) for recipes, _ in held for x in recipes)
    fitting = [x for x in narrowed if x and (x.is_fast or not only_fast)]

    def preference(recipe: Recipe) -> tuple[int, int, int]:
        served = sum(passes.issuperset(recipe.passes) for _, passes in held)
        return served, fitting.count(recipe), -len(recipe.tag)

    return max(dict.fromkeys(fitting), key=preference, default=None)


def check_streams(streams: str) -> None:
    if streams not in STREAMS:
        raise UsageError(f"--streams {streams}: use {', '.join(STREAMS)}.")


def _backbone_class(name: str) -> type[Backbone] | None:
    """A file may name one that this installation lacks."""
    return resolve_name(BACKBONES[name]) if name in BACKBONES else None


def _brief(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "+".join(part[:12] for part in text.split("+"))
