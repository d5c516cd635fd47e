"""Toyota Smarthome Untrimmed's labels: a CSV per video, which counts frames."""

from dataclasses import replace

from actdet.formats import fields
from actdet.formats.format import TABLES, Format, TableWith
from actdet.formats.reading import Reading
from actdet.formats.sheets import sheet
from actdet.formats.table import Row, Table, named
from actdet.support.text import tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

COLUMNS = named("event", "start_frame", "end_frame")


def parse(table: Table, reading: Reading) -> Timeline:
    if replace(table, layout=sheet.LAYOUT).has("video"):  # which makes it an ordinary sheet
        return sheet.parse(table, reading)
    video = VideoTimeline(exhaustive=True, stated_path=str(table.path.resolve().with_suffix("")))
    rate = reading.frames_a_second()

    def add(row: Row, place: str) -> None:
        start, end = (fields.number(row[column]) for column in ("start_frame", "end_frame"))
        if not (start.is_integer() and end.is_integer()):
            raise ValueError("frames must be whole numbers, without thousands separators")
        video.segments.append(
            Segment(fields.row_name(row["event"], "event"), start / rate, end / rate)
        )

    table.read(list(COLUMNS), add)
    return fields.without_empty_segments(Timeline({tidy(table.path.stem): video}), reading.remarks)


FORMAT = Format("TSU labels", TABLES, TableWith(COLUMNS), parse)
