"""Reads labels for training and scoring, and finds the video that each name in them means.

A name never matches a video whose folder or content contradicts it.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from actdet import formats
from actdet.errors import ActdetError, InputError, UsageError
from actdet.formats.activitynet import DEFAULT_SUBSET
from actdet.formats.merging import join_spellings
from actdet.formats.read_options import ReadOptions
from actdet.inputs import FEATURE_SUFFIXES, NPY_SUFFIX, VIDEO_SUFFIXES, InputFile, Paths, expand
from actdet.support.files import fingerprint_if_readable
from actdet.support.text import clock_time, counted, listed, tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

log = logging.getLogger(__name__)

UNCODED_END_S = 300  # labels that stop this long before the end may be unfinished

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name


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


@dataclass(frozen=True)
class KnownVideo:
    id: str
    path: str | None = None
    fingerprint: str | None = None

    @cached_property
    def content(self) -> str | None:
        return self.fingerprint or (fingerprint_if_readable(Path(self.path)) if self.path else None)


def match_timeline(
    labels: Timeline, timeline: Timeline
) -> tuple[dict[str, VideoTimeline], dict[str, VideoTimeline]]:
    """As `match`, with the labels under the names that `timeline` has for their videos."""
    videos = [KnownVideo(name, v.path, v.fingerprint) for name, v in timeline.videos.items()]
    matched, others = match(labels, videos)
    return {videos[index].id: video for index, video in matched.items()}, others


def match(
    labels: Timeline, videos: Sequence[KnownVideo]
) -> tuple[dict[int, VideoTimeline], dict[str, VideoTimeline]]:
    """The labels of each video, by its index in `videos`, and the labels that fit no video."""
    distinct = list(dict.fromkeys(videos))  # a video comes once for each of its regions
    names = match_names(labels, distinct)
    joined = {
        distinct[index]: join_spellings({x: labels.videos[x] for x in own}, distinct[index].id)
        for index, own in names.items()
    }
    matched = {index: joined[video] for index, video in enumerate(videos) if video in joined}
    used = {name for own in names.values() for name in own}
    return matched, {name: video for name, video in labels.videos.items() if name not in used}


def match_names(labels: Timeline, videos: Sequence[KnownVideo]) -> dict[int, list[str]]:
    """The names that the labels have for each video.

    A name fits by id or by the end of the path, with or without extension, or else by a stem that
    only one name and one video have. Labels that have a fingerprint match by that instead.
    """
    by_stem: dict[str, set[int]] = defaultdict(set)
    by_content: dict[str | None, list[int]] = defaultdict(list)
    knows_content = any(video.fingerprint for video in labels.videos.values())
    for index, video in enumerate(videos):
        for form in filter(None, (video.id, video.path)):
            by_stem[_without_suffix(form).name].add(index)
        if knows_content and video.content:
            by_content[video.content].append(index)

    matched: dict[int, list[str]] = defaultdict(list)
    by_stem_only: dict[int, list[str]] = defaultdict(list)
    contradicted = []
    for name, labelled in labels.videos.items():
        known_as = name if _without_suffix(name).name in by_stem else _UPLOAD_PREFIX.sub("", name)
        same_name = sorted(by_stem.get(_without_suffix(known_as).name, ()))
        same = by_content.get(labelled.fingerprint, [])
        candidates = same or [i for i in same_name if not _is_other_content(videos[i], labelled)]
        for test in (_has_id, _has_path, _folders_agree):
            fitting = [index for index in candidates if test(videos[index], known_as)]
            if len(fitting) > 1:
                files = listed(f"{videos[i].id} ({videos[i].path or 'no path'})" for i in fitting)
                raise ActdetError(
                    f"The labels' video {with_places({name: labelled})[0]} could be any of "
                    f"{files}. Give its id, or its folder and extension, in the labels."
                )
            if fitting:
                (by_stem_only if test is _folders_agree else matched)[fitting[0]].append(name)
                break
        else:
            if same:  # it has been renamed
                by_stem_only[same[0]].append(name)
            else:
                contradicted += [(name, index) for index in same_name]
    guessed = []
    for index, names in by_stem_only.items():
        if index not in matched and len(names) > 1:
            raise ActdetError(
                f"The video {videos[index].id} could be any of {listed(names)} in the labels. "
                "Name the folder above it, so that its id has the folder too."
            )
        if index not in matched and not _ends_with(
            _without_suffix(_location(videos[index])), _without_suffix(names[0])
        ):
            guessed.append(f"{names[0]} for {_location(videos[index])}")
        matched.setdefault(index, names)
    _log_doubtful_matches(
        guessed, [(name, videos[index]) for name, index in contradicted if index not in matched]
    )
    return dict(sorted(matched.items()))


def names_for_labels(videos: Sequence[InputFile]) -> dict[str, Path]:
    """Each file once, under a name that `match` takes for it alone.

    That is its id, or if another has that too, the shortest end of its path that no other has.
    """
    files = {video.path.resolve(): video for video in reversed(videos)}
    ends = {path: list(_ends(str(path))) for path in files}
    ids = Counter(_path(video.id).as_posix() for video in files.values())
    uses = ids + Counter(end for own in ends.values() for end in own)
    named = {}
    for path, video in reversed(files.items()):
        is_shared = ids[name := _path(video.id).as_posix()] > 1
        own = (end for end in ends[path] if uses[end] == 1)
        named[next(own, str(path)) if is_shared else name] = video.path
    return named


def _ends(path: str) -> Iterator[str]:
    """The names that `_has_path` accepts, with the fewest folders first."""
    forms = dict.fromkeys([_without_suffix(path).parts, _path(path).parts])
    for count in range(1, len(_path(path).parts) + 1):
        yield from (PurePosixPath(*parts[-count:]).as_posix() for parts in forms)


def with_places(videos: dict[str, VideoTimeline]) -> list[str]:
    """Each name, with the place of its first row in the label file."""
    places = {name: v.segments[0].place if v.segments else None for name, v in videos.items()}
    return [f"{name} ({place})" if place else name for name, place in places.items()]


def may_mean(name: str, path: Path) -> bool:
    """Whether the folders of `path` agree with those in `name`. The file names must match."""
    return _folders_agree(KnownVideo(path.name, str(path.resolve())), name)


def _log_doubtful_matches(guessed: list[str], refused: list[tuple[str, KnownVideo]]) -> None:
    if guessed:
        log.warning(
            "%s of the labels matched without their folders: %s.",
            *(counted(len(guessed), "name"), listed(guessed, 3)),
        )
    if refused:
        log.warning(
            "Not the same video, by folder or content: %s. If a video has only moved or been "
            "converted, give its file name alone in a sheet of labels.",
            listed((f"{name} and {_location(video)}" for name, video in refused), 3),
        )


def _location(video: KnownVideo) -> str:
    """The path of a .npy file says nothing about its video, so the id is used instead."""
    return video.id if video.path is None or video.path.endswith(NPY_SUFFIX) else video.path


def _is_other_content(video: KnownVideo, labelled: VideoTimeline) -> bool:
    if any((path or "").endswith(NPY_SUFFIX) for path in (video.path, labelled.path)):
        return False
    return bool(labelled.fingerprint and video.content not in (None, labelled.fingerprint))


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(tidy(name).replace("\\", "/"))


def _without_suffix(name: str) -> PurePosixPath:
    path = _path(name)
    is_media = path.suffix.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES
    return path.with_suffix("") if is_media else path


def _ends_with(path: PurePosixPath, end: PurePosixPath) -> bool:
    return path.parts[-len(end.parts) :] == end.parts


def _agree(a: PurePosixPath, b: PurePosixPath) -> bool:
    """Whether the shorter path ends the longer one, ignoring case as Windows and macOS do."""
    parts = ([p.casefold() for p in path.parts if p not in ("/", "..")][::-1] for path in (a, b))
    return all(x == y for x, y in zip(*parts, strict=False))


def _has_id(video: KnownVideo, name: str) -> bool:
    return _path(video.id) == _path(name)


def _has_path(video: KnownVideo, name: str) -> bool:
    if video.path is None:
        return _without_suffix(video.id) == _path(name) or _path(video.id) == _without_suffix(name)
    return _ends_with(_path(video.path), _path(name)) or _ends_with(
        _without_suffix(video.path), _path(name)
    )


def _folders_agree(video: KnownVideo, name: str) -> bool:
    """The stems agree, and no folder tells the two apart."""
    place, named = _without_suffix(_location(video)), _without_suffix(name)
    if not _agree(_without_suffix(video.id), named):
        return False
    if _agree(place, named):
        return True
    if content := fingerprint_if_readable(Path(name)):  # a copy, or a link to another folder
        return content == video.content
    # An absolute path may come from another machine, where the folders differ. It rules this video
    # out only if the differing folder exists here too.
    pairs = zip(place.parents, named.parents, strict=False)
    ours, theirs = next((a, b) for a, b in pairs if a.name.casefold() != b.name.casefold())
    return bool(PureWindowsPath(name).root) and not Path(ours.parent, theirs.name).is_dir()


def locate(timeline: Timeline, places: Paths, near: Iterable[Path] = ()) -> dict[str, Path]:
    """Finds each video among `places`, at its recorded path, or in the folders `near`.

    If the timeline has a video's fingerprint, only a file with that fingerprint is accepted.
    """
    offered, problems = expand(places, VIDEO_SUFFIXES)
    if problems:
        raise ActdetError(problems[0])
    knows_content = any(video.fingerprint for video in timeline.videos.values())
    by_content = {fingerprint_if_readable(i.path): i.path for i in offered} if knows_content else {}
    unknown = Timeline({n: v for n, v in timeline.videos.items() if not v.fingerprint})
    names = match_names(unknown, [KnownVideo(i.id, str(i.path.resolve())) for i in offered])
    by_name = {name: offered[index].path for index, own in names.items() for name in own}

    found = {}
    folders = [*near, Path()]
    for name, video in timeline.videos.items():
        recorded = (video.path or name).replace("\\", "/")
        tried = [by_content.get(video.fingerprint or ""), by_name.get(name)]
        tried += [folder / recorded for folder in folders]
        same_name = (folder / Path(recorded).name for folder in folders)
        tried += [path for path in same_name if video.fingerprint or may_mean(name, path)]
        if path := next((path for path in tried if path and _is_the_video(video, path)), None):
            found[name] = path
    return found


def with_videos(timeline: Timeline, places: Paths, near: Iterable[Path] = ()) -> Timeline:
    """A copy in which the videos that `locate` finds have their path, and their length."""
    found = locate(timeline, places, near)
    located = {name: with_file(timeline.videos[name], file) for name, file in found.items()}
    return replace(timeline, videos=timeline.videos | located)


def with_file(video: VideoTimeline, file: Path) -> VideoTimeline:
    """A copy with this path, and with the length in the file's header if it had none."""
    from actdet.video import stated_duration  # PyAV is slow to import

    duration = video.duration or stated_duration(file, video.fps) or None
    return replace(video, path=str(file.resolve()), duration=duration)


def _is_the_video(video: VideoTimeline, path: Path) -> bool:
    content = fingerprint_if_readable(path) if path.suffix.lower() != NPY_SUFFIX else None
    return content is not None and video.fingerprint in (None, content)
