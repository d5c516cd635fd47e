"""Finds backbone weights: in $ACTDET_WEIGHTS, then in the cache, and only then by download."""

import errno
import hashlib
import io
import logging
import os
import re
import threading
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from actdet.errors import ActdetError
from actdet.support.cache import entry, stored
from actdet.support.files import cache_folder, checksum, replacing, shipped, write_file
from actdet.support.state_dicts import load_state

log = logging.getLogger(__name__)

MAX_DOWNLOAD_BYTES = 1 << 30
# A Hugging Face model has one of these: its weights, or the index of their shards.
HUB_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
HUB_SUFFIXES = (".json", ".safetensors", ".txt", ".model")  # never code or pickles

_fetching = threading.Lock()  # the threads of several GPUs ask for the same weights at once


class MissingWeightsError(ActdetError):
    """A backbone's weights are not on this machine, and cannot be downloaded."""


@dataclass(frozen=True)
class Source:
    """Where a network's weights are published, and how to check them."""

    name: str
    about: str
    url: str
    licence: str
    checksum: str | None = None  # a git blob id, where one is published
    sha256: str = ""  # otherwise the published digits of the SHA-256
    revision: str | None = None  # set for a Hugging Face model, which is a folder of files
    files: Sequence[str] = ()  # which of those files to download. By default, the Hub is asked

    @property
    def repository(self) -> str:
        return urlsplit(self.url).path.strip("/")


def hugging_face(repository: str, revision: str = "main", licence: str = "") -> Source:
    """The model `owner/name` on the Hugging Face Hub. A local copy is $ACTDET_WEIGHTS/name."""
    name, url = repository.rpartition("/")[2], f"https://huggingface.co/{repository}"
    return Source(name, repository, url, licence, revision=revision)


def sources() -> dict[str, Source]:
    listing = tomllib.loads(shipped("sources.toml").read_text(encoding="utf-8"))
    return {name: Source(name, **fields) for name, fields in listing.items()}


def locate(source: Source) -> Path | None:
    """Returns the path of the weights on this machine, or None. It never uses the network."""
    return own_copy(source) or _cached(source)


def fetch(source: Source) -> Path:
    """The weights, for loading. A download is checked, and repeated if it has been damaged."""
    if copy := own_copy(source):
        return copy
    with _fetching:
        found = _cached(source)
        damaged = _damaged_files(found, source) if found else []
        if found and not damaged:
            return found
        for path in damaged:
            log.warning("%s: is damaged, and is downloaded again.", path)
        log.info("Downloading %s from %s", source.name, source.url)
        with _downloading(source):
            return _download_from_hub(source, damaged) if source.revision else _download(source)


def identity(source: Source) -> str:
    """The checksum of the weights in use. A published one needs no reading: `fetch` checks it."""
    if source.checksum and not own_copy(source):
        return source.checksum
    path = fetch(source)
    if not source.revision:
        return blob_id(path)
    ids = [blob_id(shard) for shard in sorted(path.glob("*.safetensors"))]
    if not ids:
        raise ActdetError(f"{path}: has no .safetensors file. Get the model from {source.url}")
    return ids[0] if len(ids) == 1 else hashlib.sha256("".join(ids).encode()).hexdigest()


@contextmanager
def state_of(source: Source, network: str) -> Iterator[dict[str, Any]]:
    """A PyTorch file's state dict. If the block fails to load it, the error names the file."""
    path = fetch(source)
    try:
        yield load_state(path)
    except (ValueError, KeyError, RuntimeError) as error:
        raise ActdetError(
            f"{path}: is damaged, or is not a state dict of {network}. Replace it with {source.url}"
        ) from error


def blob_id(path: Path) -> str:
    """The file's git blob id, which is the checksum that a git host publishes."""
    status = path.stat()

    def hashed() -> str:
        header = f"blob {status.st_size}\0".encode()
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False))
        return digest.hexdigest()

    # A file that has only just changed could change again within the same timestamp.
    if time.time() - status.st_ctime <= 2:
        return hashed()
    version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return str(stored(entry("checksums", path.resolve(), version), hashed))


def _in_own_folder(source: Source) -> Path | None:
    folder = os.environ.get("ACTDET_WEIGHTS")
    return Path(folder).expanduser() / source.name if folder else None


def own_copy(source: Source) -> Path | None:
    """The user's copy in $ACTDET_WEIGHTS, if there is one. It is used without a check."""
    path = _in_own_folder(source)
    return path if path and path.exists() else None


def _in_cache(source: Source) -> Path:
    return cache_folder() / "weights" / source.name


def _cached(source: Source) -> Path | None:
    if source.revision:
        return _in_hub_cache(source)
    return _in_cache(source) if _in_cache(source).exists() else None


def _checksum_file(source: Source) -> Path:
    """Holds the blob id that a download had when it arrived, where none is published."""
    return _in_cache(source).with_name(f"{source.name}.checksum")


def _damaged_files(found: Path, source: Source) -> list[Path]:
    if source.revision:
        # Where it can, the Hub's cache links each file to its blob id or its SHA-256. That may be
        # a link in turn, to a name of another kind.
        links = [p for p in sorted(found.iterdir()) if p.suffix in HUB_SUFFIXES and p.is_symlink()]
        known = {
            path: name
            for path in links
            if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name := path.readlink().name)
        }
        if source.checksum:
            known[found / HUB_WEIGHTS[0]] = source.checksum
    elif source.checksum:
        known = {found: source.checksum}
    elif _checksum_file(source).exists():
        known = {found: _checksum_file(source).read_text(encoding="ascii", errors="replace")}
    else:
        return [] if _is_as_published(found, source) else [found]
    return [path for path in known if not _has_checksum(path, known[path], path.stat().st_mtime_ns)]


@cache
def _has_checksum(path: Path, expected: str, modified_ns: int) -> bool:
    """Cached, because several parts of a model may be loaded from one file."""
    return expected == (checksum(path) if len(expected) == 64 else blob_id(path))


@contextmanager
def _downloading(source: Source) -> Iterator[None]:
    """Keeps the Hub's library from reporting on the block, and explains the block's errors."""
    from unittest.mock import patch

    from huggingface_hub import constants

    try:
        # The library reads its variables only at import. Xet is left out, because it reports on
        # each transfer, from one session whose settings last as long as the process.
        with patch.multiple(constants, HF_HUB_DISABLE_TELEMETRY=True, HF_HUB_DISABLE_XET=True):
            yield
    # Its errors have no common base, and differ with its HTTP library.
    except Exception as error:
        cause = error.__cause__ if isinstance(error, ActdetError) else error
        if not (isinstance(cause, OSError) and (cause.filename or cause.errno == errno.ENOSPC)):
            raise _missing(source, str(cause).strip().partition("\n")[0]) from error
        folder = constants.HF_HUB_CACHE if source.revision else cache_folder()
        raise MissingWeightsError(
            f"{source.name}: cannot be saved in {folder}: {cause.strerror}. Set "
            f"{'HF_HUB_CACHE' if source.revision else 'ACTDET_CACHE'} to a folder that you can "
            "write to, or ACTDET_WEIGHTS to one that holds these weights."
        ) from error


class _LimitedFile(io.BufferedWriter):
    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > MAX_DOWNLOAD_BYTES:
            raise ValueError("the file is too large to be these weights")
        return super().write(chunk)


def _download(source: Source) -> Path:
    """The Hub's client retries and resumes, and needs no certificates from Python's installer."""
    from huggingface_hub.file_download import http_get

    with replacing(_in_cache(source)) as scratch:
        with _LimitedFile(io.FileIO(scratch, "w")) as file:
            http_get(source.url, file, displayed_filename=source.name)
        if not _is_as_published(scratch, source):
            raise ValueError("what arrived has the wrong checksum")
        if not source.checksum:
            write_file(_checksum_file(source), blob_id(scratch))
    return _in_cache(source)


def _is_as_published(path: Path, source: Source) -> bool:
    if source.checksum:
        return blob_id(path) == source.checksum
    return checksum(path).startswith(source.sha256)


def _in_hub_cache(source: Source) -> Path | None:
    """By the cache's documented layout. The library's own lookup takes long to import."""
    from huggingface_hub import constants

    model = Path(constants.HF_HUB_CACHE, "--".join(["models", *source.repository.split("/")]))
    branch = model / "refs" / str(source.revision)
    folder = (
        model
        / "snapshots"
        / (branch.read_text("ascii") if branch.is_file() else str(source.revision))
    )
    is_whole = all((folder / name).exists() for name in ["config.json", *source.files])
    return folder if is_whole and any((folder / name).exists() for name in HUB_WEIGHTS) else None


def _download_from_hub(source: Source, damaged: list[Path]) -> Path:
    from huggingface_hub.errors import HfHubHTTPError

    try:
        folder = _hub_folder(source, damaged, token=False)
    except HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.UNAUTHORIZED:
            raise
        folder = _hub_folder(source, damaged, token=None)  # which is the user's, if there is one
    if wrong := _damaged_files(folder, source):
        for file in wrong:
            file.resolve().unlink(missing_ok=True)
            file.unlink(missing_ok=True)
        raise ValueError("what arrived has the wrong checksum")
    return folder


def _hub_folder(source: Source, damaged: list[Path], token: bool | None) -> Path:
    import huggingface_hub as hub

    model: dict[str, Any] = {"revision": source.revision, "token": token}
    names = source.files or hub.HfApi().list_repo_files(source.repository, **model)
    if not set(names) & set(HUB_WEIGHTS):
        raise ValueError(f"the model has no {HUB_WEIGHTS[0]}")
    names = [name for name in names if name.endswith(HUB_SUFFIXES) and "/" not in name]
    again = {path.name for path in damaged}
    # The weights come last, so that an interrupted download never looks complete.
    for name in sorted(names, key=HUB_WEIGHTS.__contains__):
        path = hub.hf_hub_download(source.repository, name, force_download=name in again, **model)
    return Path(path).parent


def _missing(source: Source, cause: str) -> MissingWeightsError:
    if path := _in_own_folder(source):
        place = f"{path.parent} ($ACTDET_WEIGHTS)"
    elif source.revision:
        place = "a folder, and set ACTDET_WEIGHTS to that folder"
    else:
        place = f"{_in_cache(source).parent}, or in a folder that ACTDET_WEIGHTS names"
    return MissingWeightsError(
        f"{source.name}: these weights are not here and cannot be downloaded ({cause}). "
        f"Get them from {source.url} and put them in {place}."
    )
