"""BORIS's tabular and aggregated exports, in the present layout and the older ones."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from actdet.errors import InputError
from actdet.formats import fields, media
from actdet.formats.format import TABLES, Format, TableWith
from actdet.formats.reading import Reading
from actdet.formats.table import Layout, Row, Table, named
from actdet.formats.tools import boris
from actdet.formats.tools.boris import Action, Observation
from actdet.support.text import tidy
from actdet.timeline import Timeline

_KIND = {"kind": [["behavior_type"], ["status"]]}
_TIMES = named("behavior", "start_s", "stop_s"), named("behavior", "time")  # aggregated, tabular
_MEDIA: tuple[Layout, ...] = (
    {"media": [["media_file_name"], ["media_file_path"], ["media_file"]]},
    named("source", "observation_id"),  # BORIS 8 names the media nowhere else
)
_LAYOUTS: list[Layout] = [{**times, **where, **_KIND} for where in _MEDIA for times in _TIMES]
_OBSERVATION = ("observation_id", "observation_date", "source")
_OTHERS = ("observation_type", "description", "time_offset_s", "media_duration_s", "subject")
_COMMENTS = ("comment", "comment_start")
_PLAYER = re.compile(r"\|?\s*player #\d+:", re.IGNORECASE)


def parse(table: Table, reading: Reading) -> Timeline:
    modifiers = [name for name in table.header if re.fullmatch(r"modifiers?(_\d+)?", name)]
    by_observation: dict[tuple[str, ...], list[tuple[Row, str]]] = defaultdict(list)
    preamble = {cells[0].lower(): cells[1] for cells in table.above() if len(cells) > 1}

    def add(row: Row, place: str) -> None:
        row["modifier"] = "|".join(row[name] for name in modifiers).rstrip("|")
        row["observation_id"] = row["observation_id"] or preamble.get("observation id", "")
        key = tuple(row[name] for name in _OBSERVATION)  # two may have one name
        by_observation[key].append((row, place))

    observations = []
    with fields.Faults() as faults:
        with faults.collected():
            table.read(
                [*table.layout, "media", *_OBSERVATION, *_OTHERS, *_COMMENTS, *modifiers], add
            )
        for (name, *_), rows in by_observation.items():
            first = rows[0][0]
            is_other = first["observation_type"].lower().startswith(("live", "from"))
            named_media = {row[column] for row, _ in rows for column in ("media", "source")}
            if is_other or named_media <= {"", "NA", "LIVE"}:
                boris.leave_out_without_video(name, reading)
                continue
            with faults.at(f"{table.path}: observation {name}", "an observation"):
                observation = _observation(name, [row for row, _ in rows], table, reading)
                observation = replace(observation, name=name, description=first["description"])
                add_events(observation, rows, reading)
                observations.append(observation)
    return boris.timeline_of(observations, reading)


def _observation(name: str, rows: list[Row], table: Table, reading: Reading) -> Observation:
    first = rows[0]
    listings = (text.split(";") for text in _PLAYER.split(first["source"]))
    players = list(filter(None, ([f.strip() for f in files if f.strip()] for files in listings)))
    boris.leave_out_other_players(players[1:], reading)
    files = players[0] if players else []
    if files and first["media_duration_s"]:
        stated = re.split(r"[;|]", first["media_duration_s"])[: len(files)]
        if len(stated) < len(files):
            raise ValueError("it states fewer durations than files")
        lengths = [
            None if text in ("", "NA") else fields.seconds(text, "duration") for text in stated
        ]
        return Observation.of(
            files, lengths, fields.seconds(first["time_offset_s"] or "0", "offset")
        )

    # The older layouts have times on the observation's clock, and no lengths to split them by.
    above = [cells for cells in table.above() if len(cells) > 1]
    files = files or [cells[1] for cells in above if cells[0] == "Player #1"]
    files = files or list(dict.fromkeys(row["media"] for row in rows))
    if known := _in_a_project(name, files, table.path.parent):
        return known
    offset = next((cells[1] for cells in above if cells[0] == "Time offset (s)"), "")
    measured = [_length(table.path.parent, file) for file in files[:-1]]
    if None in measured:
        raise ValueError(
            "it spans several files, whose lengths this older export does not hold. Put the "
            "project or the videos beside it, or read the project"
        )
    return Observation.of(
        files, [*measured, None], fields.seconds(offset or first["time_offset_s"] or "0", "offset")
    )


def _in_a_project(name: str, files: list[str], folder: Path) -> Observation | None:
    for path in sorted(folder.glob("*.boris")):
        with suppress(InputError), fields.errors_in(path, "a project"):
            observation = boris.observation_of(boris.document_at(path)["observations"][name])
            if set(map(media.base_name, files)) <= set(map(media.base_name, observation.files)):
                return observation
    return None


def _length(folder: Path, file: str) -> float | None:
    from actdet.video import Video

    for path in (folder / file, folder / media.base_name(file)):
        if path.is_file():
            with Video(path) as video:
                return video.claimed_duration
    return None


def add_events(observation: Observation, rows: list[tuple[Row, str]], reading: Reading) -> None:
    seen: set[tuple[str, ...]] = set()
    with fields.Faults() as faults:
        for row, place in rows:
            kind, comment = row["kind"].upper(), row["comment"] or row["comment_start"]
            action = Action(tidy(row["behavior"]), tidy(row["subject"]), tidy(row["modifier"]))
            if kind in ("START", "STOP") and tuple(row.values()) in seen:
                reading.remarks.add("left out {}", "exactly repeated row", place.split(": ")[-1])
                continue
            seen.add(tuple(row.values()))
            with faults.at(place, "an event"):
                time = fields.seconds(row.get("start_s") or row.get("time", ""), "its time")
                if kind == "START":
                    observation.start(action, time, comment)
                elif kind == "STOP":
                    observation.stop(action, time, place)
                elif kind == "STATE" and row.get("stop_s") in ("NA", "UNPAIRED"):
                    observation.unpaired.append((action.code, time))
                elif kind == "STATE":
                    stop = fields.seconds(row.get("stop_s", ""), "its stop")
                    observation.add(action, (time, stop), comment, place)
                elif kind != "POINT":
                    raise ValueError(f"its type is {kind[:40]!r}, not STATE, POINT, START or STOP")
                else:
                    observation.add(action, (time, time), comment, place)


FORMAT = Format("BORIS export", TABLES, TableWith(*_LAYOUTS), parse)
