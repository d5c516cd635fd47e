from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.options import FigureLabels, LabelRate, PointWidth, Tiers
from actdet.formats import FORMATS
from actdet.formats.read_options import POINT_WIDTH_S

WRITTEN = ", ".join(ending for ending, form in FORMATS.items() if form.write)


def run(
    source: Annotated[Path, typer.Argument(metavar="IN", help="Labels or predictions.")],
    output: Annotated[
        Path, typer.Argument(metavar="OUT", help=f"{WRITTEN}, or - for CSV on standard output.")
    ],
    labels: FigureLabels = None,
    label_rate: LabelRate = None,
    point_width: PointWidth = POINT_WIDTH_S,
    tiers: Tiers = None,
) -> None:
    """Write labels or predictions in another format, or draw them."""
    actdet.convert(
        source,
        output,
        labels=labels,
        label_rate=label_rate,
        point_width=point_width,
        tiers=tiers or [],
    )
