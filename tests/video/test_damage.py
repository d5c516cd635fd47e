"""Files that are damaged, cut short, past a limit or no video at all."""

import errno
import io
import os
import resource
import socket
import subprocess
import sys
import zipfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from factories import decode, first_bright_second, grey, moving, noise_video, write_video

from actdet.errors import InputError

CONTAINERS = [
    ("v.mov", "mjpeg", {}),
    ("v.mkv", "libx264", {}),
    ("v.webm", "libvpx-vp9", {}),
    ("v.avi", "mpeg4", {}),
    ("v.ts", "libx264", {}),
    ("v.wmv", "wmv2", {}),
]


def is_within(time, spans):
    return any(start <= time <= end for start, end in spans)


@pytest.mark.parametrize(("name", "codec", "options"), CONTAINERS)
def test_every_frame_is_right_or_in_a_lost_span(name, codec, options):
    path = write_video(name, moving(250, (192, 128)), codec=codec, **options)
    clean, _ = decode(path)
    content = bytearray(path.read_bytes())
    middle, tenth = len(content) // 2, len(content) // 10
    content[middle : middle + tenth] = bytes(tenth)
    path.write_bytes(content)
    frames, video = decode(path)
    assert len(frames) == 250
    wrong = [i for i in range(250) if np.abs(frames[i].astype(int) - clean[i]).mean() > 1]
    assert wrong
    assert all(is_within((index + 0.5) / 25, video.lost) for index in wrong)
    assert sum(end - start for start, end in video.lost) < 3


@pytest.mark.parametrize("share", [0.5, 0.93])
@pytest.mark.parametrize(("name", "codec", "options"), CONTAINERS[1:4] + CONTAINERS[5:])
def test_a_cut_file_names_its_lost_end(name, codec, options, share):
    path = noise_video(name, 150, codec=codec, **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    frames, video = decode(path)
    start, end = video.lost[-1]
    assert 6 * share - 1 < start < len(frames) / 25 + 0.01
    assert end == pytest.approx(6, abs=0.2)


@pytest.mark.parametrize(("name", "codec", "options"), CONTAINERS[1:])
def test_an_end_that_was_never_written_is_lost(name, codec, options):
    path = noise_video(name, 150, codec=codec, **options)
    content = path.read_bytes()
    path.write_bytes(content[: -len(content) // 10].ljust(len(content), b"\0"))
    assert 5 < decode(path)[1].lost[-1][0] < 5.6


@pytest.mark.parametrize("name", ["v.mkv", "v.wmv", "v.flv", "v.m2ts", "v.avi", "v.mp4", "v.mpg"])
def test_sound_and_dropped_frames_are_no_damage(name):
    codec = {"v.wmv": "wmv2", "v.avi": "mpeg4", "v.mpg": "mpeg2video"}.get(name, "libx264")
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 25, width=192, height=128)
        sound = container.add_stream("aac" if name == "v.flv" else "ac3", 48_000, layout="mono")
        for index, pixels in enumerate(moving(100, (192, 128))):
            if index % 25 < 15 or index > 90:
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame.pts, frame.time_base = index, Fraction(1, 25)
                container.mux(stream.encode(frame))
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 2880), "f"), "fltp", "mono")
            silence.sample_rate, silence.pts = 48_000, 2880 * index
            container.mux(sound.encode(silence))
        container.mux([*stream.encode(), *sound.encode()])
    frames, video = decode(name)
    assert (len(frames), video.lost) == (pytest.approx(100, abs=1), [])


@pytest.mark.parametrize("codec", ["libx265", "libvpx-vp9", "mjpeg"])
def test_a_hole_within_a_picture_is_damage(codec):
    path = write_video("v.mkv", moving(30, (384, 256)), codec=codec)
    with av.open(path) as container:
        key = next(p for p in container.demux() if p.is_keyframe and p.pts >= 300)
    content = bytearray(path.read_bytes())
    content[key.pos + key.size // 2 : key.pos + key.size // 2 + 300] = bytes(300)
    path.write_bytes(content)
    assert is_within(key.pts / 1000 + 0.02, decode(path)[1].lost)


def test_a_damaged_start_shifts_nothing():
    path = write_video("v.mp4", [grey(30)] * 50 + [grey(220)] * 25)
    content = bytearray(path.read_bytes())
    with av.open(path) as container:
        for packet in list(container.demux())[:10]:
            content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    frames, video = decode(path)
    assert (first_bright_second(frames), video.lost[0][0]) == (2, 0)
    assert 0.4 <= video.lost[0][1] < 1


def test_a_stray_timestamp_shifts_nothing():
    path = write_video("v.mkv", [grey(30)] * 50 + [grey(220)] * 25, codec="mjpeg")
    with av.open(path) as container:
        position = list(container.demux())[22].pos
    content = bytearray(path.read_bytes())
    content[position + 1] = 0x70  # the high byte of the block's time, in milliseconds
    path.write_bytes(content)
    frames, _ = decode(path)
    assert (len(frames), first_bright_second(frames)) == (75, 2)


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


def test_a_playlist_never_reaches_an_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        text = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        Path("list.m3u8").write_text(text)
        with pytest.raises(InputError, match="is a playlist"):
            decode("list.m3u8")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def write_vast_array(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("meta.npy", "w") as entry:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(entry, header)


def write_vast_text(path):
    path.touch()
    os.truncate(path, 2 << 30)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("v.y4m", lambda p: p.write_text("YUV4MPEG2 W16000 H16000 F25:1\nFRAME\n"), "16,384×8,192"),
        ("v.y4m", lambda p: p.write_text("YUV4MPEG2 W99999 H99999 F25:1\nFRAME\n"), "16,384×8,192"),
        ("v.mkv", lambda p: write_video(p, [grey(0)] * 2, [0, 1e8], "mjpeg"), "24 hours"),
        ("l.json", write_vast_text, "1 GiB"),
        ("l.json", lambda p: p.write_text("[" * 10**7), "nested"),
        ("l.eaf", lambda p: p.write_text("<a>" * 10**7), "nested"),
        ("f.npz", write_vast_array, "too large"),
    ],
)
def test_input_past_a_limit_is_refused_under_a_cap(name, make, cause):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    make(Path(name))
    line = {"v": ["extract", name], "l": ["convert", name, "-"], "f": ["detect", name]}[name[0]]
    command = [sys.executable, "-m", "actdet", *line]
    run = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    assert (run.returncode, cause in run.stderr) == (1, True), run.stderr


def test_an_error_of_the_disk_is_not_taken_for_damage(monkeypatch):
    class FailsOnce(io.BufferedReader):
        has_failed = False

        def read(self, size=-1):
            if 200_000 < self.tell() < 240_000 and not self.has_failed:
                self.has_failed = True
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    path = noise_video("v.mkv", 400, codec="mjpeg")
    monkeypatch.setattr(Path, "open", lambda self, mode: FailsOnce(io.FileIO(self)))
    with pytest.raises(InputError, match="cannot be read: Input/output error"):
        decode(path)
