"""Instants are matched by their distance in time."""

import numpy as np
import pytest
from factories import write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.scoring.marking import mark
from actdet.timeline import StepScores

HITS = [Segment("hit", time, time) for time in (0, 5, 5.4, 20)]


def video(segments, **fields):
    return Timeline({"v": VideoTimeline(list(segments), 30, **fields)})


@pytest.mark.parametrize("protocol", ["default", "activitynet", "thumos14"])
def test_perfect_detections_of_a_sheets_instants_score_100(protocol):
    labels = write_labels("l.csv", [("v", "hit", s.start, s.end) for s in HITS])
    found = video(Segment("hit", s.start, s.end, 0.9) for s in HITS)
    scores = actdet.evaluate(found, labels, protocol=protocol, tiou=[0.3, 0.99])
    assert scores.map == [1, 1]
    assert any("within 0.5 s" in note for note in scores.notes)


@pytest.mark.parametrize(
    ("span", "width", "ap"),
    [
        *[((10.6, 10.6), 1, 1), ((9.6, 9.6), 1, 1), ((10.61, 10.61), 1, 0)],
        *[((11, 11), 2, 1), ((10.3, 10.3), 0.2, 0)],
        *[((8, 12), 1, 1), ((10, 14), 1, 0)],  # a segment counts by its middle
    ],
)
def test_a_detection_counts_within_half_the_point_width(span, width, ap):
    found, truth = video([Segment("hit", *span, 0.9)]), video([Segment("hit", 10.1, 10.1)])
    assert actdet.evaluate(found, truth, point_width=width).map == [ap] * 5


def test_a_benchmarks_odd_empty_segment_is_missed_as_by_its_scorer():
    truth = [Segment("run", 1, 4), Segment("run", 6, 9), Segment("run", 12, 12)]
    found = video(Segment("run", s.start, s.end, 0.9) for s in truth)
    assert actdet.evaluate(found, video(truth)).average_map == 1
    official = actdet.evaluate(found, video(truth), protocol="activitynet")
    assert official.average_map == pytest.approx(2 / 3)


def test_each_detection_takes_the_nearest_free_instant_and_errors_have_their_kinds():
    rows = ("hit", 5.3), ("hit", 5.3), ("hit", 5.2), ("miss", 20.2), ("hit", 25)
    found = [Segment(label, t, t, 0.9 - i / 10) for i, (label, t) in enumerate(rows)]
    found = video([*found, Segment("walk", 15, 25, 0.1)])
    [marks] = mark(found, video(HITS).videos, 0.5, 1).values()
    assert marks.matches == {0: 2, 1: 1}
    assert marks.errors == {
        2: "double detection",
        3: "wrong label",
        4: "background",
        5: "background",
    }
    diagnosis = actdet.evaluate(found, video(HITS), diagnose=True).diagnosis
    assert (diagnosis.true_positives, diagnosis.false_positives["wrong label"].count) == (2, 1)


def test_coders_agree_on_instants_by_their_windows_and_in_no_seconds():
    first, second = (video([Segment("hit", t, t)]) for t in (10, 10.25))
    hit = actdet.evaluate(first, second).agreement.per_class["hit"]
    assert hit.kappa == pytest.approx(1 - 0.5 / (2 * 29 / 30))
    assert (hit.count.found, hit.count.true, hit.total_s.found, hit.total_s.true) == (1, 1, 0, 0)
    assert actdet.evaluate(video(HITS), video(HITS)).agreement.mean_kappa == 1


def test_frame_ap_takes_the_steps_in_an_instants_window():
    steps = StepScores.of_labels(np.arange(5.0), {"hit": np.array([0, 0, 1.0, 0])})
    found = video([Segment("hit", 2.5, 2.5, 1)], steps=steps)
    assert actdet.evaluate(found, video([Segment("hit", 2.2, 2.2)])).frame_map == 1
