"""NAME.tracks.csv: a row for each actor's box at each tick."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from actdet.errors import ActdetError
from actdet.formats import fields
from actdet.formats.format import Format, Output
from actdet.formats.reading import NotLabelsError
from actdet.formats.sheets import sheet
from actdet.formats.table import Row, delimited, find_table, named
from actdet.support.arrays import Floats
from actdet.timeline import Timeline

COLUMNS = "video", "subject", "time_s", "x", "y", "width", "height"


def write(timeline: Timeline, output: Output) -> dict[Path, str]:
    if not (timeline.made_by.actors or any(x.tracks for x in timeline.videos.values())):
        raise ActdetError(f"{output.path}: the timeline holds no tracks. Use `actdet track`.")
    rows = (
        (name, track.name, round(time, 3), *box)
        for name, video in timeline.videos.items()
        for track in video.tracks
        for time, box in zip(
            *(x[track.is_present].tolist() for x in (track.times, track.boxes)), strict=True
        )
    )
    return {output.path: sheet.render([COLUMNS, *rows])}


def read(text: str, path: Path) -> dict[str, dict[str, Floats]] | None:
    """The rows of time and box, by video and subject. It is None for a file of another kind."""
    found: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))

    def take(row: Row, place: str) -> None:
        box = [fields.number(row[name].replace(",", ".")) for name in COLUMNS[3:]]
        if min(box[2:]) < 0:
            raise ValueError("its box has a negative size")
        video, subject = (fields.row_name(sheet.from_text(row[x]), x) for x in COLUMNS[:2])
        found[video][subject].append([fields.seconds(row["time_s"], "time_s"), *box])

    try:
        find_table(delimited(text), path, [named(*COLUMNS)]).read(COLUMNS, take)
    except NotLabelsError:
        return None
    return {video: {k: np.array(rows) for k, rows in x.items()} for video, x in found.items()}


FORMAT = Format("tracks", written_to=(".tracks.csv",), write=write)
