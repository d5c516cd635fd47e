"""What several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from actdet.errors import IncompleteError

Result = TypeVar("Result")

Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[
    str,
    typer.Option(metavar="NAME", help="Of feature extraction: auto, fp32, int8 (CPU), fp16 (GPU)."),
]
Subset = Annotated[
    str | None, typer.Option(metavar="NAME", help="The subset to use, if the labels have several.")
]
LabelRate = Annotated[
    float | None, typer.Option(metavar="FPS", help="For labels that count frames, such as TSU's.")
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


def call_and_show(verb: Callable[[], Result], show: Callable[[Result], None]) -> None:
    """Shows the result even where some inputs failed, and then lets that failure end the run."""
    try:
        result = verb()
    except IncompleteError as error:
        show(error.result)
        raise
    show(result)
