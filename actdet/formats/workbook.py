"""Excel workbooks, as rows of text like those of a CSV."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actdet.errors import ActdetError, InputError
from actdet.formats.reading import Remarks
from actdet.formats.table import Cell, Number
from actdet.support.files import MAX_TEXT_BYTES, unreadable

MAX_ROWS, MAX_COLUMNS = 1_048_576, 256
DAY_S = 24 * 3600


def sheets(path: Path, remarks: Remarks) -> dict[str, list[list[str]]]:
    """The visible sheets by name. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_TEXT_BYTES:
                raise InputError(f"{path}: unpacks to over the limit of 1 GiB.")
            book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in book.worksheets:
                if sheet not in visible:
                    remarks.add("left out {}", "hidden sheet", sheet.title)
            return {sheet.title: _rows(sheet, remarks) for sheet in visible}
    except InputError:
        raise
    except OSError as error:
        raise unreadable(path, error) from error
    # A damaged workbook fails in openpyxl with errors of many unrelated classes.
    except Exception as error:
        raise InputError(
            f"{path}: is damaged, has a password, or is not an .xlsx workbook. Save it as one."
        ) from error


def render(rows: Sequence[Sequence[Cell]], title: str = "timeline") -> bytes:
    import openpyxl
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(rows) > MAX_ROWS:
        raise ActdetError(f"A workbook holds {MAX_ROWS:,} rows. Write a .csv file.")
    book: Any = openpyxl.Workbook()
    book.active.title, book.active.freeze_panes = title, "A2"
    for number, row in enumerate(rows, 1):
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


def _rows(sheet: Any, remarks: Remarks) -> list[list[str]]:
    """Reads a typed `1:15` as minutes and seconds, although Excel stores it as hours and minutes.

    From `24:00` on, Excel appends `:00`. The rest of the column then shows whether hours are meant.
    """
    sheet.reset_dimensions()  # some programs state too few rows
    rows: list[list[str]] = []
    in_minutes, in_hours, doubtful = set(), set(), []
    for _, cells in zip(range(MAX_ROWS), sheet.iter_rows(), strict=False):
        rows.append(row := [])
        for column, cell in enumerate(cells[:MAX_COLUMNS]):
            if (seconds := _seconds(cell.value)) is None:
                row.append(_text(cell.value))
                continue
            shown = re.sub(r"\[\$.*?\]", "", cell.number_format.lower())  # without its language
            if "s" not in shown:
                in_minutes.add(column)
                seconds /= 60
            elif shown.startswith("[h]") and seconds >= DAY_S and not seconds % 60:
                doubtful.append((row, column, seconds, cell.coordinate))
            elif "h" in shown:
                in_hours.add(column)
            row.append(Number(round(seconds, 6)))
    for row, column, seconds, address in doubtful:
        if column in in_minutes or column not in in_hours:
            row[column] = Number(seconds / 60)
            sentence = "read {} such as 25:30:00 as minutes and seconds, which Excel shows so"
            remarks.add(sentence, "time", f"{sheet.title}!{address}")
    return rows


def _seconds(value: Any) -> float | None:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    return value.total_seconds() if isinstance(value, datetime.timedelta) else None


def _text(value: Any) -> str:
    if isinstance(value, float):
        return Number(int(value) if value.is_integer() else value)
    return "" if value is None else str(value).strip()
