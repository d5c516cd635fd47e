"""The command line: runs a command, and turns its errors into messages and an exit status."""

import logging
import os
import sys
from typing import Annotated

import typer

from actdet.cli.commands import app
from actdet.cli.console import Quiet, attach_to_terminal
from actdet.errors import ActdetError, IncompleteError, UsageError
from actdet.support.text import counted
from actdet.support.version import __version__

log = logging.getLogger(__name__)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"actdet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    quiet: Quiet = False,
) -> None:
    pass


def main() -> None:
    attach_to_terminal()
    # PyTorch's threads would spin while they wait for each other, and starve on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Taken out here, so that it works before and after the command's name.
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    try:
        app(arguments, prog_name="actdet")
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        if message := _explain(error):
            log.error("%s", message)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _explain(error: Exception) -> str | None:
    if isinstance(error, IncompleteError):
        # Each problem was printed when it arose, and may have scrolled away since.
        if not getattr(error.result, "videos", error.result):
            return None
        inputs = counted(len(error.problems), "input")
        return f"{inputs} failed or could only partly be read (see above). The rest is finished."
    if isinstance(error, ActdetError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{type(error).__name__}: {error}. This is a fault in actdet; --debug shows where."
