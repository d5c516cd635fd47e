"""Layers that architectures share. Sequences are (N, steps, channels)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PointwiseConv(nn.Conv1d):
    """A 1×1 convolution, run as a matrix product, which is several times as fast on a CPU."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, groups: int = 1) -> None:
        super().__init__(inputs, outputs, 1, bias=bias, groups=groups)

    def forward(self, x: Tensor) -> Tensor:
        if self.groups > 1:
            return super().forward(x.mT).mT
        return F.linear(x, self.weight[..., 0], self.bias)


def taps(x: Tensor, dilation: int) -> list[Tensor]:
    """The three inputs of a dilated kernel: x[t − dilation], x[t] and x[t + dilation].

    The sequence is padded with zeros.
    """
    padded = F.pad(x, (0, 0, dilation, dilation))
    return [padded[:, : x.shape[1]], x, padded[:, 2 * dilation :]]


class TemporalConv(nn.Linear):
    """A dilated convolution over time, with a kernel of 3."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 1) -> None:
        super().__init__(3 * inputs, outputs)
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(torch.cat(taps(x, self.dilation), dim=-1))


def fast_dropout(x: Tensor, probability: float, training: bool = True) -> Tensor:
    """Dropout that uses one random byte for each value on a CPU.

    PyTorch's own would spend longer on random numbers than the network spends on learning.
    """
    if not (probability and training):
        return x
    if x.device.type != "cpu":
        return F.dropout(x, probability)
    words = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64)
    draws = words.random_(-(2**63), 2**63 - 1).view(torch.uint8)[: x.numel()].view(x.shape)
    cutoff = min(round(256 * probability), 255)
    return x * draws.to(x.dtype).ge_(cutoff).mul_(256 / (256 - cutoff))
