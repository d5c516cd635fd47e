"""Tb-SSAD, the two-branch single-shot detector with boundary uncertainty (Chen et al. 2020).

The paper's network reads windows of one length, and so finds actions of 1/32 to 1/2 of that
length. Here the same network reads windows of several lengths, each resampled to its 128 positions.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.arrays import Floats
from actdet.detectors import anchors
from actdet.detectors.dense import step_targets
from actdet.detectors.network import (
    MIN_SCORE,
    Example,
    Network,
    Prediction,
    Schedule,
    drop_inputs,
    resample,
    scale_to,
)
from actdet.detectors.ssad_layers import Branch, Trunk
from actdet.detectors.suppression import suppress, survivors
from actdet.detectors.uncertainty import detection_score, expected_squared_error, vote

POSITIONS = 128
SHORTEST_WINDOW = 32
WINDOW_GROWTH = 4
MAX_STRETCH = 1.8
TRAINING_HOPS = 2
INPUT_DEVIATION = 0.3
# A near-zero variance would win every vote.
LOG_V_RANGE = (math.log(1e-4), 10.0)
MAX_BACKGROUND, MIN_OVERLAP, CLASSES_PER_ANCHOR, NMS_IOU = 0.98, 0.1, 3, 0.2
WINDOWS_AT_ONCE = 128


class TbSsad(Network):
    dense = False
    centre: Tensor
    spread: Tensor

    def __init__(
        self,
        inputs: int,
        classes: int,
        width: int = 1024,
        windows: Sequence[int] = (POSITIONS,),
        hops: int = 2,
        bottleneck: int | None = None,
        boundary_weight: float = 0.5,
    ) -> None:
        """The defaults are the paper's.

        Detection reads `hops` windows per window length, and each adds voters for the boundaries.
        `bottleneck` narrows the features before the trunk.
        """
        super().__init__(
            inputs=inputs,
            classes=classes,
            width=width,
            windows=windows,
            hops=hops,
            bottleneck=bottleneck,
            boundary_weight=boundary_weight,
        )
        self.windows, self.hops = sorted(windows), hops
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(()))
        self.narrow = nn.Linear(inputs, bottleneck) if bottleneck else nn.Identity()
        self.trunk = Trunk(bottleneck or inputs, width)
        self.classification = Branch(width, len(anchors.RATIOS), classes + 1)
        self.proposal = Branch(width, len(anchors.RATIOS), 5)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain("relu"))
                nn.init.zeros_(layer.bias)
        # Not in the paper, and used in training only: a few hundred segments teach the trunk too
        # little through the anchors alone, so it also learns to name each position.
        self.step_head = nn.Conv1d(width // 2, classes, 1)
        nn.init.constant_(self.step_head.get_parameter("bias"), -2.0)

    @classmethod
    def for_examples(cls, examples: Sequence[Example], classes: int) -> tuple[Self, Schedule]:
        lengths = np.concatenate([np.diff(example.spans)[:, 0] for example in examples])
        # The finest level's anchors fit the typical action, and the longest window every action.
        windows = [max(2 ** round(math.log2(8 * np.median(lengths))), SHORTEST_WINDOW)]
        while windows[-1] < 2 * lengths.max():
            windows.append(windows[-1] * WINDOW_GROWTH)
        while windows[0] > max(32 * lengths.min(), 2 * SHORTEST_WINDOW):
            windows.insert(0, windows[0] // WINDOW_GROWTH)
        width, epochs = scale_to(examples, smallest_width=64, epochs=120)
        features = torch.cat([example.features for example in examples])
        network = cls(
            features.shape[1],
            classes,
            width,
            windows,
            hops=8,
            bottleneck=width // 2,
            boundary_weight=5,
        )
        network.centre = features.mean(dim=0)
        deviation = (features - network.centre).std(correction=0)
        network.spread = deviation.clamp(min=1e-3) / INPUT_DEVIATION
        return network, Schedule(
            epochs, 0.128 / width, batch_size=16, input_dropout=0.75, weight_decay=0.5
        )

    def embed(self, features: Tensor, dropout: float = 0) -> Tensor:
        x = drop_inputs(features.to(self.device), dropout)
        return self.narrow((x - self.centre) / self.spread)

    def forward(self, windows: Tensor) -> tuple[anchors.Outputs, Tensor]:
        """Reads (N, channels, 128), resampled from `embed`. Also returns the step head's logits."""
        early, *base = self.trunk(windows)
        overlap, offsets, log_v = self.proposal(base).split([1, 2, 2], dim=-1)
        spans, log_v = anchors.decode(offsets), log_v.clamp(*LOG_V_RANGE)
        outputs = anchors.Outputs(self.classification(base), overlap[..., 0], spans, log_v)
        return outputs, self.step_head(early).mT

    def losses(
        self, examples: Sequence[Example], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        draws = [
            (example, length)
            for example in examples
            for _, length in self._places(len(example.features), TRAINING_HOPS)
        ]
        batches = math.ceil(len(draws) / schedule.batch_size)
        for chosen in np.array_split(rng.permutation(len(draws)), batches):
            windows, actions = [], []
            for example, usual_length in (draws[index] for index in chosen):
                start, length = _random_place(len(example.features), usual_length, rng)
                inside = example.features[None, max(start, 0) : start + length]
                embedded = self.embed(inside, schedule.input_dropout)
                windows.append(resample(embedded, min(start, 0), length, POSITIONS))
                actions.append(((example.spans - start) / length, example.classes))
            outputs, step_logits = self(torch.cat(windows))
            anchor_loss = anchors.loss(outputs, actions, self.settings["boundary_weight"], rng)
            yield anchor_loss + _step_loss(step_logits, actions)

    def predict(self, features: Tensor) -> list[Prediction]:
        sequences, steps, _ = features.shape
        embedded, places = self.embed(features), self._places(steps, self.hops)
        found = []
        while group := list(itertools.islice(places, max(WINDOWS_AT_ONCE // sequences, 1))):
            windows = torch.cat([resample(embedded, *place, POSITIONS) for place in group])
            origins = [(sequence, *place) for place in group for sequence in range(sequences)]
            found.append(_candidates(self(windows)[0], np.array(origins), steps))
        table = np.concatenate(found)
        return [_select(table[table[:, 0] == sequence, 1:]) for sequence in range(sequences)]

    def _places(self, steps: int, hops: int) -> Iterator[tuple[int, int]]:
        """(start, length) of windows that lie 1/`hops` of their length apart.

        They overhang both ends, so that the video's end can be told from a window's edge.
        """
        for length in self.windows:
            for start in range(0, steps, length // hops):
                yield start - length // 4, length
            if length >= 2 * steps:  # its anchors already span the whole video
                return


def _random_place(steps: int, usual_length: int, rng: np.random.Generator) -> tuple[int, int]:
    length = round(usual_length * MAX_STRETCH ** rng.uniform(-1, 1))
    if steps > length // 2:
        return int(rng.integers(-length // 4, steps - 3 * length // 4 + 2)), length
    return -int(rng.integers(length - steps + 1)), length


def _step_loss(logits: Tensor, actions: Sequence[anchors.Targets]) -> Tensor:
    _, positions, class_count = logits.shape
    targets = [
        step_targets(positions * s, classes, positions, class_count) for s, classes in actions
    ]
    errors = F.binary_cross_entropy_with_logits(logits, logits.new_tensor(np.stack(targets)))
    return class_count * errors


def _candidates(outputs: anchors.Outputs, origins: Floats, steps: int) -> Floats:
    """Rows of (sequence, class, score, start, end, start's variance, end's variance), in steps.

    `origins` holds each window's (sequence, start, length).
    """
    logits, overlap, spans, log_v = (part.cpu() for part in outputs)
    probability, v = logits.softmax(dim=-1), log_v.exp()
    all_scores = detection_score(overlap, probability[..., 1:], v)
    scores, classes = all_scores.topk(min(CLASSES_PER_ANCHOR, all_scores.shape[-1]))
    plausible = (probability[..., 0] < MAX_BACKGROUND) & (overlap > MIN_OVERLAP)
    window, anchor, rank = (plausible[..., None] & (scores > MIN_SCORE)).nonzero().T.numpy()

    sequence, start, length = np.split(origins[window], 3, axis=1)
    in_steps = (start + length * spans.numpy()[window, anchor].clip(0, 1)).clip(0, steps)
    variance = expected_squared_error(v.numpy()[window, anchor]) * length**2
    picked = (column.numpy()[window, anchor, rank] for column in (classes, scores))
    rows = np.column_stack([sequence, *picked, in_steps, variance])
    return rows[in_steps[:, 1] > in_steps[:, 0]]


def _select(candidates: Floats) -> Prediction:
    """Per-class NMS on the score of eq. 14, then variance voting."""
    kept: list[Floats] = [np.empty((0, 6))]
    for index in np.unique(candidates[:, 0]):
        rows = candidates[candidates[:, 0] == index]
        spans = rows[:, 2:4]
        # The paper's v is close to a standard deviation, and this puts it in one unit.
        v = np.sqrt(rows[:, 4:6])
        voted = np.array(
            [
                [*rows[best, :2], *vote(spans[best], spans[voters], v[voters]), *v[best]]
                for best, voters in suppress(spans, rows[:, 1], NMS_IOU)
            ]
        )
        # Voting can move two survivors onto one action.
        kept.append(voted[survivors(voted[:, 2:4], voted[:, 1], NMS_IOU)])
    table = np.concatenate(kept)
    return Prediction(table[:, 2:4], table[:, 0].astype(int), table[:, 1], table[:, 4:6])
