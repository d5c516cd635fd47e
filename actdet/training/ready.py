"""Trains a ready detector on simulated evidence. `weights/rebuild.py` runs this."""

import numpy as np
import torch

from actdet.detectors.ensemble import Ensemble
from actdet.detectors.file import DetectorFile
from actdet.detectors.network import Example, Network
from actdet.detectors.ready import network_input
from actdet.detectors.settings import Schedule
from actdet.evidence.simulation import SimulatedVideo, simulate
from actdet.training.loop import fit

TRACKS_WITH_ACTIONS, TRACKS_WITHOUT = 4, 2  # taken from each simulated video


def train_ready(
    network: Network, videos: int, schedule: Schedule, threshold: float, seed: int = 0
) -> DetectorFile:
    rng = np.random.default_rng(seed)
    examples = [example for _ in range(videos) for example in _examples(_video(rng), network, rng)]
    trained = fit(network, examples, None, schedule, rng).network
    return DetectorFile(Ensemble({"rgb": [trained]}), threshold)


def _video(rng: np.random.Generator) -> SimulatedVideo:
    """Mostly events of a few seconds; at times events of minutes, or a clip of a single one."""
    typical_length = float(np.clip(rng.lognormal(np.log(11), 0.9), 2.5, 300))
    events = rng.uniform(0.4, 2) if rng.random() < 0.15 else rng.uniform(4, 12)
    return simulate(int(np.clip(typical_length * events, 1, 1000)), typical_length, rng)


def _examples(video: SimulatedVideo, network: Network, rng: np.random.Generator) -> list[Example]:
    """Tracks that have actions, and some of the most tempting ones that have none."""
    present = rng.permutation(np.unique(video.classes))
    tempting = [k for k in np.argsort(-video.tracks.log_odds.max(axis=0))[:60] if k not in present]
    chosen = [*present[:TRACKS_WITH_ACTIONS], *rng.permutation(tempting)[:TRACKS_WITHOUT]]
    inputs: torch.Tensor = network_input(video.tracks.only(np.array(chosen)), network)
    spans = [video.spans[video.classes == label] for label in chosen]
    return [Example(x, s, np.zeros(len(s), int)) for x, s in zip(inputs, spans, strict=True)]
