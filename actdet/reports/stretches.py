"""Cuts videos into the stretches that the page offers for labelling. order.js ranks them."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from actdet.timeline import Timeline, VideoTimeline

STRETCH_S = 20


def describe(timeline: Timeline, durations: Mapping[str, float]) -> dict[str, list[dict[str, Any]]]:
    """Each video's stretches in order of time, with the labels that were found in each."""
    return {name: _stretches(video, durations[name]) for name, video in timeline.videos.items()}


def _stretches(video: VideoTimeline, duration: float) -> list[dict[str, Any]]:
    edges = np.linspace(0, duration, max(round(duration / STRETCH_S), 1) + 1)
    stretches: list[dict[str, Any]] = [
        {"start": start, "end": end, "found": []}
        for start, end in itertools.pairwise([*edges[:-1].round(2).tolist(), duration])
    ]
    for segment in video.segments:
        stretch = stretches[np.searchsorted(edges[1:-1], segment.start, side="right")]
        stretch["found"].append([segment.label, round(segment.rank, 2)])
    return stretches
