"""Names for the array types that pass between modules."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
ROWS_AT_ONCE = 4096


def expanded_ranges(first: Integers, stop: Integers) -> tuple[Integers, Integers]:
    """Every (i, j) with first[i] ≤ j < stop[i]."""
    counts = stop - first
    i = np.repeat(np.arange(len(counts)), counts)
    return i, np.arange(len(i)) + (stop - counts.cumsum())[i]


@dataclass(frozen=True)
class LazyRows:
    """A matrix whose rows are read only when they are asked for, so that it takes no memory."""

    shape: tuple[int, ...]
    read: Callable[[int, int], Floats]  # takes the first row, and the one after the last

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Floats:
        return self.read(*rows.indices(len(self))[:2])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return np.asarray(self[:], dtype)

    def __matmul__(self, other: Floats) -> Floats:
        product = np.empty((len(self), *other.shape[1:]), np.float32)
        for first in range(0, len(self), ROWS_AT_ONCE):
            product[first:][:ROWS_AT_ONCE] = self[first : first + ROWS_AT_ONCE] @ other
        return product


Rows = Floats | LazyRows
Array = TypeVar("Array", bound=Any)  # NumPy's, or a tensor on any device


def library_of(array: Any) -> Any:
    """NumPy or PyTorch, for code that serves both. It does not import PyTorch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def beside(array: Array, values: Any) -> Array:
    """The values in the library, in the type and on the device of `array`."""
    if isinstance(array, np.ndarray):
        return cast(Array, np.asarray(values, array.dtype))
    return values if isinstance(values, type(array)) else array.new_tensor(values)


def sigmoid(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x.clip(-80)))


def softmax(x: Floats, dim: int) -> Floats:
    weights = np.exp(x - x.max(axis=dim, keepdims=True))
    return np.divide(weights, weights.sum(axis=dim, keepdims=True), out=weights)
