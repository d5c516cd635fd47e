"""Steps in which nothing changes are skipped, and no others."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from factories import FixedCamera, interrupted_at, moving, write_video

import actdet
from actdet.features import clips, file
from actdet.features.recipe import Sampling
from actdet.video import Video, picture


def skipped_in(path, rate=25):
    with Video(Path(path)) as video:
        pictures = (whole for [whole] in video.pictures_of([None], rate, picture.whole))
        runs = list(clips.runs(clips.single_steps(pictures, Sampling(rate=rate), 0)))
    flags = np.concatenate([np.arange(run.steps) > 0 for run in runs if run])
    assert runs.count(None) == flags.sum()
    return flags


def steps(start_s, end_s):
    """Those that lie wholly in this span."""
    return slice(int(np.ceil(start_s / 0.64)), int(end_s / 0.64))


@pytest.mark.parametrize("noise", [0, 3, 10])
def test_sensor_noise_and_the_flicker_of_key_frames_are_no_change(noise):
    assert skipped_in(FixedCamera(noise=noise).write("v.mp4", 10))[1:].mean() > 0.9


def test_slow_light_is_computed_only_once_it_has_added_up():
    path = FixedCamera(light=lambda time: 1 + time / 150).write("v.mp4", 30)
    assert 2 <= np.count_nonzero(~skipped_in(path)) <= 6


def test_a_light_that_is_switched_on_is_a_change():
    path = FixedCamera(light=lambda time: 1.1 if time > 4 else 1).write("v.mp4", 8)
    skipped = skipped_in(path)
    assert (np.flatnonzero(~skipped)[:3].tolist(), skipped[-1]) == ([0, 6, 7], True)


@pytest.mark.parametrize(("decimals", "fps", "rate"), [(0, 25, 25), (0, 10, 12.5), (2, 25, 25)])
def test_a_burnt_in_clock_is_no_change(decimals, fps, rate):
    path = FixedCamera((640, 360), clock_decimals=decimals, fps=fps).write("v.mp4", 16)
    assert skipped_in(path, rate)[7 * round(rate) // 25 + 1 :].mean() > 0.85


@pytest.mark.parametrize(
    "camera",
    [
        pytest.param(FixedCamera((1920, 1080), length=30, contrast=40, speed=20), id="small"),
        pytest.param(FixedCamera(length=20, contrast=80, speed=2), id="slow"),
        pytest.param(FixedCamera(light=lambda _: 0.2, contrast=10, speed=20), id="dim"),
        pytest.param(FixedCamera(length=250, contrast=10, speed=20), id="large and dim"),
        pytest.param(FixedCamera(contrast=(0, 25, -60), speed=20), id="only coloured"),
    ],
)
def test_an_actor_is_never_skipped(camera):
    skipped = skipped_in(camera.write("v.mp4", 5, moves=(2, 4)))
    assert skipped[2]
    assert not skipped[steps(1.9, 4.5)].any()


def test_an_actor_that_creeps_is_computed_every_few_steps():
    skipped = skipped_in(FixedCamera(contrast=80, speed=0.2).write("v.mp4", 20, moves=(0, 20)))
    assert np.diff(np.flatnonzero(~skipped), append=len(skipped)).max() <= 5


@pytest.mark.parametrize("fps", [25, 1])
def test_an_actor_beside_the_clock_is_no_part_of_it(fps):
    camera = FixedCamera(clock_decimals=0, fps=fps, height_share=0.08, speed=6, contrast=80)
    skipped = skipped_in(camera.write("v.mp4", 14, moves=(8, 13)))
    assert not skipped[steps(9, 13)].any()


def test_what_shows_in_a_single_frame_is_a_change():
    pictures = moving(1, (320, 240)) * 96
    pictures[53] = cv2.circle(pictures[53].copy(), (99, 99), 4, (255, 255, 255), -1)
    assert not skipped_in(write_video("v.mp4", pictures))[3]


def test_the_papers_view_computes_every_step():
    path = FixedCamera().write("v.mp4", 2)
    assert not file.load(*actdet.extract(path, view="centre").values()).skipped.any()


def test_the_file_records_the_steps_that_repeat(cli):
    messages = cli("extract", FixedCamera(noise=1).write("v.mp4", 6.4, moves=(3.3, 4.4)))[2]
    with np.load("features/v.npz") as stored:
        assert np.flatnonzero(~stored["skipped"]).tolist() == [0, 5, 6, 7]
        assert np.array_equal(~np.diff(stored["rgb"], axis=0).any(axis=1), stored["skipped"][1:])
    assert "60% skipped as unchanged" in messages
    Path("v.mp4").rename("w.mp4")
    assert actdet.info(*actdet.extract("w.mp4").values())["skipped_steps"] == 6


@pytest.mark.parametrize("stop", [9, 20, 31, pytest.param(25, marks=pytest.mark.gpu)])
def test_a_resumed_video_skips_the_same_steps(stop, monkeypatch, caplog):
    monkeypatch.setattr("actdet.backbones.i3d.I3D.side", 64)
    monkeypatch.setattr(clips, "MOST_SKIPPED", 7)
    camera = FixedCamera(clock_decimals=0, light=lambda time: 1 + time / 200)
    path = camera.write("v.mp4", 28, moves=(12, 15))
    with interrupted_at(stop + 1):
        actdet.extract(path)
    caplog.set_level("INFO", "actdet")
    resumed, whole = (file.load(*actdet.extract(path, to).values()) for to in ("features", "whole"))
    assert "resuming at" in caplog.text
    assert 0.4 < whole.skipped.mean() < 0.8
    np.testing.assert_equal([resumed.skipped, resumed.streams], [whole.skipped, whole.streams])


@pytest.mark.parametrize(
    "name", ["20200628_183032_mlx90640_01_light_natural", "20200629_174209_mlx90640_02_light_none"]
)
def test_no_labelled_movement_is_skipped_in_the_dark_or_around_a_sleeper(name, data):
    skipped = skipped_in(data / f"room/{name}.mp4")
    [truth] = (v for k, v in actdet.read(data / "room/labels.csv").videos.items() if name in k)
    movements = [s for s in truth.segments if s.label not in ("sit", "sleeping", "falled")]
    assert len(movements) > 5
    assert not any(skipped[int(s.start / 0.64) : int(s.end / 0.64) + 1].all() for s in movements)
    assert skipped.any()


def with_drawing(draw, seconds, has_clock):
    """`draw` takes a picture and its time. The clock ticks at 0.7 s past each second."""
    camera = FixedCamera(noise=0, clock_decimals=0 if has_clock else None)
    pictures = camera._pictures(25 * seconds, None)
    drawn = (draw(picture, index / 25) for index, picture in enumerate(pictures))
    return skipped_in(write_video("v.mp4", drawn))


@pytest.mark.parametrize("place", [(290, 225), (290, 15), (130, 15)])
@pytest.mark.parametrize("on", [7.6, 7.72, 7.8])
def test_a_cue_light_on_the_tick_of_a_clock_is_a_change(place, on):
    def draw(picture, time):
        is_on = on <= time + 1e-6 < on + 2
        return cv2.circle(picture, place, 5, (255, 0, 0), -1) if is_on else picture

    skipped = with_drawing(draw, 11, has_clock=True)
    assert skipped[steps(5, 7.5)].all()
    assert not skipped[[int(on / 0.64), int((on + 2) / 0.64)]].any()


@pytest.mark.parametrize(
    "place",
    [
        pytest.param(lambda second: 20 + 20 * second, id="hops right"),
        pytest.param(lambda second: 250 - 6 * second, id="hops left"),
        pytest.param(lambda second: 100 + 3 * second, id="creeps"),
        pytest.param(lambda second: 100 + 8 * (second % 2), id="to and fro"),
        pytest.param(lambda second: 100 + 900 * (second % 2), id="blinks"),
    ],
)
def test_what_jumps_once_a_second_along_the_edge_is_no_clock(place):
    def draw(picture, time):
        return cv2.circle(picture, (place(int(time)), 222), 10, (0, 0, 0), -1, cv2.LINE_AA)

    assert not with_drawing(draw, 10, has_clock=False)[np.arange(25, 250, 25) // 16].any()
