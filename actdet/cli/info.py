"""Prints the result of `actdet.info`, with a line for each fact."""

from collections.abc import Iterator, Mapping
from typing import Any

from actdet.cli.console import print_table

MOST_ITEMS = 30  # of a list or a dict. --json prints all


def print_info(facts: Mapping[str, Any]) -> None:
    header, *rows = (row for key, value in facts.items() for row in _rows(key, value))
    print_table(header, rows, "<<")


def _rows(key: str, value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict):
        lines = [f"{name}: {_text(item)}" for name, item in value.items() if item is not None]
    elif isinstance(value, list):
        lines = [_text(item, " to ") for item in value]
    else:
        lines = [] if value is None else [_text(value)]
    if len(lines) > MOST_ITEMS:
        lines[MOST_ITEMS - 1 :] = [f"and {len(lines) - MOST_ITEMS + 1:,} more, which --json lists"]
    title = key.removesuffix("_s").replace("_", " ") + " (s)" * key.endswith("_s")
    for number, line in enumerate(lines):
        yield ["" if number else title, line]


def _text(value: Any, between_numbers: str = " × ") -> str:
    if isinstance(value, list):
        has_text = any(isinstance(item, str) for item in value)
        return (", " if has_text else between_numbers).join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
