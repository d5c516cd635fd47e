"""A timeline as a table: a row per segment, under a header that names the columns."""

import csv
import io
import itertools
import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from actdet.errors import UsageError
from actdet.formats import fields, marks, merging, workbook
from actdet.formats.format import TABLES, Format, Output, TableWith
from actdet.formats.reading import Reading
from actdet.formats.sheets import info_column
from actdet.formats.table import Cell, Layout, Number, Row, Table, column_names, named
from actdet.support.text import counted, listed, tidy
from actdet.timeline import CODED, COLUMNS, Segment, Span, Timeline, VideoTimeline, as_table

log = logging.getLogger(__name__)


REQUIRED, INTERVALS = COLUMNS[:4], COLUMNS[5:9]
NOTHING_FOUND = "(nothing found)"  # the label in the one row of a video without detections

_SECONDS = ("", "_s", "_sec", "_secs", "_second", "_seconds", "_mm_ss", "_hh_mm_ss", "_h_mm_ss")
_MILLISECONDS = ("_ms", "_msec", "_milliseconds")
_FRAMES = ("_frame", "_frames")
_STARTS, _ENDS = ("start", "onset", "begin", "from"), ("end", "stop", "offset", "finish", "to")
_DURATIONS = ("duration", "length")
_CODER: Layout = {"coder": [["coder"], ["observer"], ["annotator"], ["rater"]]}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\s*[a-z]+)?", re.IGNORECASE)
_DECIMALS = re.compile(r"\d([.,])\d+\D*$")
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")


def _times(words: Sequence[str], *units: Sequence[str]) -> list[list[str]]:
    """For each group of units, the usual titles and then those with `timestamp`."""
    usual = [form for word in words for form in (word, f"{word}_time", f"{word}time", f"t_{word}")]
    stamps = [form for word in words for form in (f"{word}_timestamp", f"timestamp_{word}")]
    return [
        [stem + unit for stem in stems for unit in group]
        for group in units
        for stems in (usual, stamps)
    ]


EXACT = named(*REQUIRED)
LAYOUT: Layout = {
    "video": [
        ["video"],
        [f"{a}{b}" for a in ("video", "file") for b in ("_id", "_name", "name", "_file", "_path")],
        ["file", "clip", "clip_name", "media", "media_file", "movie", "recording", "path"],
    ],
    "label": [
        ["label"],
        ["behavior", "behaviour", "action", "activity", "labels", "class_name", "action_label"],
        ["class", "event", "annotation", "code", "category", "tag"],
    ],
    # Frames come last, as they need a rate.
    "start_s": [["start_s"], *_times(_STARTS, _SECONDS, _MILLISECONDS, _FRAMES)],
    "end_s": [
        ["end_s"],
        *_times(_ENDS, _SECONDS, _MILLISECONDS),
        *_times(_DURATIONS, _SECONDS, _MILLISECONDS),
        *_times(_ENDS, _FRAMES),
        *_times(_DURATIONS, _FRAMES),
    ],
}


def parse(table: Table, reading: Reading) -> Timeline:
    optional = {**_CODER, **_group_column(table, reading.options.group)}
    table = replace(table, layout={**LAYOUT, **optional})
    others = _other_titles(table)
    by_coder: dict[tuple[str, str], VideoTimeline] = {}
    quiet: set[str] = set()
    subsets: dict[str, str | None] = {}
    titles = [table.title_of(column) for column in REQUIRED[2:]]
    infos, has_infos = info_column.Infos(table.path.parent), table.has(info_column.TITLE)
    decimal_marks = _decimal_marks(table)
    units = [_per_second(title, table, reading) for title in titles]
    ends_in_duration = any(word in titles[1] for word in _DURATIONS)

    def add(row: Row, place: str) -> None:
        if not table.sheet:
            row |= {name: from_text(cell) for name, cell in row.items() if cell[:1] == "'"}
        name, label = fields.name(row["video"], "video"), fields.name(row["label"], "label")
        if has_infos or row[info_column.TITLE]:  # the latter below a later header
            infos.take(name, row)
        subset = tidy(row["subset"]) or None
        if subset != subsets.setdefault(name, subset):
            raise ValueError(
                f"{name} is in the subset {subsets[name] or '(none)'} in an earlier row"
            )
        video = by_coder.setdefault((name, tidy(row["coder"])), VideoTimeline(subset=subset))
        video.trained_on |= row["trained_on"].lower() in ("yes", "true", "1")
        if group := tidy(row.get("group", "")).casefold():
            video.groups |= {group}
        if label.lower() == NOTHING_FOUND:
            quiet.add(name)
            return
        if others:
            cells = video.other_cells.setdefault(
                label.lower() if marks.is_mark(label) else place, {}
            )
            for name, title in others.items():  # a video's rows of one mark are joined
                cells[title] = "; ".join(dict.fromkeys(filter(None, [cells.get(title), row[name]])))
        is_coded = label.lower() == CODED
        start = _time(
            row["start_s"] or ("0" if is_coded else ""), titles[0], units[0], decimal_marks
        )
        if is_coded and not row["end_s"]:
            span = start, math.inf
        else:
            end = _time(row["end_s"], titles[1], units[1], decimal_marks)
            span = fields.span([start, round(start + end, 9) if ends_in_duration else end])
        video.segments.append(_segment(label, span, row, place))

    table.read([*COLUMNS, info_column.TITLE, *optional, *others], add)
    parts = [
        merging.Part(f"coder {coder or '(none)'}", name, infos.completed(name, video))
        for (name, coder), video in by_coder.items()
    ]
    if len(parts) == len(subsets):
        timeline = Timeline({part.name: part.video for part in parts})
    else:
        timeline = merging.timeline_of(parts, reading, may_choose=True)
    # Without their scores, predictions are labels, in which a video without rows is unlabelled.
    are_scored = {
        s.score is not None for p in parts for s in p.video.segments if not marks.is_mark(s.label)
    } or {table.has("score")}
    if True not in are_scored:
        timeline.videos = {k: v for k, v in timeline.videos.items() if v.segments or k not in quiet}
    return replace(timeline, made_by=infos.made_by) if all(are_scored) else timeline


def write(timeline: Timeline, output: Output) -> dict[Path, str | bytes]:
    return {output.path: content(_cells(timeline, output.path.parent), output.path)}


def content(rows: Sequence[Sequence[Cell]], path: Path, title: str = "timeline") -> str | bytes:
    """The rows as a workbook or TSV, if the name asks for one, and otherwise as CSV."""
    name = path.name.lower()
    if name.endswith(".xlsx"):
        return workbook.render(rows, title)
    text = render(rows, "\t" if name.endswith(".tsv") else ",")
    return text if name == "-" else for_excel(text)


def for_excel(text: str) -> str:
    """Excel needs a byte-order mark to read anything but ASCII. It would trip up some scripts."""
    return text if text.isascii() else f"\ufeff{text}"


def _cells(timeline: Timeline, folder: Path) -> list[list[Cell]]:
    """The header and the rows. A column that would be empty is left out."""
    is_scored, videos = timeline.is_scored, marks.as_segments(timeline, open_ends=True).videos
    silent = [name for name, video in videos.items() if not video.segments]
    if is_scored:
        for name in silent:
            videos[name].segments.append(Segment(NOTHING_FOUND, 0.0, 0.0))
    elif silent:
        log.warning(
            "No row for %s without segments: %s. To train on one as empty, add a %s row.",
            *(counted(len(silent), "video"), listed(silent, 3), CODED),
        )
    header, *rows = as_table(videos, always=len(REQUIRED) + is_scored)
    if timeline.made_by.top:
        rows.sort(key=lambda row: -(row[header.index("score")] or 0))
    if is_scored and (infos := info_column.cells(timeline, folder)):
        return [[*header, info_column.TITLE], *([*row, infos[row[0]]] for row in rows)]
    return [header, *rows]


def render(rows: Iterable[Sequence[Cell]], delimiter: str = ",") -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _other_titles(table: Table) -> dict[str, str]:
    """The titles, as they are written, of the columns that do not describe a segment itself."""
    own = {table.title_of(x) for x in COLUMNS if x != "subset"} | {info_column.TITLE, ""}
    own |= {title for column in REQUIRED[2:] for group in LAYOUT[column] for title in group}
    *_, written = itertools.islice(table.rows(table.header_row), table.header_row)
    titles = zip(table.header, written, strict=True)
    return {
        x: from_text(title) for x, title in titles if x not in own and table.header.count(x) == 1
    }


def _group_column(table: Table, column: str | None) -> Layout:
    if column is None:
        return {}
    [title] = column_names([column])
    if title not in (titles := list(filter(None, table.header))):
        raise UsageError(
            f"--group {column}: {table.path} has no such column, only "
            f"{listed(titles, 20, sort=False)}."
        )
    return {"group": [[title]]}


def _segment(label: str, span: Span, row: Row, place: str) -> Segment:
    score = fields.number(row["score"].replace(",", ".")) if row["score"] else None
    starts, ends = (
        fields.span([fields.seconds(row[name], name) for name in pair]) if row[pair[0]] else None
        for pair in (INTERVALS[:2], INTERVALS[2:])
    )
    subject, modifier = (tidy(row[name]) or None for name in ("subject", "modifier"))
    return Segment(label, *span, score, starts, ends, subject, modifier, place)


def _per_second(title: str, table: Table, reading: Reading) -> float:
    if title.endswith(_FRAMES):
        return reading.frames_a_second()
    if title in ("onset", "offset") and table.has("ordinal"):
        # These are Datavyu's columns. Fractions show that someone has converted them to seconds.
        cells = (cell.replace(",", ".") for cell in table.cells_of(REQUIRED[2:]))
        times = list(filter(None, map(fields.optional_number, cells)))
        if times and all(time.is_integer() for time in times):
            reading.remarks.add("read {} as Datavyu's milliseconds", "column", title)
            return 1000
    return 1000 if title.endswith(_MILLISECONDS) else 1


def _decimal_marks(table: Table) -> str:
    """The marks that are decimal in a time such as `1,200`, judged by the table's other times."""
    cells = (cell for cell in table.cells_of(REQUIRED[2:]) if not _THOUSANDS.fullmatch(cell))
    typed = (cell for cell in cells if not isinstance(cell, Number))
    seen = {found[1] for cell in typed if (found := _DECIMALS.search(cell))}
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    has_comma = seen == {","} or (not seen and table.delimiter == ";")
    return "," * has_comma + "." * (seen != {","})


def _time(cell: str, title: str, per_second: float, decimal_marks: str) -> float:
    if per_second == 1:
        grouped = None if isinstance(cell, Number) else _THOUSANDS.fullmatch(cell)
        if grouped and grouped[1] not in decimal_marks:
            raise ValueError(
                f"{title} is {cell!r}, which may have thousands or decimals. Write "
                f"{cell.replace(grouped[1], '')} or {cell.replace(grouped[1], decimal_marks[0])}"
            )
        return fields.seconds(cell, title)
    # In frames or milliseconds, `1,500` could mean either 1.5 or 1500.
    if not re.fullmatch(r"\d+([.,](\d{1,2}|\d{4,}))?", cell):
        raise ValueError(f"{title} is {cell[:40]!r}, not a number without thousands separators")
    return fields.number(cell.replace(",", ".")) / per_second


def _as_text(cell: Cell) -> Cell:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


FORMAT = Format(
    "sheet",
    read_from=TABLES,
    recognise=TableWith(EXACT, LAYOUT),
    read=parse,
    written_to=(".csv", ".tsv", ".xlsx"),
    write=write,
    holds_trained_on=True,
)
