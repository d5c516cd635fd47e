"""Names for the array types that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def expanded_ranges(first: Integers, stop: Integers) -> tuple[Integers, Integers]:
    """Every (i, j) with first[i] ≤ j < stop[i]."""
    counts = stop - first
    i = np.repeat(np.arange(len(counts)), counts)
    return i, np.arange(len(i)) + (stop - counts.cumsum())[i]
