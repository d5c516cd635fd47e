"""Which videos browsers play as they are, and the copies of the others."""

import struct
from pathlib import Path

import av
import numpy as np
import pytest
from factories import decode, grey, half_magenta, with_crop, with_late_picture, write_video

from actdet.video.playback import GOP, Playback

PICTURES = [grey(20 + 53 * index % 200) for index in range(60)]
LATE = 7 + np.arange(60) / 25


def encoded_with(**settings):
    def configure(stream):
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)

    return lambda name: write_video(name, PICTURES, configure=configure)


def plain(codec="libx264", times=None, **options):
    return lambda name: write_video(name, PICTURES, times, codec, **options)


def changed(write, change):
    return lambda name: Path(name).write_bytes(change(write(name).read_bytes()))


def claiming(seconds):
    def change(content):
        at = content.index(b"\x44\x89\x88") + 3  # Matroska's duration
        return content[:at] + struct.pack(">d", 1000 * seconds) + content[at + 8 :]

    return change


def in_two_cuts(content):
    """The edit list shows the first second, and then the first second again."""
    content, entry = bytearray(content), struct.pack(">IiI", 1000, 1024, 1 << 16)
    moov = content.rindex(b"moov")
    for name in (b"moov", b"trak", b"edts", b"elst"):
        at = content.index(name, moov) - 4
        content[at : at + 4] = (int.from_bytes(content[at : at + 4]) + len(entry)).to_bytes(4)
    content[at + 12 : at + 28] = (2).to_bytes(4) + 2 * entry
    return content


def with_sound(name):
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        sound = container.add_stream("aac", 8000, layout="mono")
        for index, pixels in enumerate(PICTURES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            tone = np.sin(np.arange(320, dtype="f") * np.pi / 8)[None] * (index >= 25)
            frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 320 * index
            container.mux(sound.encode(frame))
        container.mux([*stream.encode(), *sound.encode()])


PLAYABLE = {
    "v.mp4": plain(),
    "v.mov": with_sound,
    "v.webm": plain("libvpx"),
    "claims too much.webm": changed(plain("libvpx"), claiming(60)),
}
STREAM_IS_COPIED = {
    "v.mkv": plain(),
    "v.ts": plain(),
    "late.mp4": plain(times=LATE),
    "after ac3.mkv": lambda name: with_late_picture(name, 1.6),
    "v.h264": encoded_with(max_b_frames=0),
    "v.avi": encoded_with(max_b_frames=0),
}
ENCODED = {
    "b frames.h264": plain(),
    "b frames.avi": plain(),
    "mpeg4.mp4": plain("mpeg4"),
    "v.mjpeg": plain("mjpeg"),
    "10 bits.mp4": encoded_with(pix_fmt="yuv420p10le"),
    "444.mp4": encoded_with(pix_fmt="yuv444p"),
    "cropped.mov": lambda name: with_crop(name, half_magenta(), 64),
    "joined.ts": changed(plain(), lambda content: 2 * content),
    "late.webm": plain("libvpx", LATE),
    "claims too little.webm": changed(plain("libvpx"), claiming(1)),
    "two cuts.mp4": changed(plain(), in_two_cuts),
    "damaged.ts": changed(plain(), lambda content: content[:6000] + content[6500:]),
}


@pytest.mark.parametrize("name", PLAYABLE)
def test_a_playable_video_has_its_true_duration(name):
    PLAYABLE[name](name)
    with Playback(Path(name)) as video:
        assert video.playable_duration() == pytest.approx(decode(name)[1].duration)


@pytest.mark.parametrize("name", STREAM_IS_COPIED | ENCODED)
def test_a_copy_shows_the_same_pictures_at_the_same_times(name):
    (STREAM_IS_COPIED | ENCODED)[name](name)
    with Playback(Path(name)) as video:
        assert video.playable_duration() is None
        video.write_copy(Path("copy.mp4"), lambda done: None)
    frames, original = decode(name)
    with Playback(Path("copy.mp4")) as copy:
        assert copy.playable_duration() == pytest.approx(original.duration, abs=1e-3)
    means = [[frame.mean() for frame in shown] for shown in (decode("copy.mp4")[0], frames)]
    assert means[0] == pytest.approx(means[1], abs=5)
    content = Path("copy.mp4").read_bytes()
    assert (f"keyint={GOP} ".encode() in content) == (name in ENCODED)
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("name", ["v.mkv", "v.ts"])
def test_a_copy_keeps_the_sound_in_step(name):
    with_sound(name)
    with Playback(Path(name)) as video:
        video.write_copy(Path("copy.mp4"), lambda done: None)
    with av.open("copy.mp4") as copy:
        loud = next(f.time for f in copy.decode(audio=0) if np.abs(f.to_ndarray()).max() > 0.3)
    # The encoder's priming delays the picture, and the tone lies somewhere in a frame of 128 ms.
    picture_at = next(i for i, f in enumerate(decode(name)[0]) if f.mean() > 50) / 25 - 0.04
    assert loud - picture_at == pytest.approx(0.95, abs=0.1)


def test_a_large_picture_is_copied_at_720p():
    write_video("v.avi", [grey(90, (1920, 1080))] * 2, codec="mjpeg")
    with Playback(Path("v.avi")) as video:
        video.write_copy(Path("copy.mp4"), lambda done: None)
    with Playback(Path("copy.mp4")) as copy:
        assert copy.pixels == 1280 * 720
