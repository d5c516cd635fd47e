"""The text labels of THUMOS14 and MultiTHUMOS: a file per class, with rows of `video start end`."""

import re
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields
from actdet.timeline import Segment, Timeline, VideoTimeline

_SUBSET_IN_FILE = re.compile(r"(.+)_(val|test)")
_SUBSET_IN_VIDEO = re.compile(r"video_(val|test)")
_SUBSETS = {"val": "validation", "test": "test"}


def parse(text: str, path: Path) -> Timeline:
    named = _SUBSET_IN_FILE.fullmatch(path.stem)
    label = fields.name(named[1] if named else path.stem, "class")
    timeline = Timeline()
    for number, cells in fields.rows_of_words(text):
        try:
            if len(cells) != 3:
                raise ValueError("it is not a video, a start and an end")
            span = fields.span(cells[1:])
        except ValueError as error:
            raise InputError(f"{path}: line {number}: {error}.") from error
        in_video = _SUBSET_IN_VIDEO.match(cells[0])
        subset = _SUBSETS.get(named[2] if named else in_video[1] if in_video else "")
        video = timeline.videos.setdefault(cells[0], VideoTimeline(subset=subset))
        if label == "Ambiguous":
            video.ambiguous.append(span)
        else:
            video.segments.append(Segment(label, *span))
    return timeline
