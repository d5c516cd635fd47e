"""The switches of Tb-SSAD's family. With all at their defaults, it is the paper's Tb-SSAD+Uty."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from actdet.detectors.settings import Amount, Count, Settings, Width

POSITIONS = 128


class SsadSettings(Settings):
    # The paper's ablations.
    framework: Literal["tb-ssad", "de-ssad", "main"] = "tb-ssad"
    apff: bool = True
    kl_loss: bool = True  # without it, no boundary is surer than another
    reliability: bool = True
    voting: bool = True
    # Decouple-SSAD trains overlap with smooth L1, and scores by its sigmoid.
    overlap: Literal["tb-ssad", "de-ssad"] = "tb-ssad"
    classes_per_anchor: Count = 1

    width: Width = 1024
    windows: Annotated[tuple[Annotated[int, Field(ge=32)], ...], Field(min_length=1)] = (POSITIONS,)
    hops: Annotated[int, Field(ge=1, le=32)] = 2  # windows over each step, in detection
    nms_iou: Annotated[float, Field(gt=0, lt=1)] = 0.2
    boundary_weight: Amount = 0.5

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
    def _fit_together(self) -> Self:
        if self.step_scoring and not self.step_head:
            raise ValueError("step_scoring needs step_head")
        return self
