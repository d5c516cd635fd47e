"""The tables of `actdet summary`, as the terminal shows them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from actdet.cli.console import print_table
from actdet.reports.summary import Summary, Transition
from actdet.support.text import clock_time
from actdet.timeline import Lane

Row = TypeVar("Row")


def print_summary(rows: Sequence[Summary]) -> None:
    """Rows of zeros are left to the files, as they would bury the rest."""
    _print(
        [row for row in rows if row.count or row.total_s],
        ("video", "<", lambda row: row.video),
        ("label", "<", lambda row: str(Lane(row.subject, row.label))),
        ("bin", ">", lambda row: _time(row.bin_start_s)),
        ("count", ">", lambda row: f"{row.count:,}"),
        ("total", ">", lambda row: _time(row.total_s or None)),
        ("mean", ">", lambda row: _time(row.mean_s)),
        ("first", ">", lambda row: _time(row.first_s)),
        ("observed", ">", lambda row: _time(row.observed_s)),
        ("per min", ">", lambda row: _number(row.rate_per_min, ".2f")),
        ("share", ">", lambda row: _number(row.share if row.total_s else None, ".1%")),
        ("distance px", ">", lambda row: _number(row.distance_px, ",.0f")),
        ("px/s", ">", lambda row: _number(row.speed_px_s, ",.1f")),
        ("start on the clock", "<", lambda row: row.start_clock),
        if_empty="No bouts.",
    )


def print_transitions(rows: Sequence[Transition]) -> None:
    _print(
        rows,
        ("video", "<", lambda row: row.video),
        ("subject", "<", lambda row: row.subject),
        ("bin", ">", lambda row: _time(row.bin_start_s)),
        ("from", "<", lambda row: row.from_label),
        ("to", "<", lambda row: row.to_label),
        ("count", ">", lambda row: f"{row.count:,}"),
        ("share", ">", lambda row: _number(row.share, ".1%")),
        if_empty="No transitions.",
    )


def _print(
    rows: Sequence[Row], *columns: tuple[str, str, Callable[[Row], str | None]], if_empty: str
) -> None:
    """Each column has a title, a side and a cell for a row. Empty columns are left out."""
    if not rows:
        print(if_empty)
        return
    shown = [column for column in columns if any(map(column[2], rows))]
    titles, sides, cells = zip(*shown, strict=True)
    print_table(titles, ([cell(row) or "-" for cell in cells] for row in rows), "".join(sides))


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else clock_time(seconds)


def _number(value: float | None, form: str) -> str | None:
    return None if value is None else format(value, form)
