"""The SigLIP 2 backbone (Tschannen et al. 2025), which embeds pictures and phrases in one space."""

from typing import TYPE_CHECKING, Any

from actdet.backbones import TextBackbone

if TYPE_CHECKING:
    from torch import Tensor, nn


class SigLip2(TextBackbone):
    weights_name = "siglip2-base-patch16-224"
    width = 768
    centre_short_side = 224
    per_frame, fixed_size = True, True
    frame_step = 16
    mean = deviation = (0.5,)
    padding = "max_length"  # it reads a text's vector from the last of 64 tokens

    def load(self) -> "nn.Module":
        return super().load().vision_model

    def features(self, model: Any, pixels: "Tensor") -> "Tensor":
        from torch.nn.functional import normalize

        return normalize(model(pixel_values=pixels).pooler_output.float())
