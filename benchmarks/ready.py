"""Finding actions without training: by name, by phrase and by example, on real video.

None of these phrases was used in tuning. The baseline is smoothing and a tuned threshold.
"""

import csv
import logging
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
from common import DATA, features_of, percent, print_header, print_row

import actdet
from actdet.backbones.i3d import I3D
from actdet.features import file
from actdet.scoring.segments import rank
from actdet.search import READY
from actdet.search.evidence import kinetics_labels, log_odds
from actdet.timeline import spans_of, tiou

TUNING_CLASSES = 5  # of the reels, in alphabetical order
TUNING_FOLDS = ("0", "1")  # of room
REWORDED = {
    "someone forms a vase out of wet clay": "clay pottery making",
    "a person jumps and kicks with both legs": "drop kicking",
    "a player jumps and stuffs the ball into the basket": "dunking basketball",
    "someone chews on a carrot": "eating carrots",
    "an athlete runs up and throws a javelin": "javelin throw",
    "someone keeps a football in the air with their feet": "juggling soccer ball",
    "a musician blows a brass instrument with a slide": "playing trombone",
    "a person wheels a trolley along": "pushing cart",
    "hands mix a deck of playing cards": "shuffling cards",
    "a person rides a two-wheeled self-balancing scooter": "using segway",
}
ABSENT = [
    *("a person swims in a pool", "someone rides a horse", "a person plays the piano"),
    *("a cook chops onions", "a dog catches a ball", "someone types on a laptop"),
    *("a person skis down a slope", "two people hug", "someone washes a car"),
    "a person blows out candles",
]
FALL = "a person falls to the floor"
EXAMPLES, SEEDS = 5, (0, 1, 2)


def labels_of(name):
    videos = actdet.read(DATA / name / "labels.csv").videos
    return actdet.Timeline({video.removesuffix(".mp4"): part for video, part in videos.items()})


def detect(name, model, backbone=None, **options):
    paths = features_of(name, **({"backbone": backbone} if backbone else {}))
    return actdet.detect(paths.values(), model=model, **options)


def threshold_baseline(paths, threshold):
    """Smooths the logits (σ of one step), and scores each run above `threshold` by its mean."""
    matrix, bias = I3D().classifier()
    kernel = np.exp(-(np.arange(-4, 5) ** 2) / 2)
    timeline = actdet.Timeline()
    for name, path in paths.items():
        features = file.load(path)
        logits = np.pad(features.rgb @ matrix.T + bias, [(4, 4), (0, 0)], "symmetric")
        smoothed = np.apply_along_axis(np.convolve, 0, logits, kernel / kernel.sum(), "valid")
        probabilities = 1 / (1 + np.exp(-log_odds(smoothed)))
        video = timeline.videos[name] = actdet.VideoTimeline()
        for label, curve in zip(kinetics_labels(), probabilities.T, strict=True):
            for run in np.flatnonzero(np.diff(np.pad(curve > threshold, 1))).reshape(-1, 2):
                score = curve[slice(*run)].mean()
                video.segments.append(actdet.Segment(label, *features.edges[run], score))
    return timeline


def map_by_half(timeline):
    """Average mAP on the tuning classes, and on the others."""
    scores = actdet.evaluate(timeline, labels_of("reels"))
    averages = [c.average_ap for c in scores.per_class.values()]
    return fmean(averages[:TUNING_CLASSES]), fmean(averages[TUNING_CLASSES:])


def format_map(timeline):
    tuning, others = map_by_half(timeline)
    return f"{percent((tuning + others) / 2)} ({percent(tuning)}, {percent(others)})"


def format_recall(timeline):
    """The share of the true segments that are found, and the detections for each true one."""
    truth = labels_of("reels")
    rankings, cuts = rank(timeline.videos, truth.videos, [0.5]).values(), len(truth.rows())
    found = sum(ranking.hits.sum() for ranking in rankings)
    return f"{found / cuts:.0%}, {len(timeline.rows()) / cuts:.1f}"


def baselines():
    tried = [
        threshold_baseline(features_of("reels"), cut) for cut in (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
    ]
    best = max(tried, key=lambda timeline: map_by_half(timeline)[0])
    # Keep as many segments as the ready PDAN reports at its default threshold.
    least = sorted(s.score for _, s in best.rows())[-len(detect("reels", "pdan").rows())]
    kept = {n: [s for s in video.segments if s.score >= least] for n, video in best.videos.items()}
    shortlist = actdet.Timeline({name: actdet.VideoTimeline(rows) for name, rows in kept.items()})
    return format_map(best), format_recall(shortlist)


def by_phrase(model):
    found = detect("reels", model, "xclip", find=list(REWORDED), threshold=0)
    for video in found.videos.values():
        video.segments = [replace(s, label=REWORDED[s.label]) for s in video.segments]
    return format_map(found)


def false_alarms(model):
    rates = []
    for name in ("reels", "room"):
        found = detect(name, model, "xclip", find=ABSENT)
        minutes = sum(video.duration for video in found.videos.values()) / 60
        rates.append(f"{len(found.rows()) / len(ABSENT) / minutes * 10:.2f}")
    return ", ".join(rates)


def falls(model):
    found, hits, false = detect("home", model, "xclip", find=FALL).videos, [], 0
    for name, video in labels_of("home").videos.items():
        true, detected = (
            spans_of(s for s in video.segments if s.label == "falling"),
            found[name].segments,
        )
        if len(true):
            on_time = np.abs(spans_of(detected)[:, :1] - true[:, 0]) <= 1.5
            hits.append(((tiou(spans_of(detected), true) >= 0.3) & on_time).any())
        else:
            false += len(detected)
    return f"{sum(hits)} of {len(hits)}, {false}"


@cache
def by_example(model):
    """Each fold is searched with examples that are drawn from the other three."""
    with (DATA / "room/labels.csv").open() as sheet:
        rows = [row | {"id": Path(row["video"]).stem} for row in csv.DictReader(sheet)]
    paths, fold_of, results = features_of("room"), {r["id"]: r["fold"] for r in rows}, []
    for seed in SEEDS:
        pooled, rng = {}, np.random.default_rng(seed)
        for fold in sorted(set(fold_of.values())):
            like = []
            for label in sorted({row["label"] for row in rows}):
                others = [row for row in rows if row["label"] == label and row["fold"] != fold]
                drawn = rng.permutation(others)[:EXAMPLES]
                like += [f"{label}={paths[r['id']]}@{r['start_s']}-{r['end_s']}" for r in drawn]
            searched = [paths[video] for video in paths if fold_of[video] == fold]
            pooled |= actdet.detect(searched, model=model, like=like, threshold=0).videos
        untuned = {
            name: video for name, video in pooled.items() if fold_of[name] not in TUNING_FOLDS
        }
        parts = (actdet.Timeline(part, {"kind": "ready"}) for part in (pooled, untuned))
        results.append([actdet.evaluate(part, labels_of("room")) for part in parts])
    return results


def mean_by_example(model, figure):
    whole, untuned = (
        [getattr(s, figure) for s in part] for part in zip(*by_example(model), strict=True)
    )
    return "" if None in whole else f"{percent(fmean(whole))} ({percent(fmean(untuned))})"


def clips_named(model):
    with (DATA / "clips/classes.csv").open() as sheet:
        classes = {Path(row["video"]).stem: row["label"] for row in csv.DictReader(sheet)}
    found = detect("clips", model).videos
    right = sum([s.label for s in found[name].segments[:1]] == [classes[name]] for name in classes)
    return f"{right} of {len(classes)}"


def main():
    logging.getLogger("actdet").setLevel(logging.ERROR)
    baseline_map, shortlist = baselines()
    rows = [
        (
            "reels by name: average mAP (tuning classes, others)",
            baseline_map,
            lambda m: format_map(detect("reels", m, threshold=0)),
        ),
        (
            "... at the default threshold: cuts found, segments a cut",
            shortlist,
            lambda m: format_recall(detect("reels", m)),
        ),
        ("clips by name: best segment right", "", clips_named),
        ("reels by phrase: average mAP (tuning classes, others)", "", by_phrase),
        ("Absent phrases: segments each in 10 minutes of reels, of room", "", false_alarms),
        ("home by phrase: falls found, segments in the other videos", "", falls),
        (
            "room by example: frame mAP (folds 2 and 3)",
            "",
            lambda m: mean_by_example(m, "frame_map"),
        ),
        ("... average mAP (folds 2 and 3)", "", lambda m: mean_by_example(m, "average_map")),
    ]
    print_header("Work", "Baseline", *(f"`{model}`" for model in READY))
    for title, baseline, measure in rows:
        print_row(title, baseline, *map(measure, READY))


if __name__ == "__main__":
    main()
