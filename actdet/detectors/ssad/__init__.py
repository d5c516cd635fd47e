"""Tb-SSAD, the two-branch single-shot detector with boundary uncertainty (Chen et al. 2020).

The setting `framework` also gives its base, Decouple-SSAD (Huang et al. 2019), or only that base's
main branch. The papers call that branch the main stream; here, a stream is always one of features.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.augmentation import Actions, augmented, shuffled_batches
from actdet.detectors.dense import outer_inner_contrast, step_targets
from actdet.detectors.layers import fast_dropout, input_steps
from actdet.detectors.network import (
    COMMON_SETTINGS,
    INPUT_DEVIATION,
    MIN_SCORE,
    STEPS_AT_ONCE,
    EnsembleMember,
    Network,
    Prediction,
    Schedule,
    TrainingExample,
    action_lengths,
    weighted_mean,
    width_and_epochs,
)
from actdet.detectors.nms import per_class_nms
from actdet.detectors.ssad import anchors, sliding_windows
from actdet.detectors.ssad.layers import Branch, SsadSettings, Trunk
from actdet.detectors.ssad.sliding_windows import StepScoreAverage, resample
from actdet.detectors.uncertainty import LOG_V_RANGE, detection_score, expected_squared_error
from actdet.support.arrays import Floats

PROPOSAL_OUTPUTS = [1, 2, 2]  # overlap, offsets and log-variances
MAIN_SHARE = 1 / 3  # the main branch's share of Decouple-SSAD's loss
WINDOWS_AT_ONCE = 128
# The departures from the paper that `train` makes by default. The ready detector has them too.
DEPARTURES = {
    "classes_per_anchor": 3,
    "step_head": True,
    "forced_match": True,
    "near_misses": True,
    "overhang": True,
    "second_nms": True,
}


class TbSsad(Network):
    Settings = SsadSettings
    settings: SsadSettings
    dense = False
    flow_weight = 2
    centre: Tensor
    spread: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        s = self.settings
        channels = s.inputs * (1 + s.change)
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(()))
        self.narrow = nn.Linear(channels, s.bottleneck) if s.bottleneck else nn.Identity()
        self.trunk = Trunk(s.bottleneck or channels, s.width)
        ratios, proposal = len(anchors.RATIOS), sum(PROPOSAL_OUTPUTS)
        if s.framework != "main":
            self.classification = Branch(s.width, ratios, s.classes + 1, True, s.apff)
            self.proposal = Branch(s.width, ratios, proposal, True, s.apff)
        if s.framework != "tb-ssad":
            fused = s.apff and s.framework == "main"
            self.main = Branch(s.width, ratios, s.classes + 1 + proposal, False, fused)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("relu"))
                nn.init.zeros_(layer.bias)
        if s.step_head:
            self.step_head = nn.Conv1d(s.width // 2, s.classes, 1)
            nn.init.constant_(self.step_head.get_parameter("bias"), -2.0)

    @classmethod
    def suited_to(cls, examples: Sequence[TrainingExample]) -> dict[str, Any]:
        width, epochs = width_and_epochs(examples, smallest_width=64, epochs=120)
        return {
            **COMMON_SETTINGS,
            **DEPARTURES,
            "width": width,
            "windows": sliding_windows.window_lengths(action_lengths(examples)),
            "hops": 8,
            "bottleneck": width // 2,
            "centred": True,
            "step_scoring": True,
            "boundary_weight": 5,
            "epochs": epochs,
            "learning_rate": 0.128 / width,
            "batch_size": 16,
            "weight_decay": 0.5,
            "stretch": 1.8,
            "input_dropout": 0.75,
            "checks": 5,
        }

    def prepare(self, examples: Sequence[TrainingExample]) -> None:
        if self.settings.centred:
            change = self.settings.change
            parts = [input_steps(e.features, 0, STEPS_AT_ONCE, change) for e in examples]
            inputs = torch.cat(parts)
            self.centre = inputs.mean(dim=0)
            self.spread = (inputs - self.centre).std(correction=0).clamp(min=1e-3) / INPUT_DEVIATION

    def embed(self, inputs: Tensor, dropout: float = 0) -> Tensor:
        """Applies input dropout, normalisation and the bottleneck to each step."""
        inputs = fast_dropout(inputs.to(self.device), dropout)
        return self.narrow((inputs - self.centre) / self.spread)

    def forward(self, windows: Tensor) -> tuple[list[anchors.AnchorOutputs], Tensor]:
        """Takes windows (N, channels, 128), resampled from the result of `embed`.

        Returns a list of outputs, and the trunk's features for the step head. The last output is
        the prediction. For Decouple-SSAD, the main branch's own output comes before it.
        """
        hidden, *base = self.trunk(windows)
        framework, logits = self.settings.framework, self.settings.classes + 1
        branches = [] if framework == "tb-ssad" else [self.main(base)]
        if framework != "main":
            branches.append(torch.cat([self.classification(base), self.proposal(base)], dim=-1))
        parts = [list(b.split([logits, *PROPOSAL_OUTPUTS], dim=-1)) for b in branches]
        if framework == "de-ssad":
            overlap = parts[1][1]  # only the proposal branch predicts the overlap
            parts[1] = [(main + branch) / 2 for main, branch in zip(*parts, strict=True)]
            parts[0][1] = parts[1][1] = overlap
        outputs = [
            anchors.AnchorOutputs(
                logits, overlap[..., 0], anchors.decode(offsets), log_v.clamp(*LOG_V_RANGE)
            )
            for logits, overlap, offsets, log_v in parts
        ]
        return outputs, hidden

    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        draws = sliding_windows.training_windows(examples, self.settings, schedule.stretch, rng)
        for chosen in shuffled_batches(len(draws), schedule.batch_size, rng):
            windows, actions = [], []
            for example, start, length in (draws[index] for index in chosen):
                inputs = augmented(example, start, length, self, examples, schedule, rng)
                embedded = self.embed(inputs[None], schedule.input_dropout)
                windows.append(resample(embedded, min(start, 0), length))
                actions.append(((example.spans - start) / length, example.classes))
            branches, hidden = self(torch.cat(windows))
            *main, loss = (anchors.loss(b, actions, self.settings, rng) for b in branches)
            loss = torch.lerp(loss, main[0], MAIN_SHARE) if main else loss
            if self.settings.step_head:
                loss = loss + _step_loss(self.step_head(hidden).mT, actions)
            yield loss

    @classmethod
    def fuse(
        cls, members: Sequence[EnsembleMember[Self]], proposals: Prediction | None
    ) -> list[Prediction]:
        settings = members[0].network.settings
        sequences, steps, _ = members[0].features.shape
        embedded = [(n, n.in_chunks(n.embed, x)) for n, x, _ in members]
        windows = sliding_windows.window_grid(steps, settings.hops, settings)
        found, average = [], StepScoreAverage(sequences, steps, settings)
        while group := list(itertools.islice(windows, max(WINDOWS_AT_ONCE // sequences, 1))):
            *anchor_outputs, step_scores = weighted_mean(
                members, (network._outputs(x, group) for network, x in embedded)
            )
            average.add(group, step_scores)
            origins = [(sequence, *window) for window in group for sequence in range(sequences)]
            found.append(_candidates(anchor_outputs, np.array(origins), steps, settings))
        table = np.concatenate(found)
        return [
            _rescore_and_suppress(table[table[:, 0] == index, 1:], average.of(index), settings)
            for index in range(sequences)
        ]

    def _outputs(self, embedded: Tensor, windows: list[tuple[int, int]]) -> list[Tensor]:
        """Each anchor's class probabilities, overlap, span and v, and the step head's scores."""
        branches, hidden = self(torch.cat([resample(embedded, *window) for window in windows]))
        logits, overlap, spans, log_v = branches[-1]
        v = log_v.exp() if self.settings.kl_loss else torch.ones_like(log_v)
        step_scores = (
            self.step_head(hidden).sigmoid() if self.settings.step_scoring else hidden[:, :0]
        )
        return [logits.softmax(dim=-1), overlap, spans, v, step_scores]


def _step_loss(logits: Tensor, actions: Sequence[Actions]) -> Tensor:
    _, positions, class_count = logits.shape
    targets = [
        step_targets(positions * s, classes, positions, class_count) for s, classes in actions
    ]
    errors = F.binary_cross_entropy_with_logits(logits, logits.new_tensor(np.stack(targets)))
    return class_count * errors


MAX_BACKGROUND, MIN_OVERLAP = 0.98, 0.1  # an anchor outside these limits is no candidate


def _candidates(
    anchor_outputs: list[Tensor], origins: Floats, steps: int, settings: SsadSettings
) -> Floats:
    """Rows of (sequence, class, score, start, end, start's variance, end's variance), in steps.

    `origins` holds each window's (sequence, start, length).
    """
    probability, overlap, spans, v = anchor_outputs
    all_scores = detection_score(
        overlap if settings.overlap == "tb-ssad" else overlap.sigmoid(),
        probability[..., 1:],
        v if settings.reliability else None,
    )
    scores, classes = all_scores.topk(min(settings.classes_per_anchor, all_scores.shape[-1]))
    plausible = (probability[..., 0] < MAX_BACKGROUND) & (overlap > MIN_OVERLAP)
    window, anchor, rank = (plausible[..., None] & (scores > MIN_SCORE)).nonzero().T.numpy()

    sequence, start, length = np.split(origins[window], 3, axis=1)
    in_steps = (start + length * spans.numpy()[window, anchor].clip(0, 1)).clip(0, steps)
    variance = expected_squared_error(v.numpy()[window, anchor]) * length**2
    picked = (column.numpy()[window, anchor, rank] for column in (classes, scores))
    rows = np.column_stack([sequence, *picked, in_steps, variance])
    return rows[in_steps[:, 1] > in_steps[:, 0]]


MIN_CONTRAST, CONTRAST_POWER = 0.003, 0.75


def _rescore_and_suppress(rows: Floats, curves: Floats, settings: SsadSettings) -> Prediction:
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
