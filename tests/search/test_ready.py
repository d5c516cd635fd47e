"""The ready detectors, on made-up evidence and on real video."""

import csv
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from factories import noise_video
from simulation import train_ready

import actdet
from actdet.detectors import file
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Schedule
from actdet.detectors.pdan.network import Pdan
from actdet.search import READY
from actdet.search.detector import detect_in_tracks
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks, log_odds
from actdet.support.files import shipped
from actdet.timeline import STEP_S, UNKNOWN, spans_of

each_model = pytest.mark.parametrize("model", READY)


@pytest.fixture(scope="session")
def features_folder(tmp_path_factory):
    """Shared, so that real video is extracted once."""
    return tmp_path_factory.mktemp("features")


BACKGROUND, LOOKALIKE, DROPOUT, ACTION = -13, -7, -8, 3  # log-odds


class Case(NamedTuple):
    tracks: Tracks
    actions: list  # spans, in steps
    tolerance: float  # for each boundary, in steps


def case(steps, actions, tolerance, background=BACKGROUND):
    """Evidence for one label, beside a second label that never occurs.

    A scene that looks a little like the action follows each action. In the middle of all but the
    shortest, the evidence drops out for a step, to a level under that scene's. So a threshold
    either splits the action or joins it to the scene.
    """
    rng, scenes = np.random.default_rng(0), np.zeros(steps, int)
    for start, end in actions:
        scenes[start:end], scenes[end : end + 10] = 1, 2
    evidence = rng.normal(BACKGROUND, 1.5, (steps, 2))
    evidence[:, 0] += np.array([background, ACTION, LOOKALIKE])[scenes] - BACKGROUND
    features = rng.normal(0, 2, (3, 16))[scenes] + rng.normal(0, 0.7, (steps, 16))
    pooled, episodes = pool_within_episodes(features, evidence)
    pooled[[(start + end) // 2 for start, end in actions if end - start >= 10], 0] = DROPOUT
    return Case(Tracks(pooled, episodes), actions, tolerance)


SCENARIOS = {
    "short and long actions": [case(600, [(200, 200 + n)], 1 + n / 10) for n in (4, 15, 60, 250)],
    "actions and lookalikes fill the video": [
        *(case(n, [(0, n)], n / 10) for n in (5, 12, 100)),
        case(30, [(0, 20)], 2),
        case(100, [], 0, background=LOOKALIKE),
    ],
    "a long video": [case(5000, [(0, 12), (700, 730), (2500, 2510), (4980, 5000)], 1.5)],
    "one action": [case(60, [(20, 35)], 1.5)],
}


def detect(detector, tracks):
    edges = STEP_S * np.arange(len(tracks.log_odds) + 1)
    return detect_in_tracks(detector.ensemble.first, tracks, edges, ["a", "b"], detector.threshold)


def spans_by_network(detector, tracks):
    return spans_of(detect(detector, tracks).segments) / STEP_S


def spans_by_threshold(threshold, tracks):
    above = np.pad(tracks.log_odds[:, 0] > threshold, 1)
    return np.flatnonzero(np.diff(above)).reshape(-1, 2)


def mistakes(find_spans, scenario):
    """Yields (found, true) for each case in which not exactly the actions are found."""
    for tracks, actions, tolerance in SCENARIOS[scenario]:
        found, true = np.array(sorted(find_spans(tracks).tolist())), np.array(actions)
        if found.shape != true.shape or (np.abs(found - true) > tolerance).any():
            yield found, true


def untrained(detector):
    torch.manual_seed(0)
    settings = detector.ensemble.settings
    network = settings.network_class()(**settings.model_dump()).eval()
    return replace(detector, ensemble=Ensemble({"rgb": [network]}))


@each_model
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_ready_detector_finds_just_the_actions_and_an_untrained_one_does_not(model, scenario):
    detector = file.load(shipped(f"{model}.safetensors"))
    assert list(mistakes(partial(spans_by_network, detector), scenario)) == []
    assert any(mistakes(partial(spans_by_network, untrained(detector)), scenario))


def test_simulated_evidence_teaches_a_new_detector():
    torch.manual_seed(0)
    schedule = Schedule(epochs=4, learning_rate=1e-2, batch_size=16, crop=64, decay="cosine")
    detector = train_ready(Pdan(inputs=3, classes=1, width=16, dropout=0), 40, schedule, 0.28)
    assert list(mistakes(partial(spans_by_network, detector), "one action")) == []
    assert any(mistakes(partial(spans_by_network, untrained(detector)), "one action"))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_plain_threshold_passes_those_tests(scenario):
    for threshold in np.arange(BACKGROUND - 5, ACTION + 5, 0.1):
        assert any(mistakes(partial(spans_by_threshold, threshold), scenario)), threshold


@each_model
def test_pdan_gives_step_scores_and_tb_ssad_gives_intervals(model):
    path = shipped(f"{model}.safetensors")
    assert path.stat().st_size < 2_000_000
    timeline = detect(file.load(path), SCENARIOS["one action"][0].tracks)
    [found] = timeline.segments
    assert found.label == "a"
    assert (found.start_interval is not None) == (model == "tb-ssad")
    assert (timeline.steps and list(timeline.steps.scores)) == (["a"] if model == "pdan" else None)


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


@each_model
def test_clips_are_named(model, data, real_weights, features_folder):
    with (data / "clips/classes.csv").open() as sheet:
        classes = {Path(row["video"]).stem: row["label"] for row in csv.DictReader(sheet)}
    paths = actdet.extract(data / "clips", features_folder)
    ranked = actdet.detect(paths.values(), model=model, threshold=0).rows()
    best = {name: s.label for name, s in reversed(ranked) if s.label != UNKNOWN}
    assert sum(label == classes[name] for name, label in best.items()) >= 5


@pytest.mark.parametrize(("model", "least"), [("pdan", 0.88), ("tb-ssad", 0.86)])
def test_reels(model, least, data, real_weights, features_folder):
    """The bounds lie about 2 points under the documented figures, which vary with the CPU."""
    paths, labels = (
        actdet.extract(data / "reels", features_folder).values(),
        data / "reels/labels.csv",
    )
    ranked = actdet.detect(paths, model=model, threshold=0, only=[*actdet.read(labels).labels])
    assert actdet.evaluate(ranked, labels).average_map >= least
    shown = actdet.detect(paths, model=model)
    names = [(name, s) for name, s in shown.rows() if s.label != UNKNOWN]
    cuts = actdet.read(labels).videos
    right = [
        any(
            c.label == s.label and c.start < (s.start + s.end) / 2 < c.end
            for c in cuts[name].segments
        )
        for name, s in names
    ]
    assert np.mean(right) >= 0.75
    assert sum(right) >= 0.32 * 80
