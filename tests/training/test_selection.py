"""What `train` chooses to read, and what it does with feature files that lack the actor."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from factories import labelled_features, noise_video, write_labels

import actdet
from actdet import Segment
from actdet.features import file
from actdet.labels import LabelledView
from actdet.scoring.scores import ClassScores, Scores
from actdet.sources import Source
from actdet.timeline import VideoTimeline
from actdet.training.dataset import briefest_s, suited_rows_per_step
from actdet.training.pilots import LearningCurve

ACTOR = "rgb_actor+rgb_position"


def with_actor(folder, informative, videos=6, seed=0):
    """Only the `informative` stream shows the actions. The actor's values are far from zero."""
    rows, rng = labelled_features(folder, videos, seed), np.random.default_rng(seed)
    for path in Path(folder).iterdir():
        features = file.load(path)
        signal, noise = features.rgb, rng.normal(0, 0.3, features.rgb.shape).astype(np.float32)
        rgb, actor = (signal, noise) if informative == "rgb" else (noise, signal)
        streams = {
            "rgb": rgb,
            "rgb_actor": 500 + actor.repeat(4, 0),
            "rgb_position": np.ones((240, 7)),
        }
        file.save(path, replace(features, streams=streams))
    return write_labels(f"{folder}.csv", rows)


@pytest.mark.parametrize(
    ("model", "informative"), [("pyramid", "rgb"), ("pdan", ACTOR), ("tb-ssad", ACTOR)]
)
def test_the_streams_that_score_best_are_chosen(model, informative, caplog):
    caplog.set_level("INFO", "actdet")
    training = actdet.train(
        "old", with_actor("old", informative), model=model, settings={"members": 1}
    )
    assert (training.reads, training.step_s) == ([informative], 0.64)
    assert f"The detector reads {informative} (validation scores" in caplog.text
    labels = with_actor("new", informative, videos=3, seed=1)
    assert actdet.evaluate(actdet.detect("new", model=training.path), labels).map[0] > 0.8


def test_a_papers_config_keeps_the_papers_input():
    settings = {"adapt": False, "epochs": 1, "learning_rate": 1e-3, "batch_size": 2, "width": 8}
    training = actdet.train("old", with_actor("old", ACTOR), model="pdan", settings=settings)
    assert (training.reads, training.step_s, training.states) == (["rgb"], 0.64, [])


@pytest.mark.parametrize(("brief_s", "rows"), [(5, 1), (1.92, 1), (1.5, 2), (0.9, 4), (0.04, 4)])
def test_the_step_suits_the_briefest_label(brief_s, rows):
    segments = [Segment("sleep", 0, 300)] * 9 + [Segment("twitch", 0, brief_s)]
    labels = VideoTimeline([*segments, Segment("sleep", 0, 0.1), Segment("peck", 9, 9)])
    briefest = briefest_s([LabelledView(Source("v"), None, labels)], point_width=2)
    assert suited_rows_per_step(briefest, 0.64, 4) == rows
    assert suited_rows_per_step(briefest, 0.64, 1) == 1


@pytest.fixture
def old_files(brief, extracted):
    """Feature files as release 0.3.0 wrote them, their videos, and the options of `train`."""
    videos = [noise_video(f"in/{name}.mp4", 40, seed) for seed, name in enumerate("ab")]
    for path in actdet.extract(videos).values():
        features = file.load(path)
        file.save(path, replace(features, streams={"rgb": features.rgb}))
    extracted.clear()
    labels = write_labels("l.csv", [("a", "wave", 0, 0.7), ("b", "wave", 0.6, 1.2)])
    return {"labels": labels, "settings": {"mirror": False, "members": 1}}


def test_an_old_file_serves_all_that_needs_no_new_stream(old_files, extracted):
    actdet.extract("in")
    actdet.detect("in")
    training = actdet.train("in", old_files["labels"], settings={"reads": "rgb", "mirror": False})
    actdet.detect("features", model=training.path)
    assert not extracted


@pytest.mark.parametrize("inputs", ["in", "features"])
def test_training_extracts_an_old_file_again_and_only_once(old_files, extracted, inputs):
    before = file.load(Path("features/a.npz")).rgb
    for _ in range(2):
        assert actdet.train(inputs, **old_files).step_s == 0.16
    assert sorted(Path(name).name for name in extracted) == ["a.mp4", "b.mp4"]
    assert np.array_equal(file.load(Path("features/a.npz")).rgb, before)


def test_without_its_video_an_old_file_trains_as_it_is(old_files, caplog):
    Path("in/b.mp4").unlink()
    assert actdet.train("features", **old_files).reads == ["rgb"]
    assert "The features of b lack the streams rgb_actor" in caplog.text


def test_without_its_weights_an_old_file_trains_as_it_is(old_files, monkeypatch):
    monkeypatch.setattr("actdet.weights.identity", lambda source: "other weights")
    assert actdet.train("features", **old_files).reads == ["rgb"]


def test_a_detector_of_the_actor_needs_an_old_files_video(old_files, cli, extracted):
    settings = old_files["settings"] | {"reads": ACTOR}
    actdet.train("in/a.mp4", old_files["labels"], settings=settings)
    Path("in/b.mp4").rename("gone.mp4")
    status, _, messages = cli("detect", "features/b.npz", "--model", "detector.safetensors")
    assert (status, "Name the video instead" in messages) == (1, True)
    Path("gone.mp4").rename("in/b.mp4")
    assert cli("detect", "features/b.npz", "--model", "detector.safetensors")[0] == 0


def scores(**by_label):
    per_class = {label: ClassScores(n, [], ap, None) for label, (n, ap) in by_label.items()}
    mean = np.mean([ap for _, ap in by_label.values()])
    return Scores("default", [], [], mean, None, per_class, 9)


def test_the_learning_curve_names_the_labels_that_need_more():
    fewer = scores(walk=(60, 0.8), sit=(20, 0.3), stand=(30, 0.5), fall=(4, 0.0))
    more = scores(walk=(60, 0.81), sit=(20, 0.6), stand=(30, 0.6), fall=(4, 0.1))
    curve = LearningCurve.of(fewer, more, more)
    assert (curve.is_rising, curve.still_improving, curve.too_rare) == (
        True,
        ["sit", "stand"],
        ["fall"],
    )
    assert not LearningCurve.of(more, more, more).is_rising


def test_train_says_that_an_easy_task_needs_no_more_labels(cli):
    labels = write_labels("l.csv", labelled_features("easy", videos=12))
    _, output, _ = cli("train", "easy", "--labels", labels, "--set", "members=2")
    text = " ".join(output.split())
    assert "More labels would probably add little" in text
    assert "only one is reported at a time: jump, wave." in text
