"""Checks on single values, shared by all readers. They raise ValueError with the cause."""

import math
from typing import Any

from actdet.text import tidy
from actdet.timeline import Span


def number(value: Any) -> float:
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{str(value)[:40]!r} is not a number")
    return result


def span(value: Any) -> Span:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"{str(value)[:40]} is not a pair of start and end")
    start, end = number(value[0]), number(value[1])
    if end < start:
        raise ValueError(f"the end, {end:g}, lies before the start, {start:g}")
    return start, end


def name(value: Any, of: str) -> str:
    if not isinstance(value, str | int) or not (text := tidy(str(value))):
        raise ValueError(f"the {of} is missing")
    return text
