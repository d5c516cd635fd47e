"""Subjects: each view of a video is analysed alone, and is one subject in the video's timeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from actdet.timeline import Lane, Region, Segment, StepScores, VideoTimeline, within
from actdet.tracks import Track

MOST_WITH_CURVES = 20  # visits. Each one's curves are as long as the video


def region_names(video: VideoTimeline) -> list[str]:
    return [region.name for region in video.regions if region.name]


def subjects_of(*videos: VideoTimeline) -> set[str]:
    """The subjects of their segments, and their regions, in which nothing may have been found."""
    acting = {s.subject for video in videos for s in video.segments if s.subject}
    return acting.union(*map(region_names, videos))


def of_views(found: Mapping[Region | None, VideoTimeline]) -> VideoTimeline:
    """One video's timeline, from the predictions on each of its views."""
    if None in found:
        return found[None]
    first = next(iter(found.values()))
    regions = {x: part for view, part in found.items() if view for x in view.subjects}
    named = [(region.name, _while_present(region, part)) for region, part in regions.items()]
    segments = [replace(s, subject=name) for name, part in named for s in part.segments]
    dense = [(name, x.steps) for name, x in named if x.steps]
    if len(named) > max(MOST_WITH_CURVES, len(found)):
        dense = []
    curves = {Lane(name, k.label): x for name, steps in dense for k, x in steps.curves.items()}
    return replace(
        first,
        segments=sorted(segments, key=lambda s: -s.rank) if named[1:] else segments,
        near_misses=[replace(s, subject=name) for name, part in named for s in part.near_misses],
        steps=StepScores(dense[0][1].edges, curves) if dense else None,
        regions=list(regions),
        attention=None if any(name for name, _ in named) else first.attention,
    )


def is_present(track: Track, segment: Segment) -> bool:
    window = segment.widened()
    first, stop = np.searchsorted(track.edges[1:], [window.start, window.end], "right")
    return window.end > track.span[0] and bool(track.is_present[first : stop + 1].any())


def _while_present(region: Region, found: VideoTimeline) -> VideoTimeline:
    """An actor's share of what was found in its view."""
    if not region.tracks:
        return found
    [track], steps = region.tracks, found.steps
    if steps:
        is_there = (steps.edges[1:] > track.span[0]) & (steps.edges[:-1] < track.span[1])
        steps = replace(steps, curves={lane: x * is_there for lane, x in steps.curves.items()})
    segments, misses = (
        [s for s in within(part, [track.span]) if is_present(track, s)]
        for part in (found.segments, found.near_misses)
    )
    return replace(found, segments=segments, near_misses=misses, steps=steps)


def of_subject(video: VideoTimeline, subject: str) -> VideoTimeline:
    """That subject's segments and curves, as if it had a video of its own."""
    steps = video.steps and video.steps.only(
        {k for k in video.steps.curves if k.subject == subject}
    )
    segments = [replace(s, subject=None) for s in video.segments if s.subject == subject]
    return pooled(replace(video, segments=segments, steps=steps))


def pooled(video: VideoTimeline) -> VideoTimeline:
    """The video as a whole. A label's score at a step is its highest in any region."""
    steps = video.steps and video.steps.renamed(lambda lane: Lane(None, lane.label))
    return replace(video, regions=[], steps=steps)


@dataclass
class Pairing:
    """Which regions go with the labels' subjects. Training and scoring leave out all others."""

    # By video. It is None if the labels do not say who acts there, and so are of all its regions.
    kept: dict[str, set[str] | None] = field(default_factory=dict)
    unlabelled: set[str] = field(default_factory=set)  # regions, which nobody may have coded
    strays: dict[str, list[Segment]] = field(default_factory=dict)  # of no region, by video

    @classmethod
    def of(
        cls, regions: Mapping[str, Sequence[str]], labels: Mapping[str, VideoTimeline]
    ) -> "Pairing":
        """Takes the names of each video's regions. One counts if any video's labels name it."""
        pairing, subjects = cls(), subjects_of(*labels.values())
        for name, names in regions.items():
            segments = labels[name].segments
            if not subjects or (segments and not subjects_of(labels[name])):
                pairing.kept[name] = None
                continue
            kept = pairing.kept[name] = subjects.intersection(names)
            pairing.unlabelled |= set(names) - kept
            pairing.strays[name] = [s for s in segments if s.subject not in kept]
        return pairing
