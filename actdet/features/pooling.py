"""Pools a backbone's feature map over the actor, who is wherever the picture has changed.

A mean over the whole picture drowns a small actor in the scene. Here, each place counts by its
squared distance from the background, which is a running mean of that place's own vectors.
"""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from actdet.runtimes.devices import on_host
from actdet.support.arrays import Floats, beside

MEMORY = 100  # steps. It is the background's time constant
WARM_UP = 16  # a shot's background starts as the mean of this many of its first steps
NEW_SHOT_SHARE = 0.75  # a new shot starts when over this share of the picture has changed
TINY = 1e-6  # keeps the weights equal where nothing has changed

Repeated = tuple[Floats, int]  # a map, and the number of consecutive steps that it stands for


class Background(NamedTuple):
    """Each row of a step has its own, because the padding at a clip's ends changes its vectors."""

    vectors: Floats  # shaped as a map: rows × height × width × channels
    steps: int  # how many maps it is the mean of, up to `MEMORY`


class Pooled(NamedTuple):
    actor: Floats  # rows × channels
    position: Floats  # rows × the values of `_places`, and the logarithms of `_amounts`
    background: Background  # after these steps. Pooling can resume from it


class Pooling:
    """Pools one video's maps in order. A shot's results come once `WARM_UP` steps are known.

    The maps are NumPy's arrays or tensors, and stay on their device. `limit` is the backbone's
    `new_shot_distance`. A resumed run starts from a `background`.
    """

    def __init__(self, limit: float, background: Background | None = None) -> None:
        self._limit, self._background, self._batch_size = limit, background, 1
        self._ahead: deque[Repeated] = deque()

    def add(self, batch: Sequence[Repeated]) -> Iterator[Pooled]:
        self._ahead += batch
        self._batch_size = max(self._batch_size, len(batch))
        while self._ahead and (self._background or sum(x[1] for x in self._ahead) >= WARM_UP):
            yield from self._next()

    def finish(self) -> Iterator[Pooled]:
        while self._ahead:
            yield from self._next()

    def _next(self) -> Iterator[Pooled]:
        """Takes the next maps to be of one shot, so that the device is waited for only once."""
        is_new_shot, background = not self._background, self._background or self._first_background()
        background = background._replace(vectors=beside(self._ahead[0][0], background.vectors))
        taken = list(itertools.islice(self._ahead, min(background.steps, self._batch_size)))
        changes, afterwards, weights, actors, shrunk = [], [], [], [], []
        for feature_map, count in taken:
            changes.append(change := _Change.between(feature_map, background.vectors))
            # While a map repeats, its change shrinks by the same factor everywhere.
            left, steps = 1.0, background.steps
            for _ in range(count):
                shrunk.append(left)
                left *= 1 - 1 / (steps := min(steps + 1, MEMORY))
            afterwards.append(background := Background(feature_map - change.residual * left, steps))
            weights.append(weight := change.distances + TINY)
            weight /= weight.sum(axis=(1, 2), keepdims=True)
            actors.append(weighted_sum(weight, feature_map))
        kept = is_new_shot + self._in_the_shot(changes[is_new_shot:])
        self._background = background if kept == len(taken) else None
        if not (counts := [self._ahead.popleft()[1] for _ in range(kept)]):
            return
        amounts = _amounts(on_host([x.distances for x in changes[:kept]])).repeat(counts, axis=0)
        amounts *= np.square(shrunk[: len(amounts)])[:, None, None]
        places = _places(on_host(weights[:kept])).repeat(counts, axis=0)
        positions = np.concatenate([places, np.log1p(amounts)], axis=-1, dtype=np.float32)
        rows = on_host(actors[:kept]).repeat(counts, axis=0)
        for after, count, stop in zip(
            afterwards, counts, itertools.accumulate(counts), strict=False
        ):
            actor, position = (np.concatenate(x[stop - count : stop]) for x in (rows, positions))
            yield Pooled(actor, position, after)

    def _first_background(self) -> Background:
        """The mean of the first step's map and of those after it that are in the same shot."""
        each_step = itertools.chain.from_iterable(itertools.starmap(itertools.repeat, self._ahead))
        maps = itertools.islice(each_step, WARM_UP)
        mean, steps = next(maps), 1
        while later := list(itertools.islice(maps, min(steps, self._batch_size))):
            changes, means = [], [mean]
            for number, feature_map in enumerate(later, steps + 1):
                changes.append(_Change.between(feature_map, means[-1]))
                means.append(means[-1] + changes[-1].residual / number)
            mean, steps = means[kept := self._in_the_shot(changes)], steps + kept
            if kept < len(later):
                break
        return Background(mean, steps)

    def _in_the_shot(self, changes: Sequence["_Change"]) -> int:
        """How many of the changes come before the first that starts a new shot."""
        if not changes:
            return 0
        has_changed = on_host([change.shares for change in changes]).mean(axis=1) > self._limit
        return [*(has_changed.mean(axis=(1, 2)) > NEW_SHOT_SHARE), True].index(True)


class _Change(NamedTuple):
    residual: Floats
    distances: Floats  # squared, for each row and place
    shares: Floats  # the same, as a share of the vectors' energy

    @classmethod
    def between(cls, feature_map: Floats, background: Floats) -> "_Change":
        distances = _energy(residual := feature_map - background)
        return cls(
            residual, distances, distances / (_energy(feature_map) + _energy(background) + TINY)
        )


def _energy(vectors: Any) -> Floats:
    # Unlike a matrix product, einsum gives the same bits with any number of threads. In PyTorch it
    # is one, which a program may have allowed to round coarsely.
    if isinstance(vectors, np.ndarray):
        return np.einsum("tyxc,tyxc->tyx", vectors, vectors)
    return (vectors * vectors).sum(-1)


def weighted_sum(weights: Floats, feature_map: Any) -> Floats:
    """Over the places of each row."""
    if isinstance(feature_map, np.ndarray):
        return np.einsum("tyx,tyxc->tc", weights, feature_map)
    return (weights[..., None] * feature_map).sum((1, 2))


def _places(weights: Floats) -> Floats:
    """The actor's centre (y, x), its standard deviations (y, x) and their covariance.

    The picture reaches from -1 to 1. The weights are squared, so that noise counts for little.
    """
    sharp = np.square(weights, dtype=float)
    total, *sums = np.einsum("ntyx,myx->mnt", sharp, _monomials(*weights.shape[2:]))
    y, x, yy, xx, yx = sums / total
    deviations = np.sqrt(np.maximum([yy - y**2, xx - x**2], 0))
    return np.stack([y, x, *deviations, yx - y * x], axis=-1)


@cache
def _monomials(height: int, width: int) -> Floats:
    """1, y, x, y², x² and yx at each place."""
    centres = ((np.arange(size) + 0.5) / size * 2 - 1 for size in (height, width))
    y, x = np.meshgrid(*centres, indexing="ij")
    return np.stack([np.ones_like(y), y, x, y * y, x * x, y * x])


def _amounts(distances: Floats) -> Floats:
    """The mean and the largest squared distance in each row."""
    return np.stack([distances.mean(axis=(2, 3), dtype=float), distances.max(axis=(2, 3))], axis=-1)
