"""The X-CLIP backbone (Ni et al. 2022), which puts clips and phrases in one space.

Its prompt generator, which adapts a phrase to each clip's patches, is left out, so that a step is
512 numbers and not 25,600. docs/detection.md has what that costs.
"""

from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from actdet import weights
from actdet.backbones import LOADING, Backbone
from actdet.errors import ActdetError
from actdet.runtimes import Runtime
from actdet.runtimes.devices import limit_torch_threads
from actdet.support.arrays import Floats

# ImageNet's, as in the model's preprocessor_config.json.
MEAN = [255 * value for value in (0.485, 0.456, 0.406)]
DEVIATION = [255 * value for value in (0.229, 0.224, 0.225)]
TEXTS_PER_BATCH = 64


class XClip(Backbone):
    weights_name = "xclip-base-patch32"
    width = 512
    centre_short_side = 224
    frame_step = 2

    def __init__(self) -> None:
        if not find_spec("transformers"):
            raise ActdetError("X-CLIP needs the xclip extra. Run `pip install transformers`.")
        super().__init__()

    @cached_property
    def model(self) -> Any:
        """Stays on the CPU, for phrases."""
        return self._load()

    def _load(self) -> Any:
        with LOADING:
            from transformers import XCLIPModel
            from transformers.utils import logging

            folder = weights.fetch(self.source)
            limit_torch_threads()
            logging.disable_progress_bar()
            model = XCLIPModel.from_pretrained(folder, use_safetensors=True, local_files_only=True)
        return model.eval().requires_grad_(False)

    def runtime(self, device: str, precision: str = "auto") -> Runtime:
        if device == "cpu" and find_spec("openvino"):
            from actdet.runtimes.openvino import OpenVinoRuntime

            return OpenVinoRuntime(self._graph, self.checksum, precision)
        return self.in_pytorch(device, precision)

    def in_pytorch(self, device: str, precision: str = "auto") -> Runtime:
        from actdet.backbones.xclip_network import VideoEncoder
        from actdet.runtimes.pytorch import TorchRuntime

        return TorchRuntime(VideoEncoder(self._load()), MEAN, DEVIATION, device, precision)

    def _graph(self, int8: bool) -> Any:
        from actdet.backbones.xclip_graph import translate

        return translate(self._load(), MEAN, DEVIATION, int8)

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
