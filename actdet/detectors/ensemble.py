"""A detector's ensemble: one or more networks for each stream, all of one architecture.

The streams' predictions are combined by late fusion. A stream named `a+b` is early fusion: `a` and
`b`, concatenated.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import nn

from actdet.detectors import ARCHITECTURES
from actdet.detectors.network import EnsembleMember, Network, Prediction
from actdet.runtimes.devices import failures_of, limit_torch_threads
from actdet.support.arrays import Floats

MAX_MEMBERS = 100


class Ensemble(nn.Module):
    def __init__(
        self, by_stream: Mapping[str, Sequence[Network]], proposer: "Ensemble | None" = None
    ) -> None:
        """`proposer` supplies the proposals of an architecture that refines them."""
        super().__init__()
        self.by_stream, self.proposer = by_stream, proposer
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
        self, streams: Mapping[str, Floats], proposals: Prediction | None = None
    ) -> Prediction:
        if proposals is None and self.proposer:
            proposals = self.proposer.predict(streams)
        weights = {name: self.first.flow_weight if name == "flow" else 1 for name in self.by_stream}
        total = sum(weights.values())
        members = [
            EnsembleMember(
                network,
                torch.from_numpy(streams[name])[None],
                weights[name] / total / len(networks),
            )
            for name, networks in self.by_stream.items()
            for network in networks
        ]
        limit_torch_threads()
        with torch.inference_mode(), failures_of(str(self.first.device)):
            [prediction] = self.first.fuse(members, proposals)
        return prediction

    def describe(self) -> dict[str, Any]:
        """What `from_description` needs, as JSON values."""
        return {
            "architecture": self.architecture,
            "settings": self.first.settings.model_dump(),
            "members": {stream: len(networks) for stream, networks in self.by_stream.items()},
            "widths": self.widths,
            "proposer": self.proposer and self.proposer.describe(),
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
        return cls(
            by_stream, description["proposer"] and cls.from_description(description["proposer"])
        )
