"""The feature file: an `.npz` that opens with plain `numpy.load`."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from actdet.arrays import Floats
from actdet.errors import InputError
from actdet.features.recipe import Recipe
from actdet.files import replacing, unreadable
from actdet.timeline import Span

if TYPE_CHECKING:
    from actdet.video import Video

FORMAT_VERSION = 1
MAX_BYTES = 16 << 30


@dataclass(frozen=True)
class Origin:
    """The video that features were made from."""

    path: str
    fingerprint: str
    duration: float
    lost: list[Span]

    @classmethod
    def of(cls, video: "Video", fingerprint: str) -> "Origin":
        """`video` has been read to its end."""
        lost = [(round(start, 3), round(end, 3)) for start, end in video.lost]
        return cls(str(video.path.resolve()), fingerprint, round(video.duration, 6), lost)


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
    meta = json.dumps({"format_version": FORMAT_VERSION, **asdict(features.header)})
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
    if any(x.ndim != 2 or not len(x) or times.shape != (len(x), 2) for x in streams.values()):
        raise InputError(f"{path}: its arrays do not fit each other. Extract the video again.")
    if not all(np.isfinite(values).all() for values in (times, *streams.values())):
        raise InputError(f"{path}: holds values that are not finite. Extract the video again.")
    return Features(header, streams, times)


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
        raise InputError(f"{path}: was written by a newer actdet. Upgrade actdet to read it.")
    source = meta["source"] | {"lost": [tuple(span) for span in meta["source"]["lost"]]}
    return Header(Recipe(**meta["recipe"]), Origin(**source), meta["device"], meta["precision"])
