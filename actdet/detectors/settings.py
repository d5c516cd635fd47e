"""What `--set` and `--config` can change: a network's settings, and its training schedule."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=2, le=8192)]
Share = Annotated[float, Field(ge=0, lt=1)]
Amount = Annotated[float, Field(ge=0)]


class _Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Settings(_Checked):
    """Each architecture adds its own, whose defaults are its paper's."""

    inputs: Count
    classes: Count
    change: bool = False  # also read how fast each feature changes


class Schedule(_Checked):
    """The defaults add nothing to plain training."""

    epochs: Count
    learning_rate: Annotated[float, Field(gt=0)]
    batch_size: Count
    optimiser: Literal["adam", "sgd"] = "adam"
    weight_decay: Amount = 0
    # `plateau` multiplies the rate by `decay_factor` when the loss has not fallen for
    # `decay_epochs`, and `steps` does so every `decay_epochs`, three times.
    decay: Literal["none", "cosine", "plateau", "steps"] = "none"
    decay_factor: Share = 0.1
    decay_epochs: Count = 10
    max_gradient: Amount = 0  # 0 leaves gradients as they are
    average_weights: bool = False

    crop: Annotated[int, Field(ge=0)] = 0  # steps; 0 takes whole videos
    stretch: Annotated[float, Field(ge=1, le=2)] = 1  # the most that time is sped up or slowed
    input_dropout: Share = 0
    scene_swap: Amount = 0  # how far a crop's scene may be moved towards another video's
    mirror: bool = False  # also learn from the mirrored video, where its features can be had

    keep_aside: bool = False  # some footage, for the epoch, the threshold and the intervals
    checks: Count = 1  # epochs that are scored there, of which the best is taken
    members: Annotated[int, Field(ge=1, le=20)] = 1  # networks per stream, each with a fold aside
