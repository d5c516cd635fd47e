"""A network from a detector file. On a CPU its passes run in NumPy, and PyTorch is not imported."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from actdet.detectors.architecture import Architecture, Member
from actdet.runtimes import ConversionError, numpy
from actdet.runtimes.devices import failures_of
from actdet.support import cache
from actdet.support.arrays import Floats

_CODE = cache.code_in(Path(__file__).parent, Path(numpy.__file__))


class StoredNetwork(Member):
    def __init__(self, settings: Architecture, weights: dict[str, Floats], device: str) -> None:
        """Raises `ValueError` if the weights do not fit the settings."""
        self.settings, self._weights, self._device = settings, weights, device
        path = cache.entry("passes", _CODE, settings)
        shapes, self._programs = json.loads(str(cache.stored(path, lambda: _translation(settings))))
        if shapes != {name: list(array.shape) for name, array in weights.items()}:
            raise ValueError("the weights do not fit the settings")

    def run(self, name: str, inputs: Floats, *others: Any) -> list[Floats]:
        if self._device == "cpu" and name in self._programs:
            return numpy.run(self._programs[name], self._weights, inputs)
        return self._in_pytorch.run(name, inputs, *others)

    def arrays(self) -> dict[str, Floats]:
        return self._weights

    @cached_property
    def _in_pytorch(self) -> Member:
        import torch

        with cache.LOADING, failures_of(self._device):
            network = self.settings.network_class().without_weights(self.settings)
            state = {name: torch.tensor(array) for name, array in self._weights.items()}
            network.load_state_dict(state, assign=True)
            return network.to(self._device)


def _translation(settings: Architecture) -> str:
    """As JSON: the shapes of the network's weights, and a program for each pass that has one."""
    with cache.LOADING:
        network, programs = settings.network_class().without_weights(settings), {}
        for name in settings.passes:
            with suppress(ConversionError):  # as for some ablations. PyTorch runs those
                programs[name] = numpy.translate(network, name)
    return json.dumps([{name: x.shape for name, x in network.state_dict().items()}, programs])
