"""From changing guesses to events."""

from hypothesis import given
from hypothesis import strategies as st

from actdet import Segment
from actdet.live.events import OpenSegments


def told(*updates):
    """Each update is the present, and the (start, end, score) of what is found in the last 20 s."""
    segments, changes = OpenSegments(threshold=0.5, look_ahead=2), []
    for now, *found in updates:
        changes += segments.update([Segment("a", *x) for x in found], max(now - 20, 0), now)
    changes += segments.finish()
    return [(kind, s.start, s.end, s.score) if kind == "end" else s.start for kind, s, _ in changes]


def test_a_segment_starts_at_once_and_ends_with_its_final_times():
    guesses = (3, (2, 3, 0.4)), (4, (2, 4, 0.6)), (6, (1.5, 5, 0.7)), (7, (1.5, 4.5, 0.8))
    assert told(*guesses, (8, (1.5, 4.8, 0.8))) == [2, ("end", 1.5, 4.5, 0.8)]


def test_a_false_start_ends_with_a_low_score():
    assert told((4, (2, 4, 0.6)), (6, (2, 4, 0.3))) == [2, ("end", 2, 4, 0.3)]
    assert told((4, (2, 4, 0.6)), (6,)) == [2, ("end", 2, 4, 0)]


def test_a_segment_longer_than_the_window_keeps_its_start():
    guesses = ((now, (max(now - 20, 3), now, 0.9)) for now in range(4, 60))
    assert told(*guesses) == [3, ("end", 3, 59, 0.9)]


def test_a_segment_that_splits_ends_before_the_next_starts():
    changes = told((9, (1, 9, 0.9)), (10, (1, 4, 0.9), (6, 10, 0.8)))
    assert changes == [1, ("end", 1, 4, 0.9), 6, ("end", 6, 10, 0.8)]


guess = st.tuples(st.integers(0, 12), st.integers(0, 8), st.floats(0.25, 1))


@given(st.lists(st.lists(guess, max_size=4), max_size=30))
def test_starts_and_ends_take_turns_and_no_time_counts_twice(guesses):
    changes = told(
        *(
            (now, *((now - ago - length, now - ago, score) for ago, length, score in found))
            for now, found in enumerate(guesses, 20)
        )
    )
    assert [isinstance(x, tuple) for x in changes] == [False, True] * (len(changes) // 2)
    times = [time for _, *span, score in changes[1::2] if score >= 0.5 for time in span]
    assert times == sorted(times)
