"""The stretches that the page offers for labelling, and their order."""

import json
from importlib.resources import files

import numpy as np
import pytest

from actdet.reports.stretches import cut_into_stretches
from actdet.timeline import Segment, VideoTimeline

CALL = """([text, counts, count]) => {
  const videos = Object.entries(JSON.parse(text)).map(([name, stretches]) => ({ name, stretches }));
  const all = videos.flatMap((video) => video.stretches.map((stretch) => ({ ...stretch, video })));
  const offers = labellingOrder(all, new Map(counts), count);
  return offers.map(({ stretch, reason }) => [stretch.video.name, stretch.start, reason]);
}"""


@pytest.fixture(scope="module")
def order(browser):
    """Gives the video, the start and the reason of each offer."""
    page = browser.new_page()
    page.add_script_tag(content=files("actdet.reports").joinpath("web/order.js").read_text("utf-8"))

    def offers(videos, count, checked=(), counts=None):
        marked = {
            name: [x | {"isChecked": (name, x["start"]) in checked} for x in stretches]
            for name, stretches in described(videos).items()
        }
        pairs = list(map(list, (counts or {}).items()))
        return list(map(tuple, page.evaluate(CALL, [json.dumps(marked), pairs, count])))

    yield offers
    page.close()


def described(videos):
    return {name: cut_into_stretches(video, video.duration) for name, video in videos.items()}


def finding(*found, duration=400):
    return VideoTimeline([Segment(label, t, t + 2, score) for label, t, score in found], duration)


@pytest.mark.parametrize(
    ("duration", "edges"),
    [(0.5, [0, 0.5]), (29, [0, 29]), (41.2, [0, 20, 41.2]), (55, [0, 20, 40, 55])],
)
def test_stretches_tile_a_video_at_fixed_times(duration, edges):
    stretches = described({"a": VideoTimeline(duration=duration)})["a"]
    assert [x["start"] for x in stretches] == edges[:-1]
    assert [x["end"] for x in stretches] == edges[1:]


def test_unreadable_stretches_are_left_out():
    stretches = described({"a": VideoTimeline(duration=80, lost=[(15, 55)])})["a"]
    assert [x["start"] for x in stretches] == [0, 60]


def test_a_stretch_keeps_each_labels_best_score_and_no_mere_guess():
    video = finding(("a", 1, 0.4), ("a", 5, 0.7), ("b", 5, 0.01), ("c", 99, None), duration=40)
    assert [x["found"] for x in described({"a": video})["a"]] == [[["a", 0.7]], [["c", 1]]]


def test_bare_videos_take_turns_and_each_is_spread(order):
    offers = order({name: VideoTimeline(duration=420) for name in "abc"}, 6)
    assert {name for name, *_ in offers[:3]} == set("abc")
    for name in "abc":
        assert all(np.diff(sorted(start for video, start, _ in offers if video == name)) > 60)


def test_every_unchecked_stretch_is_offered_once_and_always_in_the_same_order(order):
    rng = np.random.default_rng(0)
    videos = {name: VideoTimeline(duration=160) for name in "ab"}
    videos["c"] = finding(("x", 30, 0.5), ("y", 90, 0.9), duration=160)
    everything = [(name, start) for name in "abc" for start in range(0, 160, 20)]
    checked = [everything[i] for i in rng.permutation(24)[:7]]
    offers = order(videos, 100, checked)
    assert sorted([offer[:2] for offer in offers] + checked) == everything
    assert order(videos, 5, checked) == offers[:5]
    assert order(videos, 4, [*checked, offers[0][:2]]) == offers[1:5]
    assert order(videos, 5, everything) == order({}, 5) == []


def test_the_matches_of_a_search_come_before_other_footage(order):
    video = finding(("fall", 1005, 0.9), ("fall", 3005, 0.4), duration=3600)
    assert order({"a": video}, 3) == [
        ("a", 3000, "the detector is unsure of fall"),
        ("a", 1000, "it may show fall, of which you have few examples"),
        ("a", 2000, "it spreads the labels over the footage"),
    ]


@pytest.mark.parametrize("rare", ["fall", "__proto__"])
def test_a_rare_label_comes_before_a_common_one(order, rare):
    videos = {"a": finding(("walk", 25, 0.5), (rare, 305, 0.9))}
    assert [x[1] for x in order(videos, 2, counts={"walk": 40, rare: 1})] == [300, 20]
    assert [x[1] for x in order(videos, 2, counts={"walk": 1, rare: 40})] == [20, 300]


def test_a_label_whose_detections_were_all_rejected_gives_way(order):
    videos = {"a": finding(*(("wrong", t, 0.5) for t in range(0, 300, 20)), ("right", 385, 0.5))}
    checked = [("a", start) for start in range(0, 200, 20)]
    assert order(videos, 1, checked, {"right": 4})[0][1] == 380
