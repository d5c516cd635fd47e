"""The training loop, which every architecture shares."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from actdet import progress
from actdet.detectors.network import Example, Network, Schedule
from actdet.errors import ActdetError

log = logging.getLogger(__name__)

CHECKS = 5  # how often the network is scored in a run
WARM_UP = 0.1  # of the epochs
AVERAGE_MEMORY = 0.1  # share of the updates so far that the running average reaches back


@dataclass(frozen=True)
class Fit:
    network: Network
    epoch: int


def fit(
    network: Network,
    examples: Sequence[Example],
    judge: Callable[[Network], float] | None,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Fit:
    """Returns the weights' running average at the epoch that `judge` prefers, or else the last."""
    optimiser = torch.optim.AdamW(
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    average = AveragedModel(network, multi_avg_fn=_average_in)
    averaged = average.module.eval()
    assert isinstance(averaged, Network)
    best, best_score = Fit(averaged, schedule.epochs), -math.inf
    with progress.bar("Training", schedule.epochs) as report:
        for epoch in range(1, schedule.epochs + 1):
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * _rate(epoch, schedule.epochs)
            losses = []
            for loss in network.train().losses(examples, schedule, rng):
                losses.append(loss.item())
                if not math.isfinite(losses[-1]):
                    raise ActdetError(
                        f"Training stopped in epoch {epoch}: the loss is not finite. "
                        "Check the features for extreme values."
                    )
                optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
                optimiser.step()
                average.update_parameters(network)
            report(epoch)
            if judge is None or (schedule.epochs - epoch) % math.ceil(schedule.epochs / CHECKS):
                continue
            score = judge(averaged)
            log.info(
                "Epoch %d of %d: loss %.3f, validation mAP %.1f",
                *(epoch, schedule.epochs, np.mean(losses), 100 * score),
            )
            if score >= best_score:
                best, best_score = Fit(copy.deepcopy(averaged), epoch), score
    return best


def _average_in(averages: Sequence[Tensor], weights: Sequence[Tensor], count: Tensor | int) -> None:
    share = 1 / (1 + AVERAGE_MEMORY * float(count))
    for average, weight in zip(averages, weights, strict=True):
        average.detach().lerp_(weight, share)


def _rate(epoch: int, epochs: int) -> float:
    """A linear rise, then half a cosine."""
    return min(epoch / (WARM_UP * epochs), 1) * (1 + math.cos(math.pi * (epoch - 1) / epochs)) / 2
