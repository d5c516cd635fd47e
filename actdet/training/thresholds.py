"""Tunes a score threshold on held-out predictions, for all labels together or for one."""

from collections.abc import Collection

import numpy as np

from actdet.detectors.prediction import MIN_SCORE
from actdet.scoring.segments import Ranking

THRESHOLD_TIOU = 0.3  # at which a threshold's F-score is measured
UNTUNED_THRESHOLD = 0.3  # the threshold of a detector that has no true positive to tune it on
CANDIDATES = np.geomspace(MIN_SCORE, 0.95, 200)
# The log-likelihood of a threshold is its F-score times a weight. That grows with the number of
# true segments, but only up to a limit, because the segments of one video err together.
MAX_WEIGHT, SEGMENTS_FOR_HALF = 50, 10


def tuned_threshold(
    rankings: Collection[Ranking], expected: float = UNTUNED_THRESHOLD, beta: float = 1
) -> float:
    """A threshold with a high F-score. The fewer the true segments, the nearer it is to `expected`.

    It is a posterior's mean, which varies less from one sample to the next than the best one does.
    Recall counts `beta` times as much as precision.
    """
    if not any(ranking.hits.any() for ranking in rankings):
        return expected
    hits, kept = np.zeros((2, len(CANDIDATES)))
    for ranking in rankings:
        count = np.searchsorted(-ranking.scores, -CANDIDATES, side="right")
        hits += np.append(0, ranking.hits[0].cumsum())[count]
        kept += count
    truths = sum(ranking.truths for ranking in rankings)
    weight = MAX_WEIGHT * truths / (truths + SEGMENTS_FOR_HALF)
    f_scores = (1 + beta**2) * hits / (kept + beta**2 * truths)
    log_posterior = weight * f_scores - np.log(CANDIDATES / expected) ** 2 / 2
    mean = np.average(np.log(CANDIDATES), weights=np.exp(log_posterior - log_posterior.max()))
    return float(f"{np.exp(mean):.3g}")
