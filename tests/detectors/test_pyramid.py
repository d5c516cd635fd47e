import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actdet.detectors import pyramid
from actdet.detectors.layers import fast_dropout
from actdet.detectors.pyramid import decode_segments
from actdet.detectors.pyramid.network import Pyramid, assign_points
from actdet.detectors.sequences import input_steps, with_differences


@given(st.floats(0, 200), st.floats(1.01, 300))
def test_every_action_has_points_whose_distances_lead_to_its_boundaries(start, length):
    grid, span = pyramid.point_grid(512, 6), np.array([[start, start + length]])
    classes, distances = assign_points((span, np.array([1])), grid, 2)
    positive = classes[:, 1] > 0
    assert positive.any()
    assert not classes[:, 0].any()
    spans = grid.centres[positive, None] + distances[positive] * grid.strides[positive, None] * [
        -1,
        1,
    ]
    np.testing.assert_allclose(spans, span.repeat(positive.sum(), axis=0), atol=1e-9)


def test_simultaneous_actions_share_their_points():
    actions = np.array([[10.0, 20.0], [10.0, 20.0]]), np.array([0, 1])
    classes, _ = assign_points(actions, pyramid.point_grid(64, 5), 2)
    assert classes.any()
    assert (classes[:, 0] == classes[:, 1]).all()


@torch.no_grad()
def test_padding_changes_nothing():
    torch.manual_seed(0)
    network, embedded = (
        Pyramid(inputs=4, classes=2, width=8, levels=4).eval(),
        torch.randn(1, 64, 8),
    )
    mask = (torch.arange(64) < 40).float().view(1, -1, 1)
    padded, alone = network(embedded, mask), network(embedded[:, :40], mask[:, :40])
    torch.testing.assert_close(padded[0][:, :40], alone[0])
    torch.testing.assert_close(
        padded[1].logits[:, pyramid.point_grid(64, 4).starts < 40], alone[1].logits
    )


def test_a_segment_needs_both_heads_and_its_boundaries_are_voted():
    grid, curve = pyramid.point_grid(40, 1), np.zeros((40, 1))
    curve[10:20] = 0.9
    scores, distances, deviations = np.zeros((40, 1)), np.ones((40, 2)), np.ones((40, 2))
    scores[[14, 15, 30], 0] = 0.9, 0.8, 0.9
    distances[[14, 15]] = [4.5, 5.5], [5.9, 4.5]  # from 10 and from 9.6, both to 20
    deviations[15] = 0.001
    found = decode_segments(grid, curve, scores, distances, deviations)
    [[start, end]] = found.spans[found.scores > 0.3]
    assert (start, end) == pytest.approx((9.6, 20), abs=0.02)


@given(st.integers(1, 12), st.integers(-3, 11), st.integers(1, 14))
def test_change_does_not_depend_on_where_a_video_is_cut(steps, first, stop):
    features = torch.arange(float(steps))[:, None] ** 2
    if max(first, 0) < min(stop, steps):
        expected = with_differences(features)[max(first, 0) : stop]
        torch.testing.assert_close(input_steps(features, first, stop, change=True), expected)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = fast_dropout(torch.ones(333, 301), 0.6)
    assert (dropped == 0).float().mean() == pytest.approx(0.6, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
