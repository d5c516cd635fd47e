import logging
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from actdet import formats
from actdet.api.arrays import open_inputs, paths_in
from actdet.api.external import Proposals, VideoLabels
from actdet.api.keywords import takes
from actdet.api.options import DetectOptions, WatchOptions
from actdet.api.writing import Outputs, is_figure
from actdet.detectors import file
from actdet.detectors.detector import Detector
from actdet.errors import Failures, UsageError
from actdet.features.given import Given
from actdet.features.npy import ArrayTiming
from actdet.inputs import Inputs, Paths, Shard, as_paths
from actdet.parallel.batch import Batch
from actdet.runtimes import Hardware
from actdet.search import Search, model_path, phrases_in
from actdet.search.judge import Judge
from actdet.search.like import ExampleClip
from actdet.sources import Source, View, in_shard
from actdet.support.files import checksum
from actdet.support.text import counted, tidy
from actdet.support.version import __version__
from actdet.timeline import MadeBy, Timeline, VideoTimeline
from actdet.tracking.following import Following

log = logging.getLogger(__name__)


@takes(DetectOptions)
def detect(options: DetectOptions) -> Timeline:
    """Finds actions in videos, feature files or folders of either; by default in `features/`.

    `inputs` may also be an array, or a dict of arrays by video id: either features (steps × width),
    with `rate` and `stride`, or RGB frames (T × H × W × 3, uint8), with `fps`.

    The ready detectors look for the actions of Kinetics, unless `find` or `like` is given. The
    timeline is also written to each path in `output`. If some inputs fail or are damaged, the
    others are finished, and `IncompleteError` is raised with their timeline as its `result`.
    """
    hardware = Hardware(options.device, options.precision, options.jobs, options.ray)
    timing = ArrayTiming(options.rate, options.stride, options.window)
    shard, failures = Shard.parse(options.shard), Failures()
    _refuse_loose_words(options)
    inputs, search = _or_default(options), search_of(options, Judge(hardware), options.top)
    model = _model(options, hardware)
    following = Following.of(options.actors, options.tracks, model.actors)
    others = options.proposals, options.video_labels, options.labels, options.find_file
    read = [*paths_in(options.inputs), *(file for x in others for file in formats.files_of(x))]
    read += [model_path(options.model), *following.inputs, *(x.path for x in search.examples)]
    outputs = Outputs(options.output, read, options.shard, options.labels)

    with open_inputs(inputs, failures, timing.or_that_of(model.recipe), options) as given:
        timing.refuse_if_unused(given)
        outputs.check(given)
        if model.recipe and not model.actors:
            _refuse_actors(following, given)
        follow = partial(following.in_views, failures=failures)
        detection = _Detection(
            options, model, search.detector(model, given, timing, hardware, follow), given
        )
        timeline = Timeline(made_by=replace(detection.made_by, actors=following.method))
        videos = follow({source: given[source] for source in in_shard(given, shard)})

        def detect_in(source: Source) -> None:
            found = {view: detection.of(source, view, batch) for view in source.views}
            timeline.videos[tidy(source.id)] = model.of_views(found)
            if options.top:
                timeline.keep_best(options.top)

        with Batch(
            videos, detection.detector.request, hardware, failures, Path(options.features)
        ) as batch:
            list(failures.each(detect_in, videos))

    outputs.write(timeline, failures)
    return failures.finish(timeline)


def _refuse_actors(following: Following, given: Given) -> None:
    if following.method or any(source.follows_actors for source in given):
        raise UsageError(
            "This detector does not follow actors. Name the videos without --actors and --tracks, "
            "or train it with one of them."
        )


class _Detection:
    """The detector with this run's settings."""

    def __init__(
        self, options: DetectOptions, model: file.DetectorFile, detector: Detector, videos: Given
    ) -> None:
        self._model, self.detector = model, detector
        default = 0.0 if options.top else detector.threshold
        self._threshold = default if options.threshold is None else options.threshold
        self._has_figure = any(map(is_figure, as_paths(options.output)))
        proposals, classes = options.proposals, options.video_labels
        self._proposals = None if proposals is None else Proposals(proposals, videos)
        self._classes = None if classes is None else VideoLabels(Path(classes), videos)
        self.made_by = replace(
            described(options, model, detector, self._threshold),
            top=options.top,
            labels=self._classes.labels if self._classes else list(detector.labels),
            proposals=_checksum(formats.path_of(proposals)),
            video_labels=_checksum(formats.path_of(classes)),
        )
        if videos:
            log.info(
                "Detector: %s %s, on %s (%s), threshold %s",
                *(detector.kind, model.ensemble.architecture, detector.description),
                *(counted(len(detector.labels), "label"), self._threshold),
            )

    def of(self, source: Source, view: View, batch: Batch) -> VideoTimeline:
        detector = self.detector
        features = batch.features(source, view).select(detector.reads, detector.rows_per_step)
        proposals = self._proposals.of(source, view) if self._proposals else None
        found = detector.detect(features, self._threshold, proposals, self._has_figure)
        if self._classes:
            found = self._classes.relabel(source, view, found, self._threshold)
        return self._model.marked(features.header.identified(found), features.header.source.content)


def _or_default(options: DetectOptions) -> Inputs:
    if not isinstance(options.inputs, list | tuple) or options.inputs:
        return options.inputs
    if not (folder := Path(options.features)).is_dir():
        raise UsageError(f"There is no {folder}/ folder here. Name a video: actdet detect VIDEO")
    return folder


def search_of(
    options: DetectOptions | WatchOptions, judge: Judge, top: int | None = None
) -> Search:
    if options.threshold is not None and not 0 <= options.threshold <= 1:
        raise UsageError(f"--threshold {options.threshold}: give a score from 0 to 1.")
    if top is not None and top < 1:
        raise UsageError(f"--top {top}: give a number of segments, 1 or more.")
    phrases = several(options.find)
    if options.find_file is not None:
        phrases += phrases_in(Path(options.find_file))
    examples = list(map(ExampleClip.parse, several(options.like)))
    reading = options.backbone, options.streams, options.fast, options.read_as
    only, folder = several(options.only), Path(options.features)
    return Search(phrases, examples, only, top, *reading, folder, judge)


def _refuse_loose_words(options: DetectOptions) -> None:
    words = [str(x) for x in paths_in(options.inputs) if str(x).isalpha() and not x.exists()]
    if (phrases := several(options.find)) and words:
        raise UsageError(
            f"{words[0]}: no such file or folder. If it is a part of a phrase, put the phrase in "
            f'quotes: --find "{" ".join([phrases[-1], *words])}"'
        )


def described(
    options: DetectOptions | WatchOptions,
    model: file.DetectorFile,
    detector: Detector,
    threshold: float,
) -> MadeBy:
    return replace(
        detector.made_by,
        actdet=__version__,
        architecture=model.ensemble.architecture,
        checksum=_checksum(model_path(options.model)),
        threshold=threshold,
        crop=several(options.crop) or None,
        recipe=detector.recipe.as_json(),
        labels=list(detector.labels),
    )


def _model(options: DetectOptions, hardware: Hardware) -> file.DetectorFile:
    model = file.load(model_path(options.model), hardware.detector_device())
    ensemble, has_proposals = model.ensemble, options.proposals is not None
    if has_proposals and not ensemble.settings.refines:
        raise UsageError(f"--proposals: {ensemble.architecture} takes none. Only p-gcn does.")
    if ensemble.settings.refines and not has_proposals and not ensemble.proposer:
        raise UsageError("This detector was trained on a file of proposals. Give --proposals too.")
    return model


def several(given: Paths) -> list[str]:
    return list(map(str, [given] if isinstance(given, str | os.PathLike) else given))


def _checksum(path: Path | None) -> str | None:
    return checksum(path)[:16] if path else None
