"""Simulates the evidence on which the ready detectors are trained. `rebuild.py` uses it.

A simulated video is a sequence of events, each an action or background. An event gives a
classifier's logits at each step, and appearance features in which change points are sought.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import torch

from actdet.detectors.ensemble import Ensemble
from actdet.detectors.example import TrainingExample
from actdet.detectors.file import DetectorFile
from actdet.detectors.network import Network, Schedule
from actdet.search.detector import network_input
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks, log_odds
from actdet.support.arrays import Floats, Integers
from actdet.training.loop import fit

CLASSES = 400
BACKGROUND_SHARE = 0.3  # of the events
LONG_WAIT_SHARE = 0.15  # of the background events, which then last ten times as long
SHORTEST = 0.8  # steps

# Each pair is a range, from which a value is drawn for each video or event.
SAME_SCENE = (0.0, 0.7)  # the share of events that follow the one before without a cut
SHOT_STEPS = (12.0, 120.0)  # from one cut to the next within an event
LOGIT_SCALE, BACKGROUND_LOGIT_SCALE = (2.2, 4.4), (1.7, 3.0)  # the logits' standard deviation
# The logits are drawn at unit scale, and these values are in that unit.
TRUE_MEAN, TRUE_DEVIATION = 3.0, 0.75  # of the true class's logit
NOISE = (0.25, 0.65)
# The true class's logit drifts within an action, and so does the scale of all logits.
TRUE_DRIFT, SCALE_DRIFT = (0.0, 0.8), (0.1, 0.35)
BURSTS_PER_STEP, BURST_SIZE = (0.0, 0.3), 1.0  # brief rises of a wrong class
# The number of appearance features, and their noise, which the logits do not share.
APPEARANCE, APPEARANCE_NOISE = 48, (0.3, 0.9)


@dataclass(frozen=True)
class SimulatedVideo:
    tracks: Tracks
    spans: Floats
    classes: Integers


def simulate(steps: int, typical_length: float, rng: np.random.Generator) -> SimulatedVideo:
    """A video of `steps` steps, whose events last about `typical_length` steps."""
    values = np.zeros((steps, CLASSES + APPEARANCE), np.float32)
    middles = np.arange(steps) + 0.5
    vocabulary = rng.choice(CLASSES, rng.integers(3, 30), replace=False)  # so that actions recur
    same_scene_share, appearance_noise = rng.uniform(*SAME_SCENE), rng.uniform(*APPEARANCE_NOISE)
    shot_steps = np.exp(rng.uniform(*np.log(SHOT_STEPS)))
    spans: list[tuple[float, float]] = []
    classes: list[int] = []
    scene: Floats = rng.normal(size=CLASSES)
    start, label = 0.0, -1
    while start < steps:
        label = (
            -1
            if rng.random() < BACKGROUND_SHARE
            else int(rng.choice(vocabulary[vocabulary != label]))
        )
        waits = label < 0 and rng.random() < LONG_WAIT_SHARE
        end = start + max(typical_length * rng.lognormal(0, 0.55) * (10 if waits else 1), SHORTEST)
        end = steps if end > steps - SHORTEST else end
        same_scene = rng.random() < same_scene_share
        scene = _correlated(scene, rng.uniform(0.4, 0.9) if same_scene else 0.15, rng)
        during = slice(max(int(start) - 3, 0), min(int(end) + 4, steps))
        event = _event(during.stop - during.start, scene, label, shot_steps, appearance_noise, rng)
        if label >= 0:
            spans.append((start, end))
            classes.append(label)

        # The event fades in over the one before: within a step at a cut, else more slowly.
        onset = rng.uniform(1, min(max((end - start) / 3, 1), 6)) if same_scene else 1
        share = ((middles[during, None] - start) / onset + 0.5).clip(0, 1) if start else 1
        values[during] = share * event + (1 - share) * values[during]
        start = end
    logits, episodes = pool_within_episodes(values[:, CLASSES:], values[:, :CLASSES])
    tracks = Tracks(log_odds(logits), episodes)
    return SimulatedVideo(tracks, np.reshape(spans, (-1, 2)), np.array(classes, int))


def _event(
    steps: int,
    scene: Floats,
    label: int,
    shot_steps: float,
    appearance_noise: float,
    rng: np.random.Generator,
) -> Floats:
    """For each step, the logits and then the appearance features."""
    event = rng.uniform(*NOISE) * _noise(steps, CLASSES, rng)
    strength = rng.normal(TRUE_MEAN, TRUE_DEVIATION)
    cuts = [0, *np.flatnonzero(rng.random(steps) < 1 / shot_steps), steps]
    for first, stop in itertools.pairwise(cuts):
        shot = _correlated(scene, rng.uniform(0.65, 0.95), rng) if len(cuts) > 2 else scene.copy()
        if label >= 0:
            shot[label] = strength + rng.normal(0, 0.35) * (len(cuts) > 2)
        event[first:stop] += shot
    noise_level = rng.lognormal(0, 0.25) * np.exp(0.3 * _noise(steps, 1, rng))
    appearance = event[:, :APPEARANCE] + appearance_noise * noise_level * _noise(
        steps, APPEARANCE, rng
    )
    if label >= 0:
        event[:, [label]] += rng.uniform(*TRUE_DRIFT) * _noise(steps, 1, rng)
    # For a moment, the classifier is sure of something else.
    for step in np.flatnonzero(rng.random(steps) < rng.uniform(*BURSTS_PER_STEP)):
        wrong_class = np.argsort(-event[step])[rng.integers(10)]
        event[step : step + rng.integers(1, 4), wrong_class] += rng.exponential(BURST_SIZE)
    event *= rng.uniform(*(LOGIT_SCALE if label >= 0 else BACKGROUND_LOGIT_SCALE))
    event *= np.exp(rng.uniform(*SCALE_DRIFT) * _noise(steps, 1, rng))
    return np.hstack([event, appearance])


def _correlated(scene: Floats, correlation: float, rng: np.random.Generator) -> Floats:
    """A random scene with this correlation to `scene`."""
    return correlation * scene + np.sqrt(1 - correlation**2) * rng.normal(size=CLASSES)


def _noise(steps: int, columns: int, rng: np.random.Generator) -> Floats:
    """Autoregressive noise of unit variance."""
    persistence = rng.uniform(0.2, 0.85)
    noise = rng.normal(size=(steps, columns))
    for step in range(1, steps):
        noise[step] = persistence * noise[step - 1] + np.sqrt(1 - persistence**2) * noise[step]
    return noise


def train_ready(
    network: Network, videos: int, schedule: Schedule, threshold: float, seed: int = 0
) -> DetectorFile:
    """Trains `network` on a number of simulated `videos`."""
    rng = np.random.default_rng(seed)
    examples = [
        example for _ in range(videos) for example in _examples(_random_video(rng), network, rng)
    ]
    *_, (trained, _) = fit(network, examples, None, schedule, rng)
    return DetectorFile(Ensemble({"rgb": [trained]}), threshold)


def _random_video(rng: np.random.Generator) -> SimulatedVideo:
    """Mostly events of a few seconds; at times events of minutes, or a clip of a single one."""
    typical_length = float(np.clip(rng.lognormal(np.log(11), 0.9), 2.5, 300))
    events = rng.uniform(0.4, 2) if rng.random() < 0.15 else rng.uniform(4, 12)
    return simulate(int(np.clip(typical_length * events, 1, 1000)), typical_length, rng)


TRACKS_WITH_ACTIONS, TRACKS_WITHOUT = 4, 2  # taken from each simulated video


def _examples(
    video: SimulatedVideo, network: Network, rng: np.random.Generator
) -> list[TrainingExample]:
    """Training examples from a video: tracks with actions, and some hard negatives."""
    present = rng.permutation(np.unique(video.classes))
    hard_negatives = [
        k for k in np.argsort(-video.tracks.log_odds.max(axis=0))[:60] if k not in present
    ]
    chosen = [*present[:TRACKS_WITH_ACTIONS], *rng.permutation(hard_negatives)[:TRACKS_WITHOUT]]
    inputs = torch.from_numpy(network_input(video.tracks.only(np.array(chosen)), network))
    spans = [video.spans[video.classes == label] for label in chosen]
    return [
        TrainingExample(x, s, np.zeros(len(s), int)) for x, s in zip(inputs, spans, strict=True)
    ]
