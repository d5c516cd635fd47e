import logging
from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.api.gathering import gather_into
from actdet.cli.options import (
    Device,
    Fast,
    FigureLabels,
    Fps,
    Jobs,
    Only,
    Precision,
    Proposals,
    Rate,
    Ray,
    Shard,
    Stride,
    Window,
    call_and_show,
    with_standard_input,
)
from actdet.cli.timeline import print_timeline
from actdet.formats import STANDARD_OUTPUT
from actdet.support.outputs import check_writable
from actdet.timeline import Timeline

log = logging.getLogger(__name__)

DEFAULT_FILE = Path("preds.json")


def run(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Videos, feature files, folders, patterns, or - for a list on standard input. "
            "Default: features/",
        ),
    ] = None,
    model: Annotated[
        str,
        typer.Option(metavar="NAME|FILE", help="pdan or tb-ssad (ready), or a file from train."),
    ] = "pdan",
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .json, .csv, .vtt or .png file, any other that convert writes, or - for CSV on "
            "standard output. May be repeated. "
            "Default: add to preds.json",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="T", help="Lowest score to keep; 0 keeps all. Default: the model's."),
    ] = None,
    find: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Look for this phrase, with X-CLIP. May be repeated."),
    ] = None,
    find_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Look for these phrases, one on each line.")
    ] = None,
    like: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]VIDEO@START-END", help="Look for what this shows. May be repeated."
        ),
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME", help="For --like. Default: the features', or i3d.")
    ] = None,
    only: Only = None,
    labels: FigureLabels = None,
    proposals: Proposals = None,
    video_labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Name the segments by these classes of whole videos."),
    ] = None,
    rate: Rate = None,
    stride: Stride = None,
    window: Window = None,
    fast: Fast = False,
    fps: Fps = None,
    precision: Precision = "auto",
    device: Device = "auto",
    jobs: Jobs = None,
    shard: Shard = None,
    ray: Ray = None,
) -> None:
    """Find actions, print the timeline and write it to a file."""
    outputs = output or []
    if not outputs:
        check_writable(DEFAULT_FILE)

    def show(timeline: Timeline) -> None:
        if not timeline.videos:
            return
        if not outputs:
            gather_into(DEFAULT_FILE, timeline)
        if STANDARD_OUTPUT not in outputs:
            print_timeline(timeline)
        if files := [str(path) for path in outputs or [DEFAULT_FILE] if path.is_file()]:
            log.info("Wrote %s", ", ".join(files))

    call_and_show(
        lambda: actdet.detect(
            with_standard_input(inputs or []),
            model=model,
            output=outputs,
            threshold=threshold,
            find=find or [],
            find_file=find_file,
            like=like or [],
            backbone=backbone,
            only=only or [],
            labels=labels,
            proposals=proposals,
            video_labels=video_labels,
            rate=rate,
            stride=stride,
            window=window,
            precision=precision,
            device=device,
            fast=fast,
            fps=fps,
            jobs=jobs,
            shard=shard,
            ray=ray,
        ),
        show,
    )
