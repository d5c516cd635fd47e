"""Error analysis: DETAD's kinds of error (Alwassel et al. 2018), and PDAN's breakdowns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from actdet.scoring.matching import Listed, Overlaps, Videos, video_numbers
from actdet.scoring.segments import average_precision
from actdet.subjects import region_names
from actdet.timeline import Segment, spans_of

KINDS = {
    "double detection": "A better segment has found the same action. Raise --threshold.",
    "wrong label": "Right place, other label. Add examples of the confused labels, or merge them.",
    "localisation": "Right label, poor boundaries. Label starts and ends alike throughout.",
    "confusion": "Other label and poor boundaries. Add examples of the confused labels.",
    "background": "Nothing is labelled there. Check for missing labels, or add such footage.",
}
MIN_TIOU = 0.1  # a detection that overlaps no true segment by this much is a background error
TOP_FACTOR = 10  # as in DETAD, only a label's best detections count: 10 for each true segment
MIN_PRECISION = 0.05  # a match at a lower normalised precision counts as a miss
LENGTHS = {"up to 3 s": 3, "3 to 6 s": 6, "6 to 12 s": 12, "12 to 18 s": 18, "over 18 s": np.inf}
LONG_S = 10  # a label is long if its mean length is above this, and varied if its deviation is
CONCURRENCIES = {"alone": 1, "2 to 5 at once": 5, "6 to 9 at once": 9, "10 or more": np.inf}
MAX_CONFUSIONS = 10


@dataclass(frozen=True)
class Errors:
    count: int
    cost: float  # the mAP that removing them would gain


@dataclass(frozen=True)
class Group:
    segments: int
    missed: int
    map: float
    frame_map: float | None = None  # for a group of labels


@dataclass(frozen=True)
class Confusion:
    true: str
    found: str
    count: int


@dataclass(frozen=True)
class Diagnosis:
    tiou: float
    map: float
    true_positives: int
    false_positives: dict[str, Errors]
    by_length: dict[str, Group]
    by_duration: dict[str, Group]
    by_concurrency: dict[str, Group]
    confusions: list[Confusion]
    advice: str


@dataclass(frozen=True)
class _Detection:
    """A detection's match, or its kind of error."""

    matched: int | None  # the row of the true segment
    kind: str | None = None
    confused_with: str | None = None  # the label of the true segment that it overlaps


def diagnose(
    found: Videos,
    truth: Videos,
    overlap: float,
    point_width: float,
    scored: Mapping[str, float | None],
) -> Diagnosis:
    """`scored` has the scored labels' frame AP. Other true labels only explain false alarms."""
    names, best, true = _listed(found, truth)
    detections: dict[str, list[_Detection]] = defaultdict(list)
    judged = _classified(best, true, overlap, point_width)
    for segment, detection in zip(best.segments, judged, strict=True):
        detections[segment.label].append(detection)
    labels = [s.label for s in true.segments]
    everything = {row for row, label in enumerate(labels) if label in scored}
    counts = Counter(labels[row] for row in everything)
    mean_count = round(fmean(counts.values()))
    # A label that is never true is given the mean count. Its errors cost no mAP.
    top = {x: detections[x][: TOP_FACTOR * counts.get(x, mean_count)] for x in detections}
    recalled = {
        row for label in counts for row in _recalled(detections[label], counts[label], mean_count)
    }

    def mean_ap(among: Collection[int], without: str | None = None) -> float:
        """The mAP on the true segments `among`, ignoring the errors of the kind `without`.

        Detections that match other true segments are ignored too.
        """
        truths = Counter(labels[row] for row in among)
        return fmean(_ap(detections[label], among, n, without) for label, n in truths.items())

    def groups(names: Sequence[str], order: Collection[str]) -> dict[str, Group]:
        members = {group: {row for row in everything if names[row] == group} for group in order}
        return {g: Group(len(m), len(m - recalled), mean_ap(m)) for g, m in members.items() if m}

    durations = _duration_groups(true.segments)
    by_duration = groups([durations[label] for label in labels], ("short", "long", "varied"))
    for group in by_duration:
        if aps := [ap for x, ap in scored.items() if ap is not None and durations[x] == group]:
            by_duration[group] = replace(by_duration[group], frame_map=fmean(aps))
    by_region = [x in found and bool(region_names(found[x])) for x in names]
    kinds = Counter(detection.kind for label in top for detection in top[label])
    confused = Counter((d.confused_with, x) for x in top for d in top[x] if d.confused_with)
    overall = mean_ap(everything)
    errors = {kind: Errors(kinds[kind], mean_ap(everything, kind) - overall) for kind in KINDS}
    return Diagnosis(
        overlap,
        overall,
        kinds[None],
        errors,
        groups([_bucket(s.end - s.start, LENGTHS) for s in true.segments], LENGTHS),
        by_duration,
        groups([_bucket(n, CONCURRENCIES) for n in _concurrencies(true, by_region)], CONCURRENCIES),
        [Confusion(*pair, count) for pair, count in confused.most_common(MAX_CONFUSIONS)],
        _advice(errors, missed=1 - len(recalled) / len(everything)),
    )


def classify(
    found: Videos, truth: Videos, overlap: float, point_width: float
) -> Iterator[tuple[str, Segment, Segment | str]]:
    """Each detection with its video, and the true segment that it matches or its kind of error."""
    names, best, true = _listed(found, truth)
    judged = _classified(best, true, overlap, point_width)
    for video, segment, detection in zip(best.videos, best.segments, judged, strict=True):
        row = detection.matched
        yield names[video], segment, str(detection.kind) if row is None else true.segments[row]


def _listed(found: Videos, truth: Videos) -> tuple[list[str], Listed, Listed]:
    """The videos' names, the detections with the best first, and the true segments."""
    numbers = video_numbers(found, truth)
    listed, true = (
        Listed.of({name: video.segments for name, video in side.items()}, numbers)
        for side in (found, truth)
    )
    return list(numbers), listed.best_first(), true


def _advice(errors: dict[str, Errors], missed: float) -> str:
    worst = max(errors, key=lambda kind: errors[kind].cost)
    if missed > errors[worst].cost:
        return "Most is lost to misses. Lower --threshold, or label more of what is missed."
    return f"Most is lost to {worst}. {KINDS[worst]}" if errors[worst].cost > 0 else ""


def _classified(
    found: Listed, true: Listed, overlap: float, point_width: float
) -> Iterator[_Detection]:
    pairs = Overlaps.of(found, true, point_width)
    labels, true_labels = (np.array([s.label for s in x.segments], object) for x in (found, true))
    same_label = labels[pairs.found] == true_labels[pairs.true]
    matches = pairs.only(same_label).matched_by_score(overlap)
    # Of equal overlaps, the nearest is one of the detection's own label.
    nearest_last = pairs.only(np.lexsort([-pairs.true, pairs.iou + 1e-9 * same_label]))
    columns = nearest_last.found.tolist(), nearest_last.true.tolist(), nearest_last.iou.tolist()
    nearest = {index: (other, iou) for index, other, iou in zip(*columns, strict=True)}
    for index, label in enumerate(labels):
        other, iou = nearest.get(index, (0, 0))
        if index in matches:
            yield _Detection(matches[index])
        elif iou < MIN_TIOU:
            yield _Detection(None, "background")
        elif true_labels[other] == label:
            yield _Detection(None, "double detection" if iou >= overlap else "localisation")
        else:
            kind = "wrong label" if iou >= overlap else "confusion"
            yield _Detection(None, kind, true_labels[other])


def _ap(
    detections: list[_Detection], among: Collection[int], truths: int, without: str | None
) -> float:
    kept = [d for d in detections if (d.kind != without if d.kind else d.matched in among)]
    return average_precision(np.array([not d.kind for d in kept], bool), truths)


def _recalled(detections: list[_Detection], truths: int, mean_count: int) -> Iterator[int]:
    """The true segments that are matched while the normalised precision is high enough.

    That precision is computed as if every label had the mean number of segments.
    """
    hits = 0
    for position, detection in enumerate(detections, 1):
        if detection.matched is not None:
            hits += 1
            weight = hits / truths * mean_count
            if weight / (weight + position - hits) > MIN_PRECISION:
                yield detection.matched


def _duration_groups(true: list[Segment]) -> dict[str, str]:
    lengths = defaultdict(list)
    for segment in true:
        lengths[segment.label].append(segment.end - segment.start)
    return {
        label: "varied" if np.std(x) > LONG_S else "long" if fmean(x) > LONG_S else "short"
        for label, x in lengths.items()
    }


def _concurrencies(true: Listed, by_region: Sequence[bool]) -> list[int]:
    """The number of actions at each segment's centre, itself included.

    In the videos `by_region`, the detector saw each subject alone, so the others do not count.
    """
    numbers: dict[tuple[int, str | None], int] = {}
    views = np.array(
        [
            numbers.setdefault((video, s.subject if by_region[video] else None), len(numbers))
            for s, video in zip(true.segments, true.videos.tolist(), strict=True)
        ]
    )
    spans = spans_of(true.segments)
    middles = spans.mean(axis=1)
    instants = np.column_stack([middles, np.nextafter(middles, np.inf)])
    pairs = Overlaps.of_spans(instants, spans, (views, views))
    # An instant shares no time with anything, not even with itself.
    return (np.bincount(pairs.found, minlength=len(spans)) + (spans[:, 0] == spans[:, 1])).tolist()


def _bucket(value: float, upper_edges: dict[str, float]) -> str:
    return next(name for name, edge in upper_edges.items() if round(value, 6) <= edge)
