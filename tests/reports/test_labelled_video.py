"""`NAME.mp4`: the picture with its labels and regions, the strip and the sound."""

import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from factories import grey, write_labels, write_video

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.reports import labelled_video
from actdet.timeline import Region
from actdet.video import excerpts

BLUE, ORANGE = (0, 114, 178), (230, 159, 0)  # of the first two labels
HEIGHT = 480  # to which a small picture of 4:3 is enlarged


def frames_of(path):
    with av.open(str(path)) as container:
        return {round(f.time, 3): f.to_ndarray(format="rgb24") for f in container.decode(video=0)}


def where(pixels, colour):
    """The middle (x, y) of the pixels of this colour, or None."""
    is_near = np.abs(pixels.astype(int) - colour).max(axis=2) < 20
    return tuple(np.median(np.argwhere(is_near), axis=0)[::-1]) if is_near.sum() > 40 else None


def video_with_tone(path, seconds, tone_from, silent=(0, 0)):
    """It has 5 frames a second. No sound is stored for the span `silent`."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 5, width=64, height=48)
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        for index in range(5 * seconds):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey(128), "rgb24")))
            tone = np.sin(np.arange(1600, dtype="f") * np.pi / 8)[None] * (index >= 5 * tone_from)
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate, frame.pts, frame.time_base = 8000, 1600 * index, Fraction(1, 8000)
            if not silent[0] <= index / 5 < silent[1]:
                container.mux(sound.encode(frame))
        container.mux([*stream.encode(), *sound.encode()])


def test_labels_show_while_they_last_and_the_cursor_moves(cli):
    write_video("v.mp4", [grey(128)] * 20, rate=10)
    write_labels("l.csv", [("v.mp4", "a", 0.5, 1), ("v.mp4", "b", 0.8, 1.5)])
    assert cli("convert", "l.csv", "out.mp4")[0] == 0
    frames = frames_of("out.mp4")
    assert list(frames) == [index / 10 for index in range(20)]
    for colour, times in ((BLUE, range(5, 10)), (ORANGE, range(8, 15))):
        assert [round(10 * t) for t, f in frames.items() if where(f[:HEIGHT], colour)] == [*times]
    assert np.abs(frames[0][: HEIGHT - 4].astype(int) - 128).max() <= 3
    # In the strip, the cursor is in the middle of each bar at the middle of its time.
    cursor = {t: f[HEIGHT + 4 : HEIGHT + 24].mean(axis=(0, 2)).argmin() for t, f in frames.items()}
    bar = np.flatnonzero(np.abs(frames[0][HEIGHT + 10].astype(int) - BLUE).max(axis=1) < 30)
    assert [cursor[0.5], cursor[1]] == pytest.approx([bar[0], bar[-1]], abs=4)
    assert cursor[1.5] - cursor[1] == pytest.approx(cursor[0.5] - cursor[0], abs=3)
    with av.open("out.mp4") as container:  # players would show subtitles on top of the labels
        assert not container.streams.subtitles


@pytest.mark.parametrize(
    ("time", "shown"), [(0, range(5)), (0.7, range(7, 12)), (1.99, range(15, 20))]
)
def test_an_instant_shows_for_a_moment(time, shown):
    write_video("v.mp4", [grey(128)] * 20, rate=10)
    actdet.write(Timeline({"v.mp4": VideoTimeline([Segment("a", time, time)])}), "out.mp4")
    frames = frames_of("out.mp4")
    assert [round(10 * t) for t, f in frames.items() if where(f[:HEIGHT], BLUE)] == [*shown]
    assert where(frames[1.5][HEIGHT:], BLUE)


@pytest.mark.parametrize(
    "folder", ["歩く 100%d", *["file:x", "\udce9"] * (sys.platform == "linux")]
)
def test_the_index_comes_first_in_a_folder_of_any_name(folder):
    write_video("v.mp4", [grey(128)] * 2)
    Path(folder).mkdir()
    with excerpts.Excerpts(Path("v.mp4"), None) as video:
        excerpts.encode(video, video.between(0, 1, 64 * 48), path := Path(folder, "out.mp4"))
    assert 0 < path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize("given_by", ["timeline", "crop"])
def test_labels_lie_in_their_regions_on_the_upright_picture(given_by):
    stored = grey(128, (48, 64))
    stored[:8, :8] = 255, 0, 255  # a quarter turn to the left takes this corner down
    write_video("v.mp4", [stored] * 2, configure=lambda stream: stream.set_display_rotation(90))
    segments = [Segment("a", 0, 1, subject="right"), Segment("b", 0, 1, subject="nowhere")]
    regions = [Region("right", (32, 12, 32, 32))] * (given_by == "timeline")
    timeline = Timeline({"v": VideoTimeline(segments, path="v.mp4", regions=regions)})
    actdet.convert(timeline, "out.mp4", crop=() if regions else "right=32,12,32,32")
    picture = frames_of("out.mp4")[0][:HEIGHT]
    assert where(picture, (255, 0, 255)) == pytest.approx((40, 430), abs=20)
    assert where(picture, BLUE) == pytest.approx((330, 162), abs=12)
    assert where(picture, ORANGE) == pytest.approx((10, 462), abs=12)
    outline = picture[300, 310:330].mean(axis=1)
    assert (outline.argmax(), outline.max() > 200) == (pytest.approx(10, abs=1), True)


def test_the_sound_stays_in_time_across_a_gap():
    video_with_tone("v.mkv", 4, tone_from=3, silent=(1, 2.4))
    actdet.write(Timeline({"v.mkv": VideoTimeline()}), "out.mp4")
    with av.open("out.mp4") as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]
        assert container.duration / av.time_base == pytest.approx(4, abs=0.05)
        samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert np.argmax(np.abs(samples) > 0.3) / 48_000 == pytest.approx(3, abs=0.03)


def test_the_sound_is_read_no_further_than_the_picture(monkeypatch):
    video_with_tone("v.mkv", 8, tone_from=0)
    read, sound = [0], excerpts.sound_of

    def counting(*arguments):
        for samples in sound(*arguments):
            read[0] += samples.shape[1] / 48_000
            yield samples

    def pictures():
        for picture in video.between(0, 8, 64 * 48):
            assert read[0] < picture[1] + 1
            yield picture

    monkeypatch.setattr(excerpts, "sound_of", counting)
    with excerpts.Excerpts(Path("v.mkv"), None) as video:
        excerpts.encode(video, pictures(), Path("out.mp4"))
    assert read[0] == pytest.approx(8, abs=0.05)


def test_a_label_shows_within_a_picture_that_is_held():
    write_video("v.mkv", [grey(128)] * 4, times=[0, 0.04, 1.5, 1.54])
    actdet.write(Timeline({"v.mkv": VideoTimeline([Segment("a", 0.63, 0.66)])}), "out.mp4")
    assert [t for t, f in frames_of("out.mp4").items() if where(f[:HEIGHT], BLUE)] == [0.63]


def test_a_stream_without_a_header_is_measured_at_its_true_rate(cli):
    write_video("v.h264", [grey(128)] * 10)
    write_labels("l.csv", [("v.h264", "a", 0.6, 5), ("v.h264", "late", 7, 8)])
    status, _, messages = cli("convert", "l.csv", "out.mp4", "--fps", 10)
    assert (status, "ends at 1.0 s, before 1 segment" in messages) == (0, True)
    shown = [t for t, f in frames_of("out.mp4").items() if where(f[:HEIGHT], BLUE)]
    assert shown == [0.6, 0.7, 0.8, 0.9]


def test_labels_in_any_script_stay_text():
    labels = ["歩く", "يمشي", "$x^$", "_a", r"<b>{\an8}", "\U0010fff0"]
    write_video("v.mp4", [grey(128)] * len(labels), rate=10)
    segments = [Segment(label, i / 10, (i + 1) / 10) for i, label in enumerate(labels)]
    actdet.write(Timeline({"v.mp4": VideoTimeline(segments)}), "out.mp4")
    assert all((f[:40, 20:60] > 220).all(axis=2).any() for f in frames_of("out.mp4").values())


def test_several_videos_fill_a_folder_and_a_missing_one_stops_no_other(cli):
    for name in ("a", "b"):
        write_video(f"in/{name}.mp4", [grey(128)] * 2)
    Path("out").mkdir()
    Path("out/a.mp4").write_text("mine")
    write_labels("l.csv", [("gone", "x", 0, 1), ("a.mp4", "x", 0, 1), ("b", "y", 0, 1)])
    status, _, messages = cli("convert", "l.csv", "out.mp4", "--videos", "in")
    assert (status, "gone: its video was not found" in messages) == (1, True)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.mp4", "b.mp4"]
    assert Path("out.1/a.mp4").read_text() == "mine"
    assert where(frames_of("out/b.mp4")[0][:HEIGHT], ORANGE)  # a label has one colour in all


@pytest.mark.parametrize(("names", "output"), [("a", "in/a.mp4"), ("a", "l.mp4"), ("ab", "in.mp4")])
def test_a_source_video_is_never_written_to(cli, names, output):
    sources = [write_video(f"in/{name}.mp4", [grey(128)] * 2) for name in names]
    before = {path: path.read_bytes() for path in sources}
    Path("l.mp4").symlink_to("in/a.mp4")
    write_labels("l.csv", [(name, "x", 0, 1) for name in names])
    status, _, messages = cli("convert", "l.csv", output, "--videos", "in")
    assert (status, "is an input" in messages) == (2, True)
    assert {path: path.read_bytes() for path in Path("in").iterdir()} == before


def test_an_interruption_leaves_the_earlier_file(monkeypatch):
    write_video("in/v.mp4", [grey(128)] * 9)
    Path("in/out.mp4").write_text("mine")

    def interrupt(self, time):
        if time > 0.2:
            raise KeyboardInterrupt

    monkeypatch.setattr(labelled_video.Overlay, "_move_cursor", interrupt)
    with pytest.raises(KeyboardInterrupt):
        actdet.write(Timeline({"in/v.mp4": VideoTimeline()}), "in/out.mp4")
    assert sorted(path.name for path in Path("in").iterdir()) == ["out.mp4", "v.mp4"]
    assert Path("in/out.mp4").read_text() == "mine"


def test_wrong_outputs_name_the_way_out(cli):
    write_labels("l.csv", [("v", "x", 0, 1)])
    for arguments, expected, advice in (
        (["out.mov"], 2, ".mp4"),
        (["out.mp4"], 1, "--videos"),
    ):
        status, _, messages = cli("convert", "l.csv", *arguments)
        assert (status, advice in messages) == (expected, True)


def test_other_formats_import_no_library_for_pictures():
    write_labels("l.csv", [("v", "x", 0, 1)])
    code = "import sys, actdet; actdet.convert('l.csv', 'l.json'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"av", "matplotlib", "cv2"} & set(modules)
