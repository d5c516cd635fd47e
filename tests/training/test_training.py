import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import (
    labelled_features,
    moving,
    noise_video,
    recipe_of,
    write_features,
    write_labels,
    write_video,
)

import actdet
from actdet import Segment, VideoTimeline
from actdet.detectors import ARCHITECTURES
from actdet.detectors import file as detector_file
from actdet.detectors.network import Schedule
from actdet.detectors.prediction import Prediction
from actdet.features import file
from actdet.support.files import cache_folder
from actdet.support.processes import ChildDiedError
from actdet.training import checkpoints, jobs, loop
from actdet.training.dataset import LabelledSpan, as_learnt, coded_steps
from actdet.training.held_out import HeldOutPredictions
from actdet.training.splits import folds, split
from actdet.training.trainer import Trainer


@pytest.fixture
def labels():
    return write_labels("labels.csv", labelled_features("old"))


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_trained_detector_finds_its_actions_in_new_videos(model, labels):
    training = actdet.train("old", labels, model=model)
    new_labels = write_labels("new.csv", labelled_features("new", videos=3, seed=1))
    found = actdet.detect("new", model=training.path)
    assert actdet.evaluate(found, new_labels).map[0] > 0.8
    assert len(found.rows()) <= 18
    assert (found.made_by.kind, found.made_by.threshold) == ("trained", training.threshold)
    assert all(
        video.trained_on for video in actdet.detect("old", model=training.path).videos.values()
    )


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_seed_gives_one_file_and_no_earlier_file_is_lost(model, labels, brief):
    for seed in (1, 2, 1):
        actdet.train("old", labels, model=model, seed=seed)
    first, second, third = (Path(f"detector{n}.safetensors").read_bytes() for n in (".1", ".2", ""))
    assert first == third != second


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_awkward_labels_train_and_are_reported(model, brief, cli):
    rows = labelled_features("old")
    write_features("old/quiet.npz", np.zeros((1, 16)))
    write_features("old/uncoded.npz", np.zeros((9, 16)))
    rows += [("quiet", "(coded)", 0, 1), ("old0", "blink", 4.1, 4.2), ("old0", "wave", 99, 100)]
    write_labels("labels.csv", [*rows, ("elsewhere", "sleep", 0, 5)])
    options = "--labels", "labels.csv", "--model", model, "-o", "my own.safetensors"
    status, output, messages = cli("train", "old", *options)
    assert status == 0
    stored = detector_file.load(Path("my own.safetensors"))
    assert stored.labels == ["blink", "jump", "wave"]
    assert "quiet" in stored.trained_on
    assert all(np.isfinite(array).all() for array in stored.ensemble.arrays().values())
    for report in ("without labels: uncoded", "not learnt: sleep", "old0: left out 1 labelled"):
        assert report in messages
    assert "mAP" in output
    command = shlex.split(output.splitlines()[-1].replace("VIDEO", "old/old0.npz"))
    assert cli(*command[1:])[0] == 0


def test_training_from_video_extracts_only_what_is_labelled(brief):
    noise_video("videos/a.mp4", 40)
    noise_video("videos/b.mp4", seed=1)
    training = actdet.train("videos", write_labels("l.csv", [("a.mp4", "wave", 0, 0.7)]))
    assert sorted(path.name for path in Path("features").iterdir()) == [
        "a.npz",
        "a.whole-mirrored.npz",
    ]
    assert list(actdet.detect("videos", model=training.path).videos) == ["a", "b"]


def test_one_decoding_gives_the_mirror_image_that_a_second_would(brief, extracted):
    video = write_video("a.mp4", moving(40))
    actdet.train(video, write_labels("l.csv", [("a", "wave", 0, 0.7)]), streams="rgb+flow")
    assert extracted == ["a.mp4"]
    for view in ("whole", "whole-mirrored"):
        [alone] = actdet.extract(video, streams="rgb+flow", view=view, output=view).values()
        together = file.load(Path("features", alone.name))
        np.testing.assert_equal(together.streams, file.load(alone).streams)


@pytest.mark.parametrize(("action_s", "rate"), [(2, 10), (0.5, 25)])
def test_a_fast_detector_takes_the_rate_that_its_labels_need_and_remembers_it(
    brief, cli, action_s, rate
):
    labels = write_labels("l.csv", [(noise_video("a.mp4", 120), "wave", 1, 1 + action_s)])
    messages = cli("train", "a.mp4", "--labels", labels, "--fast")[2]
    assert (f"i3d-small, at {rate} frames" in messages, "reusing" in messages) == (True, False)
    for seed, options in enumerate([[], ["--fast"]], 1):
        video = noise_video(f"{seed}.mp4", seed=seed)
        assert cli("detect", video, "--model", "detector.safetensors", *options)[0] == 0
        [features] = map(file.load, Path("features").glob(f"{seed}.*"))
        recipe = features.header.recipe
        assert (str(recipe), recipe.sampling.rate, features.rgb.shape[1]) == (
            "i3d-small",
            rate,
            832,
        )


def test_features_of_another_recipe_are_refused(labels, brief, cli):
    actdet.train("old", labels)
    write_features("x.npz", np.ones((9, 16)), recipe_of("test", view="centre", stride=8))
    status, output, messages = cli("detect", "x.npz", "--model", "detector.safetensors")
    assert (status, output) == (1, "")
    assert "view centre, not whole; stride 8, not 16" in messages
    assert not Path("preds.json").exists()
    status, _, messages = cli("detect", noise_video("v.mp4"), "--model", "detector.safetensors")
    assert status == 1
    assert "not test. Set ACTDET_WEIGHTS" in messages


@pytest.mark.parametrize(
    ("row", "cause"),
    [(("other", "wave", 0, 1), "name none of these"), (("old0", "wave", 250, 300), "not frames")],
)
def test_labels_that_do_not_fit_are_an_error(labels, cli, row, cause):
    status, _, messages = cli("train", "old", "--labels", write_labels("l.csv", [row]))
    assert status == 1
    assert cause in messages
    assert not Path("detector.safetensors").exists()


def test_only_coded_and_readable_steps_are_trained_on():
    features = file.load(write_features("v.npz", np.ones((100, 2)), lost=[(6.4, 12.8)]))
    labels = VideoTimeline([Segment("a", 3.2, 16), Segment("b", 13, 13.1)], coded=[(0, 32)])
    whole = LabelledSpan("v", features.streams, features.edges, labels.segments)
    runs = coded_steps(whole, features.header.decoding.lost, labels)
    first, second = (whole.part(*run).training_example(["a", "b"], "rgb") for run in runs)
    assert (len(first.features), len(second.features)) == (10, 30)
    np.testing.assert_allclose(first.spans, [[5, 10]])
    np.testing.assert_allclose(second.spans, [[0, 5], [0, 1]])


def labelled_span(video, *labels):
    segments = [Segment(label, 10 * i, 10 * i + 5) for i, label in enumerate(labels)]
    return LabelledSpan(video, {"rgb": np.zeros((50, 2))}, np.arange(51.0), segments)


@pytest.mark.parametrize("seed", range(5))
def test_a_labels_only_video_is_never_held_out(seed):
    footage = [labelled_span(name, "common", name) for name in "abcd"] + [
        labelled_span("e", "common")
    ]
    training, validation = split(footage, np.random.default_rng(seed))
    assert ([s.video for s in training], [s.video for s in validation]) == (list("abcd"), ["e"])


def test_a_nearly_empty_video_is_not_the_whole_validation_set():
    footage = [labelled_span(name, name, *"xxxx") for name in "abcd"] + [labelled_span("e", "x")]
    _, validation = split(footage, np.random.default_rng(0))
    assert sum(len(part.segments) for part in validation) == 4


def test_of_one_video_the_end_is_held_out():
    [training], [validation] = split([labelled_span("v", *"ababa")], np.random.default_rng(0))
    assert (training.edges[-1], validation.edges[0], validation.segments) == (
        40,
        40,
        [Segment("a", 40, 45)],
    )
    assert split([labelled_span("v", *"aaaab")], np.random.default_rng(0))[1] == []


@pytest.mark.parametrize(("videos", "count"), [(1, 3), (3, 4), (4, 4), (9, 2)])
def test_folds_hold_out_every_step_once(videos, count):
    footage = [labelled_span(str(index), *"abab") for index in range(videos)]

    def steps(parts):
        return sorted((s.video, edge) for s in parts for edge in s.edges[:-1])

    splits = folds(footage, count, np.random.default_rng(0))
    assert steps([part for _, validation in splits for part in validation]) == steps(footage)
    for training, validation in splits:
        assert steps(training + validation) == steps(footage)
        assert videos < count or not {s.video for s in training} & {s.video for s in validation}


def test_cross_validation_scores_every_segment_and_still_writes_a_detector(labels, cli):
    options = "--folds", "2", "--set", "members=1", "--set", "epochs=40"
    status, output, _ = cli("train", "old", "--labels", labels, *options)
    assert status == 0
    assert "cross-validated on 6 videos" in output
    _, segments, at_lowest_overlap, *_ = next(x for x in output.splitlines() if "mAP" in x).split()
    assert int(segments) == 24
    assert float(at_lowest_overlap) > 80
    assert len(detector_file.load(Path("detector.safetensors")).trained_on) == 6


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_an_interrupted_training_resumes_and_gives_the_same_file(model, labels, brief, monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoint, "is_due", True)
    epochs, train_epoch = [], loop._TrainingState.train_epoch

    def train(output, interrupted_at=None):
        def counting(run, examples):
            if len(epochs) == interrupted_at:
                raise KeyboardInterrupt
            epochs.append(run)
            train_epoch(run, examples)

        monkeypatch.setattr(loop._TrainingState, "train_epoch", counting)
        actdet.train("old", labels, model=model, output=output)
        return Path(output).read_bytes()

    expected, in_one_run = train("whole.safetensors"), len(epochs)
    with pytest.raises(KeyboardInterrupt):
        train("resumed.safetensors", interrupted_at=2 * in_one_run - 1)
    assert not Path("resumed.safetensors").exists()
    assert train("resumed.safetensors") == expected
    assert len(epochs) == 2 * in_one_run
    assert not list((cache_folder() / "training").iterdir())


def test_mirrored_video_does_not_confuse_left_with_right(cli):
    """Here `wave`, mirrored, looks exactly like `jump`, and the reverse."""
    labels = write_labels("labels.csv", labelled_features("old"))
    for path in list(Path("old").iterdir()):
        features = file.load(path)
        header = replace(features.header, recipe=features.header.recipe.mirrored)
        swapped = {"rgb": np.roll(features.rgb, 8, axis=1)}
        file.save(
            path.with_suffix(".whole-mirrored.npz"),
            replace(features, header=header, streams=swapped),
        )
    status, _, messages = cli("train", "old", "--labels", labels)
    assert (status, "mirror images of 6 videos" in messages) == (0, True)
    new_labels = write_labels("new.csv", labelled_features("new", videos=3, seed=1))
    found = actdet.detect("new", model="detector.safetensors")
    assert actdet.evaluate(found, new_labels).map[0] > 0.8


def test_settings_come_from_the_options_then_the_file_then_the_footage(labels, brief, cli):
    Path("c.toml").write_text('model = "pdan"\nblocks = 2\nresidual = false\n')
    options = "--config", "c.toml", "--set", "blocks=3", "--set", "non-local=last"
    assert cli("train", "old", "--labels", labels, *options)[0] == 0
    settings = detector_file.load(Path("detector.safetensors")).ensemble.first.settings
    assert (settings.blocks, settings.residual, settings.non_local) == (3, False, "last")
    assert settings.width == 128


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--set epoch=3", "no setting epoch. Did you mean epochs?"),
        ("--set x=1 --set a=1 --set y=1 --set z=1", "no setting a."),  # in every process
        ("--set epochs=0", "epochs: input should be greater than or equal to 1"),
        ("--set epochs", "write NAME=VALUE"),
        ("--set adapt=false", "epochs: field required"),
        ("--model pdan --set attention=[6]", "past the last"),
        ("--model pdan --proposals labels.csv", "pdan takes none"),
        ("--folds 1", "from 2"),
        ("--stride 8", "bare .npy"),
    ],
)
def test_wrong_options_are_named(labels, cli, options, cause):
    status, _, messages = cli("train", "old", "--labels", labels, *options.split())
    assert status == 2
    assert cause in messages


def test_the_papers_ways_to_lower_the_learning_rate():
    common = {"epochs": 70, "learning_rate": 1, "batch_size": 1, "decay_factor": 0.5}
    steps = Schedule(decay="steps", decay_epochs=15, **common)
    rates = [loop.learning_rate(steps, [0] * done) for done in (14, 15, 30, 45, 69)]
    assert rates == [1, 0.5, 0.25, 0.125, 0.125]
    plateau = Schedule(decay="plateau", decay_epochs=2, **common)
    assert loop.learning_rate(plateau, [3, 2, 2, 2, 1, 1, 1]) == 1
    assert loop.learning_rate(plateau, [3, 2, 2, 2, 2]) == 0.5


def with_column(name, value_of):
    """The labels of `old`, with a further column."""
    header, *rows = Path("labels.csv").read_text().splitlines()
    lines = [f"{row},{value_of(int(row[3]), number % 4)}" for number, row in enumerate(rows)]
    Path("labels.csv").write_text("\n".join([f"{header},{name}", *lines]))


@pytest.mark.parametrize("seed", range(20))
def test_no_split_divides_a_group(seed):
    rng = np.random.default_rng(seed)
    names = ["0", "1", *map(str, rng.integers(0, 5, rng.integers(0, 9)))]
    footage = [replace(labelled_span(str(i), *"ab"), group=name) for i, name in enumerate(names)]
    splits = folds(footage, int(rng.integers(2, 6)), rng)
    assert sorted(s.video for _, held in splits for s in held) == sorted(s.video for s in footage)
    for training, validation in [*splits, split(footage, rng)]:
        assert training
        assert not {s.group for s in training} & {s.group for s in validation}


@pytest.mark.parametrize("count", [None, 3])
def test_no_network_is_scored_on_a_group_that_it_trained_on(labels, brief, monkeypatch, count):
    # old1 shows two animals, and old4 and old5 name theirs in one row, in another letter case.
    values = ["AAAA", "AABB", "BBBB", "CCCC", "c   ", " d  "]
    with_column("Animal ID", lambda video, row: values[video][row])
    together = [{"old0", "old1", "old2"}, {"old3", "old4"}, {"old5"}]
    seen, train, fit = [], Trainer.train, Trainer._fit

    def recording_fit(self, name, stream, start, schedule, training, validation):
        seen.append(({s.video for s in training}, {s.video for s in validation}))
        return fit(self, name, stream, start, schedule, training, validation)

    def recording_train(self, footage):
        videos = {s.video for s in footage}
        assert all(group <= videos or not group & videos for group in together)
        return train(self, footage)

    monkeypatch.setattr(Trainer, "_fit", recording_fit)
    monkeypatch.setattr(Trainer, "train", recording_train)
    actdet.train("old", labels, group="animal id", folds=count)
    assert any(validation for _, validation in seen)
    for training, validation in seen:
        assert not any(group & training and group & validation for group in together)


@pytest.mark.parametrize(
    ("value_of", "options", "cause"),
    [
        (lambda video, row: video, "--group cage", "no such column, only video, label"),
        (lambda video, row: video or "", "--group animal", "no value for old0"),
        (lambda video, row: row, "--group animal", "form 1 group"),
        (lambda video, row: video % 2, "--group animal --folds 3", "2 groups, but --folds 3"),
    ],
)
def test_groups_that_cannot_be_kept_apart_are_refused(labels, cli, value_of, options, cause):
    with_column("animal", value_of)
    status, _, messages = cli("train", "old", "--labels", labels, *options.split())
    assert status == 2
    assert cause in messages


def test_the_held_out_predictions_score_as_train_says(labels, brief):
    with labels.open("a") as sheet:
        sheet.write("old0,(coded),0,9.6\nold0,(coded),19.2,38.4\n")
    training = actdet.train("old", labels, folds=2, output="mice.safetensors")
    assert training.held_out_predictions == Path("mice.held-out.json")
    scores = actdet.evaluate(training.held_out_predictions, labels)
    assert scores.videos == 6
    assert 0 < scores.average_map == pytest.approx(training.cross_validation.average_map)
    assert scores.frame_map == pytest.approx(training.cross_validation.frame_map)
    first = actdet.read(training.held_out_predictions).videos["old0"]
    assert (first.fingerprint, first.trained_on) == ("old0", False)
    assert not [s for s in first.segments if s.end > 9.61 and s.start < 19.19]


def test_folds_within_one_video_are_joined_into_one_timeline(brief):
    labels = write_labels("labels.csv", labelled_features("one", videos=1))
    training = actdet.train("one", labels, folds=3, model="pdan")
    [video] = actdet.read(training.held_out_predictions).videos.values()
    assert video.steps.edges == pytest.approx(0.64 * np.arange(61))
    assert all(curve.min() > 0 for curve in video.steps.scores.values())


def test_the_command_printed_after_training_on_arrays_works(labels, brief, cli):
    Path("arrays").mkdir()
    for path in Path("old").iterdir():
        np.save(f"arrays/{path.stem}.npy", np.load(path)["rgb"])
    _, output, _ = cli("train", "arrays", "--labels", labels, "--rate", "25", "--stride", "16")
    _, *arguments, placeholder = output.splitlines()[-1].split()
    assert placeholder == "NPY_FILE_OR_FOLDER"
    assert cli(*arguments, "arrays/old0.npy")[0] == 0
    assert actdet.read("preds.json").videos["old0"].duration == pytest.approx(38.4)


def test_the_interval_and_the_counts_are_those_that_eval_gives(brief):
    labels = write_labels("labels.csv", labelled_features("many", videos=8))
    training = actdet.train("many", labels, folds=2, settings={"members": 1})
    scores = actdet.evaluate(training.held_out_predictions, labels)
    # The two draw the videos in another order.
    interval = training.cross_validation.average_map_interval
    assert interval == pytest.approx(scores.average_map_interval, abs=0.02)
    assert interval[0] < scores.average_map < interval[1]
    assert training.scores.average_map_interval is None  # of two videos
    assert [c.segments for c in training.at_threshold.values()] == [16, 16]
    assert training.at_threshold["wave"].hours == pytest.approx(8 * 38.4 / 3600)


def test_each_fold_is_counted_at_its_own_threshold():
    class TwoSegments:
        def predict(self, streams, proposals):
            return Prediction(
                np.array([[0.0, 5], [30, 35]]), np.zeros(2, int), np.array([0.8, 0.5])
            )

    held_out = HeldOutPredictions(["a"])
    for video, threshold in {"all": 0.4, "the true one": 0.6, "none": 0.9}.items():
        held_out.add(TwoSegments(), [labelled_span(video, "a")], threshold=threshold)
    counts = held_out.at_threshold()["a"]
    assert (counts.segments, counts.found, counts.false_alarms) == (3, 2, 1)
    assert (counts.recall, counts.false_alarms_per_hour) == pytest.approx((2 / 3, 24))


def test_scores_from_a_few_segments_are_called_too_little_to_judge(labels, brief, cli):
    _, output, _ = cli("train", "old", "--labels", labels, "--set", "members=1")
    assert "too little to judge" in output


@pytest.mark.parametrize("folds", [[], ["--folds", 2]])
def test_counts_are_printed_only_from_footage_that_did_not_tune_the_threshold(brief, cli, folds):
    labels = write_labels("labels.csv", labelled_features("many", videos=8))
    _, output, _ = cli("train", "many", "--labels", labels, "--set", "members=2", *folds)
    assert ("false alarms an hour" in output) == bool(folds)
    assert "On only 4 new videos" in output
    assert "95% interval" not in output


def test_videos_of_one_name_stay_apart_in_the_held_out_predictions(brief):
    rows = []
    for index, (folder, name) in enumerate([("a", "cam"), ("b", "cam"), ("a", "x"), ("b", "y")]):
        made = labelled_features(f"made{index}", videos=1, seed=index)
        Path(folder).mkdir(exist_ok=True)
        np.save(f"{folder}/{name}.npy", np.load(f"made{index}/made{index}0.npz")["rgb"])
        rows += [(f"{folder}/{name}.npy", *row[1:]) for row in made]
    labels = write_labels("labels.csv", rows)
    training = actdet.train(["a", "b"], labels, folds=2, rate=25, stride=16, model="pdan")
    scores = actdet.evaluate(training.held_out_predictions, labels)
    assert scores.videos == training.cross_validation.videos == 4
    assert scores.frame_map == pytest.approx(training.cross_validation.frame_map)


def as_instants(rows, label="jump"):
    return [(v, x, *[(a + b) / 2] * 2) if x == label else (v, x, a, b) for v, x, a, b in rows]


def test_instants_are_learnt_and_reported_as_instants():
    labels = write_labels("labels.csv", as_instants(labelled_features("old")))
    training = actdet.train("old", labels, point_width=2, settings={"members": 1, "epochs": 80})
    assert training.at_threshold["jump"].recall > 0.5
    new = write_labels("new.csv", as_instants(labelled_features("new", videos=3, seed=1)))
    found = actdet.detect("new", model=training.path)
    assert {(s.label, s.is_instant) for _, s in found.rows()} == {("jump", True), ("wave", False)}
    assert actdet.evaluate(found, new, point_width=2).per_class["jump"].average_ap > 0.8


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_briefly_trained_detector_always_gives_one_of_gapless_labels(model, brief):
    rows = as_instants(labelled_features("old"))
    zones = ("centre", 0, 9), ("wall", 9, 30), ("centre", 30, 38.4)
    rows += [(f"old{index}", *zone) for index in range(6) for zone in zones]
    training = actdet.train("old", write_labels("labels.csv", rows), model=model)
    labelled_features("new", videos=2, seed=1)
    for video in actdet.detect("new", model=training.path).videos.values():
        spans = sorted((s.start, s.end) for s in video.segments if s.label in ("centre", "wall"))
        starts, ends = zip(*spans, strict=True)
        assert [*starts, 38.4] == pytest.approx([0, *ends])


def test_the_windows_of_a_labels_quick_instants_stay_apart():
    rows = ("peck", 5, 5), ("peck", 5.5, 5.5), ("hop", 5.25, 5.25), ("peck", 9, 9), ("peck", 1, 2)
    learnt = [(s.start, s.end) for s in as_learnt([Segment(*row) for row in rows], 1)]
    assert learnt == [(4.875, 5.125), (5.375, 5.625), (4.75, 5.75), (8.5, 9.5), (1, 2)]


@pytest.mark.parametrize("is_killed", [False, True])
def test_networks_side_by_side_give_the_file_of_one_after_another(labels, monkeypatch, is_killed):
    options, ran = {"settings": {"epochs": 2, "members": 2}}, []
    monkeypatch.setattr(jobs, "LEAST_STEPS", 0)
    monkeypatch.setattr(jobs, "MOST_PROCESSES", 1)
    alone = actdet.train("old", labels, output="a.safetensors", **options).path.read_bytes()
    in_a_child = jobs.Jobs._in_a_child

    def recording(self, job):
        ran.append(job.name)
        if is_killed:
            raise ChildDiedError("-9")
        return in_a_child(self, job)

    monkeypatch.setattr(jobs.Jobs, "_in_a_child", recording)
    monkeypatch.setattr(jobs, "MOST_PROCESSES", 2)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        both = actdet.train("old", labels, output="b.safetensors", **options).path.read_bytes()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert (both == alone, "Network 2 of 2, on all footage" in ran) == (True, True)
