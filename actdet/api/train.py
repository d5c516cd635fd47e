"""The functions that write a detector file."""

import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from actdet import formats
from actdet.api.arrays import open_inputs, paths_in
from actdet.api.external import Proposals
from actdet.api.keywords import takes
from actdet.api.options import ImportWeightsOptions, TrainOptions
from actdet.detectors import file
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.pdan.network import read_pdan
from actdet.errors import ActdetError, Failures, InputError, UsageError
from actdet.features.npy import ArrayTiming, untimed_recipe
from actdet.features.recipe import Recipe, check_streams
from actdet.formats import fields
from actdet.formats.benchmarks import activitynet
from actdet.labels import LabelledView, match, read_labels
from actdet.parallel.batch import Batch
from actdet.runtimes import Hardware
from actdet.scoring.scores import Scores
from actdet.support.files import refuse_to_replace
from actdet.support.outputs import check_writable, write_output
from actdet.support.text import counted, listed
from actdet.support.version import __version__
from actdet.timeline import MadeBy, Timeline
from actdet.tracking.following import Following
from actdet.training.checkpoints import Checkpoints
from actdet.training.config import TrainingConfig, config_for
from actdet.training.dataset import TrainingSet, labels_in, load_training_set, request_for
from actdet.training.held_out import FEW_VIDEOS, AtThreshold
from actdet.training.jobs import Jobs
from actdet.training.pilots import LearningCurve
from actdet.training.selection import in_groups, knows_who, labelled_videos, training_recipe
from actdet.training.thresholds import UNTUNED_THRESHOLD
from actdet.training.trainer import Trainer

log = logging.getLogger(__name__)

HELD_OUT_SUFFIX = ".held-out.json"


@dataclass(frozen=True)
class Training:
    """What `train` wrote and chose, and how well the detector does."""

    path: Path
    epoch: int
    threshold: float
    scores: Scores  # on the held-out footage, or on the training footage if there was none
    kept_aside: list[str]  # the videos from which footage was held out
    cross_validation: Scores | None = None
    # By label. These counts are the cross-validation's, if there was one.
    at_threshold: dict[str, AtThreshold] = field(default_factory=dict)
    held_out_predictions: Path | None = None  # the timeline of the cross-validation
    needs_arrays: bool = False  # if trained on another tool's features, it cannot read videos
    reads: list[str] = field(default_factory=list)  # the streams that it chose
    step_s: float | None = None
    states: list[list[str]] = field(default_factory=list)  # sets of labels that exclude each other
    # These two need enough held-out footage to judge by.
    learning_curve: LearningCurve | None = None
    expected_on_new: tuple[float, float] | None = None  # the average mAP on 4 videos or groups

    @property
    def scope(self) -> str:
        """Says which footage `scores` is of."""
        videos = counted(len(self.kept_aside), "video")
        source = f"held out from {videos}" if self.kept_aside else "that was trained on"
        return f"on the footage {source}"

    def __repr__(self) -> str:
        scores = f"{self.scores} {self.scope}"
        if self.cross_validation:
            scores = f"cross_validation={self.cross_validation}"
        return f"<Training: {self.path}, epoch={self.epoch}, threshold={self.threshold}, {scores}>"


@takes(TrainOptions)
def train(options: TrainOptions) -> Training:
    """Trains a detector on labelled videos or feature files, and writes its file.

    `inputs` may also be a dict of arrays, as in `detect`, and `labels` a `Timeline` or a DataFrame.
    Without `output`, an earlier `detector.safetensors` is kept under a numbered name. An
    interrupted call resumes when it is repeated. If some inputs fail or are damaged, it trains on
    the rest and then raises `IncompleteError`.
    """
    config = config_for(options.model, options.config, options.settings or {})
    seed, folds = options.seed, options.folds
    if not 0 <= seed < 2**63:
        raise UsageError(f"--seed {seed}: give a whole number, 0 or more.")
    if folds is not None and not 2 <= folds <= 1000:
        raise UsageError(f"--folds {folds}: give a number from 2 to 1,000.")
    if options.proposals is not None and not config.architecture.refines:
        raise UsageError(f"--proposals: {config.model} takes none. Use --model p-gcn.")
    if options.streams is not None:
        check_streams(options.streams)
    path = file.checked_path(options.output)
    predictions = path.with_suffix(HELD_OUT_SUFFIX) if folds else None
    sources = [*paths_in(options.inputs), *formats.files_of(options.labels)]
    refuse_to_replace([path], sources)
    if predictions:
        refuse_to_replace([predictions], [*sources, *formats.files_of(options.proposals)])
        check_writable(predictions)
    hardware = Hardware(options.device, options.precision)
    training_device = hardware.detector_device()
    read_options = replace(options.read_options, group=options.group)
    truth = read_labels(options.labels, options.subset, read_options)
    if options.all_coded:
        truth = Timeline({name: replace(v, exhaustive=True) for name, v in truth.videos.items()})

    failures = Failures()
    recipe, dataset, views = _training_set(options, config, truth, hardware, failures)
    if not (learnt := labels_in(dataset.footage)):
        raise ActdetError("The labels have no segment in the videos that were given.")
    if absent := truth.labels - set(learnt):
        log.warning("No example in these videos, so not learnt: %s.", listed(absent))

    footage, step_s = dataset.footage, recipe.sampling.step_s / dataset.rows_per_step
    if dataset.rows_per_step > 1:
        log.info("The detector takes steps of %.3g s, because some labels are brief.", step_s)
    if instants := sorted(set(learnt).intersection(footage[0].instants)):
        log.info(
            "Learning as instants, which count as found within %g s: %s.",
            *(options.point_width / 2, listed(instants)),
        )
    run = [asdict(config), seed, folds, training_device, options.point_width]
    checkpoints = Checkpoints.of(run, footage)
    with Jobs(config.gives_small_networks(footage)) as jobs:
        trainer = Trainer(
            config,
            learnt,
            seed,
            training_device,
            checkpoints,
            jobs,
            dataset.candidates,
            bool(folds),
        )
        validation = trainer.cross_validate(footage, folds) if folds else None
        trained = trainer.train(footage)
        if trained.held_out.has_deviations and not trained.calibration and instants != learnt:
            log.warning("The intervals are not calibrated: too few held-out segments were found.")
        scores = trained.held_out.scores(with_interval=bool(trained.kept_aside))
        cross_validation = validation.scores(with_interval=True) if validation else None
        shown, held_out = cross_validation or scores, validation or trained.held_out
        can_judge = shown.average_map_interval is not None
        reads = list(trained.ensemble.by_stream)
        learning_curve = (
            trained.pilots.learning_curve(reads, shown) if can_judge and config.adapt else None
        )
    detector = file.DetectorFile(
        trained.ensemble,
        trained.threshold,
        learnt,
        recipe,
        dataset.fingerprints,
        trained.calibration,
        dataset.rows_per_step,
        dataset.unseen,
        instants,
        views[0].source.follows_actors,
        knows_who(views),
    )
    file.save(path, detector, keep_earlier=options.output is None)
    if validation and predictions:
        made_by = MadeBy(
            __version__,
            "cross-validated",
            trained.ensemble.architecture,
            threshold=0,
            default_threshold=trained.threshold,
            recipe=recipe.as_json(),
            labels=learnt,
            actors=detector.actors,
        )
        found = dataset.identified(validation.by_view())
        timeline = Timeline({name: detector.of_views(x) for name, x in found.items()}, made_by)
        content = activitynet.render(timeline, predictions.parent)
        write_output(predictions, content, keep="always" if options.output is None else "foreign")
    checkpoints.remove()
    training = Training(
        path,
        trained.epoch,
        trained.threshold,
        scores,
        trained.kept_aside,
        cross_validation=cross_validation,
        at_threshold=held_out.at_threshold(),
        held_out_predictions=predictions,
        needs_arrays=recipe.is_external,
        reads=reads,
        step_s=step_s,
        states=detector.states,
        learning_curve=learning_curve,
        expected_on_new=held_out.interval(FEW_VIDEOS) if can_judge else None,
    )
    return failures.finish(training)


def _training_set(
    options: TrainOptions,
    config: TrainingConfig,
    truth: Timeline,
    hardware: Hardware,
    failures: Failures,
) -> tuple[Recipe, TrainingSet, list[LabelledView]]:
    timing = ArrayTiming(options.rate, options.stride, options.window)
    with open_inputs(options.inputs, failures, timing, options) as given:
        timing.refuse_if_unused(given)
        following = Following.of(options.actors, options.tracks)
        if following.method:
            labelled = match(truth, list(given))[0]
            followed = following.in_views({x: given[x] for x in labelled}, failures)
            given = {**followed, **{x: given[x] for x in given if x not in labelled}}
        views = in_groups(labelled_videos(given, truth), options.group, options.folds)
        videos = {view.source: given[view.source] for view in views}
        if len({bool(source.follows_actors) for source in videos}) > 1:
            raise UsageError("Only some of the features are of actors. Name the videos instead.")
        recipe = training_recipe(
            videos,
            views,
            config.features,
            options.backbone,
            options.streams,
            options.fast,
            options.point_width,
        )
        candidates = config.candidate_reads(
            recipe, max(len(x.regions) if x.follows_actors else 0 for x in videos)
        )
        request = request_for(videos, views, recipe, candidates, config.mirrors)
        with Batch(videos, request, hardware, failures, Path(options.features)) as batch:
            dataset = load_training_set(batch, views, candidates, options.point_width, failures)
    if options.proposals is not None:
        dataset.add_proposals(Proposals(options.proposals, videos).of)
    return recipe, dataset, views


@takes(ImportWeightsOptions)
def import_weights(options: ImportWeightsOptions) -> Path:
    """Writes a state dict of the authors' PDAN as a detector for `.npy` features.

    `rate`, `stride` and `window` are those of its features. Without them, `detect` asks for them.
    """
    given = {"rgb": options.state_dict, "flow": options.flow}
    sources = {stream: Path(path) for stream, path in given.items() if path is not None}
    path = file.checked_path(options.output)
    refuse_to_replace([path], sources.values())
    timing, streams = ArrayTiming(options.rate, options.stride, options.window), "+".join(sources)
    recipe = untimed_recipe(streams) if timing == ArrayTiming() else timing.recipe(streams)
    networks = {stream: [read_pdan(source)] for stream, source in sources.items()}
    settings = networks["rgb"][0].settings
    if any(network.settings != settings for [network] in networks.values()):
        raise InputError(f"{options.flow}: has other sizes than {options.state_dict}.")
    labels = [fields.numbered_class(index) for index in range(settings.classes)]
    if (classes := options.classes) is not None:
        labels = list(fields.class_names(Path(classes)).values())
        if len(labels) != settings.classes:
            raise InputError(
                f"{classes}: names {len(labels)} classes, but the network has {settings.classes}."
            )
    detector = file.DetectorFile(Ensemble(networks), UNTUNED_THRESHOLD, labels, recipe)
    file.save(path, detector, keep_earlier=options.output is None)
    return path
