"""Builds a command's options and its `--help` from the declarations in `api/options.py`."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from actdet.api.keywords import Argument, Declaration, alternatives, declarations
from actdet.cli.console import Quiet, without_given_secrets
from actdet.errors import UsageError

Keywords = dict[str, Any]  # for the Python function
Parser = Callable[[list[str]], Any]  # takes the values of a repeated option
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x1f]|\0\0\0")


class CommandWithPanels(TyperCommand):
    """Plain text, because Typer's own panels are slow to import and read `[...]` as markup."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        fail = ctx.fail  # it quotes the arguments that are too many
        ctx.fail = lambda message: fail(without_given_secrets(message))
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [
            "[OPTIONS]",
            *(p.metavar or "" for p in self.params if isinstance(p, TyperArgument)),
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                argument = parameter.metavar or "", parameter.help or ""
                panels.setdefault("Arguments", []).append(argument)
            elif record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                panels.setdefault(title, []).append(record)
        width = max(len(name) for records in panels.values() for name, _ in records)
        for title, records in panels.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in records])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")


def command(
    app: typer.Typer,
    name: str,
    options: type,
    examples: Iterable[str],
    parsers: Mapping[str, Parser] | None = None,
) -> Callable[[Callable[..., None]], None]:
    """Adds a command whose function gets the `options` as keywords for the Python function.

    Any further parameters of the function are options of the command line alone.
    """
    declared = {item.name: item for item in declarations(options)}
    parse = {key: _with_standard_input for key, item in declared.items() if _is_input_list(item)}

    def register(function: Callable[..., None]) -> None:
        def run(quiet: bool, **values: Any) -> None:
            keywords = {key: value for key in declared if (value := values.pop(key)) is not None}
            for key, parser in {**parse, **(parsers or {})}.items():
                if key in keywords:
                    keywords[key] = parser(keywords[key])
            function(keywords, **values)

        _, *own = inspect.signature(function).parameters.values()
        parameters = [_parameter(item, options) for item in declared.values()]
        parameters += [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
        quiet = inspect.Parameter("quiet", inspect.Parameter.KEYWORD_ONLY, annotation=Quiet)
        parameters.append(quiet.replace(default=False))
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        epilog = "\n".join(examples)
        app.command(name, cls=CommandWithPanels, help=function.__doc__, epilog=epilog)(run)

    return register


def _parameter(item: Declaration, command_options: type) -> inspect.Parameter:
    """What is neither a number nor a flag is passed on as text. A list is a repeated option."""
    option, text, default = item.option, item.option.help, item.default
    kind: Any = next((t for t in (str, bool, int, float) if t in alternatives(item.type)), str)
    if _is_list(item):
        kind, default = list[str], MISSING if default is MISSING else None
    if isinstance(option, Argument):
        if _is_list(item):
            text = text.replace(".", ", or - for a list on standard input.", 1)
        info = typer.Argument(metavar=option.metavar, help=text)
    else:
        if _is_list(item):
            listed = ",".join(map(str, item.default or ()))
            text += f"  [default: {listed}]" if listed else " May be repeated."
        info = typer.Option(
            *option.flags or ["--" + item.name.replace("_", "-")],
            metavar=option.metavar or None,
            help=text,
            rich_help_panel=None if item.group is command_options else item.group.__doc__,
        )
    return inspect.Parameter(
        item.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if default is MISSING else default,
        annotation=Annotated[kind, info],
    )


def _is_list(item: Declaration) -> bool:
    return any(kind is not str and issubclass(kind, Iterable) for kind in alternatives(item.type))


def _is_input_list(item: Declaration) -> bool:
    return isinstance(item.option, Argument) and _is_list(item)


def _with_standard_input(paths: list[str]) -> list[str]:
    """Puts the names from standard input in place of `-`: one a line, or from `find -print0`."""
    if "-" not in paths:
        return paths
    start = sys.stdin.buffer.read(1 << 12)  # a camera's stream would never end
    if len(_CONTROL_BYTES.findall(start)) > 1:
        raise UsageError(
            "-: stands for a list of files in UTF-8, but standard input holds something else. For "
            "a video there, use `actdet watch -`."
        )
    text = (start + sys.stdin.buffer.read()).removeprefix(b"\xef\xbb\xbf")
    names = text.split(b"\0") if b"\0" in text else text.splitlines()
    if not (listed := [os.fsdecode(name) for name in names if name.strip()]):
        raise UsageError("-: standard input lists no file.")
    return [path for given in paths for path in (listed if given == "-" else [given])]
