"""Splits a video into episodes, in which the features stay alike. No label has a say in this.

Every way to split is weighed by how well its episodes' means explain the features (a product
partition model, Barry and Hartigan 1992). So a sure change is kept sharp, and an unsure one soft.
"""

from dataclasses import dataclass

import numpy as np

from actdet.support.arrays import Floats, Integers

BLOCK, MARGIN = 256, 48  # steps
SHORTEST = 2
# In units of the usual squared difference between steps: what another episode must explain, what
# a sudden change takes off that, and how far apart two splits may be and both still count.
PENALTY, SUDDENNESS, TEMPERATURE = 10.5, 6.0, 1.3
LEAST_NOISE = 1e-4
POOLED_SHARE = 0.8
LEAST_CHANCE, LIKELY = 1e-3, 0.1
OWN_WEIGHT = 0.1  # of a span that is snapped, against 1 for a sure episode that equals it


@dataclass(frozen=True)
class Episodes:
    changes: Floats  # steps + 1: the chance that an episode begins at each edge
    spans: Floats  # all that may be an episode, in the order of their starts
    chances: Floats

    def repeated(self, times: int) -> "Episodes":
        """The same, for steps that are cut into so many."""
        changes = np.zeros(times * (len(self.changes) - 1) + 1)
        changes[::times] = self.changes
        return Episodes(changes, times * self.spans, self.chances)

    def agreement(self, spans: Floats) -> Floats:
        """The chance that each span is one whole episode. A near miss counts in part."""
        own, other, overlap = self._near(spans)
        credit = ((overlap - 0.4) / 0.5).clip(0, 1) * self.chances[other]
        return np.bincount(own, credit, len(spans)).clip(0, 1)

    def snapped(self, spans: Floats) -> Floats:
        """Each span, moved towards the episodes that it mostly overlaps."""
        own, other, overlap = self._near(spans)
        weights = (2 * overlap - 1).clip(0) * self.chances[other]
        totals = OWN_WEIGHT * spans
        np.add.at(totals, own, weights[:, None] * self.spans[other])
        return totals / (OWN_WEIGHT + np.bincount(own, weights, len(spans)))[:, None]

    def backed_by(self, spans: Floats, scores: Floats) -> tuple[Floats, Integers, Floats]:
        """The likely episodes, each with the span that backs it most, and how much."""
        own, other, overlap = self._near(spans)
        backing = overlap.clip(0) ** 2 * scores[own] * (self.chances[other] > LIKELY)
        best_first = np.argsort(-backing, kind="stable")[: np.count_nonzero(backing)]
        backed, firsts = np.unique(other[best_first], return_index=True)
        return self.spans[backed], own[best_first[firsts]], backing[best_first[firsts]]

    def _near(self, spans: Floats) -> tuple[Integers, Integers, Floats]:
        """Pairs of a span and an episode, with their tIoU: all in which that can be over 0.4."""
        starts, ends = spans.T
        first, stop = np.searchsorted(self.spans[:, 0], [starts - 1.5 * (ends - starts), ends])
        counts = stop - first
        own = np.repeat(np.arange(len(spans)), counts)
        other = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
        low, high = (bound(spans[own], self.spans[other]) for bound in (np.minimum, np.maximum))
        return own, other, (low[:, 1] - high[:, 0]) / (high[:, 1] - low[:, 0])


def sqrt_l2_normalise(features: Floats) -> Floats:
    """Unit vectors. The root keeps a few large features from deciding every distance."""
    roots = np.copysign(np.sqrt(np.abs(features)), features)
    return roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-12)


def pool_within_episodes(
    features: Floats, values: Floats, pace: int = 1, penalty: float = PENALTY
) -> tuple[Floats, Episodes]:
    """Draws each step's `values` towards their mean over its episode."""
    steps = len(features)
    result, changes, spans, weights = np.empty_like(values), np.ones(steps + 1), [], []
    for start in range(0, steps, BLOCK):
        first, stop = max(start - MARGIN, 0), min(start + BLOCK, steps)
        seen, own = slice(first, stop + MARGIN), slice(start - first, stop - first)
        chances = _chances(sqrt_l2_normalise(features[seen]).astype(float), pace, penalty)
        pooled = _pooling(chances)[own].astype(values.dtype) @ values[seen]
        result[start:stop] = POOLED_SHARE * pooled + (1 - POOLED_SHARE) * values[start:stop]
        changes[start:stop] = chances.sum(axis=1)[own]
        likely = chances[own] > LEAST_CHANCE
        spans.append(np.argwhere(likely) + np.array([start, first], float))
        weights.append(chances[own][likely])
    return result, Episodes(changes.clip(0, 1), np.concatenate(spans), np.concatenate(weights))


def _chances(x: Floats, pace: int, penalty: float) -> Floats:
    """At [a, b], the chance that steps a to b − 1 are one episode."""
    steps = len(x)
    edges = np.arange(steps + 1)
    lengths = edges - edges[:, None]
    sums = np.pad((x @ x.T).cumsum(axis=0).cumsum(axis=1), (1, 0))
    own = np.diag(sums)
    scatter = lengths - (own + own[:, None] - 2 * sums) / lengths.clip(1)
    merit = np.zeros_like(scatter)
    if steps >= 2 * SHORTEST:
        near, far = (np.square(x[gap:] - x[:-gap]).sum(axis=1) for gap in (1, 2))
        # A cut inside a step shows only between that step's neighbours.
        jumps = (2 * near + np.pad(far, (1, 0)) + np.pad(far, (0, 1))) / 4 + LEAST_NOISE
        suddenness = np.pad(np.log(jumps / np.median(jumps)), 1).clip(-1, 1.5)
        noise = np.median(near) / 2 + LEAST_NOISE
        merit = (SUDDENNESS * suddenness - penalty - pace * scatter / noise) / TEMPERATURE
    merit[lengths < (SHORTEST if steps >= 2 * SHORTEST else steps)] = -1e12

    before, after = np.zeros((2, steps + 1))
    for edge in range(1, steps + 1):
        before[edge] = _log_sum(before[:edge] + merit[:edge, edge])
        after[-edge - 1] = _log_sum(after[-edge:] + merit[-edge - 1, -edge:])
    return np.exp((before[:, None] + merit + after - before[-1]).clip(-50, 0))


def _pooling(chances: Floats) -> Floats:
    """At [i, j], the weight of step j in the expected mean of step i's episode."""
    edges = np.arange(len(chances))
    shares = chances / (edges - edges[:, None]).clip(1)
    holding = np.triu(shares.cumsum(axis=0)[:, ::-1].cumsum(axis=1)[:, ::-1][:-1, 1:])
    return holding + np.triu(holding, 1).T


def _log_sum(logs: Floats) -> float:
    top = logs.max()
    return top + np.log(np.exp((logs - top).clip(-50)).sum())
