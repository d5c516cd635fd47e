"""ActivityNet's two JSON layouts: `results` for predictions and `database` for labels."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from actdet.errors import InputError
from actdet.formats import fields, video_info
from actdet.formats.format import Format, json_that, one_file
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
        with faults.at(f"{path}: made_by", "a detector's description"):
            stated = document["made_by"] if _has_object(document, "made_by") else {}
            for key in ("threshold", "default_threshold"):
                if isinstance(stated.get(key), str):
                    stated[key] = fields.number(stated[key])
            timeline.made_by = MadeBy.from_json(stated)
        for key, entry in document[layout].items():
            with faults.at(f"{path}: video {key}", "an entry of ActivityNet's layout"):
                name = fields.name(key, "video's name")
                if name in timeline.videos:
                    raise ValueError("it is listed twice")
                if layout == "results":
                    # The proposal task's results have no labels.
                    if all("label" not in found and "score" in found for found in entry):
                        entry = [found | {"label": PROPOSAL} for found in entry]
                    timeline.videos[name] = _video(about.get(key, {}), entry, path.parent)
                else:
                    timeline.videos[name] = _video(entry, entry["annotations"], path.parent)
    return timeline


def render(timeline: Timeline, folder: Path) -> bytes:
    """Video paths are written relative to `folder`, which will hold the file."""
    if timeline.is_scored:
        return ResultLines.of(timeline, folder).joined()
    # The official scorer needs a subset on every video, and takes this one by default.
    unstated = {"subset": DEFAULT_SUBSET, "subset_is_default": True}
    database = {
        name: ({} if video.subset else unstated)
        | video_info.of(video, folder)
        | {"annotations": list(map(_segment_fields, video.segments))}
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
            key, segments = _json(name) + b":", list(map(_segment_fields, video.segments))
            return key + _json(segments), key + _json(video_info.of(video, folder))

        return cls({name: lines(name, v) for name, v in timeline.videos.items()}, timeline.made_by)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """For a file that `joined` may have written, and that has not been changed since."""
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
        return cls(
            by_video, MadeBy.from_json(json.loads(lines[-1].removeprefix(_BEFORE_MADE_BY)[:-1]))
        )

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
    """A ready detector's scores are mostly zeros, which are shortest as integers."""
    numbers = np.zeros(len(values), object)
    numbers[values != 0] = values[values != 0]
    return numbers.tolist()


def _has_object(document: Any, key: str) -> bool:
    return isinstance(document, dict) and isinstance(document.get(key), dict)


def _video(about: dict[str, Any], segments: list[Any], folder: Path) -> VideoTimeline:
    return replace(video_info.parse(about, folder), segments=list(map(_segment, segments)))


def _segment(entry: dict[str, Any]) -> Segment:
    return Segment(
        fields.name(entry["label"], "label"),
        *fields.span(entry["segment"]),
        score=fields.optional(entry, "score", fields.number),
        start_interval=fields.optional(entry, "start_interval", fields.span),
        end_interval=fields.optional(entry, "end_interval", fields.span),
        subject=fields.optional(entry, "subject", fields.optional_name),
        modifier=fields.optional(entry, "modifier", fields.optional_name),
    )


def _segment_fields(segment: Segment) -> dict[str, Any]:
    return fields.stated(
        label=segment.label,
        segment=[segment.start, segment.end],
        score=segment.score,
        start_interval=segment.start_interval,
        end_interval=segment.end_interval,
        subject=segment.subject,
        modifier=segment.modifier,
    )


def read_video_classes(path: Path) -> Timeline:
    """Each class of a video becomes a segment without an end."""
    document = fields.json_document(read_text(path), path)
    try:
        return Timeline(
            {
                fields.name(video, "video's name"): VideoTimeline(list(map(_video_class, entries)))
                for video, entries in document["results"].items()
            }
        )
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{path}: is not of the form {{"results": {{VIDEO: [{{"label", "score"}}]}}}}.'
        ) from error


def _video_class(entry: dict[str, Any]) -> Segment:
    if not 0 <= (score := fields.number(entry["score"])) <= 1:
        raise ValueError(f"the score {score:g} is not between 0 and 1")
    return Segment(fields.name(entry["label"], "label"), 0, math.inf, score)


FORMAT = Format(
    "ActivityNet JSON",
    read_from=(".json",),
    recognise=json_that(fits),
    read=read,
    written_to=(".json",),
    write=one_file(render),
    holds_trained_on=True,
)
