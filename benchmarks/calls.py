"""What people wait for: each call of a shell loop, a new phrase, training, and a day's memory.

    python benchmarks/calls.py [calls] [loop] [training] [memory] [--against CHECKOUT]

All are whole processes. With `HF_HUB_OFFLINE=1` and a cache without the judge, its questions stay
out of the times. `--against` also trains with another release.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from common import DATA, cost_of, features_of, print_header, print_row, processor

# isort: split
import footage
from factories import ROOT

import actdet

CLIP = ROOT / "examples/bunny.mp4"


def seconds(*arguments, runs=1):
    return min(cost_of("-m", "actdet", *arguments).seconds for _ in range(runs))


def fine_detector():
    """Five networks of the usual size on the actor's streams, with steps of 0.16 s."""

    def train(path):
        settings = {"reads": "rgb_actor+rgb_position", "mirror": False}
        features = list(features_of("golf").values())
        actdet.train(features, DATA / "golf/labels.csv", output=path, settings=settings)

    return footage.cached("golf.safetensors", train)


def calls(arguments):
    actdet.extract(CLIP, "both", backbone="i3d+siglip2")
    torch_s, found = min(cost_of("-c", "import torch").seconds for _ in range(5)), {}
    print_header("`detect` on stored features", "Time", f"Against `import torch` ({torch_s:.2f} s)")
    for title, *options in (
        ("By name", "--model", "pdan"),
        ("By name, with Tb-SSAD", "--model", "tb-ssad"),
        ("With a trained detector", "--model", fine_detector()),
        ("By a repeated phrase", "--find", "a rabbit"),
    ):
        found[title] = seconds("detect", "both", *options, runs=5)
        print_row(title, f"{found[title]:.2f} s", f"{found[title] / torch_s:.2f}")
    new = min(seconds("detect", "both", "--find", f"a hare {uuid.uuid4()}") for _ in range(3))
    print_row("By a new phrase", f"{new - found[title]:.2f} s more", "")


def loop(arguments):
    Path("in").mkdir()
    for index in range(50):
        with Path(shutil.copy(CLIP, f"in/{index}.mp4")).open("ab") as copy:
            copy.write((8 + index).to_bytes(4) + b"free" + bytes(index))  # makes it another video
    seconds("detect", CLIP, "-o", "first.json")
    each = sum(seconds("detect", clip, "--features", "each") for clip in Path("in").iterdir())
    together = seconds("detect", "in", "--features", "together")
    print_header("50 clips of 5 s, in a loop", "In one call", "Ratio")
    print_row(f"{each:.0f} s", f"{together:.0f} s", f"{each / together:.2f}")


def training(arguments):
    videos = sorted((DATA / "room-features").glob("*.npy"))[:12]
    command = "train", *videos, "--labels", DATA / "room/labels.csv", "--rate=25", "--stride=16"
    print_header("`train` on 12 videos of `room`", "Time")
    print_row("Alone", f"{seconds(*command):.0f} s")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            print_row("Beside a busy process", f"{seconds(*command):.0f} s")
        finally:
            busy.kill()
    if arguments.against:
        with patch.dict(os.environ, PYTHONPATH=str(arguments.against)):
            print_row("The other release, alone", f"{seconds(*command):.0f} s")


def memory(arguments):
    print_header("24 hours of features", "Time", "Memory")
    for title, source, model in (
        ("A trained detector with steps of 0.16 s", "golf", fine_detector()),
        ("By name", "reels", "pdan"),
    ):
        features = footage.hours_of(source, 24)
        seconds("detect", CLIP, "--model", model)  # which translates its networks
        cost = cost_of("-m", "actdet", "detect", features, "--model", model)
        print_row(title, f"{cost.seconds:.0f} s", f"{cost.megabytes:,.0f} MB")


def main():
    tables = {x.__name__: x for x in (calls, loop, training, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=tables)
    parser.add_argument("--against", type=lambda path: Path(path).resolve())
    arguments = parser.parse_args()
    print(processor())
    for name in arguments.tables:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            tables[name](arguments)


if __name__ == "__main__":
    main()
