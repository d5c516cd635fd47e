"""The side of every architecture that needs no PyTorch: its settings, and its decoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from actdet.detectors.prediction import Prediction
from actdet.detectors.sequences import input_steps
from actdet.support.arrays import Floats, Rows
from actdet.support.concurrency import on_all_cores

INPUT_DEVIATION = 0.3  # that standardised features are given. It is about that of I3D's own
STEPS_AT_ONCE = 2048  # bounds the memory that a long video takes

Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=2, le=8192)]
Share = Annotated[float, Field(ge=0, lt=1)]
NonNegative = Annotated[float, Field(ge=0)]


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Architecture(StrictModel):
    """What defines a network. Each subclass adds its settings, with its paper's defaults."""

    network: ClassVar[str]  # its `Network`, as module:name
    # The network's methods that `decode` runs. They are translated, so that it needs no PyTorch.
    passes: ClassVar[tuple[str, ...]] = ("outputs",)
    dense: ClassVar[bool]  # whether its predictions have a score for every step
    refines: ClassVar[bool] = False  # whether it needs proposals
    flow_weight: ClassVar[float] = 1  # the flow stream's weight in the fusion; other streams have 1

    inputs: Count
    classes: Count
    change: bool = False  # append each feature's temporal differences to the input

    @classmethod
    def network_class(cls) -> Any:
        return resolve_name(cls.network)

    @abstractmethod
    def decode(self, streams: Sequence["Stream"], proposals: Prediction | None) -> list[Prediction]:
        """Runs the networks, and fuses their outputs into one prediction for each sequence."""

    def attention_in(self, stream: "Stream") -> Floats | None:
        """The attention that each step receives, for a figure: layers × steps, if it has any."""
        return None


class Member(ABC):
    """One network of an ensemble, in PyTorch or as it was stored."""

    settings: Any  # its `Architecture`

    @abstractmethod
    def run(self, name: str, inputs: Floats, *others: Any) -> list[Floats]:
        """Runs the pass of this name."""

    @abstractmethod
    def arrays(self) -> dict[str, Floats]:
        """Its weights by name."""

    def predict(self, sequences: Floats, proposals: Prediction | None = None) -> list[Prediction]:
        return self.settings.decode([Stream([self], sequences)], proposals)


@dataclass(frozen=True)
class Stream:
    """The members that read one stream, with their input."""

    members: Sequence[Member]
    sequences: Sequence[Rows] | Floats  # all of one length
    weight: float = 1  # of each member in the fusion. Those of all streams' members sum to 1
    standardise: Callable[[Floats], Floats] | None = None

    @property
    def steps(self) -> int:
        return len(self.sequences[0])

    def inputs(self, first: int, stop: int) -> Floats:
        """What the networks take for these steps: sequences × steps × channels."""
        before = min(first, 1)
        rows = np.stack([rows[first - before : stop + 1] for rows in self.sequences])
        change = self.members[0].settings.change
        rows = self.standardise(rows) if self.standardise else rows
        return input_steps(rows, before, before + stop - first, change)


def weighted_mean(weighted: Iterable[tuple[float, Sequence[Floats]]]) -> list[Floats]:
    """Takes each member's weight and outputs."""
    each = ([weight * output for output in outputs] for weight, outputs in weighted)
    return [sum(others, first) for first, *others in zip(*each, strict=True)]


class Chunk(NamedTuple):
    own: slice  # its steps, without those that are only context
    outputs: list[Floats]


def in_chunks(streams: Sequence[Stream], name: str, context: int = 0) -> list[Chunk]:
    """The members' mean outputs of a pass, for sequences of any length.

    The chunks overlap by `context`, which covers the receptive field, and start at its multiples.
    """
    steps, unit = streams[0].steps, max(context, 1)
    length = unit * max(STEPS_AT_ONCE // len(streams[0].sequences) // unit, 16)

    def chunk_at(start: int) -> Chunk:
        first, stop = max(start - context, 0), min(start + length, steps)
        inputs = ((stream, stream.inputs(first, stop + context)) for stream in streams)
        outputs = ((s.weight, member.run(name, x)) for s, x in inputs for member in s.members)
        return Chunk(slice(start - first, stop - first), weighted_mean(outputs))

    return on_all_cores(chunk_at, range(0, steps, length))


def by_step(chunks: Iterable[Chunk]) -> Floats:
    """Joins the chunks' first outputs, which are sequences × steps × channels."""
    return np.concatenate([chunk.outputs[0][:, chunk.own] for chunk in chunks], axis=1)
