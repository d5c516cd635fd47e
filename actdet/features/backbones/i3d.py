"""The I3D backbone: its weights file, and the choice of its runtime."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from actdet import weights
from actdet.arrays import Floats
from actdet.errors import ActdetError
from actdet.features.backbones import Backbone
from actdet.features.runtimes import Hardware, Runtime

if TYPE_CHECKING:
    from torch import Tensor, nn


class I3D(Backbone):
    weights_name = "rgb_imagenet.pt"
    width = 1024
    centre_short_side = 256

    def runtime(self, hardware: Hardware) -> Runtime:
        device = hardware.resolve_device()
        if device == "cpu" and find_spec("openvino"):
            from actdet.features.runtimes.openvino_cpu import OpenVinoRuntime

            weights.fetch(self.source)
            return OpenVinoRuntime(self.network, self.checksum, 16, hardware.precision)
        from actdet.features.runtimes.pytorch import TorchRuntime

        return TorchRuntime(self.network(), [127.5], [127.5], device, hardware.precision)

    def network(self) -> "nn.Sequential":
        from actdet.features.backbones.i3d_network import from_state

        try:
            return from_state(self._state())
        except (KeyError, RuntimeError) as error:
            raise self._not_i3d() from error

    def classifier(self) -> tuple[Floats, Floats]:
        """The last layer, as a (classes, 1024) matrix and a bias that apply to stored features."""
        state = self._state()
        if "logits.conv3d.weight" not in state:
            raise self._not_i3d()
        return state["logits.conv3d.weight"].flatten(1).numpy(), state["logits.conv3d.bias"].numpy()

    def _state(self) -> dict[str, "Tensor"]:
        import torch

        path = weights.fetch(self.source)
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            # A network that was fine-tuned under DataParallel is saved with this prefix.
            return {key.removeprefix("module."): value.detach() for key, value in state.items()}
        # A damaged file fails in torch.load with errors of many unrelated classes.
        except Exception as error:
            raise self._not_i3d() from error

    def _not_i3d(self) -> ActdetError:
        return ActdetError(
            f"{weights.fetch(self.source)}: is damaged, or is not a state dict of I3D. "
            f"Replace it with {self.source.url}"
        )
