"""Segments and timelines, for labels and predictions alike.

Times are seconds from the start of the file, as in a player, and intervals are half-open.
An instant, or point event, is a segment that ends where it starts.
"""

import bisect
import heapq
import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from actdet.errors import UsageError
from actdet.support.arrays import Floats
from actdet.support.text import clock_time, counted, listed, shortened, tidy
from actdet.tracks import Track

if TYPE_CHECKING:
    import pandas

Span = tuple[float, float]
STEP_S = 0.64  # of the default recipe: 16 frames at 25 a second
POINT_WIDTH_S = 1.0  # of the window around an instant
CHARADES_SAMPLES = 25  # instants of each video that its benchmark scores
CHARADES_SUBMISSION = "charades submission"  # a kind of timeline whose steps are those instants
# In a table, rows with these labels are spans of a video, and no actions.
CODED, AMBIGUOUS, UNREADABLE = "(coded)", "(ambiguous)", "(unreadable)"
HOW_TO_CODE = "Mark time as checked in the report, or add rows such as `VIDEO,(coded),0,60`."
UNKNOWN = "unknown action"  # in search by name, any movement
RANKED_LIST_BELOW = 0.01  # a timeline with lower scores lists every guess, and is no coding
NEAR_MISSES = 3  # how many are kept of a video, and printed of a search
COLUMNS = (
    *("video", "label", "start_s", "end_s", "score"),
    *("start_low_s", "start_high_s", "end_low_s", "end_high_s"),
    *("subject", "modifier", "subset", "trained_on"),
)
_FROM_EITHER_PART = (  # the fields of a video that need no joining, as either part may state them
    *("duration", "path", "stated_path", "fingerprint", "started"),
    *("subset", "exhaustive", "trained_on", "unseen", "moving_speed"),
)
_IN_ATTRS = (  # the fields of a video that a DataFrame has beside its rows
    *("duration", "path", "fingerprint", "fps", "video_stream", "regions"),
    *("trained_on", "unseen", "exhaustive"),
)
Key = TypeVar("Key", bound=Hashable)


class ReadAs(NamedTuple):
    """What the user has said about how to read a video file."""

    fps: float | None = None  # its true frame rate
    video_stream: int | None = None

    def or_else(self, other: "ReadAs") -> "ReadAs":
        stream = other.video_stream if self.video_stream is None else self.video_stream
        return ReadAs(self.fps or other.fps, stream)


AS_IT_IS = ReadAs()


class Lane(NamedTuple):
    """Who does what. It is the key of curves and of bouts."""

    subject: str | None
    label: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.label}" if self.subject else self.label


@dataclass(frozen=True, slots=True)
class Segment:
    label: str
    start: float
    end: float
    score: float | None = None
    start_interval: Span | None = None
    end_interval: Span | None = None
    subject: str | None = None  # who does it
    modifier: str | None = None  # how, or to what
    place: str | None = field(default=None, compare=False, repr=False)  # in the file it came from

    @property
    def rank(self) -> float:
        """Its score, or 1 if it has none."""
        return 1.0 if self.score is None else self.score

    @property
    def is_instant(self) -> bool:
        return self.start == self.end

    def widened(self, point_width: float = POINT_WIDTH_S) -> "Segment":
        """For uses that need a length: an instant's window, and any other segment as it is."""
        if not self.is_instant:
            return self
        return replace(
            self, start=max(self.start - point_width / 2, 0), end=self.end + point_width / 2
        )

    @property
    def lane(self) -> Lane:
        return Lane(self.subject, self.label)

    @property
    def caption(self) -> str:
        return str(self.lane) + (f" ({self.modifier})" if self.modifier else "")


@dataclass(frozen=True)
class Region:
    """A part of the picture, in pixels as a player shows it. Its name is its segments' subject.

    An actor is a region that moves: a square that follows its track within the box. In a view of a
    video, several actors may take turns.
    """

    name: str | None
    box: tuple[int, int, int, int]  # left, top, width and height
    tracks: tuple[Track, ...] = ()  # in order of time
    tracking: str = ""  # for an actor: how it was followed, and a digest of all the video's tracks

    def __str__(self) -> str:
        return self.name or ",".join(map(str, self.box))

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        left, top, width, height = map(int, entry["box"])
        if min(left, top) < 0 or min(width, height) < 1:
            raise ValueError("a region's box is not x, y, width and height")
        name, tracks = tidy(str(entry.get("name") or "")), entry.get("tracks", ())
        box, tracking = (left, top, width, height), str(entry.get("tracking", ""))
        return cls(name or None, box, tuple(map(Track.from_json, tracks)), tracking)

    def as_json(self) -> dict[str, Any]:
        of_actor = {"tracking": self.tracking, "tracks": [x.as_json() for x in self.tracks]}
        return {"name": self.name, "box": self.box, **(of_actor if self.tracking else {})}

    @property
    def shown(self) -> object:
        """What it shows, under any name."""
        return (self.box, [x.digest for x in self.tracks]) if self.tracking else self.box

    @property
    def subjects(self) -> list["Region"]:
        """A region for each of its actors, or else itself."""
        actors = [replace(self, name=track.name, tracks=(track,)) for track in self.tracks]
        return actors if self.tracking else [self]

    def square_at(self, time: float) -> tuple[float, float, int]:
        """The left, the top and the side of an actor's square, which may reach beyond the box."""
        index = bisect.bisect(self.tracks, time, key=lambda track: track.span[0])
        track = self.tracks[max(index - 1, 0)]
        side = 2 * int(min(max(track.square_side, 32), *self.box[2:]) / 2)
        x, y = track.square_centre_at(time)
        return x - side / 2, y - side / 2, side


@dataclass(frozen=True)
class StepScores:
    """A dense detector's output: a curve for each lane, with a score per step."""

    edges: Floats  # step i lasts from edges[i] to edges[i + 1]
    curves: dict[Lane, Floats]

    @classmethod
    def of_labels(cls, edges: Floats, scores: Mapping[str, Floats]) -> Self:
        return cls(edges, {Lane(None, label): curve for label, curve in scores.items()})

    def __repr__(self) -> str:
        labels, steps = counted(len(self.curves), "label"), counted(len(self.edges) - 1, "step")
        return f"<StepScores: {labels} × {steps}>"

    @property
    def scores(self) -> dict[str, Floats]:
        """The curves under the names that a JSON timeline has for them."""
        return {str(lane): curve for lane, curve in self.curves.items()}

    def only(self, lanes: Container[Lane]) -> "StepScores":
        return replace(self, curves={k: curve for k, curve in self.curves.items() if k in lanes})

    def renamed(self, new_lane: Callable[[Lane], Lane]) -> "StepScores":
        """The curves in new lanes. Those that come to share one become their maximum."""
        curves: dict[Lane, Floats] = {}
        for old, curve in self.curves.items():
            new = new_lane(old)
            curves[new] = np.maximum(curves[new], curve) if new in curves else curve
        return replace(self, curves=curves)

    def joined(self, other: "StepScores | None") -> "StepScores":
        """These curves and the further ones of `other`, if it has the same steps."""
        if other is None or not np.array_equal(self.edges, other.edges):
            return self
        further = {lane: curve for lane, curve in other.curves.items() if lane not in self.curves}
        return replace(self, curves=self.curves | further)

    def sampled(self, labels: Sequence[str], count: int) -> Floats:
        """The scores at j/count of the video, for j from 0: samples × labels."""
        instants = np.arange(count) * self.edges[-1] / count
        at = np.searchsorted(self.edges[1:-1], instants, side="right")
        unknown = np.zeros(len(self.edges))
        return np.array([self.curves.get(Lane(None, x), unknown)[at] for x in labels]).T


@dataclass
class VideoTimeline:
    """What is known of one video. Labels fill some of the fields and predictions others."""

    segments: list[Segment] = field(default_factory=list)
    duration: float | None = None
    path: str | None = None
    fingerprint: str | None = None
    lost: list[Span] = field(default_factory=list)  # could not be decoded
    trained_on: bool = False  # the detector has learnt from all of it, or from all but `unseen`
    steps: StepScores | None = None
    subset: str | None = None
    coded: list[Span] | None = None  # None: all of the video was coded
    ambiguous: list[Span] = field(default_factory=list)
    exhaustive: bool = field(default=False, compare=False)  # labelled to its end, like benchmarks
    fps: float | None = None  # the video's true rate, if the user has stated it
    regions: list[Region] = field(default_factory=list)  # if only these were analysed
    unseen: list[Span] = field(default_factory=list, kw_only=True)
    video_stream: int | None = field(default=None, kw_only=True)  # if the user has chosen one
    moving_speed: float | None = field(default=None, kw_only=True)  # of `track`, in pixels a second
    # The labels' values in the column of `train --group`.
    groups: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    # The clock time of its first frame, with a time zone.
    started: datetime | None = field(default=None, compare=False, repr=False, kw_only=True)
    # Where a tool's labels place it, perhaps on another machine. It only tells namesakes apart.
    stated_path: str | None = field(default=None, compare=False, repr=False, kw_only=True)
    # For figures and the terminal only. No file holds these.
    near_misses: list[Segment] = field(default_factory=list, compare=False, repr=False)
    truth: list[Segment] | None = field(default=None, compare=False, repr=False)
    # A sheet's further cells by their titles, under a segment's place or a mark's label.
    other_cells: dict[str, dict[str, str]] = field(default_factory=dict, compare=False, repr=False)
    attention: Floats | None = field(default=None, compare=False, repr=False)  # blocks × steps

    def __repr__(self) -> str:
        length = f"{clock_time(self.duration)} long, " if self.duration else ""
        lost = f", {counted(len(self.lost), 'unreadable span')}" if self.lost else ""
        return f"<VideoTimeline: {length}{_described(self.segments)}{lost}>"

    @property
    def read_as(self) -> ReadAs:
        return ReadAs(self.fps, self.video_stream)

    @property
    def tracks(self) -> list[Track]:
        return [track for region in self.regions for track in region.tracks]

    @property
    def without_actors(self) -> "VideoTimeline":
        """For a table, which has no room for their tracks."""
        return replace(self, regions=[x for x in self.regions if not x.tracking])

    @property
    def observed(self) -> list[Span]:
        """The spans that were coded and could be read. An end of infinity is the video's."""
        return without([(0, math.inf)] if self.coded is None else self.coded, self.lost)

    def region_of(self, segment: Segment) -> Region | None:
        """The region in which a segment was found: that of its subject, or one without a name."""
        return next((x for x in self.regions if x.name in (None, segment.subject)), None)

    def with_marks(self) -> "VideoTimeline":
        """The coded, ambiguous and unreadable spans become segments, with reserved labels."""
        # Without any mark, "none of it was coded" would be read as "all of it".
        coded = [] if self.coded is None else self.coded or [(0.0, 0.0)]
        spans = {CODED: coded, AMBIGUOUS: self.ambiguous, UNREADABLE: self.lost}
        marks = [Segment(label, *span) for label in spans for span in spans[label]]
        return replace(self, segments=self.segments + marks)

    def joined(self, other: "VideoTimeline") -> "VideoTimeline":
        """The timeline of one video that was given in two parts, such as a file for each region."""
        stated = [part.coded for part in (self, other) if part.coded is not None]
        steps = self.steps.joined(other.steps) if self.steps else other.steps
        regions = list(dict.fromkeys(self.regions + other.regions))
        segments = self.segments + other.segments
        if self.regions and regions != self.regions:  # as one run on all of them lists them
            segments.sort(key=lambda segment: -segment.rank)
        return replace(
            self,
            segments=segments,
            regions=regions,
            steps=steps,
            lost=self.lost + other.lost,
            groups=self.groups | other.groups,
            other_cells=self.other_cells | other.other_cells,
            ambiguous=self.ambiguous + other.ambiguous,
            coded=[span for coded in stated for span in coded] if stated else None,
            **self.read_as.or_else(other.read_as)._asdict(),
            **{name: getattr(self, name) or getattr(other, name) for name in _FROM_EITHER_PART},
        )


@dataclass(frozen=True)
class MadeBy:
    """The detector and the settings that made a timeline. That of labels is empty, and false."""

    actdet: str | None = None  # its version
    kind: str | None = None
    architecture: str | None = None
    checksum: str | None = None  # of the detector's file
    threshold: float | None = None
    default_threshold: float | None = None  # the detector's own, if every guess is listed
    top: int | None = None
    crop: list[str] | None = None
    phrases: dict[str, list[str]] | None = None  # the wordings of each label
    recipe: dict[str, Any] | None = None
    labels: list[str] | None = None  # those that were sought
    proposals: str | None = None  # the checksum of that file, as is the next
    video_labels: str | None = None
    examples: list[str] | None = None
    actors: str | None = None  # their number, `auto` or `tracks`
    zones: list[str] | None = None
    moving_speed: float | None = None  # if the user has set it

    @classmethod
    def of_all(cls, makers: Iterable["MadeBy"]) -> "MadeBy":
        """What made several runs, if they differ only in regions and labels. Else it is empty."""
        stated = list(filter(None, makers))
        sought = [label for maker in stated for label in maker.labels or ()]
        # A sheet names only actdet's version and the labels, and so contradicts no other file.
        stated = [m for m in stated if m != cls(m.actdet, labels=m.labels)] or stated[:1]
        crop = list(dict.fromkeys(text for maker in stated for text in maker.crop or ()))
        labels = list(dict.fromkeys(sought))
        joint = [replace(maker, crop=crop or None, labels=labels or None) for maker in stated]
        return joint[0] if joint and all(maker == joint[0] for maker in joint) else cls()

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    @property
    def is_search(self) -> bool:
        """Whether a ready detector searched by name, by phrase or by example."""
        return self.kind == "ready"


@dataclass
class Timeline:
    videos: dict[str, VideoTimeline] = field(default_factory=dict)
    made_by: MadeBy = field(default_factory=MadeBy)

    def __repr__(self) -> str:
        videos = _counted_names(list(self.videos), "video")
        return f"<Timeline: {videos}, {_described([s for _, s in self.rows()])}>"

    @property
    def labels(self) -> set[str]:
        return {segment.label for _, segment in self.rows()}

    @property
    def instant_labels(self) -> set[str]:
        """The labels of which most segments are instants."""
        lead = Counter[str]()
        for _, segment in self.rows():
            lead[segment.label] += 1 if segment.is_instant else -1
        return set(+lead)

    @property
    def is_scored(self) -> bool:
        """Whether these are predictions, and not labels."""
        return bool(self.made_by) or any(s.score is not None for _, s in self.rows())

    @property
    def sought_labels(self) -> set[str]:
        """The labels found or sought. Of the 400 that search by name seeks, only those found."""
        made_by = self.made_by
        is_by_name = made_by.is_search and not (made_by.phrases or made_by.examples)
        return self.labels | set(() if is_by_name else made_by.labels or ())

    @property
    def is_ranked_list(self) -> bool:
        """Whether it lists every guess. Where no threshold is stated, the lowest score decides."""
        threshold = self.made_by.threshold
        if threshold is None:
            threshold = min((segment.rank for _, segment in self.rows()), default=1)
        return bool(threshold < RANKED_LIST_BELOW)

    def above(self, threshold: float) -> "Timeline":
        videos = {
            name: replace(video, segments=[s for s in video.segments if s.rank >= threshold])
            for name, video in self.videos.items()
        }
        return replace(self, videos=videos) if threshold else self

    def best(self, count: int) -> list[tuple[str, Segment]]:
        return heapq.nlargest(count, self.rows(), key=lambda row: row[1].rank)

    def keep_best(self, count: int) -> None:
        """Keeps the best segments that overlap no better one of their label, and their curves."""
        taken: dict[tuple[str, Lane], list[Segment]] = defaultdict(list)
        kept: set[int] = set()
        for name, segment in sorted(self.rows(), key=lambda row: -row[1].rank):
            if len(kept) == count:
                break
            better, window = taken[name, segment.lane], segment.widened()
            if not any(s.start < window.end and window.start < s.end for s in better):
                better.append(window)
                kept.add(id(segment))
        for video in (video for video in self.videos.values() if video.segments):
            video.segments = [segment for segment in video.segments if id(segment) in kept]
            video.steps = video.steps and video.steps.only({s.lane for s in video.segments})

    def read_as(self, stated: ReadAs) -> "Timeline":
        """A copy whose videos are read in this way, as far as it is stated. No segment moves."""
        videos = {
            name: replace(video, **stated.or_else(video.read_as)._asdict())
            for name, video in self.videos.items()
        }
        return replace(self, videos=videos)

    def in_regions(self, regions: Sequence[Region]) -> "Timeline":
        """A copy whose videos have these regions, if any are given."""
        names = {region.name for region in regions if region.name}
        subjects = {s.subject for _, s in self.rows() if s.subject} if names else set()
        if subjects and not names & subjects:
            raise UsageError(f"--crop: name each region after a subject: {listed(subjects)}.")
        videos = {k: replace(v, regions=list(regions or v.regions)) for k, v in self.videos.items()}
        return replace(self, videos=videos)

    def add(self, name: str, part: VideoTimeline) -> None:
        self.videos[name] = self.videos[name].joined(part) if name in self.videos else part

    def rows(self) -> list[tuple[str, Segment]]:
        return [(name, s) for name, video in self.videos.items() for s in video.segments]

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row per segment: `video`, `label`, `start_s`, `end_s`, `score`, and any other columns
        that a sheet would have. As in a sheet, coded, ambiguous and unreadable spans are rows too.
        """
        import pandas

        is_scored = self.is_scored

        def marked(video: VideoTimeline) -> VideoTimeline:
            is_empty = not (is_scored or video.segments) and video.coded is None
            return (replace(video, coded=[(0, math.inf)]) if is_empty else video).with_marks()

        header, *rows = as_table({name: marked(video) for name, video in self.videos.items()}, 5)
        table = pandas.DataFrame(rows, columns=header)
        table = table.astype(dict.fromkeys(["start_s", "end_s", "score"], float))
        videos = {
            name: {f: getattr(v.without_actors, f) for f in _IN_ATTRS}
            for name, v in self.videos.items()
        }
        details = {"made_by": self.made_by.as_json(), "videos": videos}
        # As text, because pandas copies `attrs` in every operation.
        table.attrs["actdet"] = json.dumps(details, default=Region.as_json)
        return table


def as_table(videos: Mapping[str, VideoTimeline], always: int) -> list[list[Any]]:
    """A header and a row per segment. After the first `always` columns, empty ones are left out."""
    rows = [
        (
            *(name, s.label, s.start, None if s.end == math.inf else s.end, s.score),
            *(*(s.start_interval or (None, None)), *(s.end_interval or (None, None))),
            *(s.subject, s.modifier, video.subset, "yes" if video.trained_on else None),
        )
        for name, video in videos.items()
        for s in video.segments
    ]
    kept = [i for i in range(len(COLUMNS)) if i < always or any(r[i] is not None for r in rows)]
    return [[row[index] for index in kept] for row in (COLUMNS, *rows)]


def _described(segments: Sequence[Segment]) -> str:
    labels = _counted_names(sorted({segment.label for segment in segments}), "label")
    return f"{counted(len(segments), 'segment')}, {labels}"


def _counted_names(names: Sequence[str], noun: str) -> str:
    examples = listed((repr(shortened(name, 30)) for name in names), 3, sort=False)
    return counted(len(names), noun) + (f" ({examples})" if names else "")


def merged(spans: Iterable[Span]) -> list[Span]:
    """The spans in order, with those that touch or overlap joined."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(result[-1][1], end))
        else:
            result.append((start, end))
    return result


def meeting(spans: Sequence[Span], start: float, end: float) -> Sequence[Span]:
    """Those that hold `start`, or begin before `end`. They are in order and do not overlap."""
    first = bisect.bisect_right(spans, start, key=itemgetter(1))
    after = max(end, math.nextafter(start, math.inf))
    return spans[first : bisect.bisect_left(spans, after, key=itemgetter(0))]


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    """The parts of `spans` that lie outside all `holes`."""
    result: list[Span] = []
    holes = merged(holes)
    for start, end in merged(spans):
        edges = [start, *itertools.chain.from_iterable(meeting(holes, start, end)), end]
        result += [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
    return result


def within(segments: Iterable[Segment], spans: Sequence[Span]) -> list[Segment]:
    """The parts of the segments that lie in `spans`, which are in order and do not overlap."""
    return [
        replace(segment, start=max(segment.start, start), end=min(segment.end, end))
        for segment in segments
        for start, end in meeting(spans, segment.start, segment.end)
    ]


def bouts_of(segments: Iterable[Segment]) -> list[Span]:
    """The bouts: overlapping segments are one, but each instant stays one of its own."""
    points, bouts = list[Span](), list[Span]()
    for segment in sorted(segments, key=lambda s: (s.start, s.end)):
        start, end = segment.start, segment.end
        if segment.is_instant:
            points.append((start, end))
        elif bouts and start < bouts[-1][1]:
            bouts[-1] = bouts[-1][0], max(bouts[-1][1], end)
        else:
            bouts.append((start, end))
    return points + bouts


def in_lanes(
    segments: Iterable[Segment], key: Callable[[Segment], Key], gap: float = 0
) -> dict[Key, list[list[Segment]]]:
    """The segments of each key, in as few lanes as keep them `gap` apart."""
    grouped: dict[Key, list[list[Segment]]] = {}
    for segment in sorted(segments, key=lambda s: (s.start, s.end)):
        lanes = grouped.setdefault(key(segment), [])
        # Formats that count milliseconds give a segment at least one.
        ends = (max(lane[-1].end, lane[-1].start + 0.001) + gap for lane in lanes)
        free = next((index for index, end in enumerate(ends) if end <= segment.start), len(lanes))
        lanes[free:] = lanes[free:] or [[]]
        lanes[free].append(segment)
    return grouped


def spans_of(segments: Iterable[Segment]) -> Floats:
    return np.array([(s.start, s.end) for s in segments], dtype=np.float64).reshape(-1, 2)


def intersections(a: Floats, b: Floats) -> Floats:
    """The length that each span of `a` (n, 2) shares with each span of `b` (m, 2)."""
    return (np.minimum(a[:, None, 1], b[:, 1]) - np.maximum(a[:, None, 0], b[:, 0])).clip(0)


def tiou(a: Floats, b: Floats) -> Floats:
    """Temporal intersection over union (n, m), which is 0 for two empty spans."""
    shared = intersections(a, b)
    union = (a[:, 1] - a[:, 0])[:, None] + (b[:, 1] - b[:, 0]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
