"""Caches results that are slow to compute. If the cache fails, they are computed again."""

import functools
import hashlib
import logging
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from actdet.errors import ActdetError
from actdet.support.files import cache_folder, replacing

log = logging.getLogger(__name__)


def entry(kind: str, *key: object) -> Path:
    """`key` is all that the entry's content depends on."""
    return cache_folder() / kind / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npz"


@functools.cache
def code_in(*places: Path) -> str:
    """A part of a key, for results that depend on the code in these files and folders."""
    files = (x for place in places for x in ([place] if place.is_file() else place.rglob("*.py")))
    return hashlib.sha256(b"".join(sorted(file.read_bytes() for file in files))).hexdigest()


def load(path: Path) -> dict[str, np.ndarray] | None:
    """None if the entry is missing, or if any of it fails the archive's CRC-32."""
    # A damaged archive fails with errors of many unrelated classes.
    with suppress(Exception), path.open("rb") as file:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is not None:
                return None
        file.seek(0)
        with np.load(file) as arrays:
            return dict(arrays)
    return None


def save(path: Path, **arrays: Any) -> None:
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)
    except ActdetError:
        _say_unwritable(cache_folder())


@functools.cache
def _say_unwritable(folder: Path) -> None:
    log.info("%s: cannot be written. To save time, set ACTDET_CACHE to a folder that can.", folder)
