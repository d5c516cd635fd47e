"""Toyota Smarthome Untrimmed's labels: a CSV per video, which counts frames."""

from actdet.errors import UsageError
from actdet.formats import fields
from actdet.formats.table import Row, Table
from actdet.text import tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

COLUMNS = ("event", "start_frame", "end_frame")


def parse(table: Table, rate: float | None) -> Timeline:
    path, video = table.path, VideoTimeline()
    if rate is None:
        raise UsageError(f"{path}: counts frames. State the frames a second with --label-rate.")

    def add(row: Row) -> None:
        start, end = (fields.number(row[column]) for column in COLUMNS[1:])
        if not (start.is_integer() and end.is_integer()):
            raise ValueError("frames must be whole numbers, without thousands separators")
        video.segments.append(Segment(fields.name(row["event"], "event"), start / rate, end / rate))

    table.read(COLUMNS, add)
    return fields.without_empty_segments(Timeline({tidy(path.stem): video}), path)
