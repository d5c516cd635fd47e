"""BORIS projects. An observation has one clock, which runs through all the files of its player."""

import datetime
import gzip
import json
import logging
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from actdet.errors import ActdetError, InputError
from actdet.formats import fields, marks, media, merging
from actdet.formats.format import Format, Output
from actdet.formats.reading import NotLabelsError, Reading
from actdet.support.files import MAX_TEXT_BYTES, read_text
from actdet.support.text import counted, listed, tidy
from actdet.timeline import Segment, Span, Timeline, VideoTimeline, in_lanes, without

log = logging.getLogger(__name__)

BY_ACTDET = "Written by actdet"  # describes an observation whose id is its video's id
UNMEASURED = f"{BY_ACTDET}, which could not measure the video's length"
ASSUMED_FPS = 25.0
NO_SUBJECT = "No focal subject"
# BORIS stores a time offset that is given as a date in Unix time. These are 1980 and its own limit.
EARLIEST_DATE, LATEST_DATE = 315_532_800, 2**31
# BORIS cannot overlap two states of one subject, code and modifier, so the second gets a modifier.
_OVERLAP = re.compile(r"(?:^|\|)overlap \d+$")
_SCORE = re.compile(r"score (\S+)")


class Action(NamedTuple):
    """What happens in an event. A state's start and its stop have it in common."""

    code: str
    subject: str
    modifier: str


@dataclass
class Observation:
    """One coding of the files that a player shows in a row. Its times are on its own clock."""

    files: list[str]
    starts: list[float]  # of each file
    lengths: list[float | None]
    segments: list[Segment] = field(default_factory=list)
    coded: list[Span | None] | None = None  # of each file, in its own time
    name: str = ""
    description: str = ""
    under_way: dict[Action, tuple[float, str]] = field(default_factory=dict)  # start and comment
    unpaired: list[tuple[str, float]] = field(default_factory=list)  # code and start
    is_dated: bool = False  # the coder has set its clock to the date and time of the recording

    @classmethod
    def of(cls, files: list[str], lengths: Sequence[float | None], offset: float) -> "Observation":
        if None in lengths[:-1]:
            raise ValueError(f"the length of {files[lengths.index(None)]} is not stated")
        starts = [offset + sum(filter(None, lengths[:index])) for index in range(len(files))]
        return cls(files, starts, list(lengths), is_dated=EARLIEST_DATE <= offset < LATEST_DATE)

    def start(self, action: Action, time: float, comment: str) -> None:
        if action in self.under_way:
            self.unpaired.append((action.code, self.under_way[action][0]))
        self.under_way[action] = time, comment

    def stop(self, action: Action, time: float, place: str) -> None:
        if action not in self.under_way:
            raise ValueError(f"the state {action.code} stops, and has not started")
        start, comment = self.under_way.pop(action)
        self.add(action, (start, time), comment, place)

    def add(self, action: Action, span: Span, comment: str, place: str) -> None:
        modifier, scored = _OVERLAP.sub("", action.modifier), _SCORE.fullmatch(comment)
        segment = Segment(
            fields.name(action.code, "behaviour"),
            *fields.span(span),
            score=fields.optional_number(scored and scored[1]),
            subject=None if action.subject in ("", NO_SUBJECT) else action.subject,
            modifier=None if set(modifier.split("|")) <= {"", "None"} else modifier,
            place=place,
        )
        self.segments.append(segment)

    @property
    def open_states(self) -> list[tuple[str, float]]:
        """The code and the start of each state that has no end."""
        return self.unpaired + [(a.code, start) for a, (start, _) in self.under_way.items()]

    def in_file(self, index: int, start: float, end: float) -> Span | None:
        """The part of a span in one file. A file excludes its end, and the last one has no end."""
        first, stop = [*self.starts, math.inf][index : index + 2]
        if start >= stop or end < first or (end == first and start < end):
            return None
        return round(max(start, first) - first, 6), round(min(end, stop) - first, 6)


def timeline_of(observations: Sequence[Observation], reading: Reading) -> Timeline:
    if not observations:
        reading.remarks.log(reading.path)
        raise NotLabelsError(f"{reading.path}: has no observation of a video with events.")
    parts = []
    for observation in observations:
        source = f"observation {tidy(observation.name)}"
        for code, start in observation.open_states:
            reading.remarks.add(
                "left out {} without an end, and the time from there on counts as not coded. In "
                "BORIS, use 'Fix unpaired events'",
                "state",
                f"{code} from {start:g} s in {source}",
                most=None,
            )
        indices = range(len(observation.files))
        for segment in observation.segments:
            if not any(observation.in_file(i, segment.start, segment.end) for i in indices):
                reading.remarks.add("left out {} before the video's start", "event", source)
        for index, file in enumerate(observation.files):
            is_id = observation.description in (BY_ACTDET, UNMEASURED) and len(indices) == 1
            name = tidy(fields.repeated_key(observation.name)) if is_id else media.name_of(file)
            video = _video(observation, index, reading.path.parent)
            parts.append(merging.Part(source, name, video))
    return merging.timeline_of(parts, reading, may_choose=True)


def _video(observation: Observation, index: int, folder: Path) -> VideoTimeline:
    video = media.video_at(observation.files[index], folder)
    if observation.description != UNMEASURED:
        video.duration = observation.lengths[index]
    # The observation's own `date` is no substitute: it defaults to the time of the coding.
    if observation.is_dated and EARLIEST_DATE <= (start := observation.starts[index]) < LATEST_DATE:
        video.started = datetime.datetime.fromtimestamp(round(start, 3), datetime.UTC)
    for segment in observation.segments:
        if span := observation.in_file(index, segment.start, segment.end):
            video.segments.append(replace(segment, start=span[0], end=span[1]))
    if observation.coded:
        video.coded = list(filter(None, [observation.coded[index]]))
    marks.from_segments(video)
    # An open state has an unknown duration, so the time after it must not count as background.
    unknown = (observation.in_file(index, start, math.inf) for _, start in observation.open_states)
    if holes := list(filter(None, unknown)):
        video.coded = without([(0, math.inf)] if video.coded is None else video.coded, holes)
    return video


def document_at(path: Path) -> Any:
    text = _unpacked(path) if path.suffix.lower() == ".gz" else read_text(path)
    return fields.json_document(text, path, keep_repeats=True)


def _unpacked(path: Path) -> str:
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: unpacks to over the limit of 1 GiB.")
        return content.decode("utf-8-sig")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot be unpacked: {error}.") from error


def read(path: Path, reading: Reading) -> Timeline:
    document, observations = document_at(path), []
    with fields.errors_in(path, "a BORIS project"), fields.Faults() as faults:
        conf = document["behaviors_conf"].values()
        points = {tidy(kind["code"]) for kind in conf if kind["type"].lower().startswith("point")}
        for name, entry in document["observations"].items():
            with faults.at(place := f"{path}: observation {tidy(name)}", "an observation"):
                description = entry.get("description", "")
                if entry["type"] != "MEDIA":
                    leave_out_without_video(name, reading)
                elif not entry["events"] and description not in (BY_ACTDET, UNMEASURED):
                    # An observation without events was set up, but never coded.
                    reading.remarks.add("left out {} without events", "observation", tidy(name))
                else:
                    observation = replace(observation_of(entry), name=name, description=description)
                    others = (files for player, files in entry["file"].items() if player != "1")
                    leave_out_other_players(others, reading)
                    _add_events(observation, entry["events"], points, place)
                    observations.append(observation)
    return timeline_of(observations, reading)


def leave_out_without_video(name: str, reading: Reading) -> None:
    reading.remarks.add("left out {} without video", "observation", tidy(name))


def leave_out_other_players(players: Iterable[list[str]], reading: Reading) -> None:
    for files in players:
        for file in files:
            reading.remarks.add("left out {} in other players", "video", media.base_name(file))


def observation_of(entry: dict[str, Any]) -> Observation:
    files, about = entry["file"]["1"], entry.get("media_info", {})
    if not files or not all(map(media.base_name, files)):
        raise ValueError("its first player has no file")
    lengths = [fields.optional_number(about.get("length", {}).get(file)) for file in files]
    offset = fields.number(entry.get("time offset", 0))
    of_player = fields.number(about.get("offset", {}).get("1", 0))
    observation = Observation.of(files, lengths, offset + of_player)
    if entry.get("media_creation_date_as_offset"):
        observation.starts = [offset + about["media_creation_time"][file] for file in files]
    start, end = (fields.number(x or 0) for x in entry.get("observation time interval") or (0, 0))
    if start or end:
        # Unlike the events, the interval includes neither the time offset nor any date.
        player = Observation.of(files, lengths, of_player)
        observation.coded = [player.in_file(i, start, end or math.inf) for i in range(len(files))]
    return observation


def _add_events(
    observation: Observation, events: Sequence[list[Any]], points: set[str], place: str
) -> None:
    timed = []
    with fields.Faults() as faults:
        for number, row in enumerate(events, 1):
            with faults.at(f"{place}, event {number}", "an event"):
                code, time = fields.name(row[2], "behaviour"), fields.number(row[0])
                timed.append((time, Action(code, tidy(row[1]), tidy(row[3])), row[4]))
    for time, action, comment in sorted(timed, key=lambda row: row[0]):
        if action in observation.under_way:
            observation.stop(action, time, place)
        elif action.code not in points:
            observation.start(action, time, comment)
        else:
            observation.add(action, (time, time), comment, place)


def write(timeline: Timeline, output: Output) -> dict[Path, str]:
    now = datetime.datetime.now().isoformat(timespec="seconds")
    observations: dict[str, dict[str, Any]] = {}
    guessed = []
    # A behaviour is either a state or a point event.
    states = {s.label for _, s in timeline.rows() if not s.is_instant or marks.is_mark(s.label)}
    for name, video in timeline.videos.items():
        length, fps, has_sound = _measured(video)
        file, events = media.link_to(name, video, output.path.parent), _events(video, states)
        if not (length and fps):
            guessed.append(name)
        # BORIS's exports fail without these values, and leave out events after the stated length.
        about = {
            "length": length or math.ceil(max((row[0] for row in events), default=0)) + 1.0,
            **{"fps": fps or ASSUMED_FPS, "hasVideo": True, "hasAudio": has_sound},
        }
        observations[name] = {
            "type": "MEDIA",
            "date": now,
            "description": BY_ACTDET if length else UNMEASURED,
            "file": {str(player): [file] * (player == 1) for player in range(1, 9)},
            "time offset": 0.0,
            "events": events,
            "independent_variables": {},
            "close_behaviors_between_videos": False,
            "media_info": {key: {file: fact} for key, fact in about.items()}
            | {"offset": {"1": 0.0}},
        }
    if guessed:
        log.warning(
            "The frame rate or length of %s is assumed, as it could not be measured: %s. Before "
            "you code on in BORIS, edit the observation and add its video anew.",
            *(counted(len(guessed), "video"), listed(guessed, 3)),
        )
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
            enumerate(_behaviour(c, c in states, modifiers[c]) for c in sorted(timeline.labels))
        ),
        "observations": observations,
        "behavioral_categories": [],
        **{key: {} for key in ("independent_variables", "coding_map", "converters")},
    }
    return {output.path: json.dumps(project, indent=1) + "\n"}


def _behaviour(code: str, is_state: bool, modifiers: dict[int, set[str]]) -> dict[str, Any]:
    sets = {
        position: {"name": f"modifier {position + 1}", "type": 0, "values": sorted(values)}
        for position, values in sorted(modifiers.items())
    }
    blank = dict.fromkeys(("key", "description", "category", "excluded", "coding map"), "")
    kind = "State event" if is_state else "Point event"
    return {"type": kind, "code": code, "modifiers": sets, **blank}


def _measured(video: VideoTimeline) -> tuple[float | None, float | None, bool]:
    """Its length, its frame rate and whether it has sound, as far as they can be known."""
    if video.path and Path(video.path).is_file():
        from actdet.video import Video

        with suppress(ActdetError), Video(Path(video.path), video.read_as) as opened:
            length = video.duration or opened.claimed_duration
            return length, round(opened.frame_rate, 6), opened.has_sound
    return video.duration, video.fps, False


def _events(video: VideoTimeline, states: set[str]) -> list[list[Any]]:
    events: list[list[Any]] = []
    grouped = in_lanes(video.segments, lambda s: (s.label, s.subject, s.modifier), gap=0.0015)
    for lanes in grouped.values():
        for number, lane in enumerate(lanes, 1):
            for s in lane:
                modifier = "|".join(filter(None, [s.modifier, f"overlap {number}" * (number > 1)]))
                comment = "" if s.score is None else f"score {s.score}"
                events.append([round(s.start, 3), s.subject or "", s.label, modifier, comment])
                if s.label in states:
                    # BORIS tells a stop from its start by their times.
                    end = max(s.end, s.start + 0.001 * (not marks.is_mark(s.label)))
                    events.append([round(end, 3), s.subject or "", s.label, modifier, ""])
    return sorted(events, key=lambda row: row[0])


FORMAT = Format(
    "BORIS project",
    read_from=(".boris", ".boris.gz"),
    read=read,
    written_to=(".boris",),
    write=write,
    needs_lengths=True,
    needs_marks=True,
)
