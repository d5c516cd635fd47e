"""A detector's ensemble: one or more networks for each stream, all of one architecture.

The streams' predictions are combined by late fusion. A stream named `a+b` is early fusion: `a` and
`b`, concatenated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from actdet.detectors import ARCHITECTURES
from actdet.detectors.network import INPUT_DEVIATION, EnsembleMember, Network, Prediction
from actdet.detectors.states import Decoder
from actdet.runtimes.devices import failures_of, limit_torch_threads
from actdet.support.arrays import Floats

MAX_MEMBERS = 100


class Standardiser(nn.Module):
    """Centres each channel of a stream, and gives all about the same spread."""

    mean: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    @classmethod
    def fitted_to(cls, sequences: Sequence[Floats]) -> Self:
        steps = sum(map(len, sequences))
        mean = sum(rows.sum(axis=0, dtype=float) for rows in sequences) / steps
        deviation = np.sqrt(sum(np.square(rows - mean).sum(axis=0) for rows in sequences) / steps)
        # The floor keeps the noise of a nearly silent channel small.
        gain = INPUT_DEVIATION / (deviation + 0.1 * np.median(deviation) + 1e-6)
        fitted = cls(sequences[0].shape[1])
        fitted.mean, fitted.gain = (torch.tensor(x, dtype=torch.float32) for x in (mean, gain))
        return fitted

    def forward(self, rows: Floats, in_place: bool = False) -> Floats:
        centred = np.subtract(rows, self.mean.cpu().numpy(), out=rows if in_place else None)
        return np.multiply(centred, self.gain.cpu().numpy(), out=centred)


class Ensemble(nn.Module):
    """A detector's networks. `proposer` supplies the proposals, if they refine any."""

    def __init__(
        self,
        by_stream: Mapping[str, Sequence[Network]],
        proposer: "Ensemble | None" = None,
        standardisers: Mapping[str, Standardiser] | None = None,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__()
        self.by_stream, self.proposer = by_stream, proposer
        self.standardisers, self.decoder = nn.ModuleDict(standardisers), decoder
        for stream, networks in by_stream.items():
            self.add_module(stream, nn.ModuleList(networks))

    @property
    def first(self) -> Network:
        return next(iter(self.by_stream.values()))[0]

    @property
    def widths(self) -> dict[str, int]:
        return {stream: networks[0].settings.inputs for stream, networks in self.by_stream.items()}

    @property
    def architecture(self) -> str:
        return next(name for name, kind in ARCHITECTURES.items() if type(self.first) is kind)

    def predict(
        self,
        streams: Mapping[str, Floats],
        proposals: Prediction | None = None,
        in_place: bool = False,
    ) -> Prediction:
        """The segments in one video. `in_place` overwrites the streams, which saves a copy."""
        if proposals is None and self.proposer:
            proposals = self.proposer.predict(streams)
        weights = {name: self.first.flow_weight if name == "flow" else 1 for name in self.by_stream}
        total = sum(weights.values())
        inputs = {name: self._input_of(name, streams[name], in_place) for name in self.by_stream}
        members = [
            EnsembleMember(network, inputs[name], weights[name] / total / len(networks))
            for name, networks in self.by_stream.items()
            for network in networks
        ]
        limit_torch_threads()
        with torch.inference_mode(), failures_of(str(self.first.device)):
            [prediction] = self.first.fuse(members, proposals)
        steps = members[0].features.shape[1]
        return self.decoder(prediction, steps) if self.decoder else prediction

    def attention(self, streams: Mapping[str, Floats]) -> Floats | None:
        stream = next(iter(self.by_stream))
        return self.first.attention(self._input_of(stream, streams[stream]))

    def _input_of(self, stream: str, rows: Floats, in_place: bool = False) -> Tensor:
        """A batch of one sequence, as the stream's networks take it."""
        if stream in self.standardisers:
            rows = self.standardisers[stream](rows, in_place)
        return torch.from_numpy(rows)[None]

    def describe(self) -> dict[str, Any]:
        """What `from_description` needs, as JSON values."""
        return {
            "architecture": self.architecture,
            "settings": self.first.settings.model_dump(),
            "members": {stream: len(networks) for stream, networks in self.by_stream.items()},
            "widths": self.widths,
            "proposer": self.proposer and self.proposer.describe(),
            "standardised": list(self.standardisers),
            "decoder": self.decoder and asdict(self.decoder),
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Self:
        """Builds an untrained ensemble from the result of `describe`."""
        if not all(1 <= count <= MAX_MEMBERS for count in description["members"].values() or [0]):
            raise ValueError("the number of members is out of range")
        architecture = ARCHITECTURES[description["architecture"]]
        settings = description["settings"]
        widths = description.get("widths") or dict.fromkeys(
            description["members"], settings["inputs"]
        )
        by_stream = {
            stream: [architecture(**settings | {"inputs": widths[stream]}) for _ in range(count)]
            for stream, count in description["members"].items()
        }
        decoder = description.get("decoder")
        return cls(
            by_stream,
            description["proposer"] and cls.from_description(description["proposer"]),
            {
                stream: Standardiser(widths[stream])
                for stream in description.get("standardised", [])
            },
            decoder and Decoder.checked(decoder, settings["classes"]),
        )
