"""Writes the files that a user names, without losing one that a person has worked on.

The cache holds a checksum of each file that actdet wrote. Any other file in the way is kept.
"""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from actdet.errors import ActdetError, Failures
from actdet.support.files import (
    cache_folder,
    checksum,
    encoded,
    free_numbered_name,
    keep_under_number,
    locked,
    replacing,
    unwritable,
)
from actdet.support.text import counted, listed

log = logging.getLogger(__name__)

Keep = Literal["always", "foreign", "never"]
Content = str | bytes | Callable[[Path], None]  # the last writes a large file at the path it gets


def check_writable(path: Path) -> None:
    """Fails if the file cannot be written: now, and not after hours of work."""
    if path.is_dir():
        raise ActdetError(f"{path}: cannot be written, as it is a folder. Choose another name.")
    try:
        nearest = next(folder for folder in path.resolve().parents if folder.exists())
        # On Windows, `tempfile` takes a refusal for a name that is taken, and tries 2 billion more.
        (probe := nearest / f".actdet-{uuid.uuid4().hex[:12]}.part").touch()
        probe.unlink()
    except OSError as error:
        raise unwritable(path, error) from error
    try:
        with suppress(FileNotFoundError):
            path.rename(path)  # which changes nothing, but fails on Windows if the file is open
    except OSError as error:
        raise ActdetError(
            f"{path}: cannot be written, as it is open in another program or is protected. "
            "Close it, or choose another name."
        ) from error


@contextmanager
def writing(path: Path, keep: Keep = "foreign") -> Iterator[Path]:
    """Yields a scratch path that becomes `path`. `keep` says if an earlier file gets a number."""
    with replacing(path) as scratch:
        yield scratch
        content = checksum(scratch)
        is_foreign = keep == "foreign" and _is_foreign(path, content)
        if is_foreign or (keep == "always" and path.exists()):
            kept = keep_under_number(path.resolve() if path.is_symlink() else path)
            why = ", since it may hold someone's work" * is_foreign
            log.info("Kept the earlier %s as %s%s", path, kept, why)
    _remember(path, content)


def write_output(path: Path, content: Content, keep: Keep = "foreign") -> None:
    with writing(path, keep) as scratch:
        _fill(scratch, content)


def write_shared(path: Path, files: Mapping[Path, Content]) -> None:
    """Writes the files of an output that other shards write too, and keeps what they wrote."""
    with locked(path):
        # All are kept or none, so that a list of classes gets the number of its results.
        are_there = all(_holds(file, content) for file, content in files.items())
        for file, content in files.items():
            write_output(file, content, "foreign" if are_there else "always")


def write_folder(
    asked: Path,
    folder: Path,
    files: Mapping[Path, Content],
    failures: Failures,
    spared: Container[Path],
    is_shard: bool,
) -> list[Path]:
    """Writes `out/<id>.eaf` for `out.eaf`, and returns the files that did not fail.

    Edited and left-over files move to `out.1/`, or they would be read as labels with the rest.
    Those that are `spared` stay. Shards share the folder, so a shard moves no left-over files.
    """
    present = [] if is_shard else sorted(folder.rglob(f"*{asked.suffix}"))
    others = [p for p in present if p not in files and p.resolve() not in spared and p.is_file()]
    part_of, moved = str(asked.resolve()), list[Path]()
    kept_in = cache(lambda: free_numbered_name(folder, suffix=""))

    def move_away(path: Path) -> None:
        (target := kept_in() / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
        moved.append(path)

    def write(path: Path) -> Path:
        check_writable(path)
        with replacing(path) as scratch:
            _fill(scratch, files[path])
            if _is_foreign(path, content := checksum(scratch)):
                move_away(path)
        _remember(path, content, part_of)
        return path

    try:
        for path in others:
            if _record(path).get("part_of") == part_of:
                move_away(path)
        written = list(failures.each(write, files))
    finally:
        if moved:
            log.warning(
                "Moved %s to %s, as left from an earlier run or changed since: %s.",
                *(counted(len(moved), "file"), kept_in(), listed(path.name for path in moved)),
            )
    log.info("Wrote %s in %s, one for each video", counted(len(written), "file"), folder)
    if unknown := [path.name for path in others if path.exists()]:
        log.warning("%s also holds files that are not from this run: %s.", folder, listed(unknown))
    return written


def _fill(scratch: Path, content: Content) -> None:
    if callable(content):
        content(scratch)
    else:
        scratch.write_bytes(encoded(content))


def _holds(path: Path, content: Content) -> bool:
    return not callable(content) and path.is_file() and path.read_bytes() == encoded(content)


def _remember(path: Path, content: str, part_of: str | None = None) -> None:
    """Records a file's checksum, and the name that was asked for if that stands for several."""
    # Without a record, the next run keeps this file too, which loses nothing.
    with suppress(OSError):
        _record_of(path).parent.mkdir(parents=True, exist_ok=True)
        _record_of(path).write_text(json.dumps({"checksum": content, "part_of": part_of}))


def is_as_written(path: Path) -> bool:
    """Whether actdet wrote this file, and nothing has changed it since."""
    return path.is_file() and checksum(path) == _record(path).get("checksum")


def _is_foreign(path: Path, new_content: str) -> bool:
    """Whether `path` holds a file that actdet did not write, or that was changed since."""
    if not path.is_file() or not path.stat().st_size:
        return False
    return checksum(path) not in (new_content, _record(path).get("checksum"))


def _record_of(path: Path) -> Path:
    return cache_folder() / "outputs" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]


def _record(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads(_record_of(path).read_text())
    return {}
