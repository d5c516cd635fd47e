"""Made-up evidence with known answers, on which the ready detectors are trained.

It imitates a 400-way classifier watching a sequence of events. Each event gives every class a
lasting logit, so that some are confusable with the true one; noise is correlated from step to
step; and the softmax couples all tracks, as it does on real video.
"""

from dataclasses import dataclass

import numpy as np

from actdet.arrays import Floats, Integers
from actdet.evidence import log_odds

CLASSES = 400
NO_ACTION = 0.3  # share of events
SAME_SCENE = 0.35  # share of events that follow the one before without a cut
# An event's spread of logits, and in units of that: the true class's logit, and the noise.
SPREAD, SPREAD_WITHOUT_ACTION = (2.2, 4.4), (1.7, 3.0)
TRUE_MEAN, TRUE_DEVIATION = 3.0, 0.75
NOISE = (0.25, 0.65)
# An action has telling and untelling phases, and the classifier's confidence wavers as a whole.
TRUE_DRIFT, SPREAD_DRIFT = (0.0, 0.8), (0.1, 0.35)
BURSTS_PER_STEP, BURST_SIZE = (0.0, 0.3), 1.0


@dataclass(frozen=True)
class SimulatedVideo:
    tracks: Floats  # steps × classes
    spans: Floats
    classes: Integers


def simulate(steps: int, typical_length: float, rng: np.random.Generator) -> SimulatedVideo:
    """A video of `steps` steps, whose events last about `typical_length` steps."""
    logits = np.zeros((steps, CLASSES), np.float32)
    middles = np.arange(steps) + 0.5
    cast = rng.choice(CLASSES, rng.integers(3, 30), replace=False)  # so that actions recur
    spans: list[tuple[float, float]] = []
    classes: list[int] = []
    scene = rng.normal(size=CLASSES)
    start, label = 0.0, -1
    while start < steps:
        end = start + max(typical_length * rng.lognormal(0, 0.55), 1.2)
        end = steps if end > steps - 1.2 else end
        same_scene = rng.random() < SAME_SCENE
        likeness = rng.uniform(0.4, 0.9) if same_scene else 0.15
        scene = likeness * scene + np.sqrt(1 - likeness**2) * rng.normal(size=CLASSES)
        label = -1 if rng.random() < NO_ACTION else int(rng.choice(cast[cast != label]))

        first = max(int(start) - 3, 0)
        event = scene + rng.uniform(*NOISE) * _noise(min(int(end) + 4, steps) - first, CLASSES, rng)
        if label >= 0:
            event[:, label] += rng.normal(TRUE_MEAN, TRUE_DEVIATION) - scene[label]
            event[:, [label]] += rng.uniform(*TRUE_DRIFT) * _noise(len(event), 1, rng)
            spans.append((start, end))
            classes.append(label)
        # For a moment, the classifier is sure of something else.
        for step in np.flatnonzero(rng.random(len(event)) < rng.uniform(*BURSTS_PER_STEP)):
            rival = np.argsort(-event[step])[rng.integers(10)]
            event[step : step + rng.integers(1, 4), rival] += rng.exponential(BURST_SIZE)
        event *= rng.uniform(*(SPREAD if label >= 0 else SPREAD_WITHOUT_ACTION))
        event *= np.exp(rng.uniform(*SPREAD_DRIFT) * _noise(len(event), 1, rng))

        # The event fades in over the one before: within a step at a cut, else more slowly.
        onset = rng.uniform(1, min(max((end - start) / 3, 1), 6)) if same_scene else 1
        during = slice(first, first + len(event))
        share = ((middles[during, None] - start) / onset + 0.5).clip(0, 1) if start else 1
        logits[during] = share * event + (1 - share) * logits[during]
        start = end
    return SimulatedVideo(log_odds(logits), np.reshape(spans, (-1, 2)), np.array(classes, int))


def _noise(steps: int, columns: int, rng: np.random.Generator) -> Floats:
    """Autoregressive noise of unit variance."""
    memory = rng.uniform(0.2, 0.85)
    noise = rng.normal(size=(steps, columns))
    for step in range(1, steps):
        noise[step] = memory * noise[step - 1] + np.sqrt(1 - memory**2) * noise[step]
    return noise
