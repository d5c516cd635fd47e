"""SmolVLM2 (Marafioti et al. 2025), a small vision-language model that answers yes or no.

Its vision part is a backbone, whose feature is a picture's tokens. Its language part reads those
tokens once for any number of questions.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from actdet import weights
from actdet.backbones import TransformersBackbone
from actdet.runtimes import fastest_form
from actdet.support.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor, nn

TOKENS, TOKEN_WIDTH = 64, 960  # of a picture
LONGEST_PHRASE = 300  # characters. SigLIP 2 reads no more either
# The model's own form for a video. Two frames of it tell more than one picture, even of a state.
_PICTURE = "<fake_token_around_image><global-img>\0<fake_token_around_image>"
PROMPT = (
    "<|im_start|>User: You are provided the following series of 2 frames from a 0:00:01 [H:MM:SS] "
    f"video.\n\nFrame from 00:00:{_PICTURE}\nFrame from 00:01:{_PICTURE}\n\nDoes this video show"
)
ENDING = "? Answer yes or no.<end_of_utterance>\nAssistant:"

Answerer = Callable[[Sequence[Floats], Sequence[str]], Floats]


class SmolVlm(TransformersBackbone):
    weights_name = "SmolVLM2-500M-Video-Instruct"
    auto_class = "AutoModelForImageTextToText"
    width = TOKENS * TOKEN_WIDTH
    side = 512
    per_frame, fixed_size = True, True
    frame_step = 16
    mean = deviation = (0.5,)

    def load(self) -> "nn.Module":
        model = super().load().model
        del model.text_model
        return model

    def features(self, model: Any, pixels: "Tensor") -> "Tensor":
        # The library's own way allows for padding, with steps that cannot be exported.
        vision = model.vision_model
        patches = vision.embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
        placed = patches + vision.embeddings.position_embedding.weight
        encoded = vision.post_layernorm(vision.encoder(inputs_embeds=placed).last_hidden_state)
        return model.connector(encoded).flatten(1)

    def answerer(self, device: str) -> Answerer:
        """Takes two pictures' features and some phrases. Gives the log-odds of yes for each."""
        run = fastest_form(
            self.source.name,
            device,
            self._language_in_openvino,
            lambda: self._language_model().on(device),
        )

        def answer(pictures: Sequence[Floats], phrases: Sequence[str]) -> Floats:
            inputs = self._inputs(pictures, phrases)
            questions = inputs[2]
            return run(*inputs)[np.flatnonzero(np.diff(questions, append=-1))[1:]]

        return answer

    def _language_in_openvino(self) -> Callable[..., Floats]:
        from actdet.runtimes.openvino import OpenVinoFunction

        return OpenVinoFunction(self._graph, self.cache_key())

    def _language_model(self) -> Any:
        from actdet.backbones.yes_or_no import YesOrNo

        [yes], [no] = self._tokens(" Yes"), self._tokens(" No")
        return YesOrNo(TransformersBackbone.load(self), yes, no)

    def _graph(self) -> tuple[Any, str]:
        from actdet.runtimes.conversion import convert_language_model

        example = self._inputs([np.zeros(self.width, np.float32)] * 2, ["a person walks"])
        return convert_language_model(self._language_model(), example)

    def _inputs(self, pictures: Sequence[Floats], phrases: Sequence[str]) -> list[Any]:
        """As `YesOrNo` takes them."""
        before, between, after = map(self._tokens, PROMPT.split("\0"))
        first, second = np.split(-1 - np.arange(2 * TOKENS), 2)
        prompt = [*before, *first, *between, *second, *after]
        # A phrase is text, even if it spells one of the model's special tokens.
        texts = (phrase[:LONGEST_PHRASE].replace("<", "< ") for phrase in phrases)
        quoted = (self._tokens(f' "{text}"{ENDING}') for text in texts)
        parts = [prompt, *quoted]
        positions = [np.arange(len(x)) + len(prompt) * bool(n) for n, x in enumerate(parts)]
        questions = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        indices = (np.concatenate(parts), np.concatenate(positions), questions)
        return [*(x.astype(np.int64) for x in indices), np.reshape(pictures, (-1, TOKEN_WIDTH))]

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        folder = weights.locate(self.source) or weights.fetch(self.source)
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
