"""Caches results that are slow to compute. If the cache fails, they are computed again."""

import functools
import hashlib
import logging
import os
import threading
import zipfile
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from actdet.errors import ActdetError
from actdet.support.files import cache_folder, replacing

log = logging.getLogger(__name__)

Kept = TypeVar("Kept")
MOST_IN_MEMORY = 6
# Only one thread loads a network at a time. transformers fails if two threads import a model at
# once. It changes PyTorch's global settings while it loads one, and so does PyTorch's tracer.
LOADING = threading.RLock()
_kept: dict[int, dict[Hashable, Any]] = {}


def entry(kind: str, *key: object) -> Path:
    """`key` is all that the entry's content depends on."""
    return cache_folder() / kind / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.npz"


def code_in(*places: Path) -> str:
    """A part of a key, for results that depend on the code in these files and folders."""
    files = (x for place in places for x in ([place] if place.is_file() else place.rglob("*.py")))
    return hashlib.sha256(b"".join(sorted(file.read_bytes() for file in files))).hexdigest()


def load(path: Path) -> dict[str, np.ndarray] | None:
    """None if the entry is missing, or if any of it fails the archive's CRC-32."""
    # A damaged archive fails with errors of many unrelated classes.
    with suppress(Exception), zipfile.ZipFile(path) as archive:
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as entry:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(entry)
                if entry.read(1):  # only at its end is the CRC checked
                    return None
        return arrays
    return None


def stored(path: Path, compute: Callable[[], Any]) -> np.ndarray:
    """The entry's one array, which is computed and saved if it is missing."""
    if not (arrays := load(path)):
        save(path, **(arrays := {"value": np.asarray(compute())}))
    return next(iter(arrays.values()))


def in_memory(key: Hashable, build: Callable[[], Kept]) -> Kept:
    """Keeps the networks that were used last, for later calls in this process."""
    with LOADING:
        kept = _kept.setdefault(os.getpid(), {})  # a forked process lacks their threads
        kept[key] = kept.pop(key) if key in kept else build()
        if len(kept) > MOST_IN_MEMORY:
            del kept[next(iter(kept))]
        return kept[key]


def save(path: Path, **arrays: Any) -> None:
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)
    except ActdetError:
        _say_unwritable(cache_folder())


@functools.cache
def _say_unwritable(folder: Path) -> None:
    log.info("%s: cannot be written. To save time, set ACTDET_CACHE to a folder that can.", folder)
