"""A sheet as JSON Lines: an object for each segment, whose keys are the sheet's columns."""

import json
from pathlib import Path

from actdet.formats import fields
from actdet.formats.format import Document, Format, Output
from actdet.formats.reading import Reading
from actdet.formats.sheets import dataframe, sheet
from actdet.timeline import Timeline, as_table


def read(document: Document, reading: Reading) -> Timeline:
    lines = {n: line for n, line in enumerate(document.text.split("\n"), 1) if line.strip()}
    rows = []
    for number, line in lines.items():
        with fields.errors_in(f"{document.path}: line {number}", "a JSON object"):
            rows.append({**json.loads(line)})
    header = list(dict.fromkeys(key for row in rows for key in row)) or list(sheet.REQUIRED)
    values = ([row.get(key) for key in header] for row in rows)
    return dataframe.parse_values(header, values, [f"line {n}" for n in lines], reading)


def write(timeline: Timeline, output: Output) -> dict[Path, str]:
    header, *rows = as_table(timeline.videos, always=len(sheet.REQUIRED) + timeline.is_scored)
    objects = (dict(zip(header, row, strict=True)) for row in rows)
    return {output.path: "".join(f"{json.dumps(x)}\n" for x in objects)}


FORMAT = Format(
    "JSON Lines",
    read_from=(".jsonl",),
    recognise=lambda document: document,
    read=read,
    written_to=(".jsonl",),
    write=write,
    needs_marks=True,
    holds_trained_on=True,
)
