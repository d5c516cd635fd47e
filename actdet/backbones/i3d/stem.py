"""The input of I3D's first convolution, whose three channels would leave most of a vector unused.

Each output column gets the pixels that it reads in a row as its channels. They lie side by side in
memory, so one strided copy lays them out, and the 7×7×7 convolution becomes a 7×7×1 one.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from actdet.support.arrays import Pixels

KERNEL, STRIDE = 7, 2
BEFORE, AFTER = 2, 3  # TensorFlow's SAME padding, for an even size
MID_GREY = 127.5  # what the network takes for zero


def pixels_per_column(int8: bool) -> int:
    """int8 kernels read channels in fours, so they get one more pixel, of zero weight."""
    return KERNEL + int8


class StemInput:
    """Lays out clips (T, H, W, channels) of one shape. It serves one thread."""

    def __init__(self, shape: tuple[int, ...], int8: bool) -> None:
        frames, height, width, channels = shape
        pixels = pixels_per_column(int8)
        self.dtype = np.uint8 if int8 else np.float32
        padded_shape = frames + BEFORE + AFTER, height + BEFORE + AFTER, width + KERNEL, channels
        padded = np.full(padded_shape, round(MID_GREY) if int8 else MID_GREY, self.dtype)
        self._inside = padded[BEFORE:-AFTER, BEFORE:-AFTER, BEFORE : BEFORE + width]
        self.shape = 1, *padded_shape[:2], width // STRIDE, pixels * channels
        strides = 0, *padded.strides[:2], STRIDE * padded.strides[2], padded.itemsize
        self._columns = as_strided(padded, self.shape, strides)

    def write(self, clip: Pixels, target: np.ndarray) -> None:
        self._inside[...] = clip
        # As one item, a column is copied at once and not value by value.
        column = f"V{self.shape[-1] * target.itemsize}"
        target.view(column)[...] = self._columns.view(column)
