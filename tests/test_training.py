import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from making import labelled_features, noise_video, write_features, write_labels

import actdet
from actdet import Segment, VideoTimeline
from actdet.detectors import ARCHITECTURES
from actdet.detectors import file as detector_file
from actdet.features import file
from actdet.features.recipe import Recipe
from actdet.training import supervised
from actdet.training.footage import Stretch, coded_stretches, split
from actdet.training.tuning import best_threshold


@pytest.fixture
def brief(monkeypatch):
    """Two epochs, for tests that are not about how well a detector learns."""
    fit = supervised.fit

    def fit_briefly(network, examples, judge, schedule, rng):
        return fit(network, examples, judge, replace(schedule, epochs=2), rng)

    monkeypatch.setattr(supervised, "fit", fit_briefly)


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
    assert (found.made_by["kind"], found.made_by["threshold"]) == ("trained", training.threshold)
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
    assert all(parameter.isfinite().all() for parameter in stored.network.parameters())
    for report in ("without labels: uncoded", "not learnt: sleep", "old0: left out 1 labelled"):
        assert report in messages
    assert "mAP" in output
    command = shlex.split(output.splitlines()[-1].replace("VIDEO", "old/old0.npz"))
    assert cli(*command[1:])[0] == 0


def test_training_from_video_extracts_only_what_is_labelled(brief):
    noise_video("videos/a.mp4", 40)
    noise_video("videos/b.mp4", seed=1)
    training = actdet.train("videos", write_labels("l.csv", [("a.mp4", "wave", 0, 0.7)]))
    assert [path.name for path in Path("features").iterdir()] == ["a.npz"]
    assert list(actdet.detect("videos", model=training.path).videos) == ["a", "b"]


def test_features_of_another_recipe_are_refused(labels, brief, cli):
    actdet.train("old", labels)
    write_features("x.npz", np.ones((9, 16)), Recipe("test", view="centre", stride=8))
    status, output, messages = cli("detect", "x.npz", "--model", "detector.safetensors")
    assert (status, output) == (1, "")
    assert "view centre, not whole; stride 8, not 16" in messages
    assert not Path("preds.json").exists()
    status, _, messages = cli("detect", noise_video("v.mp4"), "--model", "detector.safetensors")
    assert status == 1
    assert "needs i3d weights test" in messages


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
    first, second = (s.example(["a", "b"]) for s in coded_stretches("v", features, labels))
    assert (len(first.features), len(second.features)) == (10, 30)
    np.testing.assert_allclose(first.spans, [[5, 10]])
    np.testing.assert_allclose(second.spans, [[0, 5], [0, 1]])


def stretch(video, *labels):
    segments = [Segment(label, 10 * i, 10 * i + 5) for i, label in enumerate(labels)]
    return Stretch(video, np.zeros((50, 2)), np.arange(51.0), segments)


@pytest.mark.parametrize("seed", range(5))
def test_a_labels_only_video_is_never_kept_aside(seed):
    footage = [stretch(name, "common", name) for name in "abcd"] + [stretch("e", "common")]
    training, aside = split(footage, np.random.default_rng(seed))
    assert ([s.video for s in training], [s.video for s in aside]) == (list("abcd"), ["e"])


def test_a_nearly_empty_video_is_not_all_that_is_kept_aside():
    footage = [stretch(name, name, *"xxxx") for name in "abcd"] + [stretch("e", "x")]
    _, aside = split(footage, np.random.default_rng(0))
    assert sum(len(part.segments) for part in aside) == 4


def test_of_one_video_the_end_is_kept_aside():
    [training], [aside] = split([stretch("v", *"ababa")], np.random.default_rng(0))
    assert (training.edges[-1], aside.edges[0], aside.segments) == (40, 40, [Segment("a", 40, 45)])
    assert split([stretch("v", *"aaaab")], np.random.default_rng(0))[1] == []


def test_the_threshold_parts_true_from_false():
    truth = [Segment("a", 0, 1), Segment("b", 2, 3)]
    found = [replace(truth[0], score=0.9), replace(truth[1], score=0.6), Segment("a", 7, 8, 0.4)]
    assert best_threshold({"v": VideoTimeline(found)}, {"v": VideoTimeline(truth)}) == 0.5


@pytest.mark.gpu
@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_detector_from_the_gpu_runs_on_the_cpu(model, labels):
    training = actdet.train("old", labels, model=model)
    found = actdet.detect("old", model=training.path, device="cpu")
    assert actdet.evaluate(found, labels, protocol="activitynet").map[0] > 0.8
