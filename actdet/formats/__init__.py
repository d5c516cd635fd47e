"""Timeline files, told apart by extension. A new format is a file and a line in `FORMATS`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from actdet.errors import UsageError
from actdet.files import PathLike, read_text, write_text
from actdet.formats import activitynet, sheet
from actdet.timeline import Timeline

STANDARD_OUTPUT = Path("-")


@dataclass(frozen=True)
class Format:
    parse: Callable[[str, Path], Timeline]  # the path is for error messages
    render: Callable[[Timeline], str]


FORMATS = {
    ".json": Format(activitynet.parse, activitynet.render),
    ".csv": Format(sheet.parse, sheet.render),
}


def format_of(path: Path) -> Format:
    suffix = ".csv" if path == STANDARD_OUTPUT else path.suffix.lower()
    if suffix not in FORMATS:
        raise UsageError(f"{path}: a timeline's name must end in {' or '.join(FORMATS)}.")
    return FORMATS[suffix]


def read(path: PathLike) -> Timeline:
    """Reads labels or predictions."""
    path = Path(path)
    return format_of(path).parse(read_text(path), path)


def write(timeline: Timeline, path: PathLike) -> None:
    """Writes the format that the extension names, or CSV to standard output for `-`."""
    path = Path(path)
    text = format_of(path).render(timeline)
    if path == STANDARD_OUTPUT:
        sys.stdout.write(text)
    else:
        write_text(path, text)


def as_timeline(source: Timeline | PathLike) -> Timeline:
    return source if isinstance(source, Timeline) else read(source)
