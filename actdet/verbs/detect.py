import hashlib
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from actdet import formats
from actdet.batch import Batch
from actdet.detectors import ARCHITECTURES, file
from actdet.detectors.detector import Detector, TrainedDetector
from actdet.detectors.ready import ReadyDetector
from actdet.errors import ActdetError, UsageError
from actdet.evidence import Evidence
from actdet.evidence.kinetics import KineticsEvidence
from actdet.evidence.phrases import PhraseEvidence
from actdet.features.runtimes import Hardware
from actdet.features.selection import DEFAULT_FOLDER, Supply, subjects_of
from actdet.files import PathLike, refuse_to_replace, shipped
from actdet.gathering import add_video
from actdet.inputs import Paths, as_paths
from actdet.text import counted
from actdet.timeline import Timeline
from actdet.version import __version__

log = logging.getLogger(__name__)


def detect(
    inputs: Paths = (),
    *,
    model: PathLike = "pdan",
    output: Paths = (),
    threshold: float | None = None,
    find: str | Sequence[str] = (),
    precision: str = "auto",
    device: str = "auto",
) -> Timeline:
    """Finds actions in videos, feature files or folders of either; by default in `features/`.

    `model` is `pdan` or `tb-ssad` for a ready detector, or the file of a trained one. The timeline
    is also written to each path in `output`. If some inputs fail or are damaged, the others are
    finished, and `IncompleteError` is raised with their timeline as its `result`.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"--threshold {threshold}: give a score from 0 to 1.")
    hardware = Hardware(device, precision)
    paths, outputs = as_paths(inputs), as_paths(output)
    for path in outputs:
        formats.format_of(path)
    refuse_to_replace(outputs, paths)
    if not paths and not DEFAULT_FOLDER.is_dir():
        raise UsageError("There is no features/ folder here. Name a video: actdet detect VIDEO")

    model_path = _model_path(model)
    stored = file.load(model_path)
    stored.network.to(hardware.resolve_device())
    detector = _detector(stored, [find] if isinstance(find, str) else find)
    threshold = stored.threshold if threshold is None else threshold
    timeline = Timeline(
        made_by={
            "actdet": __version__,
            "kind": detector.kind,
            "architecture": stored.architecture,
            "checksum": hashlib.sha256(model_path.read_bytes()).hexdigest()[:16],
            "threshold": threshold,
            "recipe": asdict(detector.recipe),
            "labels": list(detector.labels),
        }
    )

    batch = Batch()
    subjects = subjects_of(paths or DEFAULT_FOLDER, batch)
    if subjects:
        log.info(
            "Detector: %s %s, on %s (%s), threshold %s",
            *(detector.kind, stored.architecture, detector.reads),
            *(counted(len(detector.labels), "label"), threshold),
        )
    supply = Supply(detector.recipe, hardware, detector.indifferent_to)
    for name, features in batch.each(lambda subject: supply.get(subject, batch), subjects):
        source = features.header.source
        found = replace(
            detector.detect(features, threshold),
            **asdict(source),
            trained_on=source.fingerprint in stored.trained_on,
        )
        add_video(timeline, name, found)
    if timeline.videos:
        for path in outputs:
            formats.write(timeline, path)
    return batch.finish(timeline)


def _model_path(model: PathLike) -> Path:
    if model in ARCHITECTURES:
        return shipped(f"{model}.safetensors")
    path = Path(model)
    if path.is_file():
        return path
    if path.suffix:
        raise ActdetError(f"{path}: no such detector file. Make one with `actdet train`.")
    raise UsageError(f"--model {model}: use {', '.join(ARCHITECTURES)} or a detector's file.")


def _detector(stored: file.DetectorFile, phrases: Sequence[str]) -> Detector:
    if stored.recipe is None:
        evidence: Evidence = PhraseEvidence(phrases) if phrases else KineticsEvidence()
        return ReadyDetector(stored.network, evidence)
    if phrases:
        raise UsageError("--find needs a ready detector. A trained one knows its own labels only.")
    return TrainedDetector(stored.network, stored.labels, stored.recipe)
