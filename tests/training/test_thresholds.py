import numpy as np

from actdet.scoring.segments import Ranking
from actdet.training.thresholds import tuned_threshold


def ranking(true_scores, false_scores, truths=None):
    scores = np.array([*true_scores, *false_scores])
    order = np.argsort(-scores)
    hits, unused = (order < len(true_scores))[None], np.zeros(len(scores), int)
    true_videos = np.zeros(truths or len(true_scores), int)
    return Ranking(scores[order], hits, np.ones_like(hits), unused, true_videos)


def test_the_common_threshold_separates_true_from_false_positives():
    labels = [ranking([0.9] * 9, [0.5] * 9), ranking([0.6] * 9, [])]
    assert 0.5 < tuned_threshold(labels) <= 0.6


def test_a_rare_label_that_is_ranked_well_but_scored_low_is_found():
    falls = ranking([0.5, 0.2, 0.18, 0.15, 0.14, 0.12, 0.1], [0.13, 0.03, 0.02, 0.01])
    assert 0.03 < tuned_threshold([falls], expected=0.4) <= 0.1


def test_a_threshold_moves_further_with_more_examples():
    few, many = (tuned_threshold([ranking([0.02] * n, [0.005] * n)], 0.4) for n in (1, 20))
    assert 0.005 < many <= 0.02 < few < 0.4


def test_f2_accepts_false_alarms_to_keep_the_weaker_half_of_a_label():
    label = ranking([0.8] * 20 + [0.1] * 20, [0.1] * 60 + [0.02] * 200)
    assert tuned_threshold([label], beta=2) <= 0.1 < tuned_threshold([label])


def test_without_a_true_positive_the_threshold_is_the_expected_one():
    assert tuned_threshold([ranking([], [0.9, 0.2], truths=3)], 0.4) == 0.4
