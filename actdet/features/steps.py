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
        self._views = [
            ViewSteps(index, networks, sampling, start.backgrounds, bool(view and view.tracking))
            for index, (view, start) in enumerate(views.items())
        ]
        shown = shown_to(networks, passes)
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

        def pixels() -> Iterator[list[Pixels]]:
            for step in self.reader:
                given.append((step._replace(pixels=[]), [clip.shape for clip in step.pixels]))
                yield step.pixels

        fed = zip(self._networks.values(), unzip(pixels(), len(self._networks)), strict=True)
        each = (_outputs(network.runtime, clips, self._computed) for network, clips in fed)
        outputs, size = (
            zip(*each, strict=True),
            next(iter(self._networks.values())).runtime.batch_size,
        )
        for count in itertools.chain([size - self._computed % size], itertools.repeat(size)):
            by_view = defaultdict(list)
            for of_passes in itertools.islice(outputs, count):
                step, shapes = given.popleft()
                for first in range(0, step.steps, MAX_REPEATS):
                    length, movement = (
                        min(step.steps - first, MAX_REPEATS),
                        step.movement * (not first),
                    )
                    by_view[step.view].append(Computed(of_passes, shapes, length, movement))
            if not by_view:
                break
            for view, batch in by_view.items():
                yield from self._views[view].add(batch)
        for steps in self._views:
            yield from steps.add([])


def shown_to(networks: Mapping[str, Network], passes: Mapping[str, Pass]) -> list[Shown]:
    return [
        Shown(networks[k].backbone.seen_frames, x.flow, x.is_mirrored) for k, x in passes.items()
    ]


def _outputs(runtime: Runtime, clips: Iterable[Pixels], before: int) -> Iterator[Floats]:
    # A GPU's rounding depends on a clip's place in its batch, so a resumed run keeps the places.
    source, first_place = iter(clips), before % runtime.batch_size
    first = list(itertools.islice(source, 1))
    padded = itertools.chain(first * (1 + first_place), source)
    yield from itertools.islice(runtime.run(padded, on_device=True), first_place, None)


class Computed(NamedTuple):
    """What the networks gave for one step."""

    outputs: Sequence[Floats]  # of each pass. They may be on a device
    shapes: Sequence[Sequence[int]]  # of their clips
    length: int  # with the unchanged steps that repeat it
    movement: Floats


class ViewSteps:
    """Turns the outputs for one view into its steps. Without `backgrounds`, it pools no actor."""

    def __init__(
        self,
        view: int,
        networks: Mapping[str, Network],
        sampling: Sampling,
        backgrounds: Mapping[str, Background] | None,
        follows_actor: bool,
    ) -> None:
        self._device, self._movements = next(iter(networks.values())).device, deque[Floats]()
        self._makers = [
            _PassSteps(view, main, x, sampling, backgrounds, follows_actor)
            for main, x in networks.items()
        ]

    def add(self, batch: Sequence[Computed]) -> Iterator[Steps]:
        """Yields the steps that all passes have ready. An empty batch ends the video."""
        self._movements += (x.movement * (np.arange(x.length) == 0)[:, None] for x in batch)
        with failures_of(self._device), np.errstate(all="ignore"):
            for number, maker in enumerate(self._makers):
                if batch:
                    maker.add(batch, number)
                else:
                    maker.finish()
        while all(maker.ready for maker in self._makers):
            parts = [maker.ready.popleft() for maker in self._makers]
            streams = {name: x for part in parts for name, x in part.streams.items()}
            yield parts[0]._replace(
                streams=streams | {MOVEMENT: self._movements.popleft()},
                backgrounds={name: x for part in parts for name, x in part.backgrounds.items()},
            )


class _PassSteps:
    """Turns one pass's outputs for one view into `ready` steps, which lag behind a little."""

    def __init__(
        self,
        view: int,
        main: str,
        network: Network,
        sampling: Sampling,
        backgrounds: Mapping[str, Background] | None,
        follows_actor: bool,
    ) -> None:
        self._view, self._main, self._backbone = view, main, network.backbone
        self.ready: deque[Steps] = deque()
        self._unpooled: deque[Steps] = deque()
        self._pooling = None
        if shape := network.backbone.feature_map:
            if not (follows_actor or backgrounds is None):
                self._pooling = Pooling(shape.new_shot_distance, backgrounds.get(main))
            # Where windows overlap, a step is the middle of its window.
            rows = shape.rows_per_step
            kept = min(max(rows * sampling.stride // sampling.window, 1), rows)
            self._kept = slice(first := (rows - kept) // 2, first + kept)

    def add(self, batch: Sequence[Computed], number: int) -> None:
        """`number` is this pass's among all."""
        split = (self._backbone.split(x.outputs[number], x.shapes[number]) for x in batch)
        (rows, maps), lengths = zip(*split, strict=True), [x.length for x in batch]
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
