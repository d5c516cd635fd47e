"""Checkpoints in the cache, from which the same command resumes an interrupted training."""

import hashlib
import io
import logging
import shutil
import time
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from actdet.errors import ActdetError
from actdet.support.files import cache_folder, write_file
from actdet.support.version import __version__
from actdet.training.dataset import LabelledSpan

log = logging.getLogger(__name__)

INTERVAL_S = 15.0
MAX_SHARE_OF_TIME = 0.02  # saving may take at most this share of the training time
ABANDONED_AFTER_S = 30 * 24 * 3600


class Checkpoint:
    """The file that holds one network's training state."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._due = time.monotonic() + INTERVAL_S

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def load(self) -> dict[str, Any] | None:
        try:
            with zipfile.ZipFile(self._path) as archive:  # torch.load skips the checksums
                if archive.testzip():
                    return None
            return torch.load(self._path, map_location="cpu", weights_only=True)
        # A missing or damaged checkpoint means starting again. Damage raises many kinds of error.
        except Exception:
            return None

    def save(self, state: dict[str, Any]) -> None:
        started = time.monotonic()
        content = io.BytesIO()
        torch.save(state, content)
        # Training goes on if the cache is full or read-only. It just cannot be resumed.
        with suppress(ActdetError):
            write_file(self._path, content.getvalue())
        now = time.monotonic()
        self._due = now + max(INTERVAL_S, (now - started) / MAX_SHARE_OF_TIME)


class Checkpoints:
    """A training's folder of checkpoints."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def of(cls, request: Any, footage: Iterable[LabelledSpan]) -> "Checkpoints":
        """Finds the folder, by a hash of all that determines the result, data included.

        Abandoned folders of other trainings are removed.
        """
        digest = hashlib.sha256(ascii([__version__, torch.__version__, request]).encode())
        for span in footage:
            about = span.video, span.view, span.group, span.segments, span.proposals
            digest.update(ascii(about).encode())
            mirrored = span.mirrored or {}
            for rows in (span.edges, *span.streams.values(), *mirrored.values()):
                digest.update(np.ascontiguousarray(rows).data)
        folder = cache_folder() / "training" / digest.hexdigest()[:32]
        if folder.exists():
            log.info("Resuming the training that was interrupted.")
        for other in folder.parent.glob("*"):
            with suppress(OSError):  # another training may just have finished
                if other != folder and time.time() - other.stat().st_mtime > ABANDONED_AFTER_S:
                    shutil.rmtree(other)
        return cls(folder)

    def within(self, name: str) -> "Checkpoints":
        return Checkpoints(self._folder / name)

    def named(self, name: str) -> Checkpoint:
        return Checkpoint(self._folder / f"{name}.pt")

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
