"""A language model that answers many questions about the same pictures in one pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from actdet.runtimes.devices import failures_of
from actdet.support.arrays import Floats

UNSEEN = -1e4  # added to an attention logit


class YesOrNo(nn.Module):
    direction: Tensor

    def __init__(self, model: Any, yes: int, no: int) -> None:
        super().__init__()
        self.text = model.model.text_model
        self.register_buffer("direction", model.lm_head.weight[yes] - model.lm_head.weight[no])

    def forward(
        self, tokens: Tensor, positions: Tensor, questions: Tensor, pictures: Tensor
    ) -> Tensor:
        """After each token, the logit of yes less that of no.

        The token −1 − n stands for row n of `pictures`. `questions` numbers each token's question,
        with 0 for the prompt that they share. A question sees the prompt, and no other question.
        """
        words = self.text.embed_tokens(tokens.clamp(min=0))
        embedded = torch.where(tokens[:, None] < 0, pictures[(-1 - tokens).clamp(min=0)], words)
        is_related = (questions[None] == 0) | (questions[None] == questions[:, None])
        sees = is_related & (positions[None] <= positions[:, None])
        hidden = self.text(
            inputs_embeds=embedded[None],
            position_ids=positions[None],
            attention_mask=torch.where(sees, 0.0, UNSEEN)[None, None],
            use_cache=False,
        ).last_hidden_state
        return hidden[0] @ self.direction

    def on(self, device: str) -> Callable[..., Floats]:
        """`forward` for NumPy's arrays."""
        with failures_of(device):
            self.to(device)

        def run(*inputs: Any) -> Floats:
            with failures_of(device), torch.inference_mode():
                return self(*(torch.as_tensor(x, device=device) for x in inputs)).cpu().numpy()

        return run
