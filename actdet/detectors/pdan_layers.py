"""PDAN's layers, and those that its paper compares them with.

Sequences are (N, steps, channels). `real` is (N, steps, 1), and 0 on padding.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.layers import Pointwise, Temporal, drop, taps

TIMECEPTION_GROUPS = 8


class DilatedAttention(nn.Module):
    """The DAL (eq. 1): each channel attends to three steps, `dilation` apart."""

    def __init__(self, width: int, dilation: int, groups: int = 1) -> None:
        super().__init__()
        self.dilation = dilation
        self.rel_t = nn.Parameter(torch.randn(width, 1, 3))
        self.query_conv, self.key_conv, self.value_conv = (
            Pointwise(width, width, bias=False, groups=groups) for _ in range(3)
        )
        for projection in (self.query_conv, self.key_conv, self.value_conv):
            nn.init.kaiming_normal_(projection.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        values = torch.stack(taps(self.value_conv(x), self.dilation))
        return (self.weights(x) * (values + self.rel_t.permute(2, 1, 0)[:, None])).sum(dim=0)

    def weights(self, x: Tensor) -> Tensor:
        """Of the past, the present and the future: (3, N, steps, channels)."""
        keys = torch.stack(taps(self.key_conv(x), self.dilation))
        return (self.query_conv(x) * keys).softmax(dim=0)

    def received(self, x: Tensor) -> Tensor:
        """The attention that each step gets from the three that see it, over all channels."""
        past, present, future = self.weights(x).mean(dim=(1, 3))[:, None, :, None]
        return (taps(past, self.dilation)[2] + present + taps(future, self.dilation)[0])[0, :, 0]


class NonLocal(nn.Module):
    """Wang et al. 2018: every step attends to all others. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * (width // 2))
        self.restore = nn.Linear(width // 2, width)
        nn.init.zeros_(self.restore.weight)
        nn.init.zeros_(self.restore.bias)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        query, key, value = self.project(x)[:, None].chunk(3, dim=-1)
        attended = F.scaled_dot_product_attention(query, key, value, real.mT[:, None] > 0, scale=1)
        return x + self.restore(attended[:, 0])


class Block(nn.Module):
    """Eq. 3. Without `attends`, a standard temporal convolution (STCL) stands in for the DAL."""

    def __init__(
        self,
        width: int,
        dilation: int,
        dropout: float,
        attends: bool,
        residual: bool,
        non_local: bool,
    ) -> None:
        super().__init__()
        self.dropout, self.residual = dropout, residual
        self.conv_attention = (
            DilatedAttention(width, dilation) if attends else Temporal(width, width, dilation)
        )
        self.non_local = NonLocal(width) if non_local else None
        self.conv_1x1 = Pointwise(width, width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        mixed = self.conv_attention(x)
        if self.non_local:
            mixed = self.non_local(mixed, real)
        update = drop(self.conv_1x1(F.relu(mixed)), self.dropout, self.training)
        return x + update if self.residual else update


class Depthwise(nn.Conv1d):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(width, width, 3, padding=dilation, dilation=dilation, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.mT).mT


class Timeception(nn.Module):
    """A layer of Hussein et al. 2019, without its pooling in time: 8 groups of 5 branches."""

    def __init__(self, inputs: int, attends: bool) -> None:
        super().__init__()
        groups = TIMECEPTION_GROUPS
        width = groups * max(int(1.25 * inputs / (5 * groups)), 1)
        self.outputs = 5 * width
        self.narrow = nn.ModuleList(Pointwise(inputs, width, groups=groups) for _ in range(5))
        self.filters = nn.ModuleList(
            DilatedAttention(width, dilation, groups) if attends else Depthwise(width, dilation)
            for dilation in (1, 2, 3)
        )
        self.norm = nn.BatchNorm1d(self.outputs)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        plain, pooled, *rest = (narrow(x) * real for narrow in self.narrow)
        filtered = [layer(branch) for layer, branch in zip(self.filters, rest, strict=True)]
        branches = plain, *filtered, torch.maximum(pooled, taps(pooled, 1)[2])
        by_group = torch.cat([b.unflatten(-1, (TIMECEPTION_GROUPS, -1)) for b in branches], dim=-1)
        shuffled = by_group.mT.flatten(-2)
        # Padding must not count in the batch's statistics, and one step has none.
        counted = real[..., 0] > 0
        norm = self.norm.train(self.training and bool(counted.sum() > 1))
        return F.relu(shuffled.index_put((counted,), norm(shuffled[counted])))
