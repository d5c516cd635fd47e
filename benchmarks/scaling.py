"""Every command at one size and at ten times that size, as whole processes.

python benchmarks/scaling.py [NAME]...
"""

import argparse
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from common import DATA, cost_of, print_header, print_row, processor

# isort: split
import footage

import actdet
from actdet.timeline import MadeBy, Segment, StepScores, Timeline, VideoTimeline

LABELS = [f"action {number}" for number in range(20)]


def study(videos, segments):
    """Writes truth.csv and preds.json, with `segments` true ones and five times as many found."""
    rng, truth, found = (
        np.random.default_rng(0),
        Timeline(),
        Timeline(made_by=MadeBy(kind="trained")),
    )
    duration = 10.0 * segments
    edges = np.arange(0, duration, 0.64).round(2)
    for index in range(videos):
        starts, labels = 10.0 * np.arange(segments), rng.choice(LABELS, segments).tolist()
        true = [Segment(label, at + 2, at + 8) for label, at in zip(labels, starts, strict=True)]
        guesses = [
            Segment(
                s.label if rng.random() < 0.5 else LABELS[rng.integers(len(LABELS))],
                *(np.array([s.start, s.end]) + rng.uniform(-2, 2, 2)).round(2).tolist(),
                round(rng.random(), 4),
            )
            for s in true * 5
        ]
        curves = {label: rng.random(len(edges) - 1).round(3) for label in sorted(set(labels))[:3]}
        truth.videos[f"v{index}"] = VideoTimeline(true)
        found.videos[f"v{index}"] = VideoTimeline(
            guesses, duration, steps=StepScores.of_labels(edges, curves)
        )
    actdet.write(truth, "truth.csv")
    actdet.write(found, "preds.json")


def on_videos(*command):
    return "1,000 videos", lambda times: study(1000 * times, 5) or command


def on_segments(*command):
    return "1,000 true segments in a video", lambda times: study(1, 1000 * times) or command


def on_hours(data, model):
    def prepare(times):
        features = footage.hours_of(data, 2.4 * times)
        return "detect", features, "--model", model or footage.room_detector(), "-o", "preds.json"

    return "2.4 hours of features", prepare


def in_a_library(times):
    """A second search by phrase, of videos of an hour each."""
    hour = footage.hours_of("room", 1, backbone="i3d+siglip2")
    Path("features").mkdir()
    for index in range(10 * times):
        Path(f"features/{index}.npz").symlink_to(hour)
    command = "--find", "a person lies on the floor", "--top", "10"
    cost_of("-m", "actdet", "detect", "features/0.npz", *command, "-o", "first.json")
    return "detect", *command


def in_a_loop(times):
    """One more call of a shell loop. The call before it is made too, but not timed."""
    first, second, *_ = footage.features_of("reels").values()
    found = actdet.detect(first)
    [video] = found.videos.values()
    actdet.write(
        Timeline({f"v{n}": video for n in range(400 * times)}, found.made_by), "preds.json"
    )
    cost_of("-m", "actdet", "detect", first)
    return "detect", second


def on_clips(times):
    Path("in").mkdir()
    for index in range(10 * times):
        copy = shutil.copy(min((DATA / "golf").glob("*.mp4")), f"in/{index}.mp4")
        with Path(copy).open("ab") as file:  # an empty box makes it another video
            file.write((8 + index).to_bytes(4) + b"free" + bytes(index))
    return "detect", "in", "-o", "preds.json"


WORK = {
    "loop": ("400 videos in `preds.json`", in_a_loop),
    "clips": ("10 clips of 4 s", on_clips),
    "library": ("10 hours of features", in_a_library),
    "pdan": on_hours("reels", "pdan"),
    "tb-ssad": on_hours("reels", "tb-ssad"),
    "trained": on_hours("room", None),
    "eval": on_videos("eval", "preds.json", "truth.csv"),
    "eval-long": on_segments("eval", "preds.json", "truth.csv"),
    "diagnose": on_segments("eval", "preds.json", "truth.csv", "--diagnose"),
    "summary": on_videos("summary", "preds.json", "-o", "summary.csv"),
    "convert": on_videos("convert", "preds.json", "preds.csv"),
    "subtitles": on_segments("convert", "preds.json", "preds.vtt"),
    "figure": on_segments("convert", "preds.json", "preds.png"),
    "report": on_segments("report", "preds.json", "--labels", "truth.csv"),
    "info": on_videos("info", "preds.json"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORK), help=", ".join(WORK))
    print(processor())
    print_header("Work", "Size", "Time", "At ten times the size", "Ratio", "Its memory")
    for name in parser.parse_args().names:
        size, prepare = WORK[name]
        costs = []
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                costs.append(cost_of("-m", "actdet", *prepare(times)))
        small, large = (cost.seconds for cost in costs)
        figures = f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}×"
        print_row(name, size, *figures, f"{costs[1].megabytes:,.0f} MB")


if __name__ == "__main__":
    main()
