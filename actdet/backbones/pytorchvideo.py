"""Backbones from pytorchvideo's model zoo. A feature is what the classifier would read."""

from importlib.util import find_spec
from typing import ClassVar

from torch import Tensor, nn

from actdet import weights
from actdet.backbones import Backbone
from actdet.errors import ActdetError
from actdet.runtimes import Runtime
from actdet.runtimes.pytorch import TorchRuntime

MEAN, DEVIATION = 255 * 0.45, 255 * 0.225
SLOW_FRAME_STEP = 4


class ZooBackbone(Backbone):
    builder: ClassVar[str]  # in pytorchvideo.models.hub
    width = 2048
    centre_short_side = 256
    rate = 30
    window = 64

    def __init__(self) -> None:
        if not find_spec("pytorchvideo"):
            raise ActdetError(
                "This backbone needs the pytorchvideo extra. Run `pip install pytorchvideo`."
            )
        super().__init__()

    def in_pytorch(self, device: str, precision: str = "auto") -> Runtime:
        return TorchRuntime(self.network(), [MEAN], [DEVIATION], device, precision)

    def network(self) -> nn.Module:
        from pytorchvideo.models import hub

        model = getattr(hub, self.builder)()
        head = model.blocks[-1]
        head.proj = head.activation = None
        with weights.state_of(self.source, self.builder) as stored:
            state = stored.get("model_state", stored)
            classifier = f"blocks.{len(model.blocks) - 1}.proj."
            model.load_state_dict({k: v for k, v in state.items() if not k.startswith(classifier)})
        # The zoo's average pools fit one size of picture only.
        for parent in list(model.modules()):
            for name, layer in parent.named_children():
                if isinstance(layer, nn.AvgPool3d):
                    setattr(parent, name, nn.AdaptiveAvgPool3d(1))
        return model.eval().requires_grad_(False)


class I3DResNet(ZooBackbone):
    weights_name, builder = "I3D_8x8_R50.pyth", "i3d_r50"
    frame_step = 8


class X3DSmall(ZooBackbone):
    weights_name, builder = "X3D_S.pyth", "x3d_s"
    side, centre_short_side = 160, 182
    window, frame_step = 78, 6


class SlowFast(ZooBackbone):
    weights_name, builder = "SLOWFAST_8x8_R50.pyth", "slowfast_r50"
    width = 2304
    frame_step = 2

    def network(self) -> nn.Module:
        return nn.Sequential(_Pathways(), super().network())


class _Pathways(nn.Module):
    def forward(self, clips: Tensor) -> list[Tensor]:
        return [clips[:, :, ::SLOW_FRAME_STEP], clips]
