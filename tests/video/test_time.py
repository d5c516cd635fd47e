"""Rates that are missing or wrong, late pictures, crops in the container, and transport streams."""

import struct
from pathlib import Path

import numpy as np
import pytest
from factories import (
    decode,
    first_bright_second,
    grey,
    half_magenta,
    moving,
    with_crop,
    with_late_picture,
    write_video,
)

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.features import file
from actdet.timeline import ReadAs
from actdet.video import Video, picture
from actdet.video.frame_clock import clock_of

FLASH = [grey(30)] * 240 + [grey(220)] * 30 + [grey(30)] * 30


def small(aspect):
    return picture.Framing((64, 48), (64, 48))


def read(path, fps=None):
    with Video(Path(path), ReadAs(fps)) as video:
        return list(video.frames(25, small)), video


def without_rate(path):
    """Raw H.264 whose header states no timing, as a Raspberry Pi writes it."""
    content = write_video(path, FLASH).read_bytes()
    sps = next(unit for unit in content.split(b"\0\0\1") if unit[:1] == b"\x67").rstrip(b"\0")
    bits = "".join(f"{byte:08b}" for byte in sps.replace(b"\0\0\3", b"\0\0"))
    at = bits.index(f"1{1:032b}{50:032b}")  # the flag, and 50 fields a second
    bits = (bits[:at] + "0" + bits[at + 66 :]).rstrip("0")
    untimed = int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))
    Path(path).write_bytes(content.replace(sps, untimed))
    return path


@pytest.mark.parametrize(("fps", "duration", "flash"), [(None, 12, 9.6), (30, 10, 8)])
@pytest.mark.parametrize("name", ["v.h264", "v.mjpeg"])
def test_video_without_a_rate_is_read_whole_at_25_or_the_stated_rate(name, fps, duration, flash):
    path = without_rate(name) if name == "v.h264" else write_video(name, FLASH, codec="mjpeg")
    frames, video = read(path, fps)
    assert (video.duration, first_bright_second(frames)) == pytest.approx((duration, flash))
    assert (video.timebase.file_fps, video.lost) == (None, [])


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi", "v.ts", "v.h264"])
@pytest.mark.parametrize("fps", [10, 60])
def test_a_stated_rate_replaces_a_wrong_one(name, fps):
    frames, video = read(write_video(name, FLASH), fps)
    assert (video.duration, video.lost) == (pytest.approx(300 / fps), [])
    assert first_bright_second(frames) == 240 / fps


def test_an_assumed_rate_is_said_until_the_true_one_is_stated(cli):
    write_video("v.mjpeg", FLASH[:30], codec="mjpeg")
    for line in ("extract v.mjpeg", "extract v.mjpeg", "detect"):
        assert "25 fps was assumed" in cli(*line.split())[2]
    assert actdet.read("preds.json").videos["v"].duration == 1.2
    status, _, messages = cli("detect", "--fps", "30")
    assert (status, "was assumed" in messages) == (0, False)
    found = actdet.read("preds.json").videos["v"]
    assert (found.duration, found.fps) == (1, 30)
    assert file.load(*actdet.extract("v.mjpeg", fps=15).values()).times[-1, 1] == 2
    assert cli("extract", "v.mjpeg", "--fps", "0")[0] == 2


@pytest.mark.parametrize("name", ["v.mjpeg", "v.mp4"])
def test_clips_are_cut_at_the_stated_rate(name):
    path = str(write_video(name, FLASH, codec="mjpeg").resolve())
    segments = [Segment("flash", 8, 9)]
    for stored, given in ((30, None), (None, 30)):
        timeline = Timeline({"v": VideoTimeline(segments, 10, path, fps=stored)})
        frames, _ = decode(*actdet.clips(timeline, fps=given))
        assert (len(frames), min(frame.mean() for frame in frames) > 200) == (25, True)


def test_a_norpix_sequence_has_the_rate_of_its_header():
    header = bytearray(b"\xed\xfe".ljust(1024, b"\0"))
    struct.pack_into("<d", header, 584, 30)
    pictures = write_video("v.mjpeg", FLASH, codec="mjpeg").read_bytes()
    Path("v.seq").write_bytes(header + pictures)
    frames, video = read("v.seq")
    assert (video.duration, first_bright_second(frames)) == pytest.approx((10, 8))


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts"])
def test_time_starts_with_the_sound_where_that_comes_first(name):
    frames, video = read(with_late_picture(name, 1.6))
    assert (first_bright_second(frames), video.lost) == (2.6, [])
    segments = [Segment("before", 0.2, 1), Segment("flash", 2.64, 3)]
    clips = actdet.clips(Timeline({name: VideoTimeline(segments)}))
    assert [{round(f.mean(), -2) for f in decode(clip)[0]} for clip in clips] == [{0}, {200}]


@pytest.mark.parametrize("name", ["v.mov", "v.mkv"])
def test_a_crop_in_the_container_is_applied(name):
    frames, _ = decode(with_crop(name, half_magenta(), 64))
    assert frames[0].shape == (192, 256, 3)
    assert np.abs(np.array(frames, int)[:, :, 8:] - 128).max() < 12


def test_the_cases_of_the_test_data(data):
    for name, fps, duration, flash in (
        ("no-timing.h264", None, 12, 8),
        ("no-timing.h264", 30, 10, 8 * 25 / 30),
        ("after-sound.mp4", None, 9.5, 5.5),
        ("norpix.seq", None, 4, 2),
    ):
        frames, video = read(data / "cases" / name, fps)
        assert (video.duration, video.lost) == (pytest.approx(duration), [])
        assert first_bright_second(frames) == pytest.approx(flash, abs=0.04)
    frames = np.array(decode(data / "cases/cropped.mov")[0], int)
    is_magenta = frames[..., [0, 2]].min(axis=-1) - frames[..., 1] > 100
    assert frames.shape[1:3] == (192, 256)
    assert is_magenta[..., :128].mean() < 0.05  # the test pattern has a little of its own


@pytest.mark.parametrize("name", ["v.ts", "v.m2ts"])
def test_no_zeroed_stretch_of_a_transport_stream_passes_or_shifts_the_rest(name):
    """The encoder's output differs between processors, so one stretch would be a matter of luck."""
    path = write_video(name, moving(120, (192, 128)))
    whole, (clean, _) = path.read_bytes(), read(path)
    rng = np.random.default_rng(0)
    for _ in range(25):
        start, length = rng.integers([len(whole) // 5, 200], [len(whole) // 2, len(whole) // 3])
        path.write_bytes(whole[:start] + bytes(length) + whole[start + length :])
        frames, video = read(path)
        wrong = np.abs(np.array(frames, int) - clean).mean(axis=(1, 2, 3)) > 1
        for time in (np.flatnonzero(wrong) + 0.5) / 25:
            assert any(first <= time <= last for first, last in video.lost)


def test_tags_that_are_not_utf_8_do_no_harm():
    path = write_video("v.mkv", FLASH[:5], configure=lambda s: s.metadata.update(title="caf_"))
    path.write_bytes(path.read_bytes().replace(b"caf_", b"caf\xe9"))
    assert len(decode(path)[0]) == 5


@pytest.mark.parametrize("delay", [1.6, 100])  # the second is taken for a separate clock
def test_frame_tables_count_a_late_picture_as_decoding_does(delay):
    path = Path(with_late_picture("v.ts", delay))
    assert clock_of(path).duration == pytest.approx(decode(path)[1].duration, abs=1e-3)
