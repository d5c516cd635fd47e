"""The search for overlapping pairs finds what comparing all pairs finds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actdet.scoring.matching import Overlaps
from actdet.timeline import tiou

# Small whole numbers give many equal starts, touching ends and equal overlaps.
SEGMENTS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 9), st.integers(1, 6)), max_size=12)


def arrays(segments):
    videos, starts, lengths = np.array(segments, int).reshape(-1, 3).T
    return np.stack([starts, starts + lengths], axis=1).astype(float), videos


@given(SEGMENTS, SEGMENTS, st.sampled_from([0.1, 0.5, 1]))
def test_the_matches_are_those_of_the_full_matrix(found, true, threshold):
    (found, found_in), (true, true_in) = arrays(found), arrays(true)
    matrix = tiou(found, true) * (found_in[:, None] == true_in)
    overlaps = Overlaps.of_spans(found, true, (found_in, true_in))
    assert len(overlaps.iou) == np.count_nonzero(matrix)
    np.testing.assert_allclose(overlaps.iou, matrix[overlaps.found, overlaps.true])

    expected = {}
    for index, row in enumerate(matrix):
        free = [(iou, j) for j, iou in enumerate(row) if j not in expected.values()]
        if free and max(free)[0] >= threshold:
            expected[index] = max(free)[1]
    assert overlaps.matched_by_score(threshold) == expected
