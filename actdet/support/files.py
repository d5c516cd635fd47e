"""Where files live, how they are identified, and how they are written: whole or not at all."""

import hashlib
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PureWindowsPath

import platformdirs

from actdet.errors import ActdetError, InputError, UsageError
from actdet.support.images import numbered_images

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 1 << 30
LEASE_S = 40
_ENDING = re.compile(
    r"(?:\.labelstudio|\.charades|\.classes|\.ethogram|\.tracks|\.paths)?\.[^.]*$|$"
)

BLOCK, SAMPLES, SAMPLED_IMAGES = 1 << 16, 64, 16


class NameTakenError(ActdetError):
    pass


def cache_folder() -> Path:
    return Path(os.environ.get("ACTDET_CACHE") or platformdirs.user_cache_path("actdet"))


def shipped(name: str) -> Path:
    """A file of `weights/`, which a wheel holds inside the package and a checkout beside it."""
    package = Path(__file__).parents[1]
    in_wheel = package / "shipped"
    return (in_wheel if in_wheel.is_dir() else package.parent / "weights") / name


@contextmanager
def replacing(path: Path, is_new: bool = False) -> Iterator[Path]:
    """Yields a scratch path, which becomes `path` only if the block succeeds.

    If the file `is_new`, but another machine has made it meanwhile, `NameTakenError` is raised.
    """
    path = path.resolve()
    scratch = _scratch_beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if not (is_new and _claim(scratch, path)):
                scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder, which becomes `path` only if the block succeeds."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path}: exists already. Name a new or an empty folder.")
    scratch = _scratch_beside(path.resolve())
    try:
        scratch.mkdir(parents=True)
        yield scratch
        if path.exists():
            path.rmdir()
        scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".actdet-{uuid.uuid4().hex[:12]}.part")


def _claim(scratch: Path, path: Path) -> bool:
    """Creates `path` only if it does not exist. Returns False where hard links are unsupported."""
    try:
        path.hardlink_to(scratch)
    except FileExistsError as error:
        raise NameTakenError(f"{path}: another process has just written this file.") from error
    except OSError:
        return False
    return True


def encoded(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(encoded(content))


def portable_path(path: PathLike, folder: Path) -> str:
    """How a file in `folder` names `path`, so that it can be shared without the user's name.

    The path is relative, or starts with `~` if a relative one would name the home folder.
    """
    target, start, home = Path(path), folder.resolve(), Path(os.path.expanduser("~")).resolve()  # noqa: PTH111
    if not target.is_absolute():
        return str(path)
    if home.name and target.is_relative_to(home) and not start.is_relative_to(home):
        return f"~/{target.relative_to(home).as_posix()}"
    if target.anchor != start.anchor:  # on another drive
        return target.as_posix()
    return Path(os.path.relpath(target, start)).as_posix()


def from_portable(path: str, folder: Path) -> str:
    """The reverse of `portable_path`. Another system's absolute path stays as it is."""
    if PureWindowsPath(path).anchor:
        return path
    expanded = os.path.expanduser(path) if path.startswith("~/") else path  # noqa: PTH111
    return os.path.normpath(folder.resolve() / expanded)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: is over the limit of 1 GiB. Split it into several files.")
        if not path.is_file():
            raise InputError(f"{path}: is not a regular file.")
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))  # UTF-8, or UTF-16 by its mark
        return path.read_text(encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')."
        ) from error
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    cause = "no such file" if isinstance(error, FileNotFoundError) else error.strerror or error
    return InputError(f"{path}: cannot be read: {cause}.")


def unwritable(path: Path, error: OSError) -> ActdetError:
    return ActdetError(f"{path}: cannot be written: {error.strerror or error}.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other actdet processes, on any machine, from changing `path` during the block.

    Network file systems may refuse the system's locks or apply them to one machine only. So this
    is a hidden file beside `path`, which is taken over if its holder has stopped renewing it.
    """
    from filelock import SoftFileLease

    target = path.resolve()
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]
    lease = SoftFileLease(target.with_name(f".actdet-{name}.lock"), lease_duration=LEASE_S)
    with ExitStack() as stack:
        try:
            stack.enter_context(lease)
        except OSError as error:
            raise unwritable(path, error) from error
        yield


def keep_under_number(path: Path) -> Path:
    """Renames `preds.json` to `preds.1.json`, or to the next number that is free."""
    return path.rename(free_numbered_name(path, _ENDING.findall(path.name)[0]))


def free_numbered_name(path: Path, suffix: str) -> Path:
    stem = path.name.removesuffix(suffix)
    names = (path.with_name(f"{stem}.{number}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def refuse_to_replace(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    existing = {identity(output): output for output in outputs if output.exists()}
    for source in inputs if existing else ():
        if source.exists() and (output := existing.get(identity(source))):
            raise UsageError(f"{output}: is an input of this run. Choose another output name.")


def files_in(path: Path) -> list[Path]:
    """The file itself, or the images of a folder that is one video."""
    return list(numbered_images(path).values()) if path.is_dir() else [path]


def modified_ns(path: Path) -> int:
    try:
        return max(file.stat().st_mtime_ns for file in files_in(path))
    except OSError as error:
        raise unreadable(path, error) from error


def fingerprint(path: Path) -> str:
    """Identifies a file by its size and content: all of it up to 4 MB, else 64 samples.

    A folder of images is identified by their numbers, and by a few of them.
    """
    try:
        if path.is_dir():
            numbers, files = zip(*numbered_images(path).items(), strict=True)
            sampled = map(fingerprint, files[:: len(files) // SAMPLED_IMAGES + 1])
            return hashlib.sha256(ascii([numbers, *sampled]).encode()).hexdigest()[:32]
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for index in range(SAMPLES):
                file.seek(max(index * BLOCK, (size - BLOCK) * index // (SAMPLES - 1)))
                digest.update(file.read(BLOCK))
    except OSError as error:
        raise unreadable(path, error) from error
    return digest.hexdigest()[:32]


def checksum(path: Path) -> str:
    """The SHA-256 of all of the file, or of all of a folder's images."""
    digest = hashlib.sha256()
    try:
        for part in files_in(path):
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise unreadable(path, error) from error
    return digest.hexdigest()


def fingerprint_if_readable(path: Path) -> str | None:
    try:
        return fingerprint(path) if path.is_file() or path.is_dir() else None
    except (InputError, OSError, ValueError):  # the latter for names that no file could have
        return None
