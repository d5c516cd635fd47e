"""Decodes labels that exclude each other as one sequence of states, with a segment for each bout.

It works on a network's segments, and so serves every architecture. Time is counted in steps.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from actdet.detectors.example import TrainingExample, total_steps
from actdet.detectors.prediction import Prediction, concatenate
from actdet.support.arrays import Flags, Floats, Integers
from actdet.timeline import intersections, merged, without

# Of the shorter of two segments. They coincide if they overlap by more, and are neighbours if
# their boundaries are nearer.
NEAR = 0.5
ADJOINING = 0.25  # the same share, within which two boundaries may be taken for one
MAX_COINCIDING = 0.02  # of the rarer label's segments, for two labels to exclude each other
# A label joins others only if, placed at random, this many of its segments would fall on those that
# it seems to exclude. If none did, chance is ruled out with 95% confidence.
MIN_EXPECTED = 3
MOSTLY = 0.75
WEAKEST = 0.5  # of the threshold. A segment this weak is reported if it fits between two others
TRANSITION_WEIGHT = 0.3
MIN_LOG_RATIO = -1.0  # so that a confident segment survives a transition that was never labelled
GAPLESS = 0.98  # of the coded time. A coder leaves a frame between states, or starts a little late
SHORTEST_FILLER = 2  # steps. A shorter part of a gap goes to its neighbours


@dataclass(frozen=True)
class States:
    """Classes that exclude each other. The tables are indexed by positions in `classes`."""

    classes: list[int]
    log_ratios: list[list[float]]  # of how often the column follows the row, against chance
    adjoin: list[list[bool]]  # whether the column, where it follows, starts as the row ends
    pauses: list[float]  # two segments with a shorter gap are one bout
    is_gapless: bool = False  # one of them holds at all times


@dataclass(frozen=True)
class Decoder:
    """Rescores a prediction so that the segments to report are those that reach `threshold`."""

    threshold: float
    class_thresholds: list[float]  # on the network's own scores
    states: list[States]

    @classmethod
    def checked(cls, fields: Mapping[str, Any], class_count: int) -> Self:
        """Builds it from a file's JSON. Raises `ValueError` if that does not fit the classes."""
        decoder = TypeAdapter(cls).validate_python(fields)
        thresholds = np.array([decoder.threshold, *decoder.class_thresholds])
        if len(thresholds) != class_count + 1 or not ((thresholds > 0) & (thresholds <= 1)).all():
            raise ValueError("the thresholds are out of range")
        for states in decoder.states:
            size = len(states.classes)
            shapes = [
                np.shape(table) for table in (states.log_ratios, states.adjoin, states.pauses)
            ]
            if shapes != [(size, size), (size, size), (size,)]:
                raise ValueError("the tables do not fit the states")
        return decoder

    def __call__(self, found: Prediction, steps: int) -> Prediction:
        # Multiplying the odds moves a class's threshold to the common one, and keeps its ranking.
        factors = _odds(self.threshold) / _odds(np.array(self.class_thresholds))
        odds = _odds(found.scores) * factors[found.classes]
        found = replace(found.only(np.arange(len(odds))), scores=odds / (1 + odds))  # a copy
        for states in self.states:
            found = self._decode(found, states, steps)
        return found

    def _decode(self, found: Prediction, states: States, steps: int) -> Prediction:
        """May change `found` in place. The segments that lose stay in it, under the threshold."""
        rows = np.flatnonzero(np.isin(found.classes, states.classes))
        candidates = rows[found.scores[rows] >= WEAKEST * self.threshold]
        kinds = np.searchsorted(states.classes, found.classes[candidates])
        gains = found.scores[candidates] / self.threshold - 1
        best = best_sequence(found.spans[candidates], kinds, gains, np.array(states.log_ratios))
        path = candidates[best]
        if states.is_gapless:
            fillers = _fillers(found, path, states, steps)
            path = np.append(path, len(found.scores) + np.arange(len(fillers.scores)))
            found = replace(concatenate([found, fillers]), step_scores=found.step_scores)
            path = path[np.argsort(found.spans[path, 1], kind="stable")]
        scores = found.scores.copy()
        found.scores[rows] = 0.99 * self.threshold * np.tanh(scores[rows] / self.threshold)
        bouts = _joined(found, path, states)
        for first, *rest in bouts:
            found.scores[first] = max(self.threshold, *scores[[first, *rest]])
        if states.is_gapless:
            found.spans[bouts[0][0], 0], found.spans[bouts[-1][0], 1] = 0, steps
        return found


def _odds(scores: Floats | float) -> Floats:
    kept = np.clip(scores, 1e-9, 1 - 1e-6, dtype=float)
    return kept / (1 - kept)


def best_sequence(spans: Floats, kinds: Integers, gains: Floats, log_ratios: Floats) -> list[int]:
    """Viterbi's algorithm over segments: the best total gain of any that do not coincide.

    Neighbours also gain or lose by how usual their transition is. The result is in time order.
    """
    order = np.argsort(spans[:, 1], kind="stable")
    (starts, ends), kinds = spans[order].T, kinds[order]
    lengths = ends - starts
    # Index 0 stands for the empty sequence, and index i + 1 for those that end with segment i.
    totals, previous, best_until = np.zeros(len(order) + 1), [0], [0]
    for index, first in enumerate(np.searchsorted(ends, starts - NEAR * lengths).tolist()):
        near = slice(first, index)
        overlap = (ends[near] - starts[index]) / np.minimum(lengths[near], lengths[index])
        transition = TRANSITION_WEIGHT * log_ratios[kinds[near], kinds[index]] * (overlap > -NEAR)
        through = np.where(overlap < NEAR, totals[1:][near] + transition, -np.inf)
        options = np.append(totals[best_until[first]], through)
        choice = int(options.argmax())
        previous.append(first + choice if choice else best_until[first])
        totals[index + 1] = options[choice] + gains[order[index]]
        best_until.append(max(index + 1, best_until[-1], key=totals.__getitem__))
    path, last = [], best_until[-1]
    while last:
        path.append(int(order[last - 1]))
        last = previous[last]
    return path[::-1]


def _fillers(found: Prediction, path: Integers, states: States, steps: int) -> Prediction:
    """Segments for the time that the rows in `path` leave open, of the likeliest state there."""
    if found.step_scores is not None:
        likeliest = np.take(states.classes, found.step_scores[:, states.classes].argmax(axis=1))
    else:
        likeliest = np.full(steps, states.classes[0])
        rows = np.flatnonzero(np.isin(found.classes, states.classes))
        for row in rows[np.argsort(found.scores[rows], kind="stable")]:
            likeliest[slice(*found.spans[row].round().clip(0).astype(int))] = found.classes[row]
    changes, parts = np.flatnonzero(np.diff(likeliest)) + 1, list[tuple[float, float]]()
    for start, end in without([(0, steps)], map(tuple, found.spans[path])):
        parts += itertools.pairwise([start, *changes[(start < changes) & (changes < end)], end])
    spans = np.array([(a, b) for a, b in parts if b - a >= SHORTEST_FILLER]).reshape(-1, 2)
    if not (len(spans) or len(path)):
        spans = np.array([[0.0, steps]])
    deviations = None if found.deviations is None else np.ones(spans.shape)
    classes = likeliest[spans.mean(axis=1).astype(int)]
    return Prediction(spans, classes, np.zeros(len(spans)), deviations)


def _joined(found: Prediction, rows: Integers, states: States) -> list[list[int]]:
    """Returns the rows of each bout, whose first row is stretched over all of them.

    Bouts that overlap, or that should adjoin, are given one common boundary.
    """
    spans, bouts = found.spans, [[int(row)] for row in rows[:1]]
    kinds = np.searchsorted(states.classes, found.classes[rows])
    for row, (before, kind) in zip(rows[1:], itertools.pairwise(kinds), strict=True):
        last = bouts[-1][0]
        gap, lengths = spans[row, 0] - spans[last, 1], np.diff(spans[[last, row]])[:, 0]
        is_close = gap < ADJOINING * lengths.min()
        if states.is_gapless:
            gap, is_close = 0, True
        if before == kind and is_close and max(gap, 0) < states.pauses[kind]:
            spans[last, 1] = spans[row, 1]
            if found.deviations is not None:
                found.deviations[last, 1] = found.deviations[row, 1]
            bouts[-1].append(row)
            continue
        if gap < 0 or states.is_gapless or (is_close and states.adjoin[before][kind]):
            # A short segment's boundaries are the more exact.
            both = np.average([spans[last, 1], spans[row, 0]], weights=lengths**-2)
            spans[last, 1] = spans[row, 0] = both
        bouts.append([row])
    return bouts


def learn_states(
    examples: Sequence[TrainingExample], class_count: int, instants: Collection[int] = ()
) -> list[States]:
    """Sorts the classes into sets of states. One whose own segments coincide is in none.

    The classes in `instants` fill no time, though their windows may.
    """
    counts, covered = np.zeros((2, class_count))
    coinciding = np.zeros((class_count, class_count))
    for example in examples:
        spans, classes = example.spans, example.classes
        lengths = np.diff(spans)[:, 0]
        np.add.at(counts, classes, 1)
        np.add.at(covered, classes, lengths)
        for index, span in enumerate(spans):
            shares = intersections(span[None], spans)[0] / np.minimum(lengths, lengths[index])
            shares[index] = 0
            np.add.at(coinciding[classes[index]], classes[shares > NEAR], 1)
    covered /= total_steps(examples)
    excludes = coinciding <= MAX_COINCIDING * np.minimum.outer(counts, counts)

    others = excludes & ~np.eye(class_count, dtype=bool)
    is_state = counts * (others @ covered) >= MIN_EXPECTED
    compatible = excludes & np.outer(is_state, is_state)

    lasting = [x for x in np.argsort(-covered, kind="stable").tolist() if x not in instants]
    gapless = _gapless_sets(
        examples, [x for x in lasting if counts[x] and excludes[x, x]], excludes
    )
    sets: list[list[int]] = []
    for new in np.argsort(-counts, kind="stable").tolist():
        if not (counts[new] and excludes[new, new]) or any(new in known for known in gapless):
            continue
        if fitting := next((known for known in sets if compatible[new, known].all()), None):
            fitting.append(new)
        else:
            sets.append([new])
    return [
        replace(_transitions(examples, sorted(classes)), is_gapless=classes in gapless)
        for classes in gapless + sets
    ]


def _gapless_sets(
    examples: Sequence[TrainingExample], classes: list[int], excludes: Flags
) -> list[list[int]]:
    """Sets of these classes that exclude each other and fill the time, tried in this order."""
    sets, free = [], list(classes)
    for first in (x for x in classes if x in free):
        members = [first]
        for other in free:
            if other != first and excludes[other, members].all():
                members.append(other)
        spans = (merged(map(tuple, x.spans[np.isin(x.classes, members)])) for x in examples)
        filled = sum(end - start for of_example in spans for start, end in of_example)
        if members[1:] and filled >= GAPLESS * total_steps(examples):
            sets.append(members)
            free = [x for x in free if x not in members]
    return sets


def _transitions(examples: Sequence[TrainingExample], classes: list[int]) -> States:
    following, adjoining = np.zeros((2, len(classes), len(classes)))
    gaps: list[list[float]] = [[] for _ in classes]
    for example in examples:
        rows = np.flatnonzero(np.isin(example.classes, classes))
        rows = rows[np.argsort(example.spans[rows, 0], kind="stable")]
        kinds, spans = np.searchsorted(classes, example.classes[rows]), example.spans[rows]
        for (before, after), pair in zip(*map(itertools.pairwise, (kinds, spans)), strict=True):
            gap, shorter = pair[1][0] - pair[0][1], np.diff(pair).min()
            following[before, after] += gap < NEAR * shorter
            adjoining[before, after] += gap < min(ADJOINING * shorter, 0.5)
        for kind, pauses in enumerate(gaps):
            pauses += list(spans[kinds == kind][1:, 0] - spans[kinds == kind][:-1, 1])
    # Two imaginary transitions from each class, spread as by chance, smooth the counts.
    chance = (following.sum(axis=0) + 1) / (following.sum() + len(classes))
    observed = (following + 2 * chance) / (following.sum(axis=1, keepdims=True) + 2)
    longest = max(len(example.features) for example in examples)
    return States(
        classes,
        np.log(observed / chance).clip(MIN_LOG_RATIO).round(3).tolist(),
        (adjoining > MOSTLY * following).tolist(),
        [round(float(np.quantile(pauses or [longest], 0.1)) / 2, 3) for pauses in gaps],
    )
