"""Tunes score thresholds on held-out predictions: a common one, and one for each label."""

from collections.abc import Collection, Mapping

import numpy as np

from actdet.scoring.segments import Ranking

THRESHOLD_TIOU = 0.3  # at which a threshold's F-score is measured
UNTUNED_THRESHOLD = 0.3  # the threshold of a detector that has no true positive to tune it on

# A label's threshold is the mean of a posterior, over these logarithms of its ratio to the common.
LOG_RATIOS = np.linspace(-3.5, 1, 46)
PRIOR_DEVIATION = 1.0
RARITY_POWER = 1 / 3  # a network gives a rare label lower scores, and the prior expects that
EVIDENCE = 4  # the log-likelihood is this times the F-score times the number of true segments
BETA = 2  # of that F-score. A miss is worse than a false alarm, which a person can at least see


def common_threshold(rankings: Collection[Ranking]) -> float:
    """The threshold that maximises F1 over the segments of all labels."""
    if not any(ranking.hits.any() for ranking in rankings):
        return UNTUNED_THRESHOLD
    scores = np.concatenate([ranking.scores for ranking in rankings])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([ranking.hits[0] for ranking in rankings])[order]
    truths = sum(ranking.truths for ranking in rankings)
    last = int((2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + truths)).argmax())
    # Halfway to the next score leaves room for videos that score a little lower.
    return float(f"{np.append(scores[order], 0)[last : last + 2].mean():.3g}")


def label_thresholds(
    rankings: Mapping[str, Ranking], common: float, counts: Mapping[str, int]
) -> dict[str, float]:
    """`counts` holds each label's number of segments in all the footage.

    The fewer examples a label has in `rankings`, the nearer its threshold stays to the common one.
    """
    candidates = common * np.exp(LOG_RATIOS)
    mean_count = sum(counts.values()) / len(counts)
    thresholds = {}
    for label, count in counts.items():
        expected = RARITY_POWER * np.log(np.clip(count / mean_count, 0.01, 1))
        log_posterior = -(((LOG_RATIOS - expected) / PRIOR_DEVIATION) ** 2) / 2
        if (ranking := rankings.get(label)) and ranking.truths:
            kept = np.searchsorted(-ranking.scores, -candidates, side="right")
            hits = np.append(0, ranking.hits[0].cumsum())[kept]
            f_score = (1 + BETA**2) * hits / (kept + BETA**2 * ranking.truths)
            log_posterior += EVIDENCE * ranking.truths * f_score
        weights = np.exp(log_posterior - log_posterior.max()) * (candidates < 1)
        thresholds[label] = float(f"{common * np.exp(np.average(LOG_RATIOS, weights=weights)):.3g}")
    return thresholds
