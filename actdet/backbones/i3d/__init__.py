"""The I3D backbone: its weights file, and the choice of its runtime."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from actdet import weights
from actdet.backbones import Backbone
from actdet.backbones.i3d.stem import MID_GREY, StemInput
from actdet.runtimes import Runtime
from actdet.support.arrays import Floats

if TYPE_CHECKING:
    from torch import nn


class I3D(Backbone):
    weights_name = "rgb_imagenet.pt"
    width = 1024
    centre_short_side = 256

    def runtime(self, device: str, precision: str = "auto") -> Runtime:
        if device == "cpu" and find_spec("openvino"):
            from actdet.runtimes.openvino import OpenVinoRuntime

            return OpenVinoRuntime(self._graph, self.checksum, precision, StemInput)
        return self.in_pytorch(device, precision)

    def in_pytorch(self, device: str, precision: str = "auto") -> Runtime:
        from actdet.backbones.i3d.network import fused
        from actdet.runtimes.pytorch import TorchRuntime

        network, grey = fused(self.network()), [MID_GREY]
        return TorchRuntime(network, grey, grey, device, precision, replayable=True)

    def for_flow(self) -> Backbone:
        return FlowI3D()

    def network(self) -> "nn.Sequential":
        from actdet.backbones.i3d.network import from_state

        with weights.state_of(self.source, f"I3D with {self.channels} input channels") as state:
            return from_state(state, self.channels)

    def _graph(self, int8: bool) -> Any:
        from actdet.backbones.i3d.translation import translate

        return translate(self.network(), int8)

    def classifier(self) -> tuple[Floats, Floats]:
        """The last layer, as a (classes, 1024) matrix and a bias that apply to stored features."""
        with weights.state_of(self.source, "I3D") as state:
            matrix, bias = (state[f"logits.conv3d.{name}"].detach() for name in ("weight", "bias"))
        return matrix.flatten(1).numpy(), bias.numpy()


class FlowI3D(I3D):
    weights_name = "flow_imagenet.pt"
    channels = 2
