"""Which footage is kept aside: a fifth of it, or each of several folds in turn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from actdet.arrays import Floats, Integers
from actdet.training.footage import Stretch

ASIDE_SHARE, MIN_ASIDE_SHARE = 0.2, 0.08
MIN_VIDEOS_TO_SPLIT = 4  # of fewer, a part of each is kept aside
SPLITS_TRIED = 200

Split = tuple[list[Stretch], list[Stretch]]  # to train on, and to keep aside


def folds(stretches: Sequence[Stretch], count: int, rng: np.random.Generator) -> list[Split]:
    """Keeps all footage aside once: whole videos, or with too few of those, a part of each."""
    groups = _by_video(stretches)
    if len(groups) < count:
        return [_fold_in_time(stretches, fold, count) for fold in range(count)]
    shares = _label_shares(groups)

    def misfit(places: Integers) -> float:
        return float(np.square(np.eye(count)[places].T @ shares).sum())

    even = np.arange(len(groups)) % count
    places = min((rng.permutation(even) for _ in range(SPLITS_TRIED)), key=misfit)
    return [_parted(groups, set(np.flatnonzero(places == fold))) for fold in range(count)]


def split(stretches: Sequence[Stretch], rng: np.random.Generator) -> Split:
    """Keeps about a fifth aside. Every label stays in training.

    Where no such split exists, nothing is kept aside.
    """
    groups, total = _by_video(stretches), _label_counts(stretches).total()
    by_video = _best_split(groups, rng) if len(groups) >= MIN_VIDEOS_TO_SPLIT else None
    # A video or two with hardly a segment would pick the epoch and the threshold by chance.
    if by_video and _label_counts(by_video[1]).total() >= MIN_ASIDE_SHARE * total:
        return by_video
    return _split_in_time(stretches) or by_video or (list(stretches), [])


def _best_split(groups: list[list[Stretch]], rng: np.random.Generator) -> Split | None:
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


def _split_in_time(stretches: Sequence[Stretch]) -> Split | None:
    """Keeps the end of each stretch aside, unless it holds a label's only examples."""
    training, aside = list(stretches), []
    for index, stretch in enumerate(stretches):
        cut = round((1 - ASIDE_SHARE) * stretch.steps)
        if cut == stretch.steps:
            continue
        shortened = [*training[:index], stretch.part(0, cut), *training[index + 1 :]]
        if _label_counts(shortened).keys() == _label_counts(training).keys():
            training = shortened
            aside.append(stretch.part(cut, stretch.steps))
    return (training, aside) if _label_counts(aside) else None


def _fold_in_time(stretches: Sequence[Stretch], fold: int, count: int) -> Split:
    training: list[Stretch] = []
    aside: list[Stretch] = []
    for stretch in stretches:
        first, stop = (round(stretch.steps * part / count) for part in (fold, fold + 1))
        training += [stretch.part(a, b) for a, b in ((0, first), (stop, stretch.steps)) if a < b]
        aside += [stretch.part(first, stop)] if first < stop else []
    return training, aside


def _by_video(stretches: Sequence[Stretch]) -> list[list[Stretch]]:
    groups: dict[str, list[Stretch]] = {}
    for stretch in stretches:
        groups.setdefault(stretch.video, []).append(stretch)
    return list(groups.values())


def _parted(groups: list[list[Stretch]], aside: set[int]) -> Split:
    return (
        [stretch for index, group in enumerate(groups) if index not in aside for stretch in group],
        [stretch for index, group in enumerate(groups) if index in aside for stretch in group],
    )


def _label_shares(groups: list[list[Stretch]]) -> Floats:
    """Each group's share of each label's segments."""
    counts = [_label_counts(group) for group in groups]
    labels = sorted({label for found in counts for label in found})
    table = np.array([[found[label] for label in labels] for found in counts])
    return table / table.sum(axis=0)


def _label_counts(stretches: Sequence[Stretch]) -> Counter[str]:
    return Counter(segment.label for stretch in stretches for segment in stretch.segments)
