"""BORIS's tabular and aggregated exports, in the present layout and the older one."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from actdet.errors import InputError
from actdet.files import read_text
from actdet.formats import boris, fields
from actdet.formats.boris import Observation
from actdet.formats.reading import Reading
from actdet.formats.table import Layout, Row, Table, named
from actdet.timeline import Timeline

log = logging.getLogger(__name__)

_MEDIA = {"media": [["media_file_name"], ["media_file_path"], ["media_file"]]}
_KIND = {"kind": [["behavior_type"], ["status"]]}
AGGREGATED: Layout = {**named("behavior", "start_s", "stop_s"), **_MEDIA, **_KIND}
TABULAR: Layout = {**named("behavior", "time"), **_MEDIA, **_KIND}
_OTHERS = ("observation_id", "source", "time_offset_s", "media_duration_s", "subject")
_COMMENTS = ("comment", "comment_start")


def parse(table: Table, reading: Reading) -> Timeline:
    modifiers = [name for name in table.header if re.fullmatch(r"modifiers?(_\d+)?", name)]
    by_observation: dict[str, list[tuple[Row, str]]] = defaultdict(list)
    preamble = {cells[0].lower(): cells[1] for cells in table.above() if len(cells) > 1}

    def add(row: Row, place: str) -> None:
        row["modifier"] = "|".join(row[name] for name in modifiers).rstrip("|")
        name = row["observation_id"] or preamble.get("observation id", "")
        by_observation[name].append((row, f"{table.path}: {place}"))

    table.read([*table.layout, *_OTHERS, *_COMMENTS, *modifiers], add)
    observations = []
    for name, rows in by_observation.items():
        if rows[0][0]["media"] in ("", "NA", "LIVE") and "player" not in rows[0][0]["source"]:
            log.warning("%s: left out the observation %s, without video.", table.path, name)
            continue
        with fields.errors_in(f"{table.path}: observation {name}", "an observation"):
            observations.append(_observation(name, [row for row, _ in rows], table))
        _add_events(observations[-1], rows, reading)
    return boris.timeline_of(observations)


def _observation(name: str, rows: list[Row], table: Table) -> Observation:
    first = rows[0]
    if first["source"]:
        player = re.sub(r"^player #\d+:", "", first["source"].split("|")[0])
        files = [file.strip() for file in player.split(";")]
        stated = re.split(r"[;|]", first["media_duration_s"])[: len(files)]
        if len(stated) < len(files):
            raise ValueError("it states fewer durations than files")
        lengths = [
            None if text in ("", "NA") else fields.seconds(text, "duration") for text in stated
        ]
        return Observation.of(
            files, lengths, fields.seconds(first["time_offset_s"] or "0", "offset")
        )

    # The older layout has times on the observation's clock, and no lengths to split them by.
    above = [cells for cells in table.above() if len(cells) > 1]
    files = [cells[1] for cells in above if cells[0] == "Player #1"]
    files = files or list(dict.fromkeys(row["media"] for row in rows))
    if known := _in_a_project(name, files, table.path.parent):
        return known
    offset = next((cells[1] for cells in above if cells[0] == "Time offset (s)"), "0")
    measured = [_length(table.path.parent, file) for file in files[:-1]]
    if None in measured:
        raise ValueError(
            "it spans several files, whose lengths this older export does not hold. Put the "
            "project or the videos beside it, or read the project"
        )
    return Observation.of(files, [*measured, None], fields.seconds(offset, "offset"))


def _in_a_project(name: str, files: list[str], folder: Path) -> Observation | None:
    for path in sorted(folder.glob("*.boris")):
        with suppress(InputError), fields.errors_in(path, "a project"):
            document = fields.json_document(read_text(path), path)
            observation = boris.observation_of(document["observations"][name])
            if set(map(fields.base_name, files)) <= set(map(fields.base_name, observation.files)):
                return observation
    return None


def _length(folder: Path, file: str) -> float | None:
    from actdet.video import Video

    for path in (folder / file, folder / fields.base_name(file)):
        if path.is_file():
            with Video(path) as video:
                return video.claimed_duration
    return None


def _add_events(observation: Observation, rows: list[tuple[Row, str]], reading: Reading) -> None:
    begun: dict[tuple[str, str, str], tuple[float, str, str]] = {}
    for row, place in rows:
        kind, key = row["kind"].upper(), (row["behavior"], row["subject"], row["modifier"])
        comment = row["comment"] or row["comment_start"]
        with fields.errors_in(place, "an event"):
            start = fields.seconds(row.get("start_s") or row.get("time", ""), "its time")
            if kind == "START":
                if key in begun:
                    raise ValueError(boris.unclosed(key[0], begun[key][0]))
                begun[key] = start, comment, place
                continue
            if kind == "STOP":
                if key not in begun:
                    raise ValueError(f"the state {key[0]} stops, and has not started")
                began, comment, _ = begun.pop(key)
                span = began, start
            elif kind == "STATE":
                span = start, fields.seconds(row.get("stop_s", ""), "its stop")
            elif kind != "POINT":
                raise ValueError(f"its type is {kind[:40]!r}, not STATE, POINT, START or STOP")
            elif reading.point_width:
                span = reading.around(start)
            else:
                continue
            observation.segments.append(boris.event(key[0], span, *key[1:], comment, place))
    for (code, _, _), (start, _, place) in begun.items():
        raise InputError(f"{place}: {boris.unclosed(code, start)}.")
