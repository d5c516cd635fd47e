"""Splits footage for validation: one fifth is held out, or each of k folds in turn.

A split is by group, or else by video where there are enough videos. It is stratified by label.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from actdet.support.arrays import Floats, Integers
from actdet.training.dataset import LabelledSpan

VALIDATION_SHARE, MIN_VALIDATION_SHARE = 0.2, 0.08
MIN_VIDEOS_TO_SPLIT = 4  # with fewer, a part of each video is held out
SPLITS_TRIED = 200

Split = tuple[list[LabelledSpan], list[LabelledSpan]]  # (training, validation)


def folds(footage: Sequence[LabelledSpan], count: int, rng: np.random.Generator) -> list[Split]:
    """Splits for k-fold cross-validation: by video, or in time if there are too few videos.

    Groups are never split. If there are too few, the last folds hold nothing out.
    """
    groups = _groups(footage)
    if len(groups) < count and not _is_grouped(footage):
        return [_fold_in_time(footage, fold, count) for fold in range(count)]
    shares = _label_shares(groups)

    def imbalance(assignment: Integers) -> float:
        return float(np.square(np.eye(count)[assignment].T @ shares).sum())

    even = np.arange(len(groups)) % count
    assignment = min((rng.permutation(even) for _ in range(SPLITS_TRIED)), key=imbalance)
    return [_split_groups(groups, set(np.flatnonzero(assignment == fold))) for fold in range(count)]


def split(footage: Sequence[LabelledSpan], rng: np.random.Generator) -> Split:
    """Holds out about a fifth, such that every label stays in the training set.

    If no such split exists, the validation set is empty.
    """
    groups, total = _groups(footage), _label_counts(footage).total()
    if _is_grouped(footage):
        return _split_by_video(groups, rng) or (list(footage), [])
    by_video = _split_by_video(groups, rng) if len(groups) >= MIN_VIDEOS_TO_SPLIT else None
    # With hardly a segment to validate on, the epoch and the threshold would be chosen by chance.
    if by_video and _label_counts(by_video[1]).total() >= MIN_VALIDATION_SHARE * total:
        return by_video
    return _split_in_time(footage) or by_video or (list(footage), [])


def _split_by_video(groups: list[list[LabelledSpan]], rng: np.random.Generator) -> Split | None:
    """Of many random splits by video, the one nearest to holding out a fifth of each label."""
    by_video, size = _label_shares(groups), max(round(VALIDATION_SHARE * len(groups)), 1)
    best, least_imbalance = None, np.inf
    for _ in range(SPLITS_TRIED):
        chosen = rng.choice(len(groups), size, replace=False)
        shares = by_video[chosen].sum(axis=0).round(9)
        imbalance = np.square(shares - VALIDATION_SHARE).sum()
        if 0 < shares.max() < 1 and imbalance < least_imbalance:
            best, least_imbalance = set(chosen), imbalance
    return None if best is None else _split_groups(groups, best)


def _split_in_time(footage: Sequence[LabelledSpan]) -> Split | None:
    """Holds out the end of each span, unless that has a label's only segments."""
    training, validation = list(footage), []
    for index, labelled in enumerate(footage):
        cut = round((1 - VALIDATION_SHARE) * labelled.steps)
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


def _is_grouped(footage: Sequence[LabelledSpan]) -> bool:
    """A fold that trains on one group may split it, since the fold is scored on other groups."""
    return len({labelled.group for labelled in footage}) > 1


def _groups(footage: Sequence[LabelledSpan]) -> list[list[LabelledSpan]]:
    """The stated groups, or else a group for each video."""
    groups: dict[str | None, list[LabelledSpan]] = {}
    is_grouped = _is_grouped(footage)
    for labelled in footage:
        groups.setdefault(labelled.group if is_grouped else labelled.video, []).append(labelled)
    return list(groups.values())


def _split_groups(groups: list[list[LabelledSpan]], held_out: set[int]) -> Split:
    training: list[LabelledSpan] = []
    validation: list[LabelledSpan] = []
    for index, group in enumerate(groups):
        (validation if index in held_out else training).extend(group)
    return training, validation


def _label_shares(groups: list[list[LabelledSpan]]) -> Floats:
    """Each group's share of each label's segments."""
    counts = [_label_counts(group) for group in groups]
    labels = sorted({label for found in counts for label in found})
    table = np.array([[found[label] for label in labels] for found in counts])
    return table / table.sum(axis=0)


def _label_counts(footage: Sequence[LabelledSpan]) -> Counter[str]:
    return Counter(segment.label for labelled in footage for segment in labelled.segments)
