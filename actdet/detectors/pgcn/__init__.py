"""P-GCN (Zeng et al. 2019), a graph network that classifies and refines proposals.

The setting `uncertainty` adds the boundary uncertainty of Chen et al. 2020.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from actdet.detectors.architecture import (
    Architecture,
    Count,
    NonNegative,
    Share,
    Stream,
    Width,
    weighted_mean,
)
from actdet.detectors.nms import per_class_groups, per_class_nms
from actdet.detectors.pgcn import graph
from actdet.detectors.prediction import MIN_SCORE, Prediction
from actdet.detectors.uncertainty import expected_squared_error, reliability
from actdet.support.arrays import Floats, softmax


class PgcnArchitecture(Architecture):
    network = "actdet.detectors.pgcn.network:Pgcn"
    passes = ()  # its graph differs with the proposals, so it runs in PyTorch
    dense = False
    refines = True
    flow_weight = 1.2

    uncertainty: bool = True
    width: Width = 512
    graph_dropout: Share = 0.7
    class_dropout: Share = 0.8
    foreground_iou: Share = 0.7
    incomplete_iou: Share = 0.3
    background_iou: Share = 0.01
    nms_iou: Annotated[float, Field(gt=0, lt=1)] = 0.2
    most_segments: Count = 2000  # for each video, before NMS
    draws: Count = 1  # of 8 proposals each, whenever a video comes up in training
    boundary_weight: NonNegative = 0.5

    # Not in the paper. docs/methods.md gives the reason for each.
    embedding: Width | None = None
    jittered: Annotated[int, Field(ge=0, le=1000)] = 0
    overlap: bool = False
    proposal_scores: NonNegative = 0  # a power

    def decode(self, streams: Sequence[Stream], proposals: Prediction | None) -> list[Prediction]:
        assert proposals is not None
        sequences, steps = len(streams[0].sequences), streams[0].steps
        if not len(proposals.spans):
            return [proposals] * sequences
        # In order of time, a batch of proposals shares most of its neighbours.
        proposals = proposals.only(np.argsort(proposals.spans.mean(axis=1), kind="stable"))
        spans, table = proposals.spans, graph.neighbours(proposals.spans)
        inputs = [(stream, stream.inputs(0, steps)) for stream in streams]
        per_sequence = (
            weighted_mean(
                (stream.weight, member.run("outputs", x[index], spans, table))
                for stream, x in inputs
                for member in stream.members
            )
            for index in range(sequences)
        )
        return [self._segments(proposals, steps, *outputs) for outputs in per_sequence]

    def _segments(
        self,
        proposals: Prediction,
        steps: int,
        logits: Floats,
        completeness: Floats,
        bounds: Floats,
        v: Floats,
    ) -> Prediction:
        """Scores each pair of a proposal and a class, refines its boundaries, and applies NMS."""
        odds = softmax(logits, -1)[:, 1:] * np.exp(completeness.clip(max=20))
        if self.uncertainty:
            odds = odds * reliability(v.swapaxes(0, 1)).T
        odds = odds.astype(float) * proposals.scores[:, None] ** self.proposal_scores
        scores = odds / (1 + odds)  # keeps the paper's ranking, and lies between 0 and 1
        best = np.argsort(-scores, axis=None, kind="stable")[: self.most_segments]
        rows, classes = np.unravel_index(best, scores.shape)
        spans = proposals.spans[rows]
        refined = (spans[:, :1] + np.diff(spans) * bounds[rows, classes]).clip(0, steps)
        deviations = np.sqrt(expected_squared_error(v[rows, classes])) * np.diff(spans)
        usable = np.flatnonzero((scores[rows, classes] > MIN_SCORE) & (np.diff(refined)[:, 0] > 0))
        candidates = Prediction(refined, classes, scores[rows, classes], deviations)
        if self.uncertainty:
            return per_class_nms(candidates.only(usable), self.nms_iou, voting=True)
        # The original P-GCN applies NMS to the proposals before it regresses their boundaries.
        groups = per_class_groups(replace(candidates, spans=spans).only(usable), self.nms_iou)
        return replace(candidates, deviations=None).only([usable[kept] for kept, _ in groups])
