"""What comes after detection: the terminal's bars, figures and clips."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from factories import decode, grey, labelled_features, noise_video, write_labels, write_video
from rich.cells import cell_len

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.cli.timeline import print_timeline
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.pdan.network import Pdan
from actdet.reports.ethogram import under_way
from actdet.timeline import MadeBy
from actdet.video import Video, picture
from actdet.video.excerpts import Excerpts

LABELS = ["=1+1", "<b>[red]", "歩く & 走る" * 9, "a\x1b[2J"]


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def lines(videos):
        print_timeline(Timeline(videos))
        return capsys.readouterr().out.splitlines()

    return lines


def test_a_bar_shows_where_a_label_lies(printed):
    segments = [Segment("walk", 0, 36, 0.9), Segment("walk", 60.1, 60.2, 0.5)]
    lines = printed({"v": VideoTimeline(segments, 72, lost=[(70, 72)])})
    assert lines[1] == "  walk  " + "█" * 36 + "·" * 24 + "▄" + "·" * 9 + "??"
    assert lines[2].split() == ["0:00", "0:36", "1:12"]


@pytest.mark.parametrize(("top", "missing"), [(None, ["Not found: a dog"]), (1, [])])
def test_a_phrase_that_is_not_found_is_named_beside_one_that_is(capsys, top, missing):
    phrases = {x: [x] for x in ("a cat", "a dog", "left out by --only")}
    made_by = MadeBy(kind="ready", top=top, phrases=phrases, labels=["a cat", "a dog"])
    print_timeline(Timeline({"v": VideoTimeline([Segment("a cat", 1, 2, 0.9)], 9)}, made_by))
    assert [x for x in capsys.readouterr().out.splitlines() if "Not found" in x] == missing


@pytest.mark.parametrize("videos", [1, 500])
def test_long_videos_and_large_folders_fit_a_screen_or_two(printed, videos):
    segments = [
        Segment(LABELS[i % 4] + str(i % 40), 30 * i, 30 * i + 9, 0.5, (30 * i - 99, 30 * i), (0, 9))
        for i in range(240)
    ]
    lines = printed({f"{'long/' * 20}{i}": VideoTimeline(segments, 7200) for i in range(videos)})
    assert len(lines) <= 50
    assert max(map(cell_len, lines)) <= 80
    assert "\x1b" not in "".join(lines)
    assert all(label in "".join(lines) for label in LABELS[:2])


def test_a_search_draws_the_labels_and_no_attention(cli):
    noise_video("v.mp4", 64)
    options = "--labels", write_labels("l.csv", [("v", "my own", 0, 1)])
    assert cli("detect", "v.mp4", "-o", "t.svg", "-o", "t.json", *options)[0] == 0
    assert [x in Path("t.svg").read_text() for x in ("my own", "attention")] == [True, False]
    assert cli("convert", "t.json", "u.svg", *options)[0] == 0
    assert "my own" in Path("u.svg").read_text()
    assert cli("convert", "t.json", "u.csv", *options)[0] == 2


def test_a_trained_pdan_draws_its_attention(brief):
    labels = write_labels("l.csv", labelled_features("old"))
    actdet.detect(
        "old/old0.npz", model=actdet.train("old", labels, model="pdan").path, output="t.svg"
    )
    assert "block 1" in Path("t.svg").read_text()


def test_a_digest_has_the_segments_of_all_videos_with_their_captions(cli):
    write_video("a.mp4", [grey(2 * index) for index in range(100)])
    write_video("b.mp4", [np.full((96, 48, 3), 250, np.uint8)] * 20, rate=10)
    rows = [
        ("a", "late", 3, 9),
        ("a", "early", 1, 1.4),
        ("b", "upright", 0, 1),
        ("gone", "x", 0, 1),
    ]
    status, output, messages = cli("clips", write_labels("l.csv", rows), "-o", "digest.mp4")
    assert (status, output.strip(), "gone: its video" in messages) == (1, "digest.mp4", True)
    frames, _ = decode("digest.mp4")
    expected = [*range(50, 70, 2), *range(150, 200, 2), *[250] * 25]
    assert [x[96, 128].mean() for x in frames] == pytest.approx(expected, abs=3)
    assert frames[-1][96, 20].max() < 10  # beside the upright video
    assert all(x[0, 0].min() > 230 and x[-1, 0].min() > 230 for x in frames)
    assert actdet.info("digest.mp4")["stated_duration_s"] == pytest.approx(2.4, abs=0.01)


def test_attention_is_that_of_each_block_and_adds_up():
    torch.manual_seed(0)
    network = Pdan(inputs=4, classes=1, width=8, blocks=3).eval()
    features = torch.zeros(1, 60, 4)
    features[0, 30] = 9
    attention = Ensemble({"rgb": [network]}).attention({"rgb": features[0].numpy()})
    assert attention.shape == (3, 60)
    assert attention[:, 15:45].mean(axis=1) == pytest.approx(1, abs=1e-4)
    assert np.flatnonzero(np.abs(attention[0, 5:55] - 1) > 1e-4).tolist() == [23, 24, 25, 26, 27]


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts", "v.avi", "v.h264", "joined.ts"])
def test_excerpts_show_what_decoding_from_the_start_does(name):
    pictures = [grey(level % 250) for level in range(500)]
    if name == "joined.ts":
        parts = write_video("a.ts", pictures[:250]), write_video("b.ts", pictures[250:])
        Path(name).write_bytes(b"".join(part.read_bytes() for part in parts))
    else:
        write_video(name, pictures, 7 + np.arange(500) / 25 if name == "v.mkv" else None)
    with Video(Path(name)) as video:
        frames = list(video.frames(25, lambda aspect: picture.of_area(aspect, 256 * 192)))
    with Excerpts(Path(name), 20) as video:
        for tick in (333, 334, 12, 499, 0):
            [(shown, start, _)] = video.between((tick + 0.5) / 25, (tick + 0.5) / 25, 256 * 192)
            assert (np.array_equal(shown, frames[tick]), start) == (True, pytest.approx(tick / 25))


def test_clips_hold_their_segment_with_its_sound(cli):
    Path("in").mkdir()
    with av.open("in/v.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        sound = container.add_stream("aac", 8000, layout="mono")
        stream.set_display_rotation(90)
        for index in range(250):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey(index), "rgb24")))
            tone = np.sin(np.arange(320, dtype="f") * np.pi / 8)[None] * (index >= 175)
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate, frame.pts, frame.time_base = 8000, 320 * index, Fraction(1, 8000)
            container.mux(sound.encode(frame))
        container.mux([*stream.encode(), *sound.encode()])
    write_labels("l.csv", [("v", "../<b>", 6.2, 8), ("v", "other", 0, 1), ("gone", "../<b>", 0, 1)])
    status, output, messages = cli("clips", "l.csv", "--videos", "in", "--only", "../<b>")
    assert (status, output) == (1, "clips/v/00006.20-00008.00 %2E.%2F%3Cb%3E.mp4\n")
    assert "gone: its video is not where it was" in messages
    frames, video = decode(output.strip())
    assert (video.duration, frames[0].shape) == (pytest.approx(1.8), (256, 192, 3))
    assert [frames[0].mean(), frames[-1].mean()] == pytest.approx([155, 199], abs=2)
    with av.open(output.strip()) as container:
        samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert np.argmax(np.abs(samples) > 0.3) / 48_000 == pytest.approx(0.8, abs=0.03)


def test_an_instant_marks_its_bar(printed):
    lines = printed({"v": VideoTimeline([Segment("peck", 10.5, 10.5, 0.9)], 72)})
    assert lines[1] == "  peck  " + "·" * 10 + "▄" + "·" * 61


def test_an_instant_has_its_window_in_a_clip_and_in_the_labelled_video():
    write_video("v.mp4", [grey(index) for index in range(100)])
    labels = write_labels("l.csv", [("v.mp4", "peck", 2, 2)])
    [clip] = actdet.clips(labels, point_width=2)
    assert (clip.name, len(decode(clip)[0])) == ("00001.00-00003.00 peck.mp4", 50)
    peck = Segment("peck", 2, 2)
    assert list(under_way([peck])) == [([peck], 1.5, 2.5)]
