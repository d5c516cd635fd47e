"""BORIS projects. An observation has one clock, which runs through all the files of its player."""

import datetime
import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from actdet.errors import InputError
from actdet.formats import fields
from actdet.formats.reading import Reading
from actdet.text import counted, listed, tidy
from actdet.timeline import Segment, Span, Timeline, VideoTimeline, in_lanes

log = logging.getLogger(__name__)

OWN = "Written by actdet"  # describes an observation whose id is that of its video
NO_SUBJECT = "No focal subject"
# States of one subject, code and modifier take turns, so one that overlaps its like needs another.
_OVERLAP = re.compile(r"(?:^|\|)overlap \d+$")
_SCORE = re.compile(r"score (\S+)")


@dataclass
class Observation:
    """`starts` has each file's first instant on the observation's clock, and `lengths` if known."""

    files: list[str]
    starts: list[float]
    lengths: list[float | None]
    segments: list[Segment] = field(default_factory=list)
    coded: Span | None = None
    own_id: str | None = None

    @classmethod
    def of(cls, files: list[str], lengths: Sequence[float | None], offset: float) -> "Observation":
        if None in lengths[:-1]:
            raise ValueError(f"the length of {files[lengths.index(None)]} is not stated")
        starts = [offset + sum(filter(None, lengths[:index])) for index in range(len(files))]
        return cls(files, starts, list(lengths))

    def in_file(self, index: int, start: float, end: float) -> Span | None:
        """Files are half-open, and the last takes all that follows."""
        first, stop = [*self.starts, math.inf][index : index + 2]
        if start >= stop or end < first or (end == first and start < end):
            return None
        return round(max(start, first) - first, 6), round(min(end, stop) - first, 6)


def event(code: str, span: Span, subject: str, modifier: str, comment: str, place: str) -> Segment:
    modifier = _OVERLAP.sub("", tidy(modifier))
    scored = _SCORE.fullmatch(comment)
    return Segment(
        fields.name(code, "behaviour"),
        *fields.span(span),
        score=fields.optional_number(scored and scored[1]),
        subject=None if tidy(subject) in ("", NO_SUBJECT) else tidy(subject),
        modifier=None if set(modifier.split("|")) <= {"", "None"} else modifier,
        place=place,
    )


def timeline_of(observations: Sequence[Observation]) -> Timeline:
    timeline = Timeline()
    names = fields.media_names(file for observation in observations for file in observation.files)
    for observation in observations:
        for index, file in enumerate(observation.files):
            part = VideoTimeline(duration=observation.lengths[index])
            for segment in observation.segments:
                if span := observation.in_file(index, segment.start, segment.end):
                    part.segments.append(replace(segment, start=span[0], end=span[1]))
            if observation.coded:
                part.coded = list(filter(None, [observation.in_file(index, *observation.coded)]))
            timeline.add(observation.own_id or names[file], part)
    return timeline


def parse(document: Any, path: Path, reading: Reading) -> Timeline:
    observations, others = [], []
    with fields.errors_in(path, "a BORIS project"):
        conf = document["behaviors_conf"].values()
        points = {kind["code"] for kind in conf if kind["type"].lower().startswith("point")}
        for name, entry in document["observations"].items():
            if entry["type"] != "MEDIA":
                others.append(name)
            # One without events has been set up, and not coded.
            elif entry["events"] or entry.get("description") == OWN:
                place = f"{path}: observation {name}"
                with fields.errors_in(place, "an observation"):
                    observation = observation_of(entry)
                    observation.own_id = name if entry.get("description") == OWN else None
                    observation.segments = list(_paired(entry["events"], points, reading, place))
                observations.append(observation)
    if others:
        log.warning(
            "%s: left out %s without video: %s.",
            *(path, counted(len(others), "observation"), listed(others, 3)),
        )
    if not observations:
        raise InputError(f"{path}: has no observation of a video with events.")
    return timeline_of(observations)


def observation_of(entry: dict[str, Any]) -> Observation:
    files, media = entry["file"]["1"], entry.get("media_info", {})
    if not files:
        raise ValueError("its first player has no file")
    lengths = [fields.optional_number(media.get("length", {}).get(file)) for file in files]
    offset = fields.number(entry.get("time offset", 0))
    observation = Observation.of(files, lengths, offset + media.get("offset", {}).get("1", 0))
    if entry.get("media_creation_date_as_offset"):
        observation.starts = [offset + media["media_creation_time"][file] for file in files]
    start, end = entry.get("observation time interval") or (0, 0)
    if start or end:
        observation.coded = start, end or math.inf
    return observation


def _paired(
    events: Iterable[list[Any]], points: set[str], reading: Reading, place: str
) -> Iterator[Segment]:
    begun: dict[tuple[str, str, str], tuple[float, str]] = {}
    for time, subject, code, modifier, comment, *_ in sorted(events, key=lambda e: float(e[0])):
        if code in points:
            if reading.point_width:
                yield event(code, reading.around(time), subject, modifier, comment, place)
        elif (key := (subject, code, modifier)) in begun:
            start, comment = begun.pop(key)
            yield event(code, (start, time), subject, modifier, comment, place)
        else:
            begun[key] = time, comment
    for (_, code, _), (start, _) in begun.items():
        raise ValueError(unclosed(code, start))


def unclosed(code: str, start: float) -> str:
    return f"the state {code} from {start:g} s has no end. In BORIS, use 'Fix unpaired events'"


def render(timeline: Timeline) -> str:
    now = datetime.datetime.now().isoformat(timespec="seconds")
    observations = {name: _observation(name, video, now) for name, video in timeline.videos.items()}
    modifiers: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for observation in observations.values():
        for _, _, code, modifier, _ in observation["events"]:
            for position, value in enumerate(modifier.split("|") if modifier else []):
                modifiers[code][position] |= {value} - {"None"}
    subjects = sorted({s.subject for _, s in timeline.rows() if s.subject})
    project = {
        "project_format_version": "7.0",
        "project_name": "actdet",
        "project_date": now,
        "project_description": "",
        "time_format": "s",
        "subjects_conf": dict(
            enumerate({"key": "", "name": s, "description": ""} for s in subjects)
        ),
        "behaviors_conf": dict(
            enumerate(_behaviour(c, modifiers[c]) for c in sorted(timeline.labels))
        ),
        "observations": observations,
        "behavioral_categories": [],
        **{key: {} for key in ("independent_variables", "coding_map", "converters")},
    }
    return json.dumps(project, indent=1) + "\n"


def _behaviour(code: str, modifiers: dict[int, set[str]]) -> dict[str, Any]:
    sets = {
        position: {"name": f"modifier {position + 1}", "type": 0, "values": sorted(values)}
        for position, values in sorted(modifiers.items())
    }
    blank = dict.fromkeys(("key", "description", "category", "excluded", "coding map"), "")
    return {"type": "State event", "code": code, "modifiers": sets, **blank}


def _observation(name: str, video: VideoTimeline, date: str) -> dict[str, Any]:
    events = []
    grouped = in_lanes(video.segments, lambda s: (s.label, s.subject, s.modifier), gap=0.0015)
    for lanes in grouped.values():
        for number, lane in enumerate(lanes, 1):
            for s in lane:
                modifier = "|".join(filter(None, [s.modifier, f"overlap {number}" * (number > 1)]))
                comment = "" if s.score is None else f"score {s.score}"
                events.append([round(s.start, 3), s.subject or "", s.label, modifier, comment])
                events.append([round(s.end, 3), s.subject or "", s.label, modifier, ""])
    file = video.path or name
    return {
        "type": "MEDIA",
        "date": date,
        "description": OWN,
        "file": {str(player): [file] * (player == 1) for player in range(1, 9)},
        "time offset": 0.0,
        "events": sorted(events, key=lambda row: row[0]),
        "independent_variables": {},
        "close_behaviors_between_videos": False,
        # BORIS measures what is missing here when it opens the video.
        "media_info": {
            "length": {file: video.duration} if video.duration else {},
            **{key: {} for key in ("fps", "hasVideo", "hasAudio")},
            "offset": {"1": 0.0},
        },
    }
