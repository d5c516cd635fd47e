"""CSV timelines: a row per segment, under a header that names the columns."""

import csv
import io
import re

from actdet.formats import fields
from actdet.formats.table import Row, Table
from actdet.text import tidy
from actdet.timeline import Segment, Span, Timeline, VideoTimeline

REQUIRED = ("video", "label", "start_s", "end_s")
INTERVALS = ("start_low_s", "start_high_s", "end_low_s", "end_high_s")
# Rows with these labels describe a stretch of the video, and are no actions.
CODED, AMBIGUOUS = "(coded)", "(ambiguous)"

_COLUMNS = (*REQUIRED, "score", *INTERVALS, "subset")
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")


def parse(table: Table) -> Timeline:
    timeline = Timeline()
    table.read(_COLUMNS, lambda row: _add_row(timeline, row))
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


def _add_row(timeline: Timeline, row: Row) -> None:
    name = fields.name(_from_text(row["video"]), "video")
    label = fields.name(_from_text(row["label"]), "label")
    span = _span(row, "start_s", "end_s")
    subset = tidy(_from_text(row["subset"])) or None
    video = timeline.videos.setdefault(name, VideoTimeline(subset=subset))
    if subset != video.subset:
        raise ValueError(f"{name} is in the subset {video.subset or '(none)'} in an earlier row")
    if label.lower() == CODED:
        video.coded = [*(video.coded or []), span]
    elif label.lower() == AMBIGUOUS:
        video.ambiguous.append(span)
    else:
        score = fields.number(row["score"].replace(",", ".")) if row["score"] else None
        intervals = [
            _span(row, low, high) if row[low] else None
            for low, high in (INTERVALS[:2], INTERVALS[2:])
        ]
        video.segments.append(Segment(label, *span, score, *intervals))


def _span(row: Row, start: str, end: str) -> Span:
    return fields.span([_seconds(row[column], column) for column in (start, end)])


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
