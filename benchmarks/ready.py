"""The ready detectors on real video, against smoothing and a threshold on the same evidence."""

import csv
from pathlib import Path
from statistics import fmean

import numpy as np
from common import DATA, features_of, percent, print_header, print_row

import actdet
from actdet.evidence import kinetics_labels, log_odds
from actdet.features import file
from actdet.features.backbones.i3d import I3D

TUNING_CLASSES = 5  # the first in alphabetical order; the simulator was shaped on these


def smoothed_and_cut(paths, threshold=0.001):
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


def ranked_list_cells(timeline):
    scores = actdet.evaluate(timeline, DATA / "reels/labels.csv")
    averages = [c.average_ap for c in scores.per_class.values()]
    halves = fmean(averages[:TUNING_CLASSES]), fmean(averages[TUNING_CLASSES:])
    return [percent(value) for value in (scores.average_map, *halves)]


def clips_named(model):
    with (DATA / "clips/classes.csv").open() as sheet:
        classes = {Path(row["video"]).stem: row["label"] for row in csv.DictReader(sheet)}
    found = actdet.detect(features_of("clips").values(), model=model).videos
    right = sum([s.label for s in found[name].segments[:1]] == [classes[name]] for name in classes)
    return f"{right} of {len(classes)}"


def main():
    reels = features_of("reels")
    cuts = len(actdet.read(DATA / "reels/labels.csv").rows())
    print_header(
        *("Detector", "Average mAP", "Tuning classes", "Other classes"),
        *("Default threshold: mAP@0.3", "Segments per cut", "Clips named"),
    )
    print_row("smoothing and a threshold", *ranked_list_cells(smoothed_and_cut(reels)), "", "", "")
    for model in ("pdan", "tb-ssad"):
        ranked = actdet.detect(reels.values(), model=model, threshold=0)
        shown = actdet.detect(reels.values(), model=model)
        at_03 = percent(actdet.evaluate(shown, DATA / "reels/labels.csv").map[0])
        per_cut = f"{len(shown.rows()) / cuts:.1f}"
        print_row(model, *ranked_list_cells(ranked), at_03, per_cut, clips_named(model))


if __name__ == "__main__":
    main()
