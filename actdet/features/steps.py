"""A video's features as a stream of steps, in order, each with the rows of all its passes."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from actdet.features.networks import Network
from actdet.features.pooling import Background, Pooled, Pooling
from actdet.features.reading import Clips
from actdet.features.recipe import ACTOR, POSITION, Sampling
from actdet.features.windows import unzip
from actdet.runtimes import Runtime
from actdet.support.arrays import Floats, Pixels

FLOAT16_MAX = 65504
MAX_REPEATS = 1000  # steps. A long pause is handed on in parts, which bounds the memory


class NotFiniteError(Exception):
    pass


class Steps(NamedTuple):
    """A computed step of one view, and the unchanged steps that repeat it."""

    view: int  # its index
    length: int
    streams: dict[str, Floats]  # the rows of all these steps
    backgrounds: dict[str, Background]  # after them, by main stream. Pooling can resume from these


def steps_of(
    clips: Iterable[Clips],
    networks: Mapping[str, Network],
    sampling: Sampling,
    backgrounds: Sequence[Mapping[str, Background]],
    computed: int = 0,
) -> Iterator[Steps]:
    """`networks` has each pass's under the name of its main stream, and `backgrounds` each view's.

    A run that resumes has `computed` so many steps before. The views take turns.
    """
    makers = [
        [_PassSteps(view, main, x, sampling, own.get(main)) for main, x in networks.items()]
        for view, own in enumerate(backgrounds)
    ]
    given: deque[tuple[int, int, list[tuple[int, ...]]]] = deque()  # the runtimes read ahead

    def pixels() -> Iterator[list[Pixels]]:
        for step in clips:
            given.append((step.view, step.steps, [clip.shape for clip in step.pixels]))
            yield step.pixels

    fed = zip(networks.values(), unzip(pixels(), len(networks)), strict=True)
    for outputs in zip(*(_outputs(x.runtime, own, computed) for x, own in fed), strict=True):
        view, length, shapes = given.popleft()
        for first in range(0, length, MAX_REPEATS):
            for maker, output, shape in zip(makers[view], outputs, shapes, strict=True):
                maker.add(output, shape, min(length - first, MAX_REPEATS))
            yield from _joined(makers[view])
    for own_makers in makers:
        for maker in own_makers:
            maker.finish()
        yield from _joined(own_makers)


def _outputs(runtime: Runtime, clips: Iterable[Pixels], before: int) -> Iterator[Floats]:
    # A GPU's rounding depends on a clip's place in its batch, so a resumed run keeps the places.
    source, first_place = iter(clips), before % runtime.batch_size
    first = list(itertools.islice(source, 1))
    padded = itertools.chain(first * (1 + first_place), source)
    for output in itertools.islice(runtime.run(padded), first_place, None):
        if not np.isfinite(output).all():
            raise NotFiniteError
        yield output


class _PassSteps:
    """Turns one pass's outputs for one view into `ready` steps, which lag behind a little."""

    def __init__(
        self,
        view: int,
        main: str,
        network: Network,
        sampling: Sampling,
        background: Background | None,
    ) -> None:
        self._view, self._main, self._backbone = view, main, network.backbone
        self.ready: deque[Steps] = deque()
        self._unpooled: deque[Steps] = deque()
        self._pooling = None
        if shape := network.backbone.feature_map:
            self._pooling = Pooling(shape.new_shot_distance, background)
            # Where windows overlap, a step is the middle of its window.
            rows = shape.rows_per_step
            kept = min(max(rows * sampling.stride // sampling.window, 1), rows)
            self._kept = slice(first := (rows - kept) // 2, first + kept)

    def add(self, output: Floats, clip_shape: Sequence[int], length: int) -> None:
        """The output stands for `length` consecutive steps."""
        row, feature_map = self._backbone.split(output, clip_shape)
        steps = Steps(self._view, length, {self._main: np.tile(row, (length, 1))}, {})
        if self._pooling and feature_map is not None:
            self._unpooled.append(steps)
            self._take(self._pooling.add(feature_map[self._kept], length))
        else:
            self.ready.append(steps)

    def finish(self) -> None:
        self._take(self._pooling.finish() if self._pooling else ())

    def _take(self, pooled: Iterable[Pooled]) -> None:
        for actor, position, background in pooled:
            steps = self._unpooled.popleft()
            # In float32, this stream would be three quarters of the file.
            half = actor.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)
            streams = steps.streams | {self._main + ACTOR: half, self._main + POSITION: position}
            self.ready.append(steps._replace(streams=streams, backgrounds={self._main: background}))


def _joined(passes: Sequence[_PassSteps]) -> Iterator[Steps]:
    """The steps that all of one view's passes have ready."""
    while all(own.ready for own in passes):
        parts = [own.ready.popleft() for own in passes]
        yield parts[0]._replace(
            streams={name: x for part in parts for name, x in part.streams.items()},
            backgrounds={name: x for part in parts for name, x in part.backgrounds.items()},
        )
