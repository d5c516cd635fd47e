"""The ready detectors: a small class-agnostic network that finds segments in evidence tracks.

The network runs on each label's track alone. Its segments are then rescored by the evidence and the
episodes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from actdet.detectors.architecture import Member
from actdet.detectors.dense import mean_over
from actdet.detectors.detector import Detector, in_seconds, to_timeline
from actdet.detectors.nms import DUPLICATE_IOU, per_class_nms, soft_nms
from actdet.detectors.prediction import MIN_SCORE, Prediction, concatenate
from actdet.features.file import Features
from actdet.search.episodes import Episodes
from actdet.search.evidence import Evidence, Tracks
from actdet.support.arrays import Floats, Integers, Rows
from actdet.timeline import NEAR_MISSES, STEP_S, Lane, Segment, StepScores, VideoTimeline

MAX_PACE = 8  # a long step is split into at most this many
# Where nothing is found, near misses are sought down to this share of the strongest evidence, and
# to this score.
NEAR_MISS_SHARE, LOWEST_NEAR_MISS = 0.2, 0.02


class ReadyDetector(Detector):
    """Finds whatever labels its evidence has, without training."""

    kind = "ready"
    rows_per_step = 1

    def __init__(
        self, network: Member, evidence: Evidence, threshold: float, labels: Sequence[str] = ()
    ) -> None:
        """`labels` are those of the tracks, if they differ from the evidence's."""
        super().__init__(labels or evidence.labels, evidence.recipe)
        self.network, self.evidence, self.description = network, evidence, evidence.name
        self.reads, self.indifferent_to = evidence.reads, evidence.indifferent_to
        self._columns = {label: index for index, label in enumerate(self.labels)}
        self.threshold = threshold

    def detect(
        self,
        features: Features,
        threshold: float,
        proposals: Sequence[Segment] | None = None,
        with_attention: bool = False,
    ) -> VideoTimeline:
        labels = [label for label in self.labels if label in self._columns]
        tracks, edges = self._tracks(features, labels)
        found = detect_in_tracks(self.network, tracks, edges, labels, threshold)
        if labels and not found.segments and threshold > LOWEST_NEAR_MISS:
            lowest = NEAR_MISS_SHARE * _chance(tracks.confidence.max(keepdims=True)).item()
            near = detect_in_tracks(
                self.network, tracks, edges, labels, max(lowest, LOWEST_NEAR_MISS)
            )
            found.near_misses = [s for s in near.segments if s.rank < threshold][:NEAR_MISSES]
        return found

    def _rows(self, features: Features) -> tuple[Rows, Floats]:
        """The rows and the edges of their steps. Finer ones are thinned out to the usual step."""
        rows, edges = features.joined, features.edges
        self._check_width(features, rows, self.evidence.width)
        if features.header.recipe.sampling.step_s < STEP_S and "stride" in self.indifferent_to:
            edges = np.append(np.arange(0, max(edges[-1] - 0.02, 1e-6), STEP_S), edges[-1])
            rows = rows[:][np.searchsorted(features.edges[1:-1], (edges[:-1] + edges[1:]) / 2)]
        return rows, edges

    def _tracks(self, features: Features, labels: list[str]) -> tuple[Tracks, Floats]:
        """The labels' tracks at the step that the network was trained at, and its edges."""
        rows, edges = self._rows(features)
        pace = min(max(round(features.header.recipe.sampling.step_s / STEP_S), 1), MAX_PACE)
        tracks = self._evidence_in(features, rows, edges, pace)
        if labels != list(self._columns):
            tracks = tracks.only([self._columns[label] for label in labels])
        if pace > 1:
            tracks = tracks.mapped(lambda values: values.repeat(pace, axis=0))
            tracks = replace(tracks, episodes=tracks.episodes.upsampled(pace))
            edges = in_seconds(np.arange(pace * len(rows) + 1) / pace, edges)
        return tracks, edges

    def _evidence_in(self, features: Features, rows: Rows, edges: Floats, pace: int) -> Tracks:
        return self.evidence.tracks(rows, pace)


def network_input(tracks: Tracks, network: Member, steps: Integers | slice = slice(None)) -> Floats:
    """(labels, steps, 3): the evidence, and the probability of a change point on either side.

    The log-odds are compressed, least of all in the range that separates actions from background.
    They are shifted so that zero, the value of padding, means no evidence. A network with one input
    channel gets the evidence alone.
    """
    evidence = np.arcsinh((tracks.log_odds[steps].T.clip(-40, 15) + 6) / 6) + 2.4
    change_points = tracks.episodes.change_points
    channels = np.broadcast_arrays(evidence, change_points[:-1][steps], change_points[1:][steps])
    return np.stack(channels[: network.settings.inputs], axis=-1, dtype=np.float32)


def detect_in_tracks(
    network: Member, tracks: Tracks, edges: Floats, labels: list[str], threshold: float
) -> VideoTimeline:
    """Finds each label's segments."""
    segments: list[Segment] = []
    curves: dict[Lane, Floats] = {}
    for index, prediction in _predictions(network, tracks, threshold):
        rescored = _rescore(prediction, tracks.only([index]), edges)
        if rescored.scores.max(initial=0) < 0.99 * threshold:
            continue
        found = to_timeline(rescored, edges, [labels[index]], max(threshold, MIN_SCORE))
        segments += found.segments
        if found.steps and found.segments:
            curves |= found.steps.curves
    segments.sort(key=lambda segment: -segment.rank)
    return VideoTimeline(
        segments, steps=StepScores(edges.round(6), curves) if network.settings.dense else None
    )


MIN_CONFIDENCE = -2.0  # a track that never reaches this is skipped, unless it is calibrated
STEPS_AT_ONCE = 16_384
# In a longer video, the network runs only on the steps within CONTEXT of enough evidence.
LONG_VIDEO_STEPS, CONTEXT = 1024, 12


def _predictions(
    network: Member, tracks: Tracks, threshold: float
) -> Iterator[tuple[int, Prediction]]:
    """Yields the index and the prediction of each label whose evidence can reach the threshold."""
    steps = len(tracks.log_odds)
    needed = math.log(max(threshold, 1e-9) / max(1 - threshold, 1e-9))
    is_strong = tracks.confidence > (
        max(needed, MIN_CONFIDENCE) if tracks.calibrated is None else needed
    )
    candidates = np.flatnonzero(is_strong.any(axis=0))
    if steps <= LONG_VIDEO_STEPS:
        at_once = STEPS_AT_ONCE // steps
        for group in (candidates[i : i + at_once] for i in range(0, len(candidates), at_once)):
            found = network.predict(network_input(tracks.only(group), network))
            yield from zip(group, found, strict=True)
        return
    for index in candidates.tolist():
        is_near = np.convolve(is_strong[:, index], np.ones(2 * CONTEXT + 1), "same")
        selected, track = np.flatnonzero(is_near), tracks.only([index])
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
    contiguous = selected[last] - selected[first] == last - first
    return replace(prediction, spans=spans, step_scores=curve).only(contiguous)


# Segments of about this length or less are penalised, since most are the classifier's mistakes.
SHORT_SEGMENT_S = 2.0
# By a span's length in steps: the share of its score that it keeps if it matches no episode. A long
# action is seldom a single episode.
NO_EPISODE_FACTOR = (20, 80), (0.3, 1.0)
GOOD_FIT = 0.4  # with calibrated evidence, a better fit hardly matters, and the score is a chance


def _rescore(prediction: Prediction, tracks: Tracks, edges: Floats) -> Prediction:
    """Multiplies the network's scores by factors for the evidence, the length and the episodes.

    The network judges only how well a span fits its track. The evidence makes the scores of
    different labels comparable.
    """
    if prediction.step_scores is None and tracks.prefers_episodes:
        prediction = _refine_with_episodes(prediction, tracks.episodes)
    track, spans = tracks.confidence[:, 0], prediction.spans
    seconds = np.diff(in_seconds(spans, edges))[:, 0]
    # This is relative to the video's length, so that a short clip is not penalised.
    length_factor = np.expm1(-seconds / SHORT_SEGMENT_S) / np.expm1(-edges[-1] / SHORT_SEGMENT_S)
    fit = np.sqrt(prediction.scores) * length_factor
    if tracks.prefers_episodes:
        floor = np.interp(np.diff(spans)[:, 0], *NO_EPISODE_FACTOR)
        mismatch = 1 - tracks.episodes.match_probability(spans)
        fit *= 1 - tracks.prefers_episodes * (1 - floor) * mismatch
    if tracks.calibrated is not None:  # which is also seldom wrong for just a moment
        fit = np.tanh((fit / GOOD_FIT) ** 2 / length_factor)
    scores, curve = fit * _chance(mean_over(track, spans)), prediction.step_scores
    if curve is None:  # only a dense network has applied NMS already
        return soft_nms(per_class_nms(replace(prediction, scores=scores), DUPLICATE_IOU))
    curve = _chance(track)[:, None] * (np.sqrt(curve) if tracks.calibrated is None else 1)
    rescored = replace(prediction, scores=scores, step_scores=curve)
    # Of segments that overlap, only one can be right.
    return rescored if tracks.calibrated is None else soft_nms(rescored)


def _refine_with_episodes(found: Prediction, episodes: Episodes) -> Prediction:
    """Snaps the spans of anchors, which are coarse, to episodes, and adds those as candidates."""
    spans, sources, scores = episodes.as_candidates(found.spans, found.scores)
    candidates = replace(found.only(sources), spans=spans, scores=scores)
    return concatenate([replace(found, spans=episodes.snapped(found.spans)), candidates])


def _chance(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_odds.astype(float)))
