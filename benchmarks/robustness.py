"""Kills at random moments, randomly damaged files, and a batch of a thousand videos.

python benchmarks/robustness.py [kills] [damage] [batch] [--seed N]
"""

import argparse
import itertools
import multiprocessing
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
from common import cost_of, print_header, print_row, processor

# isort: split
from factories import ROOT, decode, moving, noise_video, write_video

import actdet
from actdet.errors import InputError
from actdet.features import file
from actdet.video import Video, picture

KILLS, DAMAGED_FILES, BATCH = 100, 200, 1000
# Progress is saved far more often than usual, so that kills also hit that and resuming.
EAGER_TO_SAVE = (
    "from actdet.features import resume; resume.SAVE_EVERY_S = 0.1; "
    "from actdet.cli import main; main()"
)
FORMS = [
    ("mp4", "libx264", {"options": {"movflags": "faststart"}}),
    ("mov", "prores", {}),
    ("mp4", "libx265", {}),
    ("mkv", "libx264", {}),
    ("webm", "libvpx-vp9", {}),
    ("mkv", "libsvtav1", {}),
    ("avi", "mpeg4", {}),
    ("avi", "mjpeg", {}),
    ("ts", "libx264", {}),
    ("wmv", "wmv2", {}),
]
HARMS = ("zeroed", "overwritten", "left out", "cut short")
HANG_S = 60
WRONG_FROM = 4  # mean error of a frame, in levels of 255


def kills(rng):
    """A run is killed, checked and run again, until it has finished. Then the next one starts."""
    for seed in range(4):
        write_video(f"in/{seed}.mp4", moving(300 if seed == 1 else 40, seed=seed))
    whole = {path.name: file.load(path).rgb for path in actdet.extract("in", "whole").values()}
    timeline = actdet.detect("whole").rows()
    lasts = {}
    for verb in ("extract", "detect"):
        lasts[verb] = cost_of("-m", "actdet", verb, "in").seconds
        shutil.rmtree("features")
    Path("preds.json").unlink()
    counts = Counter({"Kills": 0})
    while counts["Kills"] < KILLS:
        verb = "extract" if counts["Kills"] % 4 else "detect"
        command = [sys.executable, "-c", EAGER_TO_SAVE, verb, "in"]
        before = set(Path().glob("features/*.npz"))
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
            time.sleep(rng.uniform(0.1, 1) * lasts[verb])
            if was_running := run.poll() is None:
                run.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
            counts["Runs that resumed a video"] += b"resuming" in run.communicate(None, HANG_S)[1]
        counts["Kills"] += was_running
        after = set(Path().glob("features/*.npz"))
        counts["Earlier results lost"] += len(before - after)
        counts["Files checked"] += len(after) + Path("preds.json").exists()
        counts["Wrong files"] += sum(
            not np.array_equal(file.load(p).rgb, whole[p.name]) for p in after
        )
        if Path("preds.json").exists():
            counts["Wrong files"] += actdet.read("preds.json").rows() != timeline
        counts["Runs that failed unprovoked"] += not was_running and run.returncode != 0
        if len(after) == len(whole):
            shutil.rmtree("features")
            Path("preds.json").unlink(missing_ok=True)
    print_header(*counts)
    print_row(*counts.values())


def harmed(content, harm, rng):
    start = int(rng.integers(len(content)))
    stop = min(start + int(2 ** rng.uniform(9, 16)), len(content))
    if harm == "cut short":
        return content[:start]
    filling = {"zeroed": bytes(stop - start), "overwritten": rng.bytes(stop - start)}
    return content[:start] + filling.get(harm, b"") + content[stop:]


def outcome(clean, damaged):
    """Features follow from frames alone, so frames are compared."""
    try:
        frames, video = decode(damaged)
    except InputError:
        return "Refused"
    if video.lost:
        return "Lost spans named"
    expected, _ = decode(clean)
    if len(frames) != len(expected):
        return "Unnoticed: shorter"
    errors = (np.abs(a.astype(int) - b).mean() for a, b in zip(frames, expected, strict=True))
    return "Unnoticed: wrong frames" if max(errors) > WRONG_FROM else "Read as the clean file"


def damage(rng):
    with Video(ROOT / "examples/bunny.mp4") as video:
        pictures = list(itertools.islice(video.frames(25, picture.whole), 200))
    clean = [write_video(f"{c}.{suffix}", pictures, codec=c, **more) for suffix, c, more in FORMS]
    counts = defaultdict(Counter)
    pool = multiprocessing.get_context("spawn").Pool(1)
    for index in range(DAMAGED_FILES):
        source, harm = clean[index % len(clean)], HARMS[index // len(clean) % len(HARMS)]
        path = Path(f"{index} {harm} {source.name}")
        path.write_bytes(harmed(source.read_bytes(), harm, rng))
        try:
            result = pool.apply_async(outcome, (source, path)).get(HANG_S)
        except Exception as error:
            result, pool = f"Crashed or hung: {error!r}", type(pool)(1)
        counts[result][harm] += 1
        if result.startswith(("Unnoticed", "Crashed")):
            print(f"{path}: {result}", file=sys.stderr)
    pool.terminate()
    print_header("Outcome", *(harm.capitalize() for harm in HARMS))
    for result, by_harm in sorted(counts.items()):
        print_row(result, *(by_harm[harm] for harm in HARMS))


def batch(_):
    print_header("Videos of 8 frames", "Seconds", "Peak memory")
    for count in (BATCH // 10, BATCH):
        for seed in range(count):
            noise_video(f"{count}/{seed}.avi", seed=seed, codec="mpeg4")
        cost = cost_of("-m", "actdet", "extract", count, "-o", f"features-{count}")
        print_row(f"{count:,}", f"{cost.seconds:.0f}", f"{cost.megabytes:.0f} MB")


PARTS = {"kills": kills, "damage": damage, "batch": batch}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(processor())
    for part in arguments.parts:
        print()
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            PARTS[part](np.random.default_rng(arguments.seed))
