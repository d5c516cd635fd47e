"""The videos that a call names, which in Python may also be arrays of features or of frames."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from actdet.api.options import VideoGroup
from actdet.errors import Failures, InputError, UsageError
from actdet.features import npy
from actdet.features.given import Given, in_regions, resolve
from actdet.inputs import NPY_SUFFIX, Array, Inputs, as_paths
from actdet.sources import Source
from actdet.support.files import fingerprint
from actdet.support.text import tidy

SINGLE_ARRAY_ID = "video"


def paths_in(inputs: Inputs) -> list[Path]:
    return [] if isinstance(inputs, Array | Mapping) else as_paths(inputs)


@contextmanager
def open_inputs(
    inputs: Inputs, failures: Failures, timing: npy.ArrayTiming, reading: VideoGroup
) -> Iterator[Given]:
    """Arrays are saved in a temporary folder, so that they are read exactly as files are."""
    fps, regions = reading.fps, reading.regions
    if not isinstance(inputs, Array | Mapping):
        yield in_regions(resolve(inputs, reading.read_as, timing, failures), regions)
        return
    given = {SINGLE_ARRAY_ID: inputs} if isinstance(inputs, Array) else inputs
    arrays = {tidy(name): _as_numpy(array) for name, array in given.items()}
    if not arrays or "" in arrays or len(arrays) < len(given):
        raise UsageError("inputs: give one array or more, each with an id of its own.")
    if fps and not any(map(_is_frames, arrays.values())):
        raise UsageError("fps: is for frames, T × H × W × 3. For features, pass rate and stride.")
    with TemporaryDirectory(prefix="actdet-") as temporary:

        def save(numbered: tuple[int, str]) -> tuple[Source, dict[str, Path]]:
            stem, name = Path(temporary, str(numbered[0])), numbered[1]
            if _is_frames(arrays[name]):
                return _saved_frames(name, arrays[name], fps, stem.with_suffix(".nut")), {}
            path = stem.with_suffix(NPY_SUFFIX)
            return _saved_features(name, arrays[name], timing, path), {npy.JOINED: path}

        saved = dict(failures.each(save, enumerate(arrays)))
        opened = npy.as_feature_files({x: saved[x] for x in saved if saved[x]}, timing, failures)
        features = {file.header.source: [file] for file in opened}
        yield in_regions({source: features.get(source, []) for source in saved}, regions)


def _as_numpy(array: Array) -> NDArray[Any]:
    torch = sys.modules.get("torch")  # without it, there can be no tensor
    if torch and isinstance(array, torch.Tensor):
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    return np.asarray(array)


def _is_frames(array: NDArray[Any]) -> bool:
    """Some published features have the shape steps × 1 × 1 × width."""
    return array.ndim >= 4 and array.size != array.shape[0] * array.shape[-1]


def _saved_features(name: str, array: NDArray[Any], timing: npy.ArrayTiming, path: Path) -> Source:
    if timing.rate is None or timing.stride is None:
        raise UsageError(
            f"The array {name!r} is taken for features, steps × width. Pass the frame rate and the "
            "frames from one row to the next, such as rate=25, stride=16."
        )
    npy.check_array(array, f"The array {name!r}")
    # With the fingerprint of the same .npy file, a detector knows an array that it was trained on.
    np.save(path, array)
    return Source(name, fingerprint=fingerprint(path), is_array=True)


def _saved_frames(name: str, frames: NDArray[Any], fps: float | None, path: Path) -> Source:
    if frames.shape[3:] != (3,) or frames.dtype != np.uint8 or not frames.size:
        shape = " × ".join(map(str, frames.shape))
        raise InputError(
            f"The array {name!r}: is {shape}, {frames.dtype}. Give RGB frames as "
            "T × H × W × 3, uint8, or features as steps × width."
        )
    if fps is None:
        raise UsageError(f"The array {name!r} holds frames. Pass their rate, such as fps=25.")
    rate = Fraction(fps).limit_denominator(1001)
    # Uncompressed RGB is lossless, and much quicker to write and read than any codec.
    with path.open("wb") as file, av.open(file, "w", format="nut") as container:
        stream = container.add_stream("rawvideo", rate)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = frames.shape[1], frames.shape[2], "rgb24"
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Source(name, file=path, is_array=True)
