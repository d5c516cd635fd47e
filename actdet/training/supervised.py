"""Trains a class-specific detector on labelled footage."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from actdet.detectors.detector import read_features
from actdet.detectors.network import Network
from actdet.scoring.scores import Scores, score
from actdet.text import counted, listed
from actdet.timeline import VideoTimeline
from actdet.training.footage import Stretch, split
from actdet.training.loop import fit
from actdet.training.tuning import best_threshold

log = logging.getLogger(__name__)

# Labels are scarce, so training ends with this share of the chosen epochs over all of them.
FINAL_SHARE = 0.4


@dataclass(frozen=True)
class Outcome:
    network: Network
    labels: list[str]
    epoch: int
    threshold: float
    scores: Scores  # from before the network saw the footage kept aside
    kept_aside: list[str]  # videos; if there are none, the scores are of the training footage


def train_on(
    footage: Sequence[Stretch], architecture: type[Network], seed: int, device: str
) -> Outcome:
    rng = np.random.default_rng(seed)
    training, aside = split(footage, rng)
    labels = sorted({segment.label for stretch in training for segment in stretch.segments})
    kept_aside = sorted({stretch.video for stretch in aside})
    _describe(training, aside, labels)
    judged = {str(index): stretch for index, stretch in enumerate(aside or training)}
    truth = {key: VideoTimeline(stretch.segments) for key, stretch in judged.items()}

    def detect(network: Network) -> dict[str, VideoTimeline]:
        return {
            key: read_features(network, stretch.rgb, stretch.edges, labels, threshold=0)
            for key, stretch in judged.items()
        }

    def judge(network: Network) -> float:
        scores = score(detect(network), truth)
        return float(np.mean([x for x in (scores.average_map, scores.frame_map) if x is not None]))

    examples = [stretch.example(labels) for stretch in training]
    # The caller's random state is put back afterwards.
    with (
        torch.random.fork_rng(devices=[device] if device.startswith("cuda") else []),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        torch.manual_seed(seed)
        network, schedule = architecture.for_examples(examples, len(labels))
        best = fit(network.to(device), examples, judge, schedule, rng)
        network, found = best.network, detect(best.network)
        if aside:
            log.info("Taking epoch %d, and learning from the footage kept aside too.", best.epoch)
            examples += [stretch.example(labels) for stretch in aside]
            briefly = replace(schedule, epochs=math.ceil(FINAL_SHARE * best.epoch))
            network = fit(network, examples, None, briefly, rng).network
    threshold = best_threshold(found, truth)
    return Outcome(network, labels, best.epoch, threshold, score(found, truth), kept_aside)


def _describe(training: list[Stretch], aside: list[Stretch], labels: list[str]) -> None:
    def amount(stretches: list[Stretch]) -> str:
        segments = counted(sum(len(stretch.segments) for stretch in stretches), "segment")
        return f"{segments} in {counted(len({stretch.video for stretch in stretches}), 'video')}"

    log.info("Training on %s, with %s.", amount(training), counted(len(labels), "label"))
    if not aside:
        log.warning("Too few segments to keep any aside: the scores will flatter the detector.")
        return
    log.info("Kept aside: %s.", amount(aside))
    if unscored := set(labels) - {s.label for stretch in aside for s in stretch.segments}:
        log.info("Trained, but with no example kept aside to score: %s.", listed(unscored))
