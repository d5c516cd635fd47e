"""Which videos, and which stretches of them, a label file speaks of."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import PurePosixPath

from actdet import formats
from actdet.errors import ActdetError, InputError, UsageError
from actdet.files import PathLike
from actdet.formats.reading import Reading
from actdet.inputs import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from actdet.text import clock_time, listed, tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

Known = tuple[str, str | None]  # a video's id and, if it is known, its path

UNCODED_END_S = 300
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name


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


def with_places(videos: dict[str, VideoTimeline]) -> list[str]:
    """Each name, with the first row that has it."""
    places = {name: v.segments[0].place if v.segments else None for name, v in videos.items()}
    return [f"{name} ({place})" if place else name for name, place in places.items()]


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
    if subset not in subsets:
        raise UsageError(f"--subset {subset}: the labels hold only {listed(subsets) or 'none'}.")
    chosen = {name: v for name, v in labels.videos.items() if (v.subset or "(none)") == subset}
    return Timeline(chosen)


def match(
    labels: Timeline, videos: Sequence[Known]
) -> tuple[dict[int, VideoTimeline], dict[str, VideoTimeline]]:
    """The labels of each video, by its index in `videos`, and the labels that fit no video.

    A name fits by id or by the end of the path, with or without extension, or else by a stem that
    only one name and one video have.
    """
    by_stem: dict[str, set[int]] = defaultdict(set)
    for index, video in enumerate(videos):
        for form in filter(None, video):
            by_stem[_bare(form).name].add(index)

    sure: dict[int, list[str]] = defaultdict(list)
    by_stem_only: dict[int, list[str]] = defaultdict(list)
    for name in labels.videos:
        known_as = name if _bare(name).name in by_stem else _UPLOAD_PREFIX.sub("", name)
        candidates = sorted(by_stem.get(_bare(known_as).name, ()))
        for test in (_has_id, _has_path, _may_be):
            fitting = [index for index in candidates if test(videos[index], known_as)]
            if len(fitting) > 1:
                files = listed(videos[index][1] or videos[index][0] for index in fitting)
                raise ActdetError(
                    f"The labels' video {with_places({name: labels.videos[name]})[0]} could be any "
                    f"of {files}. "
                    "Give its folder and extension in the labels."
                )
            if fitting:
                (by_stem_only if test is _may_be else sure)[fitting[0]].append(name)
                break
    for index, names in by_stem_only.items():
        if index not in sure and len(names) > 1:
            raise ActdetError(
                f"The video {videos[index][0]} could be any of {listed(names)} in the labels. "
                "Name the folder above it, so that its id has the folder too."
            )
        sure.setdefault(index, names)

    matched = {
        i: reduce(VideoTimeline.joined, (labels.videos[name] for name in sure[i]))
        for i in sorted(sure)
    }
    used = {name for names in sure.values() for name in names}
    return matched, {name: video for name, video in labels.videos.items() if name not in used}


def with_truth(timeline: Timeline, labels: Timeline) -> Timeline:
    """The same timeline, in which each labelled video has its true segments for a figure."""
    videos = dict(timeline.videos)
    names = list(videos)
    matched, _ = match(labels, [(name, video.path) for name, video in videos.items()])
    if not matched:
        raise ActdetError(f"The labels name none of the videos, which are {listed(names, 3)}.")
    for index, truth in matched.items():
        videos[names[index]] = replace(videos[names[index]], truth=truth.segments)
    return replace(timeline, videos=videos)


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(tidy(name).replace("\\", "/"))


def _bare(name: str) -> PurePosixPath:
    path = _path(name)
    is_media = path.suffix.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES
    return path.with_suffix("") if is_media else path


def _ends_with(path: PurePosixPath, end: PurePosixPath) -> bool:
    return path.parts[-len(end.parts) :] == end.parts


def _has_id(video: Known, name: str) -> bool:
    return _path(video[0]) == _path(name)


def _has_path(video: Known, name: str) -> bool:
    video_id, path = video
    if path is None:
        return _bare(video_id) == _path(name) or _path(video_id) == _bare(name)
    return _ends_with(_path(path), _path(name)) or _ends_with(_bare(path), _path(name))


def _may_be(video: Known, name: str) -> bool:
    """The stems agree, and no folder tells the two apart."""
    return _ends_with(_bare(video[0]), _bare(name)) or _ends_with(_bare(name), _bare(video[0]))
