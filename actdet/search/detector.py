"""The ready detectors: a small class-agnostic network that finds segments in evidence tracks.

The network runs on each label's track alone. Its segments are then rescored by the evidence and the
episodes. Where labels exclude each other, NMS across classes follows.
"""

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
from actdet.detectors.nms import DUPLICATE_IOU, per_class_nms, soft_nms
from actdet.detectors.pdan import Pdan
from actdet.features.file import Features
from actdet.search.episodes import Episodes
from actdet.search.evidence import Evidence, Tracks
from actdet.support.arrays import Floats, Integers
from actdet.timeline import STEP_S, Segment, StepScores, VideoTimeline

MAX_PACE = 8  # a long step is split into at most this many
ATTENDED_LABELS = 5  # the attention in a figure is averaged over this many of the best labels
LEADING_LABELS = 2  # see `detect_in_tracks`


class ReadyDetector(Detector):
    kind = "ready"

    def __init__(self, network: Network, evidence: Evidence, default_threshold: float) -> None:
        super().__init__(evidence.labels, evidence.recipe)
        self.network, self.evidence, self.description = network, evidence, evidence.name
        self.indifferent_to = evidence.indifferent_to
        self.threshold = round(evidence.threshold_share * default_threshold, 3)

    def detect(
        self,
        features: Features,
        threshold: float,
        proposals: Sequence[Segment] | None = None,
        with_attention: bool = False,
    ) -> VideoTimeline:
        tracks, edges = self._tracks(features)
        # Cross-class NMS would hide all but the leading labels, so the others need not be run.
        hides_others = self.evidence.is_exclusive and threshold >= self.threshold
        leading = LEADING_LABELS if hides_others else None
        found = detect_in_tracks(self.network, tracks, edges, list(self.labels), threshold, leading)
        if self.evidence.is_exclusive:
            ranked = cross_class_nms(found.segments, self.threshold)
            segments = [segment for segment in ranked if segment.rank >= threshold]
            steps = found.steps and found.steps.only({segment.label for segment in segments})
            found = VideoTimeline(segments, steps=steps)
        if with_attention and found.segments and isinstance(self.network, Pdan):
            best = list(dict.fromkeys(s.label for s in found.segments))[:ATTENDED_LABELS]
            attended = tracks.only(np.array([self.labels.index(label) for label in best]))
            found.attention = self.network.attention(network_input(attended, self.network))
        return found

    def _tracks(self, features: Features) -> tuple[Tracks, Floats]:
        """The tracks of the detector's labels, and the edges of their steps in seconds."""
        rows, edges, recipe = features.joined, features.edges, features.header.recipe
        self._check_width(features, rows, self.evidence.width)
        step_s = recipe.step_s
        # Finer and coarser features are resampled to the step that the network was trained at.
        if step_s < STEP_S and "stride" in self.indifferent_to:
            edges = np.append(np.arange(0, max(edges[-1] - 0.02, 1e-6), STEP_S), edges[-1])
            rows = rows[np.searchsorted(features.edges[1:-1], (edges[:-1] + edges[1:]) / 2)]
        columns = np.array([self.evidence.labels.index(label) for label in self.labels])
        pace = min(max(round(step_s / STEP_S), 1), MAX_PACE)
        tracks = self.evidence.tracks(rows, pace)
        tracks = tracks if self.labels == self.evidence.labels else tracks.only(columns)
        if pace > 1:
            tracks = Tracks(tracks.log_odds.repeat(pace, axis=0), tracks.episodes.upsampled(pace))
            edges = np.interp(np.arange(pace * len(rows) + 1) / pace, np.arange(len(edges)), edges)
        return tracks, edges


def network_input(
    tracks: Tracks, network: Network, steps: Integers | slice = slice(None)
) -> Tensor:
    """(labels, steps, 3): the evidence, and the probability of a change point on either side.

    The log-odds are compressed, least of all in the range that separates actions from background.
    They are shifted so that zero, the value of padding, means no evidence. A network with one input
    channel gets the evidence alone.
    """
    evidence = np.arcsinh((tracks.log_odds[steps].T.clip(-40, 15) + 6) / 6) + 2.4
    change_points = tracks.episodes.change_points
    channels = np.broadcast_arrays(evidence, change_points[:-1][steps], change_points[1:][steps])
    return torch.from_numpy(
        np.stack(channels[: network.settings.inputs], axis=-1, dtype=np.float32)
    )


def detect_in_tracks(
    network: Network,
    tracks: Tracks,
    edges: Floats,
    labels: list[str],
    threshold: float,
    leading: int | None = None,
) -> VideoTimeline:
    """Finds each label's segments.

    In a long video, `leading` limits the search to that many of the best labels at each step.
    """
    segments: list[Segment] = []
    curves: dict[str, Floats] = {}
    for index, prediction in _predictions(network, tracks, threshold, leading):
        rescored = _rescore(prediction, tracks.only(np.array([index])), edges)
        if rescored.scores.max(initial=0) < 0.99 * threshold:
            continue
        found = to_timeline(rescored, edges, [labels[index]], max(threshold, MIN_SCORE))
        segments += found.segments
        if found.steps and found.segments:
            curves |= found.steps.scores
    segments.sort(key=lambda segment: -segment.rank)
    return VideoTimeline(
        segments, steps=StepScores(edges.round(6), curves) if network.dense else None
    )


MIN_LOG_ODDS = -8.0  # a track that never reaches this is skipped
STEPS_AT_ONCE = 16_384
# In a longer video, the network runs only on the steps within CONTEXT of enough evidence.
LONG_VIDEO_STEPS, CONTEXT = 1024, 12


@torch.inference_mode()
def _predictions(
    network: Network, tracks: Tracks, threshold: float, leading: int | None
) -> Iterator[tuple[int, Prediction]]:
    """Yields the index and the prediction of each label whose evidence can reach the threshold."""
    steps = len(tracks.log_odds)
    is_strong = tracks.log_odds > max(MIN_LOG_ODDS, _log_odds_for(threshold))
    candidates = np.flatnonzero(is_strong.any(axis=0))
    if steps <= LONG_VIDEO_STEPS:
        at_once = STEPS_AT_ONCE // steps
        for group in (candidates[i : i + at_once] for i in range(0, len(candidates), at_once)):
            found = network.predict(network_input(tracks.only(group), network))
            yield from zip(group, found, strict=True)
        return
    if leading and leading < is_strong.shape[1]:
        is_strong &= tracks.log_odds >= np.partition(tracks.log_odds, -leading)[:, [-leading]]
    for index in np.flatnonzero(is_strong.any(axis=0)).tolist():
        is_near = np.convolve(is_strong[:, index], np.ones(2 * CONTEXT + 1), "same")
        selected, track = np.flatnonzero(is_near), tracks.only(np.array([index]))
        [prediction] = network.predict(network_input(track, network, selected))
        yield index, _to_video_steps(prediction, selected, steps)


def _to_video_steps(prediction: Prediction, selected: Integers, steps: int) -> Prediction:
    """Maps a prediction on the concatenated `selected` steps back to the video's steps.

    A segment that crosses a gap between them is dropped.
    """
    starts, ends = prediction.spans.T
    first, last = (
        np.clip(at, 0, len(selected) - 1).astype(int) for at in (starts, np.ceil(ends) - 1)
    )
    spans = np.column_stack([starts + selected[first] - first, ends + selected[last] - last])
    curve = None
    if prediction.step_scores is not None:
        curve = np.zeros((steps, 1), np.float32)
        curve[selected] = prediction.step_scores
    contiguous = np.flatnonzero(selected[last] - selected[first] == last - first)
    return replace(prediction, spans=spans, step_scores=curve).only(contiguous)


# Segments of about this length or less are penalised, since most are the classifier's mistakes.
SHORT_SEGMENT_S = 2.0
# By a span's length in steps: the share of its score that it keeps if it matches no episode. A long
# action is seldom a single episode.
NO_EPISODE_FACTOR = (20, 80), (0.3, 1.0)


def _rescore(prediction: Prediction, tracks: Tracks, edges: Floats) -> Prediction:
    """Multiplies the network's scores by factors for the evidence, the length and the episodes.

    The network judges only how well a span fits its track. The evidence makes the scores of
    different labels comparable.
    """
    if prediction.step_scores is None:
        prediction = _refine_with_episodes(prediction, tracks.episodes)
    track, spans = tracks.log_odds[:, 0], prediction.spans
    seconds = np.diff(np.interp(spans, np.arange(len(edges)), edges))[:, 0]
    # This is relative to the video's length, so that a short clip is not penalised.
    length_factor = np.expm1(-seconds / SHORT_SEGMENT_S) / np.expm1(-edges[-1] / SHORT_SEGMENT_S)
    floor = np.interp(np.diff(spans)[:, 0], *NO_EPISODE_FACTOR)
    episode_factor = floor + (1 - floor) * tracks.episodes.match_probability(spans)
    confidence = _confidence(mean_over(track, spans))
    scores = np.sqrt(prediction.scores) * confidence * length_factor * episode_factor
    curve = prediction.step_scores
    if curve is not None:
        curve = np.sqrt(curve) * _confidence(track)[:, None]
    rescored = replace(prediction, scores=scores, step_scores=curve)
    if curve is not None:  # a dense network has applied NMS already
        return rescored
    return soft_nms(per_class_nms(rescored, DUPLICATE_IOU))


def _refine_with_episodes(found: Prediction, episodes: Episodes) -> Prediction:
    """Snaps the spans of anchors, which are coarse, to episodes, and adds those as candidates."""
    spans, sources, scores = episodes.as_candidates(found.spans, found.scores)
    candidates = replace(found.only(sources), spans=spans, scores=scores)
    return concatenate([replace(found, spans=episodes.snapped(found.spans)), candidates])


def _confidence(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-(log_odds.astype(float) + 2) / 3))


def _log_odds_for(confidence: float) -> float:
    """The inverse of `_confidence`."""
    odds = max(confidence, 1e-9) / max(1 - confidence, 1e-9)
    return 3 * math.log(odds) - 2


MAX_COVERED = 0.5  # a segment is suppressed if better ones cover this share of it
SECOND_LABEL_RATIO = 0.7  # but one second label stays if it has this share of the best score
SUPPRESSED_SHARE = 0.98  # of the threshold: the lowest score of a suppressed segment


def cross_class_nms(ranked: list[Segment], threshold: float) -> list[Segment]:
    """Suppresses each segment that better ones of any label cover. `ranked` has the best first.

    A suppressed segment is not dropped. Its score is lowered to just under `threshold`, so that it
    is hidden by default but keeps a high rank for mAP.
    """
    kept: list[tuple[float, float, float]] = []
    longest, result = 0.0, []
    for segment in ranked:
        start, end, score = segment.start, segment.end, segment.rank
        if score >= threshold:
            near = kept[bisect_left(kept, (start - longest,)) : bisect_left(kept, (end,))]
            shares = [((min(end, b) - max(start, a)) / (end - start), s) for a, b, s in near]
            covered = sum(max(share, 0) for share, _ in shares)
            is_close = score >= SECOND_LABEL_RATIO * max(shares, default=(0, 0))[1]
            if covered < MAX_COVERED or (is_close and covered < 1 + MAX_COVERED):
                insort(kept, (start, end, score))
                longest = max(longest, end - start)
            else:
                lowered = threshold * (SUPPRESSED_SHARE + (1 - SUPPRESSED_SHARE) * min(score, 0.99))
                segment = replace(segment, score=round(lowered, 5))
        result.append(segment)
    return sorted(result, key=lambda segment: -segment.rank)
