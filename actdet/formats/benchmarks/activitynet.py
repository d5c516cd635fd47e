"""ActivityNet's two JSON layouts: `results` for predictions and `database` for labels."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from actdet.errors import InputError
from actdet.formats import fields, video_info
from actdet.formats.format import Format, json_that
from actdet.formats.reading import Reading
from actdet.support.arrays import Floats
from actdet.support.files import encoded, read_text
from actdet.timeline import MadeBy, Segment, Timeline, VideoTimeline

FORMAT_VERSION = 1
DEFAULT_SUBSET = "validation"
PROPOSAL = "(proposal)"
_BEFORE_RESULTS = (
    b'{"version":"actdet","format_version":%d,'
    b'"external_data":{"used":true,"details":"A backbone trained on Kinetics"},"results":{'
) % FORMAT_VERSION
_BEFORE_VIDEOS, _BEFORE_MADE_BY = b'},"videos":{', b'},"made_by":'
_FINGERPRINT = re.compile(rb'[{,]"fingerprint":"([^"]*)"')
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')
_SEGMENT_FIELDS: fields.Converters = {  # the optional ones
    "score": fields.number,
    "start_interval": fields.span,
    "end_interval": fields.span,
    "subject": fields.optional_name,
    "modifier": fields.optional_name,
}


def fits(document: Any) -> bool:
    return _has_object(document, "results") or _has_object(document, "database")


def read(document: dict[str, Any], reading: Reading) -> Timeline:
    # The official scorer requires a version, so labels without one are not a benchmark's.
    reading.keeps_repeats = "version" in document or "results" in document
    return parse(document, reading.path)


def parse(document: Any, path: Path) -> Timeline:
    layout = "results" if _has_object(document, "results") else "database"
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path}: was written by a newer actdet. Upgrade actdet to read it.")

    timeline = Timeline()
    about = document["videos"] if _has_object(document, "videos") else {}
    with fields.Faults() as faults:
        if _has_object(document, "made_by"):
            with faults.at(f"{path}: made_by", "a detector's description"):
                timeline.made_by = MadeBy(**fields.converted(document["made_by"], _MADE_BY_FIELDS))
        for key, entry in document[layout].items():
            with faults.at(f"{path}: video {key}", "an entry of ActivityNet's layout"):
                name = fields.name(key, "video's name")
                if name in timeline.videos:
                    raise ValueError("it is listed twice")
                if layout == "database":
                    info, found = entry, entry["annotations"]
                else:
                    info, found = about.get(key, {}), entry
                    # The proposal task's results have no labels.
                    if all("label" not in segment and "score" in segment for segment in found):
                        found = [segment | {"label": PROPOSAL} for segment in found]
                timeline.videos[name] = video = video_info.parse(info, path.parent)
                video.segments = list(map(_segment, found))
    return timeline


def render(timeline: Timeline, folder: Path) -> bytes:
    """The JSON for a file in `folder`, from which the videos' paths start."""
    if timeline.is_scored:
        return ResultLines.of(timeline, folder).joined()
    # The official scorer needs a subset on every video, and takes this one by default.
    unstated = {"subset": DEFAULT_SUBSET, "subset_is_default": True}
    database = {
        name: ({} if video.subset else unstated)
        | video_info.of(video, folder)
        | {"annotations": list(map(_entry, video.segments))}
        for name, video in timeline.videos.items()
    }
    version: dict[str, Any] = {"version": "actdet", "format_version": FORMAT_VERSION}
    return _json(version | {"taxonomy": [], "database": database}) + b"\n"


@dataclass
class ResultLines:
    """A file of predictions, in which each video has one line in `results` and one in `videos`.

    A video can thus be added without parsing all the others.
    """

    by_video: dict[str, tuple[bytes, bytes]]
    made_by: MadeBy

    @classmethod
    def of(cls, timeline: Timeline, folder: Path) -> Self:
        def lines(name: str, video: VideoTimeline) -> tuple[bytes, bytes]:
            key, segments = _json(name) + b":", list(map(_entry, video.segments))
            return key + _json(segments), key + _json(video_info.of(video, folder))

        return cls({name: lines(name, v) for name, v in timeline.videos.items()}, timeline.made_by)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Splits an unchanged file of actdet's into its lines, if `joined` wrote it."""
        with path.open("rb") as file:
            lines = [line.removesuffix(b"\n").removesuffix(b",") for line in file]
        count = (len(lines) - 3) // 2
        if (
            count < 1
            or not lines[1]
            or (lines[0], lines[count + 1]) != (_BEFORE_RESULTS, _BEFORE_VIDEOS)
        ):
            return None
        pairs = zip(lines[1 : count + 1], lines[count + 2 : -1], strict=True)
        by_video = {json.loads(next(_STRING.finditer(pair[0]))[0]): pair for pair in pairs}
        made_by = json.loads(lines[-1].removeprefix(_BEFORE_MADE_BY)[:-1])
        return cls(by_video, MadeBy(**fields.converted(made_by, _MADE_BY_FIELDS)))

    def fingerprint_of(self, name: str) -> str | None:
        found = _FINGERPRINT.search(self.by_video[name][1])
        return found[1].decode() if found else None

    def parsed(self, names: Iterable[str], path: Path) -> Timeline:
        part = ResultLines({name: self.by_video[name] for name in names}, self.made_by)
        return parse(json.loads(part.joined()), path)

    def joined(self) -> bytes:
        results, videos = (b",\n".join(pair[i] for pair in self.by_video.values()) for i in (0, 1))
        end = _BEFORE_MADE_BY + _json(self.made_by.as_json()) + b"}"
        return b"\n".join([_BEFORE_RESULTS, results, _BEFORE_VIDEOS, videos, end, b""])


def _json(value: Any) -> bytes:
    # Arrays become lists one at a time. All at once, a long video's would take gigabytes.
    options: dict[str, Any] = {"default": _listed, "separators": (",", ":"), "allow_nan": False}
    return encoded(json.dumps(value, ensure_ascii=False, **options))


def _listed(values: Floats) -> list[float]:
    """Scores for JSON. A ready detector's are mostly zeros, which are shortest as integers."""
    numbers = np.zeros(len(values), object)
    numbers[values != 0] = values[values != 0]
    return numbers.tolist()


def _has_object(document: Any, key: str) -> bool:
    return isinstance(document, dict) and isinstance(document.get(key), dict)


def _segment(entry: dict[str, Any]) -> Segment:
    label, span = fields.name(entry["label"], "label"), fields.span(entry["segment"])
    return Segment(label, *span, **fields.converted(entry, _SEGMENT_FIELDS))


def _entry(segment: Segment) -> dict[str, Any]:
    stated = {key: value for key in _SEGMENT_FIELDS if (value := getattr(segment, key)) is not None}
    return {"label": segment.label, "segment": [segment.start, segment.end], **stated}


def read_video_classes(path: Path) -> Timeline:
    """Reads the classes of whole videos. Each becomes a segment without an end."""
    document = fields.json_document(read_text(path), path)
    with fields.errors_in(path, '{"results": {VIDEO: [{"label", "score"}]}}'):
        return Timeline(
            {
                fields.name(video, "video's name"): VideoTimeline(list(map(_video_class, entries)))
                for video, entries in document["results"].items()
            }
        )


def _video_class(entry: dict[str, Any]) -> Segment:
    if not 0 <= (score := fields.number(entry["score"])) <= 1:
        raise ValueError(f"the score {score:g} is not between 0 and 1")
    return Segment(fields.name(entry["label"], "label"), 0, math.inf, score)


def _names(values: Any) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f"{str(values)[:40]} is not a list of names")
    return values


_MADE_BY_FIELDS: fields.Converters = {
    **dict.fromkeys(vars(MadeBy()), str),
    **dict.fromkeys(["threshold", "default_threshold", "moving_speed"], fields.number),
    **dict.fromkeys(["crop", "labels", "examples", "zones"], _names),
    "top": lambda count: int(fields.number(count)),
    "phrases": lambda phrases: {label: _names(wordings) for label, wordings in phrases.items()},
    "recipe": lambda recipe: json.loads(_json({**recipe})),  # refuses what could not be written
}
FORMAT = Format(
    "ActivityNet JSON",
    read_from=(".json",),
    recognise=json_that(fits),
    read=read,
    written_to=(".json",),
    write=lambda timeline, output: {output.path: render(timeline, output.path.parent)},
    holds_trained_on=True,
)
