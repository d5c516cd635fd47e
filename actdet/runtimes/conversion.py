"""Converts any PyTorch network with OpenVINO's converter, and quantises its linear layers to int8.

A backbone's graph takes one uint8 clip (1, T, H, W, channels), of any height and width.
"""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from actdet.errors import UsageError
from actdet.runtimes import ConversionError
from actdet.runtimes.devices import relative_error, synthetic_clip
from actdet.runtimes.openvino import compile_model, int8_is_faster, int8_weights, ops, ov
from actdet.support.arrays import Floats, Pixels

log = logging.getLogger(__name__)

# The largest error against PyTorch on a synthetic clip, relative to the vector's length. That of
# int8 equals a cosine similarity of 0.98.
FP32_TOLERANCE, INT8_TOLERANCE = 1e-3, 0.2
# Without VNNI, pairs of products are summed in 16 bits, and a few overflow. Tokens lose less
# accuracy by that than they would with 7-bit weights (benchmarks/README.md).
WEIGHT_LIMIT = 127
# How far below zero each activation function reaches. Shifted up by this much, its output needs no
# sign, which doubles the resolution. Swish's reach is divided by its beta.
NEGATIVE_REACH = {"Relu": 0.0, "Gelu": 0.171, "Swish": 0.28}


def convert(
    network: nn.Module, frames: int, side: int, channels: int, precision: str
) -> tuple[Any, str]:
    """Returns the graph and its precision. `auto` gives int8 if that is faster and accurate."""
    is_mostly_linear = _share_of_linear_weights(network) > 0.5
    if precision == "int8" and not is_mostly_linear:
        raise UsageError("--precision int8 needs the i3d backbone or a transformer. Use auto.")
    graph = _export(network, [synthetic_clip(frames, side, channels)[None]], axes=[2, 3])
    graph.reshape([1, frames, -1, -1, channels])
    # The check has another shape than the export, to catch a graph that fits only one.
    clip = np.ascontiguousarray(synthetic_clip(frames, side, channels).swapaxes(1, 2))
    expected = network(torch.from_numpy(clip[None])).numpy()

    if precision == "int8" or (precision == "auto" and is_mostly_linear and int8_is_faster()):
        quantised = quantise_linear_layers(graph.clone())
        if (error := _error_of(quantised, clip, expected)) <= INT8_TOLERANCE:
            return quantised, "int8"
        problem = f"in int8, this network's features are off by {error:.0%}"
        if precision == "int8":
            raise UsageError(f"--precision int8: {problem}. Use auto or fp32.")
        log.info("The network runs in fp32, because %s.", problem)
    if (error := _error_of(graph, clip, expected)) > FP32_TOLERANCE:
        raise ConversionError(f"OpenVINO's output differs from PyTorch's by {error:.1%}")
    return graph, "fp32"


def _share_of_linear_weights(network: nn.Module) -> float:
    linear = sum(x.weight.numel() for x in network.modules() if isinstance(x, nn.Linear))
    return linear / max(sum(weight.numel() for weight in network.parameters()), 1)


def convert_language_model(network: nn.Module, example: Sequence[Any]) -> tuple[Any, str]:
    """Its inputs may have any length. With int8 weights, OpenVINO quantises the tokens itself."""
    graph = _export(network, example, axes=[0])
    if not int8_is_faster():
        return graph, "fp32"
    for node in filter(_is_linear_layer, graph.get_ordered_ops()):
        weights, _ = int8_weights(node.input_value(1).get_node().data, WEIGHT_LIMIT)
        node.input(1).replace_source_output(weights.output(0))
    return graph, "int8"


def convert_text_encoder(network: nn.Module, example: Floats) -> tuple[Any, str]:
    """Its weights are stored in fp16, which halves the time that loading them takes."""
    graph = _export(network, [example], axes=[])
    with TemporaryDirectory() as folder:
        ov.save_model(graph, path := Path(folder, "model.xml"), compress_to_fp16=True)
        return ov.Core().read_model(path, config={"ENABLE_MMAP": False}), "fp32"


def _export(network: nn.Module, example: Sequence[Any], axes: Sequence[int]) -> Any:
    """The `axes` of each input may have any size."""
    any_size = [dict.fromkeys(axes, torch.export.Dim.AUTO)] * len(example)
    try:
        # The libraries warn about their own internals, which a user can do nothing about.
        with warnings.catch_warnings(action="ignore"):
            inputs = tuple(map(torch.from_numpy, example))
            return ov.convert_model(torch.export.export(network, inputs, dynamic_shapes=any_size))
    # The errors of the exporter and the converter have no common base class.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ConversionError(f"it cannot be converted for OpenVINO ({cause})") from error


def _error_of(graph: Any, clip: Pixels, expected: Floats) -> float:
    try:
        found = compile_model(graph, (1, *clip.shape))(clip[None])[0]
    except RuntimeError as error:
        raise ConversionError("its OpenVINO graph does not take pictures of any size") from error
    # If PyTorch's output is not finite either, the weights are at fault, as extraction will report.
    return relative_error(found, expected) if np.isfinite(expected).all() else 0.0


def quantise_linear_layers(graph: Any) -> Any:
    """Changes every product with a constant matrix to int8, by dynamic quantisation.

    Weights get a scale for each output channel. Each token gets its own scale at run time, so no
    calibration is needed, and no clip's features depend on another clip.
    """
    quantised_inputs: dict[Any, tuple[Any, Any, Any]] = {}  # query, key and value share their input
    for node in filter(_is_linear_layer, graph.get_ordered_ops()):
        x, weight = node.input_value(0), node.input_value(1).get_node().data
        reach = _negative_reach(x.get_node())
        if x not in quantised_inputs:
            quantised_inputs[x] = _quantise_tokens(x, reach)
        tokens, token_scale, zero_point = quantised_inputs[x]

        weights, rounded = int8_weights(weight, WEIGHT_LIMIT)
        y = ops.matmul(tokens, weights, False, True)
        if reach:
            y = ops.subtract(y, ops.multiply(zero_point, rounded.sum(axis=1)))
        node.output(0).replace(ops.multiply(y, token_scale).output(0))
    return graph


def _is_linear_layer(node: Any) -> bool:
    return (
        node.get_type_name() == "MatMul"
        and node.get_attributes() == {"transpose_a": False, "transpose_b": True}
        and node.input_value(1).get_node().get_type_name() == "Constant"
        and len(node.get_input_partial_shape(1)) == 2
    )


def _negative_reach(node: Any) -> float | None:
    """None unless `node` is an activation function with a known lower bound."""
    if node.get_type_name() == "Swish" and node.get_input_size() == 2:
        beta = node.input_value(1).get_node()
        is_known = beta.get_type_name() == "Constant" and beta.data.item() > 0
        return NEGATIVE_REACH["Swish"] / beta.data.item() if is_known else None
    return NEGATIVE_REACH.get(node.get_type_name())


def _quantise_tokens(x: Any, reach: float | None) -> tuple[Any, Any, Any]:
    """Returns the tokens as integers, and the scale and the zero point of each.

    With a `reach` below zero, they are unsigned. The zero point is a whole number, or the many
    activations that are nearly zero would all be rounded the same way, and their errors add up.
    """
    low, high = np.array([-128, 127] if reach is None else [0, 255], np.float32)
    peak = ops.reduce_max(ops.abs(x) if reach is None else x, np.array([-1]), True)
    below = np.float32(reach or 0)
    scale = ops.divide(ops.maximum(ops.add(peak, below), np.float32(1e-9)), high)
    zero_point = ops.round(ops.divide(below, scale), "half_to_even")
    levels = ops.add(ops.divide(x, scale), zero_point) if reach else ops.divide(x, scale)
    return ops.fake_quantize(levels, low, high, low, high, 256), scale, zero_point
