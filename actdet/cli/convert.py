from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.common import LabelRate


def run(
    source: Annotated[Path, typer.Argument(metavar="IN", help="Labels or predictions.")],
    output: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .json or .csv file, or - for standard output.")
    ],
    label_rate: LabelRate = None,
) -> None:
    """Write labels or predictions in another format."""
    actdet.convert(source, output, label_rate=label_rate)
