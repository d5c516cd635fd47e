"""`actdet train`, cross-validated: train on three folds, predict the fourth, score all at once.

python benchmarks/room.py [--models pdan tb-ssad] [--seeds 0 1 2]
"""

import argparse
import csv
import logging
import tempfile
import time
from pathlib import Path
from statistics import fmean

from common import DATA, features_of, percent, print_header, print_row, processor

import actdet

LABELS = DATA / "room/labels.csv"


def cross_validate(model, seed):
    """The pooled predictions, and the mean seconds of one training."""
    with LABELS.open() as sheet:
        fold_of = {Path(row["video"]).stem: row["fold"] for row in csv.DictReader(sheet)}
    paths = features_of("room")
    pooled, seconds = actdet.Timeline(), []
    for fold in sorted(set(fold_of.values())):
        scored = [paths[video] for video in paths if fold_of[video] == fold]
        with tempfile.TemporaryDirectory() as folder:
            detector = Path(folder, "detector.safetensors")
            started = time.perf_counter()
            others = [path for path in paths.values() if path not in scored]
            actdet.train(others, LABELS, model=model, output=detector, seed=seed)
            seconds.append(time.perf_counter() - started)
            pooled.videos |= actdet.detect(scored, model=detector, threshold=0).videos
    return pooled, fmean(seconds)


def mean_and_each(values):
    if None in values:
        return ""
    return f"{percent(fmean(values))} ({', '.join(map(percent, values))})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["pdan", "tb-ssad"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    logging.getLogger("actdet").setLevel(logging.ERROR)  # each fold would list the other's videos
    arguments = parser.parse_args()
    print(processor())
    print_header("Detector", "Frame mAP", "Average mAP", "Seconds a training")
    for model in arguments.models:
        runs = [cross_validate(model, seed) for seed in arguments.seeds]
        scores = [actdet.evaluate(pooled, LABELS, protocol="activitynet") for pooled, _ in runs]
        print_row(
            model,
            mean_and_each([s.frame_map for s in scores]),
            mean_and_each([s.average_map for s in scores]),
            f"{fmean(seconds for _, seconds in runs):.0f}",
        )


if __name__ == "__main__":
    main()
