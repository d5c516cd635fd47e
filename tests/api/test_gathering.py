"""Runs of `detect` add to one file, without parsing the videos that are in it."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.api.gathering import add_videos, gather_into
from actdet.formats.benchmarks import activitynet
from actdet.timeline import MadeBy

PATH, MADE_BY = Path("preds.json"), MadeBy(kind="trained")
NAMES = ["a", "a b", "a  b ", "a\nb", "\xe9", "e\u0301", 'a"b\\', "a,", '},"videos":{', "歩く"]


def found(name, content=0, folder="x"):
    segments = [Segment('says "hi", twice', content, 9, 0.5)]
    path = str(Path(folder, "v.mp4").resolve())
    video = VideoTimeline(segments, 10, path=path, fingerprint=f"content {content}")
    return Timeline({name: video}, MADE_BY)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 2), st.sampled_from("xy"))))
def test_the_file_holds_what_gathering_in_memory_gives(runs):
    PATH.unlink(missing_ok=True)
    expected = Timeline(made_by=MADE_BY)
    for run in [("first",), *runs]:
        gather_into(PATH, found(*run))
        add_videos(expected, found(*run))
    assert actdet.read(PATH).videos == expected.videos


def test_only_namesakes_are_parsed(monkeypatch):
    for content, name in enumerate("bac"):
        gather_into(PATH, found(name, content))
    parsed, parse = [], activitynet.parse
    monkeypatch.setattr(
        activitynet, "parse", lambda doc, path: parsed.extend(doc["results"]) or parse(doc, path)
    )
    gather_into(PATH, found("b"))
    assert parsed == ["b"]


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_file_in_another_layout_keeps_its_videos(indent):
    gather_into(PATH, found("a"))
    PATH.write_text(json.dumps(json.loads(PATH.read_text()), indent=indent))
    gather_into(PATH, found("b"))
    assert actdet.read(PATH).videos == found("a").videos | found("b").videos
