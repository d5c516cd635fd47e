"""Decoding spans in parallel gives what a serial run gives."""

import threading
from pathlib import Path

import numpy as np
import pytest
from factories import moving, write_video

from actdet.video import Video, picture
from actdet.video.spans import SpanDecoder

SMALL = picture.Framing((64, 64), (64, 64))


@pytest.fixture(autouse=True)
def in_spans(monkeypatch):
    """Makes spans short, and collects the timestamps of the frames that they decode."""
    monkeypatch.setattr("actdet.video.spans.SPAN_PACKETS", 25)
    monkeypatch.setattr("actdet.video.RESUME_POINTS_APART_S", 0.5)
    stamps, frames = [], SpanDecoder._frames

    def recorded(*arguments):
        for frame in frames(*arguments):
            stamps.append(frame.pts)
            yield frame

    monkeypatch.setattr(SpanDecoder, "_frames", recorded)
    return stamps


def read(path, rate, cores=4, **start):
    with Video(Path(path)) as video:
        pictures = video.pictures_of([None], rate, lambda _: SMALL, cores=cores, **start)
        return np.stack([shown.pixels for [shown] in pictures]), video


def assert_as_serial(path, rate=25):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("actdet.video.SPLIT_ATTEMPTS", 0)
        expected, serial = read(path, rate)
    found, video = read(path, rate)
    assert np.array_equal(found, expected)
    assert video.duration == pytest.approx(serial.duration)
    for spans in ("lost", "gaps"):
        np.testing.assert_allclose(getattr(video, spans), getattr(serial, spans), atol=1e-6)
    return video


def encoded(name, codec="libx264", frames=300, options=None, size=(96, 64), seed=0, **keywords):
    def configure(stream):
        stream.codec_context.max_b_frames = 3 if codec.startswith(("libx", "mpeg")) else 0
        stream.codec_context.gop_size, stream.codec_context.options = 20, options or {}

    return write_video(
        name, moving(frames, size, seed), codec=codec, configure=configure, **keywords
    )


@pytest.mark.parametrize("rate", [25, 10])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("v.mp4", "libx264", {}),
        ("v.ts", "libx264", {}),
        ("v.mkv", "libx264", {"x264-params": "open-gop=1"}),
        ("v.mp4", "libx265", {"x265-params": "log-level=none"}),
        ("v.ts", "mpeg2video", {}),
        ("v.mp4", "mpeg4", {}),
        ("v.webm", "libvpx-vp9", {"deadline": "realtime"}),
        ("v.avi", "mjpeg", {}),
        ("v.mov", "prores", {}),
    ],
)
def test_most_of_a_regular_video_is_decoded_in_spans(name, codec, options, rate, in_spans):
    assert_as_serial(encoded(name, codec, options=options, rate=30), rate)
    assert len(in_spans) > 0.6 * 10 * rate


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "intra-refresh=1:bframes=0"}),
        ("libx264", {"x264-params": "interlaced=1"}),
        # Here, a frame that is marked as no reference may still be one for a higher layer.
        ("libx265", {"x265-params": "log-level=none:temporal-layers=3:b-adapt=0"}),
    ],
)
def test_unusual_streams(codec, options):
    assert_as_serial(encoded("v.mkv", codec, options=options, rate=60), rate=10)


def test_a_large_picture_has_threads_in_each_span(in_spans):
    assert_as_serial(encoded("v.mp4", frames=120, size=(640, 360), options={"preset": "veryfast"}))
    assert in_spans


def test_frames_that_no_tick_shows_are_not_decoded(in_spans):
    options = {"x264-params": "b-adapt=0:b-pyramid=none"}
    assert_as_serial(encoded("v.mp4", options=options, rate=100))
    assert 0 < len(in_spans) < 0.6 * (max(in_spans) - min(in_spans)) / 128


def test_a_variable_rate_with_a_long_pause():
    times = np.random.default_rng(0).uniform(0.01, 0.09, 300).cumsum() + 30 * (np.arange(300) > 150)
    assert len(assert_as_serial(encoded("v.mkv", times=times)).gaps) == 1


def test_joined_recordings_of_different_sizes():
    parts = [encoded(f"{n}.ts", frames=150, size=(n, 64), seed=n) for n in (96, 128, 96)]
    Path("v.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert assert_as_serial("v.ts").duration == pytest.approx(18, abs=0.2)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts"])
def test_damage_is_found_as_in_a_serial_run(name, in_spans):
    data = bytearray(encoded(name, options={"crf": "1"}).read_bytes())
    data[len(data) // 2 : len(data) // 2 + 2000] = bytes(2000)
    Path(name).write_bytes(data)
    assert assert_as_serial(name).lost
    assert in_spans


def test_a_run_resumes_from_a_point_that_a_span_gave():
    whole, video = read(encoded("v.mp4", rate=30), 25)
    point = video.resume_points[3]
    first = round(25 * point.start) + 2
    assert np.array_equal(read("v.mp4", 25, first_tick=first, resume_point=point)[0], whole[first:])


def test_a_span_that_starts_with_another_picture_is_decoded_serially(monkeypatch):
    make = SpanDecoder._new_decoder

    def inexact(spans):
        decoder = make(spans)
        decoder.options |= {"skip_loop_filter": "all"}
        return decoder

    monkeypatch.setattr(SpanDecoder, "_new_decoder", inexact)
    assert_as_serial(encoded("v.mp4", options={"crf": "35"}))


def test_a_reader_that_stops_early_leaves_no_thread():
    before = set(threading.enumerate())
    with Video(encoded("v.mp4")) as video:
        pictures = video.pictures_of([None], 25, picture.whole, cores=4)
        assert len([next(pictures) for _ in range(60)]) == 60
        pictures.close()
    assert set(threading.enumerate()) <= before
