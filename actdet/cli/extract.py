from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.console import print_paths
from actdet.cli.options import (
    Device,
    Fast,
    Fps,
    Jobs,
    Precision,
    Ray,
    Shard,
    call_and_show,
    with_standard_input,
)


def run(
    videos: Annotated[
        list[Path],
        typer.Argument(
            metavar="VIDEO...", help="Videos, folders, patterns, or - for a list on standard input."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the feature files.")
    ] = Path("features"),
    backbone: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="i3d, xclip (for --find), i3d-r50, x3d-s or slowfast-r50."
        ),
    ] = "i3d",
    streams: Annotated[str, typer.Option(metavar="NAME", help="rgb, flow or rgb+flow.")] = "rgb",
    flow: Annotated[
        str | None, typer.Option(metavar="NAME", help="dis (default), tvl1 (the papers') or raft.")
    ] = None,
    view: Annotated[
        str, typer.Option(metavar="NAME", help="whole frame, or the papers' centre crop.")
    ] = "whole",
    stride: Annotated[
        int, typer.Option(metavar="N", help="Frames from one step to the next, at 25 fps.")
    ] = 16,
    fast: Fast = False,
    fps: Fps = None,
    precision: Precision = "auto",
    device: Device = "auto",
    jobs: Jobs = None,
    shard: Shard = None,
    ray: Ray = None,
) -> None:
    """Write a feature file for each video, and print its path."""
    call_and_show(
        lambda: actdet.extract(
            with_standard_input(videos),
            output,
            backbone=backbone,
            streams=streams,
            flow=flow,
            view=view,
            stride=stride,
            precision=precision,
            device=device,
            fast=fast,
            fps=fps,
            jobs=jobs,
            shard=shard,
            ray=ray,
        ),
        lambda paths: print_paths(paths.values()),
    )
