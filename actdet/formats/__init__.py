"""The table of formats, and reading a timeline from any of them.

A file's ending narrows the choice, and its content decides. `api/writing.py` writes the files.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from actdet.errors import InputError, UsageError
from actdet.formats import fields, folder, frames, marks, merging, tracks_table, unread, workbook
from actdet.formats.benchmarks import activitynet, charades, dense_json, ms_tcn, thumos, tsu
from actdet.formats.format import Document, TableWith
from actdet.formats.players import chapters, otio, subtitles
from actdet.formats.read_options import ReadOptions
from actdet.formats.reading import NotLabelsError, Reading
from actdet.formats.sheets import dataframe, json_lines, sheet
from actdet.formats.table import HEADER_WITHIN_ROWS
from actdet.formats.tools import boris, boris_export, elan, elan_export, label_studio, observer, via
from actdet.inputs import DataFrame
from actdet.support.files import PathLike
from actdet.timeline import MadeBy, Timeline

STANDARD_OUTPUT = Path("-")

TimelineLike = PathLike | Timeline | DataFrame

# The first that recognises a file reads it.
FORMATS = (
    dense_json.FORMAT,
    activitynet.FORMAT,
    label_studio.FORMAT,
    via.PROJECT,
    ms_tcn.FORMAT,
    frames.FORMAT,
    frames.DEEPETHOGRAM,
    sheet.FORMAT,
    json_lines.FORMAT,
    boris_export.FORMAT,
    observer.FORMAT,
    via.EXPORT,
    charades.LABELS,
    tsu.FORMAT,
    elan_export.FORMAT,
    charades.SUBMISSION,
    thumos.FORMAT,
    elan.FORMAT,
    boris.FORMAT,
    subtitles.FORMAT,
    otio.FORMAT,
    chapters.FORMAT,
    tracks_table.FORMAT,
)
READ = tuple(dict.fromkeys(ending for form in FORMATS for ending in form.read_from))
WRITTEN = {ending: form for form in FORMATS for ending in form.written_to}

_TABLES = [form.recognise for form in FORMATS if form is not sheet.FORMAT]
# A sheet accepts so many titles that the other tables' headers could pass for one.
_LAYOUTS = [
    sheet.EXACT,
    *(layout for table in _TABLES if isinstance(table, TableWith) for layout in table.layouts),
    sheet.LAYOUT,
]
_NOT_LABELS = {
    ".json": "has neither `results` (predictions) nor `database` (labels) at its top, and is not "
    "the file of an annotation tool or a benchmark that docs/formats.md lists.",
    ".txt": "is none of the text files that hold labels: a sheet whose header names video, label, "
    "start_s and end_s, a tool's export that docs/formats.md lists, rows of `video start end`, or "
    "a label on each line.",
}


def read(source: TimelineLike, read_options: ReadOptions | None = None) -> Timeline:
    if isinstance(source, Timeline):
        return source
    reading = Reading(path_of(source) or dataframe.NAME, read_options or ReadOptions())
    if isinstance(source, DataFrame):
        timeline = _cleaned(dataframe.parse(source, reading), reading)
        dataframe.restore_details(timeline, source)
    elif reading.path.is_dir():
        timeline = folder.read(files_of(source), _read_file, reading)
    elif ending_of(reading.path, READ):
        timeline = _read_file(reading)
    else:
        unread.refuse_by_ending(reading.path)
        raise UsageError(
            f"{reading.path}: to be read, a timeline's name must end in {', '.join(READ)}."
        )
    reading.refuse_unused_options()
    reading.remarks.log(reading.path)
    return timeline


def _read_file(reading: Reading) -> Timeline:
    path = reading.path
    if not (ending := ending_of(path, READ)):
        unread.refuse_by_ending(path)
        raise NotLabelsError(path)
    try:
        if ending == ".xlsx":
            return _cleaned(_read_workbook(reading), reading)
        return _cleaned(_parse(Document(path, _LAYOUTS), reading), reading)
    except MemoryError as error:
        raise InputError(f"{path}: is too large for the memory. Split it.") from error


def _parse(document: Document, reading: Reading) -> Timeline:
    """Reads the document in the first format that recognises it."""
    path = document.path
    for form in (form for form in FORMATS if ending_of(path, form.read_from)):
        if form.read and (found := form.recognise(document)) is not None:
            return form.read(found, reading)
    if not document.has_header:
        unread.refuse(path, document.text)
    ending = ending_of(path, _NOT_LABELS)
    if ending == ".json" or (ending and not document.has_header):
        raise NotLabelsError(f"{path}: {_NOT_LABELS[ending]}")
    assert isinstance(document.table, InputError)
    raise document.table


def _read_workbook(reading: Reading) -> Timeline:
    """Joins the labels of all sheets that have a header."""
    path, remarks = reading.path, reading.remarks
    timelines: dict[str, Timeline] = {}
    others = []
    with fields.Faults() as faults:
        for title, cells in workbook.sheets(path, remarks).items():
            with faults.collected():
                try:
                    timelines[title] = _parse(Document(path, _LAYOUTS, title, cells), reading)
                except NotLabelsError as error:
                    if any(map(any, cells)):
                        others.append((title, error, cells))
        parts = [p for title, t in timelines.items() for p in merging.parts_of(t, f"sheet {title}")]
        timeline = merging.timeline_of(parts, reading, may_choose=False)
    if not timelines:
        for _, _, cells in others:
            unread.refuse(path, sheet.render(cells[:HEADER_WITHIN_ROWS]))
        raise others[0][1] if others else NotLabelsError(f"{path}: its visible sheets are empty.")
    for title, *_ in others:
        remarks.add("left out {} without a header for labels", "sheet", title)
    return replace(timeline, made_by=MadeBy.of_all(t.made_by for t in timelines.values()))


def _cleaned(timeline: Timeline, reading: Reading) -> Timeline:
    for video in timeline.videos.values():
        marks.from_segments(video)
        video.segments = [
            s for s in video.segments if not s.is_instant or reading.span_of_point(s.start, s.label)
        ]
    merging.drop_repeated_rows(timeline, reading.remarks, reading.keeps_repeats)
    return timeline


def ending_of(path: Path, endings: Iterable[str]) -> str:
    """The longest of the endings that its name has, or else nothing."""
    return max(filter(path.name.lower().endswith, endings), key=len, default="")


def has_timeline_name(path: Path) -> bool:
    return bool(ending_of(path, [*READ, *WRITTEN]))


def holds_label_files(folder: Path) -> bool:
    """Whether any of its files may hold labels, by its name alone."""
    return any(ending_of(file, READ) for file in files_of(folder))


def holds_trained_on(path: Path) -> bool:
    """Whether a file of this name can say which videos the detector was trained on."""
    form = WRITTEN.get(ending_of(path, WRITTEN))
    return bool(form and form.holds_trained_on)


def path_of(source: TimelineLike | None) -> Path | None:
    return None if source is None or isinstance(source, Timeline | DataFrame) else Path(source)


def files_of(source: TimelineLike | None) -> list[Path]:
    """The files that reading `source` may open."""
    if (path := path_of(source)) is None:
        return []
    if not path.is_dir():
        return [path, thumos.class_list_of(path)] if path.suffix == ".txt" else [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not any(p.startswith((".", "~$")) for p in file.relative_to(path).parts)
    ]


def folders_near(*sources: TimelineLike) -> list[Path]:
    """Where videos may lie beside these timelines: the folder of each one's first file."""
    return [file.parent for source in sources for file in files_of(source)[:1]]
