"""Which videos, and which stretches of them, a label file speaks of."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from actdet import formats
from actdet.errors import ActdetError, UsageError
from actdet.files import PathLike
from actdet.inputs import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from actdet.text import listed, tidy
from actdet.timeline import Timeline, VideoTimeline

Known = tuple[str, str | None]  # a video's id and, if it is known, its path


def read_labels(
    source: Timeline | PathLike, subset: str | None, rate: float | None = None
) -> Timeline:
    """The labels to train on or to score against."""
    labels = _choose_subset(formats.as_timeline(source, rate), subset)
    spellings: dict[str, str] = {}
    for name, segment in labels.rows():
        first = spellings.setdefault(segment.label.casefold(), segment.label)
        if first != segment.label:
            raise ActdetError(
                f"The labels {first!r} and {segment.label!r} ({name}, at {segment.start:g} s) "
                "differ only in letter case. Spell them alike, or give them distinct names."
            )
    return labels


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
        candidates = sorted(by_stem[_bare(name).name])
        for test in (_has_id, _has_path, _may_be):
            fitting = [index for index in candidates if test(videos[index], name)]
            if len(fitting) > 1:
                files = listed(videos[index][1] or videos[index][0] for index in fitting)
                raise ActdetError(
                    f"The labels' video {name} could be any of {files}. "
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

    matched = {i: _joined([labels.videos[name] for name in sure[i]]) for i in sorted(sure)}
    used = {name for names in sure.values() for name in names}
    return matched, {name: video for name, video in labels.videos.items() if name not in used}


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


def _joined(parts: list[VideoTimeline]) -> VideoTimeline:
    """The labels of one video whose name was written in several ways."""
    stated = [part.coded for part in parts if part.coded is not None]
    return replace(
        parts[0],
        segments=[segment for part in parts for segment in part.segments],
        ambiguous=[span for part in parts for span in part.ambiguous],
        coded=[span for coded in stated for span in coded] if stated else None,
    )
