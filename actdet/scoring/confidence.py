"""How far a score can be trusted: its spread over videos, and the counts behind it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from actdet.arrays import Floats
from actdet.scoring.segments import Ranking, Rules, Videos

RESAMPLES, LEVEL = 500, 0.95


@dataclass(frozen=True)
class Counts:
    """Of all segments in the timeline, at each tIoU."""

    precision: list[float]
    recall: list[float]
    f1: list[float]


def counts(rankings: Collection[Ranking], rules: Rules) -> Counts:
    hits = sum(ranking.hits.sum(axis=1) for ranking in rankings) * np.ones(1)
    found = sum(ranking.counted(rules).sum(axis=1) for ranking in rankings) * np.ones(1)
    truths = sum(ranking.truths for ranking in rankings)
    figures = hits / found.clip(1), hits / truths, 2 * hits / (found + truths)
    return Counts(*(figure.tolist() for figure in figures))


def bootstrap(
    rankings: dict[str, Ranking], truth: Videos, names: Sequence[str], rules: Rules
) -> tuple[float, float] | None:
    """The central 95% of the average mAP, when the videos are drawn again with replacement."""
    if len(names) < 2:
        return None
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES).T.astype(
        float
    )
    truths = {label: np.zeros(len(names)) for label in rankings}
    for index, name in enumerate(names):
        for segment in truth[name].segments if name in truth else []:
            truths[segment.label][index] += 1
    totals, present = np.zeros((2, RESAMPLES))
    for label, ranking in rankings.items():
        drawn = truths[label] @ draws
        totals += _summed_precision(ranking, draws, rules) / drawn.clip(1)
        present += drawn > 0
    low, high = np.quantile(
        (totals / present.clip(1))[present > 0], [0.5 - LEVEL / 2, 0.5 + LEVEL / 2]
    )
    return float(low), float(high)


def _summed_precision(ranking: Ranking, draws: Floats, rules: Rules) -> Floats:
    """For each draw, the mean over tIoU of AP times the true segments."""
    videos, of_detection = np.unique(ranking.videos, return_inverse=True)
    draws, total = draws[videos], np.zeros(RESAMPLES)
    for hits, counted in zip(ranking.hits, ranking.counted(rules), strict=True):
        # Only the hits need a precision, so the detections between two are counted by video.
        between = np.zeros((hits.sum() + 1, len(videos)))
        np.add.at(between, ((hits.cumsum() - hits)[counted], of_detection[counted]), 1)
        weights = draws[of_detection[hits]]
        precision = weights.cumsum(axis=0) / (between[:-1] @ draws).cumsum(axis=0).clip(1)
        if rules.interpolates:
            precision = np.maximum.accumulate(precision[::-1])[::-1]
        total += (weights * precision).sum(axis=0)
    return total / len(ranking.hits)
