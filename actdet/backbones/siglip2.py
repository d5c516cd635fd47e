"""The SigLIP 2 backbone (Tschannen et al. 2025), which embeds pictures and phrases in one space."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from actdet import weights
from actdet.backbones import TextBackbone, TransformersBackbone
from actdet.runtimes import fastest_form
from actdet.support import cache
from actdet.support.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor, nn

TOKENS = 64  # of every text, with its padding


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

    def embed(self, texts: Sequence[str]) -> Floats:
        """Of the model's 1.5 GB, this reads the text encoder and the rows of these tokens."""
        return fastest_form(
            self.source.name,
            "cpu",
            lambda: self._embed_in_openvino(texts),
            lambda: TextBackbone.embed(self, texts),
        )

    def _embed_in_openvino(self, texts: Sequence[str]) -> Floats:
        from safetensors import safe_open

        from actdet.runtimes.openvino import OpenVinoFunction

        folder, key = weights.fetch(self.source), ("text", *self.cache_key())
        encode = cache.in_memory(key, lambda: OpenVinoFunction(self._text_graph, key))
        tokens = tokens_of(folder / "tokenizer.json", [text.lower() for text in texts])
        with safe_open(folder / "model.safetensors", "np") as stored:
            table = stored.get_slice("text_model.embeddings.token_embedding.weight")
            return np.stack([encode(np.concatenate([table[i : i + 1] for i in x])) for x in tokens])

    def _text_graph(self) -> tuple[Any, str]:
        from torch import nn

        from actdet.runtimes.conversion import convert_text_encoder

        model = TransformersBackbone.load(self)
        text, scale = model.text_model, model.logit_scale.exp().item()

        class Encoder(nn.ModuleList):
            def forward(self, rows: "Tensor") -> "Tensor":
                placed = text.embeddings(inputs_embeds=rows[None])
                last = text.encoder(inputs_embeds=placed).last_hidden_state[0, -1]
                return scale * nn.functional.normalize(
                    text.head(text.final_layer_norm(last)), dim=0
                )

        return convert_text_encoder(Encoder([text]), np.zeros((TOKENS, self.width), np.float32))


def tokens_of(path: Path, texts: Sequence[str]) -> list[list[int]]:
    """The whole tokenizer takes a second to load, so it gets only the pieces that may occur."""
    from tokenizers import Tokenizer

    if not (stored := cache.load(entry := cache.entry("phrases", weights.blob_id(path)))):
        whole = json.loads(path.read_bytes())
        ids = whole["model"].pop("vocab")
        merges = np.array([(ids[a], ids[b], ids[a + b]) for a, b in whole["model"].pop("merges")])
        rest = json.dumps([whole, sorted(ids, key=ids.get)]).encode()
        cache.save(entry, **(stored := {"merges": merges.astype("i4"), "rest": np.array(rest)}))
    (tokenizer, pieces), merges = json.loads(stored["rest"].item()), stored["merges"]
    joined = "\0".join(texts).replace(" ", "▁")
    # Special tokens and single bytes are written in angle brackets.
    needed = [i for i, piece in enumerate(pieces) if piece in joined or piece[0] == "<"]
    tokenizer["model"]["vocab"] = {pieces[i]: i for i in needed}
    merges = merges[np.isin(merges, needed).all(axis=1)]
    tokenizer["model"]["merges"] = [(pieces[a], pieces[b]) for a, b, _ in merges]
    (small := Tokenizer.from_str(json.dumps(tokenizer))).enable_truncation(TOKENS)
    return [small.encode(text).ids for text in texts]
