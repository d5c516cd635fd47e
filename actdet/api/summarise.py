"""The functions behind `actdet summary`."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from operator import attrgetter
from pathlib import Path

from actdet import formats
from actdet.api.keywords import takes
from actdet.api.options import SummaryOptions
from actdet.errors import UsageError
from actdet.formats.sheets import sheet
from actdet.inputs import note_chapters
from actdet.labels import with_sources
from actdet.reports import summary
from actdet.reports.bouts import clean_bouts
from actdet.reports.summary import Bins, Summary, Transition
from actdet.sources import as_ids, locate
from actdet.subjects import region_names
from actdet.support.files import refuse_to_replace
from actdet.support.outputs import write_output
from actdet.support.text import counted, listed
from actdet.timeline import Timeline, VideoTimeline

log = logging.getLogger(__name__)

ROUNDING_S = 0.05  # by which a segment may pass the end of its video without a note


@takes(SummaryOptions)
def summarise(options: SummaryOptions) -> list[Summary]:
    """For each video, label and subject: the bouts' count and duration, their rate and share."""
    bins = Bins(options.bin)
    timeline = _read(options)
    # A subject or a label keeps its rows even if the options leave it no bout.
    subjects = {name: _subjects(video) for name, video in timeline.videos.items()}
    timeline = timeline.above(options.threshold)
    labels = sorted(timeline.sought_labels)
    timeline = clean_bouts(timeline, options.min_duration, options.merge_gap)
    rows = summary.summarise(timeline, labels, subjects, bins)
    videos = timeline.videos.values()
    absent = {"clock": not any(x.started for x in videos), "_px": not any(x.tracks for x in videos)}
    _write(Summary, rows, options, [part for part in absent if absent[part]])
    return rows


@takes(SummaryOptions)
def transitions(options: SummaryOptions) -> list[Transition]:
    """For each video and subject: how often a bout of one label is followed by one of another."""
    bins = Bins(options.bin)
    timeline = _read(options).above(options.threshold)
    timeline = clean_bouts(timeline, options.min_duration, options.merge_gap)
    rows = summary.transitions(timeline, bins)
    _write(Transition, rows, options)
    return rows


def _read(options: SummaryOptions) -> Timeline:
    """The timeline under the ids that `detect` gives, with what its videos' headers add."""
    if options.output is not None and (path := Path(options.output)) != formats.STANDARD_OUTPUT:
        if path.suffix.lower() not in (endings := sheet.FORMAT.written_to):
            raise UsageError(f"{path}: a summary's name must end in {', '.join(endings)}.")
        refuse_to_replace([path], formats.files_of(options.source))
    timeline = formats.read(options.source, options.read_options)
    timeline = timeline.read_as(options.read_as).in_regions(options.regions)
    if timeline.is_ranked_list and not options.threshold:
        log.warning(
            "The timeline lists every guess, however unlikely, so these figures mean little. Give "
            "--threshold, or run detect at its default threshold."
        )
    # Finding a video reads a part of it, which is too slow to do unasked for all of a library.
    sought = {name: v for name, v in timeline.videos.items() if options.videos or not v.duration}
    found = locate(Timeline(sought), options.videos, formats.folders_near(options.source))
    videos = with_sources(timeline, found).videos
    for name, source in found.items():
        videos[name] = _with_start(videos[name], source.video)
    if not timeline.made_by:
        ids = as_ids(list(videos), found)
        videos = {ids[name]: video for name, video in videos.items()}
    _note_late_segments(videos)
    note_chapters(videos)
    return replace(timeline, videos=videos)


def _with_start(video: VideoTimeline, path: Path) -> VideoTimeline:
    from actdet.video import headers

    return replace(video, started=video.started or headers.stated_start(path))


def _note_late_segments(videos: dict[str, VideoTimeline]) -> None:
    late = [
        name
        for name, video in videos.items()
        if video.duration and any(s.end > video.duration + ROUNDING_S for s in video.segments)
    ]
    if late:
        log.warning(
            "Segments go on past the end of %s, and that time is left out: %s.",
            *(counted(len(late), "video"), listed(late, 3)),
        )


def _subjects(video: VideoTimeline) -> list[str | None]:
    return summary.in_order({*region_names(video), *(s.subject for s in video.segments)}) or [None]


def _write(
    kind: type, rows: Sequence[object], options: SummaryOptions, left_out: Sequence[str] = ()
) -> None:
    """`left_out` are parts of the names of columns."""
    if options.output is None:
        return
    header = [
        name
        for name in (field.name for field in fields(kind))
        if (options.bin or not name.startswith("bin_")) and not any(x in name for x in left_out)
    ]
    table = [header, *map(attrgetter(*header), rows)]
    if (path := Path(options.output)) == formats.STANDARD_OUTPUT:
        sys.stdout.write(sheet.render(table))
    else:
        write_output(path, sheet.content(table, path, "summary"))
