"""X-CLIP's video encoder, for PyTorch to run."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


class VideoEncoder(nn.Module):
    """Clips (N, 3, 8, H, W) to unit vectors (N, 512)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.frames, self.projection = model.vision_model, model.visual_projection
        self.across_frames = model.mit

    def forward(self, clips: Tensor) -> Tensor:
        frames = clips.transpose(1, 2).flatten(0, 1)
        encoded = self.frames(pixel_values=frames, interpolate_pos_encoding=True).pooler_output
        per_frame = self.projection(encoded).view(len(clips), clips.shape[2], -1)
        return F.normalize(self.across_frames(per_frame).pooler_output.float())
