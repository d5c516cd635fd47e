"""PDAN, the Pyramid Dilated Attention Network (Dai et al. 2021): a score per step and class."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from actdet.detectors.architecture import (
    Architecture,
    Count,
    Share,
    Stream,
    Width,
    by_step,
    in_chunks,
)
from actdet.detectors.dense import segments_from_scores
from actdet.detectors.prediction import Prediction
from actdet.support.arrays import Floats, sigmoid

TIMECEPTION_GROUPS = 8


class PdanArchitecture(Architecture):
    network = "actdet.detectors.pdan.network:Pdan"
    dense = True

    body: Literal["pdan", "timeception", "none"] = "pdan"  # none: a classifier of single steps
    width: Width = 512
    blocks: Annotated[int, Field(ge=1, le=12)] = 5
    dropout: Share = 0.5
    attention: tuple[Count, ...] | None = None  # the blocks that have a DAL, from 1; None: all
    dilation: bool = True
    residual: bool = True
    non_local: Literal["none", "last", "every"] = "none"  # NL-T1 and NL-T2

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if max(self.attention or [0]) > self.blocks:
            raise ValueError(f"attention names a block past the last, which is {self.blocks}")
        if self.body == "timeception" and self.inputs % TIMECEPTION_GROUPS:
            raise ValueError("timeception needs features whose width is a multiple of 8")
        return self

    def decode(self, streams: Sequence[Stream], proposals: Prediction | None) -> list[Prediction]:
        logits = by_step(in_chunks(streams, "outputs", self._context(streams[0])))
        return [segments_from_scores(scores) for scores in sigmoid(logits)]

    def attention_in(self, stream: Stream) -> Floats | None:
        if self.body == "none" or self.attention == ():
            return None
        return by_step(in_chunks([stream], "attention", self._context(stream)))[0].T

    def _context(self, stream: Stream) -> int:
        """The receptive field, in steps to either side. A non-local layer sees all of them."""
        if self.non_local != "none":
            return stream.steps
        return max(2**self.blocks - 1, 3 * self.blocks)
