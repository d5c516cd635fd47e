"""What `report` puts in its page. The page itself is tested in a browser, in test_page*.py."""

import json
import math
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from factories import noise_video, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.inputs import COPIES_FOLDER
from actdet.labels import match
from actdet.sources import videos_at
from actdet.support.files import fingerprint
from actdet.timeline import UNKNOWN, MadeBy, Region

STORED = Path(__file__).parents[1] / "stored"
MADE_BY = MadeBy(kind="trained", threshold=0.1)


def data_of(path="report.html"):
    text = Path(path).read_text(encoding="utf-8")
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', text)[1])


def reported(source, **options):
    return data_of(actdet.report(source, "page.html", **options))


def key_of(name="v", made_by=MADE_BY, **about):
    return reported(Timeline({name: VideoTimeline(**about)}, made_by))["videos"][0]["key"]


def test_the_page_holds_its_scripts_and_no_label_passes_for_a_placeholder():
    labels = ["@KEY@", "@STYLE@", "@DATA@", '<script src="main.js"></script>', "\\1"]
    data = reported(Timeline({"v": VideoTimeline([Segment(x, 0, 1) for x in labels])}))
    assert data["labels"] == sorted(labels)
    assert "<script src" not in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["pdan.json", "pdan.csv"])
def test_the_key_of_edits_from_release_0_3_0_is_unchanged(name):
    assert reported(STORED / "0.3.0" / name)["key"] == "7e6c028c02370cc69ef0372b"


def test_a_videos_key_follows_its_content():
    noise_video("a.mp4")
    noise_video("other.mp4", seed=1)
    shutil.copy("a.mp4", "b.mp4")
    found, drawn = [Segment("x", 0, 0.2, 0.9)], [Segment("x", 0, 0.2)]
    plain = key_of(path="a.mp4")
    assert key_of("w", path="b.mp4", segments=found) == plain
    assert key_of(made_by=MadeBy(), path="a.mp4", segments=drawn) == plain
    assert key_of(fingerprint=fingerprint(Path("a.mp4"))) == plain
    assert key_of(path="a.mp4", fps=30) == key_of(path="a.mp4", fps=30.0)
    others = [
        key_of(path="other.mp4"),
        key_of(path="a.mp4", fps=30),
        *(key_of(), key_of("w"), key_of(segments=found)),
    ]
    assert len({plain, *others}) == 1 + len(others)
    copies = Timeline({name: VideoTimeline(path="a.mp4") for name in "abc"}, MADE_BY)
    keys = [video["key"] for video in reported(copies)["videos"]]
    assert keys[0] == plain
    assert len(set(keys)) == 3


def test_the_report_of_another_video_of_the_same_name_is_kept():
    for seed in (1, 1, 2):
        Path(f"day{seed}").mkdir(exist_ok=True)
        path = noise_video(f"day{seed}/cam.mp4", seed=seed)
        actdet.report(Timeline({"cam": VideoTimeline(path=str(path))}, MADE_BY))
        assert len(list(Path().glob("report*.html"))) == seed


def test_the_page_knows_each_videos_clock_and_spans():
    noise_video("a.mp4", 50)
    videos = {
        "a.mp4": VideoTimeline(coded=[], fps=50, regions=[Region("left", (0, 0, 32, 32))]),
        "b": VideoTimeline([Segment("x", 1, 3)], coded=[(1, math.inf)], ambiguous=[(1, 2)]),
    }
    data = reported(Timeline(videos))
    names = "duration", "has_duration", "frame_s", "stretch", "subjects", "ambiguous", "coded"
    assert [[video[name] for name in names] for video in data["videos"]] == [
        [1, True, 0.02, 0.5, ["left"], [], []],
        [3, False, 0.04, 1, [], [[1, 2]], [[1, 1e9]]],
    ]
    assert (data["is_labels"], data["tiou"]) == (True, None)


def test_labels_are_offered_with_the_commonest_first():
    found = [Segment(label, i, i + 1, 0.5) for i, label in enumerate(["c", "b", UNKNOWN, UNKNOWN])]
    true = Timeline({"v": VideoTimeline([Segment("c", 0, 1), Segment("true", 2, 3)])})
    timeline = Timeline({"v": VideoTimeline(found)}, replace(MADE_BY, labels=["a", "b", "c"]))
    data = reported(timeline, labels=true)
    assert (data["labels"], data["is_labels"]) == (["c", "b", "true", "a"], False)


def test_detections_are_marked_only_where_the_labels_can_judge_them():
    noise_video("v.mp4", 300)
    spans = [("a", 0, 2), ("a", 0, 1.8), ("b", 0, 2), ("a", 1.5, 3), ("a", 7, 8), ("a", 10, 11)]
    found = [Segment(*span, 0.9 - i / 10) for i, span in enumerate(spans)]
    true = [Segment("a", 10, 11), Segment("b", 4, 5), Segment("a", 0, 2)]
    videos = {"v": VideoTimeline(found, path="v.mp4"), "unlabelled": VideoTimeline(found)}
    data = reported(
        Timeline(videos, MADE_BY), labels=Timeline({"v": VideoTimeline(true, coded=[(0, 9)])})
    )
    video, unlabelled = data["videos"]
    assert data["tiou"] == 0.5
    assert [s.get("match", s.get("error")) for s in video["segments"]] == [
        *(2, "double detection", "wrong label", "localisation", "background", None)
    ]
    assert [s.get("counts") for s in video["truth"]] == [None, True, True]
    assert all(video["pictures"][s["picture"]] for s in video["truth"])
    assert not any(s.keys() & {"match", "error"} for s in unlabelled["segments"])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["plain", "subjects", "regions", "pooled regions"])
def test_the_marks_agree_with_eval_at_any_threshold(kind, seed):
    rng = np.random.default_rng(seed)

    def segments(count, subjects, is_scored):
        return [
            Segment(
                str(rng.choice(["a", "b"])),
                start := rng.uniform(0, 40),
                start + rng.uniform(4, 8),
                round(rng.uniform(0.1, 1), 1) if is_scored else None,
                subject=subjects[rng.integers(len(subjects))],
            )
            for _ in range(count)
        ]

    seen = [None] if kind == "plain" else ["ann", "bob", "only found"]
    acting = ["ann", "bob", "only true"] if kind in ("subjects", "regions") else [None]
    regions = [Region(name, (0, 0, 16, 16)) for name in seen] if "regions" in kind else []
    found = {
        name: VideoTimeline(segments(30, seen, True), 50, regions=regions, trained_on=name == "t")
        for name in "uvwt"
    }
    true = {name: VideoTimeline(segments(15, acting, False)) for name in "vwtx"}
    true["w"].coded, found["v"].lost = [(5, 30)], [(40, 50)]
    timeline, labels = Timeline(found, MADE_BY), Timeline(true)
    videos = reported(timeline, labels=labels)["videos"]
    for threshold in (0, 0.5):
        expected = actdet.evaluate(timeline.above(threshold), labels, diagnose=True).diagnosis
        shown = [s for video in videos for s in video["segments"] if s["score"] >= threshold]
        right = sum("match" in s for s in shown)
        assert right == expected.true_positives > 0
        errors = {kind: cost.count for kind, cost in expected.false_positives.items()}
        assert Counter(s["error"] for s in shown if "error" in s) == Counter(errors)
        counted = sum("counts" in s for video in videos for s in video["truth"] or [])
        assert counted == sum(group.segments for group in expected.by_length.values())
    for video in videos:
        for s in (s for s in video["segments"] if "match" in s):
            assert video["truth"][s["match"]].items() >= {("label", s["label"]), ("counts", True)}


def test_a_thumbnail_that_fails_costs_only_itself(caplog):
    noise_video("v.mp4", 50)
    regions = [Region("in", (0, 0, 32, 32)), Region("out", (60, 0, 32, 32))]
    spans = [(0, "in"), (0.4, "out"), (math.nextafter(0.88, 0), "in"), (1.5, "in"), (9, "in")]
    found = [Segment("x", time, time, 0.5, subject=subject) for time, subject in spans]
    [video] = reported(Timeline({"v.mp4": VideoTimeline(found, regions=regions)}))["videos"]
    assert [s["picture"] for s in video["segments"]] == [0, None, 1, 2, None]
    assert caplog.text.count("Some pictures are missing") == 1


def test_videos_are_reported_without_detection_and_without_torch():
    noise_video("in/a.mp4", 50)
    noise_video("in/sub/b.h264", 25, seed=1)
    code = "import actdet, sys; actdet.report('in'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    data = data_of()
    assert (data["is_labels"], data["labels"], data["scores"]) == (False, [], None)
    names = "id", "duration", "has_duration", "coded", "segments"
    assert [[video[name] for name in names] for video in data["videos"]] == [
        ["a", pytest.approx(2), True, [], []],
        ["sub/b", pytest.approx(1), True, [], []],
    ]
    assert data["videos"][0]["key"] == key_of(path="in/a.mp4")


def test_videos_take_a_rate_regions_and_labels(cli):
    noise_video("a.mp4", 50)
    noise_video("b.avi", 50, codec="mpeg4")
    labels = write_labels("l.csv", [("a", "x", 0, 0.5)])
    options = "--fps", 50, "--crop", "left=0,0,32,32", "--labels", labels
    status, _, messages = cli("report", "a.mp4", "b.avi", *options)
    assert (status, "note:" in messages) == (0, False)
    data = data_of()
    assert (data["scores"], data["tiou"], data["labels"]) == (None, None, ["x"])
    a, b = data["videos"]
    for video, stretch in ((a, 0.5), (b, 1)):
        clock = video["duration"], video["frame_s"], video["stretch"]
        assert (clock, video["subjects"]) == (pytest.approx((1, 0.02, stretch)), ["left"])
    assert a["segments"] == [{"label": "x", "start": 0, "end": 0.5, "picture": 0}]
    assert (data["is_labels"], a["coded"], b["coded"]) == (True, None, [])
    status, _, messages = cli("report", "a.mp4", "--crop", "60,0,32,32")
    assert (status, "reaches outside" in messages) == (1, True)


def test_videos_of_one_id_get_names_that_train_can_match():
    files = ["a/day1/cam.mp4", "day2/cam.mp4", "day2/cam.mov", "b/day1/cam.mp4", "day3/cam.mp4"]
    files += ["day2/own.mp4", "c/day3/cam.mp4"]
    for seed, file in enumerate(files):
        noise_video(file, seed=seed)
    folders = ["a/day1", "day2", "b/day1", "day3", "c"]
    addresses = {v["id"]: v["address"] for v in reported([*folders, "a/day1/cam.mp4"])["videos"]}
    assert len(addresses) == len(files)
    assert addresses.keys() >= {"a/day1/cam.mp4", "cam.mov", "own", "day3/cam"}
    labels = actdet.read(write_labels("l.csv", [(name, name, 0, 1) for name in addresses]))
    matched, others = match(labels, videos_at(folders)[0])
    assert not others
    assert {v.segments[0].label: f"./{x.file}" for x, v in matched.items()} == addresses


def test_a_bad_video_is_reported_and_the_rest_go_on(cli):
    noise_video("in/good.mp4")
    Path("in/bad.mp4").write_text("no video")
    Path("f.npz").write_text("")
    status, _, messages = cli("report", "in", "gone.mp4", "f.npz")
    assert status == 1
    assert all(x in messages for x in ("bad.mp4: ", "gone.mp4: ", "holds features", "Wrote"))
    assert [video["id"] for video in data_of()["videos"]] == ["good"]
    status, _, messages = cli("report", "in/bad.mp4", "-o", "none.html")
    assert (status, len(messages.splitlines()), Path("none.html").exists()) == (1, 1, False)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["a.csv", "v.mp4"], "a.csv is a timeline, and v.mp4 is not"),
        (["a.csv", "b.json"], "are both timelines"),
        (["v.mp4", "--videos", "."], "--videos: "),
    ],
)
def test_a_report_is_of_one_timeline_or_of_videos(cli, arguments, problem):
    status, _, messages = cli("report", *arguments)
    assert (status, problem in messages) == (2, True)


def test_a_folder_with_any_video_stands_for_its_videos(cli):
    Path("in").mkdir()
    write_labels("in/l.csv", [("v", "x", 0, 0.2)])
    assert data_of(actdet.report(predictions="in"))["is_labels"]
    noise_video("in/v.mp4")
    assert "add --labels in" in cli("report", "in")[2]
    assert not data_of()["is_labels"]
    assert reported("in", videos="in")["labels"] == reported("in", labels="in")["labels"] == ["x"]


def test_a_copy_is_made_once_for_a_timeline_or_a_video(cli):
    noise_video("my v.avi", 25, codec="mpeg4")
    write_labels("l.csv", [("my v.avi", "x", 0, 0.2)])
    assert "making a copy" in cli("report", "l.csv", "--fps", 30)[2]
    [copy] = Path(COPIES_FOLDER).iterdir()
    assert "making a copy" not in cli("report", "l.csv", "--fps", 30)[2]
    [video] = data_of()["videos"]
    assert (video["address"], video["stretch"]) == (f"./{copy}", 1)

    Path("my v.avi").rename("moved.avi")
    assert "making a copy" not in cli("report", ".", "--fps", 30)[2]
    assert [video["id"] for video in data_of()["videos"]] == ["moved"]
    copy.write_bytes(copy.read_bytes()[:500])
    assert "making a copy" in cli("report", ".", "--fps", 30)[2]


def test_an_interrupted_copy_leaves_nothing(monkeypatch):
    def interrupted(video, path, report):
        path.write_bytes(b"part")
        raise KeyboardInterrupt

    monkeypatch.setattr("actdet.video.playback.Playback.write_copy", interrupted)
    with pytest.raises(KeyboardInterrupt):
        actdet.report(noise_video("v.mkv"))
    assert not list(Path(COPIES_FOLDER).iterdir())


def test_a_phrase_is_renamed_to_be_marked_against_the_labels():
    found = Timeline({"v": VideoTimeline([Segment("a person falls", 1, 2, 0.9)], 5)}, MADE_BY)
    labels = Timeline({"v": VideoTimeline([Segment("fall", 1, 2)])})
    [video] = reported(found, labels=labels, rename="a person falls=fall")["videos"]
    assert (video["segments"][0]["label"], video["segments"][0]["match"]) == ("fall", 0)
