import logging
from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.console import print_table
from actdet.cli.options import LabelRate, LeastScore
from actdet.formats import STANDARD_OUTPUT
from actdet.support.text import clock_time

log = logging.getLogger(__name__)


def run(
    source: Annotated[Path, typer.Argument(metavar="PREDS", help="A timeline, or labels.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .csv, .tsv or .xlsx file, or -."),
    ] = None,
    threshold: LeastScore = 0,
    label_rate: LabelRate = None,
) -> None:
    """For each video and label: how often, for how long, and how soon."""
    rows = actdet.summarise(source, output, threshold=threshold, label_rate=label_rate)
    if output is None:
        cells = (
            [
                row.video,
                f"{row.subject}: {row.label}" if row.subject else row.label,
                f"{row.count:,}",
                *(clock_time(time or 0) for time in (row.total_s, row.mean_s, row.first_s)),
            ]
            for row in rows
            if row.count
        )
        print_table(["video", "label", "count", "total", "mean", "first"], cells, "<<>>>>")
    elif output != STANDARD_OUTPUT:
        log.info("Wrote %s", output)
