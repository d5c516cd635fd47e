"""Timeline files, told apart by extension. A new format is a file and a line in `FORMATS`."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from actdet.errors import InputError, UsageError
from actdet.files import PathLike, read_text, write_text
from actdet.formats import activitynet, charades, dense_json, fields, sheet, thumos, tsu
from actdet.formats.table import find_table
from actdet.timeline import Timeline, VideoTimeline

STANDARD_OUTPUT = Path("-")
# What THUMOS14 and MultiTHUMOS keep beside their labels.
_NOT_LABELS = {"detclasslist", "class_list", "readme"}


@dataclass(frozen=True)
class Format:
    parse: Callable[[str, Path, float | None], Timeline]  # text, its path, and frames a second
    render: Callable[[Timeline], str] | None = None


def _parse_json(text: str, path: Path, rate: float | None) -> Timeline:
    document = fields.json_document(text, path)
    if dense_json.fits(document):
        return dense_json.parse(document, path, rate)
    return _in_seconds(activitynet.parse(document, path), path, rate)


def _parse_csv(text: str, path: Path, rate: float | None) -> Timeline:
    table = find_table(text, path, [sheet.REQUIRED, charades.COLUMNS, tsu.COLUMNS])
    if table.has(sheet.REQUIRED):
        return _in_seconds(sheet.parse(table), path, rate)
    if table.has(charades.COLUMNS):
        return _in_seconds(charades.parse_labels(table), path, rate)
    return tsu.parse(table, rate)


def _parse_text(text: str, path: Path, rate: float | None) -> Timeline:
    is_submission = len(text.partition("\n")[0].split()) > len(charades.CLASSES)
    parse = charades.parse_submission if is_submission else thumos.parse
    return _in_seconds(parse(text, path), path, rate)


def _in_seconds(timeline: Timeline, path: Path, rate: float | None) -> Timeline:
    if rate is not None:
        raise UsageError(f"--label-rate: {path} counts seconds, and not frames.")
    return timeline


FORMATS = {
    ".json": Format(_parse_json, activitynet.render),
    ".csv": Format(_parse_csv, sheet.render),
    ".charades.txt": Format(_parse_text, charades.render_submission),
    ".txt": Format(_parse_text),
}


def renderer_of(path: Path) -> Callable[[Timeline], str]:
    writable = {ending: form.render for ending, form in FORMATS.items() if form.render}
    return writable[".csv" if path == STANDARD_OUTPUT else _ending(path, list(writable))]


def read(path: PathLike, *, label_rate: float | None = None) -> Timeline:
    """Reads labels or predictions, or a folder of label files.

    `label_rate` is the frames a second of labels that count frames.
    """
    path = Path(path)
    if label_rate is not None and not 0 < label_rate < math.inf:
        raise UsageError(f"--label-rate {label_rate}: give a number above 0.")
    if path.is_dir():
        return _read_folder(path, label_rate)
    return FORMATS[_ending(path, list(FORMATS))].parse(read_text(path), path, label_rate)


def write(timeline: Timeline, path: PathLike) -> None:
    """Writes the format that the extension names, or CSV to standard output for `-`."""
    path = Path(path)
    text = renderer_of(path)(timeline)
    if path == STANDARD_OUTPUT:
        sys.stdout.write(text)
    else:
        write_text(path, text)


def as_timeline(source: Timeline | PathLike, label_rate: float | None = None) -> Timeline:
    return source if isinstance(source, Timeline) else read(source, label_rate=label_rate)


def _ending(path: Path, endings: list[str]) -> str:
    for ending in endings:
        if path.name.lower().endswith(ending):
            return ending
    raise UsageError(f"{path}: a timeline's name must end in {', '.join(endings)}.")


def _read_folder(folder: Path, rate: float | None) -> Timeline:
    """THUMOS14 has a file per class, and TSU a file per video."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (".txt", ".csv")
        and path.stem.lower() not in _NOT_LABELS
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder}: this folder holds no .txt or .csv label files.")
    timeline = Timeline()
    for path in files:
        for name, part in read(path, label_rate=rate).videos.items():
            video = timeline.videos.setdefault(name, VideoTimeline(subset=part.subset))
            if part.subset != video.subset:
                raise InputError(f"{path}: {name} is in another subset in an earlier file.")
            video.segments += part.segments
            video.ambiguous += part.ambiguous
            video.duration = video.duration or part.duration
            if part.coded is not None:
                video.coded = [*(video.coded or []), *part.coded]
    return timeline
