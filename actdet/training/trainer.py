"""Trains a detector's ensemble, and cross-validates that whole procedure.

Each member is first trained without its validation set, which chooses its epoch, and then
fine-tuned on all the data. The members' held-out predictions set the thresholds and the intervals.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actdet.detectors.architecture import Architecture
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Network, Schedule
from actdet.detectors.states import learn_states
from actdet.detectors.uncertainty import Calibration
from actdet.errors import ActdetError
from actdet.support.text import counted, listed
from actdet.training.checkpoints import Checkpoints
from actdet.training.config import TrainingConfig
from actdet.training.dataset import LabelledSpan, labels_in, standardised
from actdet.training.held_out import HeldOutPredictions
from actdet.training.jobs import Job, Jobs
from actdet.training.loop import Fit
from actdet.training.pilots import PILOT, Pilots
from actdet.training.splits import Split, folds, split

log = logging.getLogger(__name__)

FINE_TUNING_SHARE = 0.4  # of the chosen number of epochs
# An architecture that refines proposals gets them from this one, unless the user gives some.
PROPOSER = TrainingConfig("tb-ssad")


@dataclass(frozen=True)
class TrainedEnsemble:
    ensemble: Ensemble
    epoch: int
    threshold: float
    calibration: Calibration | None
    held_out: HeldOutPredictions  # on the training set, if nothing could be held out
    kept_aside: list[str]  # the videos that were held out, in whole or in part
    pilots: Pilots


@dataclass(frozen=True)
class Trainer:
    """Trains ensembles of one config, on any footage with these labels."""

    config: TrainingConfig
    labels: list[str]
    seed: int
    device: str
    checkpoints: Checkpoints
    jobs: Jobs
    candidates: Sequence[Sequence[str]]  # values of `reads`, of which held-out scores choose one
    is_cross_validated: bool = False  # if so, the user sees the folds' scores, and not its own

    def train(self, footage: Sequence[LabelledSpan]) -> TrainedEnsemble:
        if not labels_in(footage):
            raise ActdetError("There is no labelled segment to train on.")
        fit_pilot, max_epochs = replace(self, config=PILOT)._fit, self.config.settings.get("epochs")
        pilots = Pilots(footage, self.labels, fit_pilot, self.seed, max_epochs)
        streams = pilots.choose(self.candidates)
        footage = [labelled.reading(dict.fromkeys(streams)) for labelled in footage]
        proposer = None
        if self.config.architecture.refines and footage[0].proposals is None:
            log.info("Training a Tb-SSAD first, for its proposals.")
            trainer = self._sub_trainer("proposer", config=PROPOSER, candidates=[streams])
            first = trainer.train(footage)
            proposer = first.ensemble
            footage = [first.held_out.with_proposals(labelled, proposer) for labelled in footage]
        standardisers, footage = standardised(footage, streams)
        settings, schedule = self.config.resolve(footage, self.labels)
        splits = _splits(footage, schedule, np.random.default_rng(self.seed))
        _log_splits(footage, splits, is_scored=not self.is_cross_validated)

        networks_by_stream: dict[str, list[Network]] = {stream: [] for stream in streams}
        held_out, epochs = HeldOutPredictions(self.labels), []
        any_held_out = any(validation for _, validation in splits)
        members = []
        for number, (training, validation) in enumerate(splits, 1):
            title = f"Network {number} of {len(splits)}" if len(splits) > 1 else "Network"
            names = {x: f"{title} ({x})" if len(streams) > 1 else title for x in streams}
            fits = {
                x: self._fit(names[x], x, settings, schedule, training, validation) for x in names
            }
            scored = validation if any_held_out or number > 1 else training
            members.append((names, fits, bool(validation), scored))
        fine_tuned = []
        for names, fits, lacks_footage, scored in members:
            done = {stream: result() for stream, result in fits.items()}
            held_out.add(Ensemble({stream: [x.network] for stream, x in done.items()}), scored)
            for stream, (network, epoch) in done.items():
                epochs.append(epoch)
                if lacks_footage:
                    brief = schedule.model_copy(
                        update={"epochs": math.ceil(FINE_TUNING_SHARE * epoch)}
                    )
                    name = f"{names[stream]}, on all footage"
                    fine_tuned.append(
                        (stream, self._fit(name, stream, network, brief, footage, []))
                    )
                else:
                    networks_by_stream[stream].append(network)
        for stream, result in fine_tuned:
            networks_by_stream[stream].append(result().network)
        threshold, decoder = held_out.threshold(), None
        if schedule.decode:
            examples = [labelled.training_example(self.labels, streams[0]) for labelled in footage]
            instants = [i for i, label in enumerate(self.labels) if label in footage[0].instants]
            decoder = held_out.decode(threshold, learn_states(examples, len(self.labels), instants))
        calibration = held_out.calibration() if any_held_out else None
        kept_aside = sorted({labelled.video for _, validation in splits for labelled in validation})
        ensemble = Ensemble(networks_by_stream, proposer, standardisers, decoder)
        return TrainedEnsemble(
            ensemble, max(epochs), threshold, calibration, held_out, kept_aside, pilots
        )

    def cross_validate(self, footage: Sequence[LabelledSpan], count: int) -> HeldOutPredictions:
        """Repeats all of training without each fold, and pools the predictions on the folds."""
        held_out = HeldOutPredictions(self.labels)
        splits = folds(footage, count, np.random.default_rng(self.seed))
        if not all(validation and labels_in(training) for training, validation in splits):
            raise ActdetError(f"--folds {count}: there is too little labelled footage for so many.")
        for number, (training, validation) in enumerate(splits, 1):
            log.info("Fold %d of %d.", number, count)
            trained = self._sub_trainer(f"fold {number}").train(training)
            held_out.add(trained.ensemble, validation, trained.calibration, trained.threshold)
        return held_out

    def _sub_trainer(self, name: str, **changes: Any) -> "Trainer":
        return replace(self, checkpoints=self.checkpoints.within(name), **changes)

    def _fit(
        self,
        name: str,
        stream: str,
        start: Network | Architecture,
        schedule: Schedule,
        training: Sequence[LabelledSpan],
        validation: Sequence[LabelledSpan],
    ) -> Callable[[], Fit]:
        """Starts a `Job`, and returns a function that waits for it."""
        level = logging.DEBUG if self.config is PILOT else logging.INFO
        setup = self.labels, self.seed, self.device, self.checkpoints.named(name), level
        return self.jobs.start(Job(name, stream, start, schedule, training, validation, *setup))


def _splits(
    footage: Sequence[LabelledSpan], schedule: Schedule, rng: np.random.Generator
) -> list[Split]:
    """A split for each member. A fold is not held out if that would leave no label to train on."""
    everything: Split = (list(footage), [])
    if not schedule.keep_aside:
        return [everything] * schedule.members
    if schedule.members == 1:
        return [split(footage, rng)]
    splits = [s if labels_in(s[0]) else everything for s in folds(footage, schedule.members, rng)]
    if any(labels_in(validation) for _, validation in splits):
        return splits
    return [everything] * len(splits)


def _log_splits(footage: Sequence[LabelledSpan], splits: list[Split], is_scored: bool) -> None:
    def amount(footage: Sequence[LabelledSpan]) -> str:
        segments = counted(sum(len(labelled.segments) for labelled in footage), "segment")
        return f"{segments} in {counted(len({labelled.video for labelled in footage}), 'video')}"

    labels = labels_in(footage)
    validation = [labelled for _, held_out in splits for labelled in held_out]
    log.info("Training on %s, with %s.", amount(footage), counted(len(labels), "label"))
    if not validation:
        effect = "scores will be too optimistic" if is_scored else "threshold may be too high"
        log.warning("Nothing is held out for validation, so the %s.", effect)
    elif len(splits) > 1:
        log.info(
            "Training %d networks, each validated on another part of the footage.", len(splits)
        )
    else:
        log.info("Held out for validation: %s.", amount(validation))
    if is_scored and validation and (unscored := set(labels) - set(labels_in(validation))):
        log.info("Trained but not scored, since no example is held out: %s.", listed(unscored))
