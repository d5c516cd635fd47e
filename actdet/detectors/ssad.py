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
from actdet.detectors.network import MIN_SCORE, Example, Network, Prediction, Schedule, resample
from actdet.detectors.ssad_layers import Branch, Trunk
from actdet.detectors.suppression import suppress
from actdet.detectors.uncertainty import detection_score, expected_squared_error, vote

POSITIONS = 128
SHORTEST_WINDOW = 32
WINDOW_GROWTH = 4
MAX_STRETCH = 1.4
MIN_INSIDE = 0.9  # of an action, for it to be a window's target
# A near-zero variance would win every vote.
LOG_V_RANGE = (math.log(1e-4), 10.0)
MAX_BACKGROUND, MIN_OVERLAP, CLASSES_PER_ANCHOR, NMS_IOU = 0.98, 0.1, 3, 0.2
WINDOWS_AT_ONCE = 128


class TbSsad(Network):
    schedule = Schedule(epochs=40, learning_rate=1e-3)
    dense = False
    batch_size, input_dropout, default_width = 16, 0.3, 128

    def __init__(
        self,
        inputs: int,
        classes: int,
        width: int = 1024,
        windows: Sequence[int] = (POSITIONS,),
        bottleneck: int | None = None,
    ) -> None:
        """The defaults are the paper's. `bottleneck` narrows the features before the trunk."""
        super().__init__(
            inputs=inputs, classes=classes, width=width, windows=windows, bottleneck=bottleneck
        )
        self.windows = sorted(windows)
        self.narrow = nn.Linear(inputs, bottleneck) if bottleneck else nn.Identity()
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(()))
        self.trunk = Trunk(bottleneck or inputs, width)
        self.classification = Branch(width, len(anchors.RATIOS), classes + 1)
        self.proposal = Branch(width, len(anchors.RATIOS), 5)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    @classmethod
    def for_examples(cls, examples: Sequence[Example], classes: int) -> Self:
        lengths = np.concatenate([np.diff(example.spans)[:, 0] for example in examples])
        # The shortest window holds the typical action several times, and the longest every action.
        windows = [max(2 ** round(math.log2(4 * np.median(lengths))), SHORTEST_WINDOW)]
        while windows[-1] < 2 * lengths.max():
            windows.append(windows[-1] * WINDOW_GROWTH)
        features = torch.cat([example.features for example in examples])
        network = cls(
            features.shape[1], classes, cls.default_width, windows, cls.default_width // 2
        )
        network.centre = features.mean(dim=0)
        network.spread = (features - network.centre).std().clamp(min=1e-6)
        return network

    def embed(self, features: Tensor) -> Tensor:
        x = (features.to(self.device) - self.centre) / self.spread
        if x.shape[-1] > 1:
            x = F.dropout(x, self.input_dropout, self.training)
        return self.narrow(x)

    def forward(self, windows: Tensor) -> anchors.Outputs:
        """Reads (N, channels, 128), resampled from what `embed` gives."""
        base = self.trunk(windows)
        overlap, offsets, log_v = self.proposal(base).split([1, 2, 2], dim=-1)
        return anchors.Outputs(
            self.classification(base),
            overlap[..., 0],
            anchors.decode(offsets),
            log_v.clamp(*LOG_V_RANGE),
        )

    def losses(self, examples: Sequence[Example], rng: np.random.Generator) -> Iterator[Tensor]:
        draws = [
            (example, window)
            for example in examples
            for window in self._windows_for(len(example.features))
            for _ in _starts(len(example.features), window)
        ]
        batches = math.ceil(len(draws) / self.batch_size)
        for chosen in np.array_split(rng.permutation(len(draws)), batches):
            windows, targets = zip(
                *(self._random_window(*draws[i], rng) for i in chosen), strict=True
            )
            yield anchors.loss(self(torch.cat(windows)), targets, rng)

    def predict(self, features: Tensor) -> list[Prediction]:
        sequences, steps, _ = features.shape
        embedded = self.embed(features)
        places = (
            (s, length) for length in self._windows_for(steps) for s in _starts(steps, length)
        )
        found = []
        while group := list(itertools.islice(places, max(WINDOWS_AT_ONCE // sequences, 1))):
            windows = torch.cat([resample(embedded, *place, POSITIONS) for place in group])
            origins = [(sequence, *place) for place in group for sequence in range(sequences)]
            found.append(_candidates(self(windows), np.array(origins), steps))
        table = np.concatenate(found)
        return [_select(table[table[:, 0] == sequence, 1:]) for sequence in range(sequences)]

    def _windows_for(self, steps: int) -> list[int]:
        """Leaves out lengths beyond the first whose anchors can span the whole sequence."""
        return self.windows[: 1 + sum(window < 2 * steps for window in self.windows)]

    def _random_window(
        self, example: Example, window: int, rng: np.random.Generator
    ) -> tuple[Tensor, anchors.Targets]:
        steps = len(example.features)
        length = round(window * MAX_STRETCH ** rng.uniform(-1, 1))
        if steps > length // 2:
            start = int(rng.integers(-length // 4, steps - 3 * length // 4 + 2))
        else:
            start = -int(rng.integers(length - steps + 1))
        spans = (example.spans - start) / length
        inside = np.diff(spans.clip(0, 1))[:, 0] > MIN_INSIDE * np.diff(spans)[:, 0]
        embedded = self.embed(example.features[None, max(start, 0) : start + length])
        resampled = resample(embedded, min(start, 0), length, POSITIONS)
        return resampled, (spans[inside].clip(0, 1), example.classes[inside])


def _starts(steps: int, length: int) -> range:
    """Half-overlapping windows. They overhang both ends, to tell an end from a window's edge."""
    return range(-length // 4, max(steps - length // 4, 1 - length // 4), length // 2)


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
    kept = [np.empty((0, 6))]
    for index in np.unique(candidates[:, 0]):
        rows = candidates[candidates[:, 0] == index]
        spans = rows[:, 2:4]
        # The paper's v is close to a standard deviation, and this puts it in one unit.
        v = np.sqrt(rows[:, 4:6])
        for best, voters in suppress(spans, rows[:, 1], NMS_IOU):
            voted = vote(spans[best], spans[voters], v[voters])
            kept.append(np.concatenate([rows[best, :2], voted, v[best]])[None])
    table = np.concatenate(kept)
    return Prediction(table[:, 2:4], table[:, 0].astype(int), table[:, 1], table[:, 4:6])
