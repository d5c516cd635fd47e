"""Chooses a few steps to ask the judge about, and infers its answers for all the others.

For each phrase, the answers are a Gaussian process over the steps (Rasmussen and Williams 2006).
Its mean comes from the cheap networks' ranking, and steps with like features get like answers.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from actdet.search.episodes import sqrt_l2_normalise
from actdet.support.arrays import Floats

Ask = Callable[[Sequence[tuple[int, int]]], Floats]  # takes pairs of a step and a phrase's number
Likeness = Callable[[int], Floats]  # takes a step

# First all phrases are asked about the steps that are least alike, as far as the video has any.
SHARED_STEPS = 12
ROUNDS, STEPS_A_ROUND = 7, 4  # then each phrase chooses its own
MOST_PHRASES = 64  # of one video. The rest, which the ranking fits least, are not asked about
# The expected answer, from the ranking's mean over the video and from a step's rise over that.
BASE, PER_MEAN, PER_RISE = -0.6, 0.27, 1.0
# How far answers stray from it, as variances: for all steps together, in proportion to the rise,
# for steps that are alike, and for each by itself.
LEVEL, SLOPE, LIKENESS, NOISE = 4.0, 0.4, 2.0, 0.2
UNLIKE = 1.7  # the correlation of two typical steps is e to the minus this
DOUBT = 2.0  # a step is in doubt within so many standard deviations of a yes or a no


class Only(NamedTuple):
    """The steps of live video that can be asked about."""

    earlier: list[int]  # whose answers are known
    latest: list[int]  # one or none


class _Answers:
    """What is known of one phrase's answers."""

    def __init__(self, ranking: Floats) -> None:
        self._rise = (ranking - ranking.mean()) / max(ranking.std(), 1)
        self._factors = np.empty((0, len(ranking)))
        self.mean = BASE + PER_MEAN * ranking.mean() + PER_RISE * self._rise
        self.variance = LEVEL + SLOPE * self._rise**2 + LIKENESS
        self.asked: list[int] = []
        self._gains: list[tuple[int, Floats]] = []

    def plan(self, step: int, likeness: Likeness) -> None:
        """A question lowers the variance whatever its answer, so several can be chosen at once."""
        prior = LEVEL + SLOPE * self._rise[step] * self._rise + LIKENESS * likeness(step)
        covariance = prior - self._factors[:, step] @ self._factors
        factor = covariance / np.sqrt(covariance[step] + NOISE)
        self._factors, self.variance = np.vstack([self._factors, factor]), self.variance - factor**2
        self._gains.append((step, covariance / (covariance[step] + NOISE)))
        self.asked.append(step)

    def doubt(self, even: Floats) -> Floats:
        """`even` is the answer that would give each step even odds."""
        doubt = DOUBT * np.sqrt(self.variance.clip(0)) - np.abs(self.mean - even)
        doubt[self.asked] = 0
        return doubt

    def plan_where_in_doubt(self, even: Floats, likeness: Likeness) -> None:
        for _ in range(STEPS_A_ROUND):
            if (doubt := self.doubt(even)).max() > 0:
                self.plan(int(doubt.argmax()), likeness)

    @property
    def planned(self) -> list[int]:
        return [step for step, _ in self._gains]

    def learn(self, answer: float) -> None:
        """Takes the answer to the oldest planned question."""
        step, gain = self._gains.pop(0)
        self.mean = self.mean + gain * (answer - self.mean[step])


def inferred_answers(
    streams: Sequence[Floats],
    rankings: Floats,
    even: Floats,
    ask: Ask | None,
    only: Only | None = None,
) -> tuple[Floats, Floats]:
    """The answers' means and variances. They are steps × phrases, as `rankings` and `even` are."""
    phrases = [_Answers(ranking) for ranking in rankings.T]
    if ask:
        best = np.argsort(-rankings.max(axis=0), kind="stable")[:MOST_PHRASES].tolist()
        _ask_about({n: phrases[n] for n in best}, _likeness_of(streams), even, ask, only)
    means, variances = zip(*((x.mean, x.variance) for x in phrases), strict=True)
    return np.column_stack(means), np.column_stack(variances)


def guessed_answers(rankings: Floats) -> Floats:
    """Without the judge, all that stands for a yes is a rise over the video's lower quartile."""
    return (1 + PER_MEAN) * rankings - np.quantile(rankings, 0.25, axis=0)


def _ask_about(
    phrases: Mapping[int, _Answers], likeness: Likeness, even: Floats, ask: Ask, only: Only | None
) -> None:
    def ask_planned(for_all: Sequence[int] = ()) -> None:
        for step, answers in itertools.product(for_all, phrases.values()):
            answers.plan(step, likeness)
        if questions := [(step, number) for number, x in phrases.items() for step in x.planned]:
            for (_, number), answer in zip(questions, ask(questions), strict=True):
                phrases[number].learn(answer)

    if only:
        ask_planned(only.earlier)
        doubts = (x.doubt(even[:, number]) for number, x in phrases.items())
        ask_planned(only.latest if any((x[only.latest] > 0).any() for x in doubts) else [])
        return
    ask_planned(_least_alike(likeness))
    for _ in range(ROUNDS):
        for number, answers in phrases.items():
            answers.plan_where_in_doubt(even[:, number], likeness)
        ask_planned()


def _likeness_of(streams: Sequence[Floats]) -> Likeness:
    """Each step's correlation with a given one. Distances are relative to the video's own."""
    parts = [sqrt_l2_normalise(rows) for rows in streams]
    # A skipped step repeats the one before it, and so says nothing about the usual distance.
    is_new = np.append(True, (parts[0][1:] != parts[0][:-1]).any(axis=1))
    spreads = [2 * part[is_new].var(axis=0).sum() * len(parts) + 1e-3 for part in parts]
    x = np.hstack([part / np.sqrt(spread) for part, spread in zip(parts, spreads, strict=True)])
    x -= x.mean(axis=0)  # so that float32 is exact enough
    squares = np.square(x).sum(axis=1)
    return cache(lambda at: np.exp(-UNLIKE * (squares + squares[at] - x @ (2 * x[at])).clip(0)))


def _least_alike(likeness: Likeness) -> list[int]:
    steps, nearest = [0], likeness(0)
    while len(steps) < min(SHARED_STEPS, len(nearest) / 3) and nearest.min() < 0.9:
        steps.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, likeness(steps[-1]))
    return steps
