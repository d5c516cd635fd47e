"""Reads a recording's start, and a container's crop and edits, from the header.

PyAV exposes only the first. PyAV 19 has the crop, but it does not support Python 3.11.
"""

import itertools
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

import av

from actdet.errors import InputError
from actdet.video.opening import open_video

Margins = tuple[int, int, int, int]  # the pixels to cut off the top, bottom, left and right
Element = tuple[bytes, int, int]  # its id, and the start and end of its content in the file
Children = Callable[[BinaryIO, int, int], Iterator[Element]]

NO_MARGINS: Margins = (0, 0, 0, 0)
MOST_CHILDREN = 1000  # only so many children are searched, as headers come early

_SAMPLE_ENTRY_BYTES = 78  # before a visual sample entry's own boxes (ISO 14496-12)
_SEGMENT, _TRACKS, _TRACK, _VIDEO = b"\x18\x53\x80\x67", b"\x16\x54\xae\x6b", b"\xae", b"\xe0"
_PIXEL_CROPS = b"\x54\xbb", b"\x54\xaa", b"\x54\xcc", b"\x54\xdd"


def stated_start(path: Path) -> datetime | None:
    """When an Apple camera began to record, in the time zone where it was.

    The usual `creation_time` is of no use. Android writes the end there, an editor the time of the
    export, and many cameras their local time as if it were UTC.
    """
    with suppress(InputError, KeyError, ValueError), ExitStack() as stack:
        tags = open_video(path, stack)[0].metadata
        start = datetime.fromisoformat(tags["com.apple.quicktime.creationdate"])
        # Tools for photo libraries fill this tag in other cameras' files from `creation_time`.
        if tags["com.apple.quicktime.make"] == "Apple" and start.tzinfo:
            return start
    return None


def crop_margins(path: Path, stream: av.VideoStream) -> Margins:
    """The crop that the container states. The decoder applies any crop in the codec's own data."""
    formats = stream.container.format.name.split(",")
    if "mov" in formats or "matroska" in formats:
        read = _clean_aperture if "mov" in formats else _pixel_crop
        # A header that lacks one of the parts states no crop.
        with path.open("rb") as file, suppress(LookupError, struct.error, ZeroDivisionError):
            return read(file, (b"", 0, file.seek(0, 2)), stream.index)
    return NO_MARGINS


def browser_format(path: Path, stream: av.VideoStream) -> str | None:
    """`mp4` or `webm`, or None for any container that some browser does not play as FFmpeg does."""
    formats = stream.container.format.name.split(",")
    if not ("webm" in formats or "mp4" in formats):
        return None
    with path.open("rb") as file:
        if "webm" in formats:
            return "webm" if b"webm" in file.read(64) else None
        # Browsers follow only the first cut of an edit list.
        return "mp4" if _cuts(file, stream.index) <= 1 else None


def _cuts(file: BinaryIO, track: int) -> int:
    """The entries of the track's edit list that show a part of it. Others only delay it."""
    with suppress(LookupError, struct.error):
        trak = _find(file, _boxes, (b"", 0, file.seek(0, 2)), b"moov", b"trak")[track]
        file.seek(_find(file, _boxes, trak, b"edts", b"elst")[0][1])
        version, count = struct.unpack(">B3xI", file.read(8))
        entry = struct.Struct(">Qq4x" if version else ">Ii4x")
        entries = entry.iter_unpack(file.read(entry.size * min(count, MOST_CHILDREN)))
        return sum(start >= 0 for _, start in entries)
    return 0


def _clean_aperture(file: BinaryIO, whole: Element, track: int) -> Margins:
    trak = _find(file, _boxes, whole, b"moov", b"trak")[track]
    _, start, end = _find(file, _boxes, trak, b"mdia", b"minf", b"stbl", b"stsd")[0]
    _, start, end = list(_boxes(file, start + 8, end))[0]  # noqa: RUF015
    clap = _find(file, _boxes, (b"", start + _SAMPLE_ENTRY_BYTES, end), b"clap")[0]
    file.seek(start + 24)
    width, height = struct.unpack(">HH", file.read(4))
    file.seek(clap[1])
    parts = struct.unpack(">4I4i", file.read(32))
    kept_width, kept_height, across, down = (parts[i] / parts[i + 1] for i in (0, 2, 4, 6))
    # The offsets are those of the aperture's centre from the picture's.
    spare_rows, spare_columns = (height - kept_height) / 2, (width - kept_width) / 2
    sides = spare_rows + down, spare_rows - down, spare_columns + across, spare_columns - across
    top, bottom, left, right = (max(int(side), 0) for side in sides)
    return top, bottom, left, right


def _pixel_crop(file: BinaryIO, whole: Element, track: int) -> Margins:
    entry = _find(file, _ebml_elements, whole, _SEGMENT, _TRACKS, _TRACK)[track]
    _, start, end = _find(file, _ebml_elements, entry, _VIDEO)[0]
    values = {name: file.read(min(b - a, 8)) for name, a, b in _ebml_elements(file, start, end)}
    top, bottom, left, right = (int.from_bytes(values.get(name, b"")) for name in _PIXEL_CROPS)
    return top, bottom, left, right


def _find(file: BinaryIO, children: Children, parent: Element, *path: bytes) -> list[Element]:
    """Descends into the first match of each id in `path`, and returns all matches of the last."""
    within = itertools.islice(children(file, *parent[1:]), MOST_CHILDREN)
    found = (element for element in within if element[0] == path[0])
    if len(path) == 1:
        return list(found)
    first = next(found, None)
    return _find(file, children, first, *path[1:]) if first else []


def _boxes(file: BinaryIO, start: int, end: int) -> Iterator[Element]:
    while start + 8 <= end:
        file.seek(start)
        size, name = struct.unpack(">I4s", file.read(8))
        if size == 1:
            [size] = struct.unpack(">Q", file.read(8))
        stop = min(start + size, end) if size >= 8 else end
        yield name, file.tell(), stop
        start = stop


def _ebml_elements(file: BinaryIO, start: int, end: int) -> Iterator[Element]:
    """When an element is yielded, the file is positioned at its content."""

    def variable_length() -> bytes:
        first = file.read(1)
        return first + file.read(8 - first[0].bit_length())

    while start < end:
        file.seek(start)
        name, size = variable_length(), variable_length()
        start = min(file.tell() + (int.from_bytes(size) & ((1 << 7 * len(size)) - 1)), end)
        yield name, file.tell(), start
