"""Which footage is kept aside: a fifth of it, or each of several folds in turn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from actdet.support.arrays import Floats, Integers
from actdet.training.dataset import LabelledSpan

ASIDE_SHARE, MIN_ASIDE_SHARE = 0.2, 0.08
MIN_VIDEOS_TO_SPLIT = 4  # of fewer, a part of each is kept aside
SPLITS_TRIED = 200

Split = tuple[list[LabelledSpan], list[LabelledSpan]]  # to train on, and to keep aside


def folds(footage: Sequence[LabelledSpan], count: int, rng: np.random.Generator) -> list[Split]:
    """Keeps all footage aside once: whole videos, or with too few of those, a part of each."""
    groups = _by_video(footage)
    if len(groups) < count:
        return [_fold_in_time(footage, fold, count) for fold in range(count)]
    shares = _label_shares(groups)

    def misfit(places: Integers) -> float:
        return float(np.square(np.eye(count)[places].T @ shares).sum())

    even = np.arange(len(groups)) % count
    places = min((rng.permutation(even) for _ in range(SPLITS_TRIED)), key=misfit)
    return [_parted(groups, set(np.flatnonzero(places == fold))) for fold in range(count)]


def split(footage: Sequence[LabelledSpan], rng: np.random.Generator) -> Split:
    """Keeps about a fifth aside. Every label stays in training.

    Where no such split exists, nothing is kept aside.
    """
    groups, total = _by_video(footage), _label_counts(footage).total()
    by_video = _best_split(groups, rng) if len(groups) >= MIN_VIDEOS_TO_SPLIT else None
    # A video or two with hardly a segment would pick the epoch and the threshold by chance.
    if by_video and _label_counts(by_video[1]).total() >= MIN_ASIDE_SHARE * total:
        return by_video
    return _split_in_time(footage) or by_video or (list(footage), [])


def _best_split(groups: list[list[LabelledSpan]], rng: np.random.Generator) -> Split | None:
    """Of many random splits by video, the one nearest to keeping a fifth of each label aside."""
    by_video, size = _label_shares(groups), max(round(ASIDE_SHARE * len(groups)), 1)
    best, least_misfit = None, np.inf
    for _ in range(SPLITS_TRIED):
        chosen = rng.choice(len(groups), size, replace=False)
        shares = by_video[chosen].sum(axis=0).round(9)
        misfit = np.square(shares - ASIDE_SHARE).sum()
        if 0 < shares.max() < 1 and misfit < least_misfit:
            best, least_misfit = set(chosen), misfit
    return None if best is None else _parted(groups, best)


def _split_in_time(footage: Sequence[LabelledSpan]) -> Split | None:
    """Keeps the end of each stretch aside, unless it holds a label's only examples."""
    training, validation = list(footage), []
    for index, labelled in enumerate(footage):
        cut = round((1 - ASIDE_SHARE) * labelled.steps)
        if cut == labelled.steps:
            continue
        shortened = [*training[:index], labelled.part(0, cut), *training[index + 1 :]]
        if _label_counts(shortened).keys() == _label_counts(training).keys():
            training = shortened
            validation.append(labelled.part(cut, labelled.steps))
    return (training, validation) if _label_counts(validation) else None


def _fold_in_time(footage: Sequence[LabelledSpan], fold: int, count: int) -> Split:
    training: list[LabelledSpan] = []
    validation: list[LabelledSpan] = []
    for labelled in footage:
        first, stop = (round(labelled.steps * part / count) for part in (fold, fold + 1))
        training += [labelled.part(a, b) for a, b in ((0, first), (stop, labelled.steps)) if a < b]
        validation += [labelled.part(first, stop)] if first < stop else []
    return training, validation


def _by_video(footage: Sequence[LabelledSpan]) -> list[list[LabelledSpan]]:
    groups: dict[str, list[LabelledSpan]] = {}
    for labelled in footage:
        groups.setdefault(labelled.video, []).append(labelled)
    return list(groups.values())


def _parted(groups: list[list[LabelledSpan]], validation: set[int]) -> Split:
    return (
        [
            labelled
            for index, group in enumerate(groups)
            if index not in validation
            for labelled in group
        ],
        [
            labelled
            for index, group in enumerate(groups)
            if index in validation
            for labelled in group
        ],
    )


def _label_shares(groups: list[list[LabelledSpan]]) -> Floats:
    """Each group's share of each label's segments."""
    counts = [_label_counts(group) for group in groups]
    labels = sorted({label for found in counts for label in found})
    table = np.array([[found[label] for label in labels] for found in counts])
    return table / table.sum(axis=0)


def _label_counts(footage: Sequence[LabelledSpan]) -> Counter[str]:
    return Counter(segment.label for labelled in footage for segment in labelled.segments)
