"""Frame average precision: how well per-step scores rank time, by PDAN's rules and by Charades'."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from actdet.errors import ActdetError
from actdet.scoring import segments
from actdet.scoring.matching import Videos
from actdet.subjects import of_subject, region_names
from actdet.support.arrays import Flags, Floats, Integers
from actdet.timeline import CHARADES_SAMPLES, STEP_S, StepScores, spans_of


def _split_regions(found: Videos, truth: Videos) -> tuple[Videos, Videos]:
    """Both sides, with each region as a video of its own."""
    found_parts, true_parts = dict(found), dict(truth)
    for name, video in found.items():
        if name in truth and (regions := region_names(video)):
            for parts in (found_parts, true_parts):
                whole = parts.pop(name)
                parts |= {f"{name}\0{region}": of_subject(whole, region) for region in regions}
    return found_parts, true_parts


def frame_average_precisions(
    found: Videos, truth: Videos, as_published: bool, point_width: float = 0
) -> dict[str, float]:
    """The AP of each label that is true at some step.

    With `as_published`, step t of T is compared with the labels at t·duration/T, which is its
    start, and every step counts, as in PDAN's code. Otherwise a step is compared at its centre, and
    counts only where the video was coded. A true instant holds for its window.
    """
    found, truth = _split_regions(found, truth)
    scores: dict[str, list[tuple[int, Floats]]] = defaultdict(list)  # each with its first step
    positives: dict[str, list[Integers]] = defaultdict(list)  # ranges of steps
    total = 0  # the steps of all videos are numbered in one sequence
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
            if labelled.coded is not None:
                coded = np.reshape(labelled.coded, (-1, 2))
                evaluated = _flagged(_ranges_inside(instants, coded), count)
        for (_, label), curve in steps.curves.items():
            scores[label].append((total, curve[evaluated]))
        spans = spans_of(segment.widened(point_width) for segment in labelled.segments)
        ranges = total + _ranges_inside(instants[evaluated], spans)
        for segment, inside in zip(labelled.segments, ranges, strict=True):
            positives[segment.label].append(inside)
        total += int(evaluated.sum())

    results = {}
    for label in sorted(positives):
        all_scores, is_positive = np.zeros(total), _flagged(positives[label], total)
        for first, curve in scores[label]:
            all_scores[first : first + len(curve)] = curve
        if is_positive.any():
            results[label] = average_precision(all_scores, is_positive)
    return results


def average_precision(scores: Floats, positive: Flags) -> float:
    """Mean precision at each positive. Equal scores share a rank, so their order cannot matter."""
    ranked = np.sort(-scores)
    ranked_positives = np.sort(-scores[positive])
    found = np.searchsorted(ranked_positives, ranked_positives, side="right")
    return float(np.mean(found / np.searchsorted(ranked, ranked_positives, side="right")))


def _ranges_inside(instants: Floats, spans: Floats) -> Integers:
    """For each span, the first and the stop of the sorted instants that lie strictly inside it."""
    first = np.searchsorted(instants, spans[:, 0], side="right")
    return np.column_stack([first, np.searchsorted(instants, spans[:, 1])])


def _flagged(ranges: Iterable[Integers], length: int) -> Flags:
    flags = np.zeros(length, bool)
    for first, stop in ranges:
        flags[first:stop] = True
    return flags


def charades_average_precisions(found: Videos, truth: Videos) -> dict[str, float]:
    """The AP of each label by Charades' official scorer, at 25 instants of each video.

    As there, an action includes both of its ends, a video without predictions ranks last, and equal
    scores keep their order.
    """
    found, truth = _split_regions(found, truth)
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
            results[label] = segments.average_precision(hits, hits.sum(), interpolates=False)
    return results
