"""Follows the actors through a whole video of a fixed camera. The result is cached."""

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from actdet.errors import InputError
from actdet.features.change import ChangeDetector
from actdet.features.file import Decoding
from actdet.sources import Source
from actdet.support import cache, progress
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import Prefetched
from actdet.support.files import modified_ns
from actdet.support.version import __version__
from actdet.tracking.foreground import Background
from actdet.tracking.identities import actors_of
from actdet.tracking.tracklets import Tracker
from actdet.tracks import RATE
from actdet.video import Video
from actdet.video.picture import Picture, of_area
from actdet.video.scaling import one_opencv_thread

PIXELS = 25_000  # of the pictures that are compared
LOOK_AHEAD, SAMPLES = 30 * RATE, 32  # for the background: in ticks, and pictures of the whole video
CROWD = 20  # actors at once, unless their number is given
MOSTLY_CHANGED = 0.7  # the share of the picture's cells at which nothing is a background


@dataclass(frozen=True)
class Found:
    """For each view: its box, and its actors as `actors_of` gives them, in the video's pixels."""

    views: list[tuple[list[int], list[tuple[int, Floats]]]]
    duration: float
    lost: list[tuple[float, float]]
    assumed_fps: float | None

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.duration, self.lost, self.assumed_fps)


class TrackedView:
    """Gives a tracker only the pictures that differ from the last in which all was at rest."""

    def __init__(self, samples: Sequence[Pixels], is_live: bool = False) -> None:
        self.tracker = Tracker(Background(samples, is_live))
        self.size = samples[0].shape[1], samples[0].shape[0]
        self._changes, self._is_at_rest = ChangeDetector(RATE, window=1), False

    def see(self, picture: Picture) -> None:
        self._changes.see(picture.thumbnail)
        if self._is_at_rest and self._changes.is_unchanged():
            self.tracker.see(None)
            return
        self.tracker.see(picture.pixels)
        self._is_at_rest = self.tracker.is_at_rest
        if self._is_at_rest:
            self._changes.take_as_reference()


def actors_in(source: Source, count: int | None) -> Found:
    """`count` is the number of actors in each view. Without it, each visit is one."""
    boxes = [view and view.box for view in source.views]
    key = __version__, source.content, modified_ns(source.video), source.read_as, boxes, count
    if not (stored := cache.load(path := cache.entry("tracks", *key))):
        cache.save(path, **(stored := _followed(source, count)))
    duration, fps = stored["timing"].tolist()
    views: list[tuple[list[int], list[tuple[int, Floats]]]] = [
        (box, []) for box in stored["boxes"].tolist()
    ]
    for number, (view, first) in enumerate(stored["actors"].tolist()):
        views[view][1].append((first, stored[f"rows {number}"]))
    return Found(views, duration, [(a, b) for a, b in stored["lost"].tolist()], fps or None)


def _followed(source: Source, count: int | None) -> dict[str, Floats]:
    area = min(PIXELS, max((math.prod(x.box[2:]) for x in source.regions), default=PIXELS))
    framer = partial(of_area, pixels=area)
    with (
        one_opencv_thread(),
        Video(source.video, source.read_as) as video,
        closing(video.pictures_of(source.views, RATE, framer)) as decoded,
        closing(Prefetched(decoded, 2 * RATE, together=RATE // 2)) as prefetched,
        progress.bar(source.video.name, video.claimed_duration, is_video=True) as report,
    ):
        ticks = iter(prefetched)
        ahead = list(itertools.islice(ticks, LOOK_AHEAD))
        is_long = len(ahead) == LOOK_AHEAD
        later = video.samples(source.views, framer, SAMPLES, LOOK_AHEAD / RATE) if is_long else []
        early = ahead[:: math.ceil(len(ahead) / max(SAMPLES - len(later), SAMPLES // 4))]
        views = [TrackedView([x.pixels for x in each]) for each in zip(*early, *later, strict=True)]
        _refuse_if_unfit(source, (x.tracker.background.usual_changed_share for x in views))
        del early, later
        for tick, pictures in enumerate(itertools.chain(_drained(ahead), ticks)):
            for view, picture in zip(views, pictures, strict=True):
                view.see(picture)
                _refuse_if_unfit(source, [not count and view.tracker.actors_now > CROWD])
            report(tick / RATE)
        boxes = [view.box if view else (0, 0, *video.size) for view in source.views]
    _refuse_if_unfit(source, (x.tracker.ticks_of_other_scenes / (tick + 1) for x in views))
    stored, actors = {}, list[tuple[int, int]]()
    for index, (view, box) in enumerate(zip(views, boxes, strict=True)):
        scale = np.divide(box[2:], view.size)
        for first, rows in actors_of(view.tracker.finish(), count, view.size, tick + 1):
            stored[f"rows {len(actors)}"] = rows * [*scale, *scale, 1] + [*box[:2], 0, 0, 0]
            actors.append((index, first))
    timing = [round(video.duration, 6), video.assumed_fps or 0]
    facts = {"boxes": boxes, "actors": actors, "timing": timing, "lost": np.round(video.lost, 3)}
    return stored | {name: np.array(values) for name, values in facts.items()}


def _drained(items: list[list[Picture]]) -> Iterable[list[Picture]]:
    return (items.pop(0) for _ in range(len(items)))


def _refuse_if_unfit(source: Source, changed_shares: Iterable[float]) -> None:
    if max(changed_shares) > MOSTLY_CHANGED:
        raise InputError(
            f"{source}: too much of its picture changes to follow the actors, as when the camera "
            "moves or the scene is a crowd. Follow them with another tool, and give its file with "
            "--tracks."
        )
