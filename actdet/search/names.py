"""Search by name: I3D's own classifier names what it knows, and all movement is `UNKNOWN`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from actdet.backbones.i3d import I3D
from actdet.detectors.architecture import Member
from actdet.detectors.dense import mean_over
from actdet.detectors.detector import in_steps, significant
from actdet.errors import UsageError
from actdet.features.file import Features
from actdet.features.holdings import Request
from actdet.features.recipe import Recipe
from actdet.search.detector import LOWEST_NEAR_MISS, ReadyDetector
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks, in_parts, kinetics_classifier, kinetics_labels, log_odds
from actdet.search.judge import Judge
from actdet.search.movement import movement_in, unknown_actions
from actdet.support.arrays import Floats, Rows
from actdet.timeline import NEAR_MISSES, STEP_S, UNKNOWN, Lane, Segment, VideoTimeline, spans_of

# The share of the names that are right, on clips of Kinetics, by the network's score in units of
# its own threshold.
NETWORK_SCORES, CHANCES = (0, 1.25, 1.9, 2.5), (0, 0.07, 0.5, 0.88)
# The judge checks at most so many of a video's names, from this chance up.
MOST_CHECKED, LOWEST_CHECKED = 16, 0.1
# By its answer: the change in a name's log-odds. It also says yes to names that are only near.
ANSWERS, CHANGES = (-2, 0, 5), (-3, -0.2, 1.5)
# A name that fills its video may only describe the scene, and I3D's logits are low in scenes unlike
# Kinetics. By its mean logit, such a name loses this share of its chance, unless the judge sees it.
LOGITS, SHARES_LOST = (11.5, 13), (0.5, 0)
LOWEST_DOUBT = 0.3  # the checks decide what is shown, and leave the order of the rest


class KineticsEvidence:
    indifferent_to = frozenset({"view", "stride", "rate"})

    def __init__(self, recipe: Recipe) -> None:
        self.labels, self.recipe, self.reads = kinetics_labels(), recipe, list(recipe.by_stream)
        self.name = "Kinetics-400 scores" + f" of {'+'.join(self.reads)}" * ("flow" in self.reads)
        self.width = I3D.width * len(self.reads)

    @cached_property
    def classifier(self) -> tuple[Floats, Floats]:
        return kinetics_classifier(self.recipe)

    def tracks(self, rows: Rows, pace: int) -> Tracks:
        matrix, bias = self.classifier
        values, episodes = pool_within_episodes(rows, rows @ matrix.T, pace)
        for part in in_parts(values):
            part[:] = log_odds(part + bias)
        return Tracks(values, episodes)


class NameDetector(ReadyDetector):
    """Scores a name by the chance that it is right, and marks all movement, named or not."""

    evidence: KineticsEvidence

    def __init__(self, network: Member, threshold: float, recipe: Recipe, judge: Judge) -> None:
        super().__init__(network, KineticsEvidence(recipe), 0.5)
        self.labels, self._judge = [*self.labels, UNKNOWN], judge
        self._scores, self._chances = [*(threshold * x for x in NETWORK_SCORES), 1], [*CHANCES, 1]

    @property
    def request(self) -> Request:
        return replace(super().request, needs_movement=UNKNOWN in self.labels)

    def narrow_to(self, wanted: Sequence[str]) -> None:
        try:
            super().narrow_to(wanted)
        except UsageError as error:
            raise UsageError(f"{error} For any other action, describe it with --find.") from None

    def detect(
        self,
        features: Features,
        threshold: float,
        proposals: Sequence[Segment] | None = None,
        with_attention: bool = False,
    ) -> VideoTimeline:
        score = float(np.interp(min(threshold, LOWEST_CHECKED), self._chances, self._scores))
        found = super().detect(features, score)
        moves, edges = movement_in(features), features.edges
        names = found.segments or found.near_misses
        # I3D names any picture, even a black one, so it is believed only as far as things move.
        chances = self._chance(np.array([name.rank for name in names]))
        chances *= mean_over(moves, in_steps(names, edges))
        chances = significant(self._checked(names, chances, features), 4).tolist()
        segments = [replace(name, score=x) for name, x in zip(names, chances, strict=True)]
        segments += unknown_actions(moves, edges) if UNKNOWN in self.labels else []
        segments.sort(key=lambda segment: -segment.rank)
        kept = [segment for segment in segments if segment.rank >= threshold]
        if steps := found.steps and found.steps.only({segment.lane for segment in kept}):
            wanted, known = ((x[:-1] + x[1:]) / 2 for x in (steps.edges, edges))
            moving = np.interp(wanted, known, moves)
            curves = {lane: self._chance(x) * moving for lane, x in steps.curves.items()}
            curves |= {Lane(None, UNKNOWN): moving} if UNKNOWN in self.labels else {}
            steps = replace(steps, curves={k: significant(x, 4) for k, x in curves.items()})
        misses = [] if kept else [s for s in segments[:NEAR_MISSES] if s.rank >= LOWEST_NEAR_MISS]
        return replace(found, segments=kept, steps=steps, near_misses=misses)

    def _chance(self, scores: Floats) -> Floats:
        return np.interp(scores, self._scores, self._chances)

    def _checked(self, names: Sequence[Segment], chances: Floats, features: Features) -> Floats:
        """The judge sees the middle of the best names, if it is installed."""
        fills = np.diff(spans_of(names))[:, 0] / features.edges[-1]
        lost = fills**2 * np.interp(self._mean_logits(names, features), LOGITS, SHARES_LOST)
        checked = chances * (1 - lost)
        best = np.argsort(-chances, kind="stable")[:MOST_CHECKED]
        best = best[chances[best] >= LOWEST_CHECKED]
        if len(best) and features.header.source.file and self._judge.is_installed:
            # On the grid of steps, names of one stretch share their pictures.
            middles = np.floor(spans_of(names)[best].mean(axis=1) / STEP_S) * STEP_S
            with self._judge.of(features.header) as judge:
                answers = judge.ask(
                    [(t, names[i].label) for t, i in zip(middles, best, strict=True)]
                )
            raised = chances[best] * np.exp(np.interp(answers, ANSWERS, CHANGES))
            checked[best] = raised / (raised + 1 - chances[best])
        return np.maximum(checked, np.minimum(chances, LOWEST_DOUBT + chances / 100))

    def _mean_logits(self, names: Sequence[Segment], features: Features) -> Floats:
        (matrix, bias), spans = self.evidence.classifier, in_steps(names, features.edges)
        columns, logits = np.array([self._columns[x.label] for x in names]), np.zeros(len(names))
        used = np.unique(columns.astype(int))
        for column, curve in zip(used, (features.joined @ matrix[used].T).T, strict=True):
            logits[columns == column] = mean_over(curve + bias[column], spans[columns == column])
        return logits
