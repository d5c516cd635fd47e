"""Tb-SSAD's network."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.architecture import INPUT_DEVIATION
from actdet.detectors.augmentation import Actions, augmented, shuffled_batches
from actdet.detectors.dense import step_targets
from actdet.detectors.example import TrainingExample
from actdet.detectors.layers import fast_dropout
from actdet.detectors.network import (
    COMMON_SETTINGS,
    Network,
    Schedule,
    action_lengths,
    width_and_epochs,
)
from actdet.detectors.sequences import input_steps
from actdet.detectors.ssad import SsadArchitecture, anchors, sliding_windows
from actdet.detectors.ssad.layers import BoundaryVariance, Branch, Trunk
from actdet.detectors.ssad.sliding_windows import resample, window_grid
from actdet.detectors.uncertainty import LOG_V_RANGE

PROPOSAL_OUTPUTS = [1, 2, 2]  # overlap, offsets and log-variances
MAIN_SHARE = 1 / 3  # the main branch's share of Decouple-SSAD's loss
GRID_HOPS, RANDOM_HOPS = 4, 2  # how many training windows cover a step
MOST_FOR_STATISTICS = 8192  # steps of each example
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
    Settings = SsadArchitecture
    settings: SsadArchitecture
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
        if s.boundary_variance:
            self.boundary_variance = BoundaryVariance(s.width // 2)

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
            parts = [input_steps(e.features, 0, MOST_FOR_STATISTICS, change) for e in examples]
            inputs = torch.cat(parts)
            self.centre = inputs.mean(dim=0)
            self.spread = (inputs - self.centre).std(correction=0).clamp(min=1e-3) / INPUT_DEVIATION

    def embed(self, inputs: Tensor) -> list[Tensor]:
        """Applies the normalisation and the bottleneck to each step."""
        return [self.narrow((inputs - self.centre) / self.spread)]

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
        edges = list(itertools.accumulate([0, logits, *PROPOSAL_OUTPUTS]))
        parts = [[b[..., slice(*x)] for x in itertools.pairwise(edges)] for b in branches]
        if framework == "de-ssad":
            overlap = parts[1][1]  # only the proposal branch predicts the overlap
            parts[1] = [(main + branch) / 2 for main, branch in zip(*parts, strict=True)]
            parts[0][1] = parts[1][1] = overlap
        outputs = []
        for logits, overlap, offsets, log_v in parts:
            spans = anchors.decode(offsets)
            if self.settings.boundary_variance:
                log_v = log_v + self.boundary_variance(hidden, spans.detach())
            log_v = log_v.clamp(*LOG_V_RANGE)
            outputs.append(anchors.AnchorOutputs(logits, overlap[..., 0], spans, log_v))
        return outputs, hidden

    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        draws = training_windows(examples, self.settings, schedule.stretch, rng)
        for chosen in shuffled_batches(len(draws), schedule.batch_size, rng):
            windows, actions = [], []
            for example, start, length in (draws[index] for index in chosen):
                inputs = augmented(example, start, length, self, examples, schedule, rng)
                inputs = fast_dropout(inputs[None], schedule.input_dropout)
                [embedded] = self.embed(inputs)
                windows.append(resample(embedded, min(start, 0), length))
                actions.append(((example.spans - start) / length, example.classes))
            branches, hidden = self(torch.cat(windows))
            *main, loss = (anchors.loss(b, actions, self.settings, rng) for b in branches)
            loss = torch.lerp(loss, main[0], MAIN_SHARE) if main else loss
            if self.settings.step_head:
                loss = loss + _step_loss(self.step_head(hidden).mT, actions)
            yield loss

    def outputs(self, windows: Tensor) -> list[Tensor]:
        """Each anchor's class probabilities, overlap, span and v, and the step head's scores."""
        branches, hidden = self(windows)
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


def training_windows(
    examples: Sequence[TrainingExample],
    settings: SsadArchitecture,
    stretch: float,
    rng: np.random.Generator,
) -> list[tuple[TrainingExample, int, int]]:
    """One epoch's windows.

    With `overhang` they are placed at random. Otherwise they are the paper's: those on a grid that
    contain an action.
    """
    if settings.overhang:
        return [
            (example, *_random_window(len(example.features), length, stretch, rng))
            for example in examples
            for _, length in window_grid(len(example.features), RANDOM_HOPS, settings.windows, True)
        ]
    grid = [
        (e, *window)
        for e in examples
        for window in window_grid(len(e.features), GRID_HOPS, settings.windows, False)
    ]
    return [(e, at, n) for e, at, n in grid if anchors.is_inside((e.spans - at) / n).any()] or grid


def _random_window(
    steps: int, usual_length: int, stretch: float, rng: np.random.Generator
) -> tuple[int, int]:
    length = round(usual_length * stretch ** rng.uniform(-1, 1))
    if steps > length // 2:
        return int(rng.integers(-length // 4, steps - 3 * length // 4 + 2)), length
    return -int(rng.integers(length - steps + 1)), length
