"""A video is resolved once, whichever command, shard or earlier run has met it."""

import itertools
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from factories import labelled_features, noise_video, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline

CAMERAS = ["v/cam1/clip.mp4", "v/cam2/clip.mp4"]


def paths_in(timeline):
    return {
        name: Path(v.path).relative_to(Path.cwd()).as_posix() for name, v in timeline.videos.items()
    }


@pytest.fixture
def cameras():
    return [noise_video(path, seed=seed) for seed, path in enumerate(CAMERAS)]


def test_a_video_comes_once_however_it_was_named_before(cli, cameras, extracted):
    expected = dict(zip(["cam1/clip", "cam2/clip"], CAMERAS, strict=True))
    for video in cameras:
        cli("detect", video)
    assert list(paths_in(actdet.read("preds.json")).values()) == CAMERAS
    for inputs in (["v"], []):
        assert cli("detect", *inputs)[0] == 0
        assert paths_in(actdet.read("preds.json")) == expected
    assert paths_in(actdet.detect()) == expected
    assert (extracted, list(Path().glob("preds.*.json"))) == (CAMERAS, [])


def test_an_id_does_not_depend_on_what_the_feature_folder_holds(cameras):
    assert [list(actdet.detect(video).videos) for video in cameras] == [["clip"], ["clip"]]


def test_a_renamed_video_is_one_and_a_copy_is_another(cli):
    cli("detect", noise_video("a.mp4"))
    cli("detect", Path("a.mp4").rename("b.mp4"))
    cli("detect", shutil.copy("b.mp4", "c.mp4"))
    for timeline in (actdet.read("preds.json"), actdet.detect()):
        assert paths_in(timeline) == {"b": "b.mp4", "c": "c.mp4"}


def test_the_present_video_keeps_its_id_beside_the_features_of_the_one_that_it_replaced():
    actdet.extract(noise_video("v.mp4", 16), stride=8)
    actdet.extract(noise_video("v.mp4", 32, seed=1))
    assert [(x[:2], v.duration) for x, v in actdet.detect().videos.items()] == [
        ("v", 1.28),
        ("v~", 0.64),
    ]


def test_shards_search_with_the_same_examples():
    labels = write_labels("l.csv", labelled_features("vid", videos=4))
    whole = actdet.detect("vid", like=labels, threshold=0)
    parts = [actdet.detect("vid", like=labels, threshold=0, shard=f"{i}/2") for i in range(2)]
    assert all(part.rows() for part in parts)
    assert set(parts[0].rows() + parts[1].rows()) == set(whole.rows())


def test_clips_come_from_a_video_beside_the_sheet_that_names_it_by_its_id():
    noise_video("study/cam.MOV", format="mov")
    [clip] = actdet.clips(write_labels("study/labels.csv", [("cam", "walk", 0, 0.2)]))
    assert actdet.info(clip)["stated_duration_s"] == pytest.approx(0.2, abs=0.05)


def test_a_feature_file_can_be_shared_without_the_users_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "ann"))
    video = noise_video("ann/videos/v.mp4")
    for folder, expected in (("ann/features", "../videos/v.mp4"), ("shared", "~/videos/v.mp4")):
        [path] = actdet.extract(video, folder).values()
        with np.load(path) as archive:
            assert json.loads(str(archive["meta"]))["source"]["path"] == expected
        assert b"/ann/" not in path.read_bytes()
        assert paths_in(actdet.detect(folder)) == {"v": "ann/videos/v.mp4"}


def lines_run(function, size):
    """The work that it does, in a measure that no other process can disturb."""
    function(2)  # which imports what it needs
    events, before = itertools.count(), sys.gettrace()

    def count(*_):
        next(events)
        return count

    sys.settrace(count)
    try:
        function(size)
    finally:
        sys.settrace(before)
    return next(events)


@pytest.mark.parametrize("form", ["day{}/cam.mp4", "C:/other/day{}/cam.mp4", "night{}/cam.mp4"])
def test_namesakes_cost_eval_no_more_than_other_videos(form):
    def evaluate(count):
        found = {
            f"day{n}/cam": VideoTimeline([Segment("a", 1, 2, 0.5)], 9, f"/v/day{n}/cam.mp4", str(n))
            for n in range(count)
        }
        names = ["day0/cam", *map(form.format, range(1, count))]
        true = {name: VideoTimeline([Segment("a", 1, 2)]) for name in names}
        scores = actdet.evaluate(Timeline(found), Timeline(true))
        assert scores.average_map == pytest.approx(1 / count if "night" in form else 1)

    assert lines_run(evaluate, 200) < 11 * lines_run(evaluate, 20)


@pytest.mark.parametrize("command", ["summarise", "transitions", "evaluate"])
def test_ten_times_the_coded_spans_cost_ten_times_as_much(command):
    def run(count):
        segments = [Segment("ab"[n % 2], 5 * n + 1, 5 * n + 2) for n in range(2 * count)]
        coded = [(10 * n, 10 * n + 8) for n in range(count)]
        labels = Timeline({"v": VideoTimeline(segments, 10 * count, coded=coded)})
        assert getattr(actdet, command)(*[labels] * (1 + (command == "evaluate")))

    assert lines_run(run, 500) < 11 * lines_run(run, 50)
