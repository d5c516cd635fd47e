"""Excel workbooks, as rows of text like those of a CSV."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from actdet.errors import ActdetError, InputError
from actdet.files import MAX_TEXT_BYTES, unreadable
from actdet.formats.sheet import Cell

MAX_ROWS, MAX_COLUMNS = 1_048_576, 256


def sheets(path: Path) -> dict[str, list[list[str]]]:
    """The visible sheets by name. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_TEXT_BYTES:
                raise InputError(f"{path}: unpacks to over the limit of 1 GiB.")
            book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True)
            return {s.title: _rows(s) for s in book.worksheets if s.sheet_state == "visible"}
    except InputError:
        raise
    except OSError as error:
        raise unreadable(path, error) from error
    # A damaged workbook fails in openpyxl with errors of many unrelated classes.
    except Exception as error:
        raise InputError(
            f"{path}: is damaged, has a password, or is not an .xlsx workbook. Save it as one."
        ) from error


def render(rows: Iterable[Sequence[Cell]]) -> bytes:
    import openpyxl
    from openpyxl.utils.exceptions import IllegalCharacterError

    book: Any = openpyxl.Workbook()
    book.active.title, book.active.freeze_panes = "timeline", "A2"
    for number, row in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise ActdetError(f"A workbook holds {MAX_ROWS:,} rows. Write a .csv file.")
        for column, value in enumerate(row, 1):
            try:
                cell = book.active.cell(number, column, value)
            except IllegalCharacterError:
                raise ActdetError(f"A workbook cannot hold {value!r}. Write a .csv file.") from None
            if isinstance(value, str):
                cell.data_type = "s"  # and never a formula
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs state too few rows
    rows = []
    for _, cells in zip(range(MAX_ROWS), sheet.iter_rows(), strict=False):
        rows.append([_text(cell) for cell in cells[:MAX_COLUMNS]])
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        # Excel takes a typed `1:15` for hours and minutes, but shows it and exports it as typed.
        is_hours = "s" not in cell.number_format.lower()
        return repr(round(value.total_seconds() / (60 if is_hours else 1), 6))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
