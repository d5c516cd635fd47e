"""Numbered images, a TIFF stack or an uncompressed Norpix file, as raw video for FFmpeg."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actdet.errors import InputError
from actdet.support.images import by_frame, numbered_images

RAW, RAW_FPS = "rawvideo", 25  # what FFmpeg is told. `Timebase` has the true rate
_TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
# FFmpeg's names for pixels: by their channels and bytes, and by Norpix's format and bits.
_PIXELS = {(1, 1): "gray", (1, 2): "gray16le", (3, 1): "rgb24", (4, 1): "rgba"}
_NORPIX_PIXELS = {(100, 8): "gray", (100, 16): "gray16le", (200, 24): "bgr24", (400, 24): "rgb24"}


class Norpix(NamedTuple):
    """The header of a StreamPix .seq file."""

    version: int
    width: int
    height: int
    bits: int
    image_bytes: int
    form: int
    frames: int
    spacing: int  # bytes from one frame to the next, which leaves room for a timestamp
    rate: float
    compression: int

    @classmethod
    def of(cls, path: Path) -> "Norpix | None":
        layout = struct.Struct("<28xi516x3I4x3I4xId28xI")
        if not path.is_file():
            return None
        with path.open("rb") as file:
            header = file.read(layout.size)
        is_norpix = len(header) == layout.size and header.startswith(b"\xed\xfe\0\0")
        return cls(*layout.unpack(header)) if is_norpix else None

    @property
    def fps(self) -> float | None:
        return self.rate if 1e-3 < self.rate < 1e6 else None


class RawVideo(io.RawIOBase):
    """A file of bare frames, each of which is made when it is read."""

    def __init__(
        self, count: int, size: tuple[int, int], pixels: str, frame: Callable[[int], bytes]
    ) -> None:
        shape = "x".join(map(str, size))
        self.options = {"video_size": shape, "pixel_format": pixels, "framerate": str(RAW_FPS)}
        self._frame, self._position = lru_cache(1)(frame), 0
        self._frame_bytes = len(self._frame(0))
        self._size = count * self._frame_bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if self._position >= self._size:
            return b""
        index, start = divmod(self._position, self._frame_bytes)
        data = self._frame(index)[start : start + size]
        self._position += len(data)
        return data


def raw_video(path: Path, stack: ExitStack) -> RawVideo | None:
    """None for a file that FFmpeg reads by itself."""
    if path.is_dir():
        files = by_frame(numbered_images(path))

        def image(index: int) -> NDArray[Any]:
            with _decoding(files[index]), _opened(files[index]) as opened:
                return _pixels(opened)

        return _of_images(len(files), image, lambda index: str(files[index]))
    file = stack.enter_context(path.open("rb"))
    if file.peek(4).startswith(_TIFF_STARTS):
        return _of_tiff(path, stack)
    header = Norpix.of(path)
    if header and not header.compression and (header.form, header.bits) in _NORPIX_PIXELS:
        return _of_norpix(path, file, header)
    return None


def _of_tiff(path: Path, stack: ExitStack) -> RawVideo | None:
    with _decoding(path):
        count = (pages := stack.enter_context(_opened(path))).n_frames

    def page(index: int) -> NDArray[Any]:
        with _decoding(name(index)):
            pages.seek(index)
            return _pixels(pages)

    def name(index: int) -> str:
        return f"{path}, page {index + 1}"

    return _of_images(count, page, name) if count > 1 else None


def _of_images(
    count: int, image: Callable[[int], NDArray[Any]], name: Callable[[int], str]
) -> RawVideo:
    first = image(0)
    height, width, channels = first.shape

    def frame(index: int) -> bytes:
        if ((pixels := image(index)).shape, pixels.dtype) != (first.shape, first.dtype):
            raise InputError(f"{name(index)}: differs from the first image in its size or colours.")
        return pixels.tobytes()

    return RawVideo(count, (width, height), _PIXELS[channels, first.itemsize], frame)


def _of_norpix(path: Path, file: BinaryIO, header: Norpix) -> RawVideo:
    start, width, height = 8192 if header.version >= 5 else 1024, header.width, header.height
    row = width * header.bits // 8
    if not 0 < row * height <= header.image_bytes <= min(header.spacing, file.seek(0, 2) - start):
        raise InputError(f"{path}: its header is damaged, or it holds no frame.")
    present = (file.seek(0, 2) - start - header.image_bytes) // header.spacing + 1

    def frame(index: int) -> bytes:
        file.seek(start + index * header.spacing)
        rows = np.frombuffer(file.read(header.image_bytes // height * height), np.uint8)
        return rows.reshape(height, -1)[:, :row].tobytes()

    pixels = _NORPIX_PIXELS[header.form, header.bits]
    return RawVideo(min(header.frames or present, present), (width, height), pixels, frame)


def _opened(path: Path) -> Any:
    from PIL import Image

    return Image.open(path, formats=["BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP"])


@contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow has no class of its own for them
        raise InputError(f"{name}: cannot be read as an image ({error}).") from error


def _pixels(image: Any) -> NDArray[Any]:
    """As height × width × channels, the right way up."""
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if not np.array_equal(values, deep := values.astype("<u2")):
            raise ValueError("save it with whole numbers of up to 16 bits")
        return deep[..., None]
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.atleast_3d(image.convert(mode))
