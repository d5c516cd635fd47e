"""Tables as people save them: any usual delimiter, a title above the header, and empty rows."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields
from actdet.formats.reading import NotLabelsError
from actdet.support.text import listed, tidy

HEADER_WITHIN_ROWS = 200
CHARACTERS_AT_ONCE = 1 << 16

Cell = str | float | None
Row = dict[str, str]
# Takes the number of leading rows that may have stray quotes.
Rows = Callable[[int], Iterable[list[str]]]
# Maps each required column to groups of accepted titles. A later group counts only if the header
# has no title from an earlier one.
Layout = Mapping[str, Sequence[Sequence[str]]]


class Number(str):
    """The text of a workbook's numeric cell, in which a point is always the decimal mark."""

    __slots__ = ()


def named(*columns: str) -> Layout:
    return {column: [[column]] for column in columns}


def row_in(path: Path, sheet: str | None) -> str:
    """How a message names a row, up to its number."""
    return f"{path}: sheet {sheet}, row" if sheet else f"{path}: row"


@dataclass(frozen=True)
class Table:
    """The rows under a header that has all the columns of `layout`."""

    rows: Rows
    path: Path
    layout: Layout
    header_row: int
    header: list[str]
    sheet: str | None = None  # of a workbook
    text: str = ""  # of a text file
    delimiter: str = ""

    def has(self, column: str) -> bool:
        return self.title_of(column) in self.header

    def title_of(self, column: str) -> str:
        """The name that the header has for one of the layout's columns."""
        titles = titles_among(self.header, self.layout.get(column, [[column]]))
        if len(titles) > 1:
            both = f"{titles[0]} twice" if titles[0] == titles[1] else " and ".join(titles[:2])
            raise InputError(
                f"{self.place(self.header_row)}: has the column {both}, of which either could be "
                f"the {column}. Remove or rename one."
            )
        return titles[0] if titles else column

    def above(self) -> list[list[str]]:
        return list(itertools.islice(self.rows(self.header_row), self.header_row - 1))

    def place(self, number: int) -> str:
        return f"{row_in(self.path, self.sheet)} {number}"

    def cells_of(self, columns: Sequence[str]) -> Iterator[str]:
        """Yields the cells of these columns, up to the first row that cannot be parsed."""
        indices = [self.header.index(self.title_of(name)) for name in columns if self.has(name)]
        with suppress(csv.Error):
            for cells in itertools.islice(self.rows(self.header_row), self.header_row, None):
                yield from (cells[index] for index in indices if index < len(cells))

    def read(self, columns: Sequence[str], take: Callable[[Row, str], None]) -> None:
        """Calls `take` with each row and its place. Any ValueError is reported with that place."""
        titles = {column: self.title_of(column) for column in columns}
        rows = itertools.islice(enumerate(self.rows(self.header_row), 1), self.header_row, None)
        number, header = self.header_row, self.header
        required = [self.title_of(column) for column in self.layout if self.has(column)]
        first = min(map(header.index, required))
        with fields.Faults() as faults:
            try:
                for number, cells in rows:
                    if not any(cells):
                        continue
                    # Files that were concatenated repeat the header, perhaps with other columns.
                    if _is_header(cells, first, required):
                        header = column_names(cells)
                        continue
                    with faults.at(place := self.place(number), "a row of its table"):
                        take(self._row(cells, header, titles), place)
            except csv.Error as error:
                raise InputError(f"{self.place(number + 1)}: has a quote out of place.") from error

    def _row(self, cells: list[str], header: list[str], titles: Mapping[str, str]) -> Row:
        if any(cells[len(header) :]) and not self.sheet:
            raise ValueError("it has more cells than the header; put quotes around any commas")
        row = dict(zip(header, cells, strict=False))
        return {name: row.get(title, "") for name, title in titles.items()}


def delimited(text: str, strip: bool = True) -> dict[str, Rows]:
    """The ways in which the text might split into cells, by their delimiter."""
    return {delimiter: partial(_split, text, delimiter, strip) for delimiter in ",;\t"}


def find_table(
    readings: Mapping[str, Rows],
    path: Path,
    layouts: Sequence[Layout],
    sheet: str | None = None,
    text: str = "",
) -> Table:
    """Finds the first row with all the columns of a layout. The last layout is the default.

    A header that nearly fits is an `InputError`. If none comes close, it is a `NotLabelsError`.
    """
    usual = layouts[-1]
    nearest, missing, titles = usual, list(usual), list[str]()
    for delimiter, rows in readings.items():
        for number, cells in enumerate(first_rows(rows), 1):
            header = column_names(cells)
            for layout in layouts:
                lacking = [
                    name for name, groups in layout.items() if not titles_among(header, groups)
                ]
                if not lacking:
                    return Table(rows, path, layout, number, header, sheet, text, delimiter)
                # An error names another layout than the default only if one column is missing.
                if layout is usual:
                    is_nearer = len(lacking) <= len(missing)
                else:
                    is_nearer = len(lacking) == 1 < len(missing) and len(layout) > 2
                if is_nearer:
                    nearest, missing, titles = layout, lacking, header
    found = len(nearest) - len(missing)
    others = [t for t in titles if t and not any(titles_among([t], g) for g in nearest.values())]
    is_misspelt = found > 1 and any(
        difflib.get_close_matches(title, group, 1, 0.75)
        for name in missing
        for group in nearest[name]
        for title in others
    )
    place = f"{path}: sheet {sheet}" if sheet else path
    instead = f" Its other columns are {listed(others, 8, sort=False)}." if others else ""
    raise (InputError if len(missing) == 1 or is_misspelt else NotLabelsError)(
        f"{place}: has no column {', '.join(missing)}. The header must name {', '.join(nearest)}."
        + instead * (found > 1)
    )


def column_names(cells: list[str]) -> list[str]:
    return list(map(_column_name, cells))


@lru_cache(maxsize=1024)
def _column_name(cell: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", tidy(cell))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def _is_header(cells: list[str], first: int, titles: list[str]) -> bool:
    """Whether the row has all the titles. Its cell `first` settles that for nearly every row."""
    may_be = first < len(cells) and _column_name(cells[first]) in titles
    return may_be and set(titles) <= set(column_names(cells))


def titles_among(header: list[str], groups: Sequence[Sequence[str]]) -> list[str]:
    return next(filter(None, ([name for name in header if name in group] for group in groups)), [])


def first_rows(rows: Rows) -> Iterator[list[str]]:
    try:
        yield from itertools.islice(rows(HEADER_WITHIN_ROWS), HEADER_WITHIN_ROWS)
    except csv.Error:
        return


def _split(text: str, delimiter: str, strip: bool, lenient: int) -> Iterator[list[str]]:
    lines = itertools.chain.from_iterable(_blocks(text))
    read = partial(csv.reader, lines, delimiter=delimiter, skipinitialspace=True)
    # Below the header, one stray quote would swallow all the rows after it.
    rows = itertools.chain(itertools.islice(read(), lenient), read(strict=True))
    return ([cell.strip() for cell in cells] for cells in rows) if strip else rows


def _blocks(text: str) -> Iterator[io.StringIO]:
    """Some whole lines at a time, because a `StringIO` takes four bytes for each character."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + CHARACTERS_AT_ONCE) + 1 or len(text)
        yield io.StringIO(text[start:end])
        start = end
