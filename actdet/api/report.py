"""The function that writes the page on which to check a timeline, or to label videos."""

import logging
from dataclasses import replace
from pathlib import Path

from actdet import formats
from actdet.api.evaluate import DIAGNOSED_TIOU, evaluate
from actdet.api.keywords import takes
from actdet.api.options import ReportOptions
from actdet.errors import ActdetError, Failures, IncompleteError, InputError, UsageError
from actdet.formats import TimelineLike
from actdet.inputs import FEATURE_SUFFIXES, VIDEO_SUFFIXES, DataFrame, as_paths
from actdet.labels import (
    check_any_matched,
    match_timeline,
    read_labels,
    with_matched_truth,
)
from actdet.reports import playable
from actdet.reports.page import Page
from actdet.scoring.marking import mark
from actdet.scoring.renaming import renamed
from actdet.sources import Source, distinct_names, locate, videos_at
from actdet.support import progress
from actdet.support.files import locked, refuse_to_replace
from actdet.support.images import IMAGE_SUFFIXES
from actdet.support.outputs import check_writable, write_output
from actdet.support.text import counted, listed, tidy
from actdet.timeline import Timeline, VideoTimeline

log = logging.getLogger(__name__)

DEFAULT_FILE = Path("report.html")


@takes(ReportOptions)
def report(options: ReportOptions) -> Path:
    """Writes one HTML file that works offline, and returns its path.

    Takes one timeline, or else videos that are to be labelled from nothing. Videos that browsers
    cannot play are copied to `actdet-playable/` beside the page. If some that you name fail, it
    writes the page of the rest and then raises `IncompleteError`. Without `output`, an earlier
    `report.html` of anything else is kept under a numbered name.
    """
    path = DEFAULT_FILE if options.output is None else Path(options.output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: a report's name must end in .html.")
    given, failures = _timeline_or_videos(options), Failures()
    inputs = given if isinstance(given, list) else formats.files_of(given)
    refuse_to_replace([path], inputs + formats.files_of(options.labels))
    check_writable(path)
    folder = path.resolve().parent if path.is_symlink() else path.parent
    if isinstance(given, list):
        page = _page_of_videos(given, options, folder, failures)
    else:
        page = _page_of_timeline(given, options, folder)
    text = page.render(folder.resolve())
    with locked(path):
        is_other = options.output is None and path.exists() and not page.shows_the_same(path)
        write_output(path, text, keep="always" if is_other else "foreign")
    return failures.finish(path)


def _timeline_or_videos(options: ReportOptions) -> TimelineLike | list[Path]:
    """A folder that holds any video stands for its videos, unless --videos says where they are."""

    suffixes = VIDEO_SUFFIXES.union(IMAGE_SUFFIXES if options.fps else ())

    def is_timeline(path: Path) -> bool:
        if not path.is_dir():
            return formats.has_timeline_name(path)
        files = (file.suffix.lower() for file in formats.files_of(path))
        has_videos = not options.videos and not suffixes.isdisjoint(files)
        return not has_videos and formats.holds_label_files(path)

    if isinstance(options.predictions, Timeline | DataFrame):
        return options.predictions
    if not (paths := as_paths(options.predictions)):
        raise UsageError("Name a timeline, or videos.")
    timelines = list(filter(is_timeline, paths))
    videos = [path for path in paths if path not in timelines]
    if timelines and videos:
        raise UsageError(
            f"{timelines[0]} is a timeline, and {videos[0]} is not. Name one timeline, or only "
            "videos. True labels go after --labels, and the place of a timeline's videos after "
            "--videos."
        )
    if timelines[1:]:
        raise UsageError(
            f"{timelines[0]} and {timelines[1]} are both timelines, and a report shows one. True "
            "labels go after --labels. For several label files, name their folder."
        )
    if videos and options.rename:
        raise UsageError(f"--rename: is for the labels of a timeline, but {videos[0]} is none.")
    if not videos and (options.actors is not None or options.tracks):
        raise UsageError("--actors and --tracks: are for videos. A timeline has its own actors.")
    if videos and options.videos:
        raise UsageError(f"--videos: says where a timeline's videos are, but {videos[0]} is none.")
    return videos or timelines[0]


def _page_of_timeline(source: TimelineLike, options: ReportOptions, folder: Path) -> Page:
    # The options for reading labels apply to the first file only if it is the only one.
    read_options = options.read_options if options.labels is None else None
    timeline = (
        formats.read(source, read_options).read_as(options.read_as).in_regions(options.regions)
    )
    if not timeline.videos:
        raise ActdetError("The timeline holds no video, so there is nothing to show.")
    scores, marks = None, {}
    truth = Timeline()
    if options.labels is not None:
        truth = read_labels(options.labels, options.subset, options.read_options)
    timeline = renamed(timeline, options.rename, truth)
    if options.labels is not None:
        matched, _ = match_timeline(truth, timeline)
        timeline = with_matched_truth(timeline, matched)
        try:
            scores = evaluate(
                timeline,
                truth,
                diagnose=True,
                point_width=options.point_width,
                videos=options.videos,
            )
            marks = mark(timeline, matched, DIAGNOSED_TIOU, options.point_width)
        except ActdetError as error:
            log.warning("The labels are drawn, but not scored. %s", error)
    found = locate(timeline, options.videos, formats.folders_near(source))
    if missing := timeline.videos.keys() - found.keys():
        log.warning(
            "%s not found, and so without pictures: %s. Say where with --videos.",
            *(counted(len(missing), "video"), listed(missing, 3)),
        )
    sources = {}
    with progress.bar(counted(len(found), "video"), len(found)) as show:
        for name, video in found.items():
            try:
                sources[name] = playable.made_playable(video, folder)
            except InputError as error:
                log.warning("The page may not play this video. %s", error)
                sources[name] = playable.Playable(video.video)
            show(len(sources))
    return Page(timeline, sources, not timeline.is_scored, scores, marks, options.point_width)


def _page_of_videos(
    paths: list[Path], options: ReportOptions, folder: Path, failures: Failures
) -> Page:
    given, problems = videos_at(paths, options.read_as)
    failures.report(*problems)
    names = distinct_names([(tidy(video.id), video.path) for video in given])
    found = {
        name: replace(x, regions=options.regions) for name, x in zip(names, given, strict=True)
    }
    timeline = Timeline({name: VideoTimeline(path=x.path, coded=[]) for name, x in found.items()})
    timeline = timeline.read_as(options.read_as).in_regions(options.regions)
    if options.actors is not None or options.tracks:
        _add_actors(timeline, found, options, failures)
    if options.labels is None:
        _note_label_files(paths)
    elif found:  # before any copy is made, because that may take long
        labels = read_labels(options.labels, options.subset, options.read_options)
        timeline = _with_labels(timeline, labels)

    def prepared(name: str) -> tuple[str, playable.Playable]:
        if (path := found[name].video).suffix.lower() in FEATURE_SUFFIXES:
            raise InputError(f"{path}: holds features. Name its video, or a timeline from detect.")
        return name, playable.made_playable(found[name], folder)

    sources = {}
    with progress.bar(counted(len(found), "video"), len(found)) as show:
        for name, source in failures.each(prepared, found):
            sources[name] = source
            show(len(sources) + len(failures.problems) - len(problems))
    if not sources:
        raise IncompleteError(failures.problems, None)
    videos = {k: replace(timeline.videos[k], duration=sources[k].duration) for k in sources}
    return Page(Timeline(videos), sources, is_labels=options.labels is not None)


def _add_actors(
    timeline: Timeline, videos: dict[str, Source], options: ReportOptions, failures: Failures
) -> None:
    from actdet.tracking.following import Following

    follow = Following.of(options.actors, options.tracks).for_videos(list(videos.values()))
    for name, found in failures.each(lambda name: (name, follow(videos[name])), videos):
        timeline.videos[name].regions = [actor for actor in found.actors if actor.tracks]


def _with_labels(videos: Timeline, labels: Timeline) -> Timeline:
    """The videos with the work that has been done on them."""
    if labels.is_scored:
        raise UsageError(
            "--labels: these are predictions. Name them first, in place of the videos."
        )
    matched, others = match_timeline(labels, videos)
    check_any_matched(videos, matched)
    if others:
        log.warning(
            "The page, and the file that it saves, leave out %s of the labels that you did not "
            "name: %s.",
            *(counted(len(others), "video"), listed(others, 3)),
        )
    labelled = {
        name: replace(
            videos.videos[name],
            segments=v.segments,
            coded=v.coded,
            ambiguous=v.ambiguous,
            lost=v.lost,
            other_cells=v.other_cells,
        )
        for name, v in matched.items()
    }
    return Timeline(videos.videos | labelled)


def _note_label_files(paths: list[Path]) -> None:
    if folder := next((p for p in paths if p.is_dir() and formats.holds_label_files(p)), None):
        log.info(
            "%s: is taken for its videos. To go on with its label files, add --labels %s.",
            *(folder, folder),
        )
