"""Translates the PyTorch I3D into an OpenVINO graph, in fp32 or int8.

The graph takes one uint8 clip (T, H, W, channels) of any size. Batch norm and the input's scaling
are folded into the convolutions. int8 needs no calibration video: batch norm states the mean and
spread of every channel, and so its range.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import fx, nn

from actdet.arrays import Floats
from actdet.features.backbones.i3d_network import GlobalAverage, MaxPool, Unit
from actdet.features.runtimes.openvino_import import ops, ov

# A channel's 256 levels reach this many standard deviations above its mean. The tails are heavy:
# under 14 clipping costs more than rounding, and over 24 the reverse.
RANGE_IN_DEVIATIONS = 18.0
# Without VNNI, pairs of products are summed in 16 bits. Activations are rarely large enough to
# overflow that, but pixels are, so the first layer's weights give up a bit.
WEIGHT_LIMIT, PIXEL_WEIGHT_LIMIT = 127, 63
MID_GREY = 127.5


@dataclass(frozen=True)
class Activation:
    """A graph node whose channel c, times `unit[c]`, is the PyTorch network's value."""

    node: Any
    unit: Floats


def translate(network: nn.Sequential, frames: int, int8: bool) -> Any:
    """The OpenVINO model of `network`, for clips of `frames` frames and even height and width."""
    graph = _LayerTracer().trace(network)
    layers = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    stem = network.get_submodule(str(layers[0].target))
    assert isinstance(stem, Unit)
    clip = ops.parameter([frames, -1, -1, stem.conv3d.in_channels], np.uint8)
    builder = _Builder(int8)
    done = {layers[0]: builder.stem(stem, clip, frames)}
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

    def stem(self, unit: Unit, clip: Any, frames: int) -> Activation:
        """The first convolution with time folded into channels: three would not fill a vector."""
        weight, bias = _fold_batch_norm(unit)
        outputs, channels, size = weight.shape[:3]
        stride = unit.stride[0]
        # int8 kernels read channels in fours, so they get one more frame, of zero weight.
        depth = size + 1 if self.int8 else size
        weight = np.pad(weight, [(0, 0), (0, 0), (0, depth - size), (0, 0), (0, 0)])
        weight = weight.swapaxes(1, 2).reshape(outputs, depth * channels, 1, size, size)
        weights, rounded = self._weights(weight / MID_GREY, PIXEL_WEIGHT_LIMIT)

        before = (size - stride) // 2
        after = size - stride - before
        x = ops.transpose(clip, np.array([0, 3, 1, 2]))
        x = x if self.int8 else ops.convert(x, np.float32)
        grey = np.uint8(round(MID_GREY)) if self.int8 else np.float32(MID_GREY)
        pads = np.array([[before, 0, before, before], [after + depth - size, 0, after, after]])
        x = ops.pad(x, pads[0], pads[1], "constant", grey)
        taps = np.arange(0, frames, stride)[:, None] + np.arange(depth)
        x = ops.gather(x, taps, np.array(0))
        x = ops.reshape(x, np.array([1, len(taps), depth * channels, 0, 0]), special_zero=True)
        x = ops.transpose(x, np.array([0, 2, 1, 3, 4]))
        if self.int8:
            x = _quantise(ops.convert(x, np.float32))
        x = _convolve(x, weights, (1, stride, stride), "valid")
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
