"""Tells apart, by their content, the formats that share an extension."""

import gzip
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from actdet.errors import InputError
from actdet.files import MAX_TEXT_BYTES, read_text
from actdet.formats import (
    activitynet,
    boris,
    boris_export,
    charades,
    dense_json,
    fields,
    label_studio,
    sheet,
    thumos,
    tsu,
    via,
    workbook,
)
from actdet.formats.reading import Reading
from actdet.formats.table import NoTableError, Table, delimited, find_table
from actdet.timeline import Timeline

_OTHER_TABLES = [boris_export.AGGREGATED, boris_export.TABULAR, via.EXPORT, charades.COLUMNS]
_LAYOUTS = [sheet.EXACT, *_OTHER_TABLES, tsu.COLUMNS, sheet.LAYOUT]


def read_json(path: Path, reading: Reading) -> Timeline:
    document = fields.json_document(read_text(path), path)
    if dense_json.fits(document):
        return dense_json.parse(document, path, reading.rate)
    if not activitynet.fits(document) and label_studio.fits(document):
        return label_studio.parse(document, path, reading)
    reading.in_seconds(path)
    if via.fits(document):
        return via.parse_project(document, path, reading)
    return activitynet.parse(document, path)


def read_boris(path: Path, reading: Reading) -> Timeline:
    reading.in_seconds(path)
    if path.suffix.lower() != ".gz":
        return boris.parse(fields.json_document(read_text(path), path), path, reading)
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of 1 GiB.")
        text = content.decode("utf-8-sig")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot be unpacked: {error}.") from error
    return boris.parse(fields.json_document(text, path), path, reading)


def read_delimited(path: Path, reading: Reading) -> Timeline:
    text = read_text(path)
    return _parse(find_table(delimited(text), path, _LAYOUTS, text=text), reading)


def read_workbook(path: Path, reading: Reading) -> Timeline:
    """Every sheet that has a header is read."""
    timeline, tables, errors = Timeline(), [], []
    for title, rows in workbook.sheets(path).items():
        try:
            tables.append(find_table([partial(_given, rows)], path, _LAYOUTS, title))
        except NoTableError as error:
            errors.append(error)
    if not tables:
        raise errors[0] if errors else InputError(f"{path}: has no visible sheet.")
    for table in tables:
        part = _parse(table, reading)
        if shared := sorted(part.videos.keys() & timeline.videos.keys()):
            raise InputError(
                f"{path}: sheet {table.sheet} has {shared[0]}, as an earlier sheet does. Hide or "
                "remove the sheets that should not count, or put a video's rows in one."
            )
        timeline.videos |= part.videos
    return timeline


def read_words(path: Path, reading: Reading) -> Timeline:
    text = read_text(path)
    # Spreadsheets save tab-separated text under this extension too.
    with suppress(NoTableError):
        return _parse(find_table(delimited(text), path, _LAYOUTS, text=text), reading)
    reading.in_seconds(path)
    is_submission = len(text.partition("\n")[0].split()) > len(charades.CLASSES)
    return (charades.parse_submission if is_submission else thumos.parse)(text, path)


def _given(rows: list[list[str]], lenient: int) -> list[list[str]]:
    return rows


def _parse(table: Table, reading: Reading) -> Timeline:
    # A TSU sheet that has gained a column for the video is an ordinary one.
    if table.layout is tsu.COLUMNS and not replace(table, layout=sheet.LAYOUT).has("video"):
        return tsu.parse(table, reading)
    if not any(table.layout is layout for layout in _OTHER_TABLES):
        return sheet.parse(replace(table, layout=sheet.LAYOUT), reading)
    reading.in_seconds(table.path)
    if table.layout is charades.COLUMNS:
        return charades.parse_labels(table)
    parse = via.parse_export if table.layout is via.EXPORT else boris_export.parse
    return parse(table, reading)
