"""The function behind `actdet summary`."""

import sys
from collections.abc import Callable
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

from actdet import formats
from actdet.api.keywords import takes
from actdet.api.options import SummaryOptions
from actdet.errors import UsageError
from actdet.formats import sheet, workbook
from actdet.reports import summary
from actdet.reports.summary import Summary
from actdet.support.files import refuse_to_replace
from actdet.support.outputs import write_output

_SUMMARY_FORMATS: dict[str, Callable[[list[Any]], formats.Content]] = {
    ".csv": sheet.render,
    ".tsv": lambda rows: sheet.render(rows, "\t"),
    ".xlsx": workbook.render,
}


@takes(SummaryOptions)
def summarise(options: SummaryOptions) -> list[Summary]:
    """For each video and label: the count, total and mean duration, and time to the first."""
    timeline = formats.read(options.source, options.read_options)
    rows = summary.summarise(timeline.above(options.threshold), options.point_width)
    if options.output is None:
        return rows
    table = [[field.name for field in fields(Summary)], *map(astuple, rows)]
    if (path := Path(options.output)) == formats.STANDARD_OUTPUT:
        sys.stdout.write(sheet.render(table))
    elif render := _SUMMARY_FORMATS.get(path.suffix.lower()):
        refuse_to_replace([path], formats.files_of(options.source))
        write_output(path, render(table))
    else:
        raise UsageError(f"{path}: a summary's name must end in {', '.join(_SUMMARY_FORMATS)}.")
    return rows
