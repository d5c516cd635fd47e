"""Tb-SSAD, the two-branch single-shot detector with boundary uncertainty (Chen et al. 2020).

The setting `framework` also gives its base, Decouple-SSAD (Huang et al. 2019), or only that base's
main branch. The papers call that branch the main stream; here, a stream is always one of features.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from actdet.detectors.architecture import (
    Architecture,
    Count,
    NonNegative,
    Stream,
    Width,
    by_step,
    in_chunks,
    weighted_mean,
)
from actdet.detectors.dense import outer_inner_contrast
from actdet.detectors.nms import per_class_nms
from actdet.detectors.prediction import MIN_SCORE, Prediction
from actdet.detectors.ssad.sliding_windows import POSITIONS, StepScoreAverage, resample, window_grid
from actdet.detectors.uncertainty import detection_score, expected_squared_error
from actdet.support.arrays import Floats, sigmoid

WINDOWS_AT_ONCE = 128


class SsadArchitecture(Architecture):
    network = "actdet.detectors.ssad.network:TbSsad"
    passes = "embed", "outputs"
    dense = False
    flow_weight = 2

    # The paper's ablations.
    framework: Literal["tb-ssad", "de-ssad", "main"] = "tb-ssad"
    apff: bool = True
    kl_loss: bool = True  # without it, all boundaries have the same variance
    reliability: bool = True
    voting: bool = True
    # Decouple-SSAD trains overlap with smooth L1, and scores by its sigmoid.
    overlap: Literal["tb-ssad", "de-ssad"] = "tb-ssad"
    classes_per_anchor: Count = 1

    width: Width = 1024
    windows: Annotated[tuple[Annotated[int, Field(ge=32)], ...], Field(min_length=1)] = (POSITIONS,)
    hops: Annotated[int, Field(ge=1, le=32)] = 2  # how many windows cover a step in detection
    nms_iou: Annotated[float, Field(gt=0, lt=1)] = 0.2
    boundary_weight: NonNegative = 0.5

    # Not in the paper. docs/methods.md gives the reason for each.
    bottleneck: Width | None = None
    centred: bool = False
    step_head: bool = False
    step_scoring: bool = False
    boundary_variance: bool = False
    forced_match: bool = False
    near_misses: bool = False
    overhang: bool = False
    second_nms: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.step_scoring and not self.step_head:
            raise ValueError("step_scoring needs step_head")
        return self

    def decode(self, streams: Sequence[Stream], proposals: Prediction | None) -> list[Prediction]:
        sequences, steps = len(streams[0].sequences), streams[0].steps
        embedded = [
            (s.weight, x, by_step(in_chunks([replace(s, members=[x], weight=1)], "embed")))
            for s in streams
            for x in s.members
        ]
        windows, found = window_grid(steps, self.hops, self.windows, self.overhang), []
        average = StepScoreAverage(sequences, steps, self.classes * self.step_scoring, self.windows)
        while group := list(itertools.islice(windows, max(WINDOWS_AT_ONCE // sequences, 1))):
            *anchor_outputs, step_scores = weighted_mean(
                (weight, member.run("outputs", np.concatenate([resample(x, *at) for at in group])))
                for weight, member, x in embedded
            )
            average.add(group, step_scores)
            origins = [(sequence, *window) for window in group for sequence in range(sequences)]
            found.append(_candidates(anchor_outputs, np.array(origins), steps, self))
        table = np.concatenate(found)
        return [
            _rescore_and_suppress(table[table[:, 0] == index, 1:], average.of(index), self)
            for index in range(sequences)
        ]


MAX_BACKGROUND, MIN_OVERLAP = 0.98, 0.1  # an anchor outside these limits is no candidate


def _candidates(
    anchor_outputs: list[Floats], origins: Floats, steps: int, settings: SsadArchitecture
) -> Floats:
    """Rows of (sequence, class, score, start, end, start's variance, end's variance), in steps.

    `origins` holds each window's (sequence, start, length).
    """
    probability, overlap, spans, v = anchor_outputs
    all_scores = detection_score(
        overlap if settings.overlap == "tb-ssad" else sigmoid(overlap),
        probability[..., 1:],
        v if settings.reliability else None,
    )
    classes = np.argsort(-all_scores, kind="stable")[..., : settings.classes_per_anchor]
    scores = np.take_along_axis(all_scores, classes, axis=-1)
    plausible = (probability[..., 0] < MAX_BACKGROUND) & (overlap > MIN_OVERLAP)
    window, anchor, rank = (plausible[..., None] & (scores > MIN_SCORE)).nonzero()

    sequence, start, length = np.split(origins[window], 3, axis=1)
    in_steps = (start + length * spans[window, anchor].clip(0, 1)).clip(0, steps)
    variance = expected_squared_error(v[window, anchor]) * length**2
    picked = (column[window, anchor, rank] for column in (classes, scores))
    rows = np.column_stack([sequence, *picked, in_steps, variance])
    return rows[in_steps[:, 1] > in_steps[:, 0]]


MIN_CONTRAST, CONTRAST_POWER = 0.003, 0.75


def _rescore_and_suppress(rows: Floats, curves: Floats, settings: SsadArchitecture) -> Prediction:
    """Weights the candidates' scores by the step head's contrast, if any, and applies NMS."""
    candidates = Prediction(rows[:, 2:4], rows[:, 0].astype(int), rows[:, 1], np.sqrt(rows[:, 4:]))
    for index, curve in enumerate(curves.T):
        of_class = candidates.classes == index
        contrast = outer_inner_contrast(curve, candidates.spans[of_class])
        candidates.scores[of_class] *= contrast.clip(MIN_CONTRAST) ** CONTRAST_POWER
    found = per_class_nms(candidates, settings.nms_iou, settings.voting)
    if settings.second_nms:  # voting can move two kept spans onto one action
        found = per_class_nms(found, settings.nms_iou)
    return found if settings.kl_loss else replace(found, deviations=None)
