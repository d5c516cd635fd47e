"""Average precision (AP) of segments, by ActivityNet's rules and by THUMOS14's.

A hit is a true positive: a detection that is matched to a true segment.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from actdet.scoring.matching import Listed, Overlaps
from actdet.support.arrays import Flags, Floats, Integers
from actdet.timeline import Segment, VideoTimeline, spans_of

Videos = Mapping[str, VideoTimeline]


def by_label(videos: Videos) -> dict[str, dict[str, list[Segment]]]:
    """Groups the segments by label, and then by video."""
    grouped: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for name, video in videos.items():
        for segment in video.segments:
            grouped[segment.label][name].append(segment)
    return grouped


def names_of(found: Videos, truth: Videos) -> list[str]:
    return sorted({*found, *truth})


def listed_by_label(found: Videos, truth: Videos) -> Iterator[tuple[str, Listed, Listed]]:
    """Each label that either side has, with its detections, best first, and its true segments.

    Videos are numbered as in `names_of`.
    """
    found_by_label, truth_by_label = by_label(found), by_label(truth)
    numbers = {name: number for number, name in enumerate(names_of(found, truth))}
    for label in sorted({*found_by_label, *truth_by_label}):
        detections = Listed.of(found_by_label[label], numbers).best_first()
        yield label, detections, Listed.of(truth_by_label[label], numbers)


@dataclass(frozen=True)
class Rules:
    """What differs between the two official scorers."""

    match: Callable[[Overlaps, float], dict[int, int]]
    interpolates: bool
    ignores_ambiguous: bool


ACTIVITYNET = Rules(Overlaps.matched_by_score, interpolates=True, ignores_ambiguous=False)
THUMOS14 = Rules(Overlaps.matched_by_truth, interpolates=False, ignores_ambiguous=True)


@dataclass(frozen=True)
class Ranking:
    """One label's detections over all videos, best first."""

    scores: Floats
    hits: Flags  # thresholds × detections
    ambiguous: Flags
    videos: Integers  # each detection's video, as an index into `names_of`
    truths: int

    def counted(self, rules: Rules) -> Flags:
        """Thresholds × detections: False for a false positive that the rules ignore."""
        return self.hits | ~(self.ambiguous & rules.ignores_ambiguous)


def rank(
    found: Videos, truth: Videos, thresholds: Sequence[float], rules: Rules = ACTIVITYNET
) -> dict[str, Ranking]:
    """Matches the detections of every label that either side has."""
    unclear = [
        (number, *span)
        for number, name in enumerate(names_of(found, truth))
        for span in (truth[name].ambiguous if name in truth else [])
    ]
    unclear_videos, unclear_spans = np.hsplit(np.reshape(unclear, (-1, 3)), [1])
    rankings = {}
    for label, detections, true in listed_by_label(found, truth):
        overlaps, count = Overlaps.of(detections, true), len(detections.segments)
        hits = np.zeros((len(thresholds), count), bool)
        for row, threshold in zip(hits, thresholds, strict=True):
            row[list(rules.match(overlaps, threshold))] = True
        videos = detections.videos, unclear_videos[:, 0]
        ambiguous = Overlaps.of_spans(spans_of(detections.segments), unclear_spans, videos).found
        rankings[label] = Ranking(
            scores=np.array([segment.rank for segment in detections.segments]),
            hits=hits,
            ambiguous=np.isin(np.arange(count), ambiguous),
            videos=detections.videos,
            truths=len(true.segments),
        )
    return rankings


def average_precisions(ranking: Ranking, rules: Rules = ACTIVITYNET) -> list[float]:
    """AP at each threshold, for a label that has true segments."""
    results = []
    for hits, is_counted in zip(ranking.hits, ranking.counted(rules), strict=True):
        counted = hits[is_counted]
        precision = counted.cumsum() / np.arange(1, len(counted) + 1)
        if rules.interpolates:
            precision = np.maximum.accumulate(precision[::-1])[::-1]
        results.append(float(precision[counted].sum() / ranking.truths))
    return results


@dataclass(frozen=True)
class PrecisionRecall:
    """Precision, recall and F1 over all labels, at each tIoU."""

    precision: list[float]
    recall: list[float]
    f1: list[float]


def precision_and_recall(rankings: Collection[Ranking], rules: Rules) -> PrecisionRecall:
    hits = sum(ranking.hits.sum(axis=1) for ranking in rankings) * np.ones(1)
    found = sum(ranking.counted(rules).sum(axis=1) for ranking in rankings) * np.ones(1)
    truths = sum(ranking.truths for ranking in rankings)
    figures = hits / found.clip(1), hits / truths, 2 * hits / (found + truths)
    return PrecisionRecall(*(figure.tolist() for figure in figures))


RESAMPLES, CONFIDENCE = 500, 0.95
CELLS_AT_ONCE = 1 << 18  # so many stay in the processor's cache


def bootstrap(
    rankings: dict[str, Ranking],
    truth: Videos,
    names: Sequence[str],
    rules: Rules,
    new_videos: int | None = None,
) -> tuple[float, float] | None:
    """A 95% confidence interval of the average mAP, from a bootstrap over videos.

    With `new_videos`, it is the prediction interval for the score on so many other videos.
    """
    if len(names) < 2:
        return None
    rng = np.random.default_rng(0)
    shares = np.full(len(names), 1 / len(names))
    if new_videos:  # the Bayesian bootstrap adds the doubt about which videos are typical
        shares = rng.dirichlet(np.ones(len(names)), RESAMPLES)
    draws = rng.multinomial(new_videos or len(names), shares, RESAMPLES).astype(np.float32)
    truths = {label: np.zeros(len(names), np.float32) for label in rankings}
    for index, name in enumerate(names):
        for segment in truth[name].segments if name in truth else []:
            truths[segment.label][index] += 1
    totals, present = np.zeros((2, RESAMPLES))
    for label, ranking in rankings.items():
        drawn = draws @ truths[label]
        totals += _summed_precision(ranking, draws, rules) / drawn.clip(1)
        present += drawn > 0
    low, high = np.quantile(
        (totals / present.clip(1))[present > 0], [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2]
    )
    return float(low), float(high)


def _summed_precision(ranking: Ranking, draws: Floats, rules: Rules) -> Floats:
    """For each resample: AP times the number of true segments, averaged over tIoU.

    `draws` is resamples × videos, and says how often each video was drawn.
    """
    total, videos = np.zeros(RESAMPLES), draws.shape[1]
    for hits, counted in zip(ranking.hits, ranking.counted(rules), strict=True):
        # Only the hits need a precision, so the detections up to each are counted by video.
        next_hit = hits.cumsum() - hits
        kept = counted & (next_hit < hits.sum())
        pairs, counts = np.unique(
            next_hit[kept] * videos + ranking.videos[kept], return_counts=True
        )
        firsts = np.searchsorted(pairs, np.arange(hits.sum()) * videos)
        of_pair, counts = pairs % videos, counts.astype(np.float32)
        at_once = max(CELLS_AT_ONCE // max(len(pairs), 1), 1)
        for start in range(0, RESAMPLES if len(pairs) else 0, at_once):
            own = draws[start : start + at_once]
            ranks = np.add.reduceat(own.take(of_pair, axis=1) * counts, firsts, axis=1)
            weights = own.take(ranking.videos[hits], axis=1)
            precision = weights.cumsum(1, float) / ranks.cumsum(1, float).clip(1)
            if rules.interpolates:
                precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            total[start : start + at_once] += (weights * precision).sum(axis=1)
    return total / len(ranking.hits)
