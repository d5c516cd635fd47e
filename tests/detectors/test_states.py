import itertools
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from actdet.detectors.example import TrainingExample
from actdet.detectors.prediction import Prediction
from actdet.detectors.states import Decoder, best_sequence, learn_states

WALK, SIT_DOWN, SIT, TALK = range(4)
THRESHOLD = 0.4


def example(*actions, steps=60):
    rows = np.array(actions, float)
    return TrainingExample(torch.zeros(steps, 1), rows[:, 1:], rows[:, 0].astype(int))


DAY = [example((WALK, 0, 20), (SIT_DOWN, 20, 25), (SIT, 25, 50), (TALK, 10, 40))] * 12


def decoder(examples=DAY, class_thresholds=(THRESHOLD,) * 4):
    return Decoder(THRESHOLD, list(class_thresholds), learn_states(examples, 4))


def prediction(segments):
    rows = np.array(segments, float).reshape(-1, 4)
    return Prediction(rows[:, 1:3], rows[:, 0].astype(int), rows[:, 3], np.ones((len(rows), 2)))


def reported(*segments, **options):
    found = decoder(**options)(prediction(segments), 60)
    assert len(found.scores) == len(segments)  # --threshold 0 still lists them all
    rows = np.column_stack([found.classes, found.spans.round(1)])[found.scores >= THRESHOLD]
    return sorted(map(tuple, rows.tolist()), key=lambda row: row[1])


def sets_in(examples):
    return [states.classes for states in learn_states(examples, 4)]


def test_labels_that_never_coincide_are_states_and_the_others_stay_free():
    assert sets_in(DAY) == [[WALK, SIT_DOWN, SIT], [TALK]]
    found = reported((WALK, 0, 20, 0.9), (SIT, 1, 19, 0.7), (TALK, 2, 18, 0.6))
    assert found == [(WALK, 0, 20), (TALK, 2, 18)]


def test_rare_events_that_missed_each_other_by_chance_are_not_states():
    assert sets_in([example((0, 5, 7), (1, 30, 32), steps=200)] * 10) == [[0], [1]]


def test_a_label_that_two_subjects_show_at_once_is_left_alone():
    two_walkers = [example((WALK, 0, 20), (WALK, 5, 22))] * 5
    found = reported((WALK, 0, 20, 0.9), (WALK, 6, 24, 0.8), examples=two_walkers)
    assert found == [(WALK, 0, 20), (WALK, 6, 24)]


def test_a_bout_with_a_flicker_is_one_segment():
    assert reported((SIT, 0, 20, 0.5), (SIT, 21, 40, 0.8), (SIT, 39, 50, 0.6)) == [(SIT, 0, 50)]
    assert reported((SIT, 0, 20, 0.5), (SIT, 30, 50, 0.8)) == [(SIT, 0, 20), (SIT, 30, 50)]


def test_repetitions_stay_apart_if_they_are_labelled_so():
    strokes = [example((0, 0, 10), (0, 10, 20), (0, 20, 30))] * 3
    assert reported((0, 0, 11, 0.9), (0, 10, 21, 0.9), examples=strokes) == [
        (0, 0, 10.5),
        (0, 10.5, 21),
    ]


def test_a_weak_segment_is_reported_only_where_the_sequence_needs_it():
    walk, sit = (WALK, 0, 20, 0.9), (SIT, 25, 50, 0.9)
    assert (SIT_DOWN, 20, 25) in reported(walk, (SIT_DOWN, 20, 25, 0.3), sit)
    assert len(reported(walk, (SIT_DOWN, 70, 75, 0.3), sit)) == 2


def test_a_confident_segment_survives_a_transition_that_was_never_labelled():
    assert len(reported((SIT, 0, 20, 0.9), (WALK, 20, 30, 0.7), (SIT, 30, 50, 0.9))) == 3


def test_states_that_adjoin_share_a_boundary_near_the_shorter_ones():
    assert reported((WALK, 0, 19, 0.9), (SIT_DOWN, 20, 25, 0.9)) == [
        (WALK, 0, 19.9),
        (SIT_DOWN, 19.9, 25),
    ]


def test_each_label_is_cut_at_its_own_threshold():
    segments = (WALK, 0, 9, 0.5), (TALK, 20, 29, 0.11), (TALK, 40, 49, 0.09)
    assert reported(*segments, class_thresholds=(0.6, 0.4, 0.4, 0.1)) == [(TALK, 20, 29)]
    assert reported() == []


def random_segments(rng, count):
    starts = rng.uniform(0, 5 * count, count)
    return np.column_stack([starts, starts + rng.lognormal(1.5, 0.8, count)])


@pytest.mark.parametrize("seed", range(30))
def test_reported_states_never_overlap(seed):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([rng.integers(0, 3, 80), random_segments(rng, 80), rng.random(80)])
    given = prediction(rows.copy())
    found = decoder()(given, 400)
    edges = np.array(sorted(found.spans[found.scores >= THRESHOLD].tolist()))
    assert len(edges) > 5 and (np.diff(edges) > 0).all() and (np.diff(edges.ravel()) >= 0).all()
    assert np.array_equal(given.spans, rows[:, 1:3])


@pytest.mark.parametrize("seed", range(30))
def test_the_sequence_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    spans, gains = random_segments(rng, 8), rng.normal(0.5, 1, 8)

    def is_allowed(rows):
        pairs = itertools.pairwise(spans[list(rows)])
        return all(a[1] - b[0] < min(np.ptp(a), np.ptp(b)) / 2 for a, b in pairs)

    order = np.argsort(spans[:, 1])
    subsets = (rows for size in range(9) for rows in itertools.combinations(order, size))
    best = max(filter(is_allowed, subsets), key=lambda rows: gains[list(rows)].sum())
    assert best_sequence(spans, np.zeros(8, int), gains, np.zeros((1, 1))) == list(best)


def test_a_stored_decoder_must_fit_its_detector():
    fields = asdict(decoder())
    assert Decoder.checked(fields, 4) == decoder()
    fields["states"][0]["pauses"].pop()
    for wrong, classes in ((asdict(decoder()), 3), (fields, 4), ({"threshold": "high"}, 4)):
        with pytest.raises(ValueError):
            Decoder.checked(wrong, classes)


def test_a_few_segments_suffice_where_the_states_fill_the_time():
    days = [example((0, 0, 20), (1, 20, 40), (2, 40, 60))] * 5
    assert sets_in(days) == [[0, 1, 2]]


CENTRE, WALL, GROOM = range(3)
# Grooming is the commonest label, and excludes the centre too.
ARENA = [example((CENTRE, 0, 25), (WALL, 25.1, 60), *((GROOM, t, t + 2) for t in (30, 40, 50)))]


@pytest.mark.parametrize("copies", [1, 10])
def test_labels_that_fill_the_time_are_gapless(copies):
    learnt = [(states.classes, states.is_gapless) for states in learn_states(ARENA * copies, 3)]
    assert learnt == [([CENTRE, WALL], True), ([GROOM], False)]
    assert not any(states.is_gapless for states in learn_states(DAY, 4))
    assert not any(states.is_gapless for states in learn_states(ARENA, 3, instants=[CENTRE]))


def test_a_gap_goes_to_the_states_that_are_likeliest_in_it():
    curves = np.zeros((60, 4))
    curves[:, CENTRE], curves[30:45, WALL] = 0.01, 0.02
    found = decoder(ARENA)(replace(prediction([(WALL, 1, 10, 0.9)]), step_scores=curves), 60)
    rows = np.column_stack([found.spans, found.classes])[found.scores >= THRESHOLD]
    assert sorted(rows.tolist()) == [
        [0, 10, WALL],
        [10, 30, CENTRE],
        [30, 45, WALL],
        [45, 60, CENTRE],
    ]


@pytest.mark.parametrize("seed", range(60))
def test_one_gapless_state_holds_at_every_time(seed):
    rng, count = np.random.default_rng(seed), seed % 20
    steps = 6 * count + 1
    spans = random_segments(rng, count).clip(max=steps)
    given = prediction(np.column_stack([rng.integers(0, 2, count), spans, rng.random(count)]))
    curves = rng.random((steps, 4)) if seed % 3 else None
    found = decoder(ARENA)(replace(given, step_scores=curves), steps)
    starts, ends = np.transpose(sorted(found.spans[found.scores >= THRESHOLD].tolist()))
    assert [*starts, steps] == [0, *ends] and (starts < ends).all()
