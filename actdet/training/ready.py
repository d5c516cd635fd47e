"""Trains a ready detector on simulated evidence. `weights/rebuild.py` runs this."""

import numpy as np
import torch

from actdet.detectors.ensemble import Ensemble
from actdet.detectors.file import DetectorFile
from actdet.detectors.network import Example, Network
from actdet.detectors.ready import STEP_S, network_input, read_tracks
from actdet.detectors.settings import Schedule
from actdet.evidence.simulation import CLASSES, SimulatedVideo, simulate
from actdet.scoring.scores import score
from actdet.timeline import Segment, VideoTimeline
from actdet.training.loop import fit
from actdet.training.tuning import best_threshold

LABELS = [str(index) for index in range(CLASSES)]
TRACKS_WITH_ACTIONS, TRACKS_WITHOUT = 4, 2  # taken from each simulated video


def train_ready(network: Network, videos: int, schedule: Schedule, seed: int = 0) -> DetectorFile:
    rng = np.random.default_rng(seed)
    examples = [example for _ in range(videos) for example in _examples(_video(rng), rng)]
    aside = [_video(rng) for _ in range(max(videos // 40, 2))]
    truth = {str(index): _truth(video) for index, video in enumerate(aside)}

    def detect(network: Network, only_true: bool) -> dict[str, VideoTimeline]:
        found = {}
        for index, video in enumerate(aside):
            read = np.unique(video.classes) if only_true else np.arange(CLASSES)
            edges = STEP_S * np.arange(len(video.tracks) + 1)
            labels = [LABELS[column] for column in read]
            found[str(index)] = read_tracks(network, video.tracks[:, read], edges, labels, 0)
        return found

    def judge(network: Network) -> float:
        return score(detect(network, only_true=True), truth).average_map or 0

    best = fit(network, examples, judge, schedule, rng).network
    threshold = best_threshold(detect(best, only_true=False), truth)
    return DetectorFile(Ensemble({"rgb": [best]}), threshold)


def _video(rng: np.random.Generator) -> SimulatedVideo:
    """Mostly events of a few seconds; at times events of minutes, or a clip of a single one."""
    typical_length = float(np.clip(rng.lognormal(np.log(11), 0.9), 2.5, 300))
    events = rng.uniform(0.4, 2) if rng.random() < 0.15 else rng.uniform(4, 12)
    return simulate(int(np.clip(typical_length * events, 1, 1000)), typical_length, rng)


def _examples(video: SimulatedVideo, rng: np.random.Generator) -> list[Example]:
    """Tracks that have actions, and some of the most tempting ones that have none."""
    present = rng.permutation(np.unique(video.classes))
    tempting = [k for k in np.argsort(-video.tracks.max(axis=0))[:60] if k not in present]
    chosen = [*present[:TRACKS_WITH_ACTIONS], *rng.permutation(tempting)[:TRACKS_WITHOUT]]
    inputs: torch.Tensor = network_input(video.tracks[:, chosen])
    spans = [video.spans[video.classes == label] for label in chosen]
    return [Example(x, s, np.zeros(len(s), int)) for x, s in zip(inputs, spans, strict=True)]


def _truth(video: SimulatedVideo) -> VideoTimeline:
    actions = zip(video.classes, STEP_S * video.spans, strict=True)
    return VideoTimeline([Segment(LABELS[label], start, end) for label, (start, end) in actions])
