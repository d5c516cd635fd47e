import itertools
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import grey, noise_video, write_video

from actdet.concurrency import in_background
from actdet.errors import InputError
from actdet.features.clips import windows
from actdet.fingerprints import fingerprint
from actdet.video import Video, picture
from actdet.video.clock import display_spans


def decode(path):
    with Video(Path(path)) as video:
        return list(video.frames(25, picture.whole)), video


def first_bright_second(frames):
    return next(index for index, frame in enumerate(frames) if frame.mean() > 128) / 25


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
        ("v.wmv", "wmv2", {}),
        ("v.MTS", "libx264", {"format": "mpegts"}),
        ("raw.h264", "libx264", {}),
        ("http:a 100%d 歩く.mov", "libx264", {}),
    ],
)
def test_containers_and_codecs(name, codec, options):
    path = write_video(name, [grey(30)] * 50 + [grey(220)] * 25, codec=codec, **options)
    frames, video = decode(path)
    assert (len(frames), first_bright_second(frames), video.lost) == (75, 2.0, [])
    assert video.duration == pytest.approx(3, abs=0.002)


def test_joined_recordings_share_one_clock():
    parts = [write_video("a.ts", [grey(30)] * 50), write_video("b.ts", [grey(220, (96, 64))] * 25)]
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, _ = decode("joined.ts")
    assert (len(frames), first_bright_second(frames)) == (75, 2.0)
    assert {frame.shape for frame in frames} == {(192, 256, 3)}


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_rotation_and_mirroring(quarter_turns, mirrored):
    stored = grey(30)
    stored[:16, :16] = 220

    def turn(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=mirrored)

    [frame], _ = decode(write_video("turned.mp4", [stored], configure=turn))
    shown = np.rot90(stored, quarter_turns)[:, :: -1 if mirrored else 1]
    [expected], _ = decode(write_video("shown.mp4", [shown.copy()]))
    assert frame.shape == expected.shape
    assert np.abs(frame.astype(int) - expected).mean() < 2


def test_non_square_pixels():
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    [frame], _ = decode(write_video("v.mp4", [grey(99)], configure=stretch))
    assert frame.shape == (160, 288, 3)


@pytest.mark.parametrize(
    ("matrix", "full_range", "yuv"),
    [(6, False, (101, 94, 192)), (1, False, (91, 102, 190)), (1, True, (88, 99, 199))],
    ids=["BT.601", "BT.709", "BT.709 full range"],
)
def test_colours(matrix, full_range, yuv):
    planes = np.repeat(np.array(yuv, np.uint8), [64 * 48, 32 * 24, 32 * 24]).reshape(72, 64)
    with av.open("v.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=64, height=48)
        stream.colorspace, stream.color_range = matrix, 2 if full_range else 1
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        frame.colorspace, frame.color_range = stream.colorspace, stream.color_range
        container.mux([*stream.encode(frame), *stream.encode()])
    [shown], _ = decode("v.mkv")
    assert shown[50, 50].tolist() == pytest.approx([200, 60, 32], abs=2)


def test_a_cut_file_names_the_lost_span():
    path = noise_video("v.mkv", 150)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, video = decode(path)
    [(start, end)] = video.lost
    assert (start, end) == (pytest.approx(len(frames) / 25, abs=0.05), pytest.approx(6, abs=0.2))
    assert 2 < start < 4


def test_damage_in_the_middle_is_named_and_the_rest_is_read():
    path = noise_video("v.mp4", 150)
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + len(content) // 10] = bytes(len(content) // 10)
    path.write_bytes(content)
    frames, video = decode(path)
    assert len(frames) == 150
    assert 2.5 < video.lost[0][0] < 3.1
    assert 3.5 < video.lost[-1][1] < 4.2


def write_still(path, kind=None):
    av.VideoFrame.from_ndarray(grey(99), format="rgb24").to_image().save(path, kind)


def write_sound(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate=8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f"), format="fltp", layout="mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("v.mp4", lambda path: None, "no such file"),
        ("v.mp4", lambda path: path.touch(), "empty"),
        ("v.mp4", lambda path: path.write_text("no video\n" * 99), "not a video"),
        ("v.txt", lambda path: path.write_text("no video\n" * 999), "not a video"),
        ("v.mp4", lambda path: path.write_bytes(noise_video(path).read_bytes()[:900]), "index"),
        ("v.jpg", write_still, "not a video"),
        ("v.png", write_still, "not a video"),
        ("still.mp4", lambda path: write_still(path, "JPEG"), "not a video"),
        ("v.m4a", write_sound, "no video stream"),
        ("v.mkv", lambda path: write_video(path, [grey(0)] * 2, [0, 90_000]), "24 hours"),
    ],
)
def test_unusable_files_name_the_cause(name, make, cause):
    make(Path(name))
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        decode(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n"),
        ("list.mp4", "ffconcat version 1.0\nfile real.ts\n"),
    ],
)
def test_playlists_are_not_followed(name, text):
    noise_video("real.ts")
    Path(name).write_text(text)
    with pytest.raises(InputError, match="not a video"):
        decode(name)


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
    stream = in_background(counter, ahead=4)
    assert list(itertools.islice(stream, 10)) == list(range(10))
    stream.close()
    assert next(counter) <= 10 + 4 + 2


@pytest.mark.parametrize(
    ("aspect", "size"), [(1, (224, 224)), (4 / 3, (256, 192)), (9 / 16, (160, 288))]
)
def test_the_whole_view_keeps_shape_and_area(aspect, size):
    assert picture.whole(aspect) == picture.Framing(size, size)


def test_the_fingerprint_follows_content_and_not_names():
    content = np.random.default_rng(0).bytes(3_000_000)
    changed = content[:1_234_567] + b"?" + content[1_234_568:]
    for name, data in {"a": content, "b": content, "c": changed}.items():
        Path(name).write_bytes(data)
    assert fingerprint(Path("a")) == fingerprint(Path("b")) != fingerprint(Path("c"))
