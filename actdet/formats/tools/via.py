"""The temporal segments of VIA 3: its project, and its two CSV exports."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from actdet.formats import fields, media, merging
from actdet.formats.format import TABLES, Format, TableWith, json_that
from actdet.formats.reading import Reading
from actdet.formats.table import Layout, Row, Table, named
from actdet.support.text import tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

_TIMES = {"times": [["temporal_coordinates"], ["temporal_segment_start"]]}
_COLUMNS: Layout = {**named("file_list", "metadata"), **_TIMES}
_ATTRIBUTES = "# ATTRIBUTE = "
_CHECKBOX = 2


def fits(document: Any) -> bool:
    return isinstance(document, dict) and {"attribute", "view", "metadata"} <= document.keys()


def parse_project(document: dict[str, Any], reading: Reading) -> Timeline:
    videos: dict[str, VideoTimeline] = defaultdict(VideoTimeline)
    with fields.errors_in(reading.path, "a VIA 3 project"), fields.Faults() as faults:
        for key, entry in document["metadata"].items():
            with faults.at(place := f"{reading.path}: segment {key}", "a segment"):
                view = document["view"][str(entry["vid"])]
                file = fields.name(document["file"][str(view["fid_list"][0])]["fname"], "video")
                labels = list(_labels(entry["av"], document["attribute"]))
                _add(videos, file, [] if entry["xy"] else entry["z"], labels, place, reading)
    return _timeline(videos, reading)


def parse_export(table: Table, reading: Reading) -> Timeline:
    videos: dict[str, VideoTimeline] = defaultdict(VideoTimeline)
    with fields.errors_in(table.path, "a VIA 3 export"):
        lines = table.text.splitlines()[: table.header_row]
        stated = next((line for line in lines if line.startswith(_ATTRIBUTES)), "{}")
        attributes, _ = json.JSONDecoder().raw_decode(stated.removeprefix(_ATTRIBUTES))

    def add(row: Row, place: str) -> None:
        end = row["temporal_segment_end"]
        if "temporal_coordinates" in table.header:
            times = [] if _value(row, "spatial_coordinates") else _value(row, "times")
        else:  # in this export, a single time could also belong to a shape
            times = [fields.seconds(cell, "a time") for cell in (row["times"], end)] if end else []
        file = fields.name(_value(row, "file_list")[0], "video")
        labels = list(_labels(_value(row, "metadata"), attributes))
        _add(videos, file, times, labels, place, reading)

    table.read([*_COLUMNS, "temporal_segment_end", "spatial_coordinates"], add)
    return _timeline(videos, reading)


def _value(row: Row, column: str) -> Any:
    try:
        return json.loads(row[column] or "[]")
    except json.JSONDecodeError:
        raise ValueError(
            f"{column} is {row[column][:40]!r}, not the JSON that VIA writes"
        ) from None


def _add(
    videos: dict[str, VideoTimeline],
    file: str,
    times: list[float],
    labels: list[str],
    place: str,
    reading: Reading,
) -> None:
    if not times:
        reading.remarks.add("left out {} without a span of time, such as shapes", "mark", file)
    elif not labels:
        reading.remarks.add("left out {} without a label", "segment", file)
    else:
        span = fields.span(times if times[1:] else 2 * times)
        videos[file].segments += [Segment(label, *span, place=place) for label in labels]


def _timeline(videos: dict[str, VideoTimeline], reading: Reading) -> Timeline:
    parts = [
        merging.Part(file, media.base_name(file), replace(video, stated_path=file))
        for file, video in videos.items()
    ]
    return merging.timeline_of(parts, reading, may_choose=True)


def _labels(values: dict[str, str], attributes: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        attribute = attributes.get(key, {})
        chosen = str(value).split(",") if attribute.get("type") == _CHECKBOX else [str(value)]
        options = attribute.get("options") or {}
        yield from filter(None, (tidy(options.get(choice, choice)) for choice in chosen))


PROJECT = Format("VIA project", (".json",), json_that(fits), parse_project)
EXPORT = Format("VIA export", TABLES, TableWith(_COLUMNS), parse_export)
