import sys
from collections.abc import Callable
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

from actdet import formats
from actdet.errors import UsageError
from actdet.formats import sheet, workbook
from actdet.formats.read_options import ReadOptions
from actdet.reports import summary
from actdet.reports.summary import Summary
from actdet.support.files import PathLike, refuse_to_replace
from actdet.support.outputs import write_output
from actdet.timeline import Timeline

_RENDERERS: dict[str, Callable[[list[Any]], formats.Content]] = {
    ".csv": sheet.render,
    ".tsv": lambda rows: sheet.render(rows, "\t"),
    ".xlsx": workbook.render,
}


def summarise(
    source: Timeline | PathLike,
    output: PathLike | None = None,
    *,
    threshold: float = 0,
    label_rate: float | None = None,
) -> list[Summary]:
    """For each video and label: the count, total and mean duration, and time to the first."""
    timeline = formats.as_timeline(source, ReadOptions(label_rate))
    rows = summary.summarise(timeline.above(threshold))
    if output is None:
        return rows
    table = [[field.name for field in fields(Summary)], *map(astuple, rows)]
    if (path := Path(output)) == formats.STANDARD_OUTPUT:
        sys.stdout.write(sheet.render(table))
    elif render := _RENDERERS.get(path.suffix.lower()):
        refuse_to_replace([path], formats.files_of(source))
        write_output(path, render(table))
    else:
        raise UsageError(f"{path}: a summary's name must end in {', '.join(_RENDERERS)}.")
    return rows
