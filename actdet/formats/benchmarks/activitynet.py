"""ActivityNet's two JSON layouts: `results` for predictions and `database` for labels."""

import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from actdet.errors import InputError
from actdet.formats import fields
from actdet.formats.format import Format, json_that, one_file
from actdet.formats.reading import Reading
from actdet.support.arrays import Floats
from actdet.support.files import encoded, from_portable, portable_path, read_text
from actdet.support.text import tidy
from actdet.timeline import Lane, MadeBy, Region, Segment, StepScores, Timeline, VideoTimeline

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
        | _video_fields(video, folder)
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
            return key + _json(segments), key + _json(_video_fields(video, folder))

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


def _optional(entry: dict[str, Any], key: str, convert: Callable[[Any], Any]) -> Any:
    return None if entry.get(key) is None else convert(entry[key])


def _text(value: Any) -> str | None:
    return tidy(str(value)) or None


def _rate(value: Any) -> float:
    if (rate := fields.number(value)) <= 0:
        raise ValueError(f"its fps is {rate:g}, and not above 0")
    return rate


def _spans(values: Any) -> list[tuple[float, float]]:
    return [fields.span(value) for value in values]


def _coded(values: Any) -> list[tuple[float, float]]:
    """An end of null means the end of the video."""
    return [
        (fields.number(start), math.inf) if end is None else fields.span([start, end])
        for start, end in values
    ]


def _video(about: dict[str, Any], segments: list[Any], folder: Path) -> VideoTimeline:
    regions = [_region(entry) for entry in about.get("regions") or []]
    return VideoTimeline(
        segments=[_segment(entry) for entry in segments],
        duration=_optional(about, "duration", fields.number),
        path=_optional(about, "path", lambda path: from_portable(str(path), folder)),
        fingerprint=_optional(about, "fingerprint", str),
        fps=_optional(about, "fps", _rate),
        regions=regions,
        lost=_optional(about, "lost", _spans) or [],
        trained_on=about.get("trained_on") is True,
        unseen=_optional(about, "unseen", _spans) or [],
        steps=_optional(about, "steps", lambda entry: _steps(entry, regions)),
        subset=None if about.get("subset_is_default") else _optional(about, "subset", _text),
        coded=_optional(about, "coded", _coded),
        ambiguous=_optional(about, "ambiguous", _spans) or [],
    )


def _region(entry: dict[str, Any]) -> Region:
    box = [int(fields.number(value)) for value in entry["box"]]
    if len(box) != 4 or min(box) < 0 or 0 in box[2:]:
        raise ValueError("a region's box is not x, y, width and height")
    left, top, width, height = box
    return Region(_optional(entry, "name", _text), (left, top, width, height))


def _segment(entry: dict[str, Any]) -> Segment:
    return Segment(
        fields.name(entry["label"], "label"),
        *fields.span(entry["segment"]),
        score=_optional(entry, "score", fields.number),
        start_interval=_optional(entry, "start_interval", fields.span),
        end_interval=_optional(entry, "end_interval", fields.span),
        subject=_optional(entry, "subject", _text),
        modifier=_optional(entry, "modifier", _text),
    )


def _lane(name: str, regions: list[Region]) -> Lane:
    """The reverse of `str(lane)`. A subject, like a label, may hold a colon itself."""
    subjects = [x.name for x in regions if x.name and name.startswith(f"{x.name}: ")]
    subject = max(subjects, key=len, default=None)
    return Lane(subject, name.removeprefix(f"{subject}: ") if subject else name)


def _steps(entry: dict[str, Any], regions: list[Region]) -> StepScores:
    edges = np.array(entry["edges"], float)
    scores = {_lane(tidy(k), regions): np.array(x, float) for k, x in entry["scores"].items()}
    if len(edges) < 2 or any(values.shape != (edges.size - 1,) for values in scores.values()):
        raise ValueError("its per-step scores do not fit its step edges")
    if not all(np.isfinite(values).all() for values in (edges, *scores.values())):
        raise ValueError("its per-step scores are not all numbers")
    return StepScores(edges, scores)


def _segment_fields(segment: Segment) -> dict[str, Any]:
    return _stated(
        label=segment.label,
        segment=[segment.start, segment.end],
        score=segment.score,
        start_interval=segment.start_interval,
        end_interval=segment.end_interval,
        subject=segment.subject,
        modifier=segment.modifier,
    )


def _video_fields(video: VideoTimeline, folder: Path) -> dict[str, Any]:
    steps = video.steps and {"edges": video.steps.edges, "scores": video.steps.scores}
    return _stated(
        path=video.path and portable_path(video.path, folder),
        duration=video.duration,
        fingerprint=video.fingerprint,
        fps=video.fps,
        regions=[asdict(region) for region in video.regions] or None,
        lost=video.lost or None,
        trained_on=video.trained_on or None,
        unseen=video.unseen or None,
        subset=video.subset,
        coded=video.coded and [(a, None if b == math.inf else b) for a, b in video.coded],
        ambiguous=video.ambiguous or None,
        steps=steps,
    )


def _stated(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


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
