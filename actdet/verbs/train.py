import logging
from dataclasses import dataclass
from pathlib import Path

from actdet.batch import Batch
from actdet.detectors import ARCHITECTURES, file
from actdet.errors import ActdetError, UsageError
from actdet.features.backbones import load_backbone
from actdet.features.recipe import Recipe
from actdet.features.runtimes import Hardware
from actdet.features.selection import Subject, Supply, commonest_recipe, subjects_of
from actdet.files import PathLike, keep_under_number, locked, refuse_to_replace
from actdet.inputs import Paths, as_paths
from actdet.labels import match, read_labels
from actdet.scoring.scores import Scores
from actdet.text import counted, listed
from actdet.timeline import Timeline, VideoTimeline
from actdet.training.footage import Stretch, coded_stretches
from actdet.training.supervised import train_on

log = logging.getLogger(__name__)

DEFAULT_FILE = Path("detector.safetensors")


@dataclass(frozen=True)
class Training:
    path: Path
    epoch: int
    threshold: float
    scores: Scores  # on the footage kept aside, or on the training footage if none could be
    kept_aside: list[str]


def train(
    inputs: Paths,
    labels: Timeline | PathLike,
    *,
    subset: str | None = None,
    model: str = "pdan",
    output: PathLike | None = None,
    seed: int = 0,
    precision: str = "auto",
    device: str = "auto",
) -> Training:
    """Trains a detector on labelled videos or feature files, and writes its file.

    Without `output`, the file is `detector.safetensors`, and an earlier one is kept under a number.
    If some inputs fail or are damaged, it trains on the rest and then raises `IncompleteError`.
    """
    if model not in ARCHITECTURES:
        raise UsageError(f"--model {model}: use {' or '.join(ARCHITECTURES)}.")
    if not 0 <= seed < 2**63:
        raise UsageError(f"--seed {seed}: give a whole number, 0 or more.")
    path = Path(output or DEFAULT_FILE)
    if path.suffix != ".safetensors" or path.is_dir():
        raise UsageError(f"{path}: a detector is a file whose name ends in .safetensors.")
    refuse_to_replace([path], as_paths(inputs))
    hardware = Hardware(device, precision)
    training_device = hardware.resolve_device()
    truth = read_labels(labels, subset)

    batch = Batch()
    labelled = _labelled(subjects_of(inputs, batch), truth)
    subjects = [subject for subject, _ in labelled]
    recipe = commonest_recipe(subjects) or Recipe(load_backbone("i3d").checksum)
    supply = Supply(recipe, hardware)

    def load(pair: tuple[Subject, VideoTimeline]) -> tuple[str, list[Stretch]]:
        name, features = supply.get(pair[0], batch)
        return features.header.source.fingerprint, coded_stretches(name, features, pair[1])

    loaded = list(batch.each(load, labelled))
    footage = [stretch for _, stretches in loaded for stretch in stretches]
    if not footage:
        raise ActdetError("No labelled video could be used, so there is nothing to train on.")
    if absent := truth.labels - {s.label for stretch in footage for s in stretch.segments}:
        log.warning("No example in these videos, so not learnt: %s.", listed(absent))

    outcome = train_on(footage, ARCHITECTURES[model], seed, training_device)
    videos = sorted({fingerprint for fingerprint, _ in loaded})
    detector = file.DetectorFile(outcome.network, outcome.threshold, outcome.labels, recipe, videos)
    with locked(path):
        if output is None and path.exists():
            log.info("Kept the earlier %s as %s", path, keep_under_number(path))
        file.save(path, detector)
    return batch.finish(
        Training(path, outcome.epoch, outcome.threshold, outcome.scores, outcome.kept_aside)
    )


def _labelled(subjects: list[Subject], labels: Timeline) -> list[tuple[Subject, VideoTimeline]]:
    """Pairs videos with their labels. A video without labels is unknown, and not empty."""
    if not subjects:
        raise ActdetError("There is no video to train on.")
    matched, unmatched = match(labels, [(subject.id, subject.video_path) for subject in subjects])
    unlabelled = [subject.id for index, subject in enumerate(subjects) if index not in matched]
    if not matched:
        raise ActdetError(
            f"The labels name none of these videos. They name {listed(unmatched, 3) or 'none'}; "
            f"the videos are {listed(unlabelled, 3)}."
        )
    for names, state in ((unlabelled, "without labels"), (unmatched, "labelled but not given")):
        if names:
            log.warning("Left out %s %s: %s.", counted(len(names), "video"), state, listed(names))
    return [(subjects[index], video) for index, video in matched.items()]
