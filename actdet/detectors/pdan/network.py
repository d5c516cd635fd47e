"""PDAN's network.

Where the paper and its released code differ, this module follows the code. It also keeps that
code's parameter names, so that `read_pdan` can load the authors' weights.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.augmentation import crop_batches
from actdet.detectors.example import TrainingExample
from actdet.detectors.layers import PointwiseConv, TemporalConv, fast_dropout, taps
from actdet.detectors.network import (
    COMMON_SETTINGS,
    Network,
    Schedule,
    width_and_epochs,
)
from actdet.detectors.pdan import TIMECEPTION_GROUPS, PdanArchitecture
from actdet.errors import InputError
from actdet.support.state_dicts import load_state

_RECORDING = threading.Lock()  # a hook would also see the chunks of other threads


class DilatedAttention(nn.Module):
    """The dilated attention layer (DAL, eq. 1).

    Each channel attends to three steps that are `dilation` apart.
    """

    def __init__(self, width: int, dilation: int, groups: int = 1) -> None:
        super().__init__()
        self.dilation = dilation
        self.rel_t = nn.Parameter(nn.init.normal_(torch.empty(width, 1, 3)))
        self.query_conv, self.key_conv, self.value_conv = (
            PointwiseConv(width, width, bias=False, groups=groups) for _ in range(3)
        )
        for projection in (self.query_conv, self.key_conv, self.value_conv):
            nn.init.kaiming_normal_(projection.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        values = torch.stack(taps(self.value_conv(x), self.dilation))
        return (self.weights(x) * (values + self.rel_t.permute(2, 1, 0)[:, None])).sum(dim=0)

    def weights(self, x: Tensor) -> Tensor:
        """The attention weights of the three taps: (3, N, steps, channels)."""
        keys = torch.stack(taps(self.key_conv(x), self.dilation))
        return (self.query_conv(x) * keys).softmax(dim=0)

    def received(self, x: Tensor) -> Tensor:
        """The attention that each step receives from the three that attend to it.

        It is averaged over channels and sequences.
        """
        past, present, future = self.weights(x).mean(dim=(1, 3))[:, None, :, None]
        return (taps(past, self.dilation)[2] + present + taps(future, self.dilation)[0])[0, :, 0]


class PdanBlock(nn.Module):
    """Eq. 3. Without `use_attention`, a standard temporal convolution (STCL) replaces the DAL."""

    def __init__(
        self,
        width: int,
        dilation: int,
        dropout: float,
        use_attention: bool,
        residual: bool,
        non_local: bool,
    ) -> None:
        super().__init__()
        self.dropout, self.residual = dropout, residual
        self.conv_attention = (
            DilatedAttention(width, dilation)
            if use_attention
            else TemporalConv(width, width, dilation)
        )
        self.non_local = NonLocal(width) if non_local else None
        self.conv_1x1 = PointwiseConv(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mixed = self.conv_attention(x)
        if self.non_local:
            mixed = self.non_local(mixed, mask)
        update = fast_dropout(self.conv_1x1(F.relu(mixed)), self.dropout, self.training)
        return x + update if self.residual else update


class NonLocal(nn.Module):
    """A non-local layer (Wang et al. 2018): self-attention that starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * (width // 2))
        self.restore = nn.Linear(width // 2, width)
        nn.init.zeros_(self.restore.weight)
        nn.init.zeros_(self.restore.bias)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.project(x)[:, None].chunk(3, dim=-1)
        attended = F.scaled_dot_product_attention(query, key, value, mask.mT[:, None] > 0, scale=1)
        return x + self.restore(attended[:, 0])


class DepthwiseConv(nn.Conv1d):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(width, width, 3, padding=dilation, dilation=dilation, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.mT).mT


class Timeception(nn.Module):
    """A layer of Hussein et al. 2019, without its pooling in time: 8 groups of 5 branches."""

    def __init__(self, inputs: int, use_attention: bool) -> None:
        super().__init__()
        groups = TIMECEPTION_GROUPS
        width = groups * max(int(1.25 * inputs / (5 * groups)), 1)
        self.outputs = 5 * width
        self.narrow = nn.ModuleList(PointwiseConv(inputs, width, groups=groups) for _ in range(5))
        self.filters = nn.ModuleList(
            DilatedAttention(width, dilation, groups)
            if use_attention
            else DepthwiseConv(width, dilation)
            for dilation in (1, 2, 3)
        )
        self.norm = nn.BatchNorm1d(self.outputs)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        plain, pooled, *rest = (narrow(x) * mask for narrow in self.narrow)
        filtered = [layer(branch) for layer, branch in zip(self.filters, rest, strict=True)]
        branches = plain, *filtered, torch.maximum(pooled, taps(pooled, 1)[2])
        by_group = torch.cat([b.unflatten(-1, (TIMECEPTION_GROUPS, -1)) for b in branches], dim=-1)
        shuffled = by_group.mT.flatten(-2)
        # Padding must not count in batch norm's statistics, and a single step has no variance.
        valid = mask[..., 0] > 0
        norm = self.norm.train(self.training and bool(valid.sum() > 1))
        return F.relu(shuffled.index_put((valid,), norm(shuffled[valid])))


class Pdan(Network):
    Settings = PdanArchitecture
    settings: PdanArchitecture

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        s = self.settings
        width = s.inputs * (1 + s.change)
        self.conv_1x1: nn.Module = nn.Identity()
        self.layers = nn.ModuleList()
        if s.body == "pdan":
            self.conv_1x1, width = PointwiseConv(width, s.width), s.width
        for index in range(0 if s.body == "none" else s.blocks):
            use_attention = s.attention is None or index + 1 in s.attention
            if s.body == "timeception":
                self.layers.append(layer := Timeception(width, use_attention))
                width = layer.outputs
            else:
                dilation, non_local = 2**index if s.dilation else 1, s.non_local == "every"
                self.layers.append(
                    PdanBlock(width, dilation, s.dropout, use_attention, s.residual, non_local)
                )
        if s.non_local == "last":
            self.layers.append(NonLocal(width))
        self.conv_out = PointwiseConv(width, s.classes)
        nn.init.constant_(self.conv_out.get_parameter("bias"), -2.0)  # most steps are negative

    @classmethod
    def suited_to(cls, examples: Sequence[TrainingExample]) -> dict[str, Any]:
        width, epochs = width_and_epochs(examples, smallest_width=128, epochs=100)
        return COMMON_SETTINGS | {
            "width": width,
            "epochs": epochs,
            "learning_rate": 0.128 / width,
            "batch_size": width // 32,
            "crop": 64,
            "stretch": 1.4,
            "input_dropout": 0.6,
            "checks": 5,
        }

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Logits (N, T, classes) of features (N, T, channels). `mask` (N, T, 1) is 0 on padding."""
        mask = torch.ones_like(features[..., :1]) if mask is None else mask
        # The authors' code does not mask here, and so lets padding leak into the last 31 steps.
        x = self.conv_1x1(features) * mask
        for layer in self.layers:
            x = layer(x, mask) * mask
        return self.conv_out(x)

    def losses(
        self, examples: Sequence[TrainingExample], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        for crops in crop_batches(self, examples, schedule, rng):
            yield crops.step_loss(self(crops.features, crops.mask))

    def outputs(self, features: Tensor) -> list[Tensor]:
        return [self(features)]

    def attention(self, features: Tensor) -> list[Tensor]:
        """The attention that each step receives in each DAL: 1 × steps × layers."""
        received: list[Tensor] = []

        def record(layer: Any, inputs: tuple[Tensor]) -> None:
            received.append(layer.received(*inputs))

        with _RECORDING, ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, DilatedAttention):
                    hooks.enter_context(layer.register_forward_pre_hook(record))
            self(features)
        return [torch.stack(received, dim=-1)[None]]


def read_pdan(path: Path) -> Pdan:
    """Loads a state dict that the authors' code saved."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        state = {key.removeprefix("stage1."): t for key, t in load_state(path).items()}
    except ValueError as error:
        raise InputError(
            f"{path}: is damaged, or holds a whole pickled model, which could run any code. If you "
            "trust it, load it with its authors' code and save model.state_dict() instead."
        ) from error
    try:
        width, inputs, _ = state["conv_1x1.weight"].shape
        network = Pdan(
            inputs=inputs,
            classes=len(state["conv_out.bias"]),
            width=width,
            blocks=sum(key.endswith("rel_t") for key in state),
        )
        network.load_state_dict(state)
    except (KeyError, ValueError, RuntimeError, AttributeError, TypeError) as error:
        raise InputError(f"{path}: is not a state dict of the authors' one-stage PDAN.") from error
    return network.eval()
