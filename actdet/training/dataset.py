"""The training set: videos with their labels and features, cut to the spans that were coded.

A coded span is one that a person has labelled completely, so that all else in it is background.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np
import torch

from actdet.backbones.i3d import SmallI3D
from actdet.detectors.detector import as_proposals, in_steps
from actdet.detectors.ensemble import Standardiser
from actdet.detectors.network import TrainingExample
from actdet.errors import ActdetError, Failures, UsageError
from actdet.features.extraction import recipe_for
from actdet.features.file import Features, VideoSource, streams_in
from actdet.features.npy import check_duration
from actdet.features.recipe import ACTOR, FAST_BACKBONE, Recipe
from actdet.inputs import distinct_id
from actdet.labels import check_coded_to_the_end, check_units, match, with_places
from actdet.parallel.loader import (
    FeatureLoader,
    VideoInput,
    commonest_recipe,
    stored_recipes,
    with_labels,
)
from actdet.parallel.regions import joined_by_video
from actdet.runtimes import Hardware
from actdet.support.arrays import Floats
from actdet.support.text import counted, listed
from actdet.timeline import HOW_TO_CODE, Segment, Span, Timeline, VideoTimeline, within, without

log = logging.getLogger(__name__)

MIN_STEPS_PER_ACTION = 3
EMPTY_SPAN_S = 0.1  # some formats lengthen `(coded),0,0` to a millisecond or a frame


@dataclass(frozen=True)
class LabelledSpan:
    """Consecutive steps of one video, with their labels. Times count from the video's start."""

    video: str
    streams: dict[str, Floats]
    edges: Floats
    segments: list[Segment]
    proposals: list[Segment] | None = None
    mirrored: dict[str, Floats] | None = None
    group: str | None = None  # under --group, spans with the same one are never split

    @property
    def steps(self) -> int:
        return len(self.edges) - 1

    @property
    def span(self) -> Span:
        return self.edges[0], self.edges[-1]

    def part(self, first: int, stop: int) -> "LabelledSpan":
        spans = [(self.edges[first], self.edges[stop])]
        return LabelledSpan(
            self.video,
            {name: rows[first:stop] for name, rows in self.streams.items()},
            self.edges[first : stop + 1],
            within(self.segments, spans),
            self.proposals and within(self.proposals, spans),
            self.mirrored and {name: rows[first:stop] for name, rows in self.mirrored.items()},
            self.group,
        )

    def reading(self, reads: Mapping[str, Callable[[Floats], Floats] | None]) -> "LabelledSpan":
        """Keeps only these streams, and applies to each its function, if it has one."""

        def kept(streams: dict[str, Floats]) -> dict[str, Floats]:
            return {name: f(streams[name]) if f else streams[name] for name, f in reads.items()}

        mirrored = self.mirrored and kept(self.mirrored)
        return replace(self, streams=kept(self.streams), mirrored=mirrored)

    def training_example(self, labels: Sequence[str], stream: str) -> TrainingExample:
        spans = in_steps(self.segments, self.edges)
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


def labelled_videos(
    videos: list[VideoInput], labels: Timeline
) -> list[tuple[VideoInput, VideoTimeline]]:
    """Pairs videos with their labels. A video without labels is left out, not taken as empty."""
    if not videos:
        raise ActdetError("There is no video to train on.")
    matched, unmatched = match(labels, [video.known for video in videos])
    unlabelled = list({v.id: None for index, v in enumerate(videos) if index not in matched})
    absent = with_places(unmatched)
    if not matched:
        raise ActdetError(
            "The labels name none of these videos. They name "
            f"{listed(absent, 3) or 'none'}; the videos are {listed(unlabelled, 3)}."
        )
    for names, state in ((unlabelled, "without labels"), (absent, "labelled but not given")):
        if names:
            log.warning("Left out %s %s: %s.", counted(len(names), "video"), state, listed(names))
    if not (pairs := with_labels(videos, matched)):
        raise ActdetError("No region has labels. Name each after a subject of the labels.")
    pairs = _with_coded_time(pairs)
    if subjects := {s.subject for _, video in pairs for s in video.segments if s.subject}:
        log.warning(
            "The detector learns what is done, and not by whom: the subjects %s are pooled. To "
            "tell them apart, put the subject into the label, or give each a region with --crop.",
            listed(subjects),
        )
    return pairs


def _with_coded_time(
    pairs: list[tuple[VideoInput, VideoTimeline]],
) -> list[tuple[VideoInput, VideoTimeline]]:
    """Nothing can be learnt from any other video, so none is extracted."""
    coded, uncoded = [], set()
    for video, truth in pairs:
        if any(end - start > EMPTY_SPAN_S for start, end in truth.observed):
            coded.append((video, truth))
        else:
            uncoded.add(video.id)
    if not coded:
        raise ActdetError(
            f"The labels mark no time as coded in {listed(uncoded, 3)}, so there is nothing to "
            f"train on. {HOW_TO_CODE}"
        )
    has_example = any(within(truth.segments, truth.observed) for _, truth in coded)
    if not has_example and any(truth.segments for _, truth in pairs):
        raise ActdetError(
            f"No labelled segment lies in coded time, so there is nothing to learn. {HOW_TO_CODE}"
        )
    if uncoded:
        log.warning(
            "Left out %s without coded time: %s. %s",
            *(counted(len(uncoded), "video"), listed(uncoded), HOW_TO_CODE),
        )
    return coded


def with_one_group_each(
    pairs: list[tuple[VideoInput, VideoTimeline]], column: str, folds: int | None
) -> list[tuple[VideoInput, VideoTimeline]]:
    """Joins the groups that share a video, such as two animals that were filmed together."""
    if blank := [video.id for video, truth in pairs if not truth.groups]:
        raise UsageError(
            f"--group {column}: the labels give no value for {listed(blank)}. Fill in that column "
            "of the sheet. `actdet convert LABELS labels.csv` makes a sheet of other formats."
        )
    joined: dict[str, frozenset[str]] = {}
    for _, truth in pairs:
        values = truth.groups.union(*(joined.get(value, ()) for value in truth.groups))
        joined |= dict.fromkeys(values, values)
    if (count := len(set(joined.values()))) < (folds or 2):
        need = f"--folds {folds} needs {folds}" if folds else "scoring needs 2"
        raise UsageError(
            f"--group {column}: the videos form {counted(count, 'group')}, but {need} or more. "
            "Values that occur in the same video count as one group."
        )
    return [(video, replace(truth, groups=joined[min(truth.groups)])) for video, truth in pairs]


def training_recipe(
    pairs: Sequence[tuple[VideoInput, VideoTimeline]],
    configured: Mapping[str, Any],
    backbone: str | None,
    streams: str | None,
    fast: bool,
) -> Recipe:
    """The recipe of any stored features that fit the options, or else one made from the options.

    `configured` is the config's table [features], which supplies what the options leave open.
    """
    videos = [video for video, _ in pairs]
    if stored := commonest_recipe(stored_recipes(videos), backbone, streams, fast):
        return stored
    if not any(video.file for video in videos):
        stated = {
            f"--backbone {backbone}": backbone,
            f"--streams {streams}": streams,
            "--fast": fast,
        }
        options = " ".join(option for option, value in stated.items() if value)
        raise ActdetError(
            f"{options}: needs other features than these files hold. Name the videos instead."
        )
    streams, view, stride = (
        streams or configured["streams"],
        configured["view"],
        configured["stride"],
    )
    flow = None if streams == "rgb" else configured["flow"]
    if not (fast and backbone is None and configured["backbone"] == Recipe.backbone):
        return recipe_for(backbone or configured["backbone"], streams, flow, view, stride, fast)
    recipe = recipe_for(FAST_BACKBONE, streams, flow, view, stride)
    row_s = recipe.window / recipe.rate / SmallI3D.feature_map.rows_per_step
    if _briefest_s(s for _, truth in pairs for s in truth.segments) < MIN_STEPS_PER_ACTION * row_s:
        log.info("--fast: a label is too brief for %g frames a second.", recipe.rate)
        recipe = replace(recipe, rate=Recipe.rate)
    log.info("--fast: using %s, at %g frames a second.", recipe.backbone, recipe.rate)
    return recipe


def coded_steps(
    whole: LabelledSpan, source: VideoSource, labels: VideoTimeline
) -> list[tuple[int, int]]:
    """The (first, stop) of each range of steps that was coded and could be decoded."""
    edges = whole.edges
    usable = without(labels.observed, source.lost)
    bounds = np.searchsorted((edges[:-1] + edges[1:]) / 2, np.reshape(usable, (-1, 2)))
    runs = [(first, stop) for first, stop in bounds.tolist() if first < stop]
    spans = [(edges[first], edges[stop]) for first, stop in runs]
    if outside := sum(not within([segment], spans) for segment in whole.segments):
        log.warning(
            "%s: left out %s after its end, or outside its coded and readable spans.",
            *(whole.video, counted(outside, "labelled segment")),
        )
    return runs


def suited_rows_per_step(segments: Iterable[Segment], step_s: float, finest: int) -> int:
    """The fewest parts of a step in which the briefest label usually lasts long enough."""
    briefest = _briefest_s(segments)
    parts = (count for count in range(1, finest) if finest % count == 0)
    return next((n for n in parts if briefest >= MIN_STEPS_PER_ACTION * step_s / n), finest)


def _briefest_s(segments: Iterable[Segment]) -> float:
    """How long the briefest label usually lasts."""
    lengths = defaultdict(list)
    for segment in segments:
        lengths[segment.label].append(segment.end - segment.start)
    return min(map(median, lengths.values()), default=math.inf)


def _coded_s(truth: VideoTimeline, stated_duration: float) -> float:
    duration = stated_duration or max((segment.end for segment in truth.segments), default=0)
    return sum(max(min(end, duration) - start, 0) for start, end in truth.observed)


def _available(
    candidates: Sequence[Sequence[str]], features: Mapping[str, Features]
) -> list[Sequence[str]]:
    """Leaves out the candidates that some video lacks. The last one stays in any case."""
    available = []
    for reads in candidates[:-1]:
        needed = streams_in(reads)
        if lacking := [name for name, own in features.items() if not needed <= own.streams.keys()]:
            log.warning(
                "The features of %s lack the streams %s, which are usually more accurate. To "
                "train on those, name the videos instead.",
                *(listed(lacking, 3), listed(needed)),
            )
        else:
            available.append(reads)
    return [*available, candidates[-1]]


@dataclass
class _Video:
    given: VideoInput
    source: VideoSource
    truth: VideoTimeline
    whole: LabelledSpan
    coded: list[tuple[int, int]]  # steps


class TrainingSet:
    """Loads or extracts the features of labelled videos, at a step that suits the labels.

    Each of the `candidates` is a value of `reads` in `Features.select`. `mirrors` says for so many
    seconds of coded footage whether to add its mirror image.
    """

    def __init__(
        self,
        pairs: list[tuple[VideoInput, VideoTimeline]],
        recipe: Recipe,
        candidates: Sequence[Sequence[str]],
        mirrors: Callable[[float], bool],
        hardware: Hardware,
        failures: Failures,
    ) -> None:
        stated = [(video.id, truth, video.stated_duration) for video, truth in pairs]
        check_coded_to_the_end(stated)  # before the extraction too, because that may take hours
        is_mirrored = mirrors(sum(_coded_s(truth, duration) for _, truth, duration in stated))
        if is_mirrored and any(video.file for video, _ in pairs):
            log.info("Adding mirrored videos as augmentation. --set mirror=false turns that off.")
        self._recipe, self._hardware, self.candidates = recipe, hardware, candidates
        stored: dict[str, Features] = {}

        def load(pair: tuple[VideoInput, VideoTimeline]) -> tuple[str, VideoInput, VideoTimeline]:
            given, truth = pair
            name, features = loader.as_stored(given, failures)
            source = features.header.source
            suffix = f"@{given.region}" if given.region else ""
            name = (distinct_id(name, source.path) if name + suffix in stored else name) + suffix
            check_duration(features.header, truth.duration)
            if not source.lost:
                check_units(name, truth, source.duration)
            check_coded_to_the_end([(name, truth, source.duration)])
            features.check_has(streams_in(candidates[-1]))
            stored[name] = features
            return name, given, truth

        with FeatureLoader(
            [video for video, _ in pairs],
            recipe,
            hardware,
            self._reads,
            with_mirror_image=is_mirrored,
        ) as loader:
            loaded = list(failures.each(load, pairs))
        self.candidates = _available(candidates, stored)
        finest = max((own.finest(streams_in(self._reads)) for own in stored.values()), default=1)
        segments = (segment for *_, truth in loaded for segment in truth.segments)
        self.rows_per_step = suited_rows_per_step(segments, recipe.step_s, finest)

        self._videos = []
        for name, given, truth in loaded:
            features = stored.pop(name).select(self._reads, self.rows_per_step)
            source, group = features.header.source, min(truth.groups, default=None)
            whole = LabelledSpan(
                name, features.streams, features.edges, truth.segments, group=group
            )
            self._videos.append(
                _Video(given, source, truth, whole, coded_steps(whole, source, truth))
            )
        if not self.footage:
            raise ActdetError("No labelled video could be used, so there is nothing to train on.")
        for stream in self._videos[0].whole.streams:
            widths = {v.whole.streams[stream].shape[1]: v.given.id for v in self._videos}
            if len(widths) > 1:
                examples = " and ".join(f"{width} ({name})" for width, name in widths.items())
                raise ActdetError(
                    f"The features differ in width: {examples}. Use those of one network."
                )
        if is_mirrored:
            self._add_mirrored()

    @property
    def _reads(self) -> list[str]:
        return list(dict.fromkeys(entry for reads in self.candidates for entry in reads))

    @property
    def footage(self) -> list[LabelledSpan]:
        return [video.whole.part(*steps) for video in self._videos for steps in video.coded]

    @property
    def fingerprints(self) -> list[str]:
        return sorted({video.source.fingerprint for video in self._videos})

    def identified(self, found: Mapping[str, VideoTimeline]) -> dict[str, VideoTimeline]:
        """Adds to predictions on `footage` which video each is of, and what of it was coded."""
        parts = (
            (
                name.removesuffix(f"@{video.given.region}"),
                video.given.identified(replace(found[name], coded=video.truth.coded), video.source),
            )
            for video in self._videos
            if (name := video.whole.video) in found
        )
        return dict(joined_by_video(parts))

    def add_proposals(self, proposals_of: Callable[[VideoInput], list[Segment]]) -> None:
        for video in self._videos:
            video.whole = replace(video.whole, proposals=proposals_of(video.given))

    def _add_mirrored(self) -> None:
        """Adds the features of the mirrored videos, where they are stored or can be extracted."""
        given = [video.given for video in self._videos]
        with FeatureLoader(given, self._recipe.mirrored, self._hardware, self._reads) as loader:
            for video in self._videos:
                if loader.has(video.given):
                    # Any damage has been reported with the video itself.
                    _, features = loader.as_stored(video.given, failures=None)
                    if not streams_in(self._reads) <= features.streams.keys():
                        continue
                    features = features.select(self._reads, self.rows_per_step)
                    if len(features.times) == video.whole.steps:
                        video.whole = replace(video.whole, mirrored=features.streams)
        if count := sum(video.whole.mirrored is not None for video in self._videos):
            log.info("Also training on the mirror images of %s.", counted(count, "video"))
