"""What all readers share. The checks on single values raise ValueError with the cause."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from actdet.errors import InputError
from actdet.formats.reading import Remarks
from actdet.support.files import read_text
from actdet.support.text import counted, tidy
from actdet.timeline import Span, Timeline

MOST_FAULTS = 20

Converters = Mapping[str, Callable[[Any], Any]]  # by the key of a JSON object

# Datavyu's 00:01:15:250. A timecode's frames have two digits, and need a rate.
_COLON_MILLISECONDS = re.compile(r"^(\d+:\d\d:\d\d):(?=\d{3}$)")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")
# A number such as 1,200.5, where both marks show which one separates the thousands.
_GROUPED = re.compile(r"\d{1,3}(?P<mark>[.,' ])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+")
_UNIT = re.compile(r"(?<=\d)\s*(s|secs?|seconds?)$", re.IGNORECASE)


class FaultsError(InputError):
    """All that is wrong with a file or a folder, one fault a line."""

    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        rest = len(self.faults) - MOST_FAULTS
        more = [f"And {counted(rest, 'more fault')}."] if rest > 0 else []
        return "\n".join([*self.faults[:MOST_FAULTS], *more])


class Faults:
    """Lets a reader go on after a fault. Its block ends with one error for them all."""

    def __init__(self) -> None:
        self._faults: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._faults and (error is None or isinstance(error, InputError)):
            if error:
                self._add(error)
            raise FaultsError(list(dict.fromkeys(self._faults))) from error

    def _add(self, error: InputError) -> None:
        self._faults += error.faults if isinstance(error, FaultsError) else [str(error)]

    @contextmanager
    def collected(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._add(error)

    @contextmanager
    def at(self, place: Path | str, kind: str) -> Iterator[None]:
        """Notes a fault in the block under its `place`, and lets the reader go on after it."""
        with self.collected(), errors_in(place, kind):
            yield


@contextmanager
def errors_in(place: Path | str, kind: str) -> Iterator[None]:
    """Turns an error in reading part of a document into a message that names that part."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from error
    except KeyError as error:
        raise InputError(f"{place}: is not {kind} in full: {error} is missing.") from error
    except (TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{place}: is not laid out as {kind}.") from error


def number(value: Any) -> float:
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{str(value)[:40]!r} is not a number")
    return result


def optional_number(value: Any) -> float | None:
    with suppress(ValueError):
        return number(value)
    return None


def seconds(cell: str, column: str) -> float:
    """Reads 75.25, 75,25, 75.25 s, 1:15.25 and 00:01:15.250 alike."""
    text = _UNIT.sub("", unicodedata.normalize("NFKC", cell))
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    text = _COLON_MILLISECONDS.sub(r"\1.", text.replace(",", "."))
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, rest = (float(part or 0) for part in clock.groups())
        return round(3600 * hours + 60 * minutes + rest, 9)
    if (value := optional_number(text)) is None:
        raise ValueError(f"{column} is {cell[:40]!r}, not a time such as 75.2 or 1:15.2")
    return value


def span(value: Any) -> Span:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"{str(value)[:40]} is not a pair of start and end")
    start, end = number(value[0]), number(value[1])
    if end < start:
        raise ValueError(f"the end, {end:g}, lies before the start, {start:g}")
    return start, end


def name(value: Any, of: str) -> str:
    if not isinstance(value, str | int) or not (text := tidy(str(value))):
        raise ValueError(f"the {of} is missing")
    return text


def optional_name(value: Any) -> str | None:
    return None if value is None else tidy(str(value)) or None


def converted(entry: Mapping[str, Any], converters: Converters) -> dict[str, Any]:
    """The checked values of a JSON object. Keys that are unknown or null are left out."""
    return {
        key: convert(entry[key])
        for key, convert in converters.items()
        if entry.get(key) is not None
    }


def row_name(cell: str, of: str) -> str:
    """The name in a row's first cell, unless that starts a spreadsheet's row of totals."""
    if (text := name(cell, of)).lower() in ("total", "totals", "sum"):
        raise ValueError("it is a row of totals. Remove it")
    return text


def numbered_class(index: int) -> str:
    """The name of a class that has only a number, written as Charades writes it."""
    return f"c{index:03}"


def class_names(path: Path) -> dict[int, str]:
    """Reads one name per line. Unless every line starts with a number, they count from 0."""
    rows = [words for _, words in rows_of_words(read_text(path))]
    if not all(len(words) > 1 and words[0].isdecimal() for words in rows):
        rows = [[str(number), *words] for number, words in enumerate(rows)]
    names = {int(number): tidy(" ".join(words)) for number, *words in rows}
    if not names or len(set(names.values())) < len(rows):
        raise InputError(f"{path}: must name each class once, on a line of its own.")
    return dict(sorted(names.items()))


def rows_of_words(text: str) -> Iterator[tuple[int, list[str]]]:
    """The lines that are not empty, with their numbers."""
    return ((n, line.split()) for n, line in enumerate(text.splitlines(), 1) if line.strip())


def without_empty_segments(timeline: Timeline, remarks: Remarks) -> Timeline:
    """Leaves out the segments that end where they start, or earlier, as some published ones do."""
    for name, video in timeline.videos.items():
        for _ in (segment for segment in video.segments if segment.end <= segment.start):
            remarks.add("left out {} of no length", "segment", name)
        video.segments = [segment for segment in video.segments if segment.start < segment.end]
    return timeline


def json_document(text: str, path: Path, keep_repeats: bool = False) -> Any:
    """Parses JSON, and refuses a key that comes again. `keep_repeats` gives it a number instead."""

    def entries_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A plain dict would keep the last of two entries for a video, and lose the first.
        if len(entries := dict(pairs)) == len(pairs):
            return entries
        entries, uses = {}, Counter[str]()
        for key, value in pairs:
            uses[key] += 1
            if uses[key] > 1 and not keep_repeats:
                raise InputError(f"{path}: has the key {key!r} twice. Remove or rename one.")
            entries[f"{key}\0 ({uses[key]})" if uses[key] > 1 else key] = value
        return entries

    try:
        return json.loads(text, object_pairs_hook=entries_of)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{path}: is not valid JSON: {cause}.") from error


def repeated_key(key: str) -> str:
    """The key without the number that `json_document` may have given it."""
    return key.partition("\0")[0]
