"""What is particular to Tb-SSAD's family."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from actdet.detectors.ensemble import Ensemble
from actdet.detectors.example import TrainingExample
from actdet.detectors.ssad import SsadArchitecture, anchors, sliding_windows
from actdet.detectors.ssad.network import TbSsad, training_windows
from actdet.detectors.ssad.sliding_windows import resample


def small(**settings):
    torch.manual_seed(0)
    return TbSsad(inputs=8, classes=2, width=16, **settings).eval().requires_grad_(False)


def test_tb_ssad_has_the_papers_size():
    with torch.device("meta"):
        network = TbSsad(inputs=1024, classes=20)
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
    iou, classes, targets = anchors.assign_targets(predicted, (spans, np.arange(4)), forced=True)
    assert set(classes) == {0, 1, 2, 3}
    assert (classes[iou > 0.5] > 0).all()
    assert targets[classes == 3].tolist() == [[0.7, 0.712]]
    assert set(anchors.assign_targets(predicted, (spans, np.arange(4)), forced=False)[1]) == {0, 1}


def test_de_ssad_has_the_size_of_its_base():
    with torch.device("meta"):
        network = TbSsad(inputs=1024, classes=20, framework="de-ssad", apff=False)
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 1) == 90.8


def test_de_ssad_averages_its_main_branch_with_the_other_two():
    network, windows = small(framework="de-ssad", apff=False), torch.randn(2, 8, 128)
    (main, both), _ = network(windows)
    _, *base = network.trunk(windows)
    torch.testing.assert_close(both.logits, (main.logits + network.classification(base)) / 2)
    torch.testing.assert_close(both.overlap, network.proposal(base)[..., 0])


def test_the_papers_windows():
    settings = SsadArchitecture(inputs=8, classes=1)
    assert [at for at, _ in sliding_windows.window_grid(300, 2, [128], False)] == [0, 64, 128, 172]
    assert list(sliding_windows.window_grid(50, 2, [128], False)) == [(0, 128)]
    example = TrainingExample(torch.zeros(300, 8), np.array([[150.0, 170.0]]), np.array([0]))
    drawn = training_windows([example], settings, 1, np.random.default_rng(0))
    assert [at for _, at, _ in drawn] == [64, 96, 128]


def test_each_part_of_the_uncertainty_method_can_be_switched_off():
    features = torch.randn(1, 128, 8).numpy()
    [full], [unvoted], [unweighted], [plain] = (
        small(**settings).predict(features)
        for settings in ({}, {"voting": False}, {"reliability": False}, {"kl_loss": False})
    )
    assert (full.scores == unvoted.scores).all()
    assert (full.spans != unvoted.spans).any()
    assert full.scores.max() < unweighted.scores.max()
    assert full.deviations is not None
    assert plain.deviations is None


def test_flow_weighs_twice_as_much_as_rgb():
    def sure_of(overlap):
        network = small(reliability=False)
        for head in (*network.classification.heads, *network.proposal.heads):
            head.weight.zero_()
        for head in network.proposal.heads:
            head.bias.view(5, 5)[:, 0] = overlap
        return network

    ensemble = Ensemble({"rgb": [sure_of(0.3)], "flow": [sure_of(0.9)]})
    found = ensemble.predict(dict.fromkeys(("rgb", "flow"), np.zeros((128, 8), np.float32)))
    assert len(found.scores)
    assert found.scores == pytest.approx(0.7 / 3)  # each of three classes is as likely


@pytest.mark.parametrize("length", [32, 100, 128, 129, 300, 1024])
@pytest.mark.parametrize("start", [-20, 0, 70])
def test_a_window_is_pooled_or_interpolated_with_zeros_outside(start, length):
    features = torch.randn(2, 150, 3, generator=torch.Generator().manual_seed(0))
    window = F.pad(features.mT, (20, 1024))[..., start + 20 :][..., :length]
    pooled, stretched = (
        F.adaptive_avg_pool1d(window, 128),
        F.interpolate(window, 128, mode="linear"),
    )
    expected = pooled if length > 128 else stretched
    torch.testing.assert_close(resample(features, start, length), expected)
    np.testing.assert_allclose(resample(features.numpy(), start, length), expected, atol=1e-5)
