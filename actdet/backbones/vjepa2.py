"""V-JEPA 2 (Assran et al. 2025), a self-supervised video transformer. It is meant for a GPU."""

from typing import TYPE_CHECKING, Any

from actdet.backbones import MapShape, TransformersBackbone

if TYPE_CHECKING:
    from torch import Tensor, nn

TUBELET, PATCH = 2, 16  # the frames and the pixels of a token
# The library numbers tokens as if every picture were 16 patches square, which puts those of any
# other shape in the wrong places. So they are numbered here, on a grid that any picture fits.
GRID = 64


class VJepa2(TransformersBackbone):
    weights_name = "vjepa2-vitl-fpc64-256"
    width = 1024
    # Within a shot its tokens change by up to 0.39, and at a cut by 0.34 to 0.52.
    feature_map = MapShape(width=1024, rows_per_step=8, stride=PATCH, new_shot_distance=0.4)
    side, centre_short_side, patch_size = 256, 292, PATCH

    def load(self) -> "nn.Module":
        encoder = super().load().encoder
        for layer in encoder.layer:
            layer.attention.grid_size = GRID
        return encoder

    def features(self, model: Any, pixels: "Tensor") -> "Tensor":
        import torch

        sizes = zip(pixels.shape[2:], (TUBELET, PATCH, PATCH), strict=True)
        t, y, x = (torch.arange(size // step, device=pixels.device) for size, step in sizes)
        places = ((t[:, None, None] * GRID + y[:, None]) * GRID + x).flatten()[None]
        tokens = model.embeddings(pixels.transpose(1, 2))
        for layer in model.layer:
            tokens = layer(tokens, places)[0]
        tokens = model.layernorm(tokens)
        return torch.cat([tokens.mean(dim=1), tokens.flatten(1)], dim=1)
