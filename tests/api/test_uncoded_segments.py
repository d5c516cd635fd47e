"""A sheet from the report may hold segments outside its coded spans, or have no coded time."""

import pytest
from factories import labelled_features, noise_video, write_labels

import actdet
from actdet import ActdetError, Segment, Timeline, VideoTimeline

NOT_CODED = [("a", "x", 0.2, 0.8), ("a", "(coded)", 0, 0)]
IN_PART = [("b", "x", 0.2, 0.6), ("b", "x", 1.4, 1.6), ("b", "(coded)", 0, 1.3)]


@pytest.fixture
def reviewed():
    return write_labels("reviewed.csv", NOT_CODED + IN_PART)


@pytest.fixture
def videos():
    return [noise_video(f"{name}.mp4", 40, seed) for seed, name in enumerate("ab")]


@pytest.mark.parametrize("name", ["o.csv", "o.json", "o.xlsx", "o.boris"])
def test_it_reads_back(reviewed, name):
    actdet.convert(reviewed, name)
    a, b = actdet.read(name).videos.values()
    assert (a.segments, a.observed) == ([Segment("x", 0.2, 0.8)], [])
    assert (len(b.segments), b.observed) == (2, [(0, 1.3)])


def test_summary_convert_and_eval_say_what_they_leave_out(reviewed, cli):
    assert "Left out 2 bouts where nothing was coded" in cli("summary", reviewed)[2]
    messages = cli("convert", reviewed, "o.frames.csv", "--label-rate", 25)[2]
    assert "left out 2 segments where nothing was coded" in messages
    found = Timeline({name: VideoTimeline([Segment("x", 0.2, 0.6, 0.9)]) for name in "ab"})
    scores = actdet.evaluate(found, reviewed)
    assert (scores.videos, scores.average_map) == (1, 1)
    assert "1 video without coded time, left out: a." in scores.notes
    assert "2 labelled segments outside the coded and readable time, left out." in scores.notes
    with pytest.raises(ActdetError, match=r"No time is both coded .* in a, .* Mark time"):
        actdet.evaluate(found, write_labels("none.csv", NOT_CODED))


def test_search_takes_segments_without_coded_time_as_examples():
    rows = labelled_features("videos")
    examples = [row for row in rows if row[0] == "videos0"]
    like = write_labels("reviewed.csv", [*examples, ("videos0", "(coded)", 0, 0)])
    found = actdet.detect("videos", like=like, threshold=0)
    assert actdet.evaluate(found, write_labels("all.csv", rows)).map[0] > 0.8


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (NOT_CODED, "mark no time as coded in a"),
        ([*NOT_CODED[:1], ("a", "(coded)", 0, 0.001)], "mark no time as coded in a"),
        ([*NOT_CODED, *IN_PART[1:]], "No labelled segment lies in coded time"),
    ],
)
def test_train_refuses_before_any_extraction(videos, extracted, rows, problem):
    with pytest.raises(ActdetError, match=rf"{problem}.* checked in the report.*\(coded\)"):
        actdet.train(videos, write_labels("reviewed.csv", rows))
    assert not extracted


def test_train_extracts_no_video_without_coded_time(videos, reviewed, extracted, brief, cli):
    status, _, messages = cli("train", *videos, "--labels", reviewed)
    assert (status, set(extracted)) == (0, {"b.mp4"})
    assert "Left out 1 video without coded time: a." in messages
