"""The report: one HTML file that holds its style, its script, its data and its pictures."""

import base64
import hashlib
import json
import os
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from actdet.page.thumbnails import thumbnails
from actdet.scoring.scores import Scores
from actdet.timeline import Segment, StepScores, Timeline, VideoTimeline

SCRIPTS = ("common.js", "review.js", "lanes.js", "list.js", "player.js", "charts.js", "main.js")
CURVE_POINTS = 6000
FIRST_THRESHOLD = 0.3  # for a whole ranked list, which nobody can read


def render(
    timeline: Timeline, sources: dict[str, Path], scores: Scores | None, folder: Path
) -> str:
    """`folder` is where the page will lie. It names the videos relative to that."""
    cut_at = timeline.made_by.get("threshold")
    about = (timeline.made_by.get(key) for key in ("kind", "architecture"))
    data = {
        "key": _key(timeline),
        "detector": " ".join(map(str, filter(None, about))),
        "threshold": FIRST_THRESHOLD if cut_at == 0 else cut_at or 0,
        "videos": [
            _video(n, video, sources.get(n), folder) for n, video in timeline.videos.items()
        ],
        "scores": scores and asdict(scores),
    }
    parts = {
        "KEY": data["key"],
        "STYLE": _asset("style.css"),
        "SCRIPT": "\n".join(map(_asset, SCRIPTS)),
        # Last, so that no label can pass for a placeholder. With `<` escaped, none can end the tag.
        "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    text = _asset("page.html")
    for name, content in parts.items():
        text = text.replace(f"@{name}@", str(content), 1)
    return text


def shows_the_same(path: Path, timeline: Timeline) -> bool:
    with path.open("rb") as file:
        return _key(timeline).encode() in file.read(1024)


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _key(timeline: Timeline) -> str:
    """The browser keeps edits under this, so they fit any report of the same segments."""
    return hashlib.sha256(ascii([list(timeline.videos), timeline.rows()]).encode()).hexdigest()[:24]


def _video(name: str, video: VideoTimeline, source: Path | None, folder: Path) -> dict[str, Any]:
    pictures, chosen, length = thumbnails(name, video, source)
    ends = [segment.end for segment in video.segments + (video.truth or [])]
    labels = {segment.label for segment in video.segments + (video.truth or [])}
    return {
        "id": name,
        "address": source and _address(source, folder),
        "duration": video.duration or max([length or 0, *ends]) or 1,
        "segments": [
            _segment(s) | {"picture": i} for s, i in zip(video.segments, chosen, strict=True)
        ],
        "truth": None if video.truth is None else list(map(_segment, video.truth)),
        "lost": video.lost,
        "coded": video.coded and [[start, min(end, 1e9)] for start, end in video.coded],
        "curves": _curves(video.steps, labels) if video.steps else [],
        "pictures": [base64.b64encode(picture).decode() for picture in pictures],
    }


def _address(source: Path, folder: Path) -> str:
    try:
        relative = Path(os.path.relpath(source.resolve(), folder)).as_posix()
    except ValueError:  # on another drive
        return source.resolve().as_uri()
    return "./" + quote(os.fsencode(relative))


def _segment(segment: Segment) -> dict[str, Any]:
    names = (
        "label",
        "start",
        "end",
        "score",
        "start_interval",
        "end_interval",
        "subject",
        "modifier",
    )
    return {name: value for name in names if (value := getattr(segment, name)) is not None}


def _curves(steps: StepScores, labels: set[str]) -> list[tuple[str, str]]:
    """A byte for each of equal stretches of the video: the highest score in it."""
    count = min(len(steps.edges) - 1, CURVE_POINTS)
    middles = (np.arange(count) + (0.5 if count < CURVE_POINTS else 0)) * steps.edges[-1] / count
    firsts = np.searchsorted(steps.edges[1:-1], middles)
    curves = []
    for label in sorted(labels & steps.scores.keys()):
        levels = np.rint(255 * np.maximum.reduceat(steps.scores[label], firsts).clip(0, 1))
        curves.append((label, base64.b64encode(levels.astype(np.uint8).tobytes()).decode()))
    return curves
