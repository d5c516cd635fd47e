"""`actdet train`, cross-validated: train on three folds, predict the fourth, score all at once.

python benchmarks/training.py [accuracy] [aids] [--rows NAME...] [--keep DIR]
"""

import argparse
import csv
import json
import logging
import multiprocessing
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import torch
from common import DATA, features_of, percent, print_header, print_row, processor

import actdet
from actdet.scoring.intervals import matched_segments
from actdet.scoring.segments import rank

PAPERS = Path(__file__).parents[1] / "examples/papers"
BARE_TIMING = {"rate": 25, "stride": 16}
# The ablations are many, so each is one short training on all three folds.
SHORT = {"keep_aside": False, "decode": False, "epochs": 50}
SHORT_TRAINING = {
    "pdan": SHORT | {"checks": 1, "change": False},
    "tb-ssad": SHORT | {"checks": 1},
    "pyramid": SHORT | {"members": 1},
}


class Run(NamedTuple):
    name: str
    model: str
    source: str  # a set of videos, or room-features
    seed: int
    settings: dict
    every: int = 1  # it trains on every n-th video
    backbone: str = "i3d"


class Fold(NamedTuple):
    found: actdet.Timeline  # at --threshold 0
    facts: dict  # what `train` said


ROWS = [
    Run("room", "pyramid", "room", 0, {}),
    Run("golf", "pyramid", "golf", 0, {}),
    Run("room-fast", "pyramid", "room", 0, {}, backbone="i3d-small"),
    Run("room-pdan", "pdan", "room", 0, {}),
    Run("room-tb-ssad", "tb-ssad", "room", 0, {}),
    Run("room-half", "pyramid", "room", 0, {}, every=2),
    Run("reels", "pyramid", "reels", 0, {}),
    Run("reels-rgb", "pyramid", "reels", 0, {"reads": "rgb"}),
]


def labels_of(source):
    return DATA / source.removesuffix("-features") / "labels.csv"


def folds_of(source):
    """Each video's fold. The reels state none, and are taken in pairs."""
    with labels_of(source).open() as sheet:
        stated = {Path(row["video"]).stem: row.get("fold") for row in csv.DictReader(sheet)}
    return {video: int(stated[video] or i // 2) for i, video in enumerate(sorted(stated))}


@cache
def files_by_fold(source, every=1, backbone="i3d"):
    """For each fold, its files to detect in and its files to train on."""
    fold_of = folds_of(source)
    if source == "room-features":
        views = [{video: DATA / source / f"{video}.npy" for video in fold_of}]
    else:  # what `train` would extract from the videos
        recipe = {} if backbone == "i3d" else {"backbone": backbone}
        views = [
            features_of(source, **recipe),
            features_of(source, **recipe, view="whole-mirrored"),
        ]
    folds = []
    for fold in range(4):
        others = [video for video in fold_of if fold_of[video] != fold][fold % every :: every]
        scored = [views[0][video] for video in fold_of if fold_of[video] == fold]
        folds.append((scored, [view[video] for view in views for video in others]))
    return folds


def train(run, files, folder):
    timing = BARE_TIMING if run.source == "room-features" else {}
    output = Path(folder, "detector.safetensors")
    options = {"model": run.model, "seed": run.seed, "settings": run.settings, **timing}
    return actdet.train(files, labels_of(run.source), output=output, **options)


def one_fold(run, fold, folder):
    stored = folder / f"{run.name} {run.seed} {fold}.json"
    if not (facts := stored.with_suffix(".facts")).exists():
        scored, others = files_by_fold(run.source, run.every, run.backbone)[fold]
        with tempfile.TemporaryDirectory() as scratch:
            training = train(run, others, scratch)
            actdet.detect(scored, model=training.path, threshold=0, output=stored)
        said = {
            "threshold": training.threshold,
            "reads": training.reads,
            "expected_on_new": training.expected_on_new,
        }
        facts.write_text(json.dumps(said))
    return Fold(actdet.read(stored), json.loads(facts.read_text()))


def pooled(folds, at_threshold=False):
    parts = (found.above(at_threshold * facts["threshold"]) for found, facts in folds)
    videos = {name: video for part in parts for name, video in part.videos.items()}
    return actdet.Timeline(videos, folds[0].found.made_by)


def mean_and_each(values):
    if None in values:
        return ""
    each = f" ({', '.join(map(percent, values))})" if len(values) > 1 else ""
    return percent(fmean(values)) + each


def accuracy(results_of, arguments):
    rows = [row for name in arguments.rows for row in ROWS if row.name == name]
    started = [results_of([row._replace(seed=seed) for seed in arguments.seeds]) for row in rows]
    print_header(
        *("Row", "Frame mAP", "Average mAP", "Median error", "Mean F1", "Lowest recall"),
        *("Coverage", "Width", "Fixed width", "Range holds", "Reads"),
    )
    for row, results in zip(rows, started, strict=True):
        seeds, labels = list(results), labels_of(row.source)
        scores = [actdet.evaluate(pooled(folds), labels) for folds in seeds]
        intervals = [seed.intervals for seed in scores if seed.intervals]
        each = [fold for folds in seeds for fold in folds]
        on_fold = [actdet.evaluate(fold.found, labels).average_map for fold in each]
        reads = Counter(" ".join(fold.facts["reads"]) for fold in each)
        print_row(
            row.name,
            mean_and_each([seed.frame_map for seed in scores]),
            mean_and_each([seed.average_map for seed in scores]),
            f"{fmean(median_error(pooled(folds), labels) for folds in seeds):.3f} s",
            *at_default_threshold(seeds, scores, labels),
            percent(fmean(i.coverage for i in intervals)) if intervals else "",
            f"{fmean(i.mean_width for i in intervals):.2f} s" if intervals else "",
            f"{fmean(i.fixed_width for i in intervals):.2f} s" if intervals else "",
            holding([fold.facts["expected_on_new"] for fold in each], on_fold),
            ", ".join(f"{name} ({count})" for name, count in reads.items()),
        )


def with_truth(found, labels):
    truth = {Path(name).stem: video for name, video in actdet.read(labels).videos.items()}
    return found.videos, {name: truth[name] for name in found.videos}


def median_error(found, labels):
    pairs = matched_segments(*with_truth(found, labels))
    return median(abs(x) for a, b in pairs for x in (a.start - b.start, a.end - b.end))


def at_default_threshold(seeds, scores, labels):
    """The mean F1 of the labels, and the lowest recall of one whose AP is over 50, at tIoU 0.3."""
    ranked = [rank(*with_truth(pooled(folds, True), labels), [0.3]) for folds in seeds]
    rankings = [ranking for seed in ranked for ranking in seed.values()]
    f1 = fmean(2 * r.hits.sum() / (r.hits.size + r.truths) for r in rankings)
    recalls = {
        label: fmean(seed[label].hits.sum() / seed[label].truths for seed in ranked)
        for label in scores[0].per_class
        if fmean(seed.per_class[label].ap[0] for seed in scores) > 0.5
    }
    lowest = min(recalls, key=recalls.get)
    return percent(f1), f"{percent(recalls[lowest])} ({lowest})"


def holding(intervals, values):
    held = [x[0] <= value <= x[1] for x, value in zip(intervals, values, strict=True) if x]
    return f"{sum(held)} of {len(held)}" if held else ""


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
        name: Run(
            f"aid {name}", "pyramid", "room-features", 0, SHORT_TRAINING["pyramid"] | settings
        )
        for name, settings in changes.items()
    }
    print_header("Variant", "Frame mAP", "Average mAP")
    for name, folds in zip(runs, results_of(runs.values()), strict=True):
        scores = actdet.evaluate(pooled(folds), labels_of("room"))
        print_row(name, percent(scores.frame_map), percent(scores.average_map))


PARTS = {"accuracy": accuracy, "aids": aids}


def prepare(threads):
    logging.getLogger("actdet").setLevel(logging.ERROR)  # each fold would list the other's videos
    torch.set_num_threads(threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--rows", nargs="+", default=[row.name for row in ROWS])
    parser.add_argument(
        "--folds", nargs="+", type=int, default=[0, 1, 2, 3], help="tune on 0 and 1"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    parser.add_argument("--keep", type=Path, help="stores each run's timeline, and reuses it")
    arguments = parser.parse_args()
    prepare(torch.get_num_threads())
    print(processor())
    for row in ROWS if "accuracy" in arguments.parts else []:
        if row.name in arguments.rows:
            files_by_fold(row.source, backbone=row.backbone)  # extracts once, and not in every job
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(arguments.jobs, spawn, prepare, (1,)) as pool,
    ):
        folder = arguments.keep or Path(scratch)

        def results_of(runs):
            """Starts all the runs, and yields the folds of each."""
            jobs = [
                [pool.submit(one_fold, run, k, folder) for k in arguments.folds] for run in runs
            ]
            return ([job.result() for job in folds] for folds in jobs)

        for part in arguments.parts:
            print()
            PARTS[part](results_of, arguments)


if __name__ == "__main__":
    main()
