"""A detector's networks: one or more for each stream that it reads, all of one architecture.

The streams' predictions are fused. A stream named `a+b` is `a` and `b` joined side by side.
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
        return {
            "architecture": self.architecture,
            "settings": self.first.settings.model_dump(),
            "members": {stream: len(networks) for stream, networks in self.by_stream.items()},
            "widths": self.widths,
            "proposer": self.proposer and self.proposer.describe(),
        }

    @classmethod
    def described(cls, about: Mapping[str, Any]) -> Self:
        """An untrained ensemble, from what `describe` gave."""
        if not all(1 <= count <= MAX_MEMBERS for count in about["members"].values() or [0]):
            raise ValueError("the number of members is out of range")
        architecture = ARCHITECTURES[about["architecture"]]
        settings = about["settings"]
        widths = about.get("widths") or dict.fromkeys(about["members"], settings["inputs"])
        by_stream = {
            stream: [architecture(**settings | {"inputs": widths[stream]}) for _ in range(count)]
            for stream, count in about["members"].items()
        }
        return cls(by_stream, about["proposer"] and cls.described(about["proposer"]))
