"""Recognises a per-frame table, and tells its behaviours from its other columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields, workbook
from actdet.formats.format import Document
from actdet.formats.frames.projects import simba_classifiers
from actdet.formats.reading import NotLabelsError
from actdet.formats.sheets import sheet
from actdet.formats.table import Rows, column_names, first_rows, titles_among
from actdet.support.text import tidy
from actdet.timeline import Lane

ABSENT, PRESENT, UNLABELLED, BLANK, INVALID = 0, 1, -1, -2, -3  # what a cell can say
FRAME, BACKGROUND = "frame", "background"
CORRECTED = "targets_inserted"  # the folder of SimBA's labels

_WORDS = {
    **{"": BLANK, "true": PRESENT, "yes": PRESENT, "false": ABSENT, "no": ABSENT},
    **dict.fromkeys(["na", "n/a", "#n/a", "nan", "null", "none"], UNLABELLED),
}
_FRAME_TITLE = re.compile(r"frames?(_?(index|idx|number|num|no|nr|id))?")
# pandas gives these to the rows of any table. `scorer` is left over from DeepLabCut's header.
_INDEX_TITLES = ("", "unnamed_0", "index", "scorer")
_GROUPED = re.compile(r"\d{1,3}([,.' \xa0\u202f]\d{3})+")
# SimBA's last features, which may hold only 0 and 1, stand right before its behaviours.
_SIMBA_FLAG = re.compile(r"low_prob_detections.*|.+_(in_zone|facing)")
_SUBJECT_END = re.compile(r"(?<!\\): ")


@dataclass(frozen=True)
class Header:
    """Which column of a per-frame table holds what, as positions in `titles`."""

    rows: Rows
    row: int
    titles: list[str]
    frame: int | None
    background: int | None
    behaviours: list[int]  # as far as the first rows show
    probabilities: dict[int, int]  # by behaviour
    follows_features: bool = False  # so only its place at the end marks a column as a behaviour
    sheet: str | None = None  # of a workbook


@lru_cache(maxsize=256)
def state_of(cell: str) -> int:
    text = tidy(cell).lower().replace("\u2212", "-")
    if text in _WORDS:
        return _WORDS[text]
    value = fields.optional_number(text.replace(",", "."))
    return int(value) if value is not None and value in (ABSENT, PRESENT, UNLABELLED) else INVALID


def frame_number(cell: str) -> int | None:
    text = tidy(cell)
    digits = re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text.replace(",", ".")
    value = fields.optional_number(digits)
    return int(value) if value is not None and value.is_integer() else None


def title_of(label: str, subject: str | None) -> str:
    """A column's title. A backslash keeps a colon within a name from ending the subject."""
    return str(Lane(subject and subject.replace(": ", "\\: "), label.replace(": ", "\\: ")))


def label_and_subject(title: str) -> tuple[str, str | None]:
    *subject, label = (tidy(p).replace("\\: ", ": ") for p in _SUBJECT_END.split(title, 1))
    return label, subject[0] or None if subject else None


def find(document: Document) -> Header | None:
    """The header of a per-frame table, if the rows are one. A title may stand above it."""
    for rows in document.rows(strip=False).values():
        numbered = enumerate(first_rows(rows), 1)
        filled = [(number, cells) for number, cells in numbered if "".join(cells).strip()]
        for position, (number, cells) in enumerate(filled[:-1], 1):
            if _may_be_header(cells, filled[position][1]):
                below = [row for _, row in filled[position:] if row != cells]
                if header := _header(rows, number, cells, below, document.path):
                    if document.sheet and any(header.titles[workbook.MAX_COLUMNS - 1 :]):
                        place = f"{document.path}: sheet {document.sheet}"
                        raise InputError(f"{place}: has too many columns. Save it as a .csv file.")
                    return replace(header, sheet=document.sheet)
            if len(_sheet_columns(column_names(cells))) > 1:
                return None
    return None


def _may_be_header(cells: list[str], next_row: list[str]) -> bool:
    """Rules out most rows quickly. Only DeepEthogram's tables may have numbers for titles."""
    if BACKGROUND in cells[:2]:
        return True
    if len(cells) == 1 and re.search("[,;\t]", cells[0]):  # it has another delimiter
        return False
    titles = [cell for cell in cells if cell.strip()]
    words = [c for c in titles if state_of(c) == INVALID and fields.optional_number(c) is None]
    if words == titles and any(_FRAME_TITLE.fullmatch(word.lower()) for word in words):
        return True  # or a row of units below it would be taken for the header
    has_number = any(state_of(cell) > BLANK or cell.strip().isdecimal() for cell in next_row)
    return has_number and 2 * len(words) >= len(titles)


def _sheet_columns(names: list[str]) -> dict[str, int]:
    found = {column: titles_among(names, groups) for column, groups in sheet.LAYOUT.items()}
    return {column: names.index(titles[0]) for column, titles in found.items() if titles}


def _header(
    rows: Rows, number: int, cells: list[str], below: list[list[str]], path: Path
) -> Header | None:
    titles = [tidy(sheet.from_text(cell.strip())) for cell in cells]
    names = column_names(titles)
    columns = [
        [row[at] for row in below if at < len(row) and row[at].strip()] for at in range(len(cells))
    ]
    used = [at for at, title in enumerate(titles) if title or columns[at]]
    frame = _frame_column(names, used, columns)
    others = [at for at in used if at != frame]
    binary = [
        at
        for at in others
        if titles[at] and 2 * sum(state_of(c) == INVALID for c in columns[at]) <= len(columns[at])
    ]
    background = next((at for at in binary if titles[at].lower() == BACKGROUND), None)
    is_named = frame is not None and bool(_FRAME_TITLE.fullmatch(names[frame]))
    if background is not None and (frame is not None or binary == others):
        binary.remove(background)
        return Header(rows, number, titles, frame, background, binary, {})

    of_sheet = _sheet_columns(names)
    if len(of_sheet) > 2 or any(at not in binary for c, at in of_sheet.items() if c != "video"):
        return None
    places = {name: at for at, name in enumerate(names)}
    scored = {at: places.get(f"probability_{names[at]}") for at in binary}
    probabilities = {at: other for at, other in scored.items() if other is not None}
    has_pose = any(name.endswith("_x") and f"{name[:-1]}y" in places for name in places)
    if not (is_named or has_pose or probabilities or binary == others):
        return None  # such as a list of animals, with a 0/1 column for their treatment
    follows_features = False
    if has_pose or probabilities:
        classifiers = simba_classifiers([path])
        if probabilities or classifiers:
            binary = [at for at in binary if at in probabilities or titles[at] in classifiers]
        else:
            features = [at for at in others if at not in binary or _SIMBA_FLAG.fullmatch(names[at])]
            binary, follows_features = [at for at in binary if at > max(features, default=-1)], True
    if CORRECTED in (path.absolute().parent.name, path.stem[-len(CORRECTED) :]):
        probabilities = {}  # left over from the predictions that a person has corrected
    if not (any(columns[at] for at in binary) or (binary and is_named and binary == others)):
        if has_pose and frame is not None:
            raise NotLabelsError(f"{path}: has poses, but no column of 0 and 1 for a behaviour.")
        return None
    return Header(rows, number, titles, frame, None, binary, probabilities, follows_features)


def _frame_column(names: list[str], used: list[int], columns: Sequence[list[str]]) -> int | None:
    named = [at for at in used if _FRAME_TITLE.fullmatch(names[at])]
    for at in named + [at for at in used if names[at] in _INDEX_TITLES]:
        numbers = [frame_number(cell) for cell in columns[at]]
        # A behaviour may be called `frame` too, but it would repeat its values.
        if 2 * len(set(numbers) - {None}) > min(len(numbers), 4):
            return at
    return None
