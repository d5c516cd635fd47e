"""Translates the PyTorch I3D into an OpenVINO graph, in fp32 or int8.

The graph takes one clip of any size, as `stem` lays it out. Batch norm and the input's scaling
are folded into the convolutions. int8 needs no calibration video: batch norm states the mean and
spread of every channel, and so its range.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import fx, nn

from actdet.backbones.i3d.network import GlobalAverage, MaxPool, Unit
from actdet.backbones.i3d.stem import MID_GREY, pixels_per_column
from actdet.runtimes.openvino_import import ops, ov
from actdet.support.arrays import Floats

# A channel's 256 levels reach this many standard deviations above its mean. The tails are heavy:
# under 14 clipping costs more than rounding, and over 24 the reverse.
RANGE_IN_DEVIATIONS = 18.0
# Without VNNI, pairs of products are summed in 16 bits. Activations are rarely large enough to
# overflow that, but pixels are, so the first layer's weights give up a bit.
WEIGHT_LIMIT, PIXEL_WEIGHT_LIMIT = 127, 63


@dataclass(frozen=True)
class Activation:
    """A graph node whose channel c, times `unit[c]`, is the PyTorch network's value."""

    node: Any
    unit: Floats


def translate(network: nn.Sequential, int8: bool) -> Any:
    """The OpenVINO model of `network`, for clips of even length, height and width."""
    graph = _LayerTracer().trace(network)
    layers = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    stem = network.get_submodule(str(layers[0].target))
    assert isinstance(stem, Unit)
    channels = pixels_per_column(int8) * stem.conv3d.in_channels
    clip = ops.parameter([1, -1, -1, -1, channels], np.uint8 if int8 else np.float32)
    builder = _Builder(int8)
    done = {layers[0]: builder.stem(stem, clip)}
    for layer in layers[1:]:
        inputs = [done[source] for source in layer.all_input_nodes]
        if layer.op == "call_module":
            done[layer] = builder.layer(network.get_submodule(str(layer.target)), *inputs)
        else:
            done[layer] = _concatenate(inputs)
    last = done[layers[-1]]
    return ov.Model([ops.multiply(last.node, last.unit[None])], [clip], "i3d")


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, Unit | MaxPool | GlobalAverage)


@dataclass(frozen=True)
class _Builder:
    int8: bool

    def layer(self, module: nn.Module, x: Activation) -> Activation:
        if isinstance(module, Unit):
            weight, bias = _fold_batch_norm(module)
            weight = weight * x.unit[:, None, None, None]
            weights, _ = self._weights(weight, WEIGHT_LIMIT)
            return self._activate(module, _convolve(x.node, weights, module.stride), bias)
        if isinstance(module, MaxPool):
            zeros = [0, 0, 0]
            pool = ops.max_pool(
                x.node, module.stride, [1, 1, 1], zeros, zeros, module.kernel, auto_pad="same_upper"
            )
            return Activation(pool.output(0), x.unit)
        return Activation(ops.reduce_mean(x.node, np.array([2, 3, 4])), x.unit)

    def stem(self, unit: Unit, clip: Any) -> Activation:
        weight, bias = _fold_batch_norm(unit)
        spare = pixels_per_column(self.int8) - weight.shape[-1]
        weight = np.pad(weight, [(0, 0)] * 4 + [(0, spare)]).transpose(0, 4, 1, 2, 3)
        weight = weight.reshape(len(weight), -1, *unit.kernel[:2], 1)
        weights, rounded = self._weights(weight / MID_GREY, PIXEL_WEIGHT_LIMIT)
        x = ops.transpose(clip, np.array([0, 4, 1, 2, 3]))
        if self.int8:
            x = _quantise(ops.convert(x, np.float32))
        x = _convolve(x, weights, (*unit.stride[:2], 1), "valid")
        return self._activate(unit, x, bias - MID_GREY * rounded.sum(axis=(1, 2, 3, 4)))

    def _weights(self, weight: Floats, limit: int) -> tuple[Any, Floats]:
        """The weights as a node, and their values after any rounding."""
        if not self.int8:
            return ops.constant(np.ascontiguousarray(weight)), weight
        step = np.abs(weight).max(axis=(1, 2, 3, 4), keepdims=True).clip(1e-12) / limit
        levels = np.ascontiguousarray(np.rint(weight / step), np.int8)
        return ops.multiply(ops.convert(ops.constant(levels), np.float32), step), levels * step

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
    return Activation(node, np.concatenate([part.unit for part in parts]))
