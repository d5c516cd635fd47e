"""Runs a detector on a sliding window of live video's steps."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import av
import numpy as np

from actdet.detectors.detector import Detector
from actdet.features import flow
from actdet.features.actors import nearest_other, position_of
from actdet.features.clips import Run, single_steps
from actdet.features.file import Decoding, Features, Header
from actdet.features.networks import Network
from actdet.features.reading import framing_of
from actdet.features.recipe import ACTOR, OTHER, POSITION
from actdet.features.steps import MOVEMENT, Computed, ViewSteps, shown_to
from actdet.features.windows import unzip
from actdet.sources import Source, View
from actdet.support.arrays import Floats
from actdet.support.concurrency import on_all_cores
from actdet.timeline import Region, Segment, VideoTimeline
from actdet.tracks import Track
from actdet.video.clock import ticks_before
from actdet.video.live import LiveVideo
from actdet.video.picture import Picture, Renderer

# After so many steps without movement, the detector runs once in as many, if it finds anything.
QUIET_STEPS = 16


@dataclass(eq=False)
class Window:
    """The latest steps of one view. Actors take turns in theirs, so `view` may change."""

    view: View
    maker: ViewSteps
    steps: deque[dict[str, Floats]]
    stop: int = 0  # the number of steps so far
    still: int = 0  # of the latest ones
    last: Computed | None = None
    found: VideoTimeline = field(default_factory=VideoTimeline)  # in the video's time

    @property
    def is_due(self) -> bool:
        return self.still < QUIET_STEPS or bool(self.found.segments and not self.stop % QUIET_STEPS)


class SlidingDetector:
    def __init__(
        self,
        detector: Detector,
        networks: Mapping[str, Network],
        video: LiveVideo,
        views: Sequence[View],
        threshold: float,
    ) -> None:
        self._detector, self._networks, self._video = detector, networks, video
        self._threshold, self._sampling = threshold, detector.recipe.sampling
        self._shown = shown_to(networks, detector.recipe.by_stream)
        raft = next((network.raft for network in networks.values() if network.raft), None)
        methods = {shown.flow_method for shown in self._shown if shown.flow_method}
        self._estimators = {x: raft or flow.estimator(x, "cpu") for x in methods}
        pools = any(name.endswith((ACTOR, POSITION)) for name in detector.request.needed)
        self.windows = [
            Window(
                view,
                ViewSteps(0, networks, self._sampling, {} if pools else None, _follows(view)),
                deque(maxlen=detector.steps_in_a_window),
            )
            for view in views
        ]

    @property
    def span(self) -> tuple[float, float]:
        """The time that every view's result covers."""
        first = max(window.stop - len(window.steps) for window in self.windows)
        stop = min(window.stop for window in self.windows)
        return first * self._sampling.step_s, stop * self._sampling.step_s

    def updates(self, frames: Iterable[tuple[av.VideoFrame, float]]) -> Iterator[bool]:
        """Yields after each step whether any window's `found` is new."""
        pictures = unzip(self._pictures(frames), len(self.windows))
        each = (single_steps(x, self._sampling, 0, bool(self._estimators)) for x in pictures)
        for runs in zip(*each, strict=True):
            self._add(runs)
            yield self._detect(
                [x for x, run in zip(self.windows, runs, strict=True) if run or x.is_due]
            )
        for window in self.windows:
            self._extend(window, [])
        yield self._detect(self.windows)

    def _pictures(self, frames: Iterable[tuple[av.VideoFrame, float]]) -> Iterator[list[Picture]]:
        ticks, renderers, rendered, pictures = 0, list[Renderer](), None, list[Picture]()
        for frame, end in frames:
            if (due := ticks_before(end, self._sampling.rate)) <= ticks:
                continue
            aspect, framer = self._video.pixel_aspect, framing_of(self._sampling)
            if not renderers:
                renderers = [Renderer(frame, aspect, framer, _square(x.view)) for x in self.windows]
                pictures = [render(frame, aspect, end) for render in renderers]
            if frame is not rendered:
                pictures, rendered = pictures.copy(), frame
                for index, (window, render) in enumerate(zip(self.windows, renderers, strict=True)):
                    view = render.region = window.view
                    if not (view and view.tracking) or any(
                        x.span[1] > end - 1 for x in view.tracks
                    ):
                        pictures[index] = render(frame, aspect, end)
            yield from itertools.repeat(pictures, due - ticks)
            ticks = due

    def _add(self, runs: Sequence[Run | None]) -> None:
        def output(job: tuple[Run, int]) -> tuple[Floats, Sequence[int]]:
            clip = self._shown[job[1]].clip(job[0].window, self._estimators)
            [values] = runtimes[job[1]].run([clip], on_device=True)
            return values, clip.shape

        runtimes = [network.runtime for network in self._networks.values()]
        jobs = list(itertools.product(filter(None, runs), range(len(runtimes))))
        outputs = iter(on_all_cores(output, jobs))
        for window, run in zip(self.windows, runs, strict=True):
            if run:
                values, shapes = zip(*itertools.islice(outputs, len(runtimes)), strict=True)
                window.last = Computed(values, shapes, 1, run.movement)
            elif window.last:
                window.last = window.last._replace(movement=0 * window.last.movement)
            window.still = 0 if run and run.movement.any() else window.still + 1
            self._extend(window, [window.last] if window.last else [])

    def _extend(self, window: Window, batch: Sequence[Computed]) -> None:
        for steps in window.maker.add(batch):
            window.steps.append(steps.streams)
            window.stop += 1

    def _detect(self, due: Sequence[Window]) -> bool:
        if not (due := [window for window in due if window.steps]):
            return False
        detector, streams = self._detector, {x: self._streams(x) for x in self.windows if x.steps}
        for window in due:
            own = streams[window].copy()
            for name in (name for name in detector.request.needed if name.endswith(OTHER)):
                parts = [name.removesuffix(OTHER) + part for part in (ACTOR, POSITION)]
                of_all = {x.view: [rows[part] for part in parts] for x, rows in streams.items()}
                own[name] = nearest_other(window.view, of_all)
            times = self._sampling.times(len(window.steps))
            first = (window.stop - len(window.steps)) * self._sampling.step_s
            source = Source("live", regions=(window.view,) if window.view else ())
            decoding = Decoding(float(times[-1, 1]), frame_s=self._video.frame_s)
            header, movement = (
                Header(detector.recipe, source, decoding, start=first),
                own.pop(MOVEMENT),
            )
            features = Features(header, own, times, movement=movement)
            found = detector.detect(
                features.select(detector.reads, detector.rows_per_step), self._threshold
            )
            window.found = VideoTimeline([_shifted(s, first) for s in found.segments])
        return True

    def _streams(self, window: Window) -> dict[str, Floats]:
        steps, sampling = window.steps, self._sampling
        streams = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        for main in (x for x in self._networks if x + ACTOR in streams):
            if window.view and window.view.tracking:
                middles = sampling.middles(len(steps), len(steps[0][main + ACTOR]))
                middles += (window.stop - len(steps)) * sampling.step_s
                streams[main + POSITION] = position_of(window.view, middles, is_mirrored=False)
        return streams

    def follow(self, actors: Iterable[Region]) -> None:
        """Gives each actor a view: the one that it had, or else one that is free by then."""
        tracks = {actor.tracks[0].name: (actor.box, actor.tracks[0]) for actor in actors}
        for window in self.windows:
            assert window.view
            own = (tracks.pop(x.name)[1] for x in window.view.tracks if x.name in tracks)
            window.view = replace(window.view, tracks=tuple(own))
        for box, track in tracks.values():
            for window in self.windows:
                assert window.view
                earlier = window.view.tracks
                if window.view.box == box and all(x.span[1] <= track.span[0] for x in earlier):
                    window.view = replace(window.view, tracks=(*earlier, track))
                    break


def _follows(view: View) -> bool:
    return bool(view and view.tracking)


def _square(view: View) -> View:
    """A view's first picture sets its shape, and an actor's has no track by then."""
    if not (view and view.tracking):
        return view
    return replace(view, tracks=(Track.of("", 0, np.array([view.box])),))


def _shifted(s: Segment, offset: float) -> Segment:
    starts, ends = (
        x and (round(x[0] + offset, 3), round(x[1] + offset, 3))
        for x in (s.start_interval, s.end_interval)
    )
    start, end = round(s.start + offset, 3), round(s.end + offset, 3)
    return replace(s, start=start, end=end, start_interval=starts, end_interval=ends)
