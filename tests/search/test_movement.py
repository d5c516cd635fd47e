"""Search by name marks movement from the pixels, whatever the network makes of it."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from factories import FixedCamera, moving, write_video
from sklearn.metrics import cohen_kappa_score

import actdet
from actdet.features import clips, file
from actdet.features.recipe import Sampling, recipe_for
from actdet.search.movement import pixel_movement, unknown_actions
from actdet.sources import Source
from actdet.timeline import UNKNOWN
from actdet.video import Video, picture

SCENE = moving(1, (192, 108))[0]


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr("actdet.backbones.i3d.I3D.side", 64)


def disc(x, radius=10):
    return cv2.circle(SCENE.copy(), (round(x), 54), radius, (0, 0, 0), -1)


def bouts(path, **options):
    found = actdet.detect(path, only=UNKNOWN, **options)
    return sorted((segment.start, segment.end) for _, segment in found.rows())


def test_a_large_shape_that_crosses_quickly():
    pictures = [disc(-30 + 210 * (n / 25 - 2.6), 30) for n in range(150)]
    assert bouts(write_video("v.mp4", pictures)) == [(2.56, 3.84)]


def test_a_movement_whose_period_is_a_step():
    pictures = [disc(96 + 40 * np.sin(2 * np.pi * n / 16)) for n in range(96)]
    assert bouts(write_video("v.mp4", pictures)) == [(0, 3.84)]


def test_a_dash_within_one_step():
    pictures = [disc(-10 + 25 * (n - 35)) for n in range(96)]
    assert bouts(write_video("v.mp4", pictures)) == [(1.28, 1.92)]


@pytest.mark.parametrize("frame_s", [1, 2, 8])
def test_a_time_lapse_moves_from_its_first_change_to_its_last(frame_s):
    pictures = [disc(30 * min(max(n, 3), 6)) for n in range(10)]
    [(start, end)] = bouts(write_video("v.mp4", pictures), fps=1 / frame_s)
    assert (start, end) == pytest.approx((4 * frame_s - 0.32, 6 * frame_s + 0.32), abs=0.33)


def test_a_cut_is_no_movement():
    assert bouts(write_video("v.mp4", [SCENE] * 40 + [255 - SCENE] * 40)) == []


@pytest.mark.parametrize("options", [{}, {"fast": True}, {"crop": "100,60,200,120"}])
def test_the_movement_is_found_at_any_rate_and_in_a_region(options):
    path = FixedCamera(clock_decimals=2).write("v.mp4", 8, moves=(2.6, 5.1))
    assert bouts(path, **options) == [(2.56, 5.12)]


def test_a_faint_movement_is_a_near_miss(cli):
    path = FixedCamera(length=20, speed=8).write("v.mp4", 6, moves=(2, 4))
    assert bouts(path) == []
    assert UNKNOWN in cli("detect", "--only", UNKNOWN)[1].partition("nearest misses")[2]
    [(start, end)] = bouts(path, threshold=0.01)
    assert 1.92 <= start < end <= 4.48


def test_a_low_threshold_splits_no_bout_and_its_steps_have_scores():
    path = FixedCamera().write("v.mp4", 8, moves=(2.9, 5.3))
    assert len(bouts(path, threshold=0)) == 1
    curve = actdet.detect(path, only=UNKNOWN).videos["v"].steps.scores[UNKNOWN]
    assert (curve[5:8].min() > 0.5, curve[:4].max()) == (True, 0)


def test_a_name_never_hides_movement(monkeypatch):
    def named(self, features, *_):
        return actdet.VideoTimeline([actdet.Segment("archery", 0, 8, 0.99)])

    monkeypatch.setattr("actdet.search.detector.ReadyDetector.detect", named)
    found = actdet.detect(FixedCamera().write("v.mp4", 8, moves=(2.6, 5.1)), threshold=0.1)
    spans = {segment.label: (segment.start, segment.end) for _, segment in found.rows()}
    assert spans == {"archery": (0, 8), UNKNOWN: pytest.approx((2.6, 5.1), abs=0.16)}


def test_features_without_the_movement_get_it_from_their_video_or_do_without(caplog):
    video = FixedCamera(length=90, contrast=120).write("v.mp4", 8, moves=(2.6, 5.1))
    [path] = actdet.extract(video).values()
    new = file.load(path)
    header = replace(new.header, decoding=replace(new.header.decoding, frame_s=None))
    file.save(path, older := replace(new, header=header, movement=None))
    assert bouts(path) == [(2.56, 5.12)]
    np.testing.assert_array_equal(file.load(path).movement, new.movement)

    video.unlink()
    noise = np.repeat([0.01, 0.5, 0.01], [4, 5, 4])[:, None]
    rows = 1 + noise * np.random.default_rng(0).normal(size=(13, 1024))
    file.save(path, replace(older, streams={"rgb": rows.astype(np.float32)}))
    assert bouts(path) == [pytest.approx((2.56, 5.76), abs=0.65)]


def test_the_mouse_moves_when_its_track_does(data):
    with Video(data / "fixed/mouse.mp4") as video:
        pictures = (whole for [whole] in video.pictures_of([None], 25, picture.whole))
        runs = filter(None, clips.runs(clips.single_steps(pictures, Sampling(), 0)))
        movement = np.vstack([np.pad([x.movement], ((0, x.steps - 1), (0, 0))) for x in runs])
    header = file.Header(recipe_for(), Source("mouse"), file.Decoding(333.3, frame_s=1 / 30))
    times, x, y = np.loadtxt(Path(data, "fixed/mouse-track.csv"), delimiter=",", skiprows=1).T
    speeds, middles = np.hypot(x[5:] - x[:-5], y[5:] - y[:-5]), times[:-5] + 0.5
    found = unknown_actions(pixel_movement(movement, header), 0.64 * np.arange(len(movement) + 1))
    moves = np.any(
        [(s.start <= middles) & (middles < s.end) for s in found if s.rank > 0.5], axis=0
    )
    assert cohen_kappa_score(moves, speeds > 25) > 0.8
    assert moves[(middles > 36) & (middles < 57)].mean() < 0.05
    assert moves[(middles > 185) & (middles < 193) & (speeds > 25)].mean() > 0.7
