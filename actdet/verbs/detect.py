import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from actdet import formats
from actdet.batch import Batch
from actdet.detectors import ARCHITECTURES, file
from actdet.detectors.detector import Detector, TrainedDetector
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.ready import ReadyDetector
from actdet.errors import ActdetError, UsageError
from actdet.evidence import Evidence
from actdet.evidence.kinetics import KineticsEvidence
from actdet.evidence.phrases import PhraseEvidence
from actdet.features.outside import Timing
from actdet.features.recipe import FAST_SHARE, OUTSIDE
from actdet.features.runtimes import Hardware
from actdet.features.selection import DEFAULT_FOLDER, Subject, Supply, subjects_of
from actdet.files import PathLike, refuse_to_replace, shipped
from actdet.gathering import add_video
from actdet.inputs import Paths, Shard, as_paths
from actdet.outside_results import Proposals, VideoLabels
from actdet.text import counted
from actdet.timeline import Timeline, VideoTimeline
from actdet.version import __version__

log = logging.getLogger(__name__)

READY = ("pdan", "tb-ssad")


def detect(
    inputs: Paths = (),
    *,
    model: PathLike = "pdan",
    output: Paths = (),
    threshold: float | None = None,
    find: str | Sequence[str] = (),
    proposals: Timeline | PathLike | None = None,
    video_labels: PathLike | None = None,
    rate: float | None = None,
    stride: int | None = None,
    window: int | None = None,
    fast: bool = False,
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
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"--threshold {threshold}: give a score from 0 to 1.")
    hardware, timing = Hardware(device, precision, jobs, ray), Timing(rate, stride, window)
    paths, outputs = as_paths(inputs), as_paths(output)
    for path in outputs:
        formats.writer_of(path)
    extras = {"proposals": proposals, "video_labels": video_labels}
    files = {key: Path(x) for key, x in extras.items() if x and not isinstance(x, Timeline)}
    refuse_to_replace(outputs, [*paths, *files.values()])
    if not paths and not DEFAULT_FOLDER.is_dir():
        raise UsageError("There is no features/ folder here. Name a video: actdet detect VIDEO")

    model_path = _model_path(model)
    stored = file.load(model_path)
    stored.ensemble.to(hardware.resolve_device())
    _check_proposals(stored.ensemble, given=proposals is not None)
    detector = _detector(stored, [find] if isinstance(find, str) else find)
    if fast and "rate" in detector.indifferent_to:
        detector.recipe = replace(detector.recipe, rate=FAST_SHARE * detector.recipe.rate)
    elif fast:
        raise UsageError("--fast: a trained detector reads the recipe that it was trained on.")
    threshold = stored.threshold if threshold is None else threshold

    batch = Batch()
    of_arrays = timing.or_that_of(detector.recipe)
    subjects = subjects_of(paths or DEFAULT_FOLDER, batch, of_arrays, Shard.parse(shard))
    sources = [model_path, *files.values(), *(s.video.path for s in subjects if s.video)]
    refuse_to_replace(outputs, sources)
    timing.check_used(subject.is_bare for subject in subjects)
    given = None if proposals is None else Proposals(proposals, subjects)
    verdicts = None if video_labels is None else VideoLabels(Path(video_labels), subjects)
    timeline = Timeline(
        made_by={
            "actdet": __version__,
            "kind": detector.kind,
            "architecture": stored.ensemble.architecture,
            "checksum": _checksum(model_path),
            "threshold": threshold,
            "recipe": asdict(detector.recipe),
            "labels": verdicts.labels if verdicts else list(detector.labels),
            **{key: _checksum(path) for key, path in files.items()},
        }
    )
    if subjects:
        log.info(
            "Detector: %s %s, on %s (%s), threshold %s",
            *(detector.kind, stored.ensemble.architecture, detector.reads),
            *(counted(len(detector.labels), "label"), threshold),
        )
    if detector.recipe.backbone != OUTSIDE and any(subject.is_bare for subject in subjects):
        log.warning(".npy files do not say what made them: they are taken for %s.", detector.reads)

    def read(subject: Subject) -> tuple[str, VideoTimeline]:
        name, features = supply.get(subject, batch)
        found = detector.detect(features, threshold, given.of(subject) if given else None)
        found = verdicts.relabel(subject, found, threshold) if verdicts else found
        source = features.header.source
        trained_on = source.fingerprint in stored.trained_on
        return name, replace(found, **asdict(source), trained_on=trained_on)

    with Supply(subjects, detector.recipe, hardware, detector.indifferent_to) as supply:
        for name, found in batch.each(read, subjects):
            add_video(timeline, name, found)
    if timeline.videos:
        for path in outputs:
            formats.write(timeline, path, inputs=sources)
    return batch.finish(timeline)


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _model_path(model: PathLike) -> Path:
    if model in READY:
        return shipped(f"{model}.safetensors")
    path = Path(model)
    if path.is_file():
        return path
    if path.suffix:
        raise ActdetError(f"{path}: no such detector file. Make one with `actdet train`.")
    if model in ARCHITECTURES:
        raise UsageError(f"--model {model}: has no ready detector. Make one with `actdet train`.")
    raise UsageError(f"--model {model}: use {', '.join(READY)} or a detector's file.")


def _check_proposals(ensemble: Ensemble, given: bool) -> None:
    if given and not ensemble.first.refines:
        raise UsageError(f"--proposals: {ensemble.architecture} takes none. Only p-gcn does.")
    if ensemble.first.refines and not given and not ensemble.proposer:
        raise UsageError("This detector was trained on a file of proposals. Give --proposals too.")


def _detector(stored: file.DetectorFile, phrases: Sequence[str]) -> Detector:
    if stored.recipe is None:
        evidence: Evidence = PhraseEvidence(phrases) if phrases else KineticsEvidence()
        return ReadyDetector(stored.ensemble.first, evidence)
    if phrases:
        raise UsageError("--find needs a ready detector. A trained one knows its own labels only.")
    return TrainedDetector(stored, stored.recipe)
