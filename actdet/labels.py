"""Labels for training and scoring: reads and checks them, and gives each video its own."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from actdet import formats
from actdet.errors import ActdetError, InputError, UsageError
from actdet.formats.benchmarks.activitynet import DEFAULT_SUBSET
from actdet.formats.merging import join_spellings
from actdet.formats.read_options import ReadOptions
from actdet.inputs import Paths
from actdet.sources import Source, View, locate, match_names
from actdet.subjects import Pairing, is_present, of_subject, subjects_of
from actdet.support.text import clock_time, counted, listed
from actdet.timeline import Region, Segment, Timeline, VideoTimeline

log = logging.getLogger(__name__)

UNCODED_END_S = 300  # labels that stop this long before the end may be unfinished


def read_labels(
    source: formats.TimelineLike, subset: str | None, read_options: ReadOptions
) -> Timeline:
    """The labels to train on or to score against."""
    labels = _choose_subset(formats.read(source, read_options), subset)
    spellings: dict[str, str] = {}
    for name, segment in labels.rows():
        first = spellings.setdefault(segment.label.casefold(), segment.label)
        if first != segment.label:
            raise ActdetError(
                f"{_row_of(segment, name)}: the labels {first!r} and {segment.label!r} differ "
                "only in letter case. Spell them alike, or give them distinct names."
            )
    return labels


def _row_of(segment: Segment, video: str) -> str:
    return segment.place or f"{video}, at {segment.start:g} s"


def check_units(name: str, labels: VideoTimeline, duration: float) -> None:
    """Refuses labels that mostly lie far past the video's end, as they cannot be in seconds."""
    segments = labels.segments
    late = [s for s in segments if s.start >= duration]
    far = [s for s in segments if s.end > 3 * duration + 10]
    are_whole = all(float(time).is_integer() for s in segments for time in (s.start, s.end))
    if 2 * len(late) > len(segments) or (are_whole and 2 * len(far) > len(segments)):
        last = max(segments, key=lambda segment: segment.end)
        raise InputError(
            f"{_row_of(last, name)}: ends at {last.end:g}, but {name} lasts {duration:.1f} s, and "
            "most of its labels lie past that. Give times in seconds, not frames or milliseconds, "
            "or name the columns start_frame and end_frame, or start_ms and end_ms."
        )


def check_coded_to_the_end(videos: Sequence[tuple[str, VideoTimeline, float]]) -> None:
    """Takes (name, labels, duration) for each video, and refuses labels that stop very early.

    Footage that nobody has labelled would otherwise be learnt as background.
    """
    doubtful = []
    for name, labels, duration in videos:
        last = max((segment.end for segment in labels.segments), default=duration)
        is_stated = labels.coded is not None or labels.exhaustive
        if not is_stated and last < min(duration / 2, duration - UNCODED_END_S):
            doubtful.append((name, last, duration))
    if doubtful:
        name, last, duration = doubtful[0]
        others = f" So do those of {listed(v[0] for v in doubtful[1:])}." if doubtful[1:] else ""
        raise ActdetError(
            f"{name}: lasts {clock_time(duration)}, but its labels end at {clock_time(last)}."
            f"{others} If only the start was coded, add the row `{name},(coded),0,{last:g}`. If "
            f"nothing more happens, add `{name},(coded),0,{duration:g}`, or pass --all-coded."
        )


def _choose_subset(labels: Timeline, subset: str | None) -> Timeline:
    subsets = {video.subset or "(none)" for video in labels.videos.values()}
    if subset is None:
        if len(subsets) > 1:
            raise UsageError(
                f"The labels hold several subsets: {listed(subsets)}. Choose one with --subset."
            )
        return labels
    if subset == DEFAULT_SUBSET and subsets == {"(none)"}:  # JSON labels get it by default
        return labels
    if subset not in subsets:
        raise UsageError(f"--subset {subset}: the labels hold only {listed(subsets) or 'none'}.")
    chosen = {name: v for name, v in labels.videos.items() if (v.subset or "(none)") == subset}
    return Timeline(chosen)


def with_truth(timeline: Timeline, labels: Timeline) -> Timeline:
    """A copy in which each labelled video also has its true segments, for drawing."""
    return with_matched_truth(timeline, match_timeline(labels, timeline)[0])


def with_matched_truth(timeline: Timeline, matched: dict[str, VideoTimeline]) -> Timeline:
    check_any_matched(timeline, matched)
    videos = dict(timeline.videos)
    for name, truth in matched.items():
        videos[name] = replace(videos[name], truth=truth.segments)
    return replace(timeline, videos=videos)


def check_any_matched(timeline: Timeline, matched: dict[str, VideoTimeline]) -> None:
    if not matched:
        names = listed(timeline.videos, 3)
        raise ActdetError(f"The labels name none of the videos, which are {names}.")


def match_timeline(
    labels: Timeline, timeline: Timeline
) -> tuple[dict[str, VideoTimeline], dict[str, VideoTimeline]]:
    """As `match`, with the labels under the names that `timeline` has for their videos."""
    matched, others = match(labels, Source.named_in(timeline))
    return {source.id: video for source, video in matched.items()}, others


def match(
    labels: Timeline, sources: Sequence[Source]
) -> tuple[dict[Source, VideoTimeline], dict[str, VideoTimeline]]:
    """The labels of each video, and the labels that fit no video."""
    names = match_names(labels, sources)
    matched = {
        sources[index]: join_spellings({x: labels.videos[x] for x in spellings}, sources[index].id)
        for index, spellings in names.items()
    }
    used = {name for spellings in names.values() for name in spellings}
    return matched, {name: video for name, video in labels.videos.items() if name not in used}


class LabelledView(NamedTuple):
    source: Source
    view: View
    labels: VideoTimeline
    guesses: int = 0  # how many of its segments may be another actor's


def labelled_views(matched: Mapping[Source, VideoTimeline]) -> list[LabelledView]:
    """Gives each region the labels of its own subject. The videos have distinct ids."""
    if any(source.follows_actors for source in matched):
        return _of_actors(matched)
    regions = {x.id: names for x in matched if (names := [r.name for r in x.regions if r.name])}
    pairing = Pairing.of(regions, {source.id: labels for source, labels in matched.items()})
    views = []
    for source, labels in matched.items():
        kept, subjects = pairing.kept.get(source.id), {s.subject for s in labels.segments}
        if None in subjects and (kept is not None or source.regions[1:]):
            raise ActdetError(
                f"{source.id}: some of its labels have no subject, so they belong to no region. "
                f"Give each row one of these as its subject: {listed(regions[source.id])}."
            )
        for view in source.views:
            if kept is None:
                views.append(LabelledView(source, view, labels))
            elif view and view.name in kept:
                views.append(LabelledView(source, view, of_subject(labels, view.name)))
    strays = [segment for segments in pairing.strays.values() for segment in segments]
    for left_out, noun, reason in (
        (
            {str(segment.subject) for segment in strays},
            "subject",
            f"with {counted(len(strays), 'segment')} and no region of that name",
        ),
        (pairing.unlabelled, "region", "that no label has as its subject"),
    ):
        if left_out:
            log.warning(
                "Left out %s %s: %s.", counted(len(left_out), noun), reason, listed(left_out)
            )
    return views


def _of_actors(matched: Mapping[Source, VideoTimeline]) -> list[LabelledView]:
    """A segment that names no actor goes to all who are present."""
    actors = {track.name for x in matched for view in x.regions for track in view.tracks}
    subjects, views, unseen = subjects_of(*matched.values()), [], 0
    if strangers := subjects - actors:
        log.warning(
            "The subjects %s are not among the actors, %s, so their labels do not say who acts.",
            *(listed(strangers), listed(actors, 3) or "of whom none was found"),
        )
    for source, labels in matched.items():
        own: dict[Region, list[tuple[Segment, bool]]] = {view: [] for view in source.regions}
        for s in labels.segments:
            takers = [
                view
                for view in own
                if any(
                    s.subject == x.name if s.subject in actors else is_present(x, s)
                    for x in view.tracks
                )
            ]
            unseen += not takers
            for view in takers:
                own[view].append((replace(s, subject=None), len(takers) > 1))
        for view, pairs in own.items():
            # Where labels name actors, nobody may have coded one whom they never name.
            if pairs or not subjects & actors or subjects & {x.name for x in view.tracks}:
                its = replace(labels, segments=[segment for segment, _ in pairs])
                views.append(LabelledView(source, view, its, sum(guess for _, guess in pairs)))
    if unseen:
        log.warning("Left out %s whose actor was not found.", counted(unseen, "labelled segment"))
    return views


def with_videos(timeline: Timeline, places: Paths, near: Iterable[Path] = ()) -> Timeline:
    """A copy in which the videos that `locate` finds have their path, and their length."""
    return with_sources(timeline, locate(timeline, places, near))


def with_sources(timeline: Timeline, found: Mapping[str, Source]) -> Timeline:
    videos = dict(timeline.videos)
    for name, source in found.items():
        duration = videos[name].duration or source.stated_duration or None
        videos[name] = replace(videos[name], path=source.path, duration=duration)
    return replace(timeline, videos=videos)
