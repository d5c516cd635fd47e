import csv
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.errors import InputError
from actdet.formats import WRITTEN
from actdet.formats.marks import CODED_TO_END
from actdet.formats.media import base_name
from actdet.support.text import tidy
from actdet.timeline import AMBIGUOUS, CODED, UNREADABLE, MadeBy


def _is_free(name):
    """The marks' names are reserved, in any letter case."""
    return name and name.lower() not in (CODED, CODED_TO_END, AMBIGUOUS, UNREADABLE)


names = st.sampled_from(
    ["=1+1", "'=x", "-", "<b>", 'a, "b"', "歩く & 走る", "007", "NA"]
) | st.text(st.characters(exclude_categories=["C"]), min_size=1).map(tidy).filter(_is_free)
ids = names.filter(base_name)  # "/" is no file's name
milliseconds = st.tuples(st.integers(0, 5000), st.integers(1, 5000))
spans = milliseconds.map(lambda pair: (pair[0] / 1000, sum(pair) / 1000))
notes = st.none() | st.sampled_from(["Ann", "=Bo", "歩く"])
labels = st.builds(
    lambda label, span, who, how: Segment(label, *span, subject=who, modifier=how),
    *(st.just("a") | names, spans, notes, notes),
)
predictions = st.builds(
    lambda segment, score, a, b: replace(segment, score=score, start_interval=a, end_interval=b),
    *(labels, st.floats(0.001, 1).map(lambda score: round(score, 5)), spans, spans),
)
WITHOUT_SEGMENTS = ".charades.txt", ".frames.csv"
TWO_WAY = [e for e, f in WRITTEN.items() if f.read and e not in WITHOUT_SEGMENTS]
NOT_HELD = dict.fromkeys(
    [".eaf", ".boris", ".labelstudio.json"], ("start_interval", "end_interval")
)
NOT_HELD[".txt"] = "start_interval", "end_interval", "subject", "modifier"


def _held_by_all(segment):
    """Exact repeats are read once."""
    return segment.label, segment.start, segment.end


@pytest.mark.parametrize("ending", TWO_WAY)
@pytest.mark.parametrize("segments", [labels, predictions], ids=["labels", "predictions"])
@settings(max_examples=25)
@given(data=st.data())
def test_every_format_returns_what_it_was_given(ending, segments, data):
    videos = st.builds(
        VideoTimeline, st.lists(segments, min_size=1, max_size=5, unique_by=_held_by_all)
    )
    timeline = Timeline(data.draw(st.dictionaries(ids, videos, min_size=1, max_size=3)))
    with TemporaryDirectory() as folder:
        path = Path(folder, f"t{ending}")
        actdet.write(timeline, path, label_rate=1000)
        read = actdet.read(path if path.exists() else Path(folder, "t"))

    def held(segment):
        is_instant = ending == ".eaf" and round(segment.end - segment.start, 6) == 0.001
        end = segment.start if is_instant else segment.end
        return replace(segment, end=end, **dict.fromkeys(NOT_HELD.get(ending, ())))

    assert Counter(read.rows()) == Counter((v, held(s)) for v, s in timeline.rows())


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


@pytest.mark.parametrize("ending", [ending for ending in TWO_WAY if ending != ".txt"])
def test_coded_and_lost_spans_survive(ending):
    labels = VideoTimeline([Segment("a", 1, 2)], coded=[(0, 9)], ambiguous=[(3, 4)])
    for video in (labels, VideoTimeline([Segment("a", 1, 2, 0.5)], lost=[(5, 6)])):
        actdet.write(Timeline({"v": video}), f"t{ending}", label_rate=25)
        assert replace(actdet.read(f"t{ending}").videos["v"], subset=None) == video


@pytest.mark.parametrize(
    ("ending", "spans"),
    [
        *((e, [(0, 0), (1.27, 1.27)]) for e in (".csv", ".xlsx", ".json", ".boris", ".txt")),
        (".eaf", [(0, 0), (1.27, 1.27)]),
        *((e, [(0, 0.1), (1.2, 1.3)]) for e in (".labelstudio.json", ".frames.csv")),
    ],
)
@pytest.mark.parametrize("score", [None, 0.5])
def test_an_instant_stays_one_or_gets_the_least_length(ending, spans, score):
    hits = [Segment("hit", time, time, score) for time in (0, 1.27)]
    actdet.write(Timeline({"v": VideoTimeline(hits, 2)}), name := f"v{ending}", label_rate=10)
    rate = 10 if WRITTEN[ending].counts_frames else None
    assert [(s.start, s.end) for _, s in actdet.read(name, label_rate=rate).rows()] == spans
    if spans[0] == (0, 0):
        assert not actdet.read(name, point_width=0).rows()


def test_boris_gets_point_events_unless_the_behaviour_also_has_a_state():
    segments = [Segment("hit", 1, 1), Segment("run", 2, 2), Segment("run", 3, 4)]
    actdet.write(Timeline({"v": VideoTimeline(segments)}), "v.boris")
    kinds = json.loads(Path("v.boris").read_text())["behaviors_conf"].values()
    assert [kind["type"] for kind in kinds] == ["Point event", "State event"]
    spans = [(s.start, s.end) for _, s in actdet.read("v.boris").rows()]
    assert spans == [(1, 1), (2, 2.001), (3, 4)]


@pytest.mark.parametrize("name", ["t.vtt", "t.srt", "t.otio", "t.ffmetadata"])
def test_players_get_an_instant(name):
    actdet.write(Timeline({"v": VideoTimeline([Segment("hit", 1, 1)])}), name)
    assert "hit" in Path(name).read_text()


@pytest.mark.parametrize("name", ["t.csv", "t.vtt", "t.srt", "t.otio", "t.ffmetadata"])
def test_a_lost_span_never_looks_like_a_quiet_one(name):
    timeline = Timeline({"v": VideoTimeline(lost=[(5, 6)])}, MadeBy(kind="ready"))
    actdet.write(timeline, name)
    assert "(unreadable)" in Path(name).read_text()
    assert [(row.label, row.total_s) for row in actdet.summarise(timeline)] == [("(unreadable)", 1)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.json", "{", "not valid JSON"),
        ("l.json", "[" * 100_000, "nested too deeply"),
        ("l.json", "[]", "neither `results`"),
        ("l.json", '{"format_version": 2, "results": {}}', "newer actdet"),
        ("l.json", '{"database": {"v": {}}}', "video v: .*'annotations' is missing"),
        ("l.json", '{"results": {"v": [7]}}', "video v: is not laid out as .*ActivityNet's layout"),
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
