"""The stretches that the page offers for labelling, and their order."""

import json
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from actdet.features import file
from actdet.features.file import Features, Header, VideoSource
from actdet.features.recipe import Recipe
from actdet.reports.stretches import describe
from actdet.support.files import fingerprint
from actdet.timeline import Region, Segment, Timeline, VideoTimeline

RECIPE = Recipe("0" * 40, window=25, stride=25)  # a step lasts a second
FOLDER = Path("features")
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
    page.add_script_tag(content=files("actdet.reports").joinpath("order.js").read_text("utf-8"))

    def offers(videos, count, checked=(), counts=None):
        marked = {
            name: [x | {"isChecked": (name, x["start"]) in checked} for x in own]
            for name, own in described(videos).items()
        }
        pairs = list(map(list, (counts or {}).items()))
        return list(map(tuple, page.evaluate(CALL, [json.dumps(marked), pairs, count])))

    yield offers
    page.close()


def described(videos):
    return describe(Timeline(videos), {k: v.duration for k, v in videos.items()}, [FOLDER])


def showing(name, scenes, skipped=None, recipe=RECIPE, region=None):
    """A video with stored features, in which each stretch shows the scene of that number."""
    looks = np.random.default_rng(0).normal(size=(10, 48))
    rows = looks[scenes].repeat(20, axis=0).astype(np.float16)
    source = VideoSource(f"{name}.mp4", name, len(rows), [], region=region)
    flags = None if skipped is None else np.repeat(skipped, 20)
    header, path = Header(recipe, source, "cpu", "fp32"), FOLDER / f"{name}{region or ''}.npz"
    FOLDER.mkdir(exist_ok=True)
    file.save(path, Features(header, {"rgb": rows}, recipe.times(len(rows)), flags))
    return VideoTimeline(duration=len(rows), fingerprint=name)


def finding(*found, duration=400):
    return VideoTimeline([Segment(label, t, t + 2, score) for label, t, score in found], duration)


def has_clusters(video):
    return all(stretch["clusters"] for stretch in described({"a": video})["a"])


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


def test_a_bare_video_finds_its_features_by_content():
    Path("renamed.mp4").write_bytes(b"content")
    video = showing(fingerprint(Path("renamed.mp4")), [0, 1])
    assert has_clusters(replace(video, fingerprint=None, path="renamed.mp4"))
    assert not has_clusters(replace(video, fingerprint="other", path="renamed.mp4"))


def test_features_of_another_rate_view_or_region_are_not_used():
    assert not has_clusters(replace(showing("a", [0, 1]), fps=12))
    assert not has_clusters(showing("b", [0, 1], recipe=RECIPE.mirrored))
    video = showing("c", [0, 1], region=(region := Region("left", (0, 0, 64, 64))))
    assert not has_clusters(video)
    assert has_clusters(replace(video, regions=[region]))


def test_damaged_feature_files_are_passed_over():
    videos = {name: showing(name, [0, 1, 2]) for name in "abc"}
    (FOLDER / "a.npz").write_bytes(b"PK")
    content = bytearray((FOLDER / "b.npz").read_bytes())
    content[1000:1010] = bytes(10)
    (FOLDER / "b.npz").write_bytes(content)
    assert len({json.dumps(own) for own in described(videos).values()}) == 2


def test_bare_videos_take_turns_and_each_is_spread(order):
    offers = order({name: VideoTimeline(duration=420) for name in "abc"}, 6)
    assert {name for name, *_ in offers[:3]} == set("abc")
    for name in "abc":
        assert all(np.diff(sorted(start for own, start, _ in offers if own == name)) > 60)


def test_every_unchecked_stretch_is_offered_once_and_always_in_the_same_order(order):
    rng = np.random.default_rng(0)
    videos = {name: showing(name, rng.integers(10, size=8)) for name in "ab"}
    videos["c"] = finding(("x", 30, 0.5), ("y", 90, 0.9), duration=160)
    everything = [(name, start) for name in "abc" for start in range(0, 160, 20)]
    checked = [everything[i] for i in rng.permutation(24)[:7]]
    offers = order(videos, 100, checked)
    assert sorted([offer[:2] for offer in offers] + checked) == everything
    assert order(videos, 5, checked) == offers[:5]
    assert order(videos, 4, [*checked, offers[0][:2]]) == offers[1:5]
    assert order(videos, 5, everything) == order({}, 5) == []


def test_what_is_unlike_the_checked_footage_comes_first(order):
    videos = {"a": showing("a", [0] * 30), "b": showing("b", [0] * 29 + [1])}
    offers = order(videos, 1, [("a", 0), ("a", 300)])
    assert offers == [("b", 580, "part of it is unlike anything checked")]


def test_idle_stretches_come_last(order):
    scenes = np.random.default_rng(0).integers(10, size=180)
    is_idle = np.arange(180) % 40 != 7
    offers = order({"a": showing("a", scenes, is_idle)}, 5)
    assert sorted(start for _, start, _ in offers) == list(20 * np.flatnonzero(~is_idle))
    assert len(order({"b": showing("b", [0, 0], [True, True])}, 5)) == 2


def test_a_video_without_features_gets_its_turn(order):
    videos = {"a": showing("a", [0, 1, 2] * 10), "b": VideoTimeline(duration=600)}
    assert "b" in [name for name, *_ in order(videos, 10)]


def test_the_matches_of_a_search_come_before_other_footage(order):
    video = showing("a", np.random.default_rng(0).integers(10, size=180))
    video.segments = finding(("fall", 1005, 0.9), ("fall", 3005, 0.4)).segments
    assert order({"a": video}, 2) == [
        ("a", 3000, "the detector is unsure of fall"),
        ("a", 1000, "it may show fall, of which you have few examples"),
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
