"""The X-CLIP backbone (Ni et al. 2022), which embeds clips and phrases in the same space.

Its prompt generator, which adapts a phrase to each clip's patches, is left out, so that a step is
512 numbers and not 25,600. benchmarks/xclip_prompts.py measures what that costs in accuracy.
"""

from typing import TYPE_CHECKING, Any

from actdet.backbones import TextBackbone

if TYPE_CHECKING:
    from torch import Tensor, nn


class XClip(TextBackbone):
    weights_name = "xclip-base-patch32"
    width = 512
    centre_short_side = 224
    patch_size = 32
    frame_step = 2

    def load(self) -> "nn.Module":
        """Keeps only the video encoder, so that the text encoder takes no memory on a GPU."""
        from torch import nn

        model, parts = super().load(), ("vision_model", "visual_projection", "mit")
        return nn.ModuleDict({name: getattr(model, name) for name in parts})

    def features(self, model: Any, pixels: "Tensor") -> "Tensor":
        from torch.nn.functional import normalize

        frames = pixels.transpose(1, 2).flatten(0, 1)
        encoded = model.vision_model(pixel_values=frames, interpolate_pos_encoding=True)
        per_frame = model.visual_projection(encoded.pooler_output).unflatten(0, (-1, self.frames))
        return normalize(model.mit(per_frame).pooler_output.float())

    def text_features(self, tokens: dict[str, Any]) -> "Tensor":
        return self.model.text_projection(super().text_features(tokens))
