"""The X-CLIP backbone (Ni et al. 2022), which embeds clips and phrases in the same space.

Its prompt generator, which adapts a phrase to each clip's patches, is left out, so that a step is
512 numbers and not 25,600. benchmarks/xclip_prompts.py measures what that costs in accuracy.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from actdet import weights
from actdet.backbones import LOADING, TransformersBackbone
from actdet.support.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor, nn

TEXTS_PER_BATCH = 64


class XClip(TransformersBackbone):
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

    @cached_property
    def model(self) -> Any:
        """The whole model, which embeds phrases on the CPU."""
        return super().load()

    def embed(self, texts: Sequence[str]) -> Floats:
        """A vector per text, scaled so that its product with a feature is the model's logit."""
        embedded = [
            self.model.text_projection(self.model.text_model(**tokens).pooler_output)
            for tokens in self.tokenise(texts)
        ]
        vectors = np.concatenate([batch.numpy() for batch in embedded])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / lengths * self.model.logit_scale.exp().item()

    @cached_property
    def _tokenizer(self) -> Any:
        with LOADING:
            from transformers import AutoTokenizer

            return AutoTokenizer.from_pretrained(weights.fetch(self.source), local_files_only=True)

    def tokenise(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        batches = [texts[i : i + TEXTS_PER_BATCH] for i in range(0, len(texts), TEXTS_PER_BATCH)]
        longest = self.model.config.text_config.max_position_embeddings
        options = {"padding": True, "truncation": True, "max_length": longest}
        return [
            dict(self._tokenizer(list(batch), return_tensors="pt", **options)) for batch in batches
        ]
