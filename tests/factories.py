"""Makes the videos, features and labels that tests need."""

import itertools
import struct
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch

from actdet.backbones.i3d.network import inception_i3d
from actdet.features import file, resume
from actdet.features.recipe import Recipe
from actdet.sources import Source
from actdet.video import Video, picture

ROOT = Path(__file__).parents[1]
PIXEL_FORMATS = {"mjpeg": "yuvj420p", "prores": "yuv422p10le", "gif": "rgb8", "png": "rgb24"}


def grey(level, size=(64, 48)):
    return np.full((size[1], size[0], 3), level, np.uint8)


def write_video(path, pictures, times=None, codec="libx264", rate=25, configure=None, **options):
    """Writes RGB pictures, shown at `times` in seconds, or else at `rate`."""
    path, pictures = Path(path), iter(pictures)
    first = next(pictures)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as target, av.open(target, "w", **options) as container:
        stream = container.add_stream(codec, rate=rate)
        encoder = stream.codec_context
        encoder.height, encoder.width = first.shape[:2]
        encoder.gop_size, encoder.pix_fmt = 10, PIXEL_FORMATS.get(codec, "yuv420p")
        tick = Fraction(1, 1000) if times is not None else 1 / Fraction(rate)
        encoder.time_base = tick
        if configure:
            configure(stream)
        for index, pixels in enumerate(itertools.chain([first], pictures)):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = index if times is None else round(1000 * times[index])
            frame.time_base = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def noise_video(path, frames=8, seed=0, **options):
    """Its brightness changes from step to step, or it would pass for a still picture."""
    pictures = np.random.default_rng(seed).integers(0, 256, (frames, 48, 64, 3), np.uint8)
    dimmed = [pixels >> (index // 16 % 2) for index, pixels in enumerate(pictures)]
    return write_video(path, dimmed, **options)


def recipe_of(weights, **settings):
    return Recipe.from_json({"weights": weights, **settings})


def header_of(path):
    return file.FeatureFile.open(Path(path)).header


def write_features(path, rgb, recipe=None, lost=()):
    path = Path(path)
    times = 0.64 * (np.arange(len(rgb))[:, None] + np.array([0, 1]))
    source = Source(path.stem, f"/videos/{path.stem}.mp4", path.stem)
    decoding = file.Decoding(times[-1, 1], list(lost))
    header = file.Header(recipe or recipe_of("test"), source, decoding, "cpu", "fp32")
    streams = dict.fromkeys(header.recipe.by_stream, np.asarray(rgb, np.float32))
    file.save(path, file.Features(header, streams, times))
    return path


def labelled_features(folder, videos=6, seed=0):
    """Features in which `wave` and `jump` each raise some channels. Returns their label rows."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(videos):
        name = f"{Path(folder).name}{index}"
        rgb = rng.normal(0, 0.3, (60, 16))
        for place in range(4):
            start, length, kind = 15 * place + rng.integers(1, 5), rng.integers(4, 9), place % 2
            rgb[start : start + length, 8 * kind : 8 * kind + 8] += 1
            rows.append((name, ["wave", "jump"][kind], 0.64 * start, 0.64 * (start + length)))
        write_features(Path(folder, f"{name}.npz"), rgb)
    return rows


def write_labels(path, rows):
    lines = ["video,label,start_s,end_s", *(",".join(map(str, row)) for row in rows)]
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return Path(path)


def flow_stand_in(state):
    """An RGB I3D with its first layer averaged over colour, and repeated for two channels."""
    key = "Conv3d_1a_7x7.conv3d.weight"
    return state | {key: state[key].mean(dim=1, keepdim=True).repeat(1, 2, 1, 1, 1)}


def untrained_state():
    """An I3D whose batch norm fits its activations."""
    torch.manual_seed(0)
    network = inception_i3d()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm3d):
            layer.momentum = 1.0
            layer.weight.data.uniform_(0.3, 1.5)
            layer.bias.data.copy_(layer.weight.data * torch.empty_like(layer.bias).uniform_(0.5, 2))
    with torch.no_grad():
        network(torch.rand(6, 3, 16, 64, 64) * torch.rand(6, 3, 1, 1, 1) * 2 - 1)
    state = {k: v for k, v in network.state_dict().items() if "num_batches" not in k}
    state["logits.conv3d.weight"] = torch.randn(400, 1024, 1, 1, 1) / 8
    state["logits.conv3d.bias"] = torch.zeros(400)
    return state


def write_weights(folder, state):
    torch.save(state, folder / "rgb_imagenet.pt")
    torch.save(flow_stand_in(state), folder / "flow_imagenet.pt")
    return folder


def looped(source, path, times):
    """The video played `times` over, without encoding it again."""
    with av.open(source) as reader:
        length = reader.streams.video[0].duration
    with av.open(path, "w") as writer:
        for turn in range(times):
            with av.open(source) as reader:
                if not turn:
                    stream = writer.add_stream_from_template(reader.streams.video[0])
                for packet in reader.demux(video=0):
                    if packet.size:
                        packet.pts += turn * length
                        packet.dts += turn * length
                        packet.stream = stream
                        writer.mux(packet)
    return Path(path)


def decode(path):
    with Video(Path(path)) as video:
        return list(video.frames(25, picture.whole)), video


def first_bright_second(frames):
    return next(index for index, frame in enumerate(frames) if frame.mean() > 128) / 25


def moving(frames, size=(96, 64), seed=0):
    """A smooth, coloured scene that drifts by a pixel a frame."""
    noise = np.random.default_rng(seed).integers(30, 226, (6, 9, 3), np.uint8)
    scene = cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
    return [np.roll(scene, shift, axis=1) for shift in range(frames)]


@dataclass(frozen=True)
class FixedCamera:
    """Films a scene with sensor noise, in H.264 with a key frame every two seconds."""

    size: tuple[int, int] = (320, 240)
    fps: int = 25
    noise: float = 3  # its standard deviation, in levels
    light: Callable[[float], float] = lambda time: 1
    clock_decimals: int | None = None
    # The actor is an ellipse, darker than the scene by `contrast`. Lengths are in pixels.
    length: int = 30
    contrast: int | tuple[int, int, int] = 60
    speed: float = 30
    height_share: float = 0.5

    def write(self, path, seconds, moves=None):
        def configure(stream):
            stream.codec_context.gop_size = 2 * self.fps
            # With AVX-512, x264's output otherwise differs from run to run.
            repeatable = {"threads": "1", "x264-params": "cpu-independent=1"}
            stream.codec_context.options = {"preset": "veryfast", **repeatable}

        pictures = self._pictures(round(seconds * self.fps), moves)
        return write_video(path, pictures, rate=self.fps, configure=configure)

    def _pictures(self, count, moves):
        (width, height), rng = self.size, np.random.default_rng(0)
        scene = cv2.rectangle(moving(1, self.size)[0], (200, 150), (260, 200), (220,) * 3, -1)
        noise = rng.normal(0, self.noise, 2 * scene.size).round().astype(np.int16)
        for time in np.arange(count) / self.fps:
            shown = cv2.convertScaleAbs(scene, alpha=self.light(time))
            own = noise[rng.integers(scene.size) :][: scene.size].reshape(scene.shape).copy()
            if moves:
                x = width / 2 + self.speed * (np.clip(time, *moves) - moves[0])
                # In 16ths of a pixel.
                centre = round(16 * x), round(16 * height * self.height_share)
                body, axes = np.zeros_like(scene[..., 0]), (8 * self.length, 4 * self.length)
                cv2.ellipse(body, centre, axes, 0, 0, 360, 255, -1, cv2.LINE_AA, 4)
                x, y, w, h = cv2.boundingRect(body)
                box = np.s_[y : y + h, x : x + w]
                own[box] -= (body[box][..., None] / 255 * self.contrast).astype(np.int16)
            shown = cv2.add(shown, own, dtype=cv2.CV_8U)
            if (decimals := self.clock_decimals) is not None:
                minutes, seconds = divmod(time + 50.3, 60)
                text = f"10:{minutes:02.0f}:{seconds:06.3f}"[: 8 + decimals + bool(decimals)]
                cv2.putText(shown, text, (8, height // 12), 0, height / 500, (255,) * 3, 1)
            yield shown


def route(*stops):
    """Each stop is a time and a place. Returns the place for any time."""
    times, *places = np.transpose(stops)
    return lambda time: [np.interp(time, times, column) for column in places]


def film(path, seconds, actors, disturb=None, configure=None):
    """A fixed camera at 320×240. Each actor is a route and a colour, and is 28 pixels long.

    `disturb` changes each picture under the actors. It also gets the time and their places.
    """
    scene, actors = 120 + moving(1, (320, 240))[0] // 3, list(actors)
    noise = np.random.default_rng(0).integers(0, 6, (7, *scene.shape), np.uint8)

    def picture(index):
        pixels, time = scene + noise[index % 7], (index + 0.5) / 25
        places = [actor(time) for actor, _ in actors]
        if disturb:
            disturb(pixels, time, places)
        for place, (_, colour) in zip(places, actors, strict=True):
            centre = [round(16 * x) for x in place]
            cv2.ellipse(pixels, centre, (16 * 14, 16 * 8), 0, 0, 360, colour, -1, cv2.LINE_AA, 4)
        return pixels

    def quickly(stream):
        stream.codec_context.options = {"preset": "ultrafast", "threads": "1"}
        if configure:
            configure(stream)

    return write_video(path, map(picture, range(25 * seconds)), configure=quickly)


def with_late_picture(path, delay):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        sound = container.add_stream("ac3", 48_000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 48_000 * 4), "f"), "fltp", "mono")
        silence.sample_rate, silence.pts = 48_000, 0
        container.mux([*sound.encode(silence), *sound.encode()])
        for index in range(50):
            frame = av.VideoFrame.from_ndarray(grey(220 if index >= 25 else 30), "rgb24")
            frame.pts, frame.time_base = index + round(25 * delay), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def with_crop(path, pictures, left):
    """The container cuts `left` pixels off the left."""
    content = bytearray(write_video(path, pictures).read_bytes())
    height, width = pictures[0].shape[:2]
    if path.endswith(".mov"):
        clap = struct.pack(">I4s8i", 40, b"clap", width - left, 1, height, 1, left, 2, 0, 1)
        moov = content.rindex(b"moov")
        for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
            at = content.index(name, moov) - 4
            content[at : at + 4] = (int.from_bytes(content[at : at + 4]) + len(clap)).to_bytes(4)
        at = content.index(b"avcC", moov) - 4
        content[at:at] = clap
    else:  # PixelCropLeft in place of DisplayUnit
        content = content.replace(b"\x54\xb2\x81\x04", b"\x54\xcc\x81" + bytes([left]), 1)
    Path(path).write_bytes(content)
    return path


def half_magenta(count=5):
    pixels = grey(128, (128, 48))
    pixels[:, :64] = 255, 0, 255
    return [pixels] * count


@contextmanager
def interrupted_at(steps):
    """Extraction saves each step, and gets a Ctrl-C once it has done so many."""
    add = resume.PartialFeatures.add

    def add_until_interrupted(done, *rest):
        if done.steps >= steps:
            raise KeyboardInterrupt
        add(done, *rest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(resume, "SAVE_EVERY_S", 0)
        patch.setattr(resume.PartialFeatures, "add", add_until_interrupted)
        yield
