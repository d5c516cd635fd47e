"""Translates the PyTorch I3D into an OpenVINO graph, in fp32 or int8.

The graph takes one clip of any size, as `StemInput` arranges it. Batch norm and the normalisation
of the input are folded into the convolutions. int8 needs no calibration video, because batch norm
gives the mean and standard deviation of every channel, and so its range.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from actdet.backbones.i3d.network import GlobalAverage, MaxPool, Unit, flattened
from actdet.runtimes import ConversionError
from actdet.runtimes.openvino import int8_weights, ops, ov
from actdet.support.arrays import Floats

# A channel's 256 levels reach this many standard deviations above its mean. The tails are heavy:
# under 14 clipping costs more than rounding, and over 24 the reverse.
RANGE_IN_DEVIATIONS = 18.0
# Without VNNI, pairs of products are summed in 16 bits. Activations are rarely large enough to
# overflow that, but pixels are, so the first layer has 7-bit weights.
WEIGHT_LIMIT, PIXEL_WEIGHT_LIMIT = 127, 63


@dataclass(frozen=True)
class Activation:
    """A graph node whose channel c, times `scale[c]`, is the PyTorch network's value."""

    node: Any
    scale: Floats


def translate(network: nn.Module, int8: bool, pixels_per_column: int, mid_grey: float) -> Any:
    """Returns the OpenVINO model of `network`, for clips of even length, height and width.

    Raises `ConversionError` for any layer or function that it does not know.
    """
    _, first, *others, output = _LayerTracer().trace(network).nodes
    stem = network.get_submodule(str(first.target)) if first.op == "call_module" else first.target
    if type(stem) is not Unit:
        raise _unknown(stem)
    channels = pixels_per_column * stem.conv3d.in_channels
    clip = ops.parameter([1, -1, -1, -1, channels], np.uint8 if int8 else np.float32)
    builder = _Builder(int8)
    done = {first: builder.stem(stem, clip, pixels_per_column, mid_grey)}
    for node in others:
        if node.op == "call_module":
            done[node] = builder.layer(network.get_submodule(node.target), done[node.args[0]])
        elif node.target is flattened:
            done[node] = _flatten(done[node.args[0]])
        elif node.target is torch.cat and node.kwargs == {"dim": 1}:
            done[node] = _concatenate([done[part] for part in node.args[0]])
        else:
            raise _unknown(node.target)
    return ov.Model([done[output.args[0]].node], [clip], "i3d")


def _unknown(operation: object) -> ConversionError:
    name = type(operation).__name__ if isinstance(operation, nn.Module) else operation
    return ConversionError(f"the I3D translator does not know {getattr(name, '__name__', name)}")


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_known = isinstance(module, Unit | MaxPool | GlobalAverage)
        return is_known or super().is_leaf_module(module, name)


@dataclass(frozen=True)
class _Builder:
    int8: bool

    def layer(self, module: nn.Module, x: Activation) -> Activation:
        # The types must match exactly, because a subclass may compute something else.
        if type(module) is Unit:
            weight, bias = _fold_batch_norm(module)
            weight = weight * x.scale[:, None, None, None]
            weights, _ = self._weights(weight, WEIGHT_LIMIT)
            return self._activate(module, _convolve(x.node, weights, module.stride), bias)
        if type(module) is MaxPool:
            zeros = [0, 0, 0]
            pool = ops.max_pool(
                x.node, module.stride, [1, 1, 1], zeros, zeros, module.kernel, auto_pad="same_upper"
            )
            return Activation(pool.output(0), x.scale)
        if type(module) is GlobalAverage:
            return _unscaled(ops.reduce_mean(x.node, np.array([2, 3, 4])), x.scale)
        raise _unknown(module)

    def stem(self, unit: Unit, clip: Any, pixels_per_column: int, mid_grey: float) -> Activation:
        weight, bias = _fold_batch_norm(unit)
        spare = pixels_per_column - weight.shape[-1]
        weight = np.pad(weight, [(0, 0)] * 4 + [(0, spare)]).transpose(0, 4, 1, 2, 3)
        weight = weight.reshape(len(weight), -1, *unit.kernel[:2], 1)
        weights, rounded = self._weights(weight / mid_grey, PIXEL_WEIGHT_LIMIT)
        x = ops.transpose(clip, np.array([0, 4, 1, 2, 3]))
        if self.int8:
            x = _quantise(ops.convert(x, np.float32))
        x = _convolve(x, weights, (*unit.stride[:2], 1), "valid")
        return self._activate(unit, x, bias - mid_grey * rounded.sum(axis=(1, 2, 3, 4)))

    def _weights(self, weight: Floats, limit: int) -> tuple[Any, Floats]:
        """The weights as a node, and their values after any rounding."""
        if self.int8:
            return int8_weights(weight, limit)
        return ops.constant(np.ascontiguousarray(weight)), weight

    def _activate(self, unit: Unit, x: Any, bias: Floats) -> Activation:
        x = ops.relu(ops.add(x, bias.reshape(1, -1, 1, 1, 1)))
        if not self.int8:
            return Activation(x, np.ones_like(bias))
        mean, deviation = unit.bn.bias.numpy(), np.abs(unit.bn.weight.numpy())
        top = np.maximum(mean + RANGE_IN_DEVIATIONS * deviation, deviation).clip(1e-6)
        return Activation(_quantise(x, top.reshape(1, -1, 1, 1, 1)), top / 255)


def _fold_batch_norm(unit: Unit) -> tuple[Floats, Floats]:
    norm = unit.bn
    assert norm.running_mean is not None and norm.running_var is not None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    weight = unit.conv3d.weight * gain.view(-1, 1, 1, 1, 1)
    return weight.numpy(), (norm.bias - norm.running_mean * gain).numpy()


def _convolve(x: Any, weights: Any, stride: tuple[int, ...], padding: str = "same_upper") -> Any:
    return ops.convolution(x, weights, stride, [0, 0, 0], [0, 0, 0], [1, 1, 1], padding)


def _quantise(x: Any, top: Floats | float = 255.0) -> Any:
    """Rounds [0, top] to the integers 0 to 255."""
    high = np.asarray(top, np.float32)
    return ops.fake_quantize(x, np.zeros_like(high), high, np.float32(0), np.float32(255), 256)


def _concatenate(parts: list[Activation]) -> Activation:
    node = ops.concat([part.node for part in parts], 1)
    return Activation(node, np.concatenate([part.scale for part in parts]))


def _flatten(x: Activation) -> Activation:
    places = ops.reshape(
        ops.transpose(x.node, np.array([0, 2, 3, 4, 1])), [-1, len(x.scale)], False
    )
    values = _unscaled(places, x.scale)
    return Activation(ops.reshape(values.node, [1, -1], False), values.scale)


def _unscaled(vectors: Any, scale: Floats) -> Activation:
    """The PyTorch network's values, as the graph's output must have them."""
    return Activation(ops.multiply(vectors, scale[None]), np.ones_like(scale))
