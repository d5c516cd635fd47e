"""PDAN, the Pyramid Dilated Attention Network (Dai et al. 2021): a score per step and class.

Where the paper and its released code differ, this follows the code, whose parameter names it has.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from actdet.arrays import Floats
from actdet.detectors.crops import crops_for
from actdet.detectors.dense import cut_segments
from actdet.detectors.layers import STEPS_AT_ONCE, Pointwise, steps_of
from actdet.detectors.network import (
    Example,
    Network,
    Prediction,
    Voice,
    blend,
    scale_to,
    usual_settings,
)
from actdet.detectors.pdan_layers import (
    TIMECEPTION_GROUPS,
    Block,
    DilatedAttention,
    NonLocal,
    Timeception,
)
from actdet.detectors.settings import Count, Schedule, Settings, Share, Width


class PdanSettings(Settings):
    body: Literal["pdan", "timeception", "none"] = "pdan"  # none: a classifier of single steps
    width: Width = 512
    blocks: Annotated[int, Field(ge=1, le=12)] = 5
    dropout: Share = 0.5
    attention: tuple[Count, ...] | None = None  # the blocks that have a DAL, from 1; None: all
    dilation: bool = True
    residual: bool = True
    non_local: Literal["none", "last", "every"] = "none"  # NL-T1 and NL-T2

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if max(self.attention or [0]) > self.blocks:
            raise ValueError(f"attention names a block past the last, which is {self.blocks}")
        if self.body == "timeception" and self.inputs % TIMECEPTION_GROUPS:
            raise ValueError("timeception needs features whose width is a multiple of 8")
        return self


class Pdan(Network):
    Settings = PdanSettings
    settings: PdanSettings
    dense = True

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        s = self.settings
        width = s.inputs * (1 + s.change)
        self.conv_1x1: nn.Module = nn.Identity()
        self.layers = nn.ModuleList()
        if s.body == "pdan":
            self.conv_1x1, width = Pointwise(width, s.width), s.width
        for index in range(0 if s.body == "none" else s.blocks):
            attends = s.attention is None or index + 1 in s.attention
            if s.body == "timeception":
                self.layers.append(layer := Timeception(width, attends))
                width = layer.outputs
            else:
                dilation, non_local = 2**index if s.dilation else 1, s.non_local == "every"
                self.layers.append(
                    Block(width, dilation, s.dropout, attends, s.residual, non_local)
                )
        if s.non_local == "last":
            self.layers.append(NonLocal(width))
        self.conv_out = Pointwise(width, s.classes)
        nn.init.constant_(self.conv_out.get_parameter("bias"), -2.0)  # most steps are negative

    @classmethod
    def suited_to(cls, examples: Sequence[Example]) -> dict[str, Any]:
        width, epochs = scale_to(examples, smallest_width=128, epochs=100)
        return usual_settings(examples) | {
            "width": width,
            "epochs": epochs,
            "learning_rate": 0.128 / width,
            "batch_size": width // 32,
            "crop": 64,
            "stretch": 1.4,
            "input_dropout": 0.6,
            "checks": 5,
        }

    def forward(self, features: Tensor, real: Tensor | None = None) -> Tensor:
        """Logits (N, T, classes) of features (N, T, channels). `real` (N, T, 1) is 0 on padding."""
        real = torch.ones_like(features[..., :1]) if real is None else real
        # The authors' code does not mask here, and so lets padding leak into the last 31 steps.
        x = self.conv_1x1(features) * real
        for layer in self.layers:
            x = layer(x, real) * real
        return self.conv_out(x)

    def losses(
        self, examples: Sequence[Example], schedule: Schedule, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        for crops in crops_for(self, examples, schedule, rng):
            yield crops.step_loss(self(crops.features, crops.real))

    @classmethod
    def fuse(cls, voices: Sequence[Voice[Self]], proposals: Prediction | None) -> list[Prediction]:
        [logits] = blend(voices, ([network.logits(features)] for network, features, _ in voices))
        return [cut_segments(scores) for scores in logits.sigmoid().numpy()]

    def logits(self, features: Tensor) -> Tensor:
        return self._in_chunks(self, features)

    @torch.inference_mode()
    def attention(self, features: Tensor) -> Floats | None:
        """What each step receives in each DAL, as a mean over the sequences: layers × steps."""
        layers = [layer for layer in self.modules() if isinstance(layer, DilatedAttention)]
        received: list[Tensor] = []

        def record(layer: Any, inputs: tuple[Tensor]) -> None:
            received.append(layer.received(*inputs))

        def read(chunk: Tensor) -> Tensor:
            received.clear()
            self(chunk)
            return torch.stack(received, dim=-1)[None]

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(record))
            return self._in_chunks(read, features)[0].T.cpu().numpy() if layers else None

    def _in_chunks(self, read: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        """What one pass would give, in chunks that overlap by as far as a step can see."""
        sequences, steps, _ = features.shape
        blocks = self.settings.blocks
        reach = steps if self.settings.non_local != "none" else max(2**blocks - 1, 3 * blocks)
        chunk = max(STEPS_AT_ONCE // sequences, 16 * reach)
        parts = []
        for start in range(0, steps, chunk):
            seen = steps_of(features, start - reach, start + chunk + reach, self.settings.change)
            parts.append(read(seen.to(self.device))[:, min(start, reach) :][:, :chunk])
        return torch.cat(parts, dim=1)
