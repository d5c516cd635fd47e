import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.common import LabelRate, PointWidth, Subset, Tiers
from actdet.cli.console import print_table
from actdet.errors import UsageError
from actdet.formats.reading import POINT_WIDTH_S
from actdet.scoring.scores import DEFAULT_TIOU, Scores
from actdet.text import counted

log = logging.getLogger(__name__)


def run(
    predictions: Annotated[Path, typer.Argument(metavar="PREDS", help="A timeline from detect.")],
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="A label file or folder.")],
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="activitynet, thumos14, frame or charades, to score as that benchmark does. "
            "Default: ActivityNet's matching, on what was labelled and not trained on.",
        ),
    ] = None,
    tiou: Annotated[
        str, typer.Option(metavar="LIST", help="The overlaps at which a segment counts as found.")
    ] = ",".join(map(str, DEFAULT_TIOU)),
    subset: Subset = None,
    label_rate: LabelRate = None,
    point_width: PointWidth = POINT_WIDTH_S,
    tiers: Tiers = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Score a timeline against labels."""
    try:
        thresholds = [float(part) for part in tiou.split(",")]
    except ValueError:
        raise UsageError(f"--tiou {tiou}: give numbers and commas, such as 0.3,0.5.") from None
    scores = actdet.evaluate(
        predictions,
        labels,
        protocol=protocol or "default",
        tiou=thresholds,
        subset=subset,
        label_rate=label_rate,
        point_width=point_width,
        tiers=tiers or [],
    )
    if as_json:
        print(json.dumps(asdict(scores), ensure_ascii=False, indent=2), flush=True)
    else:
        print_scores(scores, f"on {counted(scores.videos, 'video')}, {scores.protocol} protocol")
    for note in scores.notes:
        log.warning("%s", note)


def print_scores(scores: Scores, scope: str) -> None:
    classes = scores.per_class
    header = ["label", "segments", *(f"@{threshold:g}" for threshold in scores.tiou)]
    rows = [[label, str(c.segments), *map(_percent, c.ap)] for label, c in classes.items()]
    rows.append(["mAP", str(sum(c.segments for c in classes.values())), *map(_percent, scores.map)])
    for title, values in (
        ("average", [*(c.average_ap for c in classes.values()), scores.average_map]),
        ("frame", [*(c.frame_ap for c in classes.values()), scores.frame_map]),
    ):
        if values[-1] is not None:
            header.append(title)
            rows = [[*row, _percent(value)] for row, value in zip(rows, values, strict=True)]
    print(f"Average precision (%) {scope}")
    print_table(header, rows, "<".ljust(len(header), ">"))
    if intervals := scores.intervals:
        print(
            f"The 90% intervals hold {100 * intervals.coverage:.0f}% of {intervals.boundaries:,} "
            f"matched boundaries. They are {intervals.mean_width:.2f} s wide on average, where "
            f"one fixed width would need {intervals.fixed_width:.2f} s."
        )
    print(flush=True)


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"
