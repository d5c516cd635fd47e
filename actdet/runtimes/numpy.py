"""Translates a small PyTorch network into a program for NumPy, which starts in no time.

A program is a list of JSON values. Each is an operation, its arguments and its keywords. The last
one gives the outputs. In the arguments, `{"result": n}` stands for the result of operation n.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from actdet.runtimes import ConversionError
from actdet.support.arrays import Floats, beside, sigmoid, softmax

Program = list[Any]


def translate(network: Any, method: str) -> Program:
    """For a method of one tensor. Raises `ConversionError` for all that it does not know."""
    from torch import fx

    class Tracer(fx.Tracer):
        traced_func_name, proxy_buffer_attributes = method, True

        def is_leaf_module(self, *_: Any) -> bool:
            return False

    try:
        nodes = list(Tracer().trace(network).nodes)
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        raise ConversionError("its steps depend on its input") from error

    def encoded(value: Any) -> Any:
        if isinstance(value, fx.Node):
            return {"result": nodes.index(value)}
        if isinstance(value, list | tuple):
            return [encoded(item) for item in value]
        if isinstance(value, slice):
            return {"slice": encoded([value.start, value.stop, value.step])}
        if not (value is ... or isinstance(value, int | float | str | None)):
            raise ConversionError(f"the translator does not know {value!r}")
        return {} if value is ... else value

    program: Program = []
    for node in nodes:
        name, arguments = getattr(node.target, "__name__", node.target), node.args
        if node.op in ("placeholder", "get_attr"):
            name, arguments = "given", [node.target if node.op == "get_attr" else ""]
        elif name == "getattr":
            name, arguments = arguments[1], arguments[:1]
        if name != "given" and name not in _OPERATIONS:
            raise ConversionError(f"the translator does not know {name}")
        program.append([name, encoded(arguments), {k: encoded(x) for k, x in node.kwargs.items()}])
    return program


def run(program: Program, weights: Mapping[str, Floats], inputs: Floats) -> list[Floats]:
    given, results = {**weights, "": inputs}, list[Any]()
    with np.errstate(all="ignore"):  # as in PyTorch, the outputs show what is not finite
        for name, arguments, keywords in program:
            operation = given.get if name == "given" else _OPERATIONS[name]
            named = {key: _decoded(x, results) for key, x in keywords.items()}
            results.append(operation(*_decoded(arguments, results), **named))
    return list(results[-1])


def _decoded(value: Any, results: list[Any]) -> Any:
    """As a closure, it would refer to itself, and keep all results until a garbage collection."""
    match value:
        case {"result": index}:
            return results[index]
        case {"slice": parts}:
            return slice(*_decoded(parts, results))
        case dict():
            return ...
        case list():
            return tuple(_decoded(item, results) for item in value)
    return value


def _linear(x: Floats, weight: Floats, bias: Floats | None = None) -> Floats:
    y = (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(*x.shape[:-1], -1)
    return y if bias is None else np.add(y, bias, out=y)


def _layer_norm(x: Floats, _: Any, weight: Floats, bias: Floats, eps: float) -> Floats:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = np.einsum("...c,...c->...", centred, centred)[..., None] / x.shape[-1]
    return centred / np.sqrt(variance + eps) * weight + bias


def _gelu(x: Floats) -> Floats:
    """NumPy has no erf. This is formula 26.2.17 of Abramowitz and Stegun, good to 1e-7."""
    size = np.abs(x)
    t, tail = 1 / (1 + 0.2316419 * size), size * np.exp(-0.5 * x * x) * 0.39894228
    series = 0.31938153 + t * (-0.35656378 + t * (1.78147794 + t * (-1.82125598 + t * 1.33027443)))
    return np.maximum(x, 0) - tail * t * series


def _pad(x: Floats, pad: tuple[int, ...], mode: str = "constant", value: Any = None) -> Floats:
    pairs = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim]
    return np.pad(x, pairs[::-1], mode, constant_values=value or 0)  # type: ignore[call-overload]


def _conv1d(
    x: Floats, weight: Floats, bias: Floats, stride: Any, padding: Any, dilation: Any, groups: int
) -> Floats:
    assert groups == 1
    reach = (weight.shape[-1] - 1) * dilation[0] + 1
    taps = sliding_window_view(_pad(x.swapaxes(1, 2), (0, 0, *padding * 2)), reach, axis=1)
    taps = taps[:, :: stride[0], :, :: dilation[0]].swapaxes(2, 3)
    matrix = weight.swapaxes(1, 2).reshape(len(weight), -1)
    return _linear(taps.reshape(*taps.shape[:2], -1), matrix, bias).swapaxes(1, 2)


def _conv_transpose1d(
    x: Floats, weight: Floats, bias: Floats, stride: Any, padding: Any, *others: Any
) -> Floats:
    """A convolution with the reversed kernel, on an input with zeros between its steps."""
    assert others == ((0,), 1, (1,))
    spread = np.zeros((*x.shape[:2], (x.shape[2] - 1) * stride[0] + 1), x.dtype)
    spread[..., :: stride[0]] = x
    margin = weight.shape[-1] - 1 - padding[0]
    return _conv1d(spread, weight.swapaxes(0, 1)[..., ::-1], bias, (1,), (margin,), (1,), 1)


def _max_pool1d(
    x: Floats, size: int, stride: Any = None, padding: int = 0, **others: Any
) -> Floats:
    assert others == {"dilation": 1, "ceil_mode": False, "return_indices": False}
    taps = sliding_window_view(_pad(x, (padding, padding), value=-np.inf), size, axis=-1)
    return np.maximum.reduce(np.moveaxis(taps[:, :, :: stride or size], -1, 0).copy())


def _avg_pool1d(x: Floats, size: int, ceil_mode: bool) -> Floats:
    assert ceil_mode
    edges = np.append(np.arange(0, x.shape[-1], size), x.shape[-1])
    return np.add.reduceat(x, edges[:-1], axis=-1) / beside(x, np.diff(edges))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "gt", "getitem")},
    **{name: operator.attrgetter(name) for name in ("shape", "dtype")},
    "output": lambda outputs: outputs,
    "abs": np.abs,
    "avg_pool1d": _avg_pool1d,
    "cat": lambda parts, dim: np.concatenate(parts, dim),
    "chunk": lambda x, count, dim: np.split(x, count, dim),
    "clamp": np.clip,
    "conv1d": _conv1d,
    "conv_transpose1d": _conv_transpose1d,
    "detach": lambda x: x,
    "exp": np.exp,
    "gelu": _gelu,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "max_pool1d": _max_pool1d,
    "mT": lambda x: x.swapaxes(-1, -2),
    "new_tensor": beside,
    "ones_like": np.ones_like,
    "pad": _pad,
    "permute": lambda x, *axes: x.transpose(axes),
    "relu": lambda x, inplace: np.maximum(x, 0),
    "repeat_interleave": lambda x, count, dim: x.repeat(count, dim),
    "reshape": lambda x, *shape: x.reshape(shape),
    "sigmoid": sigmoid,
    "softmax": softmax,
    "split": lambda x, sizes, dim: np.split(x, np.cumsum(sizes[:-1]), dim),
    "stack": lambda parts, dim=0: np.stack(parts, dim),
    "sum": lambda x, dim: x.sum(dim),
    "to": lambda x, dtype: x.astype(dtype),
    "unbind": lambda x, dim: np.moveaxis(x, dim, 0),
}
