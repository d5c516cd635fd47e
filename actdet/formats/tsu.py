"""Toyota Smarthome Untrimmed's labels: a CSV per video, which counts frames."""

from actdet.formats import fields, media
from actdet.formats.read_options import ReadOptions
from actdet.formats.table import Row, Table, named
from actdet.support.text import tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

COLUMNS = named("event", "start_frame", "end_frame")


def parse(table: Table, read_options: ReadOptions) -> Timeline:
    path, video = table.path, VideoTimeline(exhaustive=True)
    rate = read_options.frames_a_second(path)

    def add(row: Row, place: str) -> None:
        start, end = (fields.number(row[column]) for column in ("start_frame", "end_frame"))
        if not (start.is_integer() and end.is_integer()):
            raise ValueError("frames must be whole numbers, without thousands separators")
        video.segments.append(
            Segment(fields.row_name(row["event"], "event"), start / rate, end / rate)
        )

    table.read(list(COLUMNS), add)
    name, location = tidy(path.stem), str(path.resolve().with_suffix(""))
    timeline = media.LocatedTimeline({name: video}, locations={name: location})
    return fields.without_empty_segments(timeline, read_options.remarks)
