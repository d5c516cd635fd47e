"""An array that grows in a temporary file, so that its length costs no memory."""

import shutil
import weakref
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from actdet.support.arrays import Floats
from actdet.support.files import unwritable

IN_MEMORY = 4 << 20  # bytes. A smaller array needs no file


class SpooledRows:
    """The file is made in `folder`, because the system's temporary folder may be in memory."""

    def __init__(self, width: int, dtype: np.dtype[Any], folder: Path) -> None:
        self._rows, self._width, self._dtype, self._folder = 0, width, dtype, folder
        self._file = SpooledTemporaryFile(IN_MEMORY, dir=str(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._rows

    def append(self, rows: Floats) -> None:
        try:
            if self._file.tell() + rows.nbytes > IN_MEMORY:
                self._folder.mkdir(parents=True, exist_ok=True)
            self._file.write(rows.tobytes())
        except OSError as error:
            raise unwritable(self._folder, error) from error
        self._rows += len(rows)

    def write_npy(self, target: IO[bytes]) -> None:
        shape = self._rows, self._width
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(target, header)
        self._file.seek(0)
        shutil.copyfileobj(self._file, target)
