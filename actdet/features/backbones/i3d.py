"""The I3D backbone: its weights file, and the choice of its runtime."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from actdet import weights
from actdet.arrays import Floats
from actdet.features.backbones import Backbone
from actdet.features.runtimes import Runtime
from actdet.features.runtimes.stem import MID_GREY, StemInput

if TYPE_CHECKING:
    from torch import nn


class I3D(Backbone):
    weights_name = "rgb_imagenet.pt"
    width = 1024
    centre_short_side = 256

    def runtime(self, device: str, precision: str = "auto") -> Runtime:
        if device == "cpu" and find_spec("openvino"):
            from actdet.features.runtimes.openvino_cpu import OpenVinoRuntime

            return OpenVinoRuntime(self._graph, self.checksum, precision, StemInput)
        return self.in_pytorch(device, precision)

    def in_pytorch(self, device: str, precision: str = "auto") -> Runtime:
        from actdet.features.backbones.i3d_network import fused
        from actdet.features.runtimes.pytorch import TorchRuntime

        network, grey = fused(self.network()), [MID_GREY]
        return TorchRuntime(network, grey, grey, device, precision, replayable=True)

    def for_flow(self) -> Backbone:
        return FlowI3D()

    def network(self) -> "nn.Sequential":
        from actdet.features.backbones.i3d_network import from_state

        with weights.state_of(self.source, f"I3D with {self.channels} input channels") as state:
            return from_state(state, self.channels)

    def _graph(self, int8: bool) -> Any:
        from actdet.features.runtimes.i3d_graph import translate

        return translate(self.network(), int8)

    def classifier(self) -> tuple[Floats, Floats]:
        """The last layer, as a (classes, 1024) matrix and a bias that apply to stored features."""
        with weights.state_of(self.source, "I3D") as state:
            matrix, bias = (state[f"logits.conv3d.{name}"].detach() for name in ("weight", "bias"))
        return matrix.flatten(1).numpy(), bias.numpy()


class FlowI3D(I3D):
    weights_name = "flow_imagenet.pt"
    channels = 2
