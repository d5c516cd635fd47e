"""Marks each detection as right or wrong, as `eval --diagnose` counts it."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from actdet.scoring.diagnosis import classify
from actdet.scoring.evaluation_set import evaluation_set
from actdet.timeline import Segment, Span, Timeline, VideoTimeline


@dataclass
class Marks:
    """What is right and wrong in one video, by the index of each segment that is scored."""

    matches: dict[int, int] = field(default_factory=dict)  # the true segment of a detection
    errors: dict[int, str] = field(default_factory=dict)  # the kind of any other detection
    counted: set[int] = field(default_factory=set)  # the true segments
    scored: list[Span] = field(default_factory=list)  # the time that the labels cover


def mark(
    found: Timeline, matched: dict[str, VideoTimeline], overlap: float, point_width: float
) -> dict[str, Marks]:
    """Each video's marks. `matched` holds its labels, by its name in `found`.

    Scoring cuts a segment at the edges of coded spans. A detection in several parts is right if
    one of them is.
    """
    numbered = replace(found, videos=_numbered(found.videos))
    scope = evaluation_set(numbered, _numbered(matched), {}, "default", between_coders=False)
    marks: dict[str, Marks] = defaultdict(Marks)
    for name, video in scope.sought_truth.items():
        marks[name].counted = set(map(_number, video.segments))
        marks[name].scored = matched[name].observed
    for name, detection, outcome in classify(scope.found, scope.truth, overlap, point_width):
        of_video, index = marks[name], _number(detection)
        if isinstance(outcome, Segment):
            of_video.matches.setdefault(index, _number(outcome))
            of_video.errors.pop(index, None)
        elif index not in of_video.matches:
            of_video.errors.setdefault(index, outcome)
    return dict(marks)


def _numbered(videos: dict[str, VideoTimeline]) -> dict[str, VideoTimeline]:
    """Each segment's index goes in its `place`, which it keeps when others go or it is cut."""
    return {
        name: replace(v, segments=[replace(s, place=str(i)) for i, s in enumerate(v.segments)])
        for name, v in videos.items()
    }


def _number(segment: Segment) -> int:
    assert segment.place is not None
    return int(segment.place)
