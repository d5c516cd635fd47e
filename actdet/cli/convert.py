from pathlib import Path
from typing import Annotated

import typer

import actdet


def run(
    source: Annotated[Path, typer.Argument(metavar="IN", help="Labels or predictions.")],
    output: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .json or .csv file, or - for standard output.")
    ],
) -> None:
    """Write labels or predictions in another format."""
    actdet.convert(source, output)
