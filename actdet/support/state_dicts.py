"""Reads PyTorch's state dicts, and never runs code from them."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    **{"DoubleStorage": "<f8", "FloatStorage": "<f4", "HalfStorage": "<f2", "BoolStorage": "?"},
    **{"LongStorage": "<i8", "IntStorage": "<i4", "ShortStorage": "<i2", "ByteStorage": "u1"},
}


def load_state(path: Path) -> dict[str, Any]:
    """Raises ValueError if the file holds anything else."""
    import torch

    try:
        if zipfile.is_zipfile(path):
            state = torch.load(path, map_location="cpu", weights_only=True)
        else:
            with path.open("rb") as file:
                state = _load_before_1_6(file, path.stat().st_size)
        # A network that was trained under DataParallel is saved with this prefix.
        return {key.removeprefix("module."): value for key, value in state.items()}
    except Warning:  # where warnings are errors, they say nothing of the file
        raise
    # A damaged file fails with errors of many unrelated classes.
    except Exception as error:
        raise ValueError(f"{path} is no state dict") from error


def _load_before_1_6(file: BinaryIO, size: int) -> Any:
    """Reads the format of I3D's published file, which PyTorch 2.16 cannot load safely.

    It is five pickles, and then each storage's length and bytes.
    """
    storages: dict[str, np.ndarray] = {}
    magic, _version, _system, state, keys = (
        _TensorUnpickler(file, storages, size).load() for _ in range(5)
    )
    if magic != _MAGIC or sorted(keys) != sorted(storages):
        raise ValueError("it is not laid out as PyTorch's files are")
    for storage in map(storages.__getitem__, keys):
        length = int.from_bytes(file.read(8), "little")
        if length != len(storage):
            raise ValueError("a storage has another length than stated")
        storage[:] = np.frombuffer(file.read(storage.nbytes), storage.dtype, length)
    return state


class _TensorUnpickler(pickle.Unpickler):
    """Knows dictionaries and tensors, and no other class or function."""

    def __init__(self, file: BinaryIO, storages: dict[str, np.ndarray], most_bytes: int) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages, self._bytes_left = storages, most_bytes

    def find_class(self, module: str, name: str) -> Any:
        import torch

        def tensor(storage: np.ndarray, offset: int, shape: Any, strides: Any, *_: Any) -> Any:
            return torch.from_numpy(storage).as_strided(tuple(shape), tuple(strides), offset)

        known = {
            "collections.OrderedDict": OrderedDict,
            "torch.Size": tuple,
            "torch._utils._rebuild_tensor": tensor,
            "torch._utils._rebuild_tensor_v2": tensor,
            "torch._utils._rebuild_parameter": lambda data, *_: data,
            **{f"torch.{storage}": dtype for storage, dtype in _STORAGE_TYPES.items()},
        }
        return known[f"{module}.{name}"]

    def persistent_load(self, saved: Any) -> np.ndarray:
        _, dtype, key, _device, length, view = saved
        if dtype not in _STORAGE_TYPES.values():
            raise ValueError("a storage has an unknown type")
        if key not in self._storages:
            self._bytes_left -= length * np.dtype(dtype).itemsize
            if self._bytes_left < 0:
                raise ValueError("the storages are larger than the file")
            self._storages[key] = np.zeros(length, dtype)
        return self._storages[key][view[1] : view[1] + view[2]] if view else self._storages[key]
