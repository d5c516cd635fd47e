import json
from pathlib import Path

import numpy as np
import pytest
from factories import write_labels
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.labels import match
from actdet.sources import Source
from actdet.timeline import MadeBy, StepScores


def timeline(made_by=None, **videos):
    """Each video is a `VideoTimeline`, or a list of the arguments of segments."""
    return Timeline(
        {
            name: VideoTimeline([Segment(*row) for row in v]) if isinstance(v, list) else v
            for name, v in videos.items()
        },
        MadeBy(**made_by or {}),
    )


JUMP, FOUND = ("jump", 10, 20), ("jump", 10, 20, 0.5)


def test_every_value_of_the_official_scorers(data):
    folder = data / "scoring"
    cases = json.loads((folder / "expected.json").read_text())
    assert len(cases) == 28
    for case in cases:
        files = folder / case["preds"], folder / case["gt"]
        scores = actdet.evaluate(*files, protocol=case["protocol"], tiou=case["tiou"])
        expected = case.get("corrected_map", case["map"])
        assert scores.map == pytest.approx(expected, abs=case["tolerance"]), case


@pytest.mark.parametrize(("protocol", "expected"), [("activitynet", 2 / 3), ("thumos14", 7 / 12)])
def test_only_activitynet_interpolates(protocol, expected):
    found = timeline(v=[("jump", 70, 80, 0.9), ("jump", 0, 5, 0.8), FOUND])
    scores = actdet.evaluate(found, timeline(v=[JUMP, ("jump", 0, 5)]), protocol=protocol)
    assert scores.average_map == pytest.approx(expected)


def test_one_sided_labels_and_videos_are_reported_and_never_mixed_up():
    found = timeline(a=[FOUND, ("hop", 30, 40, 0.9)], extra=[("jump", 0, 9, 0.9)])
    truth = timeline(a=[JUMP, ("wave", 30, 40)], absent=[JUMP])
    scores = actdet.evaluate(found, truth)
    assert {name: c.average_ap for name, c in scores.per_class.items()} == {"jump": 0.5, "wave": 0}
    assert {key: names for key, names in scores.unmatched.items() if names} == {
        "videos_only_in_predictions": ["extra"],
        "videos_only_in_labels": ["absent"],
        "labels_only_in_predictions": ["hop"],
        "labels_only_in_labels": ["wave"],
    }
    assert actdet.evaluate(found, truth, protocol="activitynet").per_class["jump"].ap[0] == 0.25


def test_the_default_leaves_out_what_was_trained_on_or_never_run():
    seen = VideoTimeline([Segment(*FOUND)], trained_on=True)
    found = timeline({"threshold": 0.4}, seen=seen, new=[("jump", 50, 60, 0.4)])
    scores = actdet.evaluate(found, timeline(seen=[JUMP], new=[JUMP], other=[JUMP]))
    assert (scores.average_map, scores.videos, scores.threshold) == (0, 1, 0.4)
    assert "--threshold 0" in scores.notes[-1]
    with pytest.raises(actdet.ActdetError, match="trained on every"):
        actdet.evaluate(found, timeline(seen=[JUMP]))


def test_nothing_is_scored_outside_coded_and_readable_spans():
    segments = [Segment("jump", 70, 80, 0.9), Segment("jump", 10, 45, 0.5)]
    found = timeline(v=VideoTimeline(segments, lost=[(0, 5)]))
    truth = timeline(v=VideoTimeline([Segment(*JUMP), Segment("jump", 1, 4)], coded=[(0, 20)]))
    assert actdet.evaluate(found, truth).average_map == 1
    assert actdet.evaluate(found, truth, protocol="activitynet").average_map == 0


def test_nothing_is_scored_where_the_labels_could_not_be_read():
    found = timeline(v=[("jump", 70, 80, 0.9), FOUND])
    labels = write_labels("l.csv", [("v", *JUMP), ("v", "(unreadable)", 60, 90)])
    assert actdet.evaluate(found, labels).average_map == 1


@pytest.mark.parametrize("protocol", ["default", "thumos14"])
def test_a_detection_counts_only_for_its_own_subject(protocol):
    def by(first, second):
        spans = {(0, 5): first, (10, 15): second}
        return timeline(v=VideoTimeline([Segment("a", *k, subject=s) for k, s in spans.items()]))

    for found, expected in ((by("x", "y"), 1), (by("y", "x"), 0), (by(None, None), 1)):
        scores = actdet.evaluate(found, by("x", "y"), protocol=protocol, diagnose=True)
        assert scores.average_map == scores.diagnosis.map == expected
    assert "who does an action is not scored" in scores.notes[-1]


def test_a_detector_that_knows_a_label_and_finds_nothing_scores_zero():
    scores = actdet.evaluate(timeline({"labels": ["jump"]}, v=[]), timeline(v=[JUMP]))
    assert (scores.average_map, scores.frame_map) == (0, None)


@pytest.mark.parametrize(
    ("truth", "cause"),
    [(timeline(w=[JUMP]), "share no video"), (timeline(v=[("wave", 0, 1)]), "share no label")],
)
def test_unrelated_files_are_an_error(truth, cause):
    with pytest.raises(actdet.ActdetError, match=cause):
        actdet.evaluate(timeline(v=[FOUND]), truth)


def test_labels_that_differ_only_in_case_are_an_error():
    with pytest.raises(actdet.ActdetError, match=r"v, at 30 s: the labels 'jump' and 'Jump'"):
        actdet.evaluate(timeline(v=[FOUND]), timeline(v=[JUMP, ("Jump", 30, 40)]))


def test_several_subsets_need_a_choice():
    truth = timeline(**{s: VideoTimeline([Segment(*JUMP)], subset=s) for s in ("train", "test")})
    for subset in (None, "validation"):
        with pytest.raises(actdet.UsageError, match="test, train"):
            actdet.evaluate(timeline(test=[FOUND]), truth, subset=subset)
    assert actdet.evaluate(timeline(test=[FOUND]), truth, subset="test").average_map == 1


def test_frame_average_precision():
    steps = StepScores.of_labels(np.arange(5.0), {"jump": np.array([0.9, 0.8, 0.1, 0.7])})
    found = timeline(v=VideoTimeline([Segment(*FOUND)], steps=steps))
    truth = timeline(v=[("jump", 1, 3.2), ("too short", 0.1, 0.2)])
    # Instants 2 and 3 are strictly inside, and rank fourth and third.
    assert actdet.evaluate(found, truth, protocol="frame").frame_map == pytest.approx(5 / 12)
    # The middles 1.5 and 2.5 are inside, and rank second and fourth.
    assert actdet.evaluate(found, truth).frame_map == pytest.approx(1 / 2)
    with pytest.raises(actdet.ActdetError, match="no per-step scores"):
        actdet.evaluate(timeline(v=[FOUND]), truth, protocol="frame")


@given(st.integers(0, 1000), st.sampled_from(["activitynet", "thumos14"]))
def test_truth_scores_one_and_the_order_of_rows_does_not_matter(seed, protocol):
    rng = np.random.default_rng(seed)

    def rows(count):
        starts = rng.uniform(0, 30, count)
        return [(rng.choice(["a", "b"]), s, s + rng.uniform(1, 9), rng.random()) for s in starts]

    true, found = rows(6), rows(30)
    perfect, forward, backward = (
        actdet.evaluate(timeline(v=v), timeline(v=true), protocol=protocol).map
        for v in (true, found, found[::-1])
    )
    assert perfect == [1] * 5
    assert forward == backward
    assert all(0 <= value <= 1 for value in forward)


VIDEOS = [
    Source("cam", "/d/day1/cam.avi"),
    Source("cam~1", "/d/day2/cam.avi"),
    Source("x/take.2", "/x/take.2.mov"),
]


@pytest.mark.parametrize(
    ("name", "index"),
    [
        *(("cam", 0), ("day1/cam.avi", 0), ("day2/cam", 1), ("day2\\cam.avi", 1), ("cam~1", 1)),
        *(("take.2", 2), ("take.2.MOV", 2), ("x/take.2.mp4", 2), ("C:/old/x/take.2.mov", 2)),
        *(("y/take.2", None), ("take", None)),
    ],
)
def test_labels_find_their_video(name, index):
    matched, unmatched = match(timeline(**{name: [JUMP]}), VIDEOS)
    assert (list(matched), list(unmatched)) == (
        ([], [name]) if index is None else ([VIDEOS[index]], [])
    )


def test_a_name_that_fits_two_videos_is_an_error():
    with pytest.raises(actdet.ActdetError, match=r"day1/cam\.avi\), cam~1 \(/d/day2/cam\.avi"):
        match(timeline(**{"cam.avi": [JUMP]}), VIDEOS)


def test_the_command_prints_a_table_or_json(cli):
    actdet.write(timeline(v=[FOUND]), "preds.json")
    write_labels("gt.csv", [("v.mp4", *JUMP), ("v.mp4", "[bold]wave", 0, 1)])
    status, output, messages = cli("eval", "preds.json", "gt.csv", "--tiou", "0.5")
    assert status == 0
    assert [line.split() for line in output.splitlines()[2:5]] == [
        ["[bold]wave", "1", "0.0", "0.0"],
        ["jump", "1", "100.0", "100.0"],
        ["mAP", "2", "50.0", "50.0"],
    ]
    assert "never predicted: [bold]wave" in messages
    scores = json.loads(cli("eval", "preds.json", "gt.csv", "--json")[1])
    assert scores["tiou"] == [0.3, 0.4, 0.5, 0.6, 0.7]
    assert (scores["map"], scores["average_map"], scores["frame_map"]) == ([0.5] * 5, 0.5, None)


@pytest.mark.parametrize("name", ["p.json", "p.csv", "p.xlsx"])
def test_only_the_labels_that_were_searched_for_count(name):
    truth = timeline(v=[JUMP, ("sit", 30, 40), ("wave", 50, 60), ("run", 70, 80)])
    made_by = {"kind": "ready", "labels": ["a person jumps", "run"]}
    found = timeline(made_by, v=[("a person jumps", 10, 20, 0.9), ("a person jumps", 30, 40, 0.5)])
    actdet.write(found, name)
    options = {"rename": "a person jumps=jump", "diagnose": True}
    scores = actdet.evaluate(name, truth, **options)
    assert (scores.average_map, scores.diagnosis.map) == (0.5, 0.5)
    assert list(scores.per_class) == list(scores.agreement.per_class) == ["jump", "run"]
    assert "2 labels not searched for, left out: sit, wave." in scores.notes
    assert [(c.true, c.found) for c in scores.diagnosis.confusions] == [("sit", "jump")]
    assert actdet.evaluate(name, truth, protocol="activitynet", **options).average_map == 0.25


@pytest.mark.parametrize("made_by", [{"labels": ["jump"]}, {"labels": ["a person jumps"]}])
@pytest.mark.parametrize("name", ["p.csv", "p.json"])
def test_a_detector_that_found_nothing_scores_0(made_by, name):
    actdet.write(timeline(made_by, v=VideoTimeline(duration=30)), name)
    assert actdet.evaluate(name, timeline(v=[JUMP]), diagnose=True).average_map == 0


@pytest.mark.parametrize("rows", ["", "v,(nothing found),0,0,\n"])
def test_any_sheet_without_detections_scores_0(rows, cli):
    Path("p.csv").write_text(f"video,label,start_s,end_s,score\n{rows}")
    status, output, _ = cli("eval", "p.csv", write_labels("l.csv", [("v", *JUMP)]))
    assert status == 0 and ["mAP", "1", *["0.0"] * 6] in map(str.split, output.splitlines())
