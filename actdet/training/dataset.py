"""The training set: videos with their labels and features, cut to the spans that were coded.

A coded span is one that a person has labelled completely, so that all else in it is background.
"""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
import torch

from actdet.detectors.detector import as_proposals, in_steps
from actdet.detectors.ensemble import Standardiser
from actdet.detectors.example import TrainingExample
from actdet.detectors.file import Unseen
from actdet.errors import ActdetError, Failures
from actdet.features.file import Features, Header, streams_in
from actdet.features.given import Given
from actdet.features.holdings import Request
from actdet.features.npy import check_duration
from actdet.features.recipe import ACTOR, Recipe
from actdet.labels import LabelledView, check_coded_to_the_end, check_units
from actdet.parallel.batch import Batch
from actdet.sources import Source, View
from actdet.support.arrays import Floats
from actdet.support.text import counted, listed
from actdet.timeline import STEP_S, Segment, Span, Timeline, VideoTimeline, within, without

log = logging.getLogger(__name__)

MIN_STEPS_PER_ACTION = 3
MOST_OF_GAP = 0.5  # between two instants, that their windows fill


@dataclass(frozen=True)
class LabelledSpan:
    """Consecutive steps of one view, with their labels. Times count from the video's start."""

    video: str
    streams: dict[str, Floats]
    edges: Floats
    segments: list[Segment]
    proposals: list[Segment] | None = None
    mirrored: dict[str, Floats] | None = None
    group: str | None = None  # spans with the same one are never split
    view: View = None
    point_width: float = 0  # an instant is learnt as a segment of up to this length
    instants: Collection[str] = ()  # the labels that are to be reported as instants

    @property
    def steps(self) -> int:
        return len(self.edges) - 1

    @property
    def span(self) -> Span:
        return self.edges[0], self.edges[-1]

    def part(self, first: int, stop: int) -> "LabelledSpan":
        spans = [(self.edges[first], self.edges[stop])]
        return replace(
            self,
            streams={name: rows[first:stop] for name, rows in self.streams.items()},
            edges=self.edges[first : stop + 1],
            segments=within(self.segments, spans),
            proposals=self.proposals and within(self.proposals, spans),
            mirrored=self.mirrored and {name: x[first:stop] for name, x in self.mirrored.items()},
        )

    def reading(self, reads: Mapping[str, Callable[[Floats], Floats] | None]) -> "LabelledSpan":
        """Keeps only these streams, and applies to each its function, if it has one."""

        def kept(streams: dict[str, Floats]) -> dict[str, Floats]:
            return {name: f(streams[name]) if f else streams[name] for name, f in reads.items()}

        mirrored = self.mirrored and kept(self.mirrored)
        return replace(self, streams=kept(self.streams), mirrored=mirrored)

    def training_example(self, labels: Sequence[str], stream: str) -> TrainingExample:
        spans = in_steps(as_learnt(self.segments, self.point_width), self.edges)
        # An action shorter than a step takes the whole step that holds its middle.
        short = np.diff(spans)[:, 0] < 1
        spans[short] = np.floor(spans[short].mean(axis=1, keepdims=True)).clip(max=self.steps - 1)
        spans[short, 1] += 1
        return TrainingExample(
            torch.from_numpy(self.streams[stream]),
            spans,
            np.array([labels.index(segment.label) for segment in self.segments], int),
            as_proposals(self.proposals, self.edges),
            torch.from_numpy(self.mirrored[stream]) if self.mirrored else None,
        )


def as_learnt(segments: Sequence[Segment], point_width: float) -> list[Segment]:
    """Instants become windows, narrowed where those of one label would run into one bout."""
    learnt = list(segments)
    for label in {s.label for s in segments if s.is_instant}:
        rows = [i for i, s in enumerate(segments) if s.is_instant and s.label == label]
        times, places = np.unique([segments[i].start for i in rows], return_inverse=True)
        gaps = np.diff(times, prepend=-np.inf, append=np.inf)
        widths = np.minimum(point_width, MOST_OF_GAP * np.minimum(gaps[:-1], gaps[1:]))
        for row, width in zip(rows, widths[places], strict=True):
            learnt[row] = segments[row].widened(width)
    return learnt


def labels_in(footage: Iterable[LabelledSpan]) -> list[str]:
    return sorted({segment.label for labelled in footage for segment in labelled.segments})


def standardised(
    footage: Sequence[LabelledSpan], streams: Sequence[str]
) -> tuple[dict[str, Standardiser], list[LabelledSpan]]:
    """Standardises the actor's streams. A backbone's main stream does better as it is."""
    fitted = {
        stream: Standardiser.fitted_to([labelled.streams[stream] for labelled in footage])
        for stream in streams
        if ACTOR in stream
    }
    return fitted, [x.reading({name: fitted.get(name) for name in streams}) for x in footage]


def coded_steps(
    whole: LabelledSpan, lost: Sequence[Span], labels: VideoTimeline
) -> list[tuple[int, int]]:
    """The (first, stop) of each range of steps that was coded and could be decoded."""
    edges = whole.edges
    usable = without(labels.observed, lost)
    bounds = np.searchsorted((edges[:-1] + edges[1:]) / 2, np.reshape(usable, (-1, 2)))
    runs = [(first, stop) for first, stop in bounds.tolist() if first < stop]
    spans = [(edges[first], edges[stop]) for first, stop in runs]
    if outside := sum(not within([segment], spans) for segment in whole.segments):
        log.warning(
            "%s: left out %s after its end, or outside its coded and readable spans.",
            *(whole.video, counted(outside, "labelled segment")),
        )
    return runs


def suited_rows_per_step(briefest: float, step_s: float, finest: int) -> int:
    """The fewest parts of a step in which the briefest label usually lasts long enough."""
    parts = (count for count in range(1, finest) if finest % count == 0)
    return next((n for n in parts if briefest >= MIN_STEPS_PER_ACTION * step_s / n), finest)


def briefest_s(views: Iterable[LabelledView], point_width: float) -> float:
    """How long the briefest label usually lasts."""
    lengths = defaultdict(list)
    for segment in (s for view in views for s in as_learnt(view.labels.segments, point_width)):
        lengths[segment.label].append(segment.end - segment.start)
    return min(map(median, lengths.values()), default=math.inf)


def _coded_s(truth: VideoTimeline, stated_duration: float) -> float:
    duration = stated_duration or max((segment.end for segment in truth.segments), default=0)
    return sum(max(min(end, duration) - start, 0) for start, end in truth.observed)


def _available(
    candidates: Sequence[Sequence[str]], features: Sequence[Features]
) -> list[Sequence[str]]:
    """Leaves out the candidates that some video lacks. The last one stays in any case."""
    available = []
    for reads in candidates[:-1]:
        needed = streams_in(reads)
        if lacking := {x.header.source.id for x in features if not needed <= x.streams.keys()}:
            log.warning(
                "The features of %s lack the streams %s, which are usually more accurate. To "
                "train on those, name the videos instead.",
                *(listed(lacking, 3), listed(needed)),
            )
        else:
            available.append(reads)
    return [*available, candidates[-1]]


@dataclass
class _View:
    header: Header
    truth: VideoTimeline
    whole: LabelledSpan
    coded: list[tuple[int, int]]  # steps


@dataclass(frozen=True)
class TrainingSet:
    """The features of labelled videos, at a step that suits the labels."""

    views: list[_View]
    candidates: Sequence[Sequence[str]]  # values of `reads` in `Features.select`
    rows_per_step: int

    @property
    def footage(self) -> list[LabelledSpan]:
        return [view.whole.part(*steps) for view in self.views for steps in view.coded]

    @property
    def fingerprints(self) -> list[str]:
        return sorted({str(view.header.source.content) for view in self.views})

    @property
    def unseen(self) -> dict[str, Unseen]:
        """For the videos that were coded in part, the rest. What any region saw counts as seen."""
        rest: dict[str, Unseen] = {}
        for view in self.views:
            content, duration = str(view.header.source.content), view.header.decoding.duration
            spans = rest[content].spans if content in rest else [(0.0, duration)]
            spans = [] if view.truth.coded is None else without(spans, view.truth.coded)
            rest[content] = Unseen(duration, [(a, b) for a, b in spans if b - a >= STEP_S])
        return {content: unseen for content, unseen in sorted(rest.items()) if unseen.spans}

    def identified(
        self, found: Mapping[tuple[str, View], VideoTimeline]
    ) -> dict[str, dict[View, VideoTimeline]]:
        """Adds to predictions on `footage` which video each is of, and what of it was coded."""
        by_video: dict[str, dict[View, VideoTimeline]] = defaultdict(dict)
        for view in self.views:
            if timeline := found.get((name := view.whole.video, view.whole.view)):
                coded = replace(timeline, coded=view.truth.coded)
                by_video[name][view.whole.view] = view.header.identified(coded)
        return by_video

    def add_proposals(self, proposals_of: Callable[[Source, View], list[Segment]]) -> None:
        for view in self.views:
            proposals = proposals_of(view.header.source, view.whole.view)
            view.whole = replace(view.whole, proposals=proposals)


def request_for(
    videos: Given,
    views: Sequence[LabelledView],
    recipe: Recipe,
    candidates: Sequence[Sequence[str]],
    mirrors: Callable[[float], bool],
) -> Request:
    """What to extract. `mirrors` says from the coded seconds whether to add mirror images."""
    stated = [
        (x.id, truth, videos[x][0].header.decoding.duration if videos[x] else x.stated_duration)
        for x, _, truth, _ in views
    ]
    check_coded_to_the_end(stated)  # before the extraction too, because that may take hours
    is_mirrored = mirrors(sum(_coded_s(truth, duration) for _, truth, duration in stated))
    if is_mirrored and not all(videos.values()):
        log.info("Adding mirrored videos as augmentation. --set mirror=false turns that off.")
    recipes = dict.fromkeys([recipe, recipe.mirrored] if is_mirrored else [recipe])
    return Request(tuple(recipes), _all_reads(candidates))


def load_training_set(
    batch: Batch,
    views: Sequence[LabelledView],
    candidates: Sequence[Sequence[str]],
    point_width: float,
    failures: Failures,
) -> TrainingSet:
    """Reads the features, without the videos that fail or the candidates that some video lacks."""

    def load(labelled: LabelledView) -> tuple[LabelledView, Features]:
        source, view, truth, _ = labelled
        features = batch.features(source, view)
        decoding = features.header.decoding
        check_duration(features.header, truth.duration)
        if not decoding.lost:
            check_units(source.id, truth, decoding.duration)
        check_coded_to_the_end([(source.id, truth, decoding.duration)])
        features.check_has(streams_in(candidates[-1]))
        return labelled, features

    loaded = deque(failures.each(load, views))
    candidates = _available(candidates, [features for _, features in loaded])
    reads, (recipe, *mirrored) = _all_reads(candidates), batch.request.recipes
    finest = max((features.finest(streams_in(reads)) for _, features in loaded), default=1)
    briefest = briefest_s((labelled for labelled, _ in loaded), point_width)
    rows_per_step = suited_rows_per_step(briefest, recipe.sampling.step_s, finest)
    instants = Timeline({str(n): x.labels for n, (x, _) in enumerate(loaded)}).instant_labels

    def mirror_image(source: Source, view: View, steps: int) -> dict[str, Floats] | None:
        if not (mirrored and batch.has(source, view, *mirrored)):
            return None
        features = batch.features(source, view, *mirrored)
        if not streams_in(reads) <= features.streams.keys():
            return None
        features = features.select(reads, rows_per_step)
        return features.arrays if len(features.times) == steps else None

    dataset = TrainingSet([], candidates, rows_per_step)
    while loaded:  # which frees each video's stored rows in turn
        (source, view, truth, _), features = loaded.popleft()
        features, group = features.select(reads, rows_per_step), min(truth.groups, default=None)
        other = mirror_image(source, view, len(features.times))
        whole = LabelledSpan(
            source.id, features.arrays, features.edges, truth.segments, None, other, group, view
        )
        whole = replace(whole, point_width=point_width, instants=instants)
        coded = coded_steps(whole, features.header.decoding.lost, truth)
        dataset.views.append(_View(features.header, truth, whole, coded))
    _check(dataset)
    return dataset


def _all_reads(candidates: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(entry for reads in candidates for entry in reads))


def _check(dataset: TrainingSet) -> None:
    if not dataset.footage:
        raise ActdetError("No labelled video could be used, so there is nothing to train on.")
    wholes = [view.whole for view in dataset.views]
    for stream in wholes[0].streams:
        widths = {whole.streams[stream].shape[1]: whole.video for whole in wholes}
        if len(widths) > 1:
            examples = " and ".join(f"{width} ({name})" for width, name in widths.items())
            raise ActdetError(
                f"The features differ in width: {examples}. Use those of one network."
            )
    if mirrored := {whole.video for whole in wholes if whole.mirrored}:
        log.info("Also training on the mirror images of %s.", counted(len(mirrored), "video"))
