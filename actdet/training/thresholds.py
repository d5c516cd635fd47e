"""Tunes score thresholds on held-out predictions: a common one, and one for each label."""

from collections.abc import Collection

import numpy as np

from actdet.scoring.segments import Ranking

THRESHOLD_TIOU = 0.3  # at which a threshold's F1 is measured
UNTUNED_THRESHOLD = 0.3  # the threshold of a detector that has no true positive to tune it on

# A label's threshold is the mean of a posterior, over these logarithms of its ratio to the common.
LOG_RATIOS = np.linspace(-3.5, 3.5, 71)
PRIOR_DEVIATION = 1.0
EVIDENCE = 4  # the log-likelihood is this times F1 times the number of true segments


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


def label_threshold(ranking: Ranking | None, common: float) -> float:
    """The fewer held-out examples a label has, the nearer its threshold stays to the common one."""
    if not (ranking and ranking.truths):
        return common
    candidates = common * np.exp(LOG_RATIOS)
    kept = np.searchsorted(-ranking.scores, -candidates, side="right")
    f1 = 2 * np.append(0, ranking.hits[0].cumsum())[kept] / (kept + ranking.truths)
    log_posterior = EVIDENCE * ranking.truths * f1 - (LOG_RATIOS / PRIOR_DEVIATION) ** 2 / 2
    log_posterior[candidates > 1] = -np.inf
    mean = np.average(LOG_RATIOS, weights=np.exp(log_posterior - log_posterior.max()))
    return float(f"{common * np.exp(mean):.3g}")
