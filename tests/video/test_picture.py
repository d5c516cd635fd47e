"""The network reads the picture as a player shows it."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from factories import decode, grey, moving, write_video

from actdet.timeline import Region
from actdet.video import picture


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
        stream.codec_context.colorspace, stream.codec_context.color_range = (
            matrix,
            2 if full_range else 1,
        )
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        frame.colorspace, frame.color_range = (
            stream.codec_context.colorspace,
            stream.codec_context.color_range,
        )
        container.mux([*stream.encode(frame), *stream.encode()])
    [shown], _ = decode("v.mkv")
    assert shown[50, 50].tolist() == pytest.approx([200, 60, 32], abs=2)


@pytest.mark.parametrize(
    ("aspect", "size"), [(1, (224, 224)), (4 / 3, (256, 192)), (9 / 16, (160, 288))]
)
def test_the_whole_view_keeps_shape_and_area(aspect, size):
    assert picture.whole(aspect) == picture.Framing(size, size)


def write_frames(path, frames, codec="ffv1", **tags):
    with av.open(path, "w") as container:
        size = {"width": frames[0].width, "height": frames[0].height}
        stream = container.add_stream(codec, 25, pix_fmt=frames[0].format.name, **size, **tags)
        for frame in frames:
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def error_of(frame, rgb):
    expected = cv2.resize(rgb, frame.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return np.abs(frame.astype(int) - expected).mean()


@pytest.mark.parametrize("size", [(2, 2), (33, 17), (1080, 1920), (1920, 1080), (3840, 2160)])
@pytest.mark.parametrize("form", ["yuv420p", "nv12", "yuv444p10le", "gray", "bgr0"])
def test_any_size_and_pixel_format(size, form):
    [rgb] = moving(1, size) if min(size) > 99 else [np.full((*size[::-1], 3), (200, 60, 32), "u1")]
    rgb = rgb[..., [1, 1, 1]].copy() if form == "gray" else rgb
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=form, dst_colorspace="ITU601")
    [shown], _ = decode(write_frames("v.nut", [frame], "ffv1" if "10" in form else "rawvideo"))
    assert shown.shape[1::-1] == picture.whole(size[0] / size[1]).kept
    assert error_of(shown, rgb) < 2


def hdr_signal(light, transfer):
    """BT.2100's formulas, from a screen's light in nits to the signal."""
    if transfer == "pq":
        power = (light / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = (light / 1000) @ [0.2627, 0.678, 0.0593]
    scene = light / 1000 / luminance[..., None] ** (0.2 / 1.2)
    upper = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize(("transfer", "number"), [("pq", 16), ("hlg", 18)])
def test_hdr_looks_like_its_ordinary_version(transfer, number):
    [rgb] = moving(1, (256, 192))
    to_2020 = np.array(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    )
    signal = hdr_signal(203 * (rgb / 255) ** 2.4 @ to_2020.T, transfer)
    frame = av.VideoFrame.from_ndarray(np.rint(65535 * signal).astype(np.uint16, "C"), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace="BT2020", dst_color_range="MPEG")
    frame.color_trc, frame.color_primaries = number, 9
    tags = {"colorspace": 9, "color_range": 1, "color_trc": number, "color_primaries": 9}
    [shown], _ = decode(write_frames("v.mkv", [frame], **tags))
    assert error_of(shown, rgb) < 2


def test_interlaced_video_shows_one_field_and_no_combs():
    fields = [
        np.roll(moving(1, (256, 192))[0][..., [0, 0, 0]], 12 * index, axis=1) for index in range(20)
    ]
    woven = np.array(fields[::2])
    woven[:, ::2] = np.array(fields[1::2])[:, ::2]  # the bottom field comes first

    def interlace(stream):
        stream.codec_context.options = {"x264-params": "bff=1", "crf": "10"}

    frames, video = decode(write_video("v.MTS", woven, configure=interlace, format="mpegts"))
    assert (len(frames), video.lost) == (10, [])
    assert error_of(woven[5], fields[10]) > 8
    assert max(map(error_of, frames, fields[::2])) < 3


def test_a_later_recording_of_another_shape_gets_bars():
    parts = write_video("a.ts", [grey(30)] * 9), write_video("b.ts", [grey(220, (48, 64))] * 9)
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, _ = decode("joined.ts")
    assert (frames[-1][96, :, 0] > 200).sum() == 144


@pytest.mark.parametrize("size", [(1920, 1080), (854, 480), (34, 18)])
@pytest.mark.parametrize("colour_range", [1, 2])
@pytest.mark.parametrize(("planar", "from_a_gpu"), [("yuv420p", "nv12"), ("yuv420p10le", "p010le")])
def test_a_gpus_layout_gives_the_very_same_picture(size, colour_range, planar, from_a_gpu):
    rgb = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    frames = [av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=planar)]
    frames.append(frames[0].reformat(format=from_a_gpu))
    for frame in frames:
        frame.colorspace, frame.color_range = 1, colour_range
    for region in (None, Region(None, (7, 1, 21, 17))):
        one, other = (picture.Renderer(x, 1, picture.whole, region)(x, 1, 0) for x in frames)
        np.testing.assert_equal([one.pixels, one.thumbnail], [other.pixels, other.thumbnail])
