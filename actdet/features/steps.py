"""A video's features as a stream of steps, in order, each with the rows of all its passes."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from actdet.features.actors import pooled_at_the_middle
from actdet.features.clips import Shown
from actdet.features.networks import Network
from actdet.features.pooling import Background, Pooled, Pooling
from actdet.features.reading import Clips, Reader, Reading
from actdet.features.recipe import ACTOR, POSITION, Pass, Sampling
from actdet.features.windows import unzip
from actdet.runtimes import Runtime
from actdet.runtimes.devices import failures_of, on_host
from actdet.sources import Source, View
from actdet.support.arrays import Floats, Pixels
from actdet.support.processes import Child
from actdet.video import ResumePoint

BUFFERED_STEPS = 16
FLOAT16_MAX = 65504
MOVEMENT = "movement"  # the one stream that belongs to no pass
MAX_REPEATS = 1000  # steps. A long pause is handed on in parts, which bounds the memory


class NotFiniteError(Exception):
    pass


class Steps(NamedTuple):
    """A computed step of one view, and the unchanged steps that repeat it."""

    view: int  # its index
    length: int
    streams: dict[str, Floats]  # the rows of all these steps
    backgrounds: dict[str, Background]  # after them, by main stream. Pooling can resume from these


@dataclass
class Progress:
    """How far a view has come, with all that its stream needs to go on from there."""

    steps: int = 0
    computed: list[int] = field(default_factory=list)  # the other steps repeat the one before them
    backgrounds: dict[str, Background] = field(default_factory=dict)
    resume_point: ResumePoint | None = None


class StepStream:
    """Within its `with` block, it yields a video's steps. The views take turns.

    `networks` has each pass's under the name of its main stream, and `views` has where each starts.
    The other arguments are those of `Reading` and `Reader`.
    """

    def __init__(
        self,
        source: Source,
        passes: Mapping[str, Pass],
        networks: Mapping[str, Network],
        views: Mapping[View, Progress],
        cores: int = 1,
        gpu: str | None = None,
        child: Child | None = None,
        on_skip: Callable[[], None] = lambda: None,
    ) -> None:
        sampling, starts = next(iter(passes.values())).sampling, list(views.values())
        self._networks, self._computed = networks, sum(len(start.computed) for start in starts)
        self._makers = [
            [
                _PassSteps(
                    index, main, x, sampling, start.backgrounds, bool(view and view.tracking)
                )
                for main, x in networks.items()
            ]
            for index, (view, start) in enumerate(views.items())
        ]
        shown = [
            Shown(networks[main].backbone.seen_frames, pass_.flow, pass_.is_mirrored)
            for main, pass_ in passes.items()
        ]
        reading = Reading(
            path=source.video,
            read_as=source.read_as,
            sampling=sampling,
            passes=shown,
            views=list(views),
            first_steps=[start.steps for start in starts],
            resume_point=min(starts, key=lambda start: start.steps).resume_point,
            cores=cores,
            gpu=gpu,
            raft=next((network.raft for network in networks.values() if network.raft), None),
        )
        ahead = BUFFERED_STEPS // len({pass_.is_mirrored for pass_ in shown})
        self.reader = Reader(reading, child, on_skip, ahead)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reader.close()

    def __iter__(self) -> Iterator[Steps]:
        given: deque[tuple[Clips, list[tuple[int, ...]]]] = deque()  # the runtimes read ahead
        movements: list[deque[Floats]] = [deque() for _ in self._makers]  # and pooling lags

        def pixels() -> Iterator[list[Pixels]]:
            for step in self.reader:
                given.append((step._replace(pixels=[]), [clip.shape for clip in step.pixels]))
                yield step.pixels

        fed = zip(self._networks.values(), unzip(pixels(), len(self._networks)), strict=True)
        each = (_outputs(network.runtime, clips, self._computed) for network, clips in fed)
        device, _, runtime, _ = next(iter(self._networks.values()))
        outputs = zip(*each, strict=True)
        first_size = runtime.batch_size - self._computed % runtime.batch_size
        for size in itertools.chain([first_size], itertools.repeat(runtime.batch_size)):
            by_view: dict[int, list[list[_Output]]] = defaultdict(list)
            for of_passes in itertools.islice(outputs, size):
                step, shapes = given.popleft()
                for first in range(0, step.steps, MAX_REPEATS):
                    length = min(step.steps - first, MAX_REPEATS)
                    pairs = zip(of_passes, shapes, strict=True)
                    by_view[step.view].append([_Output(*pair, length) for pair in pairs])
                    movements[step.view].append(
                        step.movement * (np.arange(first, first + length) == 0)[:, None]
                    )
            if not by_view:
                break
            for view, batch in by_view.items():
                with failures_of(device), np.errstate(all="ignore"):
                    for maker, own in zip(
                        self._makers[view], zip(*batch, strict=True), strict=True
                    ):
                        maker.add(own)
                yield from _joined(self._makers[view], movements[view])
        for makers, movement in zip(self._makers, movements, strict=True):
            with failures_of(device), np.errstate(all="ignore"):
                for maker in makers:
                    maker.finish()
            yield from _joined(makers, movement)


def _outputs(runtime: Runtime, clips: Iterable[Pixels], before: int) -> Iterator[Floats]:
    # A GPU's rounding depends on a clip's place in its batch, so a resumed run keeps the places.
    source, first_place = iter(clips), before % runtime.batch_size
    first = list(itertools.islice(source, 1))
    padded = itertools.chain(first * (1 + first_place), source)
    yield from itertools.islice(runtime.run(padded, on_device=True), first_place, None)


class _Output(NamedTuple):
    values: Floats  # which may be on a device
    clip_shape: Sequence[int]
    length: int  # the consecutive steps that it stands for


class _PassSteps:
    """Turns one pass's outputs for one view into `ready` steps, which lag behind a little."""

    def __init__(
        self,
        view: int,
        main: str,
        network: Network,
        sampling: Sampling,
        backgrounds: Mapping[str, Background],
        follows_actor: bool,
    ) -> None:
        self._view, self._main, self._backbone = view, main, network.backbone
        self.ready: deque[Steps] = deque()
        self._unpooled: deque[Steps] = deque()
        self._pooling = None
        if shape := network.backbone.feature_map:
            if not follows_actor:
                self._pooling = Pooling(shape.new_shot_distance, backgrounds.get(main))
            # Where windows overlap, a step is the middle of its window.
            rows = shape.rows_per_step
            kept = min(max(rows * sampling.stride // sampling.window, 1), rows)
            self._kept = slice(first := (rows - kept) // 2, first + kept)

    def add(self, batch: Sequence[_Output]) -> None:
        rows, maps = zip(*(self._backbone.split(*output[:2]) for output in batch), strict=True)
        lengths = [output.length for output in batch]
        steps = [
            Steps(self._view, length, {self._main: row[None].repeat(length, axis=0)}, {})
            for row, length in zip(_finite(on_host(rows)), lengths, strict=True)
        ]
        if self._pooling:
            self._unpooled += steps
            kept = [feature_map[self._kept] for feature_map in maps]
            self._take(self._pooling.add(list(zip(kept, lengths, strict=True))))
            return
        actors = on_host([pooled_at_the_middle(x[self._kept]) for x in maps if x is not None])
        for step, actor in zip(steps, actors, strict=False):
            step.streams[self._main + ACTOR] = np.tile(_as_half(actor), (step.length, 1))
        self.ready += steps

    def finish(self) -> None:
        self._take(self._pooling.finish() if self._pooling else ())

    def _take(self, pooled: Iterable[Pooled]) -> None:
        for actor, position, background in pooled:
            steps = self._unpooled.popleft()
            own = {self._main + ACTOR: _as_half(actor), self._main + POSITION: position}
            streams = steps.streams | own
            self.ready.append(steps._replace(streams=streams, backgrounds={self._main: background}))


def _as_half(actor: Floats) -> Floats:
    """In float32, this stream would be three quarters of the file."""
    return _finite(actor).clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise NotFiniteError
    return values


def _joined(makers: Sequence[_PassSteps], movements: deque[Floats]) -> Iterator[Steps]:
    """The steps that all of one view's passes have ready."""
    while all(maker.ready for maker in makers):
        parts = [maker.ready.popleft() for maker in makers]
        streams = {name: x for part in parts for name, x in part.streams.items()}
        yield parts[0]._replace(
            streams=streams | {MOVEMENT: movements.popleft()},
            backgrounds={name: x for part in parts for name, x in part.backgrounds.items()},
        )
