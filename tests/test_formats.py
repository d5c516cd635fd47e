import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.errors import InputError
from actdet.formats import FORMATS
from actdet.text import tidy

HEADER = "video,label,start_s,end_s\n"

names = st.sampled_from(
    ["=1+1", "'=x", "-", "<b>", 'a, "b"', "歩く & 走る", "007", "NA"]
) | st.text(st.characters(exclude_categories=["C"]), min_size=1).map(tidy).filter(bool)
spans = st.tuples(st.floats(0, 1e5), st.floats(0, 1e5)).map(lambda pair: tuple(sorted(pair)))
labels = st.builds(lambda label, span: Segment(label, *span), names, spans)
predictions = st.builds(
    lambda label, span, *rest: Segment(label, *span, *rest),
    *(names, spans, st.floats(0, 1), spans, spans),
)


@pytest.mark.parametrize(
    "suffix", [name for name, form in FORMATS.items() if form.render and "charades" not in name]
)
@pytest.mark.parametrize("segments", [labels, predictions], ids=["labels", "predictions"])
@given(data=st.data())
def test_every_format_returns_what_it_was_given(suffix, segments, data):
    videos = st.builds(VideoTimeline, st.lists(segments, min_size=1, max_size=4))
    timeline = Timeline(data.draw(st.dictionaries(names, videos, min_size=1, max_size=3)))
    text = FORMATS[suffix].render(timeline)
    assert FORMATS[suffix].parse(text, Path(), None).rows() == timeline.rows()


def test_predictions_have_activitynets_layout_and_the_stated_columns():
    timeline = Timeline({"v": VideoTimeline([Segment("=1+1", 1, 2, 0.5, (0.5, 1.5), (1.8, 2.2))])})
    actdet.write(timeline, "p.json")
    document = json.loads(Path("p.json").read_text())
    assert {"version", "external_data", "results"} <= set(document)
    intervals = {"start_interval": [0.5, 1.5], "end_interval": [1.8, 2.2]}
    assert document["results"]["v"] == [
        {"label": "=1+1", "segment": [1, 2], "score": 0.5, **intervals}
    ]
    actdet.convert("p.json", "p.csv")
    header, row = csv.reader(Path("p.csv").read_text().splitlines())
    assert header[:5] == ["video", "label", "start_s", "end_s", "score"]
    assert row == ["v", "'=1+1", "1.0", "2.0", "0.5", "0.5", "1.5", "1.8", "2.2"]


def test_labels_keep_subsets_and_spans_through_both_formats():
    part = VideoTimeline([Segment("a", 1, 2)], subset="x", coded=[(0, 9)], ambiguous=[(3, 4)])
    actdet.write(Timeline({"part": part, "empty": VideoTimeline(duration=5, subset="y")}), "a.json")
    actdet.convert("a.json", "b.csv")
    actdet.convert("b.csv", "c.json")
    empty = VideoTimeline(subset="y", coded=[(0, 5)])
    assert actdet.read("c.json").videos == {"part": part, "empty": empty}


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "v,café,1.5,75.25",
        "\ufeff" + HEADER.replace("\n", "\r\n") + "v,café,1.5,75.25\r\n",
        "End_S, note ,LABEL,Start (s),video\n 75.25 ,x, cafe\u0301 ,1.5,v\n",
        "video;label;start_s;end_s\nv;café;1,5;75,25\n",
        "video\tlabel\tstart_s\tend_s\nv\tcafé\t0:01.5\t00:01:15.250\n",
        "Week 1, room 2\n\n" + HEADER + "\nv,café,1.5,1:15.25,,\n,,,\n" + HEADER,
    ],
)
def test_sheets_as_people_save_them(text):
    Path("l.csv").write_text(text, encoding="utf-8", newline="")
    assert actdet.read("l.csv").rows() == [("v", Segment("café", 1.5, 75.25))]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.csv", "", "no column video, label"),
        ("l.csv", "video,label,start_s\nv,a,1\n", "no column end_s"),
        ("l.csv", "video,label,start_s,end_s,end_s\n", "end_s twice"),
        ("l.csv", HEADER + "v,a,1,2\n\nv,a,5,3\n", "row 4: the end, 3, lies before"),
        ("l.csv", HEADER + "v,a,soon,3\n", "row 2: start_s is 'soon'"),
        ("l.csv", HEADER + "v,a,1,nan\n", "row 2: end_s is 'nan'"),
        ("l.csv", HEADER + "v,,1,2\n", "row 2: the label is missing"),
        ("l.csv", HEADER + "v,a,1,5,2,5\n", "row 2: it has more cells"),
        ("l.csv", HEADER[:-1] + ',note\nv,a,1,2,"6 ft\nv,a,3,4,\n', "row 2: has a quote"),
        ("l.csv", HEADER + "v,café,1,2\n", "not UTF-8"),
        ("l.json", "{", "not valid JSON"),
        ("l.json", "[" * 100_000, "nested too deeply"),
        ("l.json", "[]", "neither `results`"),
        ("l.json", '{"format_version": 2, "results": {}}', "newer actdet"),
        ("l.json", '{"database": {"v": {}}}', "video v: the field 'annotations'"),
        ("l.json", '{"results": {"v": [7]}}', "video v: is not in ActivityNet's layout"),
        ("l.json", '{"results": {"v": [], "v": []}}', "'v' twice"),
        ("l.json", '{"results": {"v": [{"label": "a", "segment": [0, NaN]}]}}', "not a number"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_name_the_place_and_the_cause(name, text, cause):
    Path(name).write_text(text, encoding="latin-1")
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        actdet.read(name)


def test_real_activitynet_labels(data):
    labels = actdet.read(data / "labels/activitynet/activity_net.v1-2.val300.json")
    assert len(labels.videos) == 300
    assert labels.videos["cw0HRDIQ10I"].segments[0] == Segment("Clean and jerk", 9.54084, 12.80163)
