import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import noise_video
from simulation import train_ready

import actdet
from actdet.detectors import file
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Schedule
from actdet.detectors.pdan import Pdan
from actdet.search import READY
from actdet.search.detector import read_tracks
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks, log_odds
from actdet.support.files import shipped
from actdet.timeline import STEP_S

each_model = pytest.mark.parametrize("model", READY)


@pytest.fixture(scope="session")
def features_folder(tmp_path_factory):
    """Shared, so that real video is extracted once."""
    return tmp_path_factory.mktemp("features")


def read(detector, tracks):
    edges = STEP_S * np.arange(len(tracks) + 1)
    labels = ["a", "b"][: tracks.shape[1]]
    # The features change where the first label's evidence does, as at a cut.
    looks = np.random.default_rng(1).normal(size=(len(tracks), 16)) + 4 * (tracks[:, :1] > -6) - 2
    given = Tracks(*pool_within_episodes(looks, tracks))
    return read_tracks(detector.ensemble.first, given, edges, labels, detector.threshold)


@each_model
@pytest.mark.parametrize("length", [4, 15, 60, 250])
def test_a_ready_detector_finds_short_and_long_actions_and_nothing_else(model, length):
    path = shipped(f"{model}.safetensors")
    assert path.stat().st_size < 2_000_000
    tracks = np.random.default_rng(0).normal(-13, 1.5, (600, 2))
    tracks[200 : 200 + length, 0] += 16
    timeline = read(file.load(path), tracks)
    [found] = timeline.segments
    assert found.label == "a"
    expected = [200, 200 + length]
    assert [found.start / STEP_S, found.end / STEP_S] == pytest.approx(
        expected, abs=1 + length / 10
    )
    assert (found.start_interval is not None) == (model == "tb-ssad")
    assert (timeline.steps and list(timeline.steps.scores)) == (["a"] if model == "pdan" else None)


@each_model
@pytest.mark.parametrize("steps", [5, 12, 100])
def test_an_action_may_fill_the_video(model, steps):
    tracks = np.random.default_rng(0).normal(2, 1, (steps, 1))
    [found] = read(file.load(shipped(f"{model}.safetensors")), tracks).segments
    assert found.end - found.start > 0.8 * steps * STEP_S


@each_model
def test_a_long_video_is_read_only_near_its_evidence(model):
    tracks = np.random.default_rng(0).normal(-13, 1.5, (5000, 1))
    expected = [(0, 12), (700, 730), (2500, 2510), (4980, 5000)]
    for start, end in expected:
        tracks[start:end] += 16
    found = read(file.load(shipped(f"{model}.safetensors")), tracks).segments
    spans = sorted((s.start / STEP_S, s.end / STEP_S) for s in found)
    np.testing.assert_allclose(spans, expected, atol=1.5)


def test_simulated_evidence_teaches_a_new_detector():
    torch.manual_seed(0)
    schedule = Schedule(epochs=4, learning_rate=1e-2, batch_size=16, crop=64, decay="cosine")
    detector = train_ready(Pdan(inputs=3, classes=1, width=8, dropout=0), 40, schedule, 0.28)
    tracks = np.full((60, 1), -13.0)
    tracks[20:35] = 2
    [found] = read(detector, tracks).segments
    assert [found.start / STEP_S, found.end / STEP_S] == pytest.approx([20, 35], abs=1.5)


def test_a_stored_ready_detector_that_reads_one_channel_still_runs():
    network = Pdan(inputs=1, classes=1, width=8).eval()
    file.save(Path("old.safetensors"), file.DetectorFile(Ensemble({"rgb": [network]}), 0.5))
    assert actdet.detect(noise_video("v.mp4", 32), model="old.safetensors", threshold=0).rows()


def test_log_odds_survive_extreme_logits():
    odds = log_odds(np.array([[0, 0, np.log(6)], [900, 0, -900]], np.float32))
    assert odds[0] == pytest.approx(np.log([1 / 7, 1 / 7, 3]), abs=1e-5)
    assert np.isfinite(odds).all()


def test_features_of_a_finer_stride_are_read_at_the_usual_pace():
    video = noise_video("v.mp4", 40)
    actdet.extract(video, stride=8, view="centre")
    assert actdet.detect().videos["v"].steps.edges.tolist() == [0, 0.64, 1.28, 1.6]


@pytest.mark.parametrize(("model", "threshold"), [("pdan", None), ("tb-ssad", None)])
def test_clips_are_named(model, threshold, data, real_weights, features_folder):
    with (data / "clips/classes.csv").open() as sheet:
        classes = {Path(row["video"]).stem: row["label"] for row in csv.DictReader(sheet)}
    paths = actdet.extract(data / "clips", features_folder)
    found = actdet.detect(paths.values(), model=model, threshold=threshold).videos
    assert (
        sum([s.label for s in found[name].segments[:1]] == [classes[name]] for name in found) >= 5
    )


@pytest.mark.parametrize(("model", "least"), [("pdan", 0.88), ("tb-ssad", 0.86)])
def test_reels(model, least, data, real_weights, features_folder):
    """The bounds lie about 2 points under the documented figures, which vary with the CPU."""
    paths, labels = (
        actdet.extract(data / "reels", features_folder).values(),
        data / "reels/labels.csv",
    )
    assert (
        actdet.evaluate(actdet.detect(paths, model=model, threshold=0), labels).average_map >= least
    )
    shown = actdet.detect(paths, model=model)
    assert actdet.evaluate(shown, labels).at_threshold.recall[2] >= 0.52
    assert len(shown.rows()) <= 2 * 80
