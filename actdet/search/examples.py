"""Search by example: evidence from each step's similarity to the examples.

Each step gets a descriptor from which the scene, the local mean of the features, is subtracted.
Exemplar LDA then separates the examples' descriptors from those of their background.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from actdet.errors import ActdetError
from actdet.features.file import Features
from actdet.search.episodes import pool_within_episodes, sqrt_l2_normalise
from actdet.search.evidence import STEPS_AT_ONCE, Tracks
from actdet.support.arrays import Flags, Floats, Integers, Rows
from actdet.timeline import Segment, Span, VideoTimeline

SCENE_RADIUS = 300  # the scene is the mean over this many steps to either side
TRIMMED_SHARE = 2 / 3  # an example that fills more of its video has too little background
# Evenly spread samples of at most so many steps stand for an example, and for the background.
EXAMPLE_STEPS, BACKGROUND_STEPS, CODED_STEPS = 64, 1200, 4000
COUNTER_EXAMPLES = 50  # of a label: the coded steps without it that could be taken for it
NEAREST_SHARE = 0.5  # the weight of the nearest example, against that of the examples' mean
THRESHOLD_SHARE = 0.7  # of the network's own. Scores from a few examples are never high
SMOOTHING = 1.0  # steps
# The similarity, in standard deviations of the background, at which the log-odds are 0, and the
# log-odds for each further standard deviation.
EVEN_ODDS, SLOPE = 2.2, 4.0


class _Classifiers(NamedTuple):
    """A label's linear classifiers, one in each row."""

    examples: Floats  # the first is that of their mean
    counter_examples: Floats

    def similarity(self, descriptors: Floats) -> Floats:
        """A step loses as much as it is nearer to a counter-example than to any example."""
        scores = descriptors @ self.examples.T
        nearest = scores[:, 1:].max(axis=1)
        counter = (descriptors @ self.counter_examples.T).max(axis=1, initial=-np.inf)
        mean = (1 - NEAREST_SHARE) * scores[:, 0] + NEAREST_SHARE * nearest
        return mean - (counter - nearest).clip(0)


class ExampleEvidence:
    """Scores each step by its likeness to the segments of some labelled videos."""

    indifferent_to: frozenset[str] = frozenset()

    def __init__(self, videos: Sequence[tuple[Features, VideoTimeline]]) -> None:
        self.labels = list(dict.fromkeys(s.label for _, video in videos for s in video.segments))
        if not self.labels:
            raise ActdetError("--like: the labels have no segment to take as an example.")
        first = videos[0][0]
        self.recipe, self.reads = first.header.recipe, list(first.streams)
        self._widths = [rows.shape[1] for rows in first.streams.values()]
        self.width = sum(self._widths)
        self.name = f"likeness to examples in {self.recipe} features"
        self._means: dict[str, list[Floats]] = defaultdict(list)
        self._trimmed: list[tuple[str, Floats, Integers]] = []  # label, rows and steps
        self._background = self._coded = np.empty((0, 2 * self.width), np.float32)
        self._lacks = np.empty((0, len(self.labels)), bool)  # whether a coded step lacks a label
        for features, labelled in videos:
            self._add(features, labelled, 1 / len(videos))
        self._classifiers: list[_Classifiers] = []

    def _add(self, features: Features, labelled: VideoTimeline, share: float) -> None:
        rows, edges = features.joined[:], features.edges
        is_coded, examples = _within(labelled.observed, edges), []
        is_near = is_coded.copy()
        lacks = np.ones((len(rows), len(self.labels)), bool)
        for segment in labelled.segments:
            steps = _steps_of(segment, edges)
            # The descriptors of the steps beside an action still show some of it.
            showing = slice(max(steps[0] - LOOK_AHEAD, 0), steps[-1] + LOOK_AHEAD + 1)
            lacks[showing, self.labels.index(segment.label)] = False
            around = slice(max(steps[0] - SCENE_RADIUS, 0), steps[-1] + SCENE_RADIUS)
            if len(steps) > TRIMMED_SHARE * len(rows[around]):
                self._trimmed.append((segment.label, rows[around].copy(), steps - around.start))
            else:
                is_near[around] = True
                examples.append((segment.label, _sample(steps, EXAMPLE_STEPS)))
        near = _sample(np.flatnonzero(is_near), share * BACKGROUND_STEPS)
        coded = _sample(np.flatnonzero(is_coded), share * CODED_STEPS)
        needed = np.unique(np.concatenate([near, coded, *(steps for _, steps in examples)]))
        described = self._descriptors_at(rows, needed)
        for label, steps in examples:
            self._means[label].append(described[np.searchsorted(needed, steps)].mean(axis=0))
        self._background = np.vstack([self._background, described[np.searchsorted(needed, near)]])
        self._coded = np.vstack([self._coded, described[np.searchsorted(needed, coded)]])
        self._lacks = np.vstack([self._lacks, lacks[coded]])

    def tracks(self, rows: Rows, pace: int) -> Tracks:
        features = rows[:]
        if self._trimmed or not self._classifiers:
            self._classifiers = self._fitted(features)
        parts = (self._part(features, start) for start in range(0, len(features), STEPS_AT_ONCE))
        similarity = np.concatenate(
            [np.column_stack([label.similarity(x) for label in self._classifiers]) for x in parts]
        )
        # The tracks are not pooled within episodes: that would blur brief actions.
        _, episodes = pool_within_episodes(features, similarity[:, :0], pace)
        odds = SLOPE * (_smoothed(similarity, SMOOTHING) - EVEN_ODDS)
        return Tracks(odds, episodes, prefers_episodes=0)

    def _fitted(self, searched: Floats) -> list[_Classifiers]:
        """Each label's classifiers. A trimmed clip takes the searched scene and background."""
        means = {label: [*self._means[label]] for label in self.labels}
        background = self._background
        if self._trimmed:
            steps = _sample(np.arange(len(searched)), BACKGROUND_STEPS)
            background = np.vstack([background, self._descriptors_at(searched, steps)])
            scene = self._normalised(searched[steps]).mean(axis=0)
            for label, rows, at in self._trimmed:
                means[label].append(_descriptors(self._normalised(rows), scene)[at].mean(axis=0))
        lda, fitted = _Lda(background), []
        for of_label, lacks in zip(means.values(), self._lacks.T, strict=True):
            examples = lda.classifiers(np.array([np.mean(of_label, axis=0), *of_label]))
            others = self._coded[lacks]
            likeness = _Classifiers(examples, examples[:0]).similarity(others)
            hardest = np.argsort(-likeness)[:COUNTER_EXAMPLES]
            mistaken = others[hardest[likeness[hardest] > EVEN_ODDS - 1]]
            fitted.append(_Classifiers(examples, lda.classifiers(mistaken)))
        return fitted

    def _normalised(self, rows: Floats) -> Floats:
        streams = np.split(rows, np.cumsum(self._widths)[:-1], axis=1)
        return np.hstack([sqrt_l2_normalise(stream) for stream in streams])

    def _part(self, rows: Floats, start: int) -> Floats:
        """The descriptors of the `STEPS_AT_ONCE` steps from `start` on."""
        first = max(start - SCENE_RADIUS, 0)
        x = self._normalised(rows[first : start + STEPS_AT_ONCE + SCENE_RADIUS])
        return _descriptors(x, _local_mean(x))[start - first :][:STEPS_AT_ONCE]

    def _descriptors_at(self, rows: Floats, steps: Integers) -> Floats:
        """Only the parts of the video that hold one of the steps are computed."""
        parts, within = np.divmod(steps, STEPS_AT_ONCE)
        described = np.empty((len(steps), 2 * self.width), np.float32)
        for part in np.unique(parts):
            described[parts == part] = self._part(rows, part * STEPS_AT_ONCE)[within[parts == part]]
        return described


def _within(spans: Sequence[Span], edges: Floats) -> Flags:
    """Which steps have their middle in one of the spans, which are in order and do not overlap."""
    return np.searchsorted(np.ravel(spans), (edges[:-1] + edges[1:]) / 2, "right") % 2 == 1


def _steps_of(example: Segment, edges: Floats) -> Integers:
    """Those within the example or an instant's window, or else the nearest one."""
    if example.start >= edges[-1] or edges[-1] + 1 < example.end < np.inf:
        raise ActdetError(f"{example.place or '--like'}: the video ends at {edges[-1]:.1f} s.")
    window = example.widened()
    inside = np.flatnonzero(_within([(window.start, window.end)], edges))
    middle = (example.start + min(example.end, edges[-1])) / 2
    return inside if len(inside) else np.searchsorted(edges[1:-1], [middle])


def _sample(steps: Integers, most: float) -> Integers:
    return steps[:: max(int(np.ceil(len(steps) / most)), 1)]


RIDGE = 0.05  # regularisation, as a share of the background's total variance
# With fewer background steps, an example's similarity to itself is raised to at least this.
FEW_BACKGROUND_STEPS, MIN_SELF_SIMILARITY = 50, 5.0


class _Lda:
    """Exemplar LDA (Hariharan et al. 2012), scaled to unit variance on the background."""

    def __init__(self, background: Floats) -> None:
        gram = background @ background.T
        gram[np.diag_indices_from(gram)] += RIDGE * np.trace(gram) + 1e-6
        self._background, self._inverse = background, np.linalg.inv(gram)

    def classifiers(self, targets: Floats) -> Floats:
        background = self._background
        weights = targets - targets @ background.T @ self._inverse @ background
        # A still video has almost no variance, so without a floor any difference would score high.
        floor = 0.05 * np.linalg.norm(weights, axis=1) + 1e-9
        deviation = (background @ weights.T).std(axis=0)
        if len(background) < FEW_BACKGROUND_STEPS:  # the example itself then inflates it
            deviation = np.minimum(deviation, (targets * weights).sum(axis=1) / MIN_SELF_SIMILARITY)
        return weights / np.maximum(deviation, floor)[:, None]


LOOK_AHEAD = 3  # steps. What comes before and after tells sitting down from standing up
TREND_WEIGHT = 0.7


def _descriptors(x: Floats, scene: Floats) -> Floats:
    """Each step's difference from the scene, and its trend."""
    content = x - scene
    padded = np.pad(_smoothed(content, 1.5), [(LOOK_AHEAD, LOOK_AHEAD), (0, 0)], "edge")
    trend = padded[2 * LOOK_AHEAD :] - padded[: -2 * LOOK_AHEAD]
    descriptors = np.hstack([_smoothed(content, 1), TREND_WEIGHT * trend], dtype=np.float32)
    # The floor keeps the noise of a still picture from being scaled up to unit length.
    return descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True).clip(0.05)


def _local_mean(x: Floats) -> Floats:
    sums, steps = np.pad(x.cumsum(axis=0), [(1, 0), (0, 0)]), np.arange(len(x))
    first, stop = (steps - SCENE_RADIUS).clip(0), (steps + SCENE_RADIUS).clip(max=len(x))
    return (sums[stop] - sums[first]) / (stop - first).astype(x.dtype)[:, None]


def _smoothed(x: Floats, deviation: float) -> Floats:
    kernel = np.exp(-((np.arange(-4, 5) / deviation) ** 2) / 2)
    return cv2.filter2D(x, -1, (kernel / kernel.sum())[:, None], borderType=cv2.BORDER_REPLICATE)
