"""Backbones from pytorchvideo's model zoo. A feature is what the classifier would read."""

from typing import TYPE_CHECKING, Any, ClassVar

from actdet import weights
from actdet.backbones import Backbone
from actdet.runtimes.torchvision import check_torchvision

if TYPE_CHECKING:
    from torch import Tensor, nn

SLOW_FRAME_STEP = 4


class ZooBackbone(Backbone):
    builder: ClassVar[str]  # in pytorchvideo.models.hub
    library = "pytorchvideo"
    width = 2048
    mean, deviation = (0.45,), (0.225,)
    rate = 30
    window = 64

    def load(self) -> "nn.Module":
        check_torchvision()
        from pytorchvideo.models import hub
        from torch import nn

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
        return model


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

    def features(self, model: Any, pixels: "Tensor") -> "Tensor":
        return model([pixels[:, :, ::SLOW_FRAME_STEP], pixels])
