"""Evidence from examples: how like them each step is, once the scene has been taken out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from actdet.errors import ActdetError, UsageError
from actdet.features.file import Features
from actdet.formats import fields
from actdet.search.episodes import pool_within_episodes, sqrt_l2_normalise
from actdet.search.evidence import Tracks
from actdet.support.arrays import Floats, Integers
from actdet.support.text import tidy
from actdet.timeline import Span

SCENE_REACH = 300  # steps to either side, whose mean is the scene
LOOK_AHEAD = 3  # steps. What comes before and after tells sitting down from standing up
MOTION_WEIGHT, TREND_WEIGHT = 1.5, 0.7
MOSTLY = 2 / 3  # an action that fills more of its video cannot be told from the scene by that video
BACKGROUND_ROWS = 1200
FEW_ROWS, OWN_LIKENESS = 50, 4.0  # with fewer, an example gets at least this likeness to itself
RIDGE = 0.05  # of the background's whole variance
NEAREST_SHARE = 0.5  # of the likeness is that to the nearest example, and the rest to their mean
SMOOTHING = 1.5  # steps
EVEN_ODDS, SLOPE = 1.7, 4.0  # in the background's standard deviations, and log-odds for each
STEPS_AT_ONCE = 4096

_SPAN = re.compile(r"(.+)@([\d:.,]+)-([\d:.,]+)", re.DOTALL)


@dataclass(frozen=True)
class ExampleClip:
    path: Path
    span: Span | None  # None: all of the video
    name: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """`[NAME=]VIDEO[@START-END]`. The name of a file that exists may hold `=` and `@` too."""
        span = None
        if not Path(text).exists() and (parts := _SPAN.fullmatch(text)):
            try:
                start, end = fields.span(
                    [fields.seconds(time, "a time") for time in parts.groups()[1:]]
                )
            except ValueError as error:
                raise UsageError(f"--like {text}: {error}.") from error
            text, span = parts[1], (start, end)
        splits = [
            ("", text),
            *((text[: m.start()], text[m.end() :]) for m in re.finditer("=", text)),
        ]
        for name, path in splits:
            if Path(path).is_file():
                return cls(Path(path), span, tidy(name) or None)
        raise UsageError(f"--like {text}: no such file. Write [NAME=]VIDEO@START-END.")

    def __str__(self) -> str:
        return self.path.stem + ("@{:g}-{:g}".format(*self.span) if self.span else "")

    def steps_in(self, features: Features) -> Integers:
        edges = features.edges
        start, end = self.span or (0, edges[-1])
        if start >= edges[-1] or end > edges[-1] + 1:
            raise ActdetError(f"--like {self}: the video ends at {edges[-1]:.1f} s.")
        middles = (edges[:-1] + edges[1:]) / 2
        inside = np.flatnonzero((start <= middles) & (middles < end))
        return inside if len(inside) else np.argsort(np.abs(middles - (start + end) / 2))[:1]


@dataclass(frozen=True, eq=False)
class _Shown:
    """An example's steps within what surrounds them."""

    rows: Floats
    steps: Integers
    video: str

    @property
    def fills_its_video(self) -> bool:
        return len(self.steps) > MOSTLY * len(self.rows)


class ExampleEvidence:
    indifferent_to: frozenset[str] = frozenset()
    is_exclusive = False
    threshold_share = 0.5  # a few examples never make it sure

    def __init__(self, examples: Sequence[tuple[ExampleClip, Features]]) -> None:
        first = examples[0][1]
        self.recipe = first.header.recipe
        self.width = first.joined.shape[1]
        self.name = f"likeness to examples in {self.recipe.backbone} features"
        unnamed = next((f"like {example}" for example, _ in examples if not example.name), "")
        self._shown: dict[str, list[_Shown]] = defaultdict(list)
        for example, features in examples:
            steps = example.steps_in(features)
            start = max(steps[0] - SCENE_REACH, 0)
            rows = features.joined[start : steps[-1] + SCENE_REACH].copy()
            shown = _Shown(rows, steps - start, f"{features.header.source.fingerprint} {start}")
            self._shown[example.name or unnamed].append(shown)
        self.labels = list(self._shown)
        self._fitted: dict[str, Floats] = {}

    def tracks(self, features: Floats, pace: int) -> Tracks:
        columns = np.empty((len(features), len(self.labels)), np.float32)
        for start in range(0, len(features), STEPS_AT_ONCE):
            first = max(start - SCENE_REACH, 0)
            rows = features[first : start + STEPS_AT_ONCE + SCENE_REACH]
            described = _described(rows)
            for index, label in enumerate(self.labels):
                likeness = self._likeness(label, rows, described)[start - first :]
                columns[start : start + STEPS_AT_ONCE, index] = likeness[:STEPS_AT_ONCE]
        # The mean over an episode would blur the brief actions that examples mostly show.
        _, episodes = pool_within_episodes(features, columns[:, :0], pace)
        return Tracks(SLOPE * (_smoothed(columns, SMOOTHING) - EVEN_ODDS), episodes)

    def _likeness(self, label: str, rows: Floats, described: Floats) -> Floats:
        shown = self._shown[label]
        if label not in self._fitted or any(example.fills_its_video for example in shown):
            self._fitted[label] = _discriminants(shown, rows, described)
        scores = described @ self._fitted[label].T
        return (1 - NEAREST_SHARE) * scores[:, 0] + NEAREST_SHARE * scores[:, 1:].max(axis=1)


def _discriminants(shown: list[_Shown], searched: Floats, described: Floats) -> Floats:
    """Directions that set the examples' mean, and then each, apart from their background.

    This is exemplar LDA (Hariharan et al. 2012). A trimmed clip has no background of its own, and
    borrows that of the video being searched.
    """
    means, backgrounds = [], {}
    for example in shown:
        trimmed = example.fills_its_video
        rows = _described(
            example.rows, sqrt_l2_normalise(searched).mean(axis=0) if trimmed else None
        )
        means.append(rows[example.steps].mean(axis=0))
        backgrounds["" if trimmed else example.video] = described if trimmed else rows
    background = np.concatenate(list(backgrounds.values()))
    background = background[:: -(-len(background) // BACKGROUND_ROWS)]
    targets = np.array([np.mean(means, axis=0), *means])
    gram = background @ background.T
    gram[np.diag_indices_from(gram)] += RIDGE * np.trace(gram) + 1e-6
    weights = targets - np.linalg.solve(gram, background @ targets.T).T @ background
    # In a still video, all is alike, and the least difference would seem vast.
    least = 0.05 * np.linalg.norm(weights, axis=1) + 1e-9
    spread = (background @ weights.T).std(axis=0)
    if len(background) < FEW_ROWS:  # the example is then much of its own background
        spread = np.minimum(spread, (targets * weights).sum(axis=1) / OWN_LIKENESS)
    return weights / np.maximum(spread, least)[:, None]


def _described(features: Floats, scene: Floats | None = None) -> Floats:
    """For each step: how it differs from the scene, how fast it changes, and where it is going."""
    x = sqrt_l2_normalise(features)
    content = x - (_local_mean(x) if scene is None else scene)
    moves = np.abs(np.diff(x, axis=0)) if len(x) > 1 else np.zeros_like(x)
    moves = np.pad(moves, [(1, 1), (0, 0)], "edge")[: len(x) + 1]
    motion = _smoothed((moves[:-1] + moves[1:]) / 2, 1)
    padded = np.pad(_smoothed(content, 1.5), [(LOOK_AHEAD, LOOK_AHEAD), (0, 0)], "edge")
    trend = padded[2 * LOOK_AHEAD :] - padded[: -2 * LOOK_AHEAD]
    parts = (
        _smoothed(content, 1),
        MOTION_WEIGHT * (motion - _local_mean(motion)),
        TREND_WEIGHT * trend,
    )
    described = np.hstack(parts, dtype=np.float32)
    # The floor keeps the noise of a still picture from being blown up into a direction.
    return described / np.linalg.norm(described, axis=1, keepdims=True).clip(0.05)


def _local_mean(x: Floats) -> Floats:
    sums, steps = np.pad(x.cumsum(axis=0), [(1, 0), (0, 0)]), np.arange(len(x))
    first, stop = (steps - SCENE_REACH).clip(0), (steps + SCENE_REACH).clip(max=len(x))
    return (sums[stop] - sums[first]) / (stop - first).astype(x.dtype)[:, None]


def _smoothed(x: Floats, deviation: float) -> Floats:
    kernel = np.exp(-((np.arange(-4, 5) / deviation) ** 2) / 2)
    return cv2.filter2D(x, -1, (kernel / kernel.sum())[:, None], borderType=cv2.BORDER_REPLICATE)
