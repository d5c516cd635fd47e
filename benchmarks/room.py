"""`actdet train`, cross-validated: train on three folds, predict the fourth, score all at once.

python benchmarks/room.py [accuracy] [printed] [ablations] [aids] [time] [--jobs 2] [--keep DIR]
"""

import argparse
import csv
import itertools
import logging
import multiprocessing
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from common import DATA, features_of, percent, print_header, print_row, processor

import actdet

LABELS = DATA / "room/labels.csv"
PAPERS = Path(__file__).parents[1] / "examples/papers"
BARE_TIMING = {"rate": 25, "stride": 16}
# The ablations are many, so each is one short training on all three folds.
SHORT_TRAINING = {
    "pdan": {"keep_aside": False, "checks": 1, "epochs": 50, "change": False},
    "tb-ssad": {"keep_aside": False, "checks": 1, "epochs": 50},
    "pyramid": {"keep_aside": False, "members": 1, "epochs": 50},
}
AUTHORS_PDAN = {"adapt": False, "epochs": 100, "batch_size": 1, "learning_rate": 1e-4}


class Run(NamedTuple):
    name: str
    model: str
    source: str  # "features" for room-features, or "videos"
    seed: int
    settings: dict


PROPOSER = Run("tb-ssad", "tb-ssad", "features", 0, {})  # for P-GCN


def files_by_fold(source):
    """For each fold, its files to detect in and its files to train on."""
    with LABELS.open() as sheet:
        fold_of = {Path(row["video"]).stem: row["fold"] for row in csv.DictReader(sheet)}
    views = [{video: DATA / "room-features" / f"{video}.npy" for video in fold_of}]
    if source == "videos":  # what `train` would extract from them
        views = [features_of("room"), features_of("room", view="whole-mirrored")]
    return [
        (
            [views[0][video] for video in fold_of if fold_of[video] == fold],
            [view[video] for view in views for video in fold_of if fold_of[video] != fold],
        )
        for fold in sorted(set(fold_of.values()))
    ]


def train(run, files, folder, proposals=None):
    timing = BARE_TIMING if run.source == "features" else {}
    output = Path(folder, "detector.safetensors")
    options = {"model": run.model, "seed": run.seed, "settings": run.settings, **timing}
    return actdet.train(files, LABELS, output=output, proposals=proposals, **options)


def cross_validate(run, folder):
    stored = folder / f"{run.name} {run.source} {run.seed}.json"
    if not stored.exists():
        pooled = actdet.Timeline()
        proposals = cross_validate(PROPOSER, folder) if run.model == "p-gcn" else None
        for scored, others in files_by_fold(run.source):
            with tempfile.TemporaryDirectory() as scratch:
                detector = train(run, others, scratch, proposals).path
                found = actdet.detect(scored, model=detector, threshold=0, proposals=proposals)
                pooled.videos |= found.videos
        actdet.write(pooled, stored)
    return actdet.read(stored)


def mean_and_each(values):
    if None in values:
        return ""
    each = f" ({', '.join(map(percent, values))})" if len(values) > 1 else ""
    return percent(fmean(values)) + each


def accuracy(results_of, arguments):
    rows = [(model, source) for model in arguments.models for source in arguments.sources]
    runs = [[Run(m, m, source, seed, {}) for seed in arguments.seeds] for m, source in rows]
    results = [results_of(row) for row in runs]
    frames = "Frame mAP, at middles", "At starts"
    print_header("Detector", "From", *frames, "Average mAP", "Coverage", "Width", "Fixed width")
    for row, pooled in zip(rows, results, strict=True):
        timelines = list(pooled)
        default, official = (
            [actdet.evaluate(found, LABELS, protocol=protocol) for found in timelines]
            for protocol in ("default", "activitynet")
        )
        intervals = [scores.intervals for scores in official if scores.intervals]
        print_row(
            *row,
            mean_and_each([scores.frame_map for scores in default]),
            mean_and_each([scores.frame_map for scores in official]),
            mean_and_each([scores.average_map for scores in official]),
            percent(fmean(i.coverage for i in intervals)) if intervals else "",
            f"{fmean(i.mean_width for i in intervals):.2f} s" if intervals else "",
            f"{fmean(i.fixed_width for i in intervals):.2f} s" if intervals else "",
        )


def printed_and_scored(seed, fold):
    scored, others = files_by_fold("features")[fold]
    with tempfile.TemporaryDirectory() as scratch:
        training = train(Run("printed", None, "features", seed, {}), others, scratch)
        found = actdet.detect(scored, model=training.path, threshold=0)
    return training.scores, actdet.evaluate(found, LABELS).average_map


def printed(_, arguments):
    """Whether the interval that `train` prints holds the score on the fold that it never saw."""
    runs = list(itertools.product(arguments.seeds, range(4)))
    results = arguments.pool.map(printed_and_scored, *zip(*runs, strict=True))
    print_header("Seed", "Fold", "Printed", "Interval", "On the fold", "Inside")
    for (seed, fold), (scores, true) in zip(runs, results, strict=True):
        low, high = scores.average_map_interval
        figures = percent(scores.average_map), f"{percent(low)} to {percent(high)}", percent(true)
        print_row(str(seed), str(fold), *figures, "yes" if low <= true <= high else "no")


def ablations(results_of, _):
    runs = {
        name: Run(f"ablation {name}", "p-gcn", "features", 0, {"uncertainty": uncertainty})
        for name, uncertainty in (("P-GCN", False), ("P-GCN+Uty", True))
    }
    for table in ("pdan-1", "pdan-2", "pdan-3", "pdan-4", "pdan-5", "tb-ssad-3"):
        model = table[:-2]
        for row in tomllib.loads((PAPERS / f"tables/{table}.toml").read_text())["rows"]:
            settings = SHORT_TRAINING[model] | row.get("set", {})
            runs[row["name"]] = Run(f"ablation {row['name']}", model, "features", 0, settings)
    print_variants(runs, results_of)


def aids(results_of, _):
    """Ablations of the pyramid's augmentation, regularisation and ensemble."""
    changes = {
        "One network": {},
        "Three networks": {"members": 3},
        "Whole videos, and no crops": {"crop": 0, "batch_size": 1},
        "No stretching": {"stretch": 1},
        "No weight average": {"average_weights": False},
        "No input dropout": {"input_dropout": 0},
        "No scene swap": {"scene_swap": 0},
        "No change as input": {"change": False},
    }
    runs = {
        name: Run(f"aid {name}", "pyramid", "features", 0, SHORT_TRAINING["pyramid"] | settings)
        for name, settings in changes.items()
    }
    print_variants(runs, results_of)


def print_variants(runs, results_of):
    print_header("Variant", "Frame mAP", "Average mAP")
    for name, found in zip(runs, results_of(runs.values()), strict=True):
        scores = actdet.evaluate(found, LABELS)
        print_row(name, percent(scores.frame_map), percent(scores.average_map))


def timing(*_):
    """One training after the other, on all cores."""
    print_header("Training on 12 videos' features", "Seconds")
    for name, model, settings in (
        ("PDAN, with its authors' settings", "pdan", AUTHORS_PDAN),
        ("The default", None, {}),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            train(
                Run(name, model, "features", 0, settings), files_by_fold("features")[0][1], scratch
            )
            print_row(name, f"{time.perf_counter() - started:.0f}")


PARTS = {
    "accuracy": accuracy,
    "printed": printed,
    "ablations": ablations,
    "aids": aids,
    "time": timing,
}


def prepare(threads):
    logging.getLogger("actdet").setLevel(logging.ERROR)  # each fold would list the other's videos
    torch.set_num_threads(threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--models", nargs="+", default=["pdan", "tb-ssad", "pyramid"])
    parser.add_argument("--sources", nargs="+", default=["features", "videos"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    parser.add_argument("--keep", type=Path, help="stores each run's timeline, and reuses it")
    arguments = parser.parse_args()
    prepare(torch.get_num_threads())
    print(processor())
    if "accuracy" in arguments.parts and "videos" in arguments.sources:
        files_by_fold("videos")  # once, and not in every job
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(arguments.jobs, spawn, prepare, (1,)) as pool,
    ):
        folder, arguments.pool = arguments.keep or Path(scratch), pool

        def results_of(runs):
            return pool.map(cross_validate, runs, [folder] * len(runs))

        for part in arguments.parts:
            print()
            PARTS[part](results_of, arguments)


if __name__ == "__main__":
    main()
