"""The steps of a video whose extraction is under way, saved in chunks so that it can resume."""

import hashlib
import json
import shutil
import time
import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from actdet.features.recipe import Recipe
from actdet.support.arrays import Floats
from actdet.support.files import replacing
from actdet.support.version import __version__
from actdet.video import ResumePoint

SAVE_EVERY_S = 20.0
LEAD_S = 0.5  # the deinterlacer needs frames before the first that is used


def folder_for(features: Path, video: str, recipe: Recipe) -> Path:
    """`video` is any text that identifies the video's content and rate."""
    key = hashlib.sha256(f"{video} {recipe}".encode()).hexdigest()[:16]
    return features / f".actdet-{key}.unfinished"


def discard(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


class PartialFeatures:
    """A chunk is named by its first step. Two processes may write the same chunks."""

    def __init__(self, folder: Path, recipe: Recipe, precision: str) -> None:
        self._folder, self._suffix = folder, f".{precision}-{__version__}.chunk"
        self._step_s = recipe.stride / recipe.rate
        self.steps: list[Floats] = []  # each holds the outputs of all backbones
        self.resume_point: ResumePoint | None = None
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            while True:
                self._load_next()
        self._saved, self._saved_at = len(self.steps), time.monotonic()

    def add(self, step: Floats, count: int, resume_points: list[ResumePoint]) -> None:
        # The newest step is never saved. It may be the last, and a resumed run needs a frame.
        if len(self.steps) > self._saved and time.monotonic() > self._saved_at + SAVE_EVERY_S:
            self._save(resume_points)
        self.steps += [step] * count

    def _path(self, first_step: int) -> Path:
        return self._folder / f"{first_step}{self._suffix}"

    def _save(self, resume_points: list[ResumePoint]) -> None:
        latest = len(self.steps) * self._step_s - LEAD_S
        self.resume_point = next(
            (p for p in reversed(resume_points) if p.start < latest), self.resume_point
        )
        about = json.dumps(self.resume_point and asdict(self.resume_point))
        with replacing(self._path(self._saved)) as scratch, scratch.open("wb") as file:
            np.savez(file, steps=np.array(self.steps[self._saved :]), resume_point=about)
        self._saved, self._saved_at = len(self.steps), time.monotonic()

    def _load_next(self) -> None:
        with self._path(len(self.steps)).open("rb") as file, np.load(file) as chunk:
            steps, about = chunk["steps"], json.loads(str(chunk["resume_point"]))
        self.steps += list(steps)
        if about:
            spans = {key: [tuple(span) for span in about[key]] for key in ("lost", "gaps")}
            self.resume_point = ResumePoint(**about | spans)
