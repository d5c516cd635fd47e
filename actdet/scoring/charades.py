"""Charades' localisation score: average precision over 25 instants of every video."""

import numpy as np

from actdet.errors import ActdetError
from actdet.formats.charades import SAMPLES, sampled
from actdet.scoring.segments import Videos


def charades_average_precisions(found: Videos, truth: Videos) -> dict[str, float]:
    """Both ends of an action count, a video without predictions comes last, and ties keep order."""
    if unknown := [name for name, video in truth.items() if not video.duration]:
        raise ActdetError(
            f"The charades protocol needs each video's length, and the labels of {unknown[0]} "
            "state none. Use Charades' own CSV or JSON."
        )
    labels = sorted({segment.label for video in truth.values() for segment in video.segments})
    column = {label: index for index, label in enumerate(labels)}
    scores = np.full((len(truth), SAMPLES, len(labels)), -np.inf)
    positive = np.zeros(scores.shape, bool)
    for row, (name, video) in enumerate(truth.items()):
        if name in found and (steps := found[name].steps):
            scores[row] = sampled(steps, labels)
        instants = np.arange(SAMPLES) / SAMPLES * (video.duration or 0)
        for s in video.segments:
            positive[row, (s.start <= instants) & (instants <= s.end), column[s.label]] = True

    results = {}
    for label, index in column.items():
        hits = positive[..., index].ravel()[np.argsort(-scores[..., index].ravel(), kind="stable")]
        if hits.any():
            results[label] = float((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())
    return results
