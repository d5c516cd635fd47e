"""The training loop, which every architecture shares."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from actdet.detectors.example import TrainingExample
from actdet.detectors.network import Network, Schedule
from actdet.errors import ActdetError
from actdet.training.checkpoints import Checkpoint

AVERAGE_MEMORY = 0.1  # the moving average of the weights spans about this share of the updates
SGD_MOMENTUM = 0.9
_STATEFUL = ("network", "averaged", "optimiser")

Validation = Callable[[Network], float]


class Fit(NamedTuple):
    network: Network
    epoch: int


class Epoch(NamedTuple):
    number: int
    message: str | None  # if it was validated, or is the last


def fit(
    network: Network,
    examples: Sequence[TrainingExample],
    validate: Validation | None,
    schedule: Schedule,
    rng: np.random.Generator,
    checkpoint: Checkpoint | None = None,
) -> Iterator[Epoch | Fit]:
    """Yields each epoch, and then the network as of its best one by `validate`, or its last."""
    training = _TrainingState(network, schedule, rng)
    if checkpoint and (state := checkpoint.load()):
        training.restore(state)
    every = math.ceil(schedule.epochs / schedule.checks)
    while len(training.losses) < schedule.epochs:
        training.train_epoch(examples)
        epoch, message = len(training.losses), None
        if (schedule.epochs - epoch) % every == 0 and (validate or epoch == schedule.epochs):
            score = validate(training.averaged) if validate else None
            training.keep_if_best(score or 0)
            message = f"epoch {epoch} of {schedule.epochs}, loss {training.losses[-1]:.3f}"
            message += "" if score is None else f", validation score {100 * score:.1f}"
        if checkpoint and (checkpoint.is_due or epoch == schedule.epochs):
            checkpoint.save(training.state())
        yield Epoch(epoch, message)
    training.averaged.load_state_dict(training.best["weights"])
    yield Fit(training.averaged, training.best["epoch"])


class _TrainingState:
    """All that changes during training, so that it can be saved and resumed."""

    def __init__(self, network: Network, schedule: Schedule, rng: np.random.Generator) -> None:
        self.network, self.schedule, self.rng = network, schedule, rng
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self.parameters = list(network.parameters())
        options: dict[str, Any] = {"weight_decay": schedule.weight_decay, "fused": True}
        self.optimiser = (
            torch.optim.SGD(self.parameters, momentum=SGD_MOMENTUM, **options)
            if schedule.optimiser == "sgd"
            else torch.optim.AdamW(self.parameters, **options)
        )
        self.losses: list[float] = []  # each epoch's mean
        self.updates = 0
        self.best: dict[str, Any] = {"score": -math.inf}

    def train_epoch(self, examples: Sequence[TrainingExample]) -> None:
        schedule = self.schedule
        self.optimiser.param_groups[0]["lr"] = learning_rate(schedule, self.losses)
        means, weights = list(self.averaged.parameters()), [x.detach() for x in self.parameters]
        losses = []
        for loss in self.network.train().losses(examples, schedule, self.rng):
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise ActdetError(
                    f"Training stopped in epoch {len(self.losses) + 1}: the loss is not finite. "
                    "Check the features for extreme values, or lower the learning rate."
                )
            self.optimiser.zero_grad()
            loss.backward()
            if schedule.max_gradient:
                torch.nn.utils.clip_grad_norm_(self.parameters, schedule.max_gradient, foreach=True)
            self.optimiser.step()
            rate = 1 / (1 + AVERAGE_MEMORY * self.updates) if schedule.average_weights else 1
            get_ema_multi_avg_fn(1 - rate)(means, weights, None)
            self.updates += 1
        for averaged, buffer in zip(self.averaged.buffers(), self.network.buffers(), strict=True):
            averaged.copy_(buffer)
        self.losses.append(float(np.mean(losses)))

    def keep_if_best(self, score: float) -> None:
        if score >= self.best["score"]:
            weights = copy.deepcopy(self.averaged.state_dict())
            self.best = {"score": score, "epoch": len(self.losses), "weights": weights}

    def state(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in _STATEFUL}
        counts = {"losses": self.losses, "updates": self.updates, "best": self.best}
        random = {"numpy": self.rng.bit_generator.state, "torch": self._random_state()}
        return parts | counts | random

    def restore(self, state: dict[str, Any]) -> None:
        for name in _STATEFUL:
            getattr(self, name).load_state_dict(state[name])
        self.losses, self.updates, self.best = state["losses"], state["updates"], state["best"]
        self.rng.bit_generator.state = state["numpy"]
        device = self.network.device
        if device.type == "cpu":
            torch.set_rng_state(state["torch"])
        else:
            torch.get_device_module(device).set_rng_state(state["torch"], device)

    def _random_state(self) -> Tensor:
        device = self.network.device
        if device.type == "cpu":
            return torch.get_rng_state()
        return torch.get_device_module(device).get_rng_state(device)


WARM_UP = 0.1  # the share of the epochs in which the rate rises, under cosine decay
DECAY_STEPS = 3


def learning_rate(schedule: Schedule, losses: Sequence[float]) -> float:
    """The learning rate of the next epoch, given the loss of each epoch so far."""
    done, epochs = len(losses), schedule.epochs
    decays = 0
    if schedule.decay == "cosine":
        rise = min((done + 1) / (WARM_UP * epochs), 1)
        return schedule.learning_rate * rise * (1 + math.cos(math.pi * done / epochs)) / 2
    if schedule.decay == "steps":
        decays = min(done // schedule.decay_epochs, DECAY_STEPS)
    if schedule.decay == "plateau":
        least, waited = math.inf, 0
        for loss in losses:
            least, waited = (loss, 0) if loss < least else (least, waited + 1)
            if waited > schedule.decay_epochs:
                decays, waited = decays + 1, 0
    return schedule.learning_rate * schedule.decay_factor**decays
