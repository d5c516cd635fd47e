"""What several commands share."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from actdet.errors import IncompleteError, UsageError

Result = TypeVar("Result")

Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[
    str,
    typer.Option(metavar="NAME", help="Of feature extraction: auto, fp32, int8 (CPU), fp16 (GPU)."),
]
Fast = Annotated[
    bool, typer.Option("--fast", help="Half the frame rate: twice as fast, and coarser in time.")
]
Fps = Annotated[
    float | None,
    typer.Option(metavar="N", help="The true frame rate, if the video states none or a wrong one."),
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Videos at once. Default: by the cores and GPUs.")
]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Do only part I of N, as in a job array.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Extract on this Ray cluster, or on auto.")
]
Subset = Annotated[
    str | None, typer.Option(metavar="NAME", help="The subset to use, if the labels have several.")
]
LabelRate = Annotated[
    float | None,
    typer.Option(
        metavar="FPS", help="For labels that count frames, as TSU's and Label Studio's do."
    ),
]
FigureLabels = Annotated[
    Path | None, typer.Option(metavar="FILE", help="True labels, to draw in a .png or .svg output.")
]
Only = Annotated[
    list[str] | None, typer.Option(metavar="LABEL", help="Take only this label. May be repeated.")
]
LeastScore = Annotated[float, typer.Option(metavar="T", help="Leave out segments that score less.")]
Videos = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Where the videos are, if the timeline does not know."),
]
PointWidth = Annotated[
    float, typer.Option(metavar="S", help="Given to events without a duration. 0 leaves them out.")
]
Tiers = Annotated[
    list[str] | None,
    typer.Option("--tier", metavar="NAME", help="The ELAN tier to read. May be repeated."),
]
Rate = Annotated[float | None, typer.Option(metavar="FPS", help="Of bare .npy features.")]
Stride = Annotated[
    int | None, typer.Option(metavar="N", help="Of bare .npy features: frames from row to row.")
]
Window = Annotated[
    int | None, typer.Option(metavar="N", help="Of bare .npy features: frames a row. Default: 16")
]
Proposals = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A timeline for p-gcn to refine.")
]


def with_standard_input(paths: list[Path]) -> list[Path]:
    """Puts the names from standard input in place of `-`: one a line, or from `find -print0`."""
    if Path("-") not in paths:
        return paths
    text = sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf")
    names = text.split(b"\0") if b"\0" in text else text.splitlines()
    if not (listed := [Path(os.fsdecode(name)) for name in names if name.strip()]):
        raise UsageError("-: standard input lists no file.")
    return [path for given in paths for path in (listed if given == Path("-") else [given])]


def call_and_show(verb: Callable[[], Result], show: Callable[[Result], None]) -> None:
    """Shows the result even where some inputs failed, and then lets that failure end the run."""
    try:
        result = verb()
    except IncompleteError as error:
        show(error.result)
        raise
    show(result)
