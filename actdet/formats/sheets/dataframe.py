"""Reads a pandas DataFrame as a sheet, so that it has the same columns and the same checks."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from actdet.formats import fields, video_info
from actdet.formats.reading import Reading
from actdet.formats.sheets import sheet
from actdet.formats.table import Number, Table, find_table
from actdet.timeline import MadeBy, Timeline, VideoTimeline

NAME = Path("DataFrame")  # stands in messages where a file's name would
_NOT_PLAIN = {key: video_info.FIELDS[key] for key in ("regions", "unseen")}  # JSON changes these


@dataclass(frozen=True)
class _IndexedTable(Table):
    places: Sequence[str] = ()

    def place(self, number: int) -> str:
        return f"{self.path}: {self.places[number - 2] if number > 1 else 'columns'}"


def parse(frame: Any, reading: Reading) -> Timeline:
    index = frame.index
    if levels := [name for name in index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    values = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
    places = [f"index {name}" for name in index]
    return parse_values(list(map(str, frame.columns)), values, places, reading)


def parse_values(
    header: list[str], values: Iterable[Iterable[Any]], places: Sequence[str], reading: Reading
) -> Timeline:
    """Takes rows of Python's values, and what a message calls each row."""
    rows = [header, *(list(map(_cell, row)) for row in values)]
    table = find_table({"": lambda _: [header]}, reading.path, [sheet.EXACT, sheet.LAYOUT])
    # As in a workbook, and unlike in a CSV file, no apostrophe protects a formula.
    table = replace(table, rows=lambda _: rows, sheet=str(NAME))
    return sheet.parse(_IndexedTable(**vars(table), places=places), reading)


def restore_details(timeline: Timeline, frame: Any) -> None:
    """Adds what `Timeline.to_dataframe` left in the frame's `attrs`, if that still describes it."""
    details = json.loads(frame.attrs.get("actdet", "null"))
    if not details or not timeline.videos.keys() <= details["videos"].keys():
        return
    # Without their scores, predictions are labels, in which a video without rows is unlabelled.
    are_predictions = details["made_by"] and all(s.score is not None for _, s in timeline.rows())
    if are_predictions:
        timeline.made_by = MadeBy(**details["made_by"])
    videos = {}
    for name, about in details["videos"].items():
        if are_predictions or name in timeline.videos:
            about |= fields.converted(about, _NOT_PLAIN)
            videos[name] = replace(timeline.videos.get(name, VideoTimeline()), **about)
    timeline.videos = videos


def _cell(value: Any) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return Number(np.format_float_positional(value, trim="-"))
    return "" if value is None else str(value).strip()
