"""The feature file: an `.npz` that opens with plain `numpy.load`."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from actdet.arrays import Floats
from actdet.errors import InputError
from actdet.features.recipe import Recipe
from actdet.files import PathLike, replacing, unreadable
from actdet.timeline import Span

if TYPE_CHECKING:
    from actdet.video import Video

FORMAT_VERSION = 1
MAX_BYTES = 16 << 30
MAX_VALUE = 1e12  # a detector's sums of squares must stay within float32


class NewerFormatError(InputError):
    pass


@dataclass(frozen=True)
class Origin:
    """The video that features were made from. Files of 0.3.0 and earlier hold the first four."""

    path: str
    fingerprint: str
    duration: float
    lost: list[Span]
    fps: float | None = None  # if the user stated it
    assumed_fps: float | None = None  # if nobody did, nor the video
    reader: int = 0  # the revision of the code that read the video
    checksum: str | None = None  # of all its bytes, where the fingerprint takes samples
    modified_ns: int | None = None  # its file's time, when that checksum was last found to hold

    @classmethod
    def of(cls, video: "Video", fingerprint: str) -> "Origin":
        """`video` has been read to its end."""
        lost = [(round(start, 3), round(end, 3)) for start, end in video.lost]
        path, duration = str(video.path.resolve()), round(video.duration, 6)
        assumed = None if video.stated_fps or video.timebase.file_fps else video.frame_rate
        return cls(path, fingerprint, duration, lost, video.stated_fps, assumed, video.REVISION)


@dataclass(frozen=True)
class Header:
    recipe: Recipe
    source: Origin
    device: str
    precision: str


@dataclass(frozen=True)
class Features:
    header: Header
    streams: dict[str, Floats]  # steps × width
    times: Floats  # steps × (start, end)

    @property
    def rgb(self) -> Floats:
        return self.streams["rgb"]

    @property
    def joined(self) -> Floats:
        """All streams, side by side."""
        first, *others = self.streams.values()
        return np.hstack([first, *others]) if others else first

    def of_streams(self, names: Sequence[str]) -> "Features":
        return replace(self, streams={name: self.streams[name] for name in names})

    @property
    def edges(self) -> Floats:
        """Times that give each instant to one step, also where windows overlap or leave gaps."""
        between = (self.times[:-1, 1] + self.times[1:, 0]) / 2
        return np.concatenate([[0.0], between, [self.header.source.duration]])


def save(path: Path, features: Features, is_new: bool = False) -> None:
    header = asdict(features.header)
    # Apart from `source`, so that earlier releases can still read the file.
    header["decoding"] = {
        field.name: header["source"].pop(field.name) for field in fields(Origin)[4:]
    }
    meta = json.dumps({"format_version": FORMAT_VERSION, **header})
    arrays: dict[str, Any] = {**features.streams, "times": features.times, "meta": meta}
    with replacing(path, is_new) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def load_header(path: Path) -> Header:
    with _opened(path) as archive:
        return _header(path, archive)


def load(path: Path) -> Features:
    with _opened(path) as archive:
        header = _header(path, archive)
        streams = {
            name: np.asarray(archive[name], np.float32) for name in header.recipe.stream_names
        }
        times = archive["times"].astype(np.float64)
    if any(x.ndim != 2 or not x.size or times.shape != (len(x), 2) for x in streams.values()):
        raise InputError(f"{path}: its arrays do not fit each other. Extract the video again.")
    check_values(path, [times, *streams.values()])
    return Features(header, streams, times)


def check_values(path: PathLike, arrays: Iterable[Floats]) -> None:
    if not all(-MAX_VALUE < values.min() <= values.max() < MAX_VALUE for values in arrays):
        raise InputError(
            f"{path}: holds values that are not finite, or beyond ±{MAX_VALUE:g}. Extract the "
            "video again."
        )


def is_damaged(path: Path) -> bool:
    """Whether a file without a readable header was once a feature file, and not someone else's."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(2) not in (b"PK", b"\0\0", b""):
            return False
        with suppress(zipfile.BadZipFile):
            return {"meta.npy", "times.npy"} <= set(zipfile.ZipFile(file).namelist())
        return True
    return False


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if archive.zip and sum(entry.file_size for entry in archive.zip.infolist()) > MAX_BYTES:
                raise InputError(f"{path}: unpacks to over the limit of 16 GiB.")
            yield archive
    except OSError as error:
        raise unreadable(path, error) from error
    except MemoryError as error:
        raise InputError(f"{path}: states arrays that are too large for the memory.") from error
    except (
        RecursionError,
        NotImplementedError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path}: is damaged, or is not an actdet feature file. Make one with `actdet extract`."
        ) from error


def _header(path: Path, archive: Any) -> Header:
    meta = json.loads(str(archive["meta"]))
    if meta["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(f"{path}: was written by a newer actdet. Upgrade actdet to read it.")
    lost = [(start, end) for start, end in meta["source"]["lost"]]
    source = Origin(**meta["source"] | {"lost": lost} | meta.get("decoding", {}))
    recipe = Recipe(**meta["recipe"])
    texts = source.path, source.fingerprint, recipe.weights, recipe.backbone, recipe.streams
    sizes = source.duration, recipe.rate, recipe.window, recipe.stride, source.fps or 1
    if not (
        all(isinstance(text, str) for text in (*texts, recipe.view))
        and all(0 < size < math.inf for size in sizes)
        and all(0 <= start <= end < math.inf for start, end in lost)
        and source.reader >= 0
    ):
        raise ValueError("a value is out of range")
    return Header(recipe, source, meta["device"], meta["precision"])
