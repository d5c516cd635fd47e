"""The timeline of `track`: when each actor is present, moves, and is in each zone."""

import logging
from collections.abc import Sequence
from statistics import median

import numpy as np

from actdet.errors import UsageError
from actdet.support.arrays import Flags
from actdet.support.text import listed
from actdet.timeline import Segment, Timeline, VideoTimeline, within, without
from actdet.tracking.following import Followed
from actdet.tracks import runs_of
from actdet.zones import MAY_BE_SWAPPED, MOVING, PRESENT, Zone

log = logging.getLogger(__name__)

LENGTHS_A_SECOND = 0.5  # by default, an actor who is quicker than this is moving


def timeline_of(found: Followed, zones: Sequence[Zone], speed: float | None) -> VideoTimeline:
    """An actor is in a zone if its centre is. Zones of one name are one."""
    video = VideoTimeline(regions=[actor for actor in found.actors if actor.tracks])
    if speed is None and video.tracks:
        speed = float(f"{LENGTHS_A_SECOND * median(x.length for x in video.tracks):.2g}")
    for track in video.tracks:
        holds: dict[str, Flags] = {
            PRESENT: track.is_present,
            MOVING: _lasting(track.speeds > (speed or 0)) & track.is_present,
        }
        for zone in zones:
            holds[zone.name] = holds.get(zone.name, False) | zone.holds(track.centres)
        holds[MAY_BE_SWAPPED] = found.touching.get(track.name, np.zeros(0, bool))
        video.segments += [
            Segment(
                label, float(track.edges[first]), float(track.edges[stop]), 1.0, subject=track.name
            )
            for label, flags in holds.items()
            for first, stop in runs_of(flags)
        ]
    readable = without([(0, found.decoding.duration)], found.decoding.lost)
    video.segments = sorted(within(video.segments, readable), key=lambda s: s.start)
    video.moving_speed = speed
    return video


def check_speed(speed: float | None) -> None:
    if speed is not None and not 0 < speed < np.inf:
        raise UsageError(f"--moving-speed {speed:g}: give pixels a second, above 0.")


def _lasting(flags: Flags) -> Flags:
    """A single tick above or under a threshold is no bout, and no pause."""
    padded = np.pad(flags, 1, "edge").astype(int)
    return padded[:-2] + padded[1:-1] + padded[2:] >= 2


def note_unvisited(zones: Sequence[Zone], timeline: Timeline) -> None:
    if unvisited := {zone.name for zone in zones} - timeline.labels:
        log.warning(
            "No actor was in the zone %s. `actdet info VIDEO --zone ... -o frame.png` shows where "
            "it lies.",
            listed(unvisited),
        )
