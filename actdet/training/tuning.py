"""Chooses the score below which a detector's segments are not shown."""

import numpy as np

from actdet.scoring.segments import Videos, rank

TIOU = 0.3
WITHOUT_EVIDENCE = 0.3  # for a detector that found nothing true in the videos kept aside


def best_threshold(found: Videos, truth: Videos) -> float:
    """The threshold of the best F1, over the segments of all labels."""
    rankings = rank(found, truth, [TIOU]).values()
    if not any(ranking.hits.any() for ranking in rankings):
        return WITHOUT_EVIDENCE
    scores = np.concatenate([ranking.scores for ranking in rankings])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([ranking.hits[0] for ranking in rankings])[order]
    truths = sum(ranking.truths for ranking in rankings)
    last = int((2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + truths)).argmax())
    # Halfway to the next score leaves room for videos that score a little lower.
    return float(f"{np.append(scores[order], 0)[last : last + 2].mean():.3g}")
