"""The steps of a video whose extraction is under way, saved in chunks so that it can resume."""

import hashlib
import json
import shutil
import time
import zipfile
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from actdet.features.clips import first_tick
from actdet.features.pooling import Background
from actdet.features.recipe import Sampling
from actdet.features.steps import Progress, Steps
from actdet.runtimes.devices import on_host
from actdet.support.arrays import Flags, Floats
from actdet.support.files import replacing
from actdet.support.spool import SpooledRows
from actdet.support.version import __version__
from actdet.video import ResumePoint

SAVE_EVERY_S, SAVE_EVERY_STEPS = 20.0, 2000
LEAD_S = 0.5  # the deinterlacer needs frames before the first that is used


def folder_for(features: Path, *work: object) -> Path:
    """`work` is all that the steps depend on."""
    key = hashlib.sha256(ascii(work).encode()).hexdigest()[:16]
    return features / f".actdet-{key}.unfinished"


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


class PartialFeatures(Progress):
    """One view's steps so far. A chunk is named by its first step. Two runs may write the same."""

    def __init__(self, folder: Path, sampling: Sampling, precision: str, view: int) -> None:
        """`view` is its number among those that are extracted together."""
        self._folder, self._suffix = folder, f".{view}.{precision}-{__version__}.chunk"
        self._sampling = sampling
        super().__init__()
        self.streams: dict[str, SpooledRows] = {}
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            while True:
                self._resume_after_next_chunk()
        self._unsaved: list[Mapping[str, Floats]] = []
        self._saved, self._saved_at = self.steps, time.monotonic()

    @property
    def skipped(self) -> Flags:
        return ~np.isin(np.arange(self.steps), self.computed)

    def add(self, steps: Steps, resume_points: list[ResumePoint]) -> None:
        is_due = time.monotonic() > self._saved_at + SAVE_EVERY_S
        # The newest step is never saved. It may be the last, and a resumed run needs a frame.
        if self._unsaved and (is_due or self.steps - self._saved >= SAVE_EVERY_STEPS):
            self._save(resume_points)
        self._unsaved.append(steps.streams)
        self._append(steps.streams)
        self.computed.append(self.steps)
        self.steps, self.backgrounds = self.steps + steps.length, steps.backgrounds

    def _append(self, streams: Mapping[str, Floats]) -> None:
        for name, rows in streams.items():
            if name not in self.streams:
                self.streams[name] = SpooledRows(rows.shape[1], rows.dtype, self._folder.parent)
            self.streams[name].append(rows)

    def _path(self, first_step: int) -> Path:
        return self._folder / f"{first_step}{self._suffix}"

    def _save(self, resume_points: list[ResumePoint]) -> None:
        latest = first_tick(self._sampling, self.steps) / self._sampling.rate - LEAD_S
        self.resume_point = next(
            (p for p in reversed(resume_points) if p.start < latest), self.resume_point
        )
        about = {
            "steps": self.steps,
            "computed": self.computed[bisect_left(self.computed, self._saved) :],
            "backgrounds": {name: x.steps for name, x in self.backgrounds.items()},
            "resume_point": self.resume_point and asdict(self.resume_point),
        }
        arrays: dict[str, Any] = {
            name: np.concatenate([streams[name] for streams in self._unsaved])
            for name in self._unsaved[0]
        }
        arrays |= {
            f"{name} background": on_host([x.vectors])[0] for name, x in self.backgrounds.items()
        }
        with replacing(self._path(self._saved)) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays, about=json.dumps(about))
        self._unsaved, self._saved, self._saved_at = [], self.steps, time.monotonic()

    def _resume_after_next_chunk(self) -> None:
        with self._path(self.steps).open("rb") as file, np.load(file) as archive:
            chunk = dict(archive)  # reading every array verifies its checksum
        about = json.loads(str(chunk.pop("about")))
        self.computed += about["computed"]
        self.backgrounds = {
            name: Background(chunk.pop(f"{name} background"), steps)
            for name, steps in about["backgrounds"].items()
        }
        self._append(chunk)
        self.steps = about["steps"]
        if point := about["resume_point"]:
            spans = {key: [tuple(span) for span in point[key]] for key in ("lost", "gaps")}
            self.resume_point = ResumePoint(**point | spans)
