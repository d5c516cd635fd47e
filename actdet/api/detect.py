import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from actdet import formats
from actdet.api.external import Proposals, VideoLabels
from actdet.api.gathering import add_video
from actdet.detectors import file
from actdet.detectors.ensemble import Ensemble
from actdet.errors import ActdetError, Failures, UsageError
from actdet.features.npy import ArrayTiming
from actdet.inputs import Paths, Shard, as_paths
from actdet.labels import with_truth
from actdet.parallel.loader import (
    DEFAULT_FOLDER,
    FeatureLoader,
    VideoInput,
    stored_recipes,
    video_inputs,
)
from actdet.runtimes import Hardware
from actdet.runtimes.devices import failures_of
from actdet.search import Search, model_path, phrases_in
from actdet.search.examples import ExampleClip
from actdet.support.files import PathLike, fingerprint, refuse_to_replace
from actdet.support.outputs import check_writable
from actdet.support.text import counted
from actdet.support.version import __version__
from actdet.timeline import Timeline, VideoTimeline

log = logging.getLogger(__name__)


def detect(
    inputs: Paths = (),
    *,
    model: PathLike = "pdan",
    output: Paths = (),
    threshold: float | None = None,
    find: str | Sequence[str] = (),
    find_file: PathLike | None = None,
    like: str | Sequence[str] = (),
    only: str | Sequence[str] = (),
    backbone: str | None = None,
    labels: Timeline | PathLike | None = None,
    proposals: Timeline | PathLike | None = None,
    video_labels: PathLike | None = None,
    rate: float | None = None,
    stride: int | None = None,
    window: int | None = None,
    fast: bool = False,
    fps: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    jobs: int | None = None,
    shard: str | None = None,
    ray: str | None = None,
) -> Timeline:
    """Finds actions in videos, feature files or folders of either; by default in `features/`.

    `model` is `pdan` or `tb-ssad` for a ready detector, or the file of a trained one. The timeline
    is also written to each path in `output`. If some inputs fail or are damaged, the others are
    finished, and `IncompleteError` is raised with their timeline as its `result`.

    A ready detector looks for the actions of Kinetics, for the phrases in `find` and `find_file`,
    or for the examples in `like`, each `[NAME=]VIDEO@START-END`. `labels` are drawn in figures.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"--threshold {threshold}: give a score from 0 to 1.")
    hardware, timing = Hardware(device, precision, jobs, ray), ArrayTiming(rate, stride, window)
    paths, outputs = as_paths(inputs), as_paths(output)
    for path in outputs:
        formats.writer_of(path)
    extras = {"proposals": proposals, "video_labels": video_labels}
    files = {key: Path(x) for key, x in extras.items() if x and not isinstance(x, Timeline)}
    refuse_to_replace(outputs, [*paths, *files.values()])
    for path in set(outputs) - {formats.STANDARD_OUTPUT}:
        check_writable(path)
    if not paths and not DEFAULT_FOLDER.is_dir():
        raise UsageError("There is no features/ folder here. Name a video: actdet detect VIDEO")

    if labels is not None:
        formats.need_a_figure(outputs)
    truth = None if labels is None else formats.as_timeline(labels)
    phrases = _several(find) + (phrases_in(Path(find_file)) if find_file else [])
    search = Search(
        phrases, list(map(ExampleClip.parse, _several(like))), _several(only), backbone, fast, fps
    )
    stored = file.load(model_file := model_path(model))
    with failures_of(detector_device := hardware.detector_device()):
        stored.ensemble.to(detector_device)
    _check_proposals(stored.ensemble, given=proposals is not None)

    failures = Failures()
    of_arrays = timing.or_that_of(stored.recipe)
    videos = video_inputs(paths or DEFAULT_FOLDER, failures, of_arrays, Shard.parse(shard), fps)
    sources = [model_file, *files.values(), *formats.files_of(labels), *formats.files_of(find_file)]
    sources += [e.path for e in search.examples] + [video.path for video in videos]
    refuse_to_replace(outputs, sources)
    if videos:
        timing.refuse_if_unused(stored_recipes(videos))
    detector = search.detector(stored, videos, timing, hardware)
    threshold = detector.threshold if threshold is None else threshold
    given = None if proposals is None else Proposals(proposals, videos)
    verdicts = None if video_labels is None else VideoLabels(Path(video_labels), videos)
    timeline = Timeline(
        made_by={
            "actdet": __version__,
            "kind": detector.kind,
            "architecture": stored.ensemble.architecture,
            "checksum": _checksum(model_file),
            "threshold": threshold,
            "recipe": asdict(detector.recipe),
            "labels": verdicts.labels if verdicts else list(detector.labels),
            **{key: _checksum(path) for key, path in files.items()},
            **_described(search.examples),
        }
    )
    if videos:
        log.info(
            "Detector: %s %s, on %s (%s), threshold %s",
            *(detector.kind, stored.ensemble.architecture, detector.description),
            *(counted(len(detector.labels), "label"), threshold),
        )

    def read(video: VideoInput) -> tuple[str, VideoTimeline]:
        name, features = loader.get(video, failures)
        found = detector.detect(features, threshold, given.of(video) if given else None)
        found = verdicts.relabel(video, found, threshold) if verdicts else found
        if any(map(formats.is_figure, outputs)):
            found.attention = detector.attention(features, found)
        source = features.header.source
        about = {
            key: getattr(source, key) for key in ("path", "fingerprint", "duration", "lost", "fps")
        }
        return name, replace(found, **about, trained_on=source.fingerprint in stored.trained_on)

    with FeatureLoader(
        videos, detector.recipe, hardware, detector.reads, detector.indifferent_to
    ) as loader:
        for name, found in failures.each(read, videos):
            add_video(timeline, name, found)
    unwritten: list[ActdetError] = []
    # Standard output comes last, since its reader may have gone, as `head` does.
    outputs.sort(key=lambda path: path == formats.STANDARD_OUTPUT)
    for path in outputs if timeline.videos else []:
        try:
            shown = with_truth(timeline, truth) if truth and formats.is_figure(path) else timeline
            formats.write(shown, path, inputs=sources, is_shard=shard is not None)
        except ActdetError as error:  # the other outputs are still written
            unwritten.append(error)
    if unwritten:
        failures.report(*map(str, unwritten[1:]))
        raise unwritten[0]
    return failures.finish(timeline)


def _several(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _described(examples: Sequence[ExampleClip]) -> dict[str, list[str]]:
    described = [
        f"{example.name or ''}={example} {fingerprint(example.path)}" for example in examples
    ]
    return {"examples": described} if examples else {}


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _check_proposals(ensemble: Ensemble, given: bool) -> None:
    if given and not ensemble.first.refines:
        raise UsageError(f"--proposals: {ensemble.architecture} takes none. Only p-gcn does.")
    if ensemble.first.refines and not given and not ensemble.proposer:
        raise UsageError("This detector was trained on a file of proposals. Give --proposals too.")
