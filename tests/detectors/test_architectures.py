"""What every architecture must do."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from factories import ROOT, recipe_of

import actdet
from actdet.detectors import ARCHITECTURES, file
from actdet.detectors.detector import to_timeline
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.example import TrainingExample
from actdet.detectors.network import Schedule
from actdet.detectors.prediction import Prediction
from actdet.detectors.stored import StoredNetwork
from actdet.detectors.uncertainty import Calibration
from actdet.errors import InputError


def proposals(steps):
    spans = steps * np.array([[0, 1], [0, 0.9], [0.1, 0.3], [0.5, 0.6]])
    return Prediction(spans, np.zeros(4, int), np.ones(4))


def example(steps, *spans):
    spans, classes = np.reshape(spans, (-1, 2)).astype(float), np.zeros(len(spans), int)
    return TrainingExample(
        torch.rand(steps, 8), spans, classes, proposals(steps), torch.rand(steps, 8)
    )


@pytest.fixture(params=ARCHITECTURES)
def untrained(request):
    torch.manual_seed(0)
    architecture, examples = (
        ARCHITECTURES[request.param].network_class(),
        [example(90, (3, 9), (20, 80))],
    )
    values = architecture.suited_to(examples)
    schedule = Schedule(**{k: values.pop(k) for k in Schedule.model_fields if k in values})
    network = architecture(inputs=8, classes=3, **values)
    network.prepare(examples)
    return network, schedule


@pytest.mark.parametrize("steps", [1, 2, 33, 700])
@torch.no_grad()
def test_videos_of_any_length(untrained, steps):
    network = untrained[0].eval()
    features = torch.rand(2, steps, 8).numpy()
    first, second = network.predict(features, proposals(steps))
    assert len(first.spans) == len(first.classes) == len(first.scores)
    assert ((first.spans >= 0) & (first.spans <= steps + 1e-6)).all()
    assert (first.spans[:, 0] < first.spans[:, 1]).all()
    assert ((first.scores > 0) & (first.scores <= 1)).all()
    assert (first.step_scores is not None) == network.settings.dense
    [alone] = network.predict(features[1:], proposals(steps))
    assert second.scores.max() == pytest.approx(alone.scores.max(), 1e-3)


@pytest.mark.parametrize("steps", [1, 40])
def test_a_batch_without_actions_still_teaches(untrained, steps):
    network, schedule = untrained
    [loss] = network.losses([example(steps)], schedule, np.random.default_rng(0))
    loss.backward()
    gradients = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
    assert 0 < loss.item() < 100
    assert gradients.isfinite().all()
    assert gradients.any()


def test_a_network_fused_with_itself_finds_what_it_finds_alone(untrained):
    network, rows = untrained[0].eval(), torch.rand(50, 8).numpy()
    alone = Ensemble({"rgb": [network]}).predict({"rgb": rows}, proposals(50))
    twice = Ensemble({"rgb": [network], "flow": [network, network]})
    fused = twice.predict({"rgb": rows, "flow": rows}, proposals(50))
    assert fused.scores.max() == pytest.approx(alone.scores.max(), 1e-3)


def test_a_detector_file_holds_all_of_the_detector(untrained):
    path, streams = Path("d.safetensors"), {"rgb": torch.rand(50, 8).numpy()}
    ensemble, labels = Ensemble({"rgb": [untrained[0].eval()]}), ["a", "b", "歩"]
    saved = file.DetectorFile(ensemble, 0.25, labels, recipe_of("w"), ["f"], Calibration(2, 0.5))
    file.save(path, saved)
    loaded = file.load(path)
    assert loaded.to_bytes() == saved.to_bytes()
    assert (loaded.labels, loaded.recipe, loaded.threshold) == (labels, recipe_of("w"), 0.25)
    before, after = (d.ensemble.predict(streams, proposals(50)) for d in (saved, loaded))
    np.testing.assert_allclose(after.spans, before.spans, atol=1e-3)


@pytest.mark.parametrize("steps", [1, 37, 300])
def test_the_passes_in_numpy_give_what_they_give_in_pytorch(untrained, steps, monkeypatch):
    network, rng = untrained[0].eval(), np.random.default_rng(0)
    stored = StoredNetwork(network.settings, network.arrays(), "cpu")
    run, compared = stored.run, set()

    def run_both(name, inputs, *others):
        found, expected = run(name, inputs, *others), network.run(name, inputs, *others)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5, strict=True)
        compared.add(name)
        return found

    monkeypatch.setattr(stored, "run", run_both)
    stored.predict(rng.standard_normal((2, steps, 8), np.float32), proposals(steps))
    assert compared >= {"outputs", *network.settings.passes}
    assert ("_in_pytorch" in vars(stored)) == (not network.settings.passes)


def test_a_long_video_in_chunks_gives_what_one_pass_gives(untrained, monkeypatch):
    network, features = untrained[0].eval(), torch.rand(1, 4500, 8).numpy()
    found = []
    for steps_at_once in (10_000, 1):
        monkeypatch.setattr("actdet.detectors.architecture.STEPS_AT_ONCE", steps_at_once)
        settings = network.settings.model_copy(
            update={"levels": 4} if network.settings.dense else {}
        )
        network.settings = settings
        found += network.predict(features[:, : 4500 if settings.dense else 200], proposals(200))
    np.testing.assert_allclose(*(np.sort(x.scores)[-200:] for x in found), rtol=1e-3)
    np.testing.assert_allclose(*(x.spans[x.scores.argmax()] for x in found), atol=1e-2)


def test_weights_that_do_not_fit_their_settings_are_refused(untrained):
    network = untrained[0]
    with pytest.raises(ValueError, match="do not fit"):
        StoredNetwork(network.settings.model_copy(update={"classes": 4}), network.arrays(), "cpu")


@pytest.mark.parametrize("model", ["pdan-1", "tb-ssad-1", "pyramid-2", "tb-ssad-2"])
def test_stored_files_give_the_timeline_that_they_gave(model):
    stored = ROOT / "tests/stored"
    detector = stored / f"{model}.safetensors"
    expected = actdet.read(stored / f"{model}.json")
    threshold = expected.made_by.threshold
    found = actdet.detect(stored / "features-1.npz", model=detector, threshold=threshold)
    assert found.rows()
    for (_, ours), (_, theirs) in zip(found.rows(), expected.rows(), strict=True):
        assert ours.label == theirs.label
        numbers = [(s.start, s.end, s.score, *(s.end_interval or ())) for s in (ours, theirs)]
        assert numbers[0] == pytest.approx(numbers[1], abs=2e-3)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [(None, "not an actdet detector"), ({"actdet": json.dumps({"format_version": 5})}, "newer")],
)
def test_other_files_are_refused(metadata, cause):
    safetensors.torch.save_file({"x": torch.zeros(1)}, "d.safetensors", metadata)
    with pytest.raises(InputError, match=cause):
        file.load(Path("d.safetensors"))


def test_steps_become_seconds_with_intervals():
    spans, deviations = np.array([[0, 1], [1, 3]]), np.array([[1, 1], [1, 0.5]])
    prediction = Prediction(spans, np.array([0, 1]), np.array([0.2, 0.7]), deviations)
    [found] = to_timeline(prediction, np.array([0, 2, 4, 6, 7]), ["a", "b"], 0.5).segments
    assert (found.label, found.start, found.end, found.score) == ("b", 2, 6, 0.7)
    assert found.start_interval == (0, 5.29)
    assert found.end_interval == pytest.approx((4.355, 6.8225), abs=1e-3)


def test_windows_with_one_middle_are_one_instant():
    spans, scores = np.array([[2, 4], [0, 6.2], [3, 5], [2, 4]]), np.array([0.9, 0.8, 0.7, 0.6])
    prediction = Prediction(spans, np.array([0, 0, 0, 1]), scores)
    found = to_timeline(prediction, np.arange(9.0), ["a", "b"], 0.5, instants=["a"]).segments
    assert [(s.label, s.start, s.end) for s in found] == [("a", 3, 3), ("a", 4, 4), ("b", 2, 4)]
