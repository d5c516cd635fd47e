"""The report: one HTML file that holds its style, its script, its data and its pictures."""

import base64
import hashlib
import json
import os
import re
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from actdet.reports.other_columns import cells_of, columns_of_videos
from actdet.reports.playable import Playable
from actdet.reports.stretches import cut_into_stretches
from actdet.reports.thumbnails import thumbnails
from actdet.scoring.marking import Marks
from actdet.scoring.scores import Scores
from actdet.subjects import region_names
from actdet.support.files import fingerprint_if_readable
from actdet.timeline import POINT_WIDTH_S, UNKNOWN, Lane, Segment, Span, StepScores, Timeline

CURVE_POINTS = 6000
FIRST_THRESHOLD = 0.3  # the page starts at this if `detect` ran with threshold 0
USUAL_FRAME_S = 0.04
OPEN_END = 1e9  # JSON has no infinity

_PLACEHOLDER = re.compile(r'@(KEY|STYLE|DATA)@|<script src="([\w-]+\.js)"></script>')


@dataclass(frozen=True)
class Page:
    """All that a report shows."""

    timeline: Timeline
    sources: dict[str, Playable]  # of the videos that were found
    is_labels: bool  # somebody's work, and neither predictions nor videos alone
    scores: Scores | None = None
    marks: dict[str, Marks] = field(default_factory=dict)
    point_width: float = POINT_WIDTH_S

    def render(self, folder: Path) -> str:
        """The page's HTML. Video paths are written relative to `folder`, which will hold it."""
        # With `<` escaped, no label can end the tag.
        data = json.dumps(self.data(folder), separators=(",", ":")).replace("<", "\\u003c")
        parts = {"KEY": self._key(), "STYLE": _asset("style.css"), "DATA": data}
        # In one pass, so that no label or script can pass for a placeholder.
        return _PLACEHOLDER.sub(
            lambda found: parts[found[1]] if found[1] else f"<script>{_asset(found[2])}</script>",
            _asset("page.html"),
        )

    def shows_the_same(self, path: Path) -> bool:
        """Whether the report at `path` has the same videos and segments."""
        with path.open("rb") as file:
            return self._key().encode() in file.read(1024)

    def data(self, folder: Path) -> dict[str, Any]:
        timeline, diagnosis = self.timeline, self.scores and self.scores.diagnosis
        cut_at = timeline.made_by.threshold
        about = timeline.made_by.kind, timeline.made_by.architecture
        return {
            "key": self._old_key,
            "detector": " ".join(map(str, filter(None, about))),
            "threshold": FIRST_THRESHOLD if cut_at == 0 else cut_at or 0,
            "is_labels": self.is_labels,
            "labels": _labels(timeline),
            "tiou": diagnosis and diagnosis.tiou,
            "point_width": self.point_width,
            "videos": [self._video(name, key, folder) for name, key in self._video_keys.items()],
            "scores": self.scores and asdict(self.scores),
        }

    @cached_property
    def _columns_of_videos(self) -> set[str]:
        return columns_of_videos(self.timeline)

    def _key(self) -> str:
        coded = [video.coded for video in self.timeline.videos.values()]
        return _hashed(self._old_key, self._video_keys, coded)

    @cached_property
    def _old_key(self) -> str:
        """The key under which the pages of release 0.3.0 stored edits, so it must not change."""
        return _hashed(list(self.timeline.videos), self.timeline.rows())

    @cached_property
    def _video_keys(self) -> dict[str, str]:
        """The keys under which the browser stores edits. They follow a video to any report."""
        keys, seen = {}, Counter[str]()
        for name, video in self.timeline.videos.items():
            source = self.sources.get(name)
            content = video.fingerprint or (source and source.fingerprint)
            identity = content or (name, video.path, list(map(_segment, video.segments)))
            key = _hashed(identity, float(video.fps or 0))
            key = key if video.video_stream is None else _hashed(key, video.video_stream)
            keys[name] = _hashed(key, seen[key]) if seen[key] else key
            seen[key] += 1
        return keys

    def _video(self, name: str, key: str, folder: Path) -> dict[str, Any]:
        video, source = self.timeline.videos[name], self.sources.get(name)
        segments = video.segments + (video.truth or [])
        pictures, chosen = thumbnails(name, video, source.path if source else None)
        rows = [_segment(s) | {"picture": i} for s, i in zip(segments, chosen, strict=True)]
        found, true = rows[: len(video.segments)], rows[len(video.segments) :]
        _add_marks(found, true, marks := self.marks.get(name, Marks()))
        for row, segment in zip(found, video.segments, strict=True):
            if self.is_labels and segment.place in video.other_cells:
                row["cells"] = video.other_cells[segment.place]
        length = source and source.duration
        duration = video.duration or max([length or 0, *(s.end for s in segments)]) or 1
        frame_s = (source and source.frame_s) or (1 / video.fps if video.fps else USUAL_FRAME_S)
        lanes = {lane for s in segments for lane in (Lane(None, s.label), s.lane)}
        return {
            "id": name,
            "key": key,
            "address": source and _address(source.played, folder),
            "played": source and source.played.name,
            "duration": duration,
            "has_duration": bool(video.duration or length),
            "frame_s": frame_s,
            "stretch": source.stretch if source else 1,
            "fingerprint": fingerprint_if_readable(source.played) if source else video.fingerprint,
            "size": source and source.size,
            "regions": [region.as_json() for region in video.regions],
            "subjects": region_names(video),
            "segments": found,
            "truth": None if video.truth is None else true,
            "scored": _spans(marks.scored),
            "cells": cells_of(video, self._columns_of_videos) if self.is_labels else None,
            "lost": video.lost,
            "ambiguous": _spans(video.ambiguous),
            "coded": video.coded and _spans(video.coded),
            "curves": _curves(video.steps.only(lanes)) if video.steps else [],
            "pictures": [base64.b64encode(picture).decode() for picture in pictures],
            "stretches": cut_into_stretches(video, duration),
        }


def _asset(name: str) -> str:
    return files("actdet.reports").joinpath("web", name).read_text(encoding="utf-8")


def _hashed(*parts: object) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:24]


def _labels(timeline: Timeline) -> list[str]:
    """Those that the page offers, the commonest first."""
    videos = timeline.videos.values()
    counts = Counter(s.label for video in videos for s in video.segments + (video.truth or []))
    labels = (timeline.sought_labels | counts.keys()) - {UNKNOWN}
    return sorted(labels, key=lambda label: (-counts[label], label))


def _add_marks(found: list[dict[str, Any]], true: list[dict[str, Any]], marks: Marks) -> None:
    for index, match in marks.matches.items():
        found[index]["match"] = match
    for index, kind in marks.errors.items():
        found[index]["error"] = kind
    for index in marks.counted:
        true[index]["counts"] = True


def _spans(spans: list[Span]) -> list[Span]:
    return [(start, min(end, OPEN_END)) for start, end in spans]


def _address(source: Path, folder: Path) -> str:
    try:
        relative = Path(os.path.relpath(source.resolve(), folder)).as_posix()
    except ValueError:  # on another drive
        return source.resolve().as_uri()
    return "./" + quote(os.fsencode(relative))


def _segment(segment: Segment) -> dict[str, Any]:
    names = (x.name for x in fields(segment) if x.compare)  # which leaves out its place in a file
    return {name: value for name in names if (value := getattr(segment, name)) is not None}


def _curves(steps: StepScores) -> list[tuple[str, str]]:
    """Cuts the video into equal stretches, and encodes each one's highest score as a byte."""
    count = min(len(steps.edges) - 1, CURVE_POINTS)
    middles = (np.arange(count) + (0.5 if count < CURVE_POINTS else 0)) * steps.edges[-1] / count
    firsts = np.searchsorted(steps.edges[1:-1], middles)
    curves = []
    for label, curve in sorted(steps.scores.items()):
        levels = np.rint(255 * np.maximum.reduceat(curve, firsts).clip(0, 1))
        curves.append((label, base64.b64encode(levels.astype(np.uint8).tobytes()).decode()))
    return curves
