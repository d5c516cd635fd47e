from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.console import print_paths
from actdet.cli.options import Fps, LabelRate, LeastScore, Only, Videos, call_and_show


def run(
    source: Annotated[Path, typer.Argument(metavar="PREDS", help="A timeline, or labels.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the clips.")
    ] = Path("clips"),
    videos: Videos = None,
    fps: Fps = None,
    only: Only = None,
    threshold: LeastScore = 0,
    margin: Annotated[float, typer.Option(metavar="S", help="Seconds to add on each side.")] = 0,
    label_rate: LabelRate = None,
) -> None:
    """Cut the segments out as MP4 files, and print their paths."""
    call_and_show(
        lambda: actdet.clips(
            source,
            output,
            videos=videos or [],
            fps=fps,
            only=only or [],
            threshold=threshold,
            margin=margin,
            label_rate=label_rate,
        ),
        print_paths,
    )
