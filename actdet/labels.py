"""Reads labels for training and scoring, and checks that they mean what they seem to."""

from collections.abc import Sequence
from dataclasses import replace

from actdet import formats
from actdet.errors import ActdetError, InputError, UsageError
from actdet.files import PathLike
from actdet.formats.activitynet import DEFAULT_SUBSET
from actdet.formats.reading import Reading
from actdet.matching import match, videos_of
from actdet.text import clock_time, listed
from actdet.timeline import Segment, Timeline, VideoTimeline

UNCODED_END_S = 300


def read_labels(
    source: Timeline | PathLike, subset: str | None, reading: Reading | None = None
) -> Timeline:
    """The labels to train on or to score against."""
    labels = _choose_subset(formats.as_timeline(source, reading), subset)
    spellings: dict[str, str] = {}
    for name, segment in labels.rows():
        first = spellings.setdefault(segment.label.casefold(), segment.label)
        if first != segment.label:
            raise ActdetError(
                f"{place_of(segment, name)}: the labels {first!r} and {segment.label!r} differ "
                "only in letter case. Spell them alike, or give them distinct names."
            )
    return labels


def place_of(segment: Segment, video: str) -> str:
    return segment.place or f"{video}, at {segment.start:g} s"


def check_units(name: str, labels: VideoTimeline, duration: float) -> None:
    """A label may run past the end. Where most do, and far, the times are not seconds."""
    segments = labels.segments
    late = [s for s in segments if s.start >= duration]
    far = [s for s in segments if s.end > 3 * duration + 10]
    are_whole = all(float(time).is_integer() for s in segments for time in (s.start, s.end))
    if 2 * len(late) > len(segments) or (are_whole and 2 * len(far) > len(segments)):
        last = max(segments, key=lambda segment: segment.end)
        raise InputError(
            f"{place_of(last, name)}: ends at {last.end:g}, but {name} lasts {duration:.1f} s, and "
            "most of its labels lie past that. Give times in seconds, not frames or milliseconds, "
            "or name the columns start_frame and end_frame, or start_ms and end_ms."
        )


def check_coded_to_the_end(videos: Sequence[tuple[str, VideoTimeline, float]]) -> None:
    """Takes (name, labels, duration). Taken for empty, an uncoded hour would teach "never"."""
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
    if subset == DEFAULT_SUBSET and subsets == {"(none)"}:  # as their JSON calls them
        return labels
    if subset not in subsets:
        raise UsageError(f"--subset {subset}: the labels hold only {listed(subsets) or 'none'}.")
    chosen = {name: v for name, v in labels.videos.items() if (v.subset or "(none)") == subset}
    return Timeline(chosen)


def with_truth(timeline: Timeline, labels: Timeline) -> Timeline:
    """The same timeline, in which each labelled video has its true segments for a figure."""
    videos = dict(timeline.videos)
    names = list(videos)
    matched, _ = match(labels, videos_of(timeline))
    if not matched:
        raise ActdetError(f"The labels name none of the videos, which are {listed(names, 3)}.")
    for index, truth in matched.items():
        videos[names[index]] = replace(videos[names[index]], truth=truth.segments)
    return replace(timeline, videos=videos)
