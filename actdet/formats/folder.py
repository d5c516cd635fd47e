"""A folder of label files, in any mix of formats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields, media, merging
from actdet.formats.benchmarks import thumos
from actdet.formats.reading import NotLabelsError, Reading
from actdet.inputs import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from actdet.timeline import MadeBy, Timeline

# What actdet, browsers and file managers put before the extension of a second file of one name.
_COPY = re.compile(r"(?: ?\(\d+\)|\.\d+|(?: -)? copy(?: \d+)?)+(?=(?:\.[a-z]+)+$)", re.IGNORECASE)

FileReader = Callable[[Reading], Timeline]


def read(files: Sequence[Path], read_file: FileReader, reading: Reading) -> Timeline:
    folder, remarks = reading.path, reading.remarks
    timelines: dict[Path, Timeline] = {}
    with fields.Faults() as faults:
        for path in files:
            is_list = path.name.lower().endswith(".classes.txt")
            is_media = path.suffix.lower() in VIDEO_SUFFIXES | FEATURE_SUFFIXES
            if is_list or is_media or path.stem.lower() in thumos.NOT_LABELS:
                remarks.add("skipped {} without labels", "file", _within(folder, path))
                continue
            of_file = Reading(path, reading.options, options_used=reading.options_used)
            with faults.collected():
                try:
                    timelines[path] = read_file(of_file)
                except NotLabelsError:
                    sentence = "cannot read {} as labels, and left out whatever is there"
                    remarks.add(sentence, "file", _within(folder, path), 10)
            remarks.include(of_file.remarks, _within(folder, path))
        if any(t.videos and not t.is_scored for t in timelines.values()):
            for path in [path for path, timeline in timelines.items() if timeline.made_by]:
                remarks.add("skipped {} of predictions", "file", _within(folder, path))
                del timelines[path]
        parts = _parts(folder, timelines)
        videos = merging.timeline_of(parts, reading, may_choose=False).videos
    if not timelines:
        remarks.log(folder)
        raise InputError(
            f"{folder}: holds no label files that actdet can read. Name one to learn why."
        )
    return Timeline(videos, MadeBy.of_all(timeline.made_by for timeline in timelines.values()))


def _parts(folder: Path, timelines: dict[Path, Timeline]) -> list[merging.Part]:
    parts = []
    for path, timeline in timelines.items():
        original = path.with_name(_COPY.sub("", path.name))
        copy_of = str(original) if original in timelines else None
        for part in merging.parts_of(timeline, _within(folder, path)):
            if not (part.video.path or part.video.stated_path):
                part.video.stated_path = media.local_path(part.name, path.parent)
            parts.append(replace(part, copy_of=copy_of))
    return parts


def _within(folder: Path, path: Path) -> str:
    return path.relative_to(folder).as_posix()
