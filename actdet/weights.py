"""Finds backbone weights: in $ACTDET_WEIGHTS, then in the cache, and only then by download."""

import errno
import hashlib
import http.client
import logging
import os
import threading
import tomllib
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from actdet.errors import ActdetError
from actdet.support import progress
from actdet.support.files import cache_folder, replacing, shipped, write_file
from actdet.support.state_dicts import load_state

log = logging.getLogger(__name__)

TIMEOUT_S = 30
MAX_DOWNLOAD_BYTES = 1 << 30
HUB_TENSORS = "model.safetensors"
HUB_FILES = [HUB_TENSORS, "config.json", "tokenizer.json", "tokenizer_config.json"]

_fetching = threading.Lock()  # the threads of several GPUs ask for the same weights at once


class MissingWeightsError(ActdetError):
    """A backbone's weights are not on this machine, and cannot be downloaded."""


@dataclass(frozen=True)
class Source:
    name: str
    about: str
    url: str
    licence: str
    checksum: str | None = None  # a git blob id, where one is published
    sha256: str = ""  # or else as many digits of the SHA-256 as are
    revision: str | None = None  # set for a Hugging Face model, which is a folder of files

    @property
    def repository(self) -> str:
        return urlsplit(self.url).path.strip("/")


def sources() -> dict[str, Source]:
    listing = tomllib.loads(shipped("sources.toml").read_text(encoding="utf-8"))
    return {name: Source(name, **fields) for name, fields in listing.items()}


def locate(source: Source) -> Path | None:
    """Where the weights lie on this machine, if they do. Never touches the network."""
    return _own(source) or _cached(source)


def fetch(source: Source) -> Path:
    """The weights, for loading. A download is checked, and repeated if it has been damaged."""
    if own := _own(source):
        return own
    with _fetching:
        found = _cached(source)
        damaged = _damaged_files(found, source) if found else []
        if found and not damaged:
            return found
        for path in damaged:
            log.warning("%s: is damaged, and is downloaded again.", path)
        return _download_from_hub(source, damaged) if source.revision else _download(source)


def identity(source: Source) -> str:
    """The checksum of the weights in use. A published one needs no reading: `fetch` checks it."""
    if own := _own(source):
        return blob_id(own / HUB_TENSORS if source.revision else own)
    return source.checksum or blob_id(fetch(source))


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
    header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False))
    return digest.hexdigest()


def _in_own_folder(source: Source) -> Path | None:
    folder = os.environ.get("ACTDET_WEIGHTS")
    return Path(folder).expanduser() / source.name if folder else None


def _own(source: Source) -> Path | None:
    own = _in_own_folder(source)
    return own if own and own.exists() else None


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
        # Where it can make links, the Hub's cache stores a small file under its blob id.
        files = [found / name for name in HUB_FILES]
        known = {path: name for path in files if len(name := path.resolve().name) == 40}
        known[found / HUB_TENSORS] = source.checksum or ""
    elif source.checksum:
        known = {found: source.checksum}
    elif _checksum_file(source).exists():
        known = {found: _checksum_file(source).read_text(encoding="ascii", errors="replace")}
    else:
        return [] if _is_as_published(found, source) else [found]
    return [path for path in known if _blob_id_once(path, path.stat().st_mtime_ns) != known[path]]


@cache
def _blob_id_once(path: Path, modified_ns: int) -> str:
    """A process reads a file once for this, although several parts of a model come from it."""
    return blob_id(path)


def _download(source: Source) -> Path:
    try:
        with replacing(_in_cache(source)) as scratch:
            with scratch.open("wb") as file:
                file.writelines(_chunks(source))
            if not _is_as_published(scratch, source):
                raise _missing(source, "what arrived has the wrong checksum")
            if not source.checksum:
                write_file(_checksum_file(source), blob_id(scratch))
    except MissingWeightsError:
        raise
    except ActdetError as error:
        raise _unwritable(source, cache_folder(), error.__cause__, "ACTDET_CACHE") from error
    return _in_cache(source)


def _is_as_published(path: Path, source: Source) -> bool:
    if source.checksum:
        return blob_id(path) == source.checksum
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(source.sha256)


def _chunks(source: Source) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(source.url, timeout=TIMEOUT_S) as response:
            log.info("Downloading %s from %s", source.name, source.url)
            received = 0
            with progress.bar(source.name, response.length) as report:
                while received <= MAX_DOWNLOAD_BYTES and (chunk := response.read(1 << 18)):
                    received += len(chunk)
                    report(received)
                    yield chunk
            # Some files have no checksum to show that they were cut short.
            if not source.checksum and (response.length or received > MAX_DOWNLOAD_BYTES):
                raise _missing(source, "the file did not arrive whole")
    except (OSError, http.client.HTTPException) as error:
        raise _missing(source, str(getattr(error, "reason", error))) from error


def _in_hub_cache(source: Source) -> Path | None:
    try:
        from huggingface_hub import try_to_load_from_cache
    except ImportError:
        return None
    found = [
        try_to_load_from_cache(source.repository, name, revision=source.revision)
        for name in HUB_FILES
    ]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def _download_from_hub(source: Source, damaged: list[Path]) -> Path:
    again = {path.name for path in damaged}
    try:
        with _hub_without_telemetry() as download:
            log.info("Downloading %s from %s", source.name, source.url)
            for name in HUB_FILES:
                path = download(
                    source.repository, name, revision=source.revision, force_download=name in again
                )
    # The hub's errors have no common base, and differ with its HTTP library.
    except Exception as error:
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            from huggingface_hub.constants import HF_HUB_CACHE

            raise _unwritable(source, Path(HF_HUB_CACHE), error, "HF_HUB_CACHE") from error
        raise _missing(source, str(error).strip().partition("\n")[0]) from error
    folder = Path(path).parent
    if wrong := _damaged_files(folder, source):
        for file in wrong:
            file.resolve().unlink(missing_ok=True)
            file.unlink(missing_ok=True)
        raise _missing(source, "what arrived has the wrong checksum")
    return folder


@contextmanager
def _hub_without_telemetry() -> Iterator[Callable[..., Any]]:
    """Yields the Hub's download function. A Python caller has its own settings back afterwards.

    The library reads its variables only at import. Xet is left out, because it reports on each
    transfer, from one session whose settings last as long as the process.
    """
    from unittest.mock import patch

    from huggingface_hub import constants, hf_hub_download

    with patch.multiple(constants, HF_HUB_DISABLE_TELEMETRY=True, HF_HUB_DISABLE_XET=True):
        yield hf_hub_download


def _unwritable(
    source: Source, cache: Path, error: BaseException | None, variable: str
) -> MissingWeightsError:
    return MissingWeightsError(
        f"{source.name}: cannot be saved in {cache}: {getattr(error, 'strerror', None) or error}. "
        f"Set {variable} to a folder that you can write to, or ACTDET_WEIGHTS to one that holds "
        "these weights."
    )


def _missing(source: Source, cause: str) -> MissingWeightsError:
    own = _in_own_folder(source)
    if own is not None:
        place = f"{own.parent} ($ACTDET_WEIGHTS)"
    elif source.revision:
        place = "a folder, and set ACTDET_WEIGHTS to that folder"
    else:
        place = f"{_in_cache(source).parent}, or in a folder that ACTDET_WEIGHTS names"
    return MissingWeightsError(
        f"{source.name}: these weights are not here and cannot be downloaded ({cause}). "
        f"Get them from {source.url} and put them in {place}."
    )
