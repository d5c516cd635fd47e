"""A video's identity: which file a name means, which two are the same, and how namesakes differ.

A video is its content. Names only find it, and a name never wins against a folder or a fingerprint
that contradicts it.
"""

import hashlib
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple, Self

from actdet.errors import ActdetError, InputError
from actdet.inputs import (
    FEATURE_SUFFIXES,
    NPY_SUFFIX,
    VIDEO_SUFFIXES,
    Paths,
    Shard,
    expand,
)
from actdet.support.files import checksum, fingerprint_if_readable
from actdet.support.text import counted, listed, tidy
from actdet.support.windows import is_on_unknown_server
from actdet.timeline import AS_IT_IS, ReadAs, Region, Timeline, VideoTimeline

log = logging.getLogger(__name__)

View = Region | None  # None is the whole picture
Parts = tuple[str, ...]  # of a path

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # which Label Studio puts before a file's name
_ID_SUFFIX = re.compile(r"(~[0-9a-f]{8})+$")


class VideoHeader(NamedTuple):
    duration: float  # 0 if it states none
    pixels: int


@dataclass(frozen=True)
class Source:
    """One video. Without a `file`, it is only a reference, as labels and feature files hold."""

    id: str
    path: str | None = None  # where it is or was. An array in memory has none
    fingerprint: str | None = None  # if one was recorded. `content` also asks the file
    read_as: ReadAs = AS_IT_IS
    regions: tuple[Region, ...] = ()  # if only these are analysed
    file: Path | None = field(default=None, compare=False)  # to open, as the user spelt it
    is_array: bool = False  # if so, its path and its content say nothing about any video

    @classmethod
    def at(cls, file: Path, name: str, read_as: ReadAs = AS_IT_IS) -> Self:
        return cls(name, str(file.resolve()), read_as=read_as, file=file)

    @classmethod
    def named_in(cls, timeline: Timeline) -> list[Self]:
        return [
            cls(
                name, v.path, v.fingerprint, v.read_as, is_array=(v.path or "").endswith(NPY_SUFFIX)
            )
            for name, v in timeline.videos.items()
        ]

    def __str__(self) -> str:
        return str(self.file or self.path) if self.path else f"The array {self.id!r}"

    @property
    def video(self) -> Path:
        """The `file` of a source that has one."""
        assert self.file
        return self.file

    @property
    def views(self) -> Sequence[View]:
        return self.regions or (None,)

    @property
    def follows_actors(self) -> str | None:
        """How, if its views do: their number, `auto` or `tracks`."""
        return next((x.tracking.partition(" ")[0] for x in self.regions if x.tracking), None)

    @property
    def plain_id(self) -> str:
        """Its id without any suffix that tells it from a namesake."""
        return _ID_SUFFIX.sub("", self.id)

    @cached_property
    def content(self) -> str | None:
        file = self.file or (Path(self.path) if self.path else None)
        return self.fingerprint or (fingerprint_if_readable(file) if file else None)

    @cached_property
    def checksum(self) -> str:
        """Of all its file's bytes, where the fingerprint takes samples."""
        return checksum(self.video)

    @cached_property
    def header(self) -> VideoHeader:
        """Raises `InputError` if its file is no video."""
        from actdet.video import Video  # PyAV is slow to import

        with Video(self.video, self.read_as) as video:
            return VideoHeader(video.claimed_duration or 0, video.pixels)

    @property
    def stated_duration(self) -> float:
        with suppress(InputError):
            return self.header.duration
        return 0

    @cached_property
    def is_in_place(self) -> bool:
        return bool(self.path and self.has_content_of(Path(self.path)))

    def has_content_of(self, file: Path) -> bool:
        """Without a recorded fingerprint, any readable file may be this video."""
        content = None if file.suffix.lower() in FEATURE_SUFFIXES else fingerprint_if_readable(file)
        return content is not None and self.fingerprint in (None, content)

    def succeeds(self, other: "Source") -> bool:
        """Whether `other` is this video under an earlier name or path. A copy is another video."""
        if self.content != other.content:
            return False
        if tidy(self.id) == tidy(other.id):
            return True
        if self.path != other.path:
            return self.is_in_place and not other.is_in_place
        # Links to one file have ids that do not end each other, and count as copies.
        return _agree(_loose(self.plain_id), _loose(other.plain_id))


def videos_at(paths: Paths, read_as: ReadAs = AS_IT_IS) -> tuple[list[Source], list[str]]:
    """The videos in or at `paths`, and a message for each path that gave none."""
    files, problems = expand(paths, VIDEO_SUFFIXES, with_images=bool(read_as.fps))
    return sources_at(files, read_as), problems


def sources_at(files: Mapping[Path, str], read_as: ReadAs) -> list[Source]:
    """Takes each file's id. Two links to one file under the same id are one video."""
    return list(dict.fromkeys(Source.at(file, name, read_as) for file, name in files.items()))


# Namesakes


def with_suffix(name: str, identity: str | None) -> str:
    """The id for a video whose plain one is taken. `identity` is its path or its fingerprint."""
    return f"{name}~{hashlib.sha256(os.fsencode(identity or '')).hexdigest()[:8]}"


def in_shard(sources: Iterable[Source], shard: Shard | None) -> list[Source]:
    def key(source: Source) -> tuple[str, str]:
        return source.plain_id, source.path or ""

    return shard.of(sources, key) if shard else list(sources)


def with_distinct_ids(sources: Iterable[Source]) -> list[Source]:
    """The first video of an id keeps it. Ids that a timeline would spell alike count as one."""
    taken: dict[str, Source] = {}
    for source in sources:
        while tidy(source.id) in taken:
            source = replace(source, id=with_suffix(source.id, source.path))
        taken[tidy(source.id)] = source
    return list(taken.values())


def each_once(sources: Iterable[Source]) -> dict[Source, Source]:
    """For each source, the one that stands for its video. Among equals, that is the last one."""

    def preference(source: Source) -> tuple[bool, bool, int]:
        name, place = _without_suffix(source.id), _without_suffix(_place(source))
        return source.is_in_place, _ends_with(place, name), len(name.parts)

    by_content, chosen = defaultdict(list), {}
    for source in sources:
        by_content[source.content].append(source)
    for same in by_content.values():
        kept: list[Source] = []
        for source in sorted(same, key=preference)[::-1] if same[1:] else same:
            chosen[source] = next((other for other in kept if other.succeeds(source)), source)
            kept += [source] * (chosen[source] is source)
    return chosen


def distinct_names(videos: Sequence[tuple[str, str | None]]) -> list[str]:
    """Takes a name and any path for each mention of a video, and returns the names for labels.

    Two are equal only for the same video: namesakes get enough of their paths to tell them apart,
    and `cam` becomes `cam.mp4`. A path may be only the end of another.
    """
    spellings: dict[str, set[str]] = defaultdict(set)
    for name, _ in videos:
        if (stem := _stem(name)) != name:
            spellings[stem].add(name)
    # An id such as `cam` may stand for `day1/cam.mp4`, and another file's `cam.mp4` for day 2's.
    mentions = [
        (parts[-1] if parts and parts[-1] in spellings[name] else name, parts)
        for name, parts in ((name, path_parts(path or "")) for name, path in videos)
    ]
    paths: dict[str, set[Parts]] = defaultdict(set)
    for name, parts in mentions:
        paths[name] |= {parts} if parts else set()
    shorter = {end for known in paths.values() for parts in known for end in _ends(parts[1:])}
    ending_in: dict[Parts, set[Parts]] = defaultdict(set)
    for parts in set().union(*paths.values()) - shorter:
        for end in _ends(parts):
            ending_in[end].add(parts)

    def shortest_end(parts: Parts) -> str:
        whole = min(ending_in[parts]) if len(ending_in[parts]) == 1 else parts
        ends = ("/".join(end) for end in _ends(whole) if len(ending_in[end]) == 1)
        return next((end for end in ends if end not in paths), "/".join(whole))

    longer: dict[tuple[str, Parts], str] = {}
    for name, known in paths.items():
        ends = {(name, parts): shortest_end(parts) for parts in known} if len(known) > 1 else {}
        longer |= ends if len(set(ends.values())) > 1 else {}
    names = [longer.get(mention, mention[0]) for mention in mentions]
    present = set(names)
    return [
        min(full) if len(full := spellings[name]) == 1 and full <= present else name
        for name in names
    ]


def as_ids(names: Sequence[str], found: Mapping[str, Source]) -> dict[str, str]:
    """For each name in labels, the id that `detect` gives its video, unless two would share it."""
    ids = {name: tidy(found[name].id) if name in found else _id_for(name) for name in names}
    uses = Counter([*names, *(new for name, new in ids.items() if new != name)])
    if clashing := [name for name, new in ids.items() if new != name and uses[new] > 1]:
        log.warning(
            "Kept the whole name of %s, whose id another name has too: %s.",
            *(counted(len(clashing), "video"), listed(clashing, 3)),
        )
    return ids | {name: name for name in clashing}


# Which video a name means


def match_names(labels: Timeline, sources: Sequence[Source]) -> dict[int, list[str]]:
    """The names that the labels have for each video, by its index in `sources`.

    A name fits by id or by the end of the path, with or without extension, or else by a stem that
    only one name and one video have. Labels that know their video's content go by that first.
    """
    index = _Index(sources)
    matched: dict[int, list[str]] = defaultdict(list)
    guessed: dict[int, list[str]] = defaultdict(list)
    unmatched: dict[str, str] = {}  # a name for each stem
    for reference in Source.named_in(labels):
        fitting, is_guess = index.fitting(reference)
        if len(fitting) > 1:
            files = listed(f"{sources[i].id} ({sources[i].path or 'no path'})" for i in fitting)
            raise ActdetError(
                f"The labels' video {with_place(reference.id, labels.videos[reference.id])} could "
                f"be any of {files}. Give its id, or its folder and extension, in the labels."
            )
        if fitting:
            (guessed if is_guess else matched)[fitting[0]].append(reference.id)
        else:
            unmatched.setdefault(_without_suffix(index.known_as(reference.id)).name, reference.id)
    guesses = [(sources[i], names) for i, names in guessed.items() if i not in matched]
    found = guessed | matched
    refused = [
        f"{name} and {_place(sources[i])}"
        for stem, name in unmatched.items()
        for i in index.by_stem.get(stem, ())
        if i not in found
    ]
    _check_guesses(guesses, refused)
    return dict(sorted(found.items()))


def with_place(name: str, labels: VideoTimeline) -> str:
    """The name, with the place of its first row in the label file."""
    place = labels.segments[0].place if labels.segments else None
    return f"{name} ({place})" if place else name


def _check_guesses(guesses: Sequence[tuple[Source, list[str]]], refused: list[str]) -> None:
    doubtful = []
    for source, [name, *others] in guesses:
        if others:
            raise ActdetError(
                f"The video {source.id} could be any of {listed([name, *others])} in the labels. "
                "Name the folder above it, so that its id has the folder too."
            )
        if not _ends_with(_without_suffix(_place(source)), _without_suffix(name)):
            doubtful.append(f"{name} for {_place(source)}")
    if doubtful:
        log.warning(
            "%s of the labels matched without their folders: %s.",
            *(counted(len(doubtful), "name"), listed(doubtful, 3)),
        )
    if refused:
        log.warning(
            "Not the same video, by folder or content: %s. If a video has only moved or been "
            "converted, give its file name alone in a sheet of labels.",
            listed(refused, 3),
        )


class _Index:
    """Looks videos up by all the names that they go by, so that namesakes cost no extra time."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.by_stem: dict[str, set[int]] = defaultdict(set)
        self._by_id: dict[Parts, set[int]] = defaultdict(set)
        self._by_end_of_path: dict[Parts, set[int]] = defaultdict(set)
        self._by_loose_id: dict[Parts, set[int]] = defaultdict(set)
        self._by_end_of_loose_id: dict[Parts, set[int]] = defaultdict(set)
        for number, source in enumerate(sources):
            for form in filter(None, (source.id, source.path)):
                self.by_stem[_without_suffix(form).name].add(number)
            self._by_id[_path(source.id).parts].add(number)
            self._by_loose_id[loose := _loose(source.plain_id)].add(number)
            for end in _ends(loose):
                self._by_end_of_loose_id[end].add(number)
            if path := source.path:
                ends = [*_ends(_path(path).parts), *_ends(_without_suffix(path).parts)]
            else:
                ends = [_without_suffix(source.id).parts]
            for end in ends:
                self._by_end_of_path[end].add(number)

    @cached_property
    def _by_content(self) -> dict[str | None, list[int]]:
        found = defaultdict(list)
        for number, source in enumerate(self._sources):
            found[source.content].append(number)
        return found

    def known_as(self, name: str) -> str:
        return name if _without_suffix(name).name in self.by_stem else _UPLOAD_PREFIX.sub("", name)

    def fitting(self, reference: Source) -> tuple[list[int], bool]:
        """The videos that the reference fits best, and whether that is only a guess."""
        name, content = self.known_as(reference.id), reference.content
        same = self._by_content.get(content, []) if content else []
        namesakes = self.by_stem.get(_without_suffix(name).name, set())

        def is_candidate(number: int) -> bool:
            source = self._sources[number]
            if same:
                return source.content == content
            is_comparable = content and not (reference.is_array or source.is_array)
            return number in namesakes and not (is_comparable and source.content)

        for is_guess, numbers in self._by_name(name):
            if fitting := sorted(filter(is_candidate, numbers)):
                return fitting, is_guess
        return same[:1], True  # it has been renamed

    def _by_name(self, name: str) -> Iterator[tuple[bool, Iterable[int]]]:
        parts, loose, sources = _path(name).parts, _loose(name), self._sources
        yield False, self._by_id.get(parts, ())
        by_bare_id = self._by_id.get(_without_suffix(name).parts, ())
        pathless = (i for i in by_bare_id if not sources[i].path)
        yield False, {*self._by_end_of_path.get(parts, ()), *pathless}
        near = [self._by_end_of_loose_id.get(loose), *map(self._by_loose_id.get, _ends(loose))]
        agreeing = set[int]().union(*filter(None, near))
        yield True, (i for i in agreeing if _folders_agree(sources[i], name))


def _folders_agree(source: Source, name: str) -> bool:
    """Whether no folder tells the video from the one of this name. Their stems agree."""
    place, named = _without_suffix(_place(source)), _without_suffix(name)
    if _agree(_loose(_place(source)), _loose(name)):
        return True
    if content := fingerprint_if_readable(Path(name)):  # a copy, or a link to another folder
        return content == source.content
    # An absolute path may come from another machine, where the folders differ. It rules this video
    # out only if the differing folder exists here too.
    pairs = zip(place.parents, named.parents, strict=False)
    differing = [(a, b) for a, b in pairs if a.name.casefold() != b.name.casefold()][:1]
    is_absolute = bool(PureWindowsPath(name).root)
    return any(is_absolute and not Path(a.parent, b.name).is_dir() for a, b in differing)


# Where a video is


def locate(timeline: Timeline, places: Paths, near: Iterable[Path] = ()) -> dict[str, Source]:
    """Finds each video among `places`, at its recorded path, or in the folders `near`."""
    fps = max((video.fps or 0 for video in timeline.videos.values()), default=0)  # for images
    offered, problems = videos_at(places, ReadAs(fps))
    if problems:
        raise ActdetError(problems[0])
    references = Source.named_in(timeline)
    by_content = {x.content: x for x in offered} if any(r.content for r in references) else {}
    unknown = {r.id: replace(timeline.videos[r.id], path=None) for r in references if not r.content}
    names = match_names(Timeline(unknown), offered)
    by_name = {name: offered[index] for index, fitting in names.items() for name in fitting}
    folders, listing, found = [*near, Path()], cache(_videos_by_stem), {}
    for reference in references:
        name, read_as = reference.id, reference.read_as
        given = by_content.get(reference.content) if reference.content else by_name.get(name)
        if given and given.content:
            found[name] = replace(given, read_as=read_as, fingerprint=given.content)
        elif file := file_of(reference, folders, listing):
            found[name] = replace(
                Source.at(file, _id_for(name), read_as), fingerprint=reference.content
            )
    return found


def file_of(
    reference: Source,
    folders: Sequence[Path],
    listing: Callable[[Path], Mapping[str, list[Path]]] | None = None,
) -> Path | None:
    """The video at its recorded path, or in one of the folders, which may have moved with it.

    If the reference has a fingerprint, only a file with that content is accepted.
    """
    recorded = (reference.path or reference.id).replace("\\", "/")
    if reference.is_array or is_on_unknown_server(recorded, folders):
        return None
    base_name, listing = PurePosixPath(recorded).name, listing or _videos_by_stem

    def places() -> Iterator[Path]:
        yield from (folder / recorded for folder in folders)
        if reference.fingerprint:
            ends = _ends(path_parts(recorded))
            yield from (folder.joinpath(*end) for end in ends for folder in folders)
        else:
            for file in (folder / base_name for folder in folders):
                if _folders_agree(Source.at(file, base_name), reference.id):
                    yield file

    for place in places():
        if reference.has_content_of(place):
            return place
        # An id has no extension.
        files = listing(place.parent).get(place.name, []) if _stem(base_name) == base_name else []
        if fitting := list(filter(reference.has_content_of, files)):
            if fitting[1:] and not reference.fingerprint:
                log.warning("%s: taken for %s, and not %s.", reference.id, *fitting[:2])
            return fitting[0]
    return None


def _videos_by_stem(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    with suppress(OSError, ValueError):
        for file in sorted(folder.iterdir()):
            if file.suffix.lower() in VIDEO_SUFFIXES:
                found[tidy(file.stem)].append(file)
    return found


def path_parts(path: str) -> Parts:
    """The folders and the file in a path of any system."""
    parts = map(tidy, re.split(r"[/\\]", path))
    return tuple(part for part in parts if part not in ("", ".", "..", "~"))


def _place(source: Source) -> str:
    return source.id if source.path is None or source.is_array else source.path


def _id_for(name: str) -> str:
    return _stem(name).replace("\\", "/")


def _stem(name: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return stem if stem and dot + ending.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES else name


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(tidy(name).replace("\\", "/"))


def _without_suffix(name: str) -> PurePosixPath:
    return _path(_stem(name))


def _loose(name: str) -> Parts:
    """Its parts without the extension, and without letter case, as Windows and macOS compare."""
    return tuple(part.casefold() for part in path_parts(_stem(name)))


def _ends(parts: Parts) -> Iterator[Parts]:
    """The shortest comes first."""
    return (parts[-count:] for count in range(1, len(parts) + 1))


def _agree(a: Parts, b: Parts) -> bool:
    """Whether the shorter ends the longer."""
    return all(x == y for x, y in zip(a[::-1], b[::-1], strict=False))


def _ends_with(path: PurePosixPath, end: PurePosixPath) -> bool:
    return path.parts[-len(end.parts) :] == end.parts
