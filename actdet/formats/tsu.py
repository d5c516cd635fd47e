"""Toyota Smarthome Untrimmed's labels: a CSV per video, which counts frames."""

import csv
import io
from pathlib import Path

from actdet.errors import InputError, UsageError
from actdet.formats import fields
from actdet.timeline import Segment, Timeline, VideoTimeline

COLUMNS = {"event", "start_frame", "end_frame"}


def parse(text: str, path: Path, rate: float | None) -> Timeline:
    if rate is None:
        raise UsageError(f"{path}: counts frames. State the frames a second with --label-rate.")
    segments = []
    rows = csv.DictReader(io.StringIO(text), strict=True)
    try:
        rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or []]
        for row in filter(lambda row: any(row.values()), rows):
            start, end = (fields.number(row[key]) / rate for key in ("start_frame", "end_frame"))
            segments.append(Segment(fields.name(row["event"], "event"), start, end))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: line {rows.line_num}: {error}.") from error
    timeline = Timeline({fields.name(path.stem, "video's name"): VideoTimeline(segments)})
    return fields.without_empty_segments(timeline, path)
