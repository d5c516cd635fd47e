"""Gives live video's frames to the tracker and the detector, and says what starts and ends."""

import itertools
import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import av
from threadpoolctl import threadpool_limits

from actdet.detectors.detector import Detector
from actdet.detectors.file import DetectorFile
from actdet.errors import InputError
from actdet.features.file import Decoding
from actdet.features.networks import Network
from actdet.live.actors import LiveActors
from actdet.live.events import Change, OpenSegments
from actdet.live.judge import LiveJudge
from actdet.live.windows import SlidingDetector
from actdet.sources import View
from actdet.support.arrays import Pixels
from actdet.timeline import UNREADABLE, Region, Segment, Span, meeting, within, without
from actdet.tracking.following import Followed
from actdet.tracking.labelling import timeline_of
from actdet.video.live import LiveVideo
from actdet.video.picture import Renderer, check_regions, of_area, whole
from actdet.video.scaling import one_opencv_thread
from actdet.zones import Zone

log = logging.getLogger(__name__)

DETECTOR_LOOKS_AHEAD_S, TRACKER_LOOKS_AHEAD_S = 5.0, 1.2
TRACKS_LABELLED_S, STALE_S = 60, 0.3
FOLLOWED_SHARE = 0.5  # of the threshold. An open segment is followed down to this score
VISITS_AT_ONCE = 4  # that a detector follows, unless the number of actors is given

Frame = tuple[av.VideoFrame, float]  # with its end


@dataclass(frozen=True)
class Detection:
    model: DetectorFile
    detector: Detector
    networks: Mapping[str, Network]
    threshold: float
    judge: LiveJudge
    follows_actors: bool


@dataclass(frozen=True)
class Tracking:
    count: int | None
    zones: Sequence[Zone]
    moving_speed: float | None
    is_reported: bool  # or else it only serves the detector


class Watcher:
    def __init__(
        self,
        video: LiveVideo,
        regions: Sequence[Region],
        detection: Detection | None,
        tracking: Tracking | None,
        draw_first: Callable[[Pixels, tuple[int, int]], None] | None = None,
    ) -> None:
        self._draw_first = draw_first
        self.video, self._views = video, list[View](regions) or [None]
        self._detection, self._tracking = detection, tracking
        self._detected = OpenSegments(
            detection.threshold if detection else 0, DETECTOR_LOOKS_AHEAD_S
        )
        self._tracked, self._gaps = OpenSegments(1, TRACKER_LOOKS_AHEAD_S), OpenSegments(1, 1e-3)
        self._actors: list[LiveActors] = []
        self._sliding: SlidingDetector | None = None
        self._untold: deque[Change] = deque()

    def changes(self) -> Iterator[list[Change]]:
        """Yields what is new after each step, or without a detector after each frame."""
        frames = self.video.frames()
        if not (first := next(frames, None)):
            return
        # The arrays are small, and idle threads would spin at the cost of other cameras.
        with one_opencv_thread(), threadpool_limits(1, "blas"):
            self._start(first[0])
            seen = map(self._seen, itertools.chain([first], frames))
            for has_detected in (
                self._sliding.updates(seen) if self._sliding else (False for _ in seen)
            ):
                if has_detected:
                    self._untold += self._of_the_detector()
                yield self._told()
        yield self.finish()

    def finish(self) -> list[Change]:
        """Ends all open segments."""
        for segments in (self._tracked, self._detected, self._gaps):
            self._untold += segments.finish()
        return self._told()

    def _told(self) -> list[Change]:
        return [self._untold.popleft() for _ in range(len(self._untold))]

    def _start(self, first: av.VideoFrame) -> None:
        aspect, views = self.video.pixel_aspect, self._views
        size = Renderer(first, aspect, whole).shown_size
        if self._draw_first:
            render = Renderer(first, aspect, partial(of_area, pixels=math.prod(size)))
            self._draw_first(render(first, aspect, 0).pixels, size)
        check_regions(self.video.source, views, size)
        for zone in self._tracking.zones if self._tracking else ():
            if ((zone.outline >= size).all(axis=0) | (zone.outline <= 0).all(axis=0)).any():
                raise InputError(
                    f"{self.video.source}: is {size[0]}×{size[1]}, so the zone {zone} lies outside "
                    "it. `-o frame.png` shows the numbers."
                )
        log.info("Watching %s (%d×%d). Ctrl-C stops.", self.video.source, *size)
        if tracking := self._tracking:
            self._actors = [LiveActors(first, aspect, view, tracking.count) for view in views]
        if x := self._detection:
            if tracking and x.follows_actors:
                places = itertools.product(self._actors, range(tracking.count or VISITS_AT_ONCE))
                views = [Region(str(n), of.box, (), "live") for n, (of, _) in enumerate(places)]
            lowest = FOLLOWED_SHARE * x.threshold
            self._sliding = SlidingDetector(x.detector, x.networks, self.video, views, lowest)

    def _seen(self, shown: Frame) -> Frame:
        (frame, end), tracking = shown, self._tracking
        gaps = [Segment(UNREADABLE, *span) for span in self.video.lost[-1:]]
        self._untold += self._gaps.update(gaps, 0, end)
        if self._detection:
            self._detection.judge.see(frame, end)
        if tracking and max(of.see(frame, self.video.pixel_aspect, end) for of in self._actors):
            actors = [actor for of_view in self._actors for actor in of_view.actors]
            if self._sliding and self._detection and self._detection.follows_actors:
                self._sliding.follow(actors)
            if tracking.is_reported:
                since, followed = (
                    max(end - TRACKS_LABELLED_S, 0),
                    Followed(actors, {}, Decoding(end)),
                )
                found = timeline_of(followed, tracking.zones, tracking.moving_speed).segments
                self._untold += self._tracked.update(
                    self._readable(found, (since, end)), since, end
                )
        return shown

    def _of_the_detector(self) -> Iterable[Change]:
        assert self._sliding and self._detection
        since, now = self._sliding.span
        found = self._detection.model.of_views({x.view: x.found for x in self._sliding.windows})
        return self._detected.update(
            self._readable(found.segments, (since, self.video.time)), since, now
        )

    def _readable(self, segments: Iterable[Segment], span: Span) -> list[Segment]:
        """What the picture from before a gap shows lasts until just after the gap."""
        gaps = meeting(self.video.lost, *span)
        return [
            s
            for s in within(segments, without([span], gaps))
            if not any(end <= s.start <= s.end < end + STALE_S for _, end in gaps)
        ]
