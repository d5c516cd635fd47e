"""PDAN, the Pyramid Dilated Attention Network (Dai et al. 2021): a score per step and class.

Where the paper and its released code differ, this follows the code, whose parameter names it has.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.dense import cut_segments, step_targets
from actdet.detectors.network import (
    Example,
    Network,
    Prediction,
    Schedule,
    drop_inputs,
    resample,
    scale_to,
)

STEPS_AT_ONCE = 8192  # bounds the memory of `predict`
MAX_STRETCH = 1.4


class DilatedAttention(nn.Module):
    """The DAL (eq. 1): each channel attends to three steps, `dilation` apart."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.rel_t = nn.Parameter(torch.randn(width, 1, 3))
        self.query_conv, self.key_conv, self.value_conv = (
            nn.Conv1d(width, width, 1, bias=False) for _ in range(3)
        )
        for projection in (self.query_conv, self.key_conv, self.value_conv):
            nn.init.kaiming_normal_(projection.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        attention = (self.query_conv(x) * self._taps(self.key_conv(x))).softmax(dim=0)
        values = self._taps(self.value_conv(x)) + self.rel_t.permute(2, 0, 1)[:, None]
        return (attention * values).sum(dim=0)

    def _taps(self, x: Tensor) -> Tensor:
        """(past, present, future) × N × C × T, with zeros beyond the ends."""
        padded = F.pad(x, (self.dilation, self.dilation))
        return torch.stack([padded[..., : x.shape[-1]], x, padded[..., 2 * self.dilation :]])


class Block(nn.Module):
    """Eq. 3."""

    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.conv_attention = DilatedAttention(width, dilation)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.dropout(self.conv_1x1(F.relu(self.conv_attention(x))))


class Pdan(Network):
    dense = True
    crop_steps = 64

    def __init__(
        self, inputs: int, classes: int, width: int = 512, blocks: int = 5, dropout: float = 0.5
    ) -> None:
        super().__init__(
            inputs=inputs, classes=classes, width=width, blocks=blocks, dropout=dropout
        )
        self.conv_1x1 = nn.Conv1d(inputs, width, 1)
        self.layers = nn.ModuleList(Block(width, 2**i, dropout) for i in range(blocks))
        self.conv_out = nn.Conv1d(width, classes, 1)
        nn.init.constant_(self.conv_out.get_parameter("bias"), -2.0)  # most steps are negative

    @classmethod
    def for_examples(cls, examples: Sequence[Example], classes: int) -> tuple[Self, Schedule]:
        width, epochs = scale_to(examples, smallest_width=128, epochs=100)
        network = cls(examples[0].features.shape[1], classes, width)
        return network, Schedule(epochs, 0.128 / width, batch_size=width // 32, input_dropout=0.6)

    def forward(self, features: Tensor, real: Tensor | None = None) -> Tensor:
        """Logits (N, classes, T) of features (N, inputs, T). `real` (N, 1, T) is 0 on padding."""
        mask = 1 if real is None else real
        # The authors' code does not mask here, and so lets padding leak into the last 31 steps.
        x = self.conv_1x1(features) * mask
        for block in self.layers:
            x = block(x) * mask
        return self.conv_out(x)

    def losses(
        self, examples: Sequence[Example], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        counts = [math.ceil(len(example.features) / self.crop_steps) for example in examples]
        order = rng.permutation(np.repeat(np.arange(len(examples)), counts))
        for chosen in np.array_split(order, math.ceil(len(order) / schedule.batch_size)):
            crops = [self._random_crop(examples[index], rng) for index in chosen]
            features, targets, real = (
                torch.stack(part).to(self.device) for part in zip(*crops, strict=True)
            )
            features = drop_inputs(features, schedule.input_dropout)
            errors = F.binary_cross_entropy_with_logits(
                self(features, real), targets, reduction="none"
            )
            yield (errors * real).sum() / real.sum()

    def predict(self, features: Tensor) -> list[Prediction]:
        sequences, steps, _ = features.shape
        reach = 2 ** len(self.layers) - 1
        chunk = max(STEPS_AT_ONCE // sequences, 16 * reach)
        parts = []
        for start in range(0, steps, chunk):
            first = max(start - reach, 0)
            logits = self(features[:, first : start + chunk + reach].mT.to(self.device))
            parts.append(logits[..., start - first :][..., :chunk].sigmoid().cpu())
        return [cut_segments(scores.T.numpy()) for scores in torch.cat(parts, dim=-1)]

    def _random_crop(
        self, example: Example, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Features, targets and mask of a stretch played a little faster or slower."""
        steps = len(example.features)
        wanted = round(self.crop_steps * MAX_STRETCH ** rng.uniform(-1, 1))
        length = min(wanted, steps)
        # Drawn beyond the ends and then moved inside, so that the ends are seen as often.
        start = int(np.clip(rng.integers(-length // 2, steps - length // 2 + 1), 0, steps - length))
        positions = max(round(length * self.crop_steps / wanted), 1)
        features = resample(example.features[None], start, length, positions)[0]
        spans = (example.spans - start) * positions / length
        targets = step_targets(spans, example.classes, positions, self.settings["classes"])
        padding = (0, self.crop_steps - positions)
        return (
            F.pad(features, padding),
            F.pad(torch.from_numpy(targets).T, padding),
            F.pad(torch.ones(1, positions), padding),
        )
