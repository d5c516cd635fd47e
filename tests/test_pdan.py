import numpy as np
import pytest
import torch

from actdet.detectors import pdan
from actdet.detectors.dense import cut_segments, step_targets
from actdet.detectors.pdan import Pdan


@pytest.mark.parametrize(("classes", "count"), [(157, 5_858_461), (65, 5_811_265), (51, 5_804_083)])
def test_the_published_sizes(classes, count):
    assert sum(p.numel() for p in Pdan(1024, classes).parameters()) == count


@torch.no_grad()
def test_agreement_with_the_authors_code(data):
    state = torch.load(data / "golden/pdan_small.pt")
    golden = np.load(data / "golden/pdan_small.npz")
    network = Pdan(64, 7, width=32).eval()
    network.load_state_dict({key.removeprefix("module.stage1."): state[key] for key in state})
    logits = network(torch.from_numpy(golden["features"]).T[None])[0].T
    assert np.abs(logits.numpy() - golden["logits"]).max() < 1e-5


@torch.no_grad()
def test_a_padded_batch_gives_what_single_videos_give():
    torch.manual_seed(0)
    network, lengths = Pdan(8, 3, width=16).eval(), [70, 33, 1]
    features = torch.randn(3, 8, 70)
    real = (torch.arange(70) < torch.tensor(lengths)[:, None, None]).float()
    batched = network(features, real)
    for index, length in enumerate(lengths):
        alone = network(features[[index], :, :length])
        torch.testing.assert_close(batched[[index], :, :length], alone)


@torch.no_grad()
def test_a_long_video_in_chunks_gives_what_one_pass_gives(monkeypatch):
    torch.manual_seed(0)
    network, features = Pdan(8, 3, width=16).eval(), torch.randn(1, 1300, 8)
    monkeypatch.setattr(pdan, "STEPS_AT_ONCE", 500)
    [prediction] = network.predict(features)
    expected = network(features.mT)[0].T.sigmoid()
    np.testing.assert_allclose(prediction.step_scores, expected, atol=1e-5)


def test_targets_are_the_share_of_a_step_that_is_covered():
    targets = step_targets(np.array([[0.5, 2.25], [1, 2], [1, 3]]), np.array([0, 0, 1]), 4, 2)
    assert targets.T.tolist() == [[0.5, 1, 0.25, 0], [0, 1, 1, 0]]


def test_a_curve_is_cut_where_it_rises_and_falls():
    curve = np.zeros((40, 2))
    curve[:8, 0], curve[20:30, 1] = 0.8, 0.9
    curve[24, 1] = 0.5
    found = cut_segments(curve)
    clear = found.scores > 0.3
    assert found.classes[clear].tolist() == [0, 1]
    np.testing.assert_allclose(found.spans[clear], [[0, 8], [20, 30]], atol=0.3)
