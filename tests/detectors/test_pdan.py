import numpy as np
import pytest
import torch

from actdet.detectors.dense import segments_from_scores, step_targets
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.pdan.network import Pdan
from actdet.detectors.stored import StoredNetwork


@pytest.mark.parametrize(("classes", "count"), [(157, 5_858_461), (65, 5_811_265), (51, 5_804_083)])
def test_the_published_sizes(classes, count):
    assert sum(p.numel() for p in Pdan(inputs=1024, classes=classes).parameters()) == count


@torch.no_grad()
def test_agreement_with_the_authors_code(data):
    state = torch.load(data / "golden/pdan_small.pt")
    golden = np.load(data / "golden/pdan_small.npz")
    network = Pdan(inputs=64, classes=7, width=32).eval()
    network.load_state_dict({key.removeprefix("module.stage1."): state[key] for key in state})
    logits = network(torch.from_numpy(golden["features"])[None])[0]
    assert np.abs(logits.numpy() - golden["logits"]).max() < 1e-5


@pytest.mark.parametrize(
    ("settings", "millions"),
    [
        ({"attention": []}, 5.9),
        ({"attention": [1, 2]}, 5.9),
        ({"attention": [], "non_local": "last"}, 6.4),
        ({"attention": [], "non_local": "every"}, 8.5),
        ({"attention": [], "body": "timeception", "blocks": 3}, 1.2),
        ({"body": "none"}, 0.2),
    ],
)
def test_the_variants_sizes(settings, millions):
    network = Pdan(inputs=1024, classes=157, **settings)
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 1) == millions


VARIANTS = [
    {},
    {"change": True},
    {"attention": [4, 5], "residual": False},
    {"attention": [], "non_local": "last"},
    {"attention": [], "non_local": "every"},
    {"body": "timeception", "blocks": 3},
    {"body": "timeception", "blocks": 3, "attention": []},
    {"body": "none"},
]


def variant(settings):
    torch.manual_seed(0)
    network = Pdan(inputs=8, classes=3, width=16, **settings).eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        if "restore" in name:  # or the non-local layer would do nothing
            parameter.normal_(std=0.1)
    return network


@pytest.mark.parametrize("settings", VARIANTS)
def test_a_padded_batch_gives_what_single_videos_give(settings):
    network, lengths = variant(settings), [70, 33, 1]
    features = torch.randn(3, 70, 16 if network.settings.change else 8)
    mask = (torch.arange(70)[:, None] < torch.tensor(lengths)[:, None, None]).float()
    batched = network(features, mask)
    for index, length in enumerate(lengths):
        alone = network(features[[index], :length])
        torch.testing.assert_close(batched[[index], :length], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", VARIANTS)
def test_a_long_video_in_chunks_gives_what_one_pass_gives(monkeypatch, settings):
    network, features = variant(settings), torch.randn(1, 1300, 8).numpy()
    [whole] = network.predict(features)
    monkeypatch.setattr("actdet.detectors.architecture.STEPS_AT_ONCE", 500)
    [chunked] = StoredNetwork(network.settings, network.arrays(), "cpu").predict(features)
    np.testing.assert_allclose(chunked.step_scores, whole.step_scores, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [({}, 63), ({"blocks": 3}, 15), ({"blocks": 6}, 127), ({"dilation": False}, 11)],
)
def test_how_many_steps_a_score_depends_on(settings, steps):
    features = torch.randn(1, 301, 8, requires_grad=True)
    variant(settings)(features)[0, 150].sum().backward()
    assert features.grad[0].any(dim=1).sum() == steps


def test_low_and_high_put_attention_in_the_blocks_that_they_name():
    layers = variant({"attention": [4, 5]}).layers
    assert [hasattr(block.conv_attention, "rel_t") for block in layers] == [0, 0, 0, 1, 1]


def test_streams_are_fused_by_their_mean_logit():
    rgb, flow = variant({}), variant({})
    flow.conv_out.bias += 2
    features = torch.randn(2, 20, 8)
    streams = {"rgb": features[0].numpy(), "flow": features[1].numpy()}
    fused = Ensemble({"rgb": [rgb], "flow": [flow]}).predict(streams).step_scores
    expected = ((rgb(features[:1]) + flow(features[1:])) / 2).sigmoid()[0]
    np.testing.assert_allclose(fused, expected, atol=1e-6)


def test_targets_are_the_share_of_a_step_that_is_covered():
    targets = step_targets(np.array([[0.5, 2.25], [1, 2], [1, 3]]), np.array([0, 0, 1]), 4, 2)
    assert targets.T.tolist() == [[0.5, 1, 0.25, 0], [0, 1, 1, 0]]


def test_a_curve_is_cut_where_it_rises_and_falls():
    curve = np.zeros((40, 2))
    curve[:8, 0], curve[20:30, 1] = 0.8, 0.9
    curve[24, 1] = 0.5
    found = segments_from_scores(curve)
    clear = found.scores > 0.3
    assert found.classes[clear].tolist() == [0, 1]
    np.testing.assert_allclose(found.spans[clear], [[0, 8], [20, 30]], atol=0.3)
