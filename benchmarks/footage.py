"""The videos and features that the speed benchmark reads. They are made once, and cached."""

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
TEN_HOURS = 56_250  # steps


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


def generated_folder(videos, minutes):
    """Their lengths differ, or one video's features would serve for all."""
    name = f"generated-{videos}x{minutes}"
    for index in range(videos):
        repeated(generated(), 3 * minutes + index, f"{name}/{index}.mp4")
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


def ten_hours_of(name):
    """A feature file in which the features of a data set come round again and again."""

    def save(path):
        parts = [file.load(part) for part in features_of(name).values()]
        streams = {
            name: np.resize(
                np.concatenate([part.streams[name] for part in parts]),
                (TEN_HOURS * parts[0].finest({name}), rows.shape[1]),
            )
            for name, rows in parts[0].streams.items()
        }
        header = parts[0].header
        source = replace(header.source, fingerprint="ten hours", duration=36_000.0)
        times = header.recipe.times(TEN_HOURS)
        file.save(path, file.Features(replace(header, source=source), streams, times))

    return cached(f"{name}-ten-hours.npz", save)


def room_detector():
    def train(path):
        actdet.train(features_of("room").values(), DATA / "room/labels.csv", output=path)

    return cached("room.safetensors", train)
