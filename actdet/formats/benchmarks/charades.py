"""Charades' label sheet, and the submission file of its localisation task."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from actdet.errors import ActdetError
from actdet.formats import fields
from actdet.formats.benchmarks import thumos
from actdet.formats.format import TABLES, Document, Format, Output, TableWith
from actdet.formats.reading import Reading
from actdet.formats.table import Row, Table, named
from actdet.support.text import listed
from actdet.timeline import (
    CHARADES_SAMPLES,
    CHARADES_SUBMISSION,
    MadeBy,
    Segment,
    StepScores,
    Timeline,
    VideoTimeline,
)

CLASSES = [fields.numbered_class(index) for index in range(157)]
COLUMNS = named("id", "length", "actions")


def parse_labels(table: Table, reading: Reading) -> Timeline:
    timeline = Timeline()

    def add(row: Row, place: str) -> None:
        name = fields.row_name(row["id"], "id")
        if name in timeline.videos:
            raise ValueError(f"{name} is listed twice")
        actions = [action.split() for action in row["actions"].split(";") if action.strip()]
        if any(len(action) != 3 for action in actions):
            raise ValueError("an action is not a class, a start and an end")
        segments = [Segment(label, fields.number(a), fields.number(b)) for label, a, b in actions]
        timeline.videos[name] = VideoTimeline(
            segments, fields.number(row["length"].replace(",", ".")), exhaustive=True
        )

    table.read(list(COLUMNS), add)
    return fields.without_empty_segments(timeline, reading.remarks)


def write_submission(timeline: Timeline, output: Output) -> dict[Path, str]:
    lines = []
    for name, video in timeline.videos.items():
        if video.steps is None:
            raise ActdetError("A Charades submission needs per-step scores: use a dense detector.")
        if foreign := set(video.steps.scores) - set(CLASSES):
            raise ActdetError(f"Charades' classes are c000 to c156, and not {listed(foreign, 3)}.")
        if len(name.split()) != 1:
            raise ActdetError(f"{name}: a Charades submission cannot hold an id with spaces.")
        for number, scores in enumerate(video.steps.sampled(CLASSES, CHARADES_SAMPLES), 1):
            lines.append(f"{name} {number} {' '.join(f'{score:g}' for score in scores)}\n")
    return {output.path: "".join(lines)}


def recognise_submission(document: Document) -> str | None:
    """Its text, if the rows begin as THUMOS14's do, and have a score for each class."""
    is_wide = len(document.text.partition("\n")[0].split()) > len(CLASSES)
    return thumos.recognise(document) if is_wide else None


def parse_submission(text: str, reading: Reading) -> Timeline:
    path = reading.path
    by_video: dict[str, list[list[float]]] = defaultdict(list)
    with fields.Faults() as faults:
        for number, cells in fields.rows_of_words(text):
            with faults.at(f"{path}: line {number}", "a row"):
                if len(cells) != 2 + len(CLASSES):
                    raise ValueError("it is not an id, a frame number and 157 scores")
                by_video[cells[0]].append([fields.number(cell) for cell in cells[1:]])
    timeline = Timeline(made_by=MadeBy(kind=CHARADES_SUBMISSION, labels=CLASSES))
    edges = np.arange(CHARADES_SAMPLES + 1.0)
    with fields.Faults() as faults:
        for name, rows in by_video.items():
            with faults.at(f"{path}: {name}", "a video's scores"):
                numbers, *scores = np.array(sorted(rows)).T
                if numbers.tolist() not in (list(edges[:-1]), list(edges[1:])):  # from 0 or from 1
                    raise ValueError("its frame numbers are not 1 to 25, each once")
                steps = StepScores.of_labels(edges, dict(zip(CLASSES, scores, strict=True)))
                timeline.videos[name] = VideoTimeline(steps=steps)
    return timeline


LABELS = Format("Charades labels", TABLES, TableWith(COLUMNS), parse_labels)
SUBMISSION = Format(
    "Charades submission",
    read_from=(".txt",),
    recognise=recognise_submission,
    read=parse_submission,
    written_to=(".charades.txt",),
    write=write_submission,
)
