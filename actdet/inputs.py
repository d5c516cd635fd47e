"""What the user named on the command line, as files with ids."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from actdet.files import PathLike

BARE_SUFFIX = ".npy"
FEATURE_SUFFIXES = frozenset({".npz", BARE_SUFFIX})
# These count inside a folder. A file that is named directly may have any extension.
VIDEO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        *("3g2", "3gp", "264", "265", "asf", "avi", "dav", "dv", "f4v", "flv", "gif", "h264"),
        *("h265", "hevc", "m2ts", "m2v", "m4v", "mjpeg", "mjpg", "mkv", "mod", "mov", "mp4"),
        *("mpeg", "mpg", "mts", "mxf", "ogv", "qt", "tod", "ts", "vob", "webm", "wmv", "y4m"),
    )
)

Paths = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Input:
    id: str
    path: Path

    @property
    def is_features(self) -> bool:
        return self.path.suffix.lower() in FEATURE_SUFFIXES


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]


def expand(paths: Paths, suffixes: frozenset[str]) -> tuple[list[Input], list[str]]:
    """The files in or at `paths`, each once, and a message for each path that gave none."""
    found: dict[Path, Input] = {}
    problems: list[str] = []
    for path in as_paths(paths):
        if path.is_dir():
            files = [file for file in _walk(path, problems) if file.suffix.lower() in suffixes]
            if any(file.suffix.lower() != BARE_SUFFIX for file in files):
                # Beside videos or feature files, arrays are the user's other data.
                files = [file for file in files if file.suffix.lower() != BARE_SUFFIX]
            inputs = [Input(f.relative_to(path).with_suffix("").as_posix(), f) for f in files]
            if not inputs:
                kinds = "videos or feature files" if suffixes & FEATURE_SUFFIXES else "videos"
                problems.append(f"{path}: this folder holds no {kinds}.")
        elif path.is_file():
            inputs = [Input(path.stem, path)]
        else:
            inputs = []
            cause = "is not a regular file" if path.exists() else "no such file or folder"
            problems.append(f"{path}: {cause}.")
        for item in inputs:
            found.setdefault(item.path.absolute(), item)
    return list(found.values()), problems


def distinct_id(name: str, identity: str) -> str:
    """The id of a video whose own id another video has taken."""
    return f"{name}~{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"


def _walk(folder: Path, problems: list[str]) -> Iterator[Path]:
    """Files in a fixed order, without hidden ones such as the `._clip.mp4` that macOS leaves."""

    def report(error: OSError) -> None:
        problems.append(f"{error.filename}: cannot be read: {error.strerror}.")

    visited: set[Path] = set()
    for parent, folders, files in os.walk(folder, onerror=report, followlinks=True):
        if Path(parent).resolve() in visited:
            folders.clear()
            continue
        visited.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))
