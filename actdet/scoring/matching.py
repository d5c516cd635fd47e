"""Matches detections to true segments. Only pairs that are near are ever compared."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from actdet.support.arrays import Flags, Floats, Integers, expanded_ranges
from actdet.timeline import Segment, VideoTimeline, spans_of

Videos = Mapping[str, VideoTimeline]


class Listed(NamedTuple):
    """The segments of several videos in one list."""

    segments: list[Segment]
    videos: Integers  # each one's video, as in `video_numbers`

    @classmethod
    def of(cls, by_video: Mapping[str, Sequence[Segment]], numbers: Mapping[str, int]) -> Self:
        videos = [numbers[name] for name, segments in by_video.items() for _ in segments]
        return cls([s for segments in by_video.values() for s in segments], np.array(videos, int))

    def best_first(self) -> "Listed":
        """Sorts by score. Equal scores keep the order of the videos, and then of the list."""
        order = np.lexsort([self.videos, np.array([-segment.rank for segment in self.segments])])
        return Listed([self.segments[index] for index in order.tolist()], self.videos[order])


def video_numbers(found: Videos, truth: Videos) -> dict[str, int]:
    return {name: number for number, name in enumerate(sorted({*found, *truth}))}


def listed_by_label(found: Videos, truth: Videos) -> Iterator[tuple[str, Listed, Listed]]:
    """Each label that either side has, with its detections, best first, and its true segments."""
    numbers, detections, true = video_numbers(found, truth), _by_label(found), _by_label(truth)
    for label in sorted({*detections, *true}):
        best_first = Listed.of(detections[label], numbers).best_first()
        yield label, best_first, Listed.of(true[label], numbers)


def _by_label(videos: Videos) -> dict[str, dict[str, list[Segment]]]:
    """Groups the segments by label, and then by video."""
    grouped: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for name, video in videos.items():
        for segment in video.segments:
            grouped[segment.label][name].append(segment)
    return grouped


@dataclass(frozen=True)
class Overlaps:
    """The pairs of a detection and a true segment that share some time, or a near instant."""

    found: Integers
    true: Integers
    iou: Floats
    hull_iou: Floats  # the same, but rounded as in THUMOS14's toolkit, which matters at a threshold

    @classmethod
    def of_spans(
        cls, found: Floats, true: Floats, videos: tuple[Integers | int, Integers | int] = (0, 0)
    ) -> Self:
        first, later = _starting_within(found, true, videos, "left")
        second, earlier = _starting_within(true, found, videos[::-1], "right")
        i, j = np.append(first, earlier), np.append(later, second)
        low, high = np.minimum(found[i], true[j]), np.maximum(found[i], true[j])
        shared = low[:, 1] - high[:, 0]
        union = np.diff(found)[i, 0] + np.diff(true)[j, 0] - shared
        kept = shared > 0
        shared, hull = shared[kept], (high[:, 1] - low[:, 0])[kept]
        return cls(i[kept], j[kept], shared / union[kept], shared / hull)

    @classmethod
    def of(cls, found: Listed, true: Listed, point_width: float = 0) -> "Overlaps":
        """The pairs whose subjects agree too. A segment without one agrees with any."""
        spans = spans_of(found.segments), spans_of(true.segments)
        pairs = cls.of_spans(*spans, (found.videos, true.videos))
        if point_width and any(s.is_instant for s in found.segments + true.segments):
            near = cls._of_instants(found, true, point_width / 2)
            pairs = cls(*map(np.append, astuple(pairs), astuple(near)))
        a, b = (np.array([s.subject or "" for s in x.segments], object) for x in (found, true))
        a, b = a[pairs.found], b[pairs.true]
        return pairs.only((a == b) | (a == "") | (b == ""))

    @classmethod
    def _of_instants(cls, found: Listed, true: Listed, reach: float) -> "Overlaps":
        """Pairs an instant with those within `reach`, and with the middles of its label's segments.

        In place of a tIoU, a pair has 1 or more, which passes any threshold. The nearest has most.
        """
        middles = [spans_of(side.segments).mean(axis=1) for side in (found, true)]
        first, second = (np.add.outer(times, [-reach, reach]) for times in middles)
        pairs = cls.of_spans(first, second, (found.videos, true.videos))
        distances = np.abs(middles[0][pairs.found] - middles[1][pairs.true]).round(6)
        comparable = [
            a.is_instant or b.is_instant if a.label == b.label else a.is_instant and b.is_instant
            for i, j in zip(pairs.found, pairs.true, strict=True)
            for a, b in [(found.segments[i], true.segments[j])]
        ]
        nearness = 2 - distances / reach
        near = cls(pairs.found, pairs.true, nearness, nearness)
        return near.only(np.array(comparable, bool) & (distances <= reach))

    def only(self, pairs: Flags | Integers) -> "Overlaps":
        return Overlaps(self.found[pairs], self.true[pairs], self.iou[pairs], self.hull_iou[pairs])

    def matched_by_score(self, threshold: float) -> dict[int, int]:
        """ActivityNet's rule: each detection in turn takes the free true segment nearest in tIoU.

        Of equal overlaps, the official scorer takes the last.
        """
        pairs = self.only(self.iou >= threshold)
        return pairs.only(np.lexsort([-pairs.true, -pairs.iou, pairs.found]))._greedily()

    def matched_by_truth(self, threshold: float) -> dict[int, int]:
        """THUMOS14's rule: each true segment in turn takes the free detection nearest in tIoU."""
        pairs = self.only(self.hull_iou > threshold)
        return pairs.only(np.lexsort([pairs.found, -pairs.hull_iou, pairs.true]))._greedily()

    def _greedily(self) -> dict[int, int]:
        """The true segment of each detection that gets one."""
        matches: dict[int, int] = {}
        taken = set()
        for found, true in zip(self.found.tolist(), self.true.tolist(), strict=True):
            if found not in matches and true not in taken:
                matches[found] = true
                taken.add(true)
        return matches


def _starting_within(
    spans: Floats,
    others: Floats,
    videos: tuple[Integers | int, Integers | int],
    side: Literal["left", "right"],
) -> tuple[Integers, Integers]:
    """The pairs in which the other starts within the span. `left` includes the span's own start."""

    def keys(video: Integers | int, times: Floats) -> np.ndarray:
        # Complex numbers are sorted by their real part first.
        pairs = np.empty(len(times), complex)
        pairs.real, pairs.imag = video, times
        return pairs

    starts = keys(videos[1], others[:, 0])
    order = np.argsort(starts)
    first = np.searchsorted(starts[order], keys(videos[0], spans[:, 0]), side)
    stop = np.searchsorted(starts[order], keys(videos[0], spans[:, 1]))
    rows, positions = expanded_ranges(first, np.maximum(stop, first))
    return rows, order[positions]
