"""The record that describes a format, and what its reader and its writer are given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from actdet.errors import InputError
from actdet.formats import fields
from actdet.formats.reading import NotLabelsError, Reading
from actdet.formats.table import Layout, Rows, Table, delimited, find_table
from actdet.support.files import read_text
from actdet.support.outputs import Content
from actdet.timeline import Timeline, VideoTimeline

TEXT_TABLES = ".csv", ".tsv", ".txt"  # spreadsheets save tab-separated text under the last too
TABLES = *TEXT_TABLES, ".xlsx"


@dataclass(frozen=True)
class Document:
    """A file, or one sheet of a workbook. It is parsed once, however many formats look at it."""

    path: Path
    layouts: Sequence[Layout]  # of all the tables that it may hold
    sheet: str | None = None
    cells: Sequence[list[str]] = ()  # of that sheet

    @cached_property
    def text(self) -> str:
        return "" if self.sheet else read_text(self.path)

    @cached_property
    def json(self) -> Any:
        return fields.json_document(self.text, self.path)

    def rows(self, strip: bool = True) -> Mapping[str, Rows]:
        """The ways in which it might split into cells."""
        return {"": lambda _: self.cells} if self.sheet else delimited(self.text, strip)

    @cached_property
    def table(self) -> Table | InputError:
        """The table under its first header, or why there is none."""
        try:
            return find_table(self.rows(), self.path, self.layouts, self.sheet, self.text)
        except InputError as error:
            return error

    @property
    def has_header(self) -> bool:
        """Whether it has a table's header, even a misspelt one."""
        return not isinstance(self.table, NotLabelsError)


class TableWith:
    """Recognises a table by its columns."""

    def __init__(self, *layouts: Layout) -> None:
        self.layouts = layouts

    def __call__(self, document: Document) -> Table | None:
        table = document.table
        return table if isinstance(table, Table) and table.layout in self.layouts else None


def json_that(fits: Callable[[Any], bool]) -> Callable[[Document], Any]:
    """Recognises JSON by its keys."""
    return lambda document: document.json if fits(document.json) else None


@dataclass(frozen=True)
class Output:
    """What a writer is asked for."""

    path: Path  # as the user named it
    files: Mapping[str, Path]  # by video, if the format has a file for each
    rate: float | None = None  # from --label-rate
    videos: Mapping[str, Path] = field(default_factory=dict)  # those that were sought and found


Writer = Callable[[Timeline, Output], Mapping[Path, Content]]


def each_video(render: Callable[[str, VideoTimeline, Path], Content]) -> Writer:
    """The writer of a file for each video. `render` gets its name, timeline and file."""
    return lambda timeline, output: {
        file: render(name, timeline.videos.get(name, VideoTimeline()), file)
        for name, file in output.files.items()
    }


@dataclass(frozen=True)
class Format:
    name: str
    read_from: tuple[str, ...] = ()  # the endings of the files that may be in this format
    # Returns what `read` takes, or None for another format. By default, the ending is enough.
    recognise: Callable[[Document], Any] = lambda document: document.path
    read: Callable[[Any, Reading], Timeline] | None = None
    written_to: tuple[str, ...] = ()  # the endings that ask for it
    write: Writer | None = None
    is_per_video: bool = False  # so for several videos, `out.vtt` stands for `out/<id>.vtt`
    file_ending: str = ""  # that a tool needs after each id. Even one video then gets a folder
    counts_frames: bool = False  # so its writer needs the videos or --label-rate
    needs_lengths: bool = False  # so its writer looks for the videos
    needs_marks: bool = False  # it holds coded, ambiguous and unreadable spans only as segments
    holds_trained_on: bool = False  # it can say which videos the detector was trained on
