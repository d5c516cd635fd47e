"""An anchor-free detector in the class of ActionFormer and TriDet, with a dense head.

Every point of a feature pyramid names the action around it, and says how far away its two
boundaries are and how sure those distances are.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from actdet.detectors import points
from actdet.detectors.crops import crops_for
from actdet.detectors.layers import Temporal, drop, embed_in_chunks
from actdet.detectors.network import (
    Example,
    Network,
    Prediction,
    Voice,
    action_lengths,
    blend,
    scale_to,
    usual_settings,
)
from actdet.detectors.points import Points
from actdet.detectors.pyramid_segments import decode
from actdet.detectors.settings import Schedule, Settings, Share, Width

GAP = 2  # between levels: as far as a layer of the neck reaches
CROP_RANGE = (64, 512)  # steps. Longer actions are left to the dense head
RARE = -2.0  # the logit that every class starts from


class PyramidSettings(Settings):
    width: Width = 256
    blocks: Annotated[int, Field(ge=1, le=12)] = 5
    levels: Annotated[int, Field(ge=1, le=12)] = 6
    dropout: Share = 0.3


class Block(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), dropout
        self.across, self.within = Temporal(width, width, dilation), nn.Linear(width, width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        update = self.within(F.gelu(self.across(self.norm(x) * real)))
        return x + drop(update, self.dropout, self.training)


class Pyramid(Network):
    Settings = PyramidSettings
    settings: PyramidSettings
    dense = True

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        s = self.settings
        self.embed = nn.Linear(s.inputs * (1 + s.change), s.width)
        self.trunk = nn.ModuleList(Block(s.width, 2**i, s.dropout) for i in range(s.blocks))
        self.step_head = nn.Linear(s.width, s.classes)
        # All levels share these, so that short actions teach them about long ones.
        self.neck = nn.ModuleList(Block(s.width, dilation, s.dropout) for dilation in (1, GAP))
        self.norm = nn.LayerNorm(s.width)
        self.classify, self.locate = nn.Linear(s.width, s.classes), nn.Linear(s.width, 4)
        for layer in (self.step_head, self.classify):
            nn.init.constant_(layer.bias, RARE)

    @classmethod
    def suited_to(cls, examples: Sequence[Example]) -> dict[str, Any]:
        width, epochs = scale_to(examples, smallest_width=64, epochs=100)
        long = np.quantile(action_lengths(examples), 0.9)
        crop = int(np.clip(2 ** round(math.log2(2 * long)), *CROP_RANGE))
        return usual_settings(examples) | {
            "width": width,
            "levels": int(math.log2(crop)) - 1,
            "epochs": epochs,
            "learning_rate": 0.128 / width,
            "batch_size": width // 16,
            "crop": crop,
            "members": 3 if width == 64 else 1,
            "stretch": 1.4,
            "input_dropout": 0.6,
        }

    def forward(self, embedded: Tensor, real: Tensor) -> tuple[Tensor, Points]:
        """The dense head's logits, and the segment head's points."""
        x = embedded
        for block in self.trunk:
            x = block(x, real)
        # The levels are laid end to end, with gaps of padding, and take the neck in one pass.
        levels = [torch.cat([x, real, torch.ones_like(real)], dim=-1).mT]
        for _ in range(1, self.settings.levels):
            levels.append(F.avg_pool1d(levels[-1], 2, ceil_mode=True))
        joined = torch.cat([F.pad(level, (0, GAP)) for level in levels], dim=-1).mT
        y, real, is_point = joined.split([x.shape[-1], 1, 1], dim=-1)
        real = (real > 0).to(y.dtype)
        for block in self.neck:
            y = block(y, real)
        y = self.norm(y[:, is_point[0, :, 0] > 0])
        log_distances, log_deviations = self.locate(y).clamp(-5, 5).chunk(2, dim=-1)
        return self.step_head(x), Points(self.classify(y), 2 * log_distances.exp(), log_deviations)

    def losses(
        self, examples: Sequence[Example], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        for crops in crops_for(self, examples, schedule, rng):
            step_logits, said = self(self.embed(crops.features), crops.real)
            grid = points.grid(crops.real.shape[1], self.settings.levels)
            yield crops.step_loss(step_logits) + points.loss(said, crops.actions, grid, crops.real)

    @classmethod
    def fuse(cls, voices: Sequence[Voice[Self]], proposals: Prediction | None) -> list[Prediction]:
        grid = points.grid(voices[0].features.shape[1], voices[0].network.settings.levels)
        outputs = blend(voices, (network._read(features) for network, features, _ in voices))
        per_sequence = zip(*(part.numpy() for part in outputs), strict=True)
        return [decode(grid, *parts) for parts in per_sequence]

    def _read(self, features: Tensor) -> list[Tensor]:
        change = self.settings.change
        embedded = embed_in_chunks(lambda x: self.embed(x.to(self.device)), features, change)
        step_logits, said = self(embedded, torch.ones_like(embedded[..., :1]))
        deviations = said.log_deviations.exp()
        return [step_logits.sigmoid(), said.logits.sigmoid(), said.distances, deviations]
