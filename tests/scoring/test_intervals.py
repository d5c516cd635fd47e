import json

import numpy as np
import pytest
from factories import labelled_features, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.detectors.file import load
from actdet.detectors.prediction import Prediction
from actdet.detectors.uncertainty import calibrate


def segments(deviations, classes=0):
    count = len(deviations)
    return Prediction(
        np.tile([0.0, 9], (count, 1)), np.zeros(count, int) + classes, np.ones(count), deviations
    )


@pytest.mark.parametrize("count", [5, 10, 200])
def test_calibrated_intervals_hold_nine_in_ten_however_wrong_the_deviations(count):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(300):
        deviations = rng.lognormal(size=(count + 100, 2))
        errors = 7 * deviations * rng.standard_t(3, deviations.shape)
        calibration = calibrate(segments(deviations[:count]), errors[:count], 1)
        is_held = np.abs(errors) <= calibration.half_widths(segments(deviations))
        coverages.append(is_held[count:].mean())
    assert 0.89 < np.mean(coverages) < 0.92


def test_the_end_of_a_class_that_is_often_wrong_gets_the_wide_interval():
    rng, classes = np.random.default_rng(0), np.arange(600) % 2
    errors = rng.normal(size=(600, 2)) * np.array([[1, 1], [1, 8]])[classes]
    found = segments(np.ones((600, 2)), classes)
    (start, end), (other_start, doubtful) = calibrate(found, errors, 2).half_widths(found)[:2]
    assert doubtful > 3 * max(start, end, other_start)


def test_eight_boundaries_are_too_few():
    assert calibrate(segments(np.ones((4, 2))), np.ones((4, 2)), 1) is None


def test_eval_reports_coverage_and_width(cli):
    found = [
        Segment("a", 1, 11, 0.9, (-1, 3), (10.5, 11.5)),  # holds the start, and misses the end
        Segment("a", 0, 10, 0.5, (0, 0), (10, 10)),  # is a duplicate
        Segment("a", 20.5, 30, 0.8, (19.5, 21.5), (29.5, 30.5)),
        Segment("a", 50, 60, 0.8, (0, 99), (0, 99)),  # is false
    ]
    actdet.write(Timeline({"v": VideoTimeline(found)}), "p.csv")
    labels = write_labels("l.csv", [("v", "a", 0, 10), ("v", "a", 20, 30)])
    expected = {"boundaries": 4, "coverage": 0.75, "mean_width": 2, "fixed_width": 2}
    assert json.loads(cli("eval", "p.csv", labels, "--json")[1])["intervals"] == expected
    assert "hold 75% of 4 matched boundaries" in cli("eval", "p.csv", labels)[1]


def test_a_trained_detectors_intervals_hold_on_new_videos():
    training = actdet.train("old", write_labels("old.csv", labelled_features("old", videos=8)))
    assert load(training.path).calibration
    labels = write_labels("new.csv", labelled_features("new", videos=20, seed=1))
    intervals = actdet.evaluate(actdet.detect("new", model=training.path), labels).intervals
    assert intervals.boundaries > 120
    assert intervals.coverage > 0.8
    assert intervals.mean_width < 2
