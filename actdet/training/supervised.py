"""Trains a class-specific detector on labelled footage."""

import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from actdet.detectors.calibration import Calibration
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Network
from actdet.detectors.settings import Schedule
from actdet.errors import ActdetError
from actdet.features.runtimes.devices import failures_of, limit_torch_threads
from actdet.scoring.scores import Scores
from actdet.text import counted, listed
from actdet.training.checkpoints import Checkpoints
from actdet.training.folds import Split, folds, split
from actdet.training.footage import Stretch, labels_in
from actdet.training.loop import fit
from actdet.training.plan import Plan
from actdet.training.trial import Trial

log = logging.getLogger(__name__)

# Labels are scarce, so training ends with this share of the chosen epochs over all of them.
FINAL_SHARE = 0.4
PROPOSER = Plan("tb-ssad")  # for an architecture that refines proposals, if it is given none


@dataclass(frozen=True)
class Outcome:
    ensemble: Ensemble
    epoch: int
    threshold: float
    calibration: Calibration | None
    trial: Trial  # on footage that was kept aside, or else on all
    kept_aside: list[str]  # videos


@dataclass(frozen=True)
class Trainer:
    plan: Plan
    labels: list[str]
    seed: int
    device: str
    checkpoints: Checkpoints

    def train(self, footage: Sequence[Stretch]) -> Outcome:
        if not labels_in(footage):
            raise ActdetError("There is no labelled segment to train on.")
        proposer = None
        if self.plan.architecture.refines and footage[0].proposals is None:
            log.info("Training a Tb-SSAD first, for its proposals.")
            first = self._for("proposer", plan=PROPOSER).train(footage)
            proposer = first.ensemble
            footage = [first.trial.with_proposals(stretch, proposer) for stretch in footage]
        streams = list(footage[0].streams)
        settings, schedule = self.plan.resolve(footage, self.labels)
        splits = _splits(footage, schedule, np.random.default_rng(self.seed))
        _describe(footage, splits)

        teams: dict[str, list[Network]] = {stream: [] for stream in streams}
        trial, epochs = Trial(self.labels), []
        any_aside = any(aside for _, aside in splits)
        for number, (training, aside) in enumerate(splits, 1):
            title = f"Network {number} of {len(splits)}" if len(splits) > 1 else "Network"
            fits = {
                stream: self._fit(
                    f"{title} ({stream})", stream, settings, schedule, training, aside
                )
                for stream in streams
            }
            member = Ensemble({stream: [network] for stream, (network, _) in fits.items()})
            trial.add(member, aside if any_aside or number > 1 else training)
            for stream, (network, epoch) in fits.items():
                if aside:
                    briefly = schedule.model_copy(update={"epochs": math.ceil(FINAL_SHARE * epoch)})
                    name = f"{title} ({stream}), on all footage"
                    network, _ = self._fit(name, stream, network, briefly, footage, [])
                teams[stream].append(network)
                epochs.append(epoch)
        calibration = trial.calibration() if any_aside else None
        kept_aside = sorted({stretch.video for _, aside in splits for stretch in aside})
        ensemble = Ensemble(teams, proposer)
        return Outcome(ensemble, max(epochs), trial.threshold(), calibration, trial, kept_aside)

    def cross_validate(self, footage: Sequence[Stretch], count: int) -> Scores:
        """Repeats all of training without each fold, and scores the folds' predictions at once."""
        trial = Trial(self.labels)
        splits = folds(footage, count, np.random.default_rng(self.seed))
        if not all(aside and labels_in(training) for training, aside in splits):
            raise ActdetError(f"--folds {count}: there is too little labelled footage for so many.")
        for number, (training, aside) in enumerate(splits, 1):
            log.info("Fold %d of %d.", number, count)
            outcome = self._for(f"fold {number}").train(training)
            trial.add(outcome.ensemble, aside, outcome.calibration)
        return trial.scores()

    def _for(self, name: str, **changes: Any) -> "Trainer":
        return replace(self, checkpoints=self.checkpoints.within(name), **changes)

    def _fit(
        self,
        name: str,
        stream: str,
        start: Network | dict[str, Any],
        schedule: Schedule,
        training: Sequence[Stretch],
        aside: Sequence[Stretch],
    ) -> tuple[Network, int]:
        """Trains a network further, or a new one of the given settings."""

        def judge(network: Network) -> float:
            trial = Trial(self.labels)
            trial.add(Ensemble({stream: [network]}), aside)
            return trial.merit()

        examples = [stretch.example(self.labels, stream) for stretch in training]
        # Each network has a seed of its own, so that a resumed run can skip the finished ones.
        rng = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        limit_torch_threads()
        with failures_of(self.device), _seeded(int(rng.integers(2**63)), self.device):
            network = start if isinstance(start, Network) else self.plan.architecture(**start)
            if network is not start:
                network.prepare(examples)
            network.to(self.device).requires_grad_()
            checkpoint, judged = self.checkpoints.named(name), judge if labels_in(aside) else None
            return fit(network, examples, judged, schedule, rng, checkpoint, name)


@contextmanager
def _seeded(seed: int, device: str) -> Iterator[None]:
    """The caller's random state is put back afterwards."""
    with (
        torch.random.fork_rng(devices=[device] if device.startswith("cuda") else []),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        torch.manual_seed(seed)
        yield


def _splits(
    footage: Sequence[Stretch], schedule: Schedule, rng: np.random.Generator
) -> list[Split]:
    """One for each member. A fold is not kept aside if that would leave nothing to learn."""
    everything: Split = (list(footage), [])
    if not schedule.keep_aside:
        return [everything] * schedule.members
    if schedule.members == 1:
        return [split(footage, rng)]
    splits = [s if labels_in(s[0]) else everything for s in folds(footage, schedule.members, rng)]
    return splits if any(labels_in(aside) for _, aside in splits) else [everything] * len(splits)


def _describe(footage: Sequence[Stretch], splits: list[Split]) -> None:
    def amount(stretches: Sequence[Stretch]) -> str:
        segments = counted(sum(len(stretch.segments) for stretch in stretches), "segment")
        return f"{segments} in {counted(len({stretch.video for stretch in stretches}), 'video')}"

    labels, aside = labels_in(footage), [stretch for _, aside in splits for stretch in aside]
    log.info("Training on %s, with %s.", amount(footage), counted(len(labels), "label"))
    if not aside:
        log.warning("No footage is kept aside, so the scores will flatter the detector.")
    elif len(splits) > 1:
        log.info("Each of %d networks first keeps a fold of it aside.", len(splits))
    else:
        log.info("Kept aside at first: %s.", amount(aside))
    if aside and (unscored := set(labels) - set(labels_in(aside))):
        log.info("Trained, but with no example kept aside to score: %s.", listed(unscored))
