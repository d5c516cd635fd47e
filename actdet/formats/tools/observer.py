"""Observer XT's event log. It has the events of BORIS's exports, under other names."""

import re
from collections import defaultdict

from actdet.formats import fields
from actdet.formats.format import TABLES, Format, TableWith
from actdet.formats.reading import Reading
from actdet.formats.table import Layout, Row, Table, named
from actdet.formats.tools import boris, boris_export
from actdet.support.text import tidy
from actdet.timeline import Timeline

_TIME = "time_relative_sf"
_COLUMNS: Layout = {_TIME: [[_TIME], ["time_relative_hmsf"]], **named("behavior", "event_type")}
_LOG = ("observation", "event_log", "result_container")
_KINDS = {"state start": "START", "state stop": "STOP", "state point": "POINT", "point": "POINT"}


def parse(table: Table, reading: Reading) -> Timeline:
    modifiers = [name for name in table.header if re.fullmatch(r"modifier(_\d+)?", name)]
    # The stops are optional in an export, since each start has its duration.
    has_stops = any(tidy(cell).lower() == "state stop" for cell in table.cells_of(["event_type"]))
    by_log: dict[tuple[str, ...], list[tuple[Row, str]]] = defaultdict(list)

    def add(row: Row, place: str) -> None:
        if not row["behavior"] and row["comment"]:
            reading.remarks.add("left out {} without a behaviour", "comment", place.split(": ")[-1])
            return
        if not (kind := _KINDS.get(tidy(row["event_type"]).lower())):
            raise ValueError(
                f"its type is {row['event_type'][:40]!r}, not State start, State stop or Point"
            )
        event = {"kind": kind, "time": row[_TIME], "comment": "", "comment_start": ""}
        event["modifier"] = "|".join(row[name] for name in modifiers).rstrip("|")
        if kind == "START" and not has_stops and row["duration_sf"]:
            stop = sum(fields.seconds(row[name], name) for name in (_TIME, "duration_sf"))
            event |= {"kind": "STATE", "stop_s": str(stop)}
        video = fields.name(row["observation"], "observation") if is_named else table.path.stem
        by_log[video, *(row[name] for name in _LOG)].append((row | event, place))

    is_named, observations = table.has("observation"), []
    table.read([*_COLUMNS, *_LOG, "subject", "duration_sf", "comment", *modifiers], add)
    with fields.Faults() as faults:
        for (video, *names), rows in by_log.items():
            name = ", ".join(filter(None, names))
            observations.append(boris.Observation([video], [0], [None], name=name))
            with faults.collected():
                boris_export.add_events(observations[-1], rows, reading)
    return boris.timeline_of(observations, reading)


FORMAT = Format("Observer XT event log", TABLES, TableWith(_COLUMNS), parse)
