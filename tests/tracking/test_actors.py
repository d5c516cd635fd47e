"""An actor as a view: its square, its features, and the detectors and pages that use them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
from factories import film, route

import actdet
from actdet import Region, Segment, Timeline, Track, VideoTimeline
from actdet.features import file
from actdet.features.actors import nearest_other
from actdet.subjects import of_views
from actdet.video import Video, picture

DARK, RED = (30, 30, 30), (170, 20, 20)
QUICK = {"members": 1, "mirror": False, "epochs": 40}


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    for name in ("I3D", "SmallI3D"):
        monkeypatch.setattr(f"actdet.backbones.i3d.{name}.side", 64)


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_the_square_keeps_its_actor_in_the_middle_even_at_the_edge(rotation):
    path = route((0, 16, 12), (12, 304, 228))
    film("v.mp4", 12, [(path, DARK)], configure=lambda x: x.set_display_rotation(rotation))
    [actor] = actdet.track("v.mp4").videos["v"].regions
    with Video(Path("v.mp4")) as video:
        for [shown] in video.pictures_of([actor], 5, partial(picture.of_area, pixels=64 * 64)):
            is_dark = shown.pixels.max(axis=2) < 60
            assert np.allclose(np.argwhere(is_dark).mean(axis=0), 31.5, atol=6)
            assert 0.08 < is_dark.mean() < 0.25


def dashes(name, times):
    """Two actors, one above the other. Each dashes for a second at its times."""

    def path(y, starts):
        places = [(0, 60, y)]
        for start in starts:
            places += [(start, places[-1][1], y), (start + 1, 260 - places[-1][1], y)]
        return route(*places)

    film(f"{name}.mp4", 12, [(path(y, x), DARK) for y, x in zip((60, 180), times, strict=True)])
    segments = [
        Segment("dash", start, start + 1, subject=f"actor {number}")
        for number, starts in enumerate(times, 1)
        for start in starts
    ]
    return VideoTimeline(segments)


@pytest.fixture
def labels():
    times = {"a": ([1, 7], [4, 10]), "b": ([3, 9.5], [1, 6]), "c": ([2, 5], [8, 10.5])}
    return Timeline({name: dashes(f"videos/{name}", x) for name, x in times.items()})


def rows(timeline):
    return sorted((round(s.start), s.subject) for _, s in timeline.rows())


def test_a_detector_remembers_to_follow_actors_and_says_who_acts(labels):
    trained = actdet.train("videos", labels, actors=2, settings=QUICK, folds=2)
    truth = Timeline({"new": dashes("new", ([4, 9], [2, 7]))})
    found = actdet.detect("new.mp4", model=trained.path, output="found.json")
    assert rows(found) == rows(truth)
    assert actdet.evaluate("found.json", truth, tiou=[0.5]).average_map == 1
    assert len(actdet.read(trained.held_out_predictions).videos["a"].tracks) == 2
    Path("new.mp4").unlink()
    stored = actdet.detect("features/new@*", model=trained.path)
    assert stored.rows() == found.rows()


@pytest.mark.parametrize("subject", [None, "Ann"])
def test_labels_that_do_not_name_the_actor_give_a_detector_that_does_not(labels, subject, caplog):
    truth = Timeline({"new": dashes("new", ([4, 9], [2, 7]))})
    for video in (*labels.videos.values(), *truth.videos.values()):
        video.segments = [replace(s, subject=subject) for s in video.segments]
    trained = actdet.train("videos", labels, actors=2, settings=QUICK)
    assert "do not say which actor acts" in caplog.text
    found = actdet.detect("new.mp4", model=trained.path)
    assert rows(found) == [(start, None) for start in (2, 4, 7, 9)]


def test_detectors_and_features_of_the_other_kind_are_refused(labels, brief):
    whole = actdet.train("videos", labels, settings=QUICK, output="whole.safetensors").path
    with pytest.raises(actdet.UsageError, match="does not follow actors"):
        actdet.detect("videos", model=whole, actors=2)
    actdet.track("videos", actors=2, output="t.json")
    follows = actdet.train("videos", labels, tracks="t.json", settings=QUICK).path
    with pytest.raises(actdet.UsageError, match="trained with --tracks"):
        actdet.detect("videos", model=follows)
    with pytest.raises(actdet.IncompleteError, match="not of actors"):
        actdet.detect("features/a.npz", model=follows)


def test_search_by_name_and_by_example_is_for_each_actor(labels):
    found = actdet.detect("videos/a.mp4", actors=2, only="unknown action")
    truth = Timeline({"a": labels.videos["a"]})
    assert actdet.evaluate(found, truth, rename="unknown action=dash", tiou=[0.3]).average_map == 1
    like = actdet.detect("videos/a.mp4", actors=2, like=actdet.write(labels, "videos/l.csv"), top=4)
    assert {subject for _, subject in rows(like)} == {"actor 1", "actor 2"}
    with pytest.raises(actdet.UsageError, match="whose it is"):
        actdet.detect("videos/a.mp4", actors=2, like="videos/b.mp4@3-4")


def test_visits_share_one_view_and_tracks_that_are_made_anew_replace_the_old(extracted):
    there_and_back = route((1, -20, 100), (4, 340, 100), (7, 340, 160), (10, -20, 160))
    film("v.mp4", 11, [(there_and_back, DARK), (route((0, 40, 30), (11, 280, 30)), RED)])
    paths = actdet.extract("v.mp4", actors="auto")
    assert len(paths) == 2
    position = file.load(paths["v@actor 2"]).streams["rgb_position"]
    assert position[[0, 15, 34, 53], 0].tolist() == [0, 1, 0, 1]
    assert position[15, 5] > 1 and position[53, 5] < -1
    found = actdet.detect(only="unknown action")
    assert {s.subject for _, s in found.rows()} == {"actor 1", "actor 2", "actor 3"}
    assert all(s.start >= 7 for _, s in found.rows() if s.subject == "actor 3")
    assert extracted == ["v.mp4"]
    actdet.extract("v.mp4", actors=1)
    assert len(actdet.detect().videos["v"].regions) == 1


def test_the_context_is_the_nearest_other_actor_who_is_present():
    def streams(value, present, x):
        return [np.full((2, 1), value, float), np.column_stack([present, [x, x], [0, 0]])]

    a, b, c = (Region(name, (0, 0, 9, 9)) for name in "abc")
    each = {a: streams(1, [1, 1], 0), b: streams(2, [1, 0], 0.25), c: streams(3, [1, 1], -0.5)}
    assert nearest_other(a, each)[:, [0, -3, -1]].tolist() == [[2, 0.25, 0.25], [3, -0.5, 0.5]]
    assert not nearest_other(a, {a: each[a]}).any()


def test_nothing_is_found_for_an_actor_who_is_absent():
    boxes = np.ones((100, 4))
    boxes[30:70] = np.nan
    view = Region("a", (0, 0, 9, 9), (Track.of("a", 10, boxes),), "1")
    found = VideoTimeline([Segment("x", *span, 1) for span in ((0, 2), (5, 7), (12, 13))])
    assert of_views({view: found}).segments == [Segment("x", 1, 2, 1, subject="a")]


def test_a_clip_follows_its_actor(labels):
    found = actdet.track("videos/a.mp4", actors=2)
    with av.open(actdet.clips(found, only="moving")[0]) as clip:
        frames = [frame.to_ndarray(format="gray") for frame in clip.decode(video=0)]
    assert all(x.shape[0] == x.shape[1] < 60 and x[len(x) // 2, len(x) // 2] < 60 for x in frames)


@pytest.mark.parametrize("source", ["videos/a.mp4", "t.json"])
def test_on_the_page_a_click_on_a_box_chooses_the_subject(labels, open_page, source):
    actdet.track("videos/a.mp4", actors=2, output="t.json")
    page = open_page(actdet.report(source, actors=2 if source.endswith("mp4") else None))
    boxes = page.locator("#regions rect")
    boxes.nth(1).click()
    assert page.input_value("#subject") == "actor 2"
    page.evaluate("player.seek(3)")
    page.wait_for_function("document.querySelector('#regions rect').getAttribute('x') > 150")
    assert ("present" in page.locator("#regions").text_content()) == (source == "t.json")
