"""CSV timelines: a row per segment, under a header that names the columns."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields
from actdet.text import tidy
from actdet.timeline import Segment, Span, Timeline, VideoTimeline

REQUIRED = ("video", "label", "start_s", "end_s")
INTERVALS = ("start_low_s", "start_high_s", "end_low_s", "end_high_s")
# Rows with these labels describe a stretch of the video, and are no actions.
CODED, AMBIGUOUS = "(coded)", "(ambiguous)"
HEADER_WITHIN_ROWS = 50

_COLUMNS = (*REQUIRED, "score", *INTERVALS, "subset")
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")


def parse(text: str, path: Path) -> Timeline:
    delimiter, header_row, columns = _find_header(text, path)
    timeline = Timeline()
    # Read leniently, one stray quote would swallow all the rows after it.
    rows = _rows(text, delimiter, strict=True)
    row_number = header_row
    try:
        for row_number, cells in itertools.islice(rows, header_row, None):  # noqa: B007
            if not any(cells) or _column_names(cells) == columns:
                continue
            if any(cells[len(columns) :]):
                raise ValueError("it has more cells than the header; put quotes around any commas")
            _add_row(timeline, dict(zip(columns, cells, strict=False)))
    except ValueError as error:
        raise InputError(f"{path}: row {row_number}: {error}.") from error
    except csv.Error as error:
        raise InputError(f"{path}: row {row_number + 1}: has a quote out of place.") from error
    return timeline


def render(timeline: Timeline) -> str:
    segments = [segment for _, segment in timeline.rows()]
    columns = list(REQUIRED)
    columns += ["score"] if timeline.is_scored else []
    columns += INTERVALS if any(s.start_interval for s in segments) else []
    columns += ["subset"] if any(video.subset for video in timeline.videos.values()) else []

    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for name, video in timeline.videos.items():
        for s in video.segments + ([] if timeline.is_scored else _span_rows(video)):
            intervals = *(s.start_interval or (None, None)), *(s.end_interval or (None, None))
            cells = (name, s.label, s.start, s.end, s.score, *intervals, video.subset)
            writer.writerow(dict(zip(_COLUMNS, map(_as_text, cells), strict=True)))
    return text.getvalue()


def _span_rows(video: VideoTimeline) -> list[Segment]:
    coded = video.coded
    if coded is None and not video.segments and video.duration:
        # Without a row, the video would turn from "nothing happens" into "never coded".
        coded = [(0.0, video.duration)]
    spans = {CODED: coded or [], AMBIGUOUS: video.ambiguous}
    return [Segment(label, *span) for label in spans for span in spans[label]]


def _rows(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    for number, cells in enumerate(reader, 1):
        yield number, [cell.strip() for cell in cells]


def _column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]+", "_", tidy(cell).lower()).strip("_") for cell in cells]


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The delimiter, the header's row number and its column names."""
    missing = list(REQUIRED)
    for delimiter in ",;\t":
        for number, cells in itertools.islice(_rows(text[:100_000], delimiter), HEADER_WITHIN_ROWS):
            columns = _column_names(cells)
            missing = min(missing, [name for name in REQUIRED if name not in columns], key=len)
            if missing:
                continue
            if twice := [name for name in _COLUMNS if columns.count(name) > 1]:
                raise InputError(f"{path}: has the column {twice[0]} twice. Remove one.")
            return delimiter, number, columns
    raise InputError(
        f"{path}: has no column {', '.join(missing)}. The header must name {', '.join(REQUIRED)}."
    )


def _add_row(timeline: Timeline, row: dict[str, str]) -> None:
    name = fields.name(_from_text(row.get("video", "")), "video")
    label = fields.name(_from_text(row.get("label", "")), "label")
    span = _span(row, "start_s", "end_s")
    subset = tidy(_from_text(row.get("subset", ""))) or None
    video = timeline.videos.setdefault(name, VideoTimeline(subset=subset))
    if subset != video.subset:
        raise ValueError(f"{name} is in the subset {video.subset or '(none)'} in an earlier row")
    if label.lower() == CODED:
        video.coded = [*(video.coded or []), span]
    elif label.lower() == AMBIGUOUS:
        video.ambiguous.append(span)
    else:
        score = fields.number(row["score"].replace(",", ".")) if row.get("score") else None
        intervals = [
            _span(row, low, high) if row.get(low) else None
            for low, high in (INTERVALS[:2], INTERVALS[2:])
        ]
        video.segments.append(Segment(label, *span, score, *intervals))


def _span(row: dict[str, str], start: str, end: str) -> Span:
    return fields.span([_seconds(row.get(column, ""), column) for column in (start, end)])


def _seconds(cell: str, column: str) -> float:
    """Reads 75.25, 75,25, 1:15.25 and 00:01:15.250 alike."""
    text = cell.replace(",", ".")
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return round(3600 * hours + 60 * minutes + seconds, 9)
    try:
        return fields.number(text)
    except ValueError:
        raise ValueError(f"{column} is {cell[:40]!r}, not a time such as 75.2 or 1:15.2") from None


def _as_text(cell: str | float | None) -> str | float | None:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _from_text(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
