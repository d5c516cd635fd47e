import logging
from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.options import Fps, LabelRate, PointWidth, Subset, Tiers, Videos
from actdet.formats.read_options import POINT_WIDTH_S

log = logging.getLogger(__name__)


def run(
    predictions: Annotated[Path, typer.Argument(metavar="PREDS", help="A timeline, or labels.")],
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="True labels, to draw and to score against.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: report.html")
    ] = None,
    videos: Videos = None,
    fps: Fps = None,
    subset: Subset = None,
    label_rate: LabelRate = None,
    point_width: PointWidth = POINT_WIDTH_S,
    tiers: Tiers = None,
) -> None:
    """Write a page on which to watch, check and correct a timeline."""
    path = actdet.report(
        predictions,
        output,
        labels=labels,
        videos=videos or [],
        fps=fps,
        subset=subset,
        label_rate=label_rate,
        point_width=point_width,
        tiers=tiers or [],
    )
    log.info("Wrote %s. Open it in a browser.", path)
