"""The kinds of input that a user may give, and the files that paths and patterns stand for."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from actdet.errors import UsageError
from actdet.support.files import PathLike
from actdet.support.images import by_frame, is_stack, series_in
from actdet.support.text import counted, file_name, listed, tidy
from actdet.timeline import Region

log = logging.getLogger(__name__)

MAX_REGIONS, SMALLEST_REGION = 384, 16  # as many as a plate has wells, and pixels
NPY_SUFFIX = ".npy"
FEATURE_SUFFIXES = frozenset({".npz", NPY_SUFFIX})
COPIES_FOLDER = "actdet-playable"  # beside a report. Its videos are copies, and so no inputs
# These count inside a folder. A file that is named directly may have any extension.
VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("264", "265", "360", "3g2", "3gp", "asf", "avi", "dav", "dv", "f4v", "flv", "gif"),
        *("h264", "h265", "hevc", "insv", "m2ts", "m2v", "m4v", "mjpeg", "mjpg", "mkv", "mod"),
        *("mov", "mp4", "mpeg", "mpg", "mts", "mxf", "ogv", "qt", "seq", "tod", "ts", "vob"),
        *("webm", "wmv", "y4m"),
    )
)
# How GoPro, DJI and people name the parts of a long recording. The groups name the recording.
_CHAPTERS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(.*/)?G(?:OPR|[PHXS]\d\d)(\d{4})",
        r"(.*DJI_\d+)_\d{3}",
        r"(.*)(?<![a-z])(?:part|chapter)[ _-]?\d+",
    )
]


@runtime_checkable
class Array(Protocol):
    """Anything that NumPy can convert, such as a torch tensor."""

    def __array__(self) -> Any: ...


@runtime_checkable
class DataFrame(Protocol):
    """Recognises a pandas DataFrame without importing pandas, which is slow."""

    def itertuples(self) -> Iterable[Any]: ...


Paths = PathLike | Iterable[PathLike]
Inputs = Paths | Array | Mapping[str, Array]  # the keys are video ids
Item = TypeVar("Item")
ADDRESS = re.compile(r"([a-zA-Z]{3,8}):[/\\]+")  # a `Path` drops one of the slashes


@dataclass(frozen=True)
class Shard:
    """Part I of N. 0 and N are the same part, so job arrays may count from 0 or from 1."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        if text is None:
            return None
        parts = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
        if not parts or not int(parts[1]) <= int(parts[2]) > 0:
            raise UsageError(f"--shard {text}: write I/N, such as 3/10, with I no more than N.")
        return cls(int(parts[1]) % int(parts[2]), int(parts[2]))

    def of(self, items: Iterable[Item], key: Callable[[Item], Any]) -> list[Item]:
        """The split depends on the keys alone, and not on the order in which they were given."""
        return sorted(items, key=key)[self.index :: self.count]


def without_secrets(text: str) -> str:
    """Of an address, only the host. Cameras also take a password in the path or the query."""
    if not (parts := ADDRESS.match(text)):
        # Its scheme may have been forgotten. An example's times follow an @ too.
        return re.sub(r"^[^/\\:=]{2,}:.*@(?![\d:.,]*-[\d:.,-]*$)([^/?#]*).*", r"…@\1", text)
    rest = text[parts.end() :]
    host = re.split(r"[/\\?#]", rest)[0]
    # With a later @, what looks like the host may be the start of a password.
    is_sure = "@" not in rest[len(host) :]
    return f"{parts[1]}://{host.rpartition('@')[2] if is_sure else '…'}"


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]


def parse_regions(texts: str | Sequence[str]) -> tuple[Region, ...]:
    """Each text is a value of --crop: `[NAME=]X,Y,W,H`. Of several, each has a name."""
    regions: dict[str, Region] = {}
    given = [texts] if isinstance(texts, str) else texts
    if len(given) > MAX_REGIONS:
        raise UsageError(f"--crop: is over the limit of {MAX_REGIONS} regions.")
    for text in given:
        name, _, numbers = text.rpartition("=")
        if not re.fullmatch(r"\s*\d{1,5}\s*(,\s*\d{1,5}\s*){3}", numbers):
            raise UsageError(
                f"--crop {text}: write [NAME=]X,Y,W,H in whole pixels, such as cage1=0,0,640,480. "
                "`actdet info VIDEO -o frame.png` shows the numbers."
            )
        left, top, width, height = map(int, numbers.split(","))
        if min(width, height) < SMALLEST_REGION:
            raise UsageError(f"--crop {text}: its sides must be {SMALLEST_REGION} pixels or more.")
        unnamed = f"region {len(regions) + 1}" if len(given) > 1 else None
        region = Region(tidy(name) or unnamed, (left, top, width, height))
        # The name goes into a file's name, and some file systems ignore letter case.
        if regions.setdefault(file_name(str(region)).casefold(), region) is not region:
            raise UsageError(f"--crop {text}: another region has this name, or one very like it.")
    return tuple(regions.values())


def note_assumed_rate(video: PathLike, fps: float) -> None:
    log.warning("%s: states no frame rate, so %g fps was assumed. Set it with --fps.", video, fps)


def note_other_streams(video: PathLike, numbers: Sequence[int]) -> None:
    if numbers:
        ways = " or ".join(f"--video-stream {number}" for number in numbers)
        log.warning("%s: has several video streams. For another one, give %s.", video, ways)


def note_chapters(names: Iterable[str]) -> None:
    """Takes the videos' ids, or their paths without the extension."""
    recordings = defaultdict(set)
    for name in names:
        if parts := next(filter(None, (pattern.fullmatch(name) for pattern in _CHAPTERS)), None):
            recordings[parts.groups()].add(name)
    for chapters in (names for names in recordings.values() if len(names) > 1):
        log.warning(
            "%s look like chapters of one recording. Each is timed from its own start, and a bout "
            "across a join counts twice. To avoid that, first join them, as FFmpeg's concat does.",
            listed(chapters, 3),
        )


def expand(
    paths: Paths, suffixes: frozenset[str], with_images: bool = False
) -> tuple[dict[Path, str], list[str]]:
    """The files in or at `paths`, each once with its id, and a message for each path without.

    `with_images`, a folder of numbered images and a TIFF stack in a folder are videos too.
    """
    found: dict[Path, tuple[Path, str]] = {}
    problems: list[str] = []
    for path in as_paths(paths):
        # A name that exists is never a pattern.
        is_pattern = _has_wildcard(str(path)) and not ADDRESS.match(str(path))
        if path.is_dir() or (not os.path.lexists(path) and is_pattern):
            inputs = _inputs_in(path, suffixes, with_images, problems)
        elif path.is_file():
            inputs = {path: path.stem}
        else:
            inputs = {}
            cause = "is not a regular file" if path.exists() else "no such file or folder"
            cause = (
                "is an address, which `actdet watch` reads" if ADDRESS.match(str(path)) else cause
            )
            problems.append(f"{without_secrets(str(path))}: {cause}.")
        for file, name in inputs.items():
            found.setdefault(file.absolute(), (file, name))
    note_chapters((file.parent / file.stem).as_posix() for file, _ in found.values())
    return dict(found.values()), problems


def _inputs_in(
    path: Path, suffixes: frozenset[str], with_images: bool, problems: list[str]
) -> dict[Path, str]:
    """Those in a folder, or those that a pattern matches, with their ids."""
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    named = [path] if root == path else _matches(root, path)
    present = [file for item in named for file in _walk(item, problems)]
    present = [file for file in present if COPIES_FOLDER not in file.relative_to(root).parts]
    files = [file for file in present if file.suffix.lower() in suffixes]
    problems += [f"{file}: is not a regular file." for file in files if not file.is_file()]
    files = [file for file in files if file.is_file()]  # opening a pipe would never end
    if any(file.suffix.lower() != NPY_SUFFIX for file in files):
        # Beside videos or feature files, arrays are the user's other data.
        files = [file for file in files if file.suffix.lower() != NPY_SUFFIX]
    stills = _stills_among(present, with_images)
    inputs = {file: file.relative_to(root).with_suffix("").as_posix() for file in files}
    for video in stills if with_images else ():
        name = video.relative_to(root) if video != root else Path(root.resolve().name)
        inputs[video] = (name if video.is_dir() else name.with_suffix("")).as_posix()
    advice = " To read images as video, name them alone, with --fps." * bool(
        stills and not with_images
    )
    if not inputs:
        kinds = "videos or feature files" if suffixes & FEATURE_SUFFIXES else "videos"
        lacks = "folder holds" if root == path else "pattern matches"
        problems.append(f"{path}: this {lacks} no {kinds}.{advice}")
    elif passed := {*present} - {*inputs, *(x for video in inputs for x in stills.get(video, ()))}:
        names = listed((file.relative_to(root).as_posix() for file in passed), 5)
        log.info("%s: passed over %s: %s.%s", path, counted(len(passed), "file"), names, advice)
    return inputs


def _stills_among(files: Iterable[Path], are_read: bool) -> dict[Path, list[Path]]:
    """The TIFF stacks and the folders of numbered images, each with its files."""
    by_folder, found = defaultdict(list), {}
    for file in files:
        by_folder[file.parent].append(file)
    for folder, inside in by_folder.items():
        series = [x for x in series_in(inside) if not is_stack(x[min(x)])]
        if images := [file for numbered in series for file in numbered.values()]:
            found[folder] = images
            if are_read and (missing := len(by_frame(series[0])) - len(series[0])):
                gaps = counted(missing, "missing number")
                log.warning("%s: has %s, for which the image before is shown.", folder, gaps)
        found |= {file: [] for file in sorted(filter(is_stack, {*inside} - {*images}))}
    return found


def _has_wildcard(name: str) -> bool:
    return "*" in name or "?" in name


def _matches(root: Path, pattern: Path) -> list[Path]:
    """As in a shell, wildcards skip hidden files, and `**` stands for any depth of folders."""
    found = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in sorted(found)]


def _walk(folder: Path, problems: list[str]) -> Iterator[Path]:
    """Files in a fixed order, without hidden ones such as the `._clip.mp4` that macOS leaves."""

    def report(error: OSError) -> None:
        problems.append(f"{error.filename}: cannot be read: {error.strerror}.")

    if not folder.is_dir():
        yield folder
        return
    visited: set[Path] = set()
    for parent, folders, files in os.walk(folder, onerror=report, followlinks=True):
        if Path(parent).resolve() in visited:
            folders.clear()
            continue
        visited.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))
