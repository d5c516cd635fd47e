"""Tb-SSAD's settings and layers."""

from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors.network import Count, NonNegative, Settings, Width

POSITIONS = 128  # the length that every window is resampled to
LEVELS = 3  # of the feature pyramid


class SsadSettings(Settings):
    # The paper's ablations.
    framework: Literal["tb-ssad", "de-ssad", "main"] = "tb-ssad"
    apff: bool = True
    kl_loss: bool = True  # without it, all boundaries have the same variance
    reliability: bool = True
    voting: bool = True
    # Decouple-SSAD trains overlap with smooth L1, and scores by its sigmoid.
    overlap: Literal["tb-ssad", "de-ssad"] = "tb-ssad"
    classes_per_anchor: Count = 1

    width: Width = 1024
    windows: Annotated[tuple[Annotated[int, Field(ge=32)], ...], Field(min_length=1)] = (POSITIONS,)
    hops: Annotated[int, Field(ge=1, le=32)] = 2  # how many windows cover a step in detection
    nms_iou: Annotated[float, Field(gt=0, lt=1)] = 0.2
    boundary_weight: NonNegative = 0.5

    # Not in the paper. docs/methods.md gives the reason for each.
    bottleneck: Width | None = None
    centred: bool = False
    step_head: bool = False
    step_scoring: bool = False
    forced_match: bool = False
    near_misses: bool = False
    overhang: bool = False
    second_nms: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.step_scoring and not self.step_head:
            raise ValueError("step_scoring needs step_head")
        return self


def _conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)


class Trunk(nn.Module):
    """Maps (N, inputs, 128) to features at 32 positions, and to M1, M2 and M3 at 16, 8 and 4."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        half = width // 2
        self.base = nn.Sequential(
            *(_conv(inputs, half, 9), nn.ReLU(), nn.MaxPool1d(4, 2, padding=1)),
            *(_conv(half, half, 9), nn.ReLU(), nn.MaxPool1d(4, 2, padding=1)),
        )
        self.halvings = nn.ModuleList(nn.Conv1d(n, width, 3, 2) for n in (half, width, width))

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = [self.base(x)]
        for halving in self.halvings:
            levels.append(F.relu(halving(F.pad(levels[-1], (0, 1)))))
        return levels


class FeaturePyramid(nn.Module):
    """Eq. 1, as Decouple-SSAD has it: the paper swaps the two kinds of unit, and ⅓ with ⅔."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            nn.Sequential(_conv(width, width), nn.ReLU(), _conv(width, width))
            for _ in range(LEVELS)
        )
        self.output = nn.ModuleList(
            nn.Sequential(nn.ReLU(), _conv(width, width), nn.ReLU()) for _ in range(LEVELS)
        )
        self.up = nn.ModuleList(
            nn.ConvTranspose1d(width, width, 4, 2, padding=1) for _ in range(LEVELS - 1)
        )

    def forward(self, base: list[Tensor]) -> list[Tensor]:
        levels = [self.output[-1](self.lateral[-1](base[-1]))]
        for i in reversed(range(LEVELS - 1)):
            mixed = 2 / 3 * self.lateral[i](base[i]) + 1 / 3 * self.up[i](levels[0])
            levels.insert(0, self.output[i](mixed))
        return levels


class AdaptiveFusion(nn.Module):
    """Adaptive feature fusion (APFF, eqs. 2 and 3): a weighted sum of all levels per position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kappa = nn.ModuleList(nn.Conv1d(width, 1, 1) for _ in range(LEVELS))

    def forward(self, levels: list[Tensor], length: int) -> Tensor:
        resized = [
            F.max_pool1d(level, level.shape[-1] // length)
            if level.shape[-1] > length
            else level.repeat_interleave(length // level.shape[-1], dim=-1)
            for level in levels
        ]
        logits = [kappa(level) for kappa, level in zip(self.kappa, resized, strict=True)]
        return (torch.stack(logits).softmax(dim=0) * torch.stack(resized)).sum(dim=0)


class Branch(nn.Module):
    """Base features to (N, anchors, outputs), with anchors ordered by level, cell and width.

    Without a pyramid, it is Decouple-SSAD's main branch.
    """

    def __init__(
        self, width: int, anchors_per_cell: int, outputs: int, pyramid: bool, apff: bool
    ) -> None:
        super().__init__()
        self.outputs = outputs
        self.pyramid = FeaturePyramid(width) if pyramid else nn.Identity()
        self.fusions = nn.ModuleList(AdaptiveFusion(width) for _ in range(LEVELS if apff else 0))
        self.heads = nn.ModuleList(_conv(width, anchors_per_cell * outputs) for _ in range(LEVELS))

    def forward(self, base: list[Tensor]) -> Tensor:
        levels = self.pyramid(base)
        if self.fusions:
            pairs = zip(self.fusions, levels, strict=True)
            levels = [fusion(levels, level.shape[-1]) for fusion, level in pairs]
        per_level = [
            head(level).mT.reshape(len(level), -1, self.outputs)
            for level, head in zip(levels, self.heads, strict=True)
        ]
        return torch.cat(per_level, dim=1)
