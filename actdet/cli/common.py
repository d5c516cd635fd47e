"""What several commands share."""

from collections.abc import Callable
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


def call_and_show(verb: Callable[[], Result], show: Callable[[Result], None]) -> None:
    """Shows the result even where some inputs failed, and then lets that failure end the run."""
    try:
        result = verb()
    except IncompleteError as error:
        show(error.result)
        raise
    show(result)
