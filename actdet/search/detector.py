"""The ready detectors know time and not classes: one small network reads every label's evidence."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from actdet.detectors.dense import mean_over
from actdet.detectors.detector import Detector, to_timeline
from actdet.detectors.network import MIN_SCORE, Network, Prediction, concatenate
from actdet.detectors.nms import SAME_IOU, per_class_nms, soft_nms
from actdet.detectors.pdan import Pdan
from actdet.features.file import Features
from actdet.search.episodes import Episodes
from actdet.search.evidence import Evidence, Tracks
from actdet.support.arrays import Floats, Integers
from actdet.timeline import STEP_S, Segment, StepScores, VideoTimeline

FAINTEST = -8.0  # log-odds that a track must reach somewhere to be read at all
STEPS_AT_ONCE = 16_384
# Of a video that is longer, only the steps near enough evidence are read.
WHOLE_UP_TO, CONTEXT = 1024, 12
CONTENDERS = 2  # at each step of such a video, of labels that exclude each other
BLIP_S = 2.0  # evidence this brief is more often a slip of the classifier than an action
# The score that a span keeps if it is no episode, by its steps. Long actions are seldom just one.
WITHOUT_EPISODE = (20, 80), (0.3, 1.0)
MOST_PARTS = 8  # that a long step is cut into
ATTENDED_LABELS = 5

COVERED = 0.5  # of a segment, by better ones
CLOSE = 0.7  # of the best score, from which one second name is shown too
JUST_UNDER = 0.98


class ReadyDetector(Detector):
    kind = "ready"

    def __init__(self, network: Network, evidence: Evidence, usual_threshold: float) -> None:
        super().__init__(evidence.labels, evidence.recipe)
        self.network, self.evidence, self.description = network, evidence, evidence.name
        self.indifferent_to = evidence.indifferent_to
        self.threshold = round(evidence.threshold_share * usual_threshold, 3)

    def detect(
        self, features: Features, threshold: float, proposals: Sequence[Segment] | None = None
    ) -> VideoTimeline:
        tracks, edges = self._tracks(features, self.labels)
        # Only the leading labels could be shown. With all of them, ten hours would take minutes.
        leading = CONTENDERS if self.evidence.is_exclusive and threshold >= self.threshold else None
        found = read_tracks(self.network, tracks, edges, list(self.labels), threshold, leading)
        if not self.evidence.is_exclusive:
            return found
        ranked = cross_class_nms(found.segments, self.threshold)
        segments = [segment for segment in ranked if segment.rank >= threshold]
        steps = found.steps and found.steps.only({segment.label for segment in segments})
        return VideoTimeline(segments, steps=steps)

    def attention(self, features: Features, found: VideoTimeline) -> Floats | None:
        labels = list(dict.fromkeys(segment.label for segment in found.segments))[:ATTENDED_LABELS]
        if not (labels and isinstance(self.network, Pdan)):
            return None
        return self.network.attention(
            network_input(self._tracks(features, labels)[0], self.network)
        )

    def _tracks(self, features: Features, labels: Sequence[str]) -> tuple[Tracks, Floats]:
        rows, edges, recipe = features.joined, features.edges, features.header.recipe
        self._check_width(features, rows, self.evidence.width)
        step_s = recipe.stride / recipe.rate
        # Finer and coarser features are read at the pace that the network was trained at.
        if step_s < STEP_S and "stride" in self.indifferent_to:
            edges = np.append(np.arange(0, max(edges[-1] - 0.02, 1e-6), STEP_S), edges[-1])
            rows = rows[np.searchsorted(features.edges[1:-1], (edges[:-1] + edges[1:]) / 2)]
        columns = np.array([self.evidence.labels.index(label) for label in labels])
        pace = min(max(round(step_s / STEP_S), 1), MOST_PARTS)
        tracks = self.evidence.tracks(rows, pace).only(columns)
        if pace > 1:
            tracks = Tracks(tracks.log_odds.repeat(pace, axis=0), tracks.episodes.repeated(pace))
            edges = np.interp(np.arange(pace * len(rows) + 1) / pace, np.arange(len(edges)), edges)
        return tracks, edges


def network_input(
    tracks: Tracks, network: Network, steps: Integers | slice = slice(None)
) -> Tensor:
    """(labels, steps, 3): the evidence, and the chance of a change before and after the step.

    The evidence is finest where actions and background meet. Zero, as in padding, is none at all.
    A network with one input reads the evidence alone.
    """
    evidence = np.arcsinh((tracks.log_odds[steps].T.clip(-40, 15) + 6) / 6) + 2.4
    changes = tracks.episodes.changes
    channels = np.broadcast_arrays(evidence, changes[:-1][steps], changes[1:][steps])
    return torch.from_numpy(
        np.stack(channels[: network.settings.inputs], axis=-1, dtype=np.float32)
    )


def read_tracks(
    network: Network,
    tracks: Tracks,
    edges: Floats,
    labels: list[str],
    threshold: float,
    leading: int | None = None,
) -> VideoTimeline:
    segments: list[Segment] = []
    curves: dict[str, Floats] = {}
    for index, prediction in _predictions(network, tracks, threshold, leading):
        weighed = _weighed(prediction, tracks.only(np.array([index])), edges)
        if weighed.scores.max(initial=0) < 0.99 * threshold:
            continue
        found = to_timeline(weighed, edges, [labels[index]], max(threshold, MIN_SCORE))
        segments += found.segments
        if found.steps and found.segments:
            curves |= found.steps.scores
    segments.sort(key=lambda segment: -segment.rank)
    return VideoTimeline(
        segments, steps=StepScores(edges.round(6), curves) if network.dense else None
    )


@torch.inference_mode()
def _predictions(
    network: Network, tracks: Tracks, threshold: float, leading: int | None
) -> Iterator[tuple[int, Prediction]]:
    """The network's, for each label whose evidence could reach the threshold."""
    steps = len(tracks.log_odds)
    could = tracks.log_odds > max(FAINTEST, _log_odds_for(threshold))
    candidates = np.flatnonzero(could.any(axis=0))
    if steps <= WHOLE_UP_TO:
        at_once = STEPS_AT_ONCE // steps
        for group in (candidates[i : i + at_once] for i in range(0, len(candidates), at_once)):
            found = network.predict(network_input(tracks.only(group), network))
            yield from zip(group, found, strict=True)
        return
    if leading and leading < could.shape[1]:
        could &= tracks.log_odds >= np.partition(tracks.log_odds, -leading)[:, [-leading]]
    for index in np.flatnonzero(could.any(axis=0)).tolist():
        read = np.flatnonzero(np.convolve(could[:, index], np.ones(2 * CONTEXT + 1), "same"))
        [prediction] = network.predict(network_input(tracks.only(np.array([index])), network, read))
        yield index, _spread(prediction, read, steps)


def _spread(prediction: Prediction, read: Integers, steps: int) -> Prediction:
    """From the steps that were read, laid end to end, back to their places in the video."""
    starts, ends = prediction.spans.T
    first, last = (np.clip(at, 0, len(read) - 1).astype(int) for at in (starts, np.ceil(ends) - 1))
    spans = np.column_stack([starts + read[first] - first, ends + read[last] - last])
    curve = None
    if prediction.step_scores is not None:
        curve = np.zeros((steps, 1), np.float32)
        curve[read] = prediction.step_scores
    unbroken = np.flatnonzero(read[last] - read[first] == last - first)
    return replace(prediction, spans=spans, step_scores=curve).only(unbroken)


def _weighed(prediction: Prediction, tracks: Tracks, edges: Floats) -> Prediction:
    """The network says how well a span fits its track. The evidence ranks it among labels."""
    if prediction.step_scores is None:
        prediction = _with_episodes(prediction, tracks.episodes)
    track, spans = tracks.log_odds[:, 0], prediction.spans
    seconds = np.diff(np.interp(spans, np.arange(len(edges)), edges))[:, 0]
    # A short video is no blip.
    lasting = np.expm1(-seconds / BLIP_S) / np.expm1(-edges[-1] / BLIP_S)
    least = np.interp(np.diff(spans)[:, 0], *WITHOUT_EPISODE)
    whole = least + (1 - least) * tracks.episodes.agreement(spans)
    scores = np.sqrt(prediction.scores) * _strength(mean_over(track, spans)) * lasting * whole
    curve = prediction.step_scores
    if curve is not None:
        curve = np.sqrt(curve) * _strength(track)[:, None]
    weighed = replace(prediction, scores=scores, step_scores=curve)
    if curve is not None:  # its runs have been through this
        return weighed
    return soft_nms(per_class_nms(weighed, SAME_IOU))


def _with_episodes(found: Prediction, episodes: Episodes) -> Prediction:
    """Anchors are coarse. So their spans move towards episodes, and the episodes compete too."""
    spans, backers, scores = episodes.backed_by(found.spans, found.scores)
    backed = replace(found.only(backers), spans=spans, scores=scores)
    return concatenate([replace(found, spans=episodes.snapped(found.spans)), backed])


def _strength(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-(log_odds.astype(float) + 2) / 3))


def _log_odds_for(strength: float) -> float:
    odds = max(strength, 1e-9) / max(1 - strength, 1e-9)
    return 3 * math.log(odds) - 2


def cross_class_nms(ranked: list[Segment], threshold: float) -> list[Segment]:
    """Lowers them to just under the default `threshold`, where they still lead all the rest."""
    shown: list[tuple[float, float, float]] = []
    longest, result = 0.0, []
    for segment in ranked:
        start, end, score = segment.start, segment.end, segment.rank
        if score >= threshold:
            near = shown[bisect_left(shown, (start - longest,)) : bisect_left(shown, (end,))]
            shares = [((min(end, b) - max(start, a)) / (end - start), s) for a, b, s in near]
            covered = sum(max(share, 0) for share, _ in shares)
            is_close = covered < 1 + COVERED and score >= CLOSE * max(shares, default=(0, 0))[1]
            if covered < COVERED or is_close:
                insort(shown, (start, end, score))
                longest = max(longest, end - start)
            else:
                lowered = threshold * (JUST_UNDER + (1 - JUST_UNDER) * min(score, 0.99))
                segment = replace(segment, score=round(lowered, 5))
        result.append(segment)
    return sorted(result, key=lambda segment: -segment.rank)
