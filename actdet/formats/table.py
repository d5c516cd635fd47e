"""CSV as people save it: any usual delimiter, a title above the header, and empty rows."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from actdet.errors import InputError
from actdet.text import tidy

HEADER_WITHIN_ROWS = 50

Row = dict[str, str]


@dataclass(frozen=True)
class Table:
    text: str
    path: Path
    delimiter: str
    header_row: int
    columns: list[str]

    def has(self, columns: Collection[str]) -> bool:
        return set(columns) <= set(self.columns)

    def read(self, columns: Sequence[str], take: Callable[[Row], None]) -> None:
        """Hands `take` these cells of each row. A ValueError that it raises names the row."""
        if twice := [name for name in columns if self.columns.count(name) > 1]:
            raise InputError(f"{self.path}: has the column {twice[0]} twice. Remove one.")
        # Read leniently, one stray quote would swallow all the rows after it.
        rows = _rows(self.text, self.delimiter, strict=True)
        number = self.header_row
        try:
            for number, cells in itertools.islice(rows, self.header_row, None):  # noqa: B007
                if not any(cells) or _column_names(cells) == self.columns:
                    continue
                if any(cells[len(self.columns) :]):
                    raise ValueError(
                        "it has more cells than the header; put quotes around any commas"
                    )
                row = dict(zip(self.columns, cells, strict=False))
                take({name: row.get(name, "") for name in columns})
        except ValueError as error:
            raise InputError(f"{self.path}: row {number}: {error}.") from error
        except csv.Error as error:
            raise InputError(f"{self.path}: row {number + 1}: has a quote out of place.") from error


def find_table(text: str, path: Path, layouts: Sequence[Sequence[str]]) -> Table:
    """The table under the first row that names all the columns of one layout."""
    nearest, missing = layouts[0], list(layouts[0])
    for delimiter in ",;\t":
        for number, cells in itertools.islice(_rows(text[:100_000], delimiter), HEADER_WITHIN_ROWS):
            columns = _column_names(cells)
            for layout in layouts:
                lacking = [name for name in layout if name not in columns]
                if not lacking:
                    return Table(text, path, delimiter, number, columns)
                # Another layout than the usual one is named only where little is missing.
                if len(lacking) < len(missing) and (layout == layouts[0] or len(lacking) == 1):
                    nearest, missing = layout, lacking
    raise InputError(
        f"{path}: has no column {', '.join(missing)}. The header must name {', '.join(nearest)}."
    )


def _rows(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    for number, cells in enumerate(reader, 1):
        yield number, [cell.strip() for cell in cells]


def _column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]+", "_", tidy(cell).lower()).strip("_") for cell in cells]
