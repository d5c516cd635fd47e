"""Change-point detection: splits a video into episodes, within which the features stay similar.

It uses no labels. A product partition model (Barry and Hartigan 1992) weights every possible
segmentation by how well its episodes' means explain the features. The result is a probability for
each change point and each episode, and not one hard segmentation.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from actdet.support.arrays import Floats, Integers, Rows, expanded_ranges
from actdet.support.concurrency import on_all_cores

CANDIDATE_PROBABILITY = 0.1  # an episode that is more probable is a candidate segment
OWN_WEIGHT = 0.1  # of a span that is snapped, against 1 for a certain episode that equals it


@dataclass(frozen=True)
class Episodes:
    change_points: Floats  # steps + 1: the probability that an episode begins at each edge
    spans: Floats  # all possible episodes, sorted by their starts
    probabilities: Floats  # of each of those

    def upsampled(self, times: int) -> "Episodes":
        """The same episodes, after each step has been split into `times` steps."""
        change_points = np.zeros(times * (len(self.change_points) - 1) + 1)
        change_points[::times] = self.change_points
        return Episodes(change_points, times * self.spans, self.probabilities)

    def means_of(self, values: Floats) -> Floats:
        """For each step, the expected mean of `values` (steps × columns) in its episode.

        Episodes that are unlikely or very long are not listed. For those, a step keeps its value.
        """
        sums = np.pad(np.column_stack([values, np.ones(len(values))]).cumsum(0), [(1, 0), (0, 0)])
        starts, ends = self.spans.astype(int).T
        means = (sums[ends] - sums[starts]) * (self.probabilities / (ends - starts))[:, None]
        changes = np.zeros_like(sums)
        np.add.at(changes, starts, means)
        np.subtract.at(changes, ends, means)
        totals = changes.cumsum(axis=0)[:-1]
        return totals[:, :-1] + (1 - totals[:, -1:]) * values

    def match_probability(self, spans: Floats) -> Floats:
        """The probability that each span is one whole episode. A near match counts in part."""
        i, j, iou = self._overlapping(spans)
        credit = ((iou - 0.4) / 0.5).clip(0, 1) * self.probabilities[j]
        return np.bincount(i, credit, len(spans)).clip(0, 1)

    def snapped(self, spans: Floats) -> Floats:
        """Each span, moved towards the episodes that it mostly overlaps."""
        i, j, iou = self._overlapping(spans)
        weights = (2 * iou - 1).clip(0) * self.probabilities[j]
        totals = OWN_WEIGHT * spans
        np.add.at(totals, i, weights[:, None] * self.spans[j])
        return totals / (OWN_WEIGHT + np.bincount(i, weights, len(spans)))[:, None]

    def as_candidates(self, spans: Floats, scores: Floats) -> tuple[Floats, Integers, Floats]:
        """Scores each likely episode by the maximum, over `spans`, of score times IoU².

        Returns the episodes that get a score, the index of the span that gives it, and the score.
        """
        i, j, iou = self._overlapping(spans)
        support = iou.clip(0) ** 2 * scores[i] * (self.probabilities[j] > CANDIDATE_PROBABILITY)
        best_first = np.argsort(-support, kind="stable")[: np.count_nonzero(support)]
        chosen, firsts = np.unique(j[best_first], return_index=True)
        return self.spans[chosen], i[best_first[firsts]], support[best_first[firsts]]

    def _overlapping(self, spans: Floats) -> tuple[Integers, Integers, Floats]:
        """The pairs of span i and episode j whose IoU can be over 0.4, as (i, j, IoU)."""
        starts, ends = spans.T
        first, stop = np.searchsorted(self.spans[:, 0], [starts - 1.5 * (ends - starts), ends])
        i, j = expanded_ranges(first, stop)
        low, high = (bound(spans[i], self.spans[j]) for bound in (np.minimum, np.maximum))
        return i, j, (low[:, 1] - high[:, 0]) / (high[:, 1] - low[:, 0])


def sqrt_l2_normalise(features: Floats) -> Floats:
    """Signed square root, then L2 norm. The root stops a few large features from dominating."""
    roots = np.copysign(np.sqrt(np.abs(features)), features)
    return roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-12)


CHUNK, MARGIN = 256, 48  # steps. Long videos are segmented in chunks that overlap
POOLED_SHARE = 0.8  # the weight of the episode's mean, against the step's own value
MIN_PROBABILITY = 1e-3  # less probable episodes are not stored
# PENALTY is the cost of a change point, in units of the features' noise variance. A sudden jump in
# the features lowers it by JUMP_BONUS times the jump's log size. TEMPERATURE softens the posterior.
PENALTY, JUMP_BONUS, TEMPERATURE = 10.5, 6.0, 1.3
MIN_STEPS = 2  # of an episode
MIN_NOISE = 1e-4


def pool_within_episodes(
    features: Rows, values: Floats, pace: int = 1, penalty: float = PENALTY
) -> tuple[Floats, Episodes]:
    """Finds the episodes in `features`, and moves `values` towards their mean in each episode.

    This smooths the values without blurring them across change points.
    """
    steps = len(features)
    result, change_points = np.empty_like(values), np.ones(steps + 1)

    def pool_chunk(start: int) -> tuple[Floats, Floats]:
        first, stop = max(start - MARGIN, 0), min(start + CHUNK, steps)
        with_margin, inner = slice(first, stop + MARGIN), slice(start - first, stop - first)
        normalised = sqrt_l2_normalise(features[with_margin])
        probabilities = _episode_probabilities(normalised, pace, penalty)
        weights = POOLED_SHARE * _pooling_weights(probabilities)[inner]
        weights += (1 - POOLED_SHARE) * np.eye(len(weights), len(normalised), inner.start)
        np.matmul(weights.astype(values.dtype), values[with_margin], out=result[start:stop])
        change_points[start:stop] = probabilities[inner].sum(axis=1)
        likely = probabilities[inner] > MIN_PROBABILITY
        return np.argwhere(likely) + np.array([start, first], float), probabilities[inner][likely]

    spans, weights = zip(*on_all_cores(pool_chunk, range(0, steps, CHUNK)), strict=True)
    episodes = Episodes(change_points.clip(0, 1), np.concatenate(spans), np.concatenate(weights))
    return result, episodes


def _episode_probabilities(x: Floats, pace: int, penalty: float) -> Floats:
    """At [a, b], the probability that steps a to b − 1 are one episode."""
    steps = len(x)
    edges = np.arange(steps + 1)
    lengths = edges - edges[:, None]
    x = x - x.mean(axis=0)  # so that float32 is exact enough
    products = x @ x.T
    sums = cv2.integral(products, sdepth=cv2.CV_64F)
    squares, diagonal = np.append(0, products.diagonal().cumsum(dtype=float)), sums.diagonal()
    squared_sums = diagonal + diagonal[:, None] - 2 * sums
    scatter = squares - squares[:, None] - squared_sums / lengths.clip(1)
    log_weights = np.zeros_like(scatter)
    if steps >= 2 * MIN_STEPS:
        near, far = (np.square(x[gap:] - x[:-gap]).sum(axis=1) for gap in (1, 2))
        # A cut inside a step shows only between that step's neighbours.
        jumps = (2 * near + np.pad(far, (1, 0)) + np.pad(far, (0, 1))) / 4 + MIN_NOISE
        # A skipped step repeats the one before it, and so says nothing about the noise.
        computed = near > 0 if near.any() else slice(None)
        log_jumps = np.pad(np.log(jumps / np.median(jumps[computed])), 1).clip(-1, 1.5)
        noise = np.median(near[computed]) / 2 + MIN_NOISE
        log_weights = (JUMP_BONUS * log_jumps - penalty - pace * scatter / noise) / TEMPERATURE
    log_weights[lengths < (MIN_STEPS if steps >= 2 * MIN_STEPS else steps)] = -1e12

    return _marginals(log_weights)


def _marginals(log_weights: Floats) -> Floats:
    """Each episode's share of all segmentations, by the forward-backward algorithm.

    Relative to the best segmentation up to each edge, no weight is over 1. The sums then need no
    logarithms, and each pass is a triangular system of equations.
    """
    edges = len(log_weights)
    best, ending_at = np.zeros(edges), np.ascontiguousarray(log_weights.T)
    for edge in range(1, edges):
        best[edge] = (best[:edge] + ending_at[edge, :edge]).max()
    weights = np.exp((log_weights + best[:, None] - best).clip(-300))
    forward, backward = np.eye(edges)[[0, -1]]
    for edge in range(1, edges):
        forward[edge] = forward @ weights[:, edge]
        backward[-edge - 1] = weights[-edge - 1] @ backward
    # The floor keeps out subnormal numbers, which are slow.
    return (np.outer(forward / forward[-1], backward) * weights).clip(1e-20)


def _pooling_weights(probabilities: Floats) -> Floats:
    """At [i, j], the weight of step j in the expected mean of step i's episode."""
    edges = np.arange(len(probabilities))
    shares = probabilities / (edges - edges[:, None]).clip(1)
    together = np.triu(cv2.integral(shares[:, ::-1])[1:-1, -2:0:-1])
    return together + np.triu(together, 1).T
