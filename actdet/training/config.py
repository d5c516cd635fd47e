"""What to train: an architecture, and the settings that override those that it chooses itself."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from actdet.detectors import ARCHITECTURES
from actdet.detectors.architecture import Architecture
from actdet.detectors.network import HALF_HOUR, WIDER_EVERY, Schedule
from actdet.errors import InputError, UsageError
from actdet.features.recipe import OTHER, Recipe
from actdet.support.files import PathLike, read_text
from actdet.training.dataset import LabelledSpan

DEFAULT_MODEL = "pyramid"
# Mirroring doubles the time in the backbone, which pays only for a small training set.
MIRRORED_UP_TO_S = 2 * 3600
SMALL_WIDTH = 128
# These come from the data. Any valid values serve to check the user's settings before that.
_PLACEHOLDER_SIZES = {"inputs": 8, "classes": 1}
_PLACEHOLDER_SCHEDULE = {"epochs": 1, "learning_rate": 1, "batch_size": 1}


class FeaturesTable(BaseModel, extra="forbid"):
    """How videos are extracted: the table [features] of a config file."""

    backbone: str = "i3d"
    streams: str = "rgb"
    flow: str | None = None
    view: str = "whole"
    stride: int = 16


@dataclass(frozen=True)
class TrainingConfig:
    model: str = DEFAULT_MODEL
    settings: dict[str, Any] = field(default_factory=dict)
    adapt: bool = True  # start from settings that suit the footage, and not from the paper's
    features: FeaturesTable = field(default_factory=FeaturesTable)
    reads: list[str] | None = None  # as in `Features.select`. By default, training chooses

    @property
    def architecture(self) -> type[Architecture]:
        return ARCHITECTURES[self.model]

    def candidate_reads(self, recipe: Recipe, actors_at_once: int = 0) -> list[list[str]]:
        """The values of `reads` to choose among. The first wins unless another scores higher."""
        actors, mains = recipe.actor_reads, list(recipe.by_stream)
        if self.reads or not (actors and self.adapt):
            return [self.reads or mains]
        own = [actors.get(main, main) for main in mains]
        if actors_at_once < 2:
            return [own] if actors_at_once else [own, mains]
        return [[f"{actors[x]}+{x}{OTHER}" if x in actors else x for x in mains], own]

    def mirrors(self, coded_s: float) -> bool:
        """Whether to train on mirror images too. It is known before anything is extracted."""
        suits = self.adapt and coded_s < MIRRORED_UP_TO_S
        return self._stated_schedule({"mirror": suits}).mirror

    def gives_small_networks(self, footage: Sequence[LabelledSpan]) -> bool:
        is_narrow = self.adapt and self.settings.get("width", 0) <= SMALL_WIDTH
        return is_narrow and sum(labelled.steps for labelled in footage) < WIDER_EVERY * HALF_HOUR

    def resolve(
        self, footage: Sequence[LabelledSpan], labels: list[str]
    ) -> tuple[Architecture, Schedule]:
        """The network's settings and its schedule, for this training set."""
        stream = next(iter(footage[0].streams))
        examples = [labelled.training_example(labels, stream) for labelled in footage]
        suited = self.architecture.network_class().suited_to(examples) if self.adapt else {}
        sizes = {"inputs": examples[0].features.shape[1], "classes": len(labels)}
        return self._checked(suited | self.settings | sizes)

    def check(self) -> None:
        """Raises `UsageError` for a wrong setting. It needs no features, so it can run first."""
        if self.model not in ARCHITECTURES:
            raise UsageError(f"--model {self.model}: use {', '.join(ARCHITECTURES)}.")
        known = {*self.architecture.model_fields, *Schedule.model_fields, "adapt", "reads"}
        known -= set(_PLACEHOLDER_SIZES)
        for name in sorted(self.settings.keys() - known):
            near = get_close_matches(name, known, 1)
            advice = f"Did you mean {near[0]}?" if near else f"It has {', '.join(sorted(known))}."
            raise UsageError(f"{self.model} has no setting {name}. {advice}")
        self._stated_schedule({})

    def _stated_schedule(self, defaults: dict[str, Any]) -> Schedule:
        placeholders = _PLACEHOLDER_SCHEDULE if self.adapt else {}
        return self._checked(placeholders | defaults | self.settings | _PLACEHOLDER_SIZES)[1]

    def _checked(self, values: dict[str, Any]) -> tuple[Architecture, Schedule]:
        schedule = {name: values.pop(name) for name in Schedule.model_fields if name in values}
        try:
            return self.architecture(**values), Schedule(**schedule)
        except ValidationError as error:
            problem = error.errors()[0]
            name = f"The setting {problem['loc'][0]}" if problem["loc"] else "The settings"
            cause = problem["msg"].removeprefix("Value error, ")
            raise UsageError(f"{name}: {cause[0].lower()}{cause[1:]}.") from None


def config_for(
    model: str | None, config: PathLike | None, settings: Mapping[str, Any]
) -> TrainingConfig:
    """Reads and checks the TOML file `config`, whose values `settings` override."""
    values = (_read_config(Path(config)) if config else {}) | dict(settings)
    configured, adapt = values.pop("model", None), values.pop("adapt", True)
    if model and configured and model != configured:
        raise UsageError(f"--model {model}: the settings are for {configured}.")
    if not isinstance(adapt, bool):
        raise UsageError("The setting adapt: use true or false.")
    reads = values.pop("reads", None)
    reads = [reads] if isinstance(reads, str) else reads
    if reads is not None and not (isinstance(reads, list) and set(map(type, reads)) == {str}):
        raise UsageError('The setting reads: name streams, such as ["rgb", "flow"] or "rgb+flow".')
    try:
        features = FeaturesTable.model_validate(values.pop("features", {}))
    except ValidationError as error:
        raise UsageError(
            "The table [features]: it takes backbone, streams, flow, view and stride."
        ) from error
    training_config = TrainingConfig(
        str(model or configured or DEFAULT_MODEL), values, adapt, features, reads
    )
    training_config.check()
    return training_config


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}.") from error
