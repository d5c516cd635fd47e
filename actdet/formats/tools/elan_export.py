"""ELAN's tab-delimited export, with a row per annotation or a column per tier.

The first kind has no header. Its columns are the tier, the participant (optional), the begin, the
end, the duration (optional) and the annotation. Each time appears once for each exported unit.
"""

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from actdet.errors import InputError
from actdet.formats import fields, merging
from actdet.formats.format import TEXT_TABLES, Document, Format
from actdet.formats.reading import Reading
from actdet.formats.table import Table
from actdet.formats.tools import elan
from actdet.formats.tools.elan import Annotation
from actdet.support.text import tidy
from actdet.timeline import Segment, Timeline

# In the order of their columns.
_UNITS = {"hh:mm:ss.ms": r"\d+:\d\d:\d\d[.,]\d+", "ss.msec": r"\d+[.,]\d+", "msec": r"\d+"}
_MEDIA = re.compile(r"#(.+?) -- offset: (-?\d+)")
_TIME_TITLE = re.compile(r"(Begin Time|End Time|Duration) - ")


@dataclass(frozen=True)
class Columns:
    begin: int
    end: int
    unit: str
    value: int = 0  # of the annotation
    tiers: dict[int, str] | None = None  # by column, if each tier has its own


def _columns_of(text: str) -> Columns | None:
    """Where the export's columns are, or None if the text is no such export."""
    rows = [cells for _, cells in _rows(text)]
    if not rows:
        return None
    header = rows[0]
    tiers = {i: title for i, title in enumerate(header) if title and not _TIME_TITLE.match(title)}
    tiers = {i: title for i, title in tiers.items() if title not in ("File", "File Path")}
    for unit in _UNITS:
        titles = f"Begin Time - {unit}", f"End Time - {unit}"
        if set(titles) <= set(header):
            return Columns(header.index(titles[0]), header.index(titles[1]), unit, tiers=tiers)
    for unit in _UNITS:
        timed = [i for i in range(1, len(header)) if _mostly(rows, i, _UNITS[unit])]
        for begin, end in itertools.pairwise(timed):
            after = 2 * end - begin
            has_duration = after in timed and _adds_up(rows, begin, end, unit)
            value = after + (end - begin) * has_duration
            # `video label start end note` may be a plain sheet, and bare numbers THUMOS14's.
            is_clock = unit == "hh:mm:ss.ms"
            is_plain = _mostly(rows, 1, "") or (is_clock and (has_duration or begin == 1))
            is_plain = is_plain or (has_duration and not _mostly(rows, value, r"[\d.e-]+"))
            has_header = not re.fullmatch(_UNITS[unit], header[begin])
            if is_plain and not has_header and begin <= 3 and value < max(map(len, rows)):
                return Columns(begin, end, unit, value)
    return None


def recognise(document: Document) -> tuple[str, Columns] | None:
    columns = None if isinstance(document.table, Table) else _columns_of(document.text)
    return (document.text, columns) if columns else None


def parse(export: tuple[str, Columns], reading: Reading) -> Timeline:
    (text, columns), path = export, reading.path
    linked = list(filter(None, (_MEDIA.match(line.lstrip('"')) for line in text.splitlines())))
    if linked and int(linked[0][2]):
        raise InputError(
            f"{path}: its video has an offset, and the export does not say whether its times "
            "include that. Read the .eaf file."
        )
    by_file: dict[str, list[Annotation]] = defaultdict(list)
    with fields.Faults() as faults:
        for number, cells in list(_rows(text))[columns.tiers is not None :]:
            with faults.at(place := f"{path}: line {number}", "a row of ELAN's export"):
                times = (_time(cells[i], columns.unit) for i in (columns.begin, columns.end))
                span = fields.span(list(times))
                # An export of several files ends each row with the name or the path of its file.
                file = cells[-1] if cells[-1].lower().endswith(".eaf") else ""
                if columns.tiers is None:
                    value = tidy("".join(cells[columns.value : columns.value + 1]))
                    subject = fields.optional_name(cells[1]) if columns.begin > 1 else None
                    segment = Segment(value, *span, subject=subject, place=place)
                    by_file[file].append(Annotation(fields.name(cells[0], "tier"), segment))
                for index, tier in (columns.tiers or {}).items():
                    if value := tidy("".join(cells[index : index + 1])):
                        by_file[file].append(Annotation(tier, Segment(value, *span, place=place)))
    present = {a.tier for annotations in by_file.values() for a in annotations}
    tiers = reading.chosen_tiers(sorted(present | set((columns.tiers or {}).values())))
    parts = []
    for file, annotations in by_file.items():
        addresses = [linked[0][1]] if linked and not file else []
        name, video = elan.video_of(addresses, path, file)
        chosen = [annotation for annotation in annotations if annotation.tier in tiers]
        parts += elan.parts_of(chosen, name, video, reading)
    return merging.timeline_of(parts, reading, may_choose=True)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if "\t" in line.strip() and not line.lstrip('"').startswith("#"):
            # One line at a time, so that a quote in an annotation cannot swallow the next.
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter="\t"))
            yield number, [cell.strip() for cell in cells]


def _mostly(rows: list[list[str]], column: int, pattern: str) -> bool:
    fitting = sum(column < len(row) and bool(re.fullmatch(pattern, row[column])) for row in rows)
    return 2 * fitting >= len(rows)


def _adds_up(rows: list[list[str]], begin: int, end: int, unit: str) -> bool:
    """Whether the column after the end holds the duration."""
    fitting = 0
    for row in rows:
        cells = row[begin :: end - begin][:3]
        if len(cells) == 3 and all(re.fullmatch(_UNITS[unit], cell) for cell in cells):
            first, last, length = (_time(cell, unit) for cell in cells)
            fitting += abs(last - first - length) < 0.002
    return 2 * fitting >= len(rows)


def _time(cell: str, unit: str) -> float:
    return fields.number(cell) / 1000 if unit == "msec" else fields.seconds(cell, "a time")


FORMAT = Format("ELAN export", TEXT_TABLES, recognise, parse)
