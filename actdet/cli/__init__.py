"""The command line: a file per command, each of which parses, calls a verb and prints."""

import logging
import sys
from typing import Annotated

import typer

from actdet.cli import clips, convert, detect, evaluate, extract, report, summary, train, weights
from actdet.cli.console import attach_to_terminal
from actdet.errors import ActdetError, IncompleteError, UsageError
from actdet.support.text import counted
from actdet.support.version import __version__

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Find actions in untrimmed video. Start with: actdet detect video.mp4",
    epilog="Add --debug to any command to see the traceback of an error.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("extract")(extract.run)
app.command("detect")(detect.run)
app.command("train")(train.run)
app.command("eval")(evaluate.run)
app.command("report")(report.run)
app.command("convert")(convert.run)
app.command("summary")(summary.run)
app.command("clips")(clips.run)
app.add_typer(weights.app, name="weights")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"actdet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    attach_to_terminal()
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
