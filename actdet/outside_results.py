"""What other detectors and classifiers say of a run's videos: proposals, and whole-video labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from actdet import formats
from actdet.detectors.suppression import survivors
from actdet.errors import InputError
from actdet.features.selection import Subject
from actdet.files import PathLike
from actdet.formats import video_labels
from actdet.matching import match
from actdet.timeline import Segment, Timeline, VideoTimeline, spans_of

TOP_CLASSES = 2
SAME_IOU = 0.7  # without their own labels, such segments are duplicates


class BySubject:
    """The segments that a timeline has for each subject."""

    def __init__(self, timeline: Timeline, name: str, subjects: Sequence[Subject]) -> None:
        known = [subject.known for subject in subjects]
        matched, _ = match(timeline, known)
        self._by_video = {known[index]: video.segments for index, video in matched.items()}
        self._name, self.labels = name, sorted(timeline.labels)

    def of(self, subject: Subject) -> list[Segment]:
        if (key := subject.known) not in self._by_video:
            raise InputError(f"{self._name}: does not list the video {subject.id}.")
        return self._by_video[key]


class Proposals(BySubject):
    def __init__(self, source: Timeline | PathLike, subjects: Sequence[Subject]) -> None:
        name = "The timeline of proposals" if isinstance(source, Timeline) else str(source)
        super().__init__(formats.as_timeline(source), name, subjects)


class VideoLabels(BySubject):
    """Names segments by a classifier's verdict on the whole video, as is usual on ActivityNet."""

    def __init__(self, path: Path, subjects: Sequence[Subject]) -> None:
        super().__init__(video_labels.read(path), str(path), subjects)

    def relabel(self, subject: Subject, found: VideoTimeline, threshold: float) -> VideoTimeline:
        """Each segment gets each of the two best classes, with the product of the scores."""
        scores = np.array([segment.score for segment in found.segments], float)
        distinct = survivors(spans_of(found.segments), scores, SAME_IOU)
        segments = [
            replace(found.segments[index], label=verdict.label, score=float(f"{score:.5g}"))
            for verdict in sorted(self.of(subject), key=lambda s: -(s.score or 0))[:TOP_CLASSES]
            for index in distinct
            if (score := scores[index] * (verdict.score or 0)) >= threshold
        ]
        return replace(found, segments=sorted(segments, key=lambda s: -(s.score or 0)), steps=None)
