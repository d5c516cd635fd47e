"""Simulates the evidence on which the ready detectors are trained. `rebuild.py` uses it."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch

from actdet.detectors.ensemble import Ensemble
from actdet.detectors.file import DetectorFile
from actdet.detectors.network import Network, Schedule, TrainingExample
from actdet.search.detector import network_input
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks, log_odds
from actdet.support.arrays import Floats, Integers
from actdet.training.loop import fit

CLASSES = 400
NO_ACTION, LONG_WAIT = 0.3, 0.15  # share of events, and of those that last ten times as long
SHORTEST = 0.8  # steps
SAME_SCENE = (0.0, 0.7)  # share of events that follow the one before without a cut
SHOT_STEPS = (12.0, 120.0)  # from one cut to the next within an event
# An event's spread of logits, and in units of that: the true class's logit, and the noise.
SPREAD, SPREAD_WITHOUT_ACTION = (2.2, 4.4), (1.7, 3.0)
TRUE_MEAN, TRUE_DEVIATION = 3.0, 0.75
NOISE = (0.25, 0.65)
# An action has telling and untelling phases, and the classifier's confidence wavers as a whole.
TRUE_DRIFT, SPREAD_DRIFT = (0.0, 0.8), (0.1, 0.35)
BURSTS_PER_STEP, BURST_SIZE = (0.0, 0.3), 1.0
# Features also change in ways that no class sees: this many of them, by so much.
LOOKS, LOOKS_NOISE = 48, (0.3, 0.9)

TRACKS_WITH_ACTIONS, TRACKS_WITHOUT = 4, 2  # taken from each simulated video


@dataclass(frozen=True)
class SimulatedVideo:
    tracks: Tracks
    spans: Floats
    classes: Integers


def simulate(steps: int, typical_length: float, rng: np.random.Generator) -> SimulatedVideo:
    """A video of `steps` steps, whose events last about `typical_length` steps."""
    values = np.zeros((steps, CLASSES + LOOKS), np.float32)
    middles = np.arange(steps) + 0.5
    cast = rng.choice(CLASSES, rng.integers(3, 30), replace=False)  # so that actions recur
    same_scene_share, looks_noise = rng.uniform(*SAME_SCENE), rng.uniform(*LOOKS_NOISE)
    shot_steps = np.exp(rng.uniform(*np.log(SHOT_STEPS)))
    spans: list[tuple[float, float]] = []
    classes: list[int] = []
    scene: Floats = rng.normal(size=CLASSES)
    start, label = 0.0, -1
    while start < steps:
        label = -1 if rng.random() < NO_ACTION else int(rng.choice(cast[cast != label]))
        waits = label < 0 and rng.random() < LONG_WAIT
        end = start + max(typical_length * rng.lognormal(0, 0.55) * (10 if waits else 1), SHORTEST)
        end = steps if end > steps - SHORTEST else end
        same_scene = rng.random() < same_scene_share
        scene = _like(scene, rng.uniform(0.4, 0.9) if same_scene else 0.15, rng)
        during = slice(max(int(start) - 3, 0), min(int(end) + 4, steps))
        event = _event(during.stop - during.start, scene, label, shot_steps, looks_noise, rng)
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
    looks_noise: float,
    rng: np.random.Generator,
) -> Floats:
    """The logits of each step, and then its looks."""
    event = rng.uniform(*NOISE) * _noise(steps, CLASSES, rng)
    strength = rng.normal(TRUE_MEAN, TRUE_DEVIATION)
    cuts = [0, *np.flatnonzero(rng.random(steps) < 1 / shot_steps), steps]
    for first, stop in itertools.pairwise(cuts):
        shot = _like(scene, rng.uniform(0.65, 0.95), rng) if len(cuts) > 2 else scene.copy()
        if label >= 0:
            shot[label] = strength + rng.normal(0, 0.35) * (len(cuts) > 2)
        event[first:stop] += shot
    restlessness = rng.lognormal(0, 0.25) * np.exp(0.3 * _noise(steps, 1, rng))
    looks = event[:, :LOOKS] + looks_noise * restlessness * _noise(steps, LOOKS, rng)
    if label >= 0:
        event[:, [label]] += rng.uniform(*TRUE_DRIFT) * _noise(steps, 1, rng)
    # For a moment, the classifier is sure of something else.
    for step in np.flatnonzero(rng.random(steps) < rng.uniform(*BURSTS_PER_STEP)):
        rival = np.argsort(-event[step])[rng.integers(10)]
        event[step : step + rng.integers(1, 4), rival] += rng.exponential(BURST_SIZE)
    event *= rng.uniform(*(SPREAD if label >= 0 else SPREAD_WITHOUT_ACTION))
    event *= np.exp(rng.uniform(*SPREAD_DRIFT) * _noise(steps, 1, rng))
    return np.hstack([event, looks])


def _like(scene: Floats, likeness: float, rng: np.random.Generator) -> Floats:
    return likeness * scene + np.sqrt(1 - likeness**2) * rng.normal(size=CLASSES)


def _noise(steps: int, columns: int, rng: np.random.Generator) -> Floats:
    """Autoregressive noise of unit variance."""
    memory = rng.uniform(0.2, 0.85)
    noise = rng.normal(size=(steps, columns))
    for step in range(1, steps):
        noise[step] = memory * noise[step - 1] + np.sqrt(1 - memory**2) * noise[step]
    return noise


def train_ready(
    network: Network, videos: int, schedule: Schedule, threshold: float, seed: int = 0
) -> DetectorFile:
    rng = np.random.default_rng(seed)
    examples = [
        example for _ in range(videos) for example in _examples(_random_video(rng), network, rng)
    ]
    trained = fit(network, examples, None, schedule, rng).network
    return DetectorFile(Ensemble({"rgb": [trained]}), threshold)


def _random_video(rng: np.random.Generator) -> SimulatedVideo:
    """Mostly events of a few seconds; at times events of minutes, or a clip of a single one."""
    typical_length = float(np.clip(rng.lognormal(np.log(11), 0.9), 2.5, 300))
    events = rng.uniform(0.4, 2) if rng.random() < 0.15 else rng.uniform(4, 12)
    return simulate(int(np.clip(typical_length * events, 1, 1000)), typical_length, rng)


def _examples(
    video: SimulatedVideo, network: Network, rng: np.random.Generator
) -> list[TrainingExample]:
    """Tracks that have actions, and some of the most tempting ones that have none."""
    present = rng.permutation(np.unique(video.classes))
    tempting = [k for k in np.argsort(-video.tracks.log_odds.max(axis=0))[:60] if k not in present]
    chosen = [*present[:TRACKS_WITH_ACTIONS], *rng.permutation(tempting)[:TRACKS_WITHOUT]]
    inputs: torch.Tensor = network_input(video.tracks.only(np.array(chosen)), network)
    spans = [video.spans[video.classes == label] for label in chosen]
    return [
        TrainingExample(x, s, np.zeros(len(s), int)) for x, s in zip(inputs, spans, strict=True)
    ]
