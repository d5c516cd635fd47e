from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.common import Device, Precision, call_and_show
from actdet.text import printable


def run(
    videos: Annotated[list[Path], typer.Argument(metavar="VIDEO...", help="Videos or folders.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the feature files.")
    ] = Path("features"),
    backbone: Annotated[
        str, typer.Option(metavar="NAME", help="i3d, or xclip for search by phrase.")
    ] = "i3d",
    streams: Annotated[str, typer.Option(metavar="NAME", help="rgb.")] = "rgb",
    view: Annotated[
        str, typer.Option(metavar="NAME", help="whole frame, or the papers' centre crop.")
    ] = "whole",
    stride: Annotated[
        int, typer.Option(metavar="N", help="Frames from one step to the next, at 25 fps.")
    ] = 16,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Write a feature file for each video, and print its path."""
    call_and_show(
        lambda: actdet.extract(
            videos,
            output,
            backbone=backbone,
            streams=streams,
            view=view,
            stride=stride,
            precision=precision,
            device=device,
        ),
        _print_paths,
    )


def _print_paths(paths: dict[str, Path]) -> None:
    for path in paths.values():
        print(printable(str(path)))
