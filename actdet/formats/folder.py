"""A folder of label files, in any mix of formats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields, media, merging, thumos
from actdet.formats.read_options import NotLabelsError, ReadOptions
from actdet.inputs import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from actdet.timeline import MadeBy, Timeline

# What actdet, browsers and file managers put before the extension of a second file of one name.
_COPY = re.compile(r"(?: ?\(\d+\)|\.\d+|(?: -)? copy(?: \d+)?)+(?=(?:\.[a-z]+)+$)", re.IGNORECASE)

FileReader = Callable[[Path, ReadOptions], Timeline]


def read(
    folder: Path, files: Sequence[Path], read_file: FileReader, read_options: ReadOptions
) -> Timeline:
    timelines: dict[Path, Timeline] = {}
    skipped: list[Path] = []
    with fields.Faults() as faults:
        for path in files:
            own = replace(read_options)
            with faults.collected():
                try:
                    timelines[path] = _labels_in(path, read_file, own)
                except NotLabelsError:
                    skipped.append(path)
            read_options.remarks.include(own.remarks, _within(folder, path))
            read_options.options_used |= own.options_used
        # Videos and features come last, so that the note names the likely label files.
        for path in sorted(skipped, key=lambda p: p.suffix in VIDEO_SUFFIXES | FEATURE_SUFFIXES):
            read_options.remarks.add("skipped {} without labels", "file", _within(folder, path), 5)
        if any(t.videos and not t.is_scored for t in timelines.values()):
            for path in [path for path, timeline in timelines.items() if timeline.made_by]:
                read_options.remarks.add("skipped {} of predictions", "file", _within(folder, path))
                del timelines[path]
        parts = _parts(folder, timelines)
        videos = merging.timeline_of(parts, folder, read_options.remarks, may_choose=False).videos
    if not timelines:
        read_options.remarks.log(folder)
        raise InputError(
            f"{folder}: this folder holds no label files. Name a file to learn why it is not one."
        )
    makers = [timeline.made_by for timeline in timelines.values() if timeline.made_by]
    return Timeline(
        videos, makers[0] if makers and all(m == makers[0] for m in makers) else MadeBy()
    )


def _labels_in(path: Path, read_file: FileReader, read_options: ReadOptions) -> Timeline:
    is_class_list = path.name.lower().endswith(".classes.txt")
    if is_class_list or path.stem.lower() in thumos.NOT_LABELS:
        raise NotLabelsError(path)
    return read_file(path, read_options)


def _parts(folder: Path, timelines: dict[Path, Timeline]) -> list[merging.Part]:
    parts = []
    for path, timeline in timelines.items():
        original = path.with_name(_COPY.sub("", path.name))
        copy_of = str(original) if original in timelines else None
        for part in merging.parts_of(timeline, _within(folder, path)):
            location = part.location or media.local_path(part.name, path.parent)
            parts.append(replace(part, location=location, copy_of=copy_of))
    return parts


def _within(folder: Path, path: Path) -> str:
    return path.relative_to(folder).as_posix()
