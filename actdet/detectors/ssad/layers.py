"""Tb-SSAD's layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 3  # of the feature pyramid
HIDDEN_POSITIONS = 32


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

    def forward(self, levels: list[Tensor], target: int) -> Tensor:
        """Gives the length of the level `target`. Each level is half as long as the one before."""
        resized = [
            F.max_pool1d(level, 2 ** (target - index))
            if index < target
            else level.repeat_interleave(2 ** (index - target), dim=-1)
            for index, level in enumerate(levels)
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
            levels = [fusion(levels, index) for index, fusion in enumerate(self.fusions)]
        per_level = [
            head(level).mT.reshape(level.shape[0], -1, self.outputs)
            for level, head in zip(levels, self.heads, strict=True)
        ]
        return torch.cat(per_level, dim=1)


class BoundaryVariance(nn.Module):
    """Reads a log-variance where each boundary lies. An anchor's own cell is far from there."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(_conv(width, width), nn.ReLU(), _conv(width, 2, 1))

    def forward(self, hidden: Tensor, spans: Tensor) -> Tensor:
        """Interpolates between the trunk's positions, for spans (N, anchors, 2) in window units."""
        places = (spans * HIDDEN_POSITIONS - 0.5).clamp(0, HIDDEN_POSITIONS - 1)
        distances = places[..., None] - spans.new_tensor([*range(HIDDEN_POSITIONS)])
        return (F.relu(1 - distances.abs()) * self.layers(hidden)[:, None]).sum(dim=-1)
