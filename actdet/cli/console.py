"""Results go to standard output. Messages and progress go to standard error."""

import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from actdet.inputs import without_secrets
from actdet.support import progress
from actdet.support.text import printable


def without_given_secrets(message: str) -> str:
    """Any command may be given a camera's address by mistake, and quote it, also as a path."""
    for given in (x for x in sys.argv[1:] if x != without_secrets(x) and not os.path.lexists(x)):
        message = message.replace(given, without_secrets(given))
        message = message.replace(str(Path(given)), without_secrets(given))
    return message


class _Messages(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        prefix = {logging.WARNING: ("note: ", "yellow"), logging.ERROR: ("error: ", "bold red")}
        # Only errors have several lines. With the indent, no file name can pass for a message.
        message = without_given_secrets(record.getMessage())
        lines = message.split("\n") if record.levelno == logging.ERROR else [message]
        text = "\n  ".join(map(printable, lines))
        try:
            self._console.print(Text.assemble(prefix.get(record.levelno, ""), text), soft_wrap=True)
        except OSError:  # on Windows, a closed pipe is no `BrokenPipeError`
            self._console.on_broken_pipe()


class _StandardError(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and lose the work of `actdet ... 2>&1 | head`."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def attach_to_terminal() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    console = _StandardError(stderr=True, highlight=False)
    progress.show_on(console)
    log = logging.getLogger("actdet")
    log.handlers, log.propagate = [_Messages(console)], False
    log.setLevel(logging.INFO)


def _be_quiet(is_wanted: bool) -> None:
    if is_wanted:
        progress.show_on(None)
        logging.getLogger("actdet").setLevel(logging.ERROR)
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", callback=_be_quiet, help="Print only results and errors.")
]


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2), flush=True)


def print_paths(paths: Iterable[Path]) -> None:
    for path in paths:
        print(printable(str(path)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> None:
    """`align` has a `<` or `>` per column. Nothing is wrapped or cut, so lines can be searched."""
    table = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = zip(row, gaps, align, strict=True)
        print("  ".join(c + gap if side == "<" else gap + c for c, gap, side in cells).rstrip())
