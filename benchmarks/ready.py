"""Search by name and by example, on real video. phrases.py measures search by phrase.

The baseline is smoothing and a tuned threshold.
"""

import csv
import logging
from functools import cache
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
from common import DATA, features_of, percent, print_header, print_row

import actdet
from actdet.backbones.i3d import I3D
from actdet.features import file
from actdet.scoring.segments import rank
from actdet.search import READY
from actdet.search.evidence import kinetics_labels, log_odds
from actdet.search.judge import Judge
from actdet.timeline import UNKNOWN, MadeBy, spans_of, tiou

TUNING_CLASSES = 5  # of the reels, in alphabetical order
TUNING_FOLDS = ("0", "1")  # of room
EXAMPLES, SEEDS = 5, (0, 1, 2)


def labels_of(name):
    sets = [actdet.read(DATA / part / "labels.csv").videos for part in name.split("+")]
    return actdet.Timeline({k.removesuffix(".mp4"): v for part in sets for k, v in part.items()})


def detect(name, model, **options):
    """`name` may join several sets with `+`."""
    paths = [path for part in name.split("+") for path in features_of(part).values()]
    return actdet.detect(paths, model=model, **options)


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


def named(timeline):
    return [(name, segment) for name, segment in timeline.rows() if segment.label != UNKNOWN]


def format_shown(timeline):
    """The share of the names that are those of the cut under them, and of the cuts found."""
    truth, right = labels_of("reels"), []
    for name, segment in named(timeline):
        cuts = truth.videos[name].segments
        right.append(
            cuts[tiou(spans_of([segment]), spans_of(cuts)).argmax()].label == segment.label
        )
    found = sum(x.hits.sum() for x in rank(timeline.videos, truth.videos, [0.5]).values())
    return f"{fmean(right):.0%}, {found / len(truth.rows()):.0%}"


def outside_kinetics(model):
    """The videos that get any name, and those in which nothing at all is marked."""
    found = detect("home+falls+fixed", model)
    with_names = {name for name, _ in named(found)}
    empty = sum(not video.segments for video in found.videos.values())
    return f"{len(with_names)}, {empty} of {len(found.videos)}"


def baselines():
    tried = [
        threshold_baseline(features_of("reels"), cut) for cut in (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
    ]
    best = max(tried, key=lambda timeline: map_by_half(timeline)[0])
    # Keep as many segments as the ready PDAN reports at its default threshold.
    least = sorted(s.score for _, s in best.rows())[-len(named(detect("reels", "pdan")))]
    kept = {n: [s for s in video.segments if s.score >= least] for n, video in best.videos.items()}
    shortlist = actdet.Timeline({name: actdet.VideoTimeline(rows) for name, rows in kept.items()})
    return format_map(best), format_shown(shortlist)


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
        parts = (actdet.Timeline(part, MadeBy(kind="ready")) for part in (pooled, untuned))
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
    best = {name: s.label for name, s in reversed(named(detect("clips", model)))}
    right = sum(label == classes[name] for name, label in best.items())
    return f"{right}, {len(best) - right} of {len(classes)}"


def main():
    logging.getLogger("actdet").setLevel(logging.ERROR)
    baseline_map, shortlist = baselines()
    rows = [
        (
            "reels by name: average mAP (tuning classes, others)",
            baseline_map,
            lambda m: format_map(
                detect("reels", m, threshold=0, only=[*labels_of("reels").labels])
            ),
        ),
        (
            "... at the default threshold: names right, cuts found",
            shortlist,
            lambda m: format_shown(detect("reels", m)),
        ),
        ("clips by name: named rightly, wrongly", "", clips_named),
        ("home, falls and fixed by name: videos with a name, with nothing", "", outside_kinetics),
        (
            "room by example: frame mAP (folds 2 and 3)",
            "",
            lambda m: mean_by_example(m, "frame_map"),
        ),
        ("... average mAP (folds 2 and 3)", "", lambda m: mean_by_example(m, "average_map")),
    ]
    print_header("Work", "Baseline", *(f"`{model}`" for model in READY), "Both without the judge")
    for title, baseline, measure in rows:
        with patch.object(Judge, "is_installed", False):
            alone = "; ".join(map(measure, READY))
        print_row(title, baseline, *map(measure, READY), alone)


if __name__ == "__main__":
    main()
