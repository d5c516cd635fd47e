"""Pickles large arrays into memory that two processes share, so that the reader copies nothing."""

import math
import mmap
import os
import pickle
import weakref
from contextlib import suppress
from typing import IO, Any

import numpy as np

SLOTS, SLOT_BYTES = 128, 4 << 20  # only those that are used take memory
SMALLEST_BYTES = 1 << 18


def create() -> int | None:
    """The descriptor of new memory, on Linux. Unlike /dev/shm, containers do not limit it."""
    with suppress(AttributeError, OSError), os.fdopen(os.memfd_create("actdet"), "wb") as file:
        file.truncate((1 + SLOTS) * SLOT_BYTES)
        return os.dup(file.fileno())
    return None


class Pickler(pickle.Pickler):
    """While no slot is free, and without `memory`, arrays go through the pipe."""

    def __init__(self, pipe: IO[bytes], memory: mmap.mmap | None = None) -> None:
        super().__init__(pipe, pickle.HIGHEST_PROTOCOL)  # which writes arrays without a copy
        self._memory = memory

    def persistent_id(self, x: Any) -> Any:
        fits = type(x) is np.ndarray and SMALLEST_BYTES <= x.nbytes <= SLOT_BYTES
        # The first bytes say which slots are in use.
        if not (self._memory and fits) or (slot := self._memory.find(b"\0", 0, SLOTS)) < 0:
            return None
        self._memory[slot] = 1
        _slot(self._memory, slot, x.dtype, x.size)[:] = x.ravel()
        return slot, x.dtype.str, x.shape


class Unpickler(pickle.Unpickler):
    """A slot is free again once its array has been dropped."""

    def __init__(self, pipe: IO[bytes], memory: Any) -> None:
        super().__init__(pipe)
        self._memory = memory

    def persistent_load(self, saved: Any) -> np.ndarray:
        slot, dtype, shape = saved
        flat = _slot(self._memory, slot, dtype, math.prod(shape))
        weakref.finalize(flat, self._memory.__setitem__, slot, 0)  # it is the base of every view
        return flat.reshape(shape)


def _slot(memory: mmap.mmap, slot: int, dtype: Any, size: int) -> np.ndarray:
    return np.frombuffer(memory, dtype, size, (1 + slot) * SLOT_BYTES)
