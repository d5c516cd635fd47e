"""The feature file: an `.npz` that opens with plain `numpy.load`."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from actdet.errors import Failures, InputError
from actdet.features.recipe import ACTOR, POSITION, Recipe
from actdet.inputs import note_assumed_rate, note_other_streams
from actdet.sources import Source, View
from actdet.support.arrays import Flags, Floats, LazyRows, Rows
from actdet.support.files import PathLike, from_portable, portable_path, replacing, unreadable
from actdet.support.spool import SpooledRows
from actdet.support.text import file_name, listed, listed_spans
from actdet.timeline import ReadAs, Region, Span, VideoTimeline

FORMAT_VERSION = 2
MAX_BYTES = 16 << 30
STEPS_AT_ONCE = 1024
LAZY_FROM_BYTES = 32 << 20  # a larger stream stays on the disk
MAX_VALUE = 1e12  # a detector's sums of squares must stay within float32


class NewerFormatError(InputError):
    pass


@dataclass(frozen=True)
class Decoding:
    """What reading a whole video has shown. Files up to 0.3.0 hold only the first two fields."""

    duration: float
    lost: list[Span] = field(default_factory=list)
    assumed_fps: float | None = None  # if neither the user nor the video stated one
    reader: int = 0  # the revision of the code that read the video
    checksum: str | None = None  # of all its bytes, where the fingerprint takes samples
    modified_ns: int | None = None  # the video's modification time when the checksum last matched
    frame_s: float | None = None  # the usual length of a frame. Files with `movement` state it
    other_streams: list[int] = field(default_factory=list)  # that were not read

    def report(self, source: Source, failures: Failures) -> None:
        """Says what was assumed about the video, and what was lost of it."""
        if self.assumed_fps:
            note_assumed_rate(str(source), self.assumed_fps)
        note_other_streams(str(source), self.other_streams)
        if self.lost:
            spans = listed_spans(self.lost)
            failures.report(f"{source}: is damaged or cut short at {spans}. The rest was read.")


@dataclass(frozen=True)
class Header:
    recipe: Recipe
    source: Source  # with the one region that the features show, if any
    decoding: Decoding
    device: str = "unknown"
    precision: str = "unknown"
    start: float = 0  # for a window of live video: the time of its first step

    @property
    def view(self) -> View:
        return self.source.views[0]

    def identified(self, found: VideoTimeline) -> VideoTimeline:
        return identified(found, self.source, self.decoding)


def identified(found: VideoTimeline, source: Source, decoding: Decoding) -> VideoTimeline:
    """What was found in a video, with what is known of that video."""
    found = replace(
        found, duration=decoding.duration, lost=decoding.lost, **source.read_as._asdict()
    )
    # An array in memory is known by its id alone.
    return replace(found, path=source.path, fingerprint=source.path and source.content)


@dataclass(frozen=True)
class Features:
    """Named streams. Each has its own width, and one or more rows for each step."""

    header: Header
    streams: Mapping[str, Rows]  # rows × width
    times: Floats  # steps × (start, end)
    skipped: Flags | None = None  # for each step, whether it repeats the one before, if recorded
    movement: Floats | None = None  # steps × 2, from the change detector, if recorded

    @property
    def arrays(self) -> dict[str, Floats]:
        """The streams, read into memory."""
        return {name: np.asarray(rows) for name, rows in self.streams.items()}

    @property
    def rgb(self) -> Floats:
        return np.asarray(self.streams["rgb"])

    @property
    def joined(self) -> Rows:
        """All streams, side by side. They must have as many rows."""
        streams = self.streams.values()

        def read(first: int, stop: int) -> Floats:
            return np.hstack([rows[first:stop] for rows in streams])

        return LazyRows((len(self.times), sum(rows.shape[1] for rows in streams)), read)

    def select(self, reads: Sequence[str], rows_per_step: int | None = None) -> "Features":
        """What a detector reads: a stream for each entry, in which `a+b` joins two side by side.

        Each step is divided into `rows_per_step` new ones, by default as in the finest stream. The
        rows of coarser streams are repeated, and those of finer ones are averaged.
        """
        names = streams_in(reads)
        self.check_has(names)
        per_step = {name: self.finest({name}) for name in names}
        parts = rows_per_step or self.finest(names)
        times = self.times if parts == 1 else self._subdivided(parts)

        def aligned(name: str, steps: slice) -> Floats:
            rows = self.streams[name][steps.start * per_step[name] : steps.stop * per_step[name]]
            common = math.lcm(parts, per_step[name])
            if common > per_step[name]:
                rows = rows.repeat(common // per_step[name], axis=0)
            if common > parts:
                rows = rows.reshape(-1, common // parts, rows.shape[1]).mean(1, np.float32)
            return rows

        def joined(members: list[str]) -> LazyRows:
            width = sum(self.streams[name].shape[1] for name in members)

            def read(first: int, stop: int) -> Floats:
                offset, last = first // parts, -(-stop // parts)
                rows = np.empty(((last - offset) * parts, width), np.float32)
                for start in range(offset, last, STEPS_AT_ONCE):
                    steps = slice(start, min(start + STEPS_AT_ONCE, last))
                    target = rows[parts * (start - offset) : parts * (steps.stop - offset)]
                    np.concatenate([aligned(name, steps) for name in members], axis=1, out=target)
                return rows[first - parts * offset : stop - parts * offset]

            return LazyRows((len(times), width), read)

        streams = {entry: joined(entry.split("+")) for entry in reads}
        return Features(self.header, streams, times, movement=self.movement if parts == 1 else None)

    def check_has(self, names: Set[str]) -> None:
        if missing := names - self.streams.keys():
            is_old = all(name.endswith((ACTOR, POSITION)) for name in missing)
            advice = " Name the video instead." if is_old else ""
            raise InputError(
                f"{self.header.source}: its features have no stream {listed(missing)}, only "
                f"{listed(self.streams)}.{advice}"
            )

    def finest(self, names: Set[str]) -> int:
        """The fewest rows for each step that keep all the rows of these streams apart."""
        return math.lcm(*(len(self.streams[name]) // len(self.times) for name in names))

    def _subdivided(self, parts: int) -> Floats:
        """The times of equal parts of the steps. Those after the video's end are left out."""
        edges, steps, duration = self.edges, len(self.times), self.header.decoding.duration
        edges[-1] = max(self.header.recipe.sampling.times(steps)[-1, 1], duration)  # uncut
        fine = np.interp(np.arange(steps * parts + 1) / parts, np.arange(steps + 1), edges)
        return np.column_stack([fine[:-1], fine[1:]])[fine[:-1] < duration - 1e-6].clip(0, duration)

    @property
    def edges(self) -> Floats:
        """The step boundaries, which tile the video even if windows overlap or leave gaps."""
        between = (self.times[:-1, 1] + self.times[1:, 0]) / 2
        return np.concatenate([[0.0], between, [self.header.decoding.duration]])


@dataclass(frozen=True)
class NewFeatures:
    """Features that are to be written. They may be too large for the memory."""

    header: Header
    streams: Mapping[str, Rows | SpooledRows]
    times: Floats
    skipped: Flags | None
    movement: Floats | SpooledRows | None


@dataclass(frozen=True)
class FeatureFile:
    """Features on disk, of which only the header has been read."""

    path: Path
    header: Header
    stream_names: Sequence[str]
    load: Callable[[Set[str]], Features]  # takes the streams to read

    @classmethod
    def open(cls, path: Path, name: str | None = None) -> Self:
        """`name` is the file's id, if that is more than its stem."""
        with _opened(path) as archive:
            return cls(path, *_header(path, archive, name), partial(load, path))


def tags(recipe: Recipe, view: View) -> tuple[str, str]:
    """What follows the id in a file's name, and the longer form that also names the weights."""
    crop = f"@{file_name(str(view))}" if view else ""
    with_weights = "-".join(filter(None, [recipe.tag, recipe.as_json()["weights"][:8]]))
    return f"{crop}.{recipe.tag}" if recipe.tag else crop, f"{crop}.{with_weights}"


def streams_in(reads: Iterable[str]) -> frozenset[str]:
    return frozenset(name for entry in reads for name in entry.split("+"))


def save(path: Path, features: Features | NewFeatures, is_new: bool = False) -> None:
    header, source = features.header, features.header.source
    meta = {
        "format_version": FORMAT_VERSION,
        "streams": [*features.streams],
        "recipe": header.recipe.as_json(),
        "source": {
            "path": portable_path(source.path or source.id, path.resolve().parent),
            "fingerprint": source.content,
            **source.read_as._asdict(),
            "region": header.view and header.view.as_json(),
            **asdict(header.decoding),
        },
        "device": header.device,
        "precision": header.precision,
    }
    arrays: dict[str, Any] = {**features.streams, "times": features.times, "meta": json.dumps(meta)}
    recorded = {"skipped": features.skipped, "movement": features.movement}
    arrays |= {name: values for name, values in recorded.items() if values is not None}
    with replacing(path, is_new) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                if isinstance(values, SpooledRows):
                    values.write_npy(entry)
                else:
                    np.save(entry, values)


def load(path: Path, needed: Set[str] | None = None) -> Features:
    """By default, it reads all streams."""
    with _opened(path) as archive:
        header, names = _header(path, archive)
        names = [name for name in names if needed is None or name in needed]
        streams = {name: _stream(path, archive, name) for name in names}
        times = archive["times"].astype(np.float64)
        skipped = archive["skipped"].astype(bool) if "skipped" in archive else None
        movement = (
            _as_floats(archive["movement"]).reshape(len(times), 2)
            if "movement" in archive
            else None
        )
    steps = len(times) if times.ndim == 2 and times.shape[1] == 2 else 0
    if not steps or any(
        len(x.shape) != 2 or 0 in x.shape or len(x) % steps for x in streams.values()
    ):
        raise InputError(f"{path}: its arrays do not fit each other. Extract the video again.")
    check_values(path, [times, *(x for x in streams.values() if isinstance(x, np.ndarray))])
    return Features(header, streams, times, skipped, movement)


def _stream(path: Path, archive: Any, name: str) -> Rows:
    """A large one is checked now, and read again in parts when it is used."""
    info = archive.zip.getinfo(f"{name}.npy")
    if info.file_size < LAZY_FROM_BYTES or info.compress_type != zipfile.ZIP_STORED:
        return _as_floats(archive[name])
    with archive.zip.open(info) as entry:
        np.lib.format.read_magic(entry)
        shape, is_transposed, dtype = np.lib.format.read_array_header_1_0(entry)
        row_bytes = shape[-1] * dtype.itemsize
        if is_transposed or entry.tell() + shape[0] * row_bytes != info.file_size:
            return _as_floats(archive[name])
        while block := entry.read(STEPS_AT_ONCE * row_bytes):  # at its end, this checks the CRC
            check_values(path, [_as_floats(np.frombuffer(block, dtype))])
    start, opened = archive.zip.fp.tell() - shape[0] * row_bytes, os.fstat(archive.zip.fp.fileno())

    def read(first: int, stop: int) -> Floats:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_mtime_ns != opened.st_mtime_ns:
                raise InputError(f"{path}: was replaced while it was read. Run the command again.")
            rows = np.fromfile(
                file, dtype, (stop - first) * shape[1], "", start + first * row_bytes
            )
        return _as_floats(rows.reshape(-1, shape[1]))

    return LazyRows(shape, read)


def verify(path: Path, needed: Set[str]) -> None:
    """Raises `InputError` if the file is damaged. Only the `needed` streams are held in memory."""
    checked = {f"{name}.npy" for name in load(path, needed).streams}
    with _opened(path) as archive:
        for name in set(archive.zip.namelist()) - checked:
            with archive.zip.open(name) as entry:
                while entry.read(1 << 20):  # at its end, this checks the CRC
                    pass


def _as_floats(rows: Any) -> Floats:
    return rows if rows.dtype == np.float16 else np.asarray(rows, np.float32)


def check_values(path: PathLike, arrays: Iterable[Floats]) -> None:
    if not all(map(_is_in_range, arrays)):
        raise InputError(
            f"{path}: holds values that are not finite, or beyond ±{MAX_VALUE:g}. Extract the "
            "video again."
        )


def _is_in_range(values: Floats) -> bool:
    if values.dtype == np.float16:
        # numpy is slow in float16. By their bits, infinities and NaNs are the largest of each sign.
        return values.view(np.int16).max() < 0x7C00 and values.view(np.uint16).max() < 0xFC00
    return -MAX_VALUE < float(values.min()) <= float(values.max()) < MAX_VALUE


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
            f"{path}: is damaged, or is not an actdet feature file. Make one with "
            "`actdet extract`, or save another extractor's array of steps × width as a .npy file."
        ) from error


def _header(path: Path, archive: Any, name: str | None = None) -> tuple[Header, list[str]]:
    """Also returns the names of the streams."""
    meta = json.loads(str(archive["meta"]))
    if meta["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(f"{path}: was written by a newer actdet. Upgrade actdet to read it.")
    about = meta["source"] | meta.get("decoding", {})  # format 1 has it in these two parts
    video, content = about.pop("path"), about.pop("fingerprint")
    read_as = ReadAs(*(about.pop(key, None) for key in ReadAs._fields))
    view = Region.from_json(region) if (region := about.pop("region", None)) else None
    decoding = Decoding(**about | {"lost": [(start, end) for start, end in about["lost"]]})
    recipe = Recipe.from_json(meta["recipe"])
    timing = recipe.sampling.rate, recipe.sampling.window, recipe.sampling.stride
    if not (
        isinstance(content, str)
        and all(
            0 < size < math.inf
            for size in (decoding.duration, *timing, read_as.fps or 1, decoding.frame_s or 1)
        )
        and all(0 <= start <= end < math.inf for start, end in decoding.lost)
        and decoding.reader >= 0
    ):
        raise ValueError("a value is out of range")
    name, (usual, with_weights) = name or path.stem, tags(recipe, view)
    name = name.removesuffix(with_weights if name.endswith(with_weights) else usual)
    video = from_portable(video, path.resolve().parent)
    source = Source(name, video, content, read_as, (view,) if view else ())
    names = list(dict.fromkeys([*recipe.by_stream, *meta.get("streams", [])]))
    return Header(recipe, source, decoding, meta["device"], meta["precision"]), names
