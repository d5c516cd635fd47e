"""Translates X-CLIP's video encoder into an OpenVINO graph, in fp32 or int8.

The graph takes one uint8 clip (T, H, W, 3). In int8, each token is scaled by its own largest
value as it comes, so that no clip depends on another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from actdet.runtimes.openvino_import import ops, ov

# Without VNNI, pairs of products are summed in 16 bits, and a few overflow. Unlike I3D's pixels,
# tokens lose less by that than they would if the weights gave up a bit (docs/speed.md).
LIMIT = 127
GELU_FLOOR = 0.165  # no activation is lower, so with this added they need no sign


def translate(model: Any, mean: Sequence[float], deviation: Sequence[float], int8: bool) -> Any:
    config, vision = model.config.vision_config, model.vision_model
    many, few = _Builder(int8), _Builder(False)
    clip = ops.parameter([config.num_frames, -1, -1, 3], np.uint8)
    x = ops.divide(ops.subtract(ops.convert(clip, np.float32), _floats(mean)), _floats(deviation))
    x = _norm(vision.pre_layernorm, _tokens(vision.embeddings, x, config))
    for layer in vision.encoder.layers:
        message = _swap(many.linear(layer.message_fc, _slice(x, 1)))
        heard = many.attention(layer.message_attn, _norm(layer.message_ln, message))
        x = ops.concat([x, _swap(ops.add(message, heard))], 1)
        x = many.attend(layer, x)
        is_last = layer is vision.encoder.layers[-1]  # of which only the class tokens are read
        x = (few if is_last else many).feed_forward(layer, _slice(x, 1 if is_last else -1))
    frames = _swap(few.linear(model.visual_projection, _norm(vision.post_layernorm, x)))
    x = ops.add(frames, model.mit.position_embedding.numpy())
    for layer in model.mit.encoder.layers:
        x = few.feed_forward(layer, few.attend(layer, x))
    pooled = ops.reduce_mean(ops.add(x, frames), np.array([1]))
    return ov.Model([ops.normalize_l2(pooled, np.array([1]), 1e-12, "max")], [clip], "xclip")


@dataclass(frozen=True)
class _Builder:
    int8: bool

    def attend(self, layer: Any, x: Any) -> Any:
        return ops.add(x, self.attention(layer.self_attn, _norm(layer.layer_norm1, x)))

    def feed_forward(self, layer: Any, x: Any) -> Any:
        hidden = self.linear(layer.mlp.fc1, _norm(layer.layer_norm2, x))
        activated = ops.swish(hidden, np.float32(1.702))  # CLIP's quick GELU
        raised = self._prepared(ops.add(activated, np.float32(GELU_FLOOR)), signed=False)
        return ops.add(x, self._product(layer.mlp.fc2, *raised, raised_by=GELU_FLOOR))

    def attention(self, layer: Any, x: Any) -> Any:
        projections = layer.q_proj, layer.k_proj, layer.v_proj
        prepared, by_head = self._prepared(x), np.array([0, 2, 1, 3])
        query, key, value = (
            ops.transpose(_reshape(self._product(p, *prepared), 0, 0, layer.num_heads, -1), by_head)
            for p in projections
        )
        likeness = ops.multiply(ops.matmul(query, key, False, True), np.float32(layer.scale))
        mixed = ops.matmul(ops.softmax(likeness, 3), value, False, False)
        return self.linear(layer.out_proj, _reshape(ops.transpose(mixed, by_head), 0, 0, -1))

    def linear(self, layer: nn.Linear, x: Any) -> Any:
        return self._product(layer, *self._prepared(x))

    def _prepared(self, x: Any, signed: bool = True) -> tuple[Any, Any]:
        """The tokens, and in int8 the size of each one's levels."""
        if not self.int8:
            return x, None
        low, high = np.array([-LIMIT - 1, LIMIT] if signed else [0, 255], np.float32)
        peak = ops.reduce_max(ops.abs(x) if signed else x, np.array([2]), True)
        step = ops.divide(ops.maximum(peak, np.float32(1e-9)), high)
        return ops.fake_quantize(ops.divide(x, step), low, high, low, high, 256), step

    def _product(self, layer: nn.Linear, x: Any, token_step: Any, raised_by: float = 0) -> Any:
        weight = layer.weight.numpy()
        if self.int8:
            step = np.abs(weight).max(axis=1, keepdims=True).clip(1e-12) / LIMIT
            levels = np.rint(weight / step).astype(np.int8)
            rounded = ops.multiply(ops.convert(ops.constant(levels), np.float32), step)
            y, weight = ops.multiply(ops.matmul(x, rounded, False, True), token_step), levels * step
        else:
            y = ops.matmul(x, weight, False, True)
        if layer.bias is None:
            return y
        return ops.add(y, layer.bias.numpy() - raised_by * weight.sum(axis=1))


def _tokens(embeddings: Any, pixels: Any, config: Any) -> Any:
    """(frames, 1 + patches, width). The positions are stretched to the picture's shape."""
    patch, width, zeros = config.patch_size, config.hidden_size, [0, 0]
    pixels = ops.transpose(pixels, np.array([0, 3, 1, 2]))
    x = ops.convolution(
        pixels, embeddings.patch_embedding.weight.numpy(), [patch] * 2, zeros, zeros, [1, 1]
    )
    own, positions = np.split(embeddings.position_embedding.weight.numpy(), [1])
    grid = np.ascontiguousarray(positions.T).reshape(1, width, config.image_size // patch, -1)
    axes = np.array([2, 3])
    sizes = ops.gather(ops.shape_of(x), axes, np.array(0))
    x = ops.add(x, ops.interpolate(ops.constant(grid), sizes, "cubic", "sizes", axes=axes))
    first = np.tile(embeddings.class_embedding.numpy() + own, (config.num_frames, 1, 1))
    return ops.concat([first, ops.transpose(_reshape(x, 0, 0, -1), np.array([0, 2, 1]))], 1)


def _norm(layer: nn.LayerNorm, x: Any) -> Any:
    x = ops.mvn(x, np.array([2]), True, layer.eps, "inside_sqrt")
    return ops.add(ops.multiply(x, layer.weight.numpy()), layer.bias.numpy())


def _slice(x: Any, stop: int) -> Any:
    """Each frame's tokens up to `stop`."""
    return ops.slice(x, *(np.array([value]) for value in (0, stop, 1, 1)))


def _swap(x: Any) -> Any:
    """Between a token in each frame and one sequence of those tokens."""
    return ops.transpose(x, np.array([1, 0, 2]))


def _reshape(x: Any, *shape: int) -> Any:
    return ops.reshape(x, np.array(shape), special_zero=True)


def _floats(values: Sequence[float]) -> Any:
    return np.array(values, np.float32)
