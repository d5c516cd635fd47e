"""Other models' results for a run's videos: proposals, and labels for whole videos."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from actdet import formats
from actdet.detectors.nms import nms
from actdet.errors import InputError
from actdet.formats.benchmarks import activitynet
from actdet.labels import match
from actdet.sources import Source, View
from actdet.timeline import Segment, Timeline, VideoTimeline, spans_of

TOP_CLASSES = 2
NMS_IOU = 0.7  # segments that differed only in their label become duplicates


class SegmentsByVideo:
    """The segments that a timeline has for each video of a run."""

    def __init__(self, timeline: Timeline, name: str, videos: Iterable[Source]) -> None:
        self._by_id = {
            source.id: video for source, video in match(timeline, list(videos))[0].items()
        }
        self._name, self.labels = name, sorted(timeline.labels)

    def of(self, source: Source, view: View) -> list[Segment]:
        if source.id not in self._by_id:
            raise InputError(f"{self._name}: does not list the video {source.id}.")
        names = {x.name for x in view.subjects if x.name} if view else None
        return [
            s for s in self._by_id[source.id].segments if not names or s.subject in {None, *names}
        ]


class Proposals(SegmentsByVideo):
    def __init__(self, source: formats.TimelineLike, videos: Iterable[Source]) -> None:
        name = str(formats.path_of(source) or "The timeline of proposals")
        super().__init__(formats.read(source), name, videos)


class VideoLabels(SegmentsByVideo):
    """Gives segments a classifier's labels for their whole video, as is usual on ActivityNet."""

    def __init__(self, path: Path, videos: Iterable[Source]) -> None:
        super().__init__(activitynet.read_video_classes(path), str(path), videos)

    def relabel(
        self, source: Source, view: View, found: VideoTimeline, threshold: float
    ) -> VideoTimeline:
        """Each segment gets each of the two best classes, with the product of the scores."""
        scores = np.array([segment.score for segment in found.segments], float)
        distinct = nms(spans_of(found.segments), scores, NMS_IOU)
        segments = [
            replace(found.segments[index], label=of_video.label, score=float(f"{score:.5g}"))
            for of_video in sorted(self.of(source, view), key=lambda s: -(s.score or 0))[
                :TOP_CLASSES
            ]
            for index in distinct
            if (score := scores[index] * (of_video.score or 0)) >= threshold
        ]
        return replace(found, segments=sorted(segments, key=lambda s: -(s.score or 0)), steps=None)
