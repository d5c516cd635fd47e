"""What every architecture must do, and what is particular to Tb-SSAD."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from actdet.detectors import ARCHITECTURES, anchors, file
from actdet.detectors.detector import to_timeline
from actdet.detectors.network import Example, Prediction
from actdet.detectors.ssad import TbSsad
from actdet.errors import InputError
from actdet.features.recipe import Recipe


def example(steps, *spans):
    classes = np.zeros(len(spans), int)
    return Example(torch.rand(steps, 8), np.reshape(spans, (-1, 2)).astype(float), classes)


@pytest.fixture(params=ARCHITECTURES)
def untrained(request):
    torch.manual_seed(0)
    return ARCHITECTURES[request.param].for_examples([example(90, (3, 9), (20, 80))], classes=3)


@pytest.mark.parametrize("steps", [1, 2, 33, 700])
@torch.no_grad()
def test_videos_of_any_length(untrained, steps):
    network = untrained[0].eval()
    features = torch.rand(2, steps, 8)
    first, second = network.predict(features)
    assert len(first.spans) == len(first.classes) == len(first.scores)
    assert ((first.spans >= 0) & (first.spans <= steps + 1e-6)).all()
    assert (first.spans[:, 0] < first.spans[:, 1]).all()
    assert ((first.scores > 0) & (first.scores <= 1)).all()
    assert (first.step_scores is not None) == network.dense
    assert second.scores.max() == pytest.approx(network.predict(features[1:])[0].scores.max(), 1e-3)


@pytest.mark.parametrize("steps", [1, 40])
def test_a_batch_without_actions_still_teaches(untrained, steps):
    network, schedule = untrained
    [loss] = network.losses([example(steps)], schedule, np.random.default_rng(0))
    loss.backward()
    gradients = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
    assert 0 < loss.item() < 100
    assert gradients.isfinite().all()
    assert gradients.any()


@torch.no_grad()
def test_a_detector_file_holds_all_of_the_detector(untrained):
    path, features = Path("d.safetensors"), torch.rand(1, 50, 8)
    saved = file.DetectorFile(untrained[0].eval(), 0.25, ["a", "b", "歩"], Recipe("w"), ["f"])
    file.save(path, saved)
    loaded = file.load(path)
    assert loaded.to_bytes() == saved.to_bytes()
    assert (loaded.labels, loaded.recipe, loaded.threshold) == (saved.labels, Recipe("w"), 0.25)
    before, after = (detector.network.predict(features)[0] for detector in (saved, loaded))
    np.testing.assert_allclose(after.spans, before.spans, atol=1e-3)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [(None, "not an actdet detector"), ({"actdet": json.dumps({"format_version": 2})}, "newer")],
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


def test_tb_ssad_has_the_papers_size():
    with torch.device("meta"):
        network = TbSsad(1024, 20)
    parts = network.trunk, network.classification.pyramid, network.proposal.pyramid
    millions = [round(sum(p.numel() for p in part.parameters()) / 1e6, 1) for part in parts]
    assert millions == [14.9, 36.7, 36.7]


def test_equation_4():
    offsets = torch.zeros(140, 2)
    offsets[0] = torch.tensor([10, 10 * np.log(2)])
    spans = anchors.decode(offsets)
    # The first anchor has its centre at 1/32 and is 1/32 wide. It moves by its width, and doubles.
    assert spans[0].tolist() == pytest.approx([1 / 32, 3 / 32])
    assert spans[-1].tolist() == pytest.approx([7 / 8 - 1 / 4, 7 / 8 + 1 / 4])


def test_every_action_inside_a_window_gets_an_anchor():
    predicted = anchors.decode(torch.zeros(140, 2)).numpy()
    spans = np.array([[0.25, 0.5], [0.25, 0.5], [0.7, 0.712], [0.9, 1.2]])
    iou, classes, targets = anchors.match(predicted, (spans, np.arange(4)))
    assert set(classes) == {0, 1, 2, 3}
    assert (classes[iou > 0.5] > 0).all()
    assert targets[classes == 3].tolist() == [[0.7, 0.712]]
