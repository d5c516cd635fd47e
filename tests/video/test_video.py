"""Time: every kind of file, on one clock."""

import itertools
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from factories import decode, first_bright_second, grey, moving, write_video
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet.features import file
from actdet.features.clips import Shown
from actdet.features.windows import windows
from actdet.support.concurrency import Prefetched
from actdet.support.files import fingerprint
from actdet.video import Video, picture
from actdet.video.clock import display_spans
from actdet.video.decoding import Decoder


@pytest.mark.parametrize(
    "times",
    [
        pytest.param(np.arange(0, 3, 1 / 10), id="10 fps"),
        pytest.param(np.arange(0, 3, 1 / 60), id="60 fps"),
        pytest.param(np.r_[np.arange(0, 1, 1 / 50), np.arange(1, 3, 1 / 5)], id="variable rate"),
        pytest.param(np.r_[np.arange(0, 0.4, 1 / 25), np.arange(1.8, 3, 1 / 25)], id="dropped"),
    ],
)
@pytest.mark.parametrize("origin", [0, 7.3])
def test_an_event_keeps_its_time(times, origin):
    pictures = [grey(220 if time > 1.999 else 30) for time in times]
    frames, video = decode(write_video("v.mkv", pictures, times + origin))
    assert first_bright_second(frames) == 2.0
    assert video.lost == []


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("v.mp4", "libx264", {}),
        ("v.avi", "libx264", {}),
        ("v.avi", "mpeg4", {}),
        ("v.webm", "libvpx-vp9", {}),
        ("v.MOV", "prores", {"format": "mov"}),
        ("v.mp4", "libx265", {}),
        ("v.mkv", "libsvtav1", {}),
        ("v.avi", "mjpeg", {}),
        ("v.gif", "gif", {}),
        ("v.mpg", "mpeg2video", {}),
        ("v.wmv", "wmv2", {}),
        ("v.MTS", "libx264", {"format": "mpegts"}),
        ("raw.h264", "libx264", {}),
        ("http:a 100%d 歩く.mov", "libx264", {}),
    ],
)
def test_containers_and_codecs(name, codec, options):
    path = write_video(
        name, [grey(30, (96, 64))] * 50 + [grey(220, (96, 64))] * 25, codec=codec, **options
    )
    frames, video = decode(path)
    assert (len(frames), first_bright_second(frames), video.lost) == (75, 2.0, [])
    assert video.duration == pytest.approx(3, abs=0.002)


@pytest.mark.parametrize("second_starts", [0, 2, 5000])
def test_joined_recordings_share_one_clock(second_starts):
    times = second_starts + np.arange(25) / 25
    parts = (
        write_video("a.ts", [grey(30)] * 50),
        write_video("b.ts", [grey(220, (128, 96))] * 25, times),
    )
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, video = decode("joined.ts")
    assert (len(frames), first_bright_second(frames)) == pytest.approx((75, 2), rel=0.04)
    assert ({frame.shape for frame in frames}, video.lost) == ({(192, 256, 3)}, [])


@pytest.mark.parametrize("count", [0, 20, 5000])
def test_a_wrong_frame_count_changes_nothing(count):
    path = write_video("v.avi", [grey(30)] * 50 + [grey(220)] * 25, codec="mpeg4")
    content = bytearray(path.read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        at = content.index(chunk) + offset
        assert int.from_bytes(content[at : at + 4], "little") == 75
        content[at : at + 4] = count.to_bytes(4, "little")
    path.write_bytes(content)
    frames, video = decode(path)
    assert (len(frames), first_bright_second(frames), video.lost) == (75, 2, [])


@pytest.mark.parametrize("other", ["cover art", "a preview"])
def test_the_main_stream_is_read(other):
    with av.open("v.mp4", "w") as container:
        extra = container.add_stream("mjpeg", 25, width=32, height=32, pix_fmt="yuvj420p")
        main = container.add_stream("libx264", 25, width=64, height=48)
        if other == "cover art":
            extra.codec_context.width, extra.disposition = (
                640,
                av.stream.Disposition.attached_pic.value,
            )
        else:
            main.disposition = av.stream.Disposition.default.value
        for stream, level, count in ((extra, 30, 1 if other == "cover art" else 5), (main, 220, 9)):
            for _ in range(count):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(grey(level), "rgb24")))
            container.mux(stream.encode())
    frames, _ = decode("v.mp4")
    assert (len(frames), first_bright_second(frames)) == (9, 0)


def test_a_long_gap_keeps_its_time_and_is_computed_once(monkeypatch, caplog):
    stacks, stack = [], Shown.clip
    monkeypatch.setattr(Shown, "clip", lambda *a: stacks.append(1) or stack(*a))
    path = write_video("v.mkv", [grey(30), grey(220), grey(220)], [0, 3600, 3600.04])
    features = file.load(*actdet.extract(path).values())
    changed = np.flatnonzero(np.diff(features.rgb, axis=0).any(axis=1)) + 1
    assert (features.times[changed, 0].tolist(), len(stacks)) == ([3600], 2)
    assert "no new picture at 0.0–3600.0 s" in caplog.text


@pytest.mark.parametrize(
    ("name", "codec"),
    [("v.mp4", "libx264"), ("v.ts", "mpeg2video"), ("v.mkv", "libx265"), ("v.avi", "libx264")],
)
def test_reading_from_a_resume_point_gives_the_same_frames(name, codec, monkeypatch):
    def open_groups(stream):
        stream.codec_context.max_b_frames = 2

    path = write_video(name, moving(400), codec=codec, rate=30, configure=open_groups)
    whole, read = decode(path)
    decoded, describe = [], Decoder._described
    monkeypatch.setattr(Decoder, "_described", lambda *a: decoded.append(1) or describe(*a))
    for resume_point in (read.resume_points[1], replace(read.resume_points[1], packet=301)):
        with Video(path) as video:
            pictures = video.pictures_of([None], 25, picture.whole, 290, resume_point)
            assert np.array_equal([shown.pixels for [shown] in pictures], whole[290:])
        assert (video.duration, video.lost) == (pytest.approx(read.duration), [])
    assert len(decoded) < 400 + 130  # the wrong resume_point alone costs a whole decoding


@given(st.lists(st.none() | st.floats(0, 100), min_size=1, max_size=30))
def test_the_clock_starts_at_zero_and_has_no_gaps(timestamps):
    spans = list(display_spans((index, time, 0.04, 10) for index, time in enumerate(timestamps)))
    assert [index for index, _, _ in spans] == list(range(len(timestamps)))
    assert spans[0][1] == 0
    assert all(start <= end for _, start, end in spans)
    assert all(a[2] == b[1] for a, b in itertools.pairwise(spans))


def test_shuffled_timestamps_are_put_in_order():
    spans = display_spans((None, time, 1.0, 10) for time in [1, 2, 4, 3, 5, 7, 6, 8])
    assert [start for _, start, _ in spans] == list(range(8))


@given(st.integers(1, 80), st.integers(1, 40))
def test_windows_reach_the_end_and_repeat_the_last_frame(count, stride):
    found = list(windows(range(count), 16, stride))
    assert found == [[min(i * stride + k, count - 1) for k in range(16)] for i in range(len(found))]
    assert found[-1][-1] == count - 1 or len(found) * stride >= count
    assert all(window[-1] < count - 1 for window in found[:-1])


def test_decoding_stays_a_bounded_way_ahead():
    counter = itertools.count()
    stream = Prefetched(counter, ahead=4)
    assert list(itertools.islice(stream, 10)) == list(range(10))
    stream.close()
    assert next(counter) <= 10 + 4 + 2


def test_the_fingerprint_follows_content_and_not_names():
    content = np.random.default_rng(0).bytes(3_000_000)
    changed = content[:1_234_567] + b"?" + content[1_234_568:]
    for name, data in {"a": content, "b": content, "c": changed}.items():
        Path(name).write_bytes(data)
    assert fingerprint(Path("a")) == fingerprint(Path("b")) != fingerprint(Path("c"))
