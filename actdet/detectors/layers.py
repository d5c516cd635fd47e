"""Layers that several architectures share. Sequences are (N, steps, channels)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STEPS_AT_ONCE = 8192  # bounds the memory that a long video takes


class Pointwise(nn.Conv1d):
    """A convolution of kernel 1. On a CPU, a matrix product is several times as fast."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, groups: int = 1) -> None:
        super().__init__(inputs, outputs, 1, bias=bias, groups=groups)

    def forward(self, x: Tensor) -> Tensor:
        if self.groups > 1:
            return super().forward(x.mT).mT
        return F.linear(x, self.weight[..., 0], self.bias)


def taps(x: Tensor, dilation: int) -> list[Tensor]:
    """Each step's past, present and future, with zeros beyond the ends."""
    padded = F.pad(x, (0, 0, dilation, dilation))
    return [padded[:, : x.shape[1]], x, padded[:, 2 * dilation :]]


class Temporal(nn.Linear):
    """A convolution of kernel 3."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 1) -> None:
        super().__init__(3 * inputs, outputs)
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(torch.cat(taps(x, self.dilation), dim=-1))


def fast_dropout(x: Tensor, share: float, training: bool = True) -> Tensor:
    """Dropout. On a CPU it draws eight bytes at a time, or drawing would outlast learning."""
    if not (share and training):
        return x
    if x.device.type != "cpu":
        return F.dropout(x, share)
    words = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64)
    draws = words.random_(-(2**63), 2**63 - 1).view(torch.uint8)[: x.numel()].view(x.shape)
    level = min(round(256 * share), 255)
    return x * draws.to(x.dtype).ge_(level).mul_(256 / (256 - level))


def with_change(features: Tensor) -> Tensor:
    """Appends how far each feature moves to and from each step, which no scene adds to."""
    moves = features.diff(dim=-2).abs()
    if not moves.shape[-2]:
        return torch.cat([features, torch.zeros_like(features)], dim=-1)
    moves = torch.cat([moves[..., :1, :], moves, moves[..., -1:, :]], dim=-2)
    return torch.cat([features, moves[..., :-1, :] + moves[..., 1:, :]], dim=-1)


def steps_of(features: Tensor, first: int, stop: int, change: bool) -> Tensor:
    """What a network reads of those steps from `first` to `stop` that exist."""
    first = max(first, 0)
    if not change:
        return features[..., first:stop, :]
    before = min(first, 1)
    enriched = with_change(features[..., first - before : stop + 1, :])
    return enriched[..., before : before + stop - first, :]


def embed_in_chunks(embed: Callable[[Tensor], Tensor], features: Tensor, change: bool) -> Tensor:
    """`embed` must treat each step alone."""
    starts = range(0, features.shape[1], STEPS_AT_ONCE)
    parts = [embed(steps_of(features, start, start + STEPS_AT_ONCE, change)) for start in starts]
    return torch.cat(parts, dim=1)
