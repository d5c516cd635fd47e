import logging
import math
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from actdet.api.detect import described, search_of, several
from actdet.api.keywords import takes
from actdet.api.options import WatchOptions
from actdet.api.writing import check_output, format_of, write_timeline
from actdet.detectors import file
from actdet.errors import ActdetError, Failures, UsageError
from actdet.features.networks import Networks
from actdet.features.npy import ArrayTiming
from actdet.formats import tracks_table
from actdet.inputs import as_paths
from actdet.live.events import Change, Event
from actdet.live.judge import LiveJudge
from actdet.live.watcher import Detection, Tracking, Watcher
from actdet.runtimes import Hardware
from actdet.search import READY, model_path
from actdet.support.arrays import Pixels
from actdet.support.files import keep_under_number
from actdet.support.outputs import check_writable, write_output
from actdet.support.version import __version__
from actdet.timeline import UNREADABLE, MadeBy, Timeline, VideoTimeline
from actdet.tracking.following import AUTO, FROM_FILES, Following
from actdet.tracking.labelling import check_speed
from actdet.video.connections import LiveSource
from actdet.video.live import LiveVideo
from actdet.zones import MOVING, PRESENT, parse_zones

log = logging.getLogger(__name__)

ENDINGS = ".json", ".csv", ".tsv", ".xlsx"
SAVE_EVERY_S = 10  # or sooner, when a segment ends
# A timeline that is so slow to write gets this share of the time.
SLOW_SAVING_S, MOST_SAVING = 0.1, 0.05


@takes(WatchOptions)
def watch(options: WatchOptions) -> "Events":
    """Returns an iterator of the events in live video, each as soon as it is known.

    It searches as `detect` does. With `zone`, or with `actors` and no search, it gives the labels
    of `track`. Each path in `output` keeps a timeline of the segments that have ended.
    """
    source, stopped = LiveSource(str(options.source)), threading.Event()
    video, paths = LiveVideo(source, options.read_as, stopped), as_paths(options.output)
    read = [Path(x) for x in (source.file, options.find_file, *several(options.like)) if x]
    pictures = [path for path in paths if path.suffix.lower() == ".png"]
    for path in (paths := [path for path in paths if path not in pictures]):
        kind = path.suffix.lower() in ENDINGS and format_of(path)
        if not kind or kind.is_per_video or kind is tracks_table.FORMAT:
            raise UsageError(f"{path}: `watch` writes only plain {', '.join(ENDINGS)} and .png.")
        check_output(path, read)
    for path in pictures:
        check_writable(path)
    check_speed(options.moving_speed)
    hardware, zones = Hardware(options.device, options.precision), parse_zones(options.zone)
    search = search_of(options, judge := LiveJudge(hardware, video))
    is_search = search.phrases or search.examples or search.only or options.model not in READY
    made_by = MadeBy(__version__, "tracked", crop=several(options.crop) or None, labels=[])
    following, detection = Following.of(options.actors, ()), None
    if is_search or not (zones or following.method):
        model = file.load(model_path(options.model), device := hardware.detector_device())
        _check(model, has_only_actors=bool(following.method and not zones))
        remembered = AUTO if model.actors == FROM_FILES else model.actors
        following = Following.of(options.actors, (), remembered)
        follow = partial(following.in_views, failures=Failures())
        detector = search.detector(model, {}, ArrayTiming(), hardware, follow)
        threshold = detector.threshold if options.threshold is None else options.threshold
        made_by = described(options, model, detector, threshold)
        # Loading a network after connecting would lose video.
        networks = Networks().of(detector.recipe.by_stream, device, options.precision)
        if search.phrases and judge.is_available:
            _ = judge.networks
        follows = bool(following.method and (model.actors or not model.recipe))
        detection = Detection(model, detector, networks, threshold, judge, follows)
    tracking = None
    if zones or following.method:
        count = None if following.method in (None, AUTO) else int(following.method or 0)
        tracking = Tracking(count, zones, options.moving_speed, bool(zones) or not detection)
        own = [PRESENT, MOVING, *(zone.name for zone in zones)] * tracking.is_reported
        made_by = replace(
            made_by,
            labels=list(dict.fromkeys([*(made_by.labels or ()), *own])),
            actors=following.method or AUTO,
            zones=list(map(str, zones)) or None,
            moving_speed=options.moving_speed,
        )
    timeline = Timeline({source.name: VideoTimeline(regions=list(options.regions))}, made_by)

    def draw(pixels: Pixels, size: tuple[int, int]) -> None:
        from actdet.reports import frame_grid

        content = frame_grid.draw(Path(source.name), (pixels, 0, size), options.regions, zones)
        for path in pictures:
            write_output(path, content)
            log.info("Wrote %s", path)

    watcher = Watcher(video, options.regions, detection, tracking, draw if pictures else None)
    return Events(watcher, stopped, timeline, paths)


def _check(model: file.DetectorFile, has_only_actors: bool) -> None:
    if model.recipe and model.recipe.is_external:
        raise UsageError("This detector reads another tool's .npy features, and so no video.")
    if model.ensemble.settings.refines and not model.ensemble.proposer:
        raise UsageError("This detector needs a file of proposals, which live video lacks.")
    if model.recipe and not model.actors and has_only_actors:
        raise UsageError("This detector does not follow actors. Leave --actors out.")


class Events(Iterator[Event]):
    """Every start is followed by its end, also before an error or `KeyboardInterrupt` is raised."""

    def __init__(
        self, watcher: Watcher, stopped: threading.Event, timeline: Timeline, paths: list[Path]
    ) -> None:
        self.stop = stopped.set  # the open segments then end, and so does the iterator
        self._watcher, self._timeline, self._paths = watcher, timeline, paths
        self._saved_at, self._saving_s, self._is_unsaved = -math.inf, 0.0, False
        self._events = self._run()

    def __next__(self) -> Event:
        return next(self._events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._events.close()

    def _run(self) -> Generator[Event, None, None]:
        try:
            for changes in self._watcher.changes():
                yield from self._noted(changes)
        except (Exception, KeyboardInterrupt):
            yield from self._noted(self._watcher.finish())
            raise
        finally:
            self.stop()
            self._noted(self._watcher.finish(), is_last=True)  # if the caller has left early

    def _noted(self, changes: list[Change], is_last: bool = False) -> list[Event]:
        """The files are written first, so that they hold each segment whose end is told."""
        video, [kept] = self._watcher.video, self._timeline.videos.values()
        if self._paths and video.time:
            ended = [s for kind, s, counts in changes if kind == "end" and counts]
            kept.segments += [s for s in ended if s.label != UNREADABLE]
            self._is_unsaved |= bool(ended)
            waited = time.monotonic() - self._saved_at
            is_cheap = self._saving_s < max(SLOW_SAVING_S, MOST_SAVING * waited)
            if is_last or (is_cheap and (self._is_unsaved or waited > SAVE_EVERY_S)):
                kept.duration, kept.lost, kept.started = (
                    round(video.time, 3),
                    video.lost,
                    video.started,
                )
                self._save(is_last)
        return [Event.of(change, video.started) for change in changes]

    def _save(self, is_last: bool) -> None:
        started = time.monotonic()
        for path in self._paths:
            if self._saved_at == -math.inf and path.exists():
                log.info("Kept the earlier %s as %s", path, keep_under_number(path))
            try:
                write_timeline(self._timeline, path, Failures())
            except ActdetError as error:  # as while a spreadsheet holds it open
                if is_last:
                    raise
                log.warning("%s It is tried again later.", error)
        self._saved_at, self._is_unsaved = time.monotonic(), False
        self._saving_s = self._saved_at - started
