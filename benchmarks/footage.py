"""The videos and features that the speed benchmark reads. They are made once, and cached."""

import itertools
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
from common import DATA, features_of
from factories import looped, write_video

import actdet
from actdet.features import file
from actdet.support.files import cache_folder
from actdet.video import Video, picture

FOLDER = cache_folder() / "benchmarks" / "footage"


def cached(name, make):
    path = FOLDER / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f".{path.name}")
        make(scratch)
        scratch.rename(path)
    return path


def generated():
    """20 s of a textured picture that drifts, at the reels' size."""
    noise = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    scene = cv2.resize(noise, (900, 600), interpolation=cv2.INTER_CUBIC)
    pictures = (scene[step // 2 :, step:][:256, :340].copy() for step in range(500))
    return cached("generated.mp4", lambda path: write_video(path, list(pictures)))


def repeated(source, times, name=None):
    return cached(name or f"{source.stem}-x{times}.mp4", lambda path: looped(source, path, times))


def folder_of(source, videos, times):
    """Their lengths differ, or one video's features would serve for all."""
    name = f"{source.stem}-{videos}x{times}"
    for index in range(videos):
        own = max(times - videos // 2, 1) + index
        repeated(source, own, f"{name}/{index}.mp4")
    return FOLDER / name


def at_30_fps(source, width, height):
    """The first 20 s of `source` in H.264 at this size."""

    def encode(path):
        with Video(source) as video, av.open(path, "w") as container:
            stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
            stream.codec_context.width, stream.codec_context.height = width, height
            frames = video.frames(30, lambda _: picture.Framing((width, height), (width, height)))
            for index, pixels in zip(range(600), frames, strict=False):
                frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts, frame.time_base = index, Fraction(1, 30)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    return cached(f"{source.stem}-{height}p.mp4", encode)


def mostly_idle(width, height):
    """Five minutes from a camera of `room`, with a clock. Someone is there for the last 30 s.

    For the rest, the empty room at the video's end plays back and forth, with its own noise.
    """
    source = DATA / "room/20200629_140431_mlx90640_02_light_none.mp4"

    def pictures():
        with Video(source) as video:
            frames = list(video.frames(25, lambda _: picture.Framing((320, 240), (320, 240))))
        empty, active = frames[139 * 25 :], frames[108 * 25 : 138 * 25]
        idle = itertools.islice(itertools.cycle(empty + empty[::-1]), 270 * 25)
        for index, pixels in enumerate(itertools.chain(idle, active)):
            shown, time = cv2.resize(pixels, (width, height)), divmod(index // 25, 60)
            text = "2020-06-29 14:{:02}:{:02}".format(*time)
            yield cv2.putText(shown, text, (8, height // 14), 0, height / 600, (255,) * 3)

    def configure(stream):
        # This gives about the bit rate of the source, and so keeps its noise.
        stream.codec_context.options = {"preset": "veryfast", "crf": "16", "g": "60"}

    return cached(
        f"idle-{height}p.mp4", lambda to: write_video(to, pictures(), configure=configure)
    )


def hours_of(name, hours, **recipe):
    """A feature file in which the features of a data set come round again and again."""
    steps = round(hours * 3600 / 0.64)

    def save(path):
        parts = [file.load(part) for part in features_of(name, **recipe).values()]
        streams = {
            name: np.resize(
                np.concatenate([part.streams[name] for part in parts]),
                (steps * parts[0].finest({name}), rows.shape[1]),
            )
            for name, rows in parts[0].streams.items()
        }
        header = parts[0].header
        source = replace(header.source, fingerprint=f"{hours} hours")
        header = replace(header, source=source, decoding=file.Decoding(0.64 * steps))
        file.save(path, file.Features(header, streams, header.recipe.sampling.times(steps)))

    return cached("-".join([name, *recipe.values(), f"{hours:g}-hours.npz"]), save)


def room_detector(**recipe):
    def train(path):
        actdet.train(features_of("room", **recipe).values(), DATA / "room/labels.csv", output=path)

    return cached("-".join(["room", *recipe.values()]) + ".safetensors", train)
