"""The functions that show a timeline with its videos: as a page, or as clips."""

import logging
from pathlib import Path

from actdet import formats
from actdet.api.evaluate import DIAGNOSED_TIOU, evaluate
from actdet.api.keywords import takes
from actdet.api.options import ClipsOptions, ReportOptions
from actdet.errors import ActdetError, Failures, InputError, UsageError
from actdet.inputs import check_fps
from actdet.labels import locate, match_timeline, read_labels, with_matched_truth
from actdet.reports.page import Page
from actdet.reports.playable import source_of
from actdet.scoring.marking import mark
from actdet.support import progress
from actdet.support.files import locked, refuse_to_replace
from actdet.support.outputs import check_writable, write_output
from actdet.support.text import choose_labels, counted, file_name, file_path, listed
from actdet.timeline import Segment
from actdet.video import Video
from actdet.video.excerpts import Excerpts, cut, full_size

log = logging.getLogger(__name__)

DEFAULT_FILE = Path("report.html")


@takes(ReportOptions)
def report(options: ReportOptions) -> Path:
    """Writes one HTML file that works offline, and returns its path.

    Without `output`, an earlier `report.html` of another timeline is kept under a numbered name.
    """
    path = DEFAULT_FILE if options.output is None else Path(options.output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: a report's name must end in .html.")
    inputs = formats.files_of(options.predictions)
    refuse_to_replace([path], inputs + formats.files_of(options.labels))
    check_writable(path)
    check_fps(options.fps)
    # The options for reading labels apply to the first file only if it is the only one.
    read_options = options.read_options if options.labels is None else None
    timeline = formats.read(options.predictions, read_options).at_fps(options.fps)
    timeline = timeline.in_regions(options.regions)
    if not timeline.videos:
        raise ActdetError("The timeline holds no video, so there is nothing to show.")
    scores, marks = None, {}
    if options.labels is not None:
        truth = read_labels(options.labels, options.subset, options.read_options)
        matched, _ = match_timeline(truth, timeline)
        timeline = with_matched_truth(timeline, matched)
        try:
            scores = evaluate(timeline, truth, diagnose=True)
            marks = mark(timeline, matched, DIAGNOSED_TIOU)
        except ActdetError as error:
            log.warning("The labels are drawn, but not scored. %s", error)
    found = locate(timeline, options.videos, formats.folders_near(options.predictions))
    if missing := timeline.videos.keys() - found.keys():
        log.warning(
            "%s not found, and so without pictures: %s. Say where with --videos.",
            *(counted(len(missing), "video"), listed(missing, 3)),
        )
    sources = {name: source_of(file, timeline.videos[name]) for name, file in found.items()}
    page = Page(timeline, sources, not timeline.is_scored, scores, marks)
    text = page.render(path.resolve().parent)
    with locked(path):
        is_default = options.output is None
        is_other = is_default and path.exists() and not page.shows_the_same(path)
        write_output(path, text, keep="always" if is_other else "foreign")
    return path


@takes(ClipsOptions)
def clips(options: ClipsOptions) -> list[Path]:
    """Cuts out each segment as `<output>/<video>/<start>-<end> <label>.mp4`. Returns the paths."""
    folder, margin, only = Path(options.output), options.margin, options.only
    if not 0 <= margin < 1e6:
        raise UsageError(f"--margin {margin}: give seconds, 0 or more.")
    check_fps(options.fps)
    timeline = formats.read(options.source, options.read_options).at_fps(options.fps)
    timeline = timeline.in_regions(options.regions)
    wanted = set(choose_labels(only, timeline.labels) if only else timeline.labels)
    found = locate(timeline, options.videos, formats.folders_near(options.source))
    plans = {
        name: {_clip_path(folder, name, s, margin): s for s in video.segments if s.label in wanted}
        for name, video in timeline.above(options.threshold).videos.items()
    }
    refuse_to_replace((path for plan in plans.values() for path in plan), found.values())
    written: list[Path] = []

    def cut_all(name: str) -> None:
        if name not in found:
            advice = "No video in --videos fits it" if options.videos else "Say where with --videos"
            raise InputError(f"{name}: its video is not where it was. {advice}.")
        about = timeline.videos[name]
        with Video(found[name]) as video:
            view = full_size(video.pixels)
        with (
            Excerpts(found[name], view, about.duration, about.fps) as excerpts,
            progress.bar(name, len(plans[name])) as report,
        ):
            in_order = sorted(plans[name].items(), key=lambda pair: pair[1].start)
            for done, (path, segment) in enumerate(in_order, 1):
                cut(excerpts, *_span(segment, margin), path, about.region_of(segment))
                written.append(path)
                report(done)

    failures = Failures()
    list(failures.each(cut_all, [name for name, plan in plans.items() if plan]))
    return failures.finish(written)


def _span(segment: Segment, margin: float) -> tuple[float, float]:
    return max(segment.start - margin, 0), segment.end + margin


def _clip_path(folder: Path, video: str, segment: Segment, margin: float) -> Path:
    start, end = _span(segment, margin)
    name = f"{start:08.2f}-{end:08.2f} {file_name(segment.caption)}.mp4"
    return folder / file_path(video) / name
