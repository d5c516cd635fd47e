"""Tells apart, by their content, the formats that share an extension."""

import gzip
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import (
    activitynet,
    boris,
    boris_export,
    charades,
    dense_json,
    elan_export,
    fields,
    frame_header,
    frame_reader,
    label_studio,
    merging,
    sheet,
    thumos,
    tsu,
    via,
    workbook,
)
from actdet.formats.read_options import NotLabelsError, ReadOptions
from actdet.formats.table import Table, delimited, find_table
from actdet.support.files import MAX_TEXT_BYTES, read_text
from actdet.timeline import MadeBy, Timeline

# A new CSV dialect needs its layout here and a branch in `_parse`, which defaults to BORIS.
_OTHER_TABLES = [*boris_export.LAYOUTS, via.EXPORT, charades.COLUMNS]
_LAYOUTS = [sheet.EXACT, *_OTHER_TABLES, tsu.COLUMNS, sheet.LAYOUT]


def read_json(path: Path, read_options: ReadOptions) -> Timeline:
    document = fields.json_document(read_text(path), path)
    if dense_json.fits(document):
        return dense_json.parse(document, path, read_options)
    if activitynet.fits(document):
        # The official scorer requires a version, so labels without one are not a benchmark's.
        read_options.keeps_repeats = "version" in document or "results" in document
        return activitynet.parse(document, path)
    if label_studio.fits(document):
        return label_studio.parse(document, path, read_options)
    if via.fits(document):
        return via.parse_project(document, path, read_options)
    raise NotLabelsError(
        f"{path}: has neither `results` (predictions) nor `database` (labels) at its top, and is "
        "not the file of an annotation tool or a benchmark that docs/formats.md lists."
    )


def read_boris(path: Path, read_options: ReadOptions) -> Timeline:
    text = _unpacked(path) if path.suffix.lower() == ".gz" else read_text(path)
    return boris.parse(fields.json_document(text, path, keep_repeats=True), path, read_options)


def _unpacked(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of 1 GiB.")
        return content.decode("utf-8-sig")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot be unpacked: {error}.") from error


def read_delimited(path: Path, read_options: ReadOptions) -> Timeline:
    return _parse_text(read_text(path), path, read_options)


def read_workbook(path: Path, read_options: ReadOptions) -> Timeline:
    """Every sheet that has a header is read."""
    parts, others, has_table, made_by = [], [], False, MadeBy()
    with fields.Faults() as faults:
        for title, rows in workbook.sheets(path, read_options.remarks).items():
            with faults.collected():
                try:
                    timeline = _parse_sheet(rows, path, title, read_options)
                except NotLabelsError as error:
                    if any(map(any, rows)):
                        others.append((title, error))
                    continue
                has_table, made_by = True, timeline.made_by
                parts += merging.parts_of(timeline, f"sheet {title}")
        timeline = merging.timeline_of(parts, path, read_options.remarks, may_choose=False)
    if not has_table:
        raise others[0][1] if others else NotLabelsError(f"{path}: its visible sheets are empty.")
    for title, _ in others:
        read_options.remarks.add("left out {} without a header for labels", "sheet", title)
    return replace(timeline, made_by=made_by)


def _parse_sheet(
    rows: list[list[str]], path: Path, title: str, read_options: ReadOptions
) -> Timeline:
    readings = {"": partial(_already_split, rows)}
    if not (header := frame_header.find(readings, path)):
        return _parse(find_table(readings, path, _LAYOUTS, title), read_options)
    if any(header.titles[workbook.MAX_COLUMNS - 1 :]):
        raise InputError(f"{path}: sheet {title}: has too many columns. Save it as a .csv file.")
    return frame_reader.parse(header, path, read_options, title)


def read_txt(path: Path, read_options: ReadOptions) -> Timeline:
    text = read_text(path)
    try:  # spreadsheets save tab-separated text under this extension too
        return _parse_text(text, path, read_options)
    except NotLabelsError:
        if not thumos.fits(text, path):
            raise NotLabelsError(
                f"{path}: is none of the text files that hold labels: a sheet whose header names "
                "video, label, start_s and end_s, ELAN's tab-delimited export, or rows of "
                "`video start end`."
            ) from None
    is_submission = len(text.partition("\n")[0].split()) > len(charades.CLASSES)
    return (charades.parse_submission if is_submission else thumos.parse)(text, path)


def _parse_text(text: str, path: Path, read_options: ReadOptions) -> Timeline:
    if header := frame_header.find(delimited(text, strip=False), path):
        return frame_reader.parse(header, path, read_options)
    try:
        table = find_table(delimited(text), path, _LAYOUTS, text=text)
    except InputError:
        if columns := elan_export.columns_of(text):
            return elan_export.parse(text, columns, path, read_options)
        raise
    return _parse(table, read_options)


def _already_split(rows: list[list[str]], lenient: int) -> list[list[str]]:
    return rows


def _parse(table: Table, read_options: ReadOptions) -> Timeline:
    # A TSU sheet that has gained a column for the video is an ordinary one.
    if table.layout is tsu.COLUMNS and not replace(table, layout=sheet.LAYOUT).has("video"):
        return tsu.parse(table, read_options)
    if not any(table.layout is layout for layout in _OTHER_TABLES):
        return sheet.parse(table, read_options)
    if table.layout is charades.COLUMNS:
        return charades.parse_labels(table, read_options)
    parse = via.parse_export if table.layout is via.EXPORT else boris_export.parse
    return parse(table, read_options)
