import numpy as np
import pytest

from actdet.scoring.segments import Ranking
from actdet.training.thresholds import common_threshold, label_threshold


def ranking(true_scores, false_scores, truths=None):
    scores = np.array([*true_scores, *false_scores])
    order = np.argsort(-scores)
    hits, unused = (order < len(true_scores))[None], np.zeros(len(scores), int)
    return Ranking(scores[order], hits, unused > 0, unused, truths or len(true_scores))


def test_the_common_threshold_separates_true_from_false_positives():
    assert common_threshold([ranking([0.9], [0.4]), ranking([0.6], [])]) == 0.5


def test_a_rare_label_that_is_ranked_well_but_scored_low_is_found():
    falls = ranking([0.5, 0.2, 0.18, 0.15, 0.14, 0.12, 0.1], [0.13, 0.03, 0.02, 0.01])
    assert 0.03 < label_threshold(falls, common=0.4) <= 0.1


def test_a_threshold_moves_further_with_more_examples():
    few, many = (label_threshold(ranking([0.02] * n, [0.005] * n), 0.4) for n in (1, 20))
    assert 0.005 < many <= 0.02 < few < 0.4


@pytest.mark.parametrize("held_out", [None, ranking([], [0.9, 0.2])])
def test_a_label_without_held_out_examples_keeps_the_common_threshold(held_out):
    assert label_threshold(held_out, 0.4) == 0.4
