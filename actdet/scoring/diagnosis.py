"""What to fix: DETAD's kinds of error (Alwassel et al. 2018), and the PDAN paper's breakdowns."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from actdet.scoring.segments import (
    Ranking,
    Videos,
    average_precisions,
    by_label,
    overlaps_of,
    partners,
)
from actdet.timeline import Segment, VideoTimeline

KINDS = {
    "double detection": "A better segment has found the same action. Raise --threshold.",
    "wrong label": "Right place, other label. Add examples of the confused labels, or merge them.",
    "localisation": "Right label, poor boundaries. Label starts and ends alike throughout.",
    "confusion": "Other label and poor boundaries. Add examples of the confused labels.",
    "background": "Nothing is labelled there. Check for missing labels, or add such footage.",
}
NEAR = 0.1  # tIoU, under which a detection lies in the background
TOP = 10  # detections of a label that are counted, for each true segment
LEAST_PRECISION = 0.05  # normalised. A match further down the list is as good as a miss
LENGTHS = {"up to 3 s": 3, "3 to 6 s": 6, "6 to 12 s": 12, "12 to 18 s": 18, "over 18 s": np.inf}
LONG_S = 10  # of a label's mean length, and of its standard deviation
CONCURRENCIES = {"alone": 1, "2 to 5 at once": 5, "6 to 9 at once": 9, "10 or more": np.inf}
MOST_CONFUSIONS = 10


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


Key = tuple[str, str, int]  # a true segment: its label, its video, and its number among those


@dataclass(frozen=True)
class _Verdict:
    score: float
    taken: Key | None
    kind: str | None = None
    mistaken: str | None = None  # the true label that lies there


def diagnose(
    found: Videos, truth: Videos, overlap: float, frame_aps: dict[str, float]
) -> Diagnosis:
    true = {
        (label, name, index): segment
        for label, videos in by_label(truth).items()
        for name, segments in videos.items()
        for index, segment in enumerate(segments)
    }
    counts = Counter(label for label, _, _ in true)
    verdicts = _verdicts(found, truth, overlap)
    usual = round(fmean(counts.values()))
    # Of a label that is never true, as many are taken as of a usual one. They cost no mAP.
    top = {label: own[: TOP * counts.get(label, usual)] for label, own in verdicts.items()}
    found_well = {
        key for label in counts for key in _found_well(verdicts[label], counts[label], usual)
    }

    def mean_ap(among: Collection[Key], without: str | None = None) -> float:
        """Matches of other true segments are set aside, and false positives are kept."""
        own = Counter(label for label, _, _ in among)
        return fmean(_ap(verdicts[label], among, count, without) for label, count in own.items())

    def groups(names: dict[Key, str], order: Collection[str]) -> dict[str, Group]:
        members = {group: {key for key in true if names[key] == group} for group in order}
        return {g: Group(len(m), len(m - found_well), mean_ap(m)) for g, m in members.items() if m}

    durations = _duration_groups(true)
    by_duration = groups({key: durations[key[0]] for key in true}, ("short", "long", "varied"))
    for group in by_duration:
        if aps := [ap for label, ap in frame_aps.items() if durations[label] == group]:
            by_duration[group] = replace(by_duration[group], frame_map=fmean(aps))
    lengths = {key: _bucket(s.end - s.start, LENGTHS) for key, s in true.items()}
    at_once = {key: _bucket(_at_once(s, truth[key[1]]), CONCURRENCIES) for key, s in true.items()}
    kinds = Counter(verdict.kind for own in top.values() for verdict in own)
    confused = Counter((v.mistaken, label) for label, own in top.items() for v in own if v.mistaken)
    whole = mean_ap(true)
    errors = {kind: Errors(kinds[kind], mean_ap(true, without=kind) - whole) for kind in KINDS}
    return Diagnosis(
        overlap,
        whole,
        kinds[None],
        errors,
        groups(lengths, LENGTHS),
        by_duration,
        groups(at_once, CONCURRENCIES),
        [Confusion(*pair, count) for pair, count in confused.most_common(MOST_CONFUSIONS)],
        _advice(errors, missed=1 - len(found_well) / len(true)),
    )


def _advice(errors: dict[str, Errors], missed: float) -> str:
    worst = max(errors, key=lambda kind: errors[kind].cost)
    if missed > errors[worst].cost:
        return "Most is lost to misses. Lower --threshold, or label more of what is missed."
    return f"Most is lost to {worst}. {KINDS[worst]}" if errors[worst].cost > 0 else ""


def _verdicts(found: Videos, truth: Videos, overlap: float) -> dict[str, list[_Verdict]]:
    """For each label, best first."""
    verdicts: dict[str, list[_Verdict]] = defaultdict(list)
    for label, videos in by_label(found).items():
        for name, segments in sorted(videos.items()):
            true = truth[name].segments if name in truth else []
            ranked = sorted(segments, key=lambda segment: -segment.rank)
            verdicts[label] += _judged(ranked, true, (label, name), overlap)
        verdicts[label].sort(key=lambda verdict: -verdict.score)
    return verdicts


def _judged(
    ranked: list[Segment], true: list[Segment], place: tuple[str, str], overlap: float
) -> Iterator[_Verdict]:
    is_own = np.array([segment.label == place[0] for segment in true], bool)
    overlaps = overlaps_of(ranked, true)
    [taken] = partners(overlaps[:, is_own], [overlap])
    for segment, partner, row in zip(ranked, taken, overlaps, strict=True):
        if partner >= 0:
            yield _Verdict(segment.rank, (*place, int(partner)))
        elif row.max(initial=0) < NEAR:
            yield _Verdict(segment.rank, None, "background")
        else:
            nearest = int((row + 1e-9 * is_own).argmax())  # of equals, one of its own label
            fits = row[nearest] >= overlap
            if is_own[nearest]:
                yield _Verdict(segment.rank, None, "double detection" if fits else "localisation")
            else:
                kind = "wrong label" if fits else "confusion"
                yield _Verdict(segment.rank, None, kind, true[nearest].label)


def _ap(
    verdicts: list[_Verdict], among: Collection[Key], truths: int, without: str | None
) -> float:
    kept = [v for v in verdicts if (v.taken in among if v.taken else v.kind != without)]
    hits = np.array([[verdict.taken is not None for verdict in kept]], bool)
    blank = np.zeros(len(kept))
    return average_precisions(Ranking(blank, hits, blank > 0, blank.astype(int), truths))[0]


def _found_well(verdicts: list[_Verdict], truths: int, usual: int) -> Iterator[Key]:
    """Precision is taken as if every label had the usual number of segments."""
    hits = 0
    for position, verdict in enumerate(verdicts, 1):
        if verdict.taken:
            hits += 1
            weight = hits / truths * usual
            if weight / (weight + position - hits) > LEAST_PRECISION:
                yield verdict.taken


def _duration_groups(true: dict[Key, Segment]) -> dict[str, str]:
    lengths = defaultdict(list)
    for segment in true.values():
        lengths[segment.label].append(segment.end - segment.start)
    return {
        label: "varied" if np.std(own) > LONG_S else "long" if fmean(own) > LONG_S else "short"
        for label, own in lengths.items()
    }


def _at_once(segment: Segment, video: VideoTimeline) -> int:
    """The actions under way at its middle, itself included."""
    middle = (segment.start + segment.end) / 2
    return max(sum(other.start <= middle < other.end for other in video.segments), 1)


def _bucket(value: float, upper_edges: dict[str, float]) -> str:
    return next(name for name, edge in upper_edges.items() if round(value, 6) <= edge)
