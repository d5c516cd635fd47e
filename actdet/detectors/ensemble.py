"""A detector's ensemble: one or more networks for each stream, all of one architecture.

The streams' predictions are combined by late fusion. A stream named `a+b` is early fusion: `a` and
`b`, concatenated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from actdet.detectors import ARCHITECTURES
from actdet.detectors.architecture import INPUT_DEVIATION, Architecture, Member, Stream
from actdet.detectors.prediction import Prediction
from actdet.detectors.states import Decoder
from actdet.detectors.stored import StoredNetwork
from actdet.support.arrays import Floats, Rows

MAX_MEMBERS = 100


@dataclass(frozen=True)
class Standardiser:
    """Centres each channel of a stream, and gives all about the same spread."""

    mean: Floats
    gain: Floats

    @classmethod
    def fitted_to(cls, sequences: Sequence[Floats]) -> Self:
        steps = sum(map(len, sequences))
        mean = sum(rows.sum(axis=0, dtype=float) for rows in sequences) / steps
        deviation = np.sqrt(sum(np.square(rows - mean).sum(axis=0) for rows in sequences) / steps)
        # The floor keeps the noise of a nearly silent channel small.
        gain = INPUT_DEVIATION / (deviation + 0.1 * np.median(deviation) + 1e-6)
        return cls(*np.array([mean, gain], np.float32))

    def __call__(self, rows: Floats) -> Floats:
        centred = rows - self.mean
        return np.multiply(centred, self.gain, out=centred)


@dataclass(frozen=True)
class Ensemble:
    """A detector's networks. `proposer` supplies the proposals, if they refine any."""

    by_stream: Mapping[str, Sequence[Member]]
    proposer: "Ensemble | None" = None
    standardisers: Mapping[str, Standardiser] = field(default_factory=dict)
    decoder: Decoder | None = None

    @property
    def first(self) -> Member:
        return next(iter(self.by_stream.values()))[0]

    @property
    def settings(self) -> Architecture:
        return self.first.settings

    @property
    def widths(self) -> dict[str, int]:
        return {stream: members[0].settings.inputs for stream, members in self.by_stream.items()}

    @property
    def architecture(self) -> str:
        return next(name for name, kind in ARCHITECTURES.items() if type(self.settings) is kind)

    def predict(
        self, streams: Mapping[str, Rows], proposals: Prediction | None = None
    ) -> Prediction:
        """The segments in one video."""
        if proposals is None and self.proposer:
            proposals = self.proposer.predict(streams)
        weights = {x: self.settings.flow_weight if x == "flow" else 1 for x in self.by_stream}
        total = sum(weights.values())
        inputs = [
            self._stream(name, members, streams, weights[name] / total / len(members))
            for name, members in self.by_stream.items()
        ]
        [prediction] = self.settings.decode(inputs, proposals)
        return self.decoder(prediction, inputs[0].steps) if self.decoder else prediction

    def attention(self, streams: Mapping[str, Rows]) -> Floats | None:
        name = next(iter(self.by_stream))
        return self.settings.attention_in(self._stream(name, [self.first], streams, 1))

    def _stream(
        self, name: str, members: Sequence[Member], streams: Mapping[str, Rows], weight: float
    ) -> Stream:
        return Stream(members, [streams[name]], weight, self.standardisers.get(name))

    def describe(self) -> dict[str, Any]:
        """What `stored` needs besides the arrays, as JSON values."""
        return {
            "architecture": self.architecture,
            "settings": self.settings.model_dump(),
            "members": {stream: len(members) for stream, members in self.by_stream.items()},
            "widths": self.widths,
            "proposer": self.proposer and self.proposer.describe(),
            "standardised": list(self.standardisers),
            "decoder": self.decoder and asdict(self.decoder),
        }

    def arrays(self) -> dict[str, Floats]:
        parts = {"proposer": self.proposer.arrays()} if self.proposer else {}
        parts |= {f"standardisers.{name}": vars(x) for name, x in self.standardisers.items()}
        for stream, members in self.by_stream.items():
            parts |= {f"{stream}.{index}": x.arrays() for index, x in enumerate(members)}
        return {f"{part}.{name}": x for part, arrays in parts.items() for name, x in arrays.items()}

    @classmethod
    def stored(cls, description: Mapping[str, Any], arrays: dict[str, Floats], device: str) -> Self:
        """Takes the results of `describe` and `arrays`. Raises `ValueError` if they do not fit."""

        def part(name: str) -> dict[str, Floats]:
            return {k[len(name) + 1 :]: x for k, x in arrays.items() if k.startswith(f"{name}.")}

        counts, settings = description["members"], description["settings"]
        if not all(1 <= count <= MAX_MEMBERS for count in counts.values() or [0]):
            raise ValueError("the number of members is out of range")
        widths = description.get("widths") or dict.fromkeys(counts, settings["inputs"])
        by_stream = {}
        for stream, count in counts.items():
            own = ARCHITECTURES[description["architecture"]](
                **settings | {"inputs": widths[stream]}
            )
            by_stream[stream] = [
                StoredNetwork(own, part(f"{stream}.{index}"), device) for index in range(count)
            ]
        names = description.get("standardised", [])
        standardisers = {name: Standardiser(**part(f"standardisers.{name}")) for name in names}
        if any(
            x.shape != (widths[name],) for name in names for x in vars(standardisers[name]).values()
        ):
            raise ValueError("a standardiser does not fit its stream")
        proposer, decoder = description["proposer"], description.get("decoder")
        return cls(
            by_stream,
            proposer and cls.stored(proposer, part("proposer"), device),
            standardisers,
            decoder and Decoder.checked(decoder, settings["classes"]),
        )
