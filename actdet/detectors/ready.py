"""The ready detectors know time and not classes: one small network reads every label's evidence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from actdet.arrays import Floats
from actdet.detectors.dense import contrast_of, mean_over
from actdet.detectors.detector import Detector, to_timeline
from actdet.detectors.network import MIN_SCORE, Network, Prediction
from actdet.evidence import Evidence
from actdet.features.file import Features
from actdet.timeline import Segment, StepScores, VideoTimeline

STEP_S = 0.64
FAINTEST = -7.0  # log-odds that a track must reach somewhere to be read at all
STEPS_AT_ONCE = 16_384
BLIP_STEPS = 2.0  # evidence this brief is more often a slip of the classifier than an action
EVIDENCE_POWER = 1 / 8  # more would rank a label's own segments worse


class ReadyDetector(Detector):
    kind = "ready"
    indifferent_to = frozenset({"view", "stride", "rate"})

    def __init__(self, network: Network, evidence: Evidence) -> None:
        super().__init__(evidence.labels, evidence.recipe)
        self.network, self.evidence, self.reads = network, evidence, evidence.name

    def detect(
        self, features: Features, threshold: float, proposals: Sequence[Segment] | None = None
    ) -> VideoTimeline:
        self._check_width(features, self.evidence.width)
        # Features of another stride are read at the pace that the network was trained at.
        duration = features.header.source.duration
        edges = np.append(np.arange(0, max(duration - 0.02, 1e-6), STEP_S), duration)
        nearest = np.searchsorted(features.edges[1:-1], (edges[:-1] + edges[1:]) / 2)
        tracks = self.evidence.tracks(features.rgb)[nearest]
        return read_tracks(self.network, tracks, edges, list(self.labels), threshold)


def network_input(tracks: Floats) -> Tensor:
    """Log-odds (steps × labels) as (labels, steps, 1), finest where actions and background meet.

    Zero, as in padding, is no evidence at all.
    """
    return torch.from_numpy(np.arcsinh((tracks.T[..., None].clip(-40, 15) + 6) / 6) + 2.4).float()


def read_tracks(
    network: Network, tracks: Floats, edges: Floats, labels: list[str], threshold: float
) -> VideoTimeline:
    peaks = tracks.max(axis=0)
    candidates = np.flatnonzero((peaks > FAINTEST) & (_strength(_sigmoid(peaks)) >= threshold))
    at_once = max(STEPS_AT_ONCE // len(tracks), 1)
    segments: list[Segment] = []
    curves: dict[str, Floats] = {}
    for first in range(0, len(candidates), at_once):
        group = candidates[first : first + at_once]
        with torch.inference_mode():
            predictions = network.predict(network_input(tracks[:, group]))
        for index, prediction in zip(group, predictions, strict=True):
            weighed = _weighed(prediction, tracks[:, index])
            found = to_timeline(weighed, edges, [labels[index]], max(threshold, MIN_SCORE))
            segments += found.segments
            if found.steps and found.segments:
                curves |= found.steps.scores
    segments.sort(key=lambda segment: -(segment.score or 0))
    return VideoTimeline(
        segments, steps=StepScores(edges.round(6), curves) if network.dense else None
    )


def _weighed(prediction: Prediction, track: Floats) -> Prediction:
    """The network says how well a span fits its track. The evidence ranks it among labels."""
    strength = _strength(mean_over(_sigmoid(track), prediction.spans))
    if prediction.step_scores is None:
        # A dense network's score already says how far a span stands out from its surroundings.
        presence = _sigmoid((track - FAINTEST) / 2)
        strength *= np.sqrt(contrast_of(presence, prediction.spans).clip(0.01))
    lasting = np.expm1(-np.diff(prediction.spans)[:, 0] / BLIP_STEPS)
    lasting /= np.expm1(-len(track) / BLIP_STEPS)  # a short video is no blip
    return replace(prediction, scores=prediction.scores * strength * lasting)


def _strength(probability: Floats) -> Floats:
    return probability.clip(0) ** EVIDENCE_POWER


def _sigmoid(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_odds.astype(float)))
