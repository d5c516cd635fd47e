import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from actdet import formats
from actdet.api.external import Proposals
from actdet.detectors import file
from actdet.errors import ActdetError, Failures, UsageError
from actdet.features.npy import ArrayTiming
from actdet.features.recipe import check_streams
from actdet.formats.read_options import POINT_WIDTH_S, ReadOptions
from actdet.inputs import Paths, as_paths
from actdet.labels import read_labels
from actdet.parallel.loader import stored_recipes, video_inputs
from actdet.runtimes import Hardware
from actdet.scoring.scores import Scores
from actdet.support.files import PathLike, refuse_to_replace
from actdet.support.text import listed
from actdet.timeline import Timeline
from actdet.training.checkpoints import Checkpoints
from actdet.training.config import config_for
from actdet.training.dataset import TrainingSet, labelled_videos, labels_in, training_recipe
from actdet.training.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    path: Path
    epoch: int
    threshold: float
    scores: Scores  # on the footage kept aside, or on the training footage if none could be
    kept_aside: list[str]
    cross_validation: Scores | None = None


def train(
    inputs: Paths,
    labels: Timeline | PathLike,
    *,
    subset: str | None = None,
    model: str | None = None,
    output: PathLike | None = None,
    seed: int = 0,
    folds: int | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    proposals: Timeline | PathLike | None = None,
    backbone: str | None = None,
    streams: str | None = None,
    rate: float | None = None,
    stride: int | None = None,
    window: int | None = None,
    label_rate: float | None = None,
    point_width: float = POINT_WIDTH_S,
    tiers: Sequence[str] = (),
    all_coded: bool = False,
    fast: bool = False,
    fps: float | None = None,
    precision: str = "auto",
    device: str = "auto",
) -> Training:
    """Trains a detector on labelled videos or feature files, and writes its file.

    Without `output`, the file is `detector.safetensors`, and an earlier one is kept under a number.
    `settings` replace those of the TOML file `config`, which replace the defaults. `rate`, `stride`
    and `window` are those of bare `.npy` features. An interrupted call resumes when it is repeated.
    If some inputs fail or are damaged, it trains on the rest and then raises `IncompleteError`.
    """
    plan = config_for(model, config, settings or {})
    if not 0 <= seed < 2**63:
        raise UsageError(f"--seed {seed}: give a whole number, 0 or more.")
    if folds is not None and not 2 <= folds <= 1000:
        raise UsageError(f"--folds {folds}: give a number from 2 to 1,000.")
    if proposals is not None and not plan.architecture.refines:
        raise UsageError(f"--proposals: {plan.model} takes none. Use --model p-gcn.")
    if streams is not None:
        check_streams(streams)
    path = file.checked_path(output)
    refuse_to_replace([path], [*as_paths(inputs), *formats.files_of(labels)])
    hardware, timing = Hardware(device, precision), ArrayTiming(rate, stride, window)
    training_device = hardware.detector_device()
    truth = read_labels(labels, subset, ReadOptions(label_rate, point_width, tiers))
    if all_coded:
        truth = Timeline({name: replace(v, exhaustive=True) for name, v in truth.videos.items()})

    failures = Failures()
    videos = video_inputs(inputs, failures, timing, fps=fps)
    if videos:
        timing.refuse_if_unused(stored_recipes(videos))
    labelled = labelled_videos(videos, truth)
    videos = [video for video, _ in labelled]
    recipe = training_recipe(videos, plan.features, backbone, streams, fast)
    dataset = TrainingSet(labelled, recipe, plan.reads, hardware, failures)
    if proposals is not None:
        dataset.add_proposals(Proposals(proposals, videos).of)
    if not (learnt := labels_in(dataset.footage)):
        raise ActdetError("The labels have no segment in the videos that were given.")
    if absent := truth.labels - set(learnt):
        log.warning("No example in these videos, so not learnt: %s.", listed(absent))
    if plan.resolve(dataset.footage, learnt)[1].mirror:
        dataset.add_mirrored()

    footage = dataset.footage
    checkpoints = Checkpoints.of([asdict(plan), seed, folds, training_device], footage)
    trainer = Trainer(plan, learnt, seed, training_device, checkpoints)
    validation = trainer.cross_validate(footage, folds) if folds else None
    outcome = trainer.train(footage)
    if outcome.held_out.has_deviations and not outcome.calibration:
        log.warning("The intervals are not calibrated: too few segments were kept aside and found.")
    detector = file.DetectorFile(outcome.ensemble, outcome.threshold, learnt, recipe)
    detector = replace(detector, trained_on=dataset.fingerprints, calibration=outcome.calibration)
    file.save(path, detector, keep_earlier=output is None)
    checkpoints.remove()
    scores = outcome.held_out.scores()
    return failures.finish(
        Training(path, outcome.epoch, outcome.threshold, scores, outcome.kept_aside, validation)
    )
