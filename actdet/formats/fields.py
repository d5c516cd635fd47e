"""What all readers share. The checks on single values raise ValueError with the cause."""

import json
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from actdet.errors import InputError
from actdet.files import read_text
from actdet.text import counted, listed, tidy
from actdet.timeline import Span, Timeline

log = logging.getLogger(__name__)

_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")
# Only with both marks is it plain which stands between the thousands.
_GROUPED = re.compile(r"\d{1,3}(?P<mark>[.,' ])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+")
_UNIT = re.compile(r"(?<=\d)\s*(s|secs?|seconds?)$", re.IGNORECASE)


@contextmanager
def errors_in(place: Path | str, kind: str) -> Iterator[None]:
    """Turns what goes wrong in walking a document into a message that names the place."""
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
    text = text.replace(",", ".")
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


def base_name(file: str) -> str:
    return tidy(re.split(r"[/\\]", file)[-1])


def media_names(files: Iterable[str]) -> dict[str, str]:
    """A tool records a path on its own machine. Only files of one name keep their folders."""
    distinct = set(files)
    uses = Counter(map(base_name, distinct))
    return {
        file: name(base_name(file) * (uses[base_name(file)] == 1) or file, "video's name")
        for file in distinct
    }


def numbered_class(index: int) -> str:
    """The name of a class that has only a number, written as Charades writes it."""
    return f"c{index:03}"


def class_names(path: Path) -> dict[int, str]:
    """A name per line, by the number that starts every line, or else counted from 0."""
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


def without_empty_segments(timeline: Timeline, path: Path) -> Timeline:
    """Published label files hold a few segments that end where they start, or earlier."""
    if empty := [name for name, segment in timeline.rows() if segment.end <= segment.start]:
        log.warning(
            "%s: left out %s of no length, in %s.",
            *(path, counted(len(empty), "segment"), listed(set(empty), 3)),
        )
    for video in timeline.videos.values():
        video.segments = [segment for segment in video.segments if segment.start < segment.end]
    return timeline


def json_document(text: str, path: Path) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{path}: is not valid JSON: {cause}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A plain dict would keep the last of two entries for a video, and lose the first."""
    entries = dict(pairs)
    if len(entries) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return entries
