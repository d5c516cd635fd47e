"""Pilots are small, briefly trained networks that choose the streams and give a learning curve."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Schedule
from actdet.scoring.scores import Scores
from actdet.training.config import TrainingConfig
from actdet.training.dataset import LabelledSpan, labels_in, standardised
from actdet.training.held_out import HeldOutPredictions, selection_score
from actdet.training.loop import Fit
from actdet.training.splits import folds

log = logging.getLogger(__name__)

PILOT = TrainingConfig(settings={"mirror": False})
FOLDS = 3
UPDATES = 200  # as many for half of the footage, so that only the amount of it differs

MIN_GAIN, MIN_LABEL_GAIN = 0.02, 0.05  # in average precision. Smaller gains are noise
# A label's curve is also flat while there are too few examples to learn it at all.
FEW_SEGMENTS, NOT_LEARNT = 15, 0.25
MAX_LABELS = 3


@dataclass(frozen=True)
class LearningCurve:
    """The pilots' held-out average mAP, from a third and from two thirds of the footage."""

    from_one_third: float
    from_two_thirds: float
    still_improving: list[str]  # the labels that gained most, best first
    too_rare: list[str]

    @classmethod
    def of(cls, fewer: Scores, more: Scores, final: Scores) -> Self:
        """Compares the pilots' scores. `final` holds those of the detector's own networks."""
        before = {label: scores.average_ap or 0 for label, scores in fewer.per_class.items()}
        after = {label: scores.average_ap or 0 for label, scores in more.per_class.items()}
        too_rare = [
            label
            for label, scores in final.per_class.items()
            if scores.segments < FEW_SEGMENTS and (scores.average_ap or 0) < NOT_LEARNT
        ]
        gains = {x: after[x] - before[x] for x in after if x in before and x not in too_rare}
        ranked = sorted(gains, key=lambda label: -gains[label])[:MAX_LABELS]
        improving = [label for label in ranked if gains[label] >= MIN_LABEL_GAIN]
        return cls(fewer.average_map or 0, more.average_map or 0, improving, too_rare)

    @property
    def is_rising(self) -> bool:
        return self.from_two_thirds - self.from_one_third >= MIN_GAIN


class Pilots:
    """Cross-validates quick networks, to choose the streams and to tell if more labels would help.

    `fit` starts one with the config `PILOT`, for at most the user's `max_epochs`.
    """

    def __init__(
        self,
        footage: Sequence[LabelledSpan],
        labels: list[str],
        fit: Callable[..., Callable[[], Fit]],
        seed: int,
        max_epochs: int | None,
    ) -> None:
        self._footage, self._labels, self._fit = footage, labels, fit
        self._seed, self._max_epochs = seed, max_epochs
        self._scores: dict[tuple[str, ...], Callable[[], Scores | None]] = {}

    def choose(self, candidates: Sequence[Sequence[str]]) -> Sequence[str]:
        """The streams that score best. The first win a tie, or if there is too little to go by."""
        if len(candidates) == 1:
            return candidates[0]
        log.info("Comparing the streams with quick pilot networks.")
        names = [" and ".join(streams) for streams in candidates]
        figures = [selection_score(x) for on in list(map(self._on_all, candidates)) if (x := on())]
        if not figures:
            log.info("The detector reads %s. There are too few labels to compare others.", names[0])
            return candidates[0]
        chosen = int(np.argmax(figures))
        compared = ", ".join(f"{n} {100 * x:.1f}" for n, x in zip(names, figures, strict=True))
        log.info("The detector reads %s (validation scores: %s).", names[chosen], compared)
        return candidates[chosen]

    def learning_curve(self, streams: Sequence[str], final: Scores) -> LearningCurve | None:
        log.info("Estimating with pilot networks whether more labels would help.")
        started = self._cross_validate(streams, halved=True), self._on_all(streams)
        fewer, more = (result() for result in started)
        return LearningCurve.of(fewer, more, final) if fewer and more else None

    def _on_all(self, streams: Sequence[str]) -> Callable[[], Scores | None]:
        if (key := tuple(streams)) not in self._scores:
            self._scores[key] = self._cross_validate(streams, halved=False)
        return self._scores[key]

    def _cross_validate(self, streams: Sequence[str], halved: bool) -> Callable[[], Scores | None]:
        """Each fold's pilot learns from the two other folds, or from one if it is `halved`."""
        _, footage = standardised(self._footage, streams)
        splits = folds(footage, FOLDS, np.random.default_rng(self._seed))
        started = []
        for number, (others, validation) in enumerate(splits):
            training = splits[number - 1][1] if halved else others
            if not (labels_in(training) and validation):
                continue
            settings, schedule = PILOT.resolve(training, self._labels)
            schedule = self._shortened(schedule, training)
            title = f"Pilot {number + 1} of {len(splits)}{', on half' if halved else ''}"
            fits = {
                x: self._fit(f"{title} ({x})", x, settings, schedule, training, []) for x in streams
            }
            started.append((fits, validation))

        @cache
        def scores() -> Scores | None:
            held_out = HeldOutPredictions(self._labels)
            while started:
                fits, validation = started.pop(0)
                held_out.add(Ensemble({x: [fit().network] for x, fit in fits.items()}), validation)
            return held_out.scores() if labels_in(held_out.footage) else None

        return scores

    def _shortened(self, schedule: Schedule, footage: Sequence[LabelledSpan]) -> Schedule:
        crops = sum(math.ceil(labelled.steps / schedule.crop) for labelled in footage)
        wanted = UPDATES // math.ceil(crops / schedule.batch_size)
        epochs = min(max(wanted, schedule.epochs // 10), self._max_epochs or schedule.epochs)
        return schedule.model_copy(update={"epochs": epochs})
