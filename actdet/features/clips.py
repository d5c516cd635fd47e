"""Turns a video's pictures into the clips that backbones read, and leaves out unchanged steps."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from actdet.features import flow
from actdet.features.burnt_in import history_ticks
from actdet.features.change import ChangeDetector
from actdet.features.recipe import Sampling
from actdet.features.windows import windows
from actdet.support.arrays import Floats, Pixels
from actdet.video.picture import Picture

# Every so many steps, one is computed anyway. Progress is saved only at a computed step.
MOST_SKIPPED = 250


class Instant:
    """The picture at one tick, and the flow from it to the next. Both are made on first use."""

    __slots__ = ("_estimating", "_field", "following", "picture")

    def __init__(self, picture: Picture, following: Picture | None) -> None:
        self.picture, self.following = picture, following or picture
        self._field: Floats | None = None
        self._estimating = threading.Lock()  # windows that overlap are stacked in parallel

    def rgb(self, is_mirrored: bool) -> Pixels:
        return self.picture.pixels[:, ::-1] if is_mirrored else self.picture.pixels

    def flow(self, is_mirrored: bool, estimate: flow.Estimator) -> Pixels:
        with self._estimating:
            if self._field is None:
                self._field = flow.field(self.picture.pixels, self.following.pixels, estimate)
        return flow.as_picture(flow.mirrored(self._field) if is_mirrored else self._field)


class Run(NamedTuple):
    """A step that is computed, and the unchanged steps that repeat it."""

    window: list[Instant]
    steps: int
    movement: Floats  # in the computed step


class Shown(NamedTuple):
    """What one pass's backbone is shown of a step."""

    frames: slice
    flow_method: str | None  # None if it sees RGB
    is_mirrored: bool

    def clip(self, window: list[Instant], estimators: Mapping[str, flow.Estimator]) -> Pixels:
        instants = window[self.frames]
        if self.flow_method:
            estimate = estimators[self.flow_method]
            return np.stack([instant.flow(self.is_mirrored, estimate) for instant in instants])
        return np.stack([instant.rgb(self.is_mirrored) for instant in instants])


def first_tick(sampling: Sampling, step: int) -> int:
    """Where the pictures must start, for `runs` to start at this step."""
    return max(step * sampling.stride - history_ticks(sampling.rate), 0)


def runs(steps: Iterable[Run | None]) -> Iterator[Run | None]:
    """Takes `single_steps`. Yields None at each skipped step, and a run once it has ended."""
    run: Run | None = None
    for step in steps:
        if run:
            yield step and run
        run = step or (run and run._replace(steps=run.steps + 1))
    if run:
        yield run


def single_steps(
    pictures: Iterable[Picture], sampling: Sampling, first_step: int, has_flow: bool = False
) -> Iterator[Run | None]:
    """Yields each step as soon as it has been seen, or None if it repeats the one before."""
    changes = ChangeDetector(sampling.rate, sampling.window)

    def instants() -> Iterator[Instant]:
        for picture, following in itertools.pairwise(itertools.chain(pictures, [None])):
            assert picture
            changes.see(picture.thumbnail)
            yield Instant(picture, following if has_flow else None)

    history = first_step * sampling.stride - first_tick(sampling, first_step)
    steps = windows(itertools.islice(instants(), history, None), sampling.window, sampling.stride)
    run: Run | None = None
    for step, window in enumerate(steps, first_step):
        may_skip = sampling.skips_unchanged and step % MOST_SKIPPED
        if run and (_is_identical(window, run.window) or (may_skip and changes.is_unchanged())):
            yield None
        else:
            yield (run := Run(window, 1, changes.take_as_reference()))


def _is_identical(window: list[Instant], other: list[Instant]) -> bool:
    """As in a long pause, during which a player shows one picture."""
    pairs = zip(window, other, strict=True)
    return all(a.picture is b.picture and a.following is b.following for a, b in pairs)
