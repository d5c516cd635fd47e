"""Search by example: evidence from each step's similarity to the examples.

Each step gets a descriptor from which the scene, the local mean of the features, is subtracted.
Exemplar LDA then separates the examples' descriptors from those of their background.
"""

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

SCENE_RADIUS = 300  # the scene is the mean over this many steps to either side

_SPAN = re.compile(r"(.+)@([\d:.,]+)-([\d:.,]+)", re.DOTALL)


@dataclass(frozen=True)
class ExampleClip:
    """An example that the user gives with --like."""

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
        """The steps whose centres lie in the example, or else the nearest step."""
        edges = features.edges
        start, end = self.span or (0, edges[-1])
        if start >= edges[-1] or end > edges[-1] + 1:
            raise ActdetError(f"--like {self}: the video ends at {edges[-1]:.1f} s.")
        middles = (edges[:-1] + edges[1:]) / 2
        inside = np.flatnonzero((start <= middles) & (middles < end))
        return inside if len(inside) else np.argsort(np.abs(middles - (start + end) / 2))[:1]


TRIMMED_SHARE = 2 / 3  # an example that fills more of its video has too little background


@dataclass(frozen=True, eq=False)
class _Exemplar:
    """An example's features with those around it. `steps` indexes the example within `rows`."""

    rows: Floats
    steps: Integers
    video: str

    @property
    def is_trimmed(self) -> bool:
        return len(self.steps) > TRIMMED_SHARE * len(self.rows)


NEAREST_SHARE = 0.5  # the weight of the nearest example, against that of the examples' mean
SMOOTHING = 1.5  # steps
# The similarity, in standard deviations of the background, at which the log-odds are 0, and the
# log-odds for each further standard deviation.
EVEN_ODDS, SLOPE = 1.7, 4.0
STEPS_AT_ONCE = 4096


class ExampleEvidence:
    indifferent_to: frozenset[str] = frozenset()
    is_exclusive = False
    threshold_share = 0.5  # scores from a few examples are never high

    def __init__(self, examples: Sequence[tuple[ExampleClip, Features]]) -> None:
        first = examples[0][1]
        self.recipe = first.header.recipe
        self.width = first.joined.shape[1]
        self.name = f"likeness to examples in {self.recipe.backbone} features"
        unnamed = next((f"like {example}" for example, _ in examples if not example.name), "")
        self._exemplars: dict[str, list[_Exemplar]] = defaultdict(list)
        for example, features in examples:
            steps = example.steps_in(features)
            start = max(steps[0] - SCENE_RADIUS, 0)
            rows = features.joined[start : steps[-1] + SCENE_RADIUS].copy()
            exemplar = _Exemplar(
                rows, steps - start, f"{features.header.source.fingerprint} {start}"
            )
            self._exemplars[example.name or unnamed].append(exemplar)
        self.labels = list(self._exemplars)
        self._weights: dict[str, Floats] = {}

    def tracks(self, features: Floats, pace: int) -> Tracks:
        columns = np.empty((len(features), len(self.labels)), np.float32)
        for start in range(0, len(features), STEPS_AT_ONCE):
            first = max(start - SCENE_RADIUS, 0)
            rows = features[first : start + STEPS_AT_ONCE + SCENE_RADIUS]
            descriptors = _descriptors(rows)
            for index, label in enumerate(self.labels):
                similarity = self._similarity(label, rows, descriptors)[start - first :]
                columns[start : start + STEPS_AT_ONCE, index] = similarity[:STEPS_AT_ONCE]
        # The tracks are not pooled within episodes: that would blur brief actions.
        _, episodes = pool_within_episodes(features, columns[:, :0], pace)
        return Tracks(SLOPE * (_smoothed(columns, SMOOTHING) - EVEN_ODDS), episodes)

    def _similarity(self, label: str, rows: Floats, descriptors: Floats) -> Floats:
        exemplars = self._exemplars[label]
        if label not in self._weights or any(exemplar.is_trimmed for exemplar in exemplars):
            self._weights[label] = _discriminants(exemplars, rows, descriptors)
        scores = descriptors @ self._weights[label].T
        return (1 - NEAREST_SHARE) * scores[:, 0] + NEAREST_SHARE * scores[:, 1:].max(axis=1)


MAX_BACKGROUND_STEPS = 1200
RIDGE = 0.05  # regularisation, as a share of the background's total variance
# With fewer background steps, an example's similarity to itself is raised to at least this.
FEW_BACKGROUND_STEPS, MIN_SELF_SIMILARITY = 50, 4.0


def _discriminants(exemplars: list[_Exemplar], searched: Floats, descriptors: Floats) -> Floats:
    """Linear classifiers against the background: for the examples' mean, and then for each.

    This is exemplar LDA (Hariharan et al. 2012), scaled so that the background's scores have unit
    variance. A trimmed clip has no background of its own, and uses the video being searched.
    """
    means, backgrounds = [], {}
    for exemplar in exemplars:
        trimmed = exemplar.is_trimmed
        rows = _descriptors(
            exemplar.rows, sqrt_l2_normalise(searched).mean(axis=0) if trimmed else None
        )
        means.append(rows[exemplar.steps].mean(axis=0))
        backgrounds["" if trimmed else exemplar.video] = descriptors if trimmed else rows
    background = np.concatenate(list(backgrounds.values()))
    background = background[:: -(-len(background) // MAX_BACKGROUND_STEPS)]
    targets = np.array([np.mean(means, axis=0), *means])
    gram = background @ background.T
    gram[np.diag_indices_from(gram)] += RIDGE * np.trace(gram) + 1e-6
    weights = targets - np.linalg.solve(gram, background @ targets.T).T @ background
    # A still video has almost no variance, so without a floor any difference would score high.
    floor = 0.05 * np.linalg.norm(weights, axis=1) + 1e-9
    deviation = (background @ weights.T).std(axis=0)
    if len(background) < FEW_BACKGROUND_STEPS:  # the example itself then inflates it
        deviation = np.minimum(deviation, (targets * weights).sum(axis=1) / MIN_SELF_SIMILARITY)
    return weights / np.maximum(deviation, floor)[:, None]


LOOK_AHEAD = 3  # steps. What comes before and after tells sitting down from standing up
MOTION_WEIGHT, TREND_WEIGHT = 1.5, 0.7


def _descriptors(features: Floats, scene: Floats | None = None) -> Floats:
    """Each step's descriptor: its difference from the scene, its motion, and its trend."""
    x = sqrt_l2_normalise(features)
    content = x - (_local_mean(x) if scene is None else scene)
    diffs = np.abs(np.diff(x, axis=0)) if len(x) > 1 else np.zeros_like(x)
    diffs = np.pad(diffs, [(1, 1), (0, 0)], "edge")[: len(x) + 1]
    motion = _smoothed((diffs[:-1] + diffs[1:]) / 2, 1)
    padded = np.pad(_smoothed(content, 1.5), [(LOOK_AHEAD, LOOK_AHEAD), (0, 0)], "edge")
    trend = padded[2 * LOOK_AHEAD :] - padded[: -2 * LOOK_AHEAD]
    parts = (
        _smoothed(content, 1),
        MOTION_WEIGHT * (motion - _local_mean(motion)),
        TREND_WEIGHT * trend,
    )
    descriptors = np.hstack(parts, dtype=np.float32)
    # The floor keeps the noise of a still picture from being scaled up to unit length.
    return descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True).clip(0.05)


def _local_mean(x: Floats) -> Floats:
    sums, steps = np.pad(x.cumsum(axis=0), [(1, 0), (0, 0)]), np.arange(len(x))
    first, stop = (steps - SCENE_RADIUS).clip(0), (steps + SCENE_RADIUS).clip(max=len(x))
    return (sums[stop] - sums[first]) / (stop - first).astype(x.dtype)[:, None]


def _smoothed(x: Floats, deviation: float) -> Floats:
    kernel = np.exp(-((np.arange(-4, 5) / deviation) ** 2) / 2)
    return cv2.filter2D(x, -1, (kernel / kernel.sum())[:, None], borderType=cv2.BORDER_REPLICATE)
