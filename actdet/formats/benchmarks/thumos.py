"""The text files of THUMOS14 and MultiTHUMOS.

Labels are a file per class, with rows of `video start end`. Results are one file, with rows of
`video start end class score`, whose classes are numbers.
"""

import logging
import re
import statistics
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote, unquote

from actdet.formats import fields
from actdet.formats.format import Document, Format, Output
from actdet.formats.reading import Reading
from actdet.support.text import counted, file_name, listed, tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

log = logging.getLogger(__name__)

AMBIGUOUS = "Ambiguous"
# What THUMOS14 and MultiTHUMOS keep beside their labels.
NOT_LABELS = {"detclasslist", "class_list", "readme"}
# The detection task's classes, by their numbers in UCF101.
CLASSES = {
    **{7: "BaseballPitch", 9: "BasketballDunk", 12: "Billiards", 21: "CleanAndJerk"},
    **{22: "CliffDiving", 23: "CricketBowling", 24: "CricketShot", 26: "Diving"},
    **{31: "FrisbeeCatch", 33: "GolfSwing", 36: "HammerThrow", 40: "HighJump"},
    **{45: "JavelinThrow", 51: "LongJump", 68: "PoleVault", 79: "Shotput"},
    **{85: "SoccerPenalty", 92: "TennisSwing", 93: "ThrowDiscus", 97: "VolleyballSpiking"},
}
_SUBSET_IN_FILE = re.compile(r"(.+)_(val|test)")
_SUBSET_IN_VIDEO = re.compile(r"video_(val|test)")
_SUBSETS = {"val": "validation", "test": "test"}


def class_list_of(path: Path) -> Path:
    return path.with_suffix(".classes.txt")


def recognise(document: Document) -> str | None:
    """Its text, if at least half of the lines start with `video start end`, or if it is empty."""
    rows = [cells for _, cells in fields.rows_of_words(document.text)]
    timed = sum(len(c) > 2 and None not in map(fields.optional_number, c[1:3]) for c in rows)
    fits = 2 * timed >= len(rows) or (timed and _SUBSET_IN_FILE.fullmatch(document.path.stem))
    return document.text if fits and not document.has_header else None


def parse(text: str, reading: Reading) -> Timeline:
    path = reading.path
    named = _SUBSET_IN_FILE.fullmatch(path.stem)
    of_file = named[1] if named else path.stem
    rows = list(fields.rows_of_words(text))
    width = statistics.mode(len(cells) for _, cells in rows) if rows else 3
    classes = _classes(path) if width > 3 else {}
    timeline = Timeline()
    with fields.Faults() as faults:
        for number, cells in rows:
            with faults.at(place := f"{path}: line {number}", "a row"):
                if len(cells) != width or width not in (3, 4, 5):
                    raise ValueError(
                        "it is not a video, a start and an end, or those, a class and a score"
                    )
                span = fields.span(cells[1:3])
                if width > 3 and not (cells[3].isdecimal() and int(cells[3]) in classes):
                    raise ValueError(f"{class_list_of(path)} must name its class, {cells[3][:40]}")
                label = fields.name(
                    classes[int(cells[3])] if width > 3 else unquote(of_file), "class"
                )
                score = fields.number(cells[4]) if width == 5 else None
                in_video = _SUBSET_IN_VIDEO.match(cells[0])
                subset = _SUBSETS.get(named[2] if named else in_video[1] if in_video else "")
                new = VideoTimeline(subset=subset if width < 5 else None, exhaustive=True)
                video = timeline.videos.setdefault(tidy(unquote(cells[0])), new)
                if width == 3 and of_file == AMBIGUOUS:
                    video.ambiguous.append(span)
                else:
                    video.segments.append(Segment(label, *span, score, place=place))
    return timeline


def write_results(timeline: Timeline, output: Output) -> dict[Path, str]:
    """The file, and beside it the classes' names unless they are THUMOS14's own."""
    _warn_of_coded_spans(timeline)
    path = output.path
    is_official = timeline.labels <= set(CLASSES.values()) and _classes(path) == CLASSES
    classes = CLASSES if is_official else dict(enumerate(sorted(timeline.labels), 1))
    numbers = {label: number for number, label in classes.items()}
    is_scored = timeline.is_scored
    rows = [
        f"{_row(name, s.start, s.end)} {numbers[s.label]}"
        + (f" {1 if s.score is None else s.score}\n" if is_scored else "\n")
        for name, s in timeline.rows()
    ]
    listing = "".join(f"{number} {label}\n" for number, label in classes.items())
    return ({} if is_official else {class_list_of(path): listing}) | {path: "".join(rows)}


def class_files(timeline: Timeline) -> dict[str, str]:
    """The text of each file, by its name."""
    _warn_of_coded_spans(timeline)
    files: dict[str, str] = defaultdict(str)
    endings = {subset: f"_{ending}" for ending, subset in _SUBSETS.items()}
    for name, video in timeline.videos.items():
        ending = endings.get(video.subset or "", "")
        for segment in video.segments:
            stem = file_name(segment.label).replace("_val", "%5Fval").replace("_test", "%5Ftest")
            if stem == AMBIGUOUS or stem.lower() in NOT_LABELS:
                stem = f"%{ord(stem[0]):02X}{stem[1:]}"
            files[f"{stem}{ending}.txt"] += _row(name, segment.start, segment.end) + "\n"
        for span in video.ambiguous:
            files[f"{AMBIGUOUS}{ending}.txt"] += _row(name, *span) + "\n"
    return files


def _warn_of_coded_spans(timeline: Timeline) -> None:
    if names := [name for name, video in timeline.videos.items() if video.coded is not None]:
        log.warning(
            "THUMOS14's files cannot hold the coded spans of %s, which will count as coded from "
            "start to end: %s.",
            *(counted(len(names), "video"), listed(names, 3)),
        )


def _row(video: str, start: float, end: float) -> str:
    word = re.sub(r"[\s%]", lambda found: quote(found[0]), video)
    return f"{word} {round(start, 3)} {round(end, 3)}"


def _classes(path: Path) -> dict[int, str]:
    for listing in (class_list_of(path), path.with_name("detclasslist.txt")):
        if listing.is_file():
            return fields.class_names(listing)
    return CLASSES


FORMAT = Format("THUMOS14", (".txt",), recognise, parse, (".txt",), write_results)
