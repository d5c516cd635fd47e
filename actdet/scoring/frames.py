"""Frame average precision: how well per-step scores rank time, by PDAN's rules and by Charades'."""

from collections.abc import Iterable

import numpy as np

from actdet.errors import ActdetError
from actdet.scoring.segments import Videos
from actdet.support.arrays import Flags, Floats
from actdet.timeline import CHARADES_SAMPLES, STEP_S, Span, StepScores


def frame_average_precisions(found: Videos, truth: Videos, as_published: bool) -> dict[str, float]:
    """The AP of each label that is true at some step.

    With `as_published`, step t of T is compared with the labels at t·duration/T, which is its
    start, and every step counts, as in PDAN's code. Otherwise a step is compared at its centre, and
    counts only where the video was coded.
    """
    videos = []
    for name, labelled in truth.items():
        steps = found[name].steps if name in found else None
        if steps is None:  # it scores 0 throughout
            end = labelled.duration or max((s.end for s in labelled.segments), default=0)
            steps = StepScores(np.arange(0, end + STEP_S, STEP_S), {})
        count = len(steps.edges) - 1
        evaluated = np.ones(count, bool)
        if as_published:
            instants = np.arange(count) * (labelled.duration or steps.edges[-1]) / max(count, 1)
        else:
            instants = (steps.edges[:-1] + steps.edges[1:]) / 2
            evaluated = evaluated if labelled.coded is None else _inside(instants, labelled.coded)
        videos.append((labelled.segments, steps.scores, instants[evaluated], evaluated))

    results = {}
    for label in sorted({segment.label for segments, *_ in videos for segment in segments}):
        scores, positives = [], []
        for segments, by_label, instants, evaluated in videos:
            scores.append(by_label.get(label, np.zeros(len(evaluated)))[evaluated])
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


def charades_average_precisions(found: Videos, truth: Videos) -> dict[str, float]:
    """The AP of each label by Charades' official scorer, at 25 instants of each video.

    As there, an action includes both of its ends, a video without predictions ranks last, and equal
    scores keep their order.
    """
    if unknown := [name for name, video in truth.items() if not video.duration]:
        raise ActdetError(
            f"The charades protocol needs each video's length, and the labels of {unknown[0]} "
            "state none. Use Charades' own CSV or JSON."
        )
    labels = sorted({segment.label for video in truth.values() for segment in video.segments})
    column = {label: index for index, label in enumerate(labels)}
    scores = np.full((len(truth), CHARADES_SAMPLES, len(labels)), -np.inf)
    positive = np.zeros(scores.shape, bool)
    for row, (name, video) in enumerate(truth.items()):
        if name in found and (steps := found[name].steps):
            scores[row] = steps.sampled(labels, CHARADES_SAMPLES)
        instants = np.arange(CHARADES_SAMPLES) / CHARADES_SAMPLES * (video.duration or 0)
        for s in video.segments:
            positive[row, (s.start <= instants) & (instants <= s.end), column[s.label]] = True

    results = {}
    for label, index in column.items():
        hits = positive[..., index].ravel()[np.argsort(-scores[..., index].ravel(), kind="stable")]
        if hits.any():
            results[label] = float((hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean())
    return results
