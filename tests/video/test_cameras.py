"""What lab cameras and action cameras write: deep grey, alpha, images, stacks and chapters."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from factories import decode, noise_video
from PIL import Image

import actdet
from actdet.errors import InputError
from actdet.timeline import UNKNOWN, ReadAs
from actdet.video import Video, picture

MOVES = [(1.92, 4.48)]


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr("actdet.backbones.i3d.I3D.side", 64)


def masks():
    """Six seconds at 15 fps of a disc that moves from 2 s to 4 s, as 0 and 1."""
    places = (10 + 44 * np.clip(np.arange(90) / 30 - 1, 0, 1)).round().astype(int).tolist()
    return [cv2.circle(np.zeros((48, 64), np.uint8), (x, 24), 8, 1, -1) for x in places]


def greys():
    return [60 + 140 * mask for mask in masks()]


def write_raw(path, arrays, pixels, codec):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=15, width=64, height=48, pix_fmt=pixels)
        for array in arrays:
            form = {"bgra": "rgba", "argb": "rgba"}.get(pixels, pixels)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(array, form)))
        container.mux(stream.encode())
    return path


def write_images(folder, arrays, name="img_{}.png"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, array in enumerate(arrays, 1):
        Image.fromarray(array).save(Path(folder, name.format(number)))
    return Path(folder)


def write_stack(path, arrays):
    first, *others = map(Image.fromarray, arrays)
    first.save(path, save_all=True, append_images=others, compression="tiff_deflate")
    return path


def write_norpix(path, arrays, version=3, form=100):
    header, size = (
        bytearray(b"\xed\xfe".ljust(8192 if version >= 5 else 1024, b"\0")),
        arrays[0].nbytes,
    )
    struct.pack_into("<i", header, 28, version)
    bits = 8 * size // (64 * 48)
    struct.pack_into(
        "<9Id", header, 548, 64, 48, bits, bits, size, form, len(arrays), 0, size + 512, 15
    )
    Path(path).write_bytes(header + b"".join(x.tobytes() + bytes(512) for x in arrays))
    return path


def bouts(path, **options):
    found = actdet.detect(path, only=UNKNOWN, **options)
    return [(segment.start, segment.end) for _, segment in found.rows()]


def shown(path, fps=None):
    with Video(Path(path), ReadAs(fps)) as video:
        return np.array(list(video.frames(15, lambda _: picture.Framing((64, 48), (64, 48)))))


@pytest.mark.parametrize(("low", "high"), [(300, 4000), (400, 670), (29_500, 30_700)])
def test_deep_grey_is_shown_in_the_range_that_it_uses(low, high):
    deep = [low + (high - low) * mask.astype(np.uint16) for mask in masks()]
    for frame in deep:
        frame[:4, :4], frame[-4:, -4:] = 0, 65535  # where a depth camera measured nothing
    path = write_raw("v.mkv", deep, "gray16le", "ffv1")
    assert shown(path)[0, [10, 24], 10, 0].tolist() == [0, 255]
    assert bouts(path) == MOVES


def test_the_range_of_deep_grey_is_fixed_for_the_whole_video():
    levels = np.repeat([1000, 3000, 2000], 30)
    deep = [np.full((48, 64), level, np.uint16) for level in levels]
    pictures = shown(write_raw("v.mkv", deep, "gray16le", "ffv1"))
    assert pictures[[0, 45, 89], 0, 0, 0].tolist() == pytest.approx([0, 255, 128], abs=1)


def test_the_noise_of_an_empty_deep_scene_is_not_stretched():
    noise = np.random.default_rng(0).normal(8000, 2, (45, 48, 64)).astype(np.uint16)
    assert bouts(write_raw("v.mkv", noise, "gray16le", "ffv1")) == []


def test_deep_grey_that_uses_its_range_is_left_as_it_is():
    deep = [257 * grey.astype(np.uint16) for grey in greys()]
    pictures = shown(write_raw("v.mkv", deep, "gray16le", "ffv1"))
    assert pictures[0, [2, 24], 10, 0].tolist() == pytest.approx([60, 200], abs=1)


def test_only_what_is_opaque_is_seen():
    black, opaque = np.zeros((48, 64, 3), np.uint8), np.zeros((48, 64), np.uint8)
    opaque[:8] = 255
    silhouette = [np.dstack([black, 255 * mask]) for mask in masks()]
    assert bouts(write_raw("silhouette.mov", silhouette, "argb", "qtrle")) == MOVES
    hidden = [np.dstack([grey, grey, grey, opaque]) for grey in greys()]
    assert bouts(write_raw("hidden.mov", hidden, "rgba", "png")) == []
    padded = [np.dstack([grey, grey, grey, 0 * opaque]) for grey in greys()]
    assert bouts(write_raw("padded.avi", padded, "bgra", "rawvideo")) == MOVES


def test_features_of_a_video_that_was_read_as_black_are_made_again(monkeypatch):
    path = write_raw(
        "v.mkv", [400 + 270 * x.astype(np.uint16) for x in masks()], "gray16le", "ffv1"
    )
    with monkeypatch.context() as earlier:
        earlier.setattr(Video, "REVISION", 1)
        earlier.setattr(Video, "_visible", None)
        assert bouts(path) == []
    assert bouts(path) == MOVES


STILLS = {
    "png": lambda: write_images("trial1", greys()),
    "16-bit tiff": lambda: write_images(
        "trial1", [9 * x.astype(np.uint16) for x in greys()], "{:04}.TIF"
    ),
    "jpeg": lambda: write_images(
        "trial1", [np.dstack([x] * 3) for x in greys()], "cam2_{}_raw.jpg"
    ),
    "stack": lambda: write_stack("trial1.tif", greys()),
    "norpix": lambda: write_norpix("trial1.seq", greys()),
    "norpix 5": lambda: write_norpix("trial1.seq", [9 * x.astype("<u2") for x in greys()], 5),
    "norpix in colour": lambda: write_norpix(
        "trial1.seq", [np.dstack([x] * 3) for x in greys()], form=200
    ),
}


@pytest.mark.parametrize("kind", STILLS)
def test_stills_are_one_video(kind):
    path = STILLS[kind]()
    found = actdet.detect(".", fps=15, only=UNKNOWN)
    [(name, video)] = found.videos.items()
    assert (name, video.duration) == ("trial1", 6)
    assert [(segment.start, segment.end) for segment in video.segments] == MOVES
    facts = actdet.info(path, fps=15)
    assert [facts[key] for key in ("stated_duration_s", "width", "height")] == [6, 64, 48]
    frames, _ = decode(*actdet.clips(found))
    assert len(frames) == pytest.approx(25 * 2.56, abs=2)
    assert actdet.report(found).is_file()


def test_images_need_their_rate_and_a_norpix_file_does_not(cli):
    write_images("images/trial1", greys())
    status, _, messages = cli("detect", "images")
    assert (status, "with --fps" in messages) == (1, True)
    assert bouts(write_norpix("v.seq", greys())) == MOVES


def test_numbered_stacks_are_videos_of_their_own():
    for name in ("trial1.tif", "trial2.tif"):
        write_stack(name, greys()[: 8 + len(name) + int(name[5])])
    assert list(actdet.extract(".", fps=15)) == ["trial1", "trial2"]


def test_a_few_numbered_figures_are_no_video():
    write_images("study", greys()[:2], "figure{}.png")
    noise_video("study/v.mp4")
    assert list(actdet.extract("study", fps=15)) == ["v"]


def test_times_of_day_in_the_names_leave_no_gaps():
    Path("trial1").mkdir()
    for second, grey in enumerate(greys(), 30):
        Image.fromarray(grey).save(f"trial1/20270101_12{second // 60:02}{second % 60:02}.png")
    Path("trial1/notes.txt").write_text("A lamp was changed.")
    assert actdet.info("trial1", fps=15)["stated_duration_s"] == 6
    assert actdet.detect("trial1", fps=15, like="it=trial1@2-4", threshold=0).labels == {"it"}


def test_a_missing_image_shifts_nothing(cli):
    folder = write_images("trial1", greys())
    whole = shown(folder, 15)
    for number in range(5, 20):
        (folder / f"img_{number}.png").unlink()
    np.testing.assert_array_equal(shown(folder, 15), whole)
    assert "15 missing numbers" in cli("extract", folder, "--fps", 15)[2]


def test_a_changed_image_is_noticed():
    folder = write_images("trial1", greys()[:1] * 90)
    assert bouts(folder, fps=15) == []
    for number, grey in ((38, greys()[40]), (39, greys()[50]), (40, greys()[60])):
        Image.fromarray(grey).save(folder / f"img_{number}.png")
    assert bouts(folder, fps=15) != []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"junk"), "img_50.png: cannot be read as an image"),
        (lambda path: Image.new("L", (9, 9)).save(path), "img_50.png: differs from the first"),
        (lambda path: write_images(path.parent, greys()[:8], "b{}.png"), "several series"),
    ],
)
def test_a_bad_image_is_named(spoil, cause, cli):
    spoil(write_images("trial1", greys()) / "img_50.png")
    status, _, messages = cli("detect", "trial1", "--fps", 15)
    assert (status, cause in messages, "Traceback" in messages) == (1, True, False)


def test_a_norpix_file_that_is_cut_short_or_of_another_kind():
    whole = Path(write_norpix("v.seq", greys())).read_bytes()
    Path("v.seq").write_bytes(whole[: 1024 + 60 * (64 * 48 + 512) + 100])
    with Video(Path("v.seq")) as video:
        list(video.frames(15, picture.whole))
    assert video.lost == [pytest.approx((4, 6))]
    with pytest.raises(InputError, match="Export it as an AVI"):
        shown(write_norpix("bayer.seq", greys(), form=101))


def test_a_card_is_read_whole_and_says_what_was_passed_over(cli):
    for seed, name in enumerate(["a.MP4", "b.insv", "c.360", "d.xyz"]):
        noise_video(f"card/{name}", seed=seed, format="mp4")
    messages = cli("extract", "card")[2]
    assert sorted(path.stem for path in Path("features").iterdir()) == ["a", "b", "c"]
    assert "card: passed over 1 file: d.xyz." in messages


@pytest.mark.parametrize(
    ("names", "are_chapters"),
    [
        (["GX010007", "GX020007"], True),
        (["GOPR0007", "GP010007"], True),
        (["day 1 part 1", "day 1 part 2"], True),
        (["GX010007", "GX010008"], False),
        (["a/GX010007", "b/GX020007"], False),
    ],
)
def test_chapters_of_one_recording_are_pointed_out(names, are_chapters, cli):
    for seed, name in enumerate(names):
        noise_video(f"card/{name}.MP4", seed=seed)
    assert ("chapters of one recording" in cli("detect", "card")[2]) == are_chapters
    assert ("chapters of one recording" in cli("summary", "preds.json")[2]) == are_chapters


def test_the_unit_of_the_timestamps_is_not_taken_for_the_rate():
    with av.open("v.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=90_000, width=64, height=48)
        for index, grey in enumerate(greys()):
            frame = av.VideoFrame.from_ndarray(grey, "gray")
            frame.pts, frame.time_base = round(index * 90_000 / 196.263), Fraction(1, 90_000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert actdet.info("v.mp4")["fps"] == pytest.approx(196.263, rel=0.02)


def two_cameras(path):
    """The first is dark and still, and in the second something moves."""
    with av.open(path, "w") as container:
        streams = [container.add_stream("libx264", rate=15, width=64, height=48) for _ in range(2)]
        for grey in greys():
            for stream, shown in zip(streams, (0 * grey, grey), strict=True):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(shown, "gray")))
        for stream in streams:
            container.mux(stream.encode())
    return path


def test_a_second_video_stream_is_pointed_out_and_can_be_chosen(cli):
    path = two_cameras("v.mp4")
    for command in ("info", "detect", "detect"):  # the last from stored features
        assert "--video-stream 1" in cli(command, path)[2]
    assert bouts(path) == []
    assert bouts(path, video_stream=1) == MOVES
    assert "--video-stream" not in cli("detect")[2]
    status, _, messages = cli("detect", path, "--video-stream", 2)
    assert (status, "has 2 video streams" in messages) == (1, True)


@pytest.mark.parametrize("name", ["preds.json", "preds.csv"])
def test_a_timeline_remembers_its_video_stream(name):
    actdet.detect(two_cameras("v.mp4"), video_stream=1, only=UNKNOWN, output=name)
    assert decode(*actdet.clips(name))[0][0].mean() > 50


def test_a_page_plays_the_video_stream_that_was_chosen():
    actdet.report(two_cameras("v.mp4"), video_stream=1)
    assert decode(*Path("actdet-playable").iterdir())[0][0].mean() > 50
