"""What actdet's own files say of a video besides its segments, as JSON."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from actdet.formats import fields
from actdet.support.files import from_portable, portable_path
from actdet.support.text import tidy
from actdet.timeline import Lane, Region, StepScores, VideoTimeline


def of(video: VideoTimeline, folder: Path) -> dict[str, Any]:
    """The JSON object for a file in `folder`, from which the video's path starts."""
    about: dict[str, Any] = {
        "path": video.path and portable_path(video.path, folder),
        "duration": video.duration,
        "fingerprint": video.fingerprint,
        **video.read_as._asdict(),
        "regions": [region.as_json() for region in video.regions] or None,
        "moving_speed": video.moving_speed,
        "started": video.started and video.started.isoformat(timespec="milliseconds"),
        "lost": video.lost or None,
        "trained_on": video.trained_on or None,
        "unseen": video.unseen or None,
        "subset": video.subset,
        "coded": video.coded and [(a, None if b == math.inf else b) for a, b in video.coded],
        "ambiguous": video.ambiguous or None,
        "steps": video.steps and {"edges": video.steps.edges, "scores": video.steps.scores},
    }
    return {key: value for key, value in about.items() if value is not None}


def parse(about: dict[str, Any], folder: Path) -> VideoTimeline:
    """The reverse of `of`. The video has no segments."""
    video = VideoTimeline(**fields.converted(about, FIELDS))
    if video.path is not None:
        video.path = from_portable(video.path, folder)
    if about.get("steps") is not None:
        video.steps = _steps(about["steps"], video.regions)
    if about.get("subset_is_default"):
        video.subset = None
    return video


def _rate(value: Any) -> float:
    if (rate := fields.number(value)) <= 0:
        raise ValueError(f"its fps is {rate:g}, and not above 0")
    return rate


def _spans(values: Any) -> list[tuple[float, float]]:
    return [fields.span(value) for value in values]


def _coded(values: Any) -> list[tuple[float, float]]:
    """The coded spans, in which an end of null means the end of the video."""
    return [
        (fields.number(start), math.inf) if end is None else fields.span([start, end])
        for start, end in values
    ]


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


FIELDS: fields.Converters = {
    "regions": lambda entries: list(map(Region.from_json, entries or [])),
    "duration": fields.number,
    "moving_speed": fields.number,
    "started": datetime.fromisoformat,
    "path": str,
    "fingerprint": str,
    "fps": _rate,
    "video_stream": lambda value: int(fields.number(value)),
    "lost": _spans,
    "trained_on": lambda value: value is True,
    "unseen": _spans,
    "subset": fields.optional_name,
    "coded": _coded,
    "ambiguous": _spans,
}
