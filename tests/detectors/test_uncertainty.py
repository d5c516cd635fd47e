"""The paper's equations, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actdet.detectors import uncertainty
from actdet.detectors.nms import nms_groups
from actdet.timeline import tiou


def test_equation_9():
    # 0.2² / (2 × 0.25) + ½ ln 1.25 = 0.08 + 0.111572, and 3² / (2 × 1) + ½ ln 2 = 4.5 + 0.346574
    loss = uncertainty.improved_kl_loss(torch.tensor([0.2, -3]), torch.tensor([0.25, 1]).log())
    assert loss.tolist() == pytest.approx([0.191572, 4.846574], abs=1e-6)


def test_the_reported_variance_is_the_error_that_equation_9_was_fitted_to():
    log_v = torch.linspace(-8, 2, 100_001, dtype=torch.float64)
    best = log_v[uncertainty.improved_kl_loss(torch.tensor(0.03), log_v).argmin()]
    assert uncertainty.expected_squared_error(best.exp().numpy()) == pytest.approx(9e-4, rel=1e-3)


# e^v is (1, 3) for the starts and (2, 3) for the ends, so g is (1/4, 3/4) and (2/5, 3/5).
V = np.array([[0, math.log(2)], [math.log(3), math.log(3)]])


def test_equation_15():
    assert uncertainty.reliability(V).tolist() == pytest.approx([3 / 4 * 3 / 5, 1 / 4 * 2 / 5])


def test_a_lone_proposal_is_reliable():
    assert uncertainty.reliability(V[:1]).tolist() == [1]


def test_equation_14():
    # 0.8 × 0.5 × 0.45, and an overlap of 1.2, which counts as 1, × 0.9 × 0.1
    probability = np.array([[0.5, 0.1], [0.05, 0.9]])
    scores = uncertainty.detection_score(np.array([0.8, 1.2]), probability, V)
    assert scores.max(axis=1).tolist() == pytest.approx([0.18, 0.09])


def test_equation_16():
    # The second span has IoU 9/10, so p = exp(−0.1² / 0.025) = 0.670320. The third has no overlap.
    # start = (0 × 1/0.2 + 0.5 × p/0.1) / (1/0.2 + p/0.1) = 3.351600 / 11.703200
    # end = (10 × 1/0.1 + 9.5 × p/0.4) / (1/0.1 + p/0.4) = 115.920101 / 11.675800
    neighbours = np.array([[0, 10], [0.5, 9.5], [10, 20]])
    v = np.array([[0.2, 0.1], [0.1, 0.4], [1e-30, 1e-30]])
    assert uncertainty.variance_vote(neighbours[0], neighbours, v) == pytest.approx(
        [0.286383, 9.928236], abs=1e-6
    )


@given(st.integers(0, 1000), st.integers(0, 60))
def test_nms_equals_the_plain_algorithm_and_voted_spans_stay_within_their_group(seed, count):
    rng = np.random.default_rng(seed)
    spans = (rng.uniform(0, 50, (count, 1)) + [0, 1] * rng.lognormal(1, 1, (count, 1))).round(6)
    scores, v = rng.random(count), rng.lognormal(0, 3, (count, 2))
    expected = []
    for index in np.argsort(-scores):
        if not (tiou(spans[[index]], spans[expected]) > 0.2).any():
            expected.append(index)
    kept = list(nms_groups(spans, scores, 0.2))
    assert [best for best, _ in kept] == expected
    for best, neighbours in kept:
        start, end = uncertainty.variance_vote(spans[best], spans[neighbours], v[neighbours])
        assert spans[neighbours].min() - 1e-9 <= start < end <= spans[neighbours].max() + 1e-9
