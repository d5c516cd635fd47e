"""The temporal segments of VIA 3: its project, and its two CSV exports."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from actdet.formats import fields
from actdet.formats.reading import Reading
from actdet.formats.table import Layout, Row, Table, named
from actdet.text import tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

_TIMES = {"times": [["temporal_coordinates"], ["temporal_segment_start"]]}
EXPORT: Layout = {**named("file_list", "metadata"), **_TIMES}
_ATTRIBUTES = "# ATTRIBUTE = "
_CHECKBOX = 2

Entry = tuple[str, list[float], dict[str, str], str]  # file, times, values by attribute, place


def fits(document: Any) -> bool:
    return isinstance(document, dict) and {"attribute", "view", "metadata"} <= document.keys()


def parse_project(document: dict[str, Any], path: Path, reading: Reading) -> Timeline:
    entries = []
    with fields.errors_in(path, "a VIA 3 project"):
        for key, entry in document["metadata"].items():
            file = document["file"][str(document["view"][str(entry["vid"])]["fid_list"][0])]
            if not entry["xy"]:
                entries.append((file["fname"], entry["z"], entry["av"], f"{path}: segment {key}"))
        return _timeline(entries, document["attribute"], reading)


def parse_export(table: Table, reading: Reading) -> Timeline:
    entries: list[Entry] = []

    def add(row: Row, place: str) -> None:
        end = row["temporal_segment_end"]
        if "temporal_coordinates" in table.header:
            times = (
                [] if json.loads(row["spatial_coordinates"] or "[]") else json.loads(row["times"])
            )
        else:  # here, a single time may as well be that of a shape
            times = [fields.seconds(cell, "a time") for cell in (row["times"], end)] if end else []
        values = json.loads(row["metadata"])
        entries.append((json.loads(row["file_list"])[0], times, values, f"{table.path}: {place}"))

    with fields.errors_in(table.path, "a VIA 3 export"):
        table.read([*EXPORT, "temporal_segment_end", "spatial_coordinates"], add)
        lines = table.text.splitlines()[: table.header_row]
        stated = next((line for line in lines if line.startswith(_ATTRIBUTES)), "{}")
        attributes, _ = json.JSONDecoder().raw_decode(stated.removeprefix(_ATTRIBUTES))
        return _timeline(entries, attributes, reading)


def _timeline(entries: list[Entry], attributes: dict[str, Any], reading: Reading) -> Timeline:
    timeline = Timeline()
    names = fields.media_names(file for file, *_ in entries)
    for file, times, values, place in entries:
        if len(times) > 1 or (times and reading.point_width):
            with fields.errors_in(place, "a segment"):
                span = fields.span(times) if len(times) > 1 else reading.around(times[0])
            segments = [Segment(label, *span, place=place) for label in _labels(values, attributes)]
            timeline.videos.setdefault(names[file], VideoTimeline()).segments += segments
    return timeline


def _labels(values: dict[str, str], attributes: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        attribute = attributes.get(key, {})
        chosen = str(value).split(",") if attribute.get("type") == _CHECKBOX else [str(value)]
        options = attribute.get("options") or {}
        yield from filter(None, (tidy(options.get(choice, choice)) for choice in chosen))
