"""Four videos of room, tiled 2×2 and analysed by region, against the same videos apart.

The detector is trained on the other folds. A video that ends early keeps its last picture.
"""

import csv
import itertools
import logging
import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace

import numpy as np
from common import DATA, cost_of, features_of, percent, print_header, print_row, processor

# isort: split
import footage
from factories import write_video

import actdet
from actdet.subjects import of_subject
from actdet.timeline import within
from actdet.video import Video, picture

FOLD, WIDTH, HEIGHT = "3", 320, 240
LABELS = DATA / "room/labels.csv"


def frames_of(path):
    with Video(path) as video:
        yield from video.frames(25, lambda _: picture.Framing((WIDTH, HEIGHT), (WIDTH, HEIGHT)))


def tiled(videos):
    shown = [None] * 4
    for frames in itertools.zip_longest(*map(frames_of, videos)):
        shown = [old if new is None else new for old, new in zip(shown, frames, strict=True)]
        yield np.vstack([np.hstack(shown[:2]), np.hstack(shown[2:])])


def configure(stream):
    # This gives about the bit rate of the sources, and so keeps their noise.
    stream.codec_context.options = {"preset": "veryfast", "crf": "16", "g": "60"}


def main():
    logging.getLogger("actdet").setLevel(logging.ERROR)
    with LABELS.open() as sheet:
        names = {row["video"] for row in csv.DictReader(sheet) if row["fold"] == FOLD}
    videos = [DATA / "room" / name for name in sorted(names)]
    others = [x for name, x in features_of("room").items() if f"{name}.mp4" not in names]
    model = footage.cached(
        f"room-without-{FOLD}.safetensors", lambda to: actdet.train(others, LABELS, output=to)
    )
    tiles = footage.cached(
        "tiled.mp4", lambda to: write_video(to, tiled(videos), configure=configure)
    )
    crops = [
        f"--crop={video.stem}={index % 2 * WIDTH},{index // 2 * HEIGHT},{WIDTH},{HEIGHT}"
        for index, video in enumerate(videos)
    ]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        command = "-m", "actdet", "detect", "--model", model, "--threshold", 0, "-o"
        cost_of(*command, "first.json", footage.generated())
        costs = {}
        for name, inputs in (("apart", videos), ("tiled", [tiles, *crops])):
            shutil.rmtree("features")
            costs[name] = cost_of(*command, f"{name}.json", *inputs)
        apart, [together] = actdet.read("apart.json"), actdet.read("tiled.json").videos.values()

    def of_region(name, video):
        own = of_subject(together, name)
        segments = within(own.segments, [(0, video.duration)])
        return replace(video, segments=segments, steps=own.steps, lost=[(video.duration, 1e6)])

    split = replace(apart, videos={k: of_region(k, video) for k, video in apart.videos.items()})
    print(processor())
    print_header("Videos", "Frame mAP", "Average mAP", "Time", "Memory")
    for (name, cost), found in zip(costs.items(), (apart, split), strict=True):
        scores = actdet.evaluate(found, LABELS)
        figures = map(percent, (scores.frame_map, scores.average_map))
        print_row(name, *figures, f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
