"""Frame average precision: how well per-step scores rank the steps of all videos, pooled."""

from collections.abc import Iterable

import numpy as np

from actdet.arrays import Flags, Floats
from actdet.scoring.segments import Videos
from actdet.timeline import STEP_S, Span, StepScores


def frame_average_precisions(found: Videos, truth: Videos, as_published: bool) -> dict[str, float]:
    """AP of each label that is true at some step.

    PDAN's authors judge step t of T at t·duration/T, which is where it starts, and judge every
    step. Otherwise a step is judged at its middle, and only where the video was coded.
    """
    videos = []
    for name, labelled in truth.items():
        steps = found[name].steps if name in found else None
        if steps is None:  # it scores 0 throughout
            end = labelled.duration or max((s.end for s in labelled.segments), default=0)
            steps = StepScores(np.arange(0, end + STEP_S, STEP_S), {})
        count = len(steps.edges) - 1
        judged = np.ones(count, bool)
        if as_published:
            instants = np.arange(count) * (labelled.duration or steps.edges[-1]) / max(count, 1)
        else:
            instants = (steps.edges[:-1] + steps.edges[1:]) / 2
            judged = judged if labelled.coded is None else _inside(instants, labelled.coded)
        videos.append((labelled.segments, steps.scores, instants[judged], judged))

    results = {}
    for label in sorted({segment.label for segments, *_ in videos for segment in segments}):
        scores, positives = [], []
        for segments, by_label, instants, judged in videos:
            scores.append(by_label.get(label, np.zeros(len(judged)))[judged])
            spans = [(s.start, s.end) for s in segments if s.label == label]
            positives.append(_inside(instants, spans))
        if any(flags.any() for flags in positives):
            results[label] = average_precision(np.concatenate(scores), np.concatenate(positives))
    return results


def average_precision(scores: Floats, positive: Flags) -> float:
    """Mean precision at each positive. Equal scores share a rank, so their order cannot matter."""
    ranked = np.sort(-scores)
    ranked_positives = np.sort(-scores[positive])
    found = np.searchsorted(ranked_positives, ranked_positives, side="right")
    return float(np.mean(found / np.searchsorted(ranked, ranked_positives, side="right")))


def _inside(instants: Floats, spans: Iterable[Span]) -> Flags:
    flags = np.zeros(len(instants), bool)
    for start, end in spans:
        flags |= (instants > start) & (instants < end)
    return flags
