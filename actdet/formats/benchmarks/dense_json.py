"""The JSON in which MultiTHUMOS, Charades and TSU labels are usually shared.

It is `{id: {subset, duration, actions: [[class, start, end]]}}`. TSU's times are in frames.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from actdet.errors import InputError, UsageError
from actdet.formats import fields
from actdet.formats.format import Format, json_that
from actdet.formats.reading import Reading
from actdet.support.text import tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

CLASS_LIST = "class_list.txt"


def fits(document: Any) -> bool:
    first = next(iter(document.values()), None) if isinstance(document, dict) else None
    return isinstance(first, dict) and "actions" in first


def parse(document: dict[str, Any], reading: Reading) -> Timeline:
    timeline, rate = Timeline(), reading.stated_rate()
    with fields.Faults() as faults:
        for key, entry in document.items():
            with faults.at(f"{reading.path}: video {key}", "a video with a list of `actions`"):
                segments = [_segment(action, rate or 1) for action in entry["actions"]]
                duration = entry.get("duration") and fields.number(entry["duration"]) / (rate or 1)
                subset = entry.get("subset") and tidy(str(entry["subset"]))
                timeline.videos[fields.name(key, "video's name")] = VideoTimeline(
                    segments, duration, subset=subset, exhaustive=True
                )
    times = [time for _, s in timeline.rows() for time in (s.start, s.end)]
    if rate is None and times and all(time.is_integer() for time in times):
        raise UsageError(
            f"{reading.path}: all its times are whole numbers, so they may be frames, as in TSU. "
            "State the frames a second with --label-rate, or --label-rate 1 for seconds."
        )
    if (listing := reading.path.with_name(CLASS_LIST)).is_file():
        _name_classes(timeline, listing)
    return fields.without_empty_segments(timeline, reading.remarks)


def _segment(action: Any, rate: float) -> Segment:
    if not isinstance(action, list) or len(action) != 3:
        raise ValueError(f"{str(action)[:40]} is not a class, a start and an end")
    index, start, end = map(fields.number, action)
    if not index.is_integer() or index < 0:
        raise ValueError(f"there is no class {index:g}")
    return Segment(fields.numbered_class(int(index)), start / rate, end / rate)


def _name_classes(timeline: Timeline, listing: Path) -> None:
    """Names the classes. MultiTHUMOS's list counts from 1, and its JSON from 0 or from 1."""
    names, used = fields.class_names(listing), timeline.labels
    readings = [
        {fields.numbered_class(number - shift): name for number, name in names.items()}
        for shift in ({0, 1} if min(names) == 1 else {0})
    ]
    fitting = [reading for reading in readings if used <= reading.keys()]
    if len(fitting) != 1:
        cause = "may count from 0 or from 1" if fitting else "include some that it lacks"
        raise InputError(
            f"{listing}: the labels' class numbers {cause}. Move it away to keep the numbers."
        )
    for video in timeline.videos.values():
        video.segments = [replace(s, label=fitting[0][s.label]) for s in video.segments]


FORMAT = Format("JSON of dense labels", (".json",), json_that(fits), parse)
