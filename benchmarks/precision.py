"""What speed costs in accuracy: the default precision and `--fast`, against fp32.

On room, one pyramid network of 50 epochs is cross-validated with three seeds. With the argument
`siglip2` or `xclip`, it compares that backbone's int8 features on the first step of 27 videos.
"""

import csv
import multiprocessing
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

import numpy as np
import torch
from common import DATA, features_of, percent, print_header, print_row, processor
from training import SHORT_TRAINING, Run, labels_of, prepare, train

import actdet
from actdet.backbones import load_backbone
from actdet.features import file
from actdet.features.windows import windows
from actdet.video import Video, picture

FORMS = {"fp32": {"precision": "fp32"}, "default": {}, "--fast": {"fast": True}}
READS = {"fp32": ["fp32", "default"], "default": ["default", "fp32"], "--fast": ["--fast"]}
SEEDS, ACTOR = (0, 1, 2), "rgb_actor+rgb_position"
LABELS = labels_of("room")


def cosines(name):
    default, exact = (features_of(name, **FORMS[form]) for form in ("default", "fp32"))
    for video in default:
        a, b = file.load(default[video]).rgb, file.load(exact[video]).rgb
        yield from (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def text_backbone(backbone):
    clips = []
    for name in ("reels", "room", "home", "falls", "golf", "fixed"):
        for path in sorted((DATA / name).glob("*.mp4"))[:5]:
            with Video(path) as video:
                window = next(windows(video.frames(25, picture.whole), 16, 16))
                clips.append(np.stack(window[backbone.seen_frames]))
    fast, exact = (backbone.runtime("cpu", form) for form in ("int8", "fp32"))
    values = [next(fast.run([clip])) @ next(exact.run([clip])) for clip in clips]  # unit vectors
    print_header("Steps", "Mean cosine", "Lowest")
    print_row(len(values), f"{np.mean(values):.4f}", f"{min(values):.4f}")


def cross_validate(trained_on, seed):
    """The scores on each form of features that such a detector reads."""
    with LABELS.open() as sheet:
        fold_of = {row["video"].removesuffix(".mp4"): row["fold"] for row in csv.DictReader(sheet)}
    files = {form: features_of("room", **FORMS[form]) for form in READS[trained_on]}
    run = Run(
        "", "pyramid", "room", seed, SHORT_TRAINING["pyramid"] | {"mirror": False, "reads": ACTOR}
    )
    pooled = defaultdict(actdet.Timeline)
    for fold in sorted(set(fold_of.values())):
        with tempfile.TemporaryDirectory() as scratch:
            others = [files[trained_on][video] for video in fold_of if fold_of[video] != fold]
            detector = train(run, others, scratch).path
            for form, paths in files.items():
                scored = [paths[video] for video in fold_of if fold_of[video] == fold]
                pooled[form].videos |= actdet.detect(scored, model=detector, threshold=0).videos
    return {form: actdet.evaluate(found, LABELS) for form, found in pooled.items()}


def main():
    print(processor())
    if sys.argv[1:]:
        text_backbone(load_backbone(sys.argv[1]))
        return
    print_header("Videos", "Steps", "Mean cosine", "Lowest")
    for name in ("reels", "home", "room"):
        values = list(cosines(name))
        print_row(name, len(values), f"{np.mean(values):.4f}", f"{min(values):.4f}")

    print()
    print_header("Features of reels", "Ready pdan", "Ready tb-ssad")
    for form, recipe in FORMS.items():
        paths = features_of("reels", **recipe).values()
        found = (actdet.detect(paths, model=model, threshold=0) for model in ("pdan", "tb-ssad"))
        scores = (actdet.evaluate(timeline, DATA / "reels/labels.csv") for timeline in found)
        print_row(form, *(percent(s.average_map) for s in scores))

    print()
    features_of("room", **FORMS["--fast"])  # once, and not in every job
    print_header("Room: trained on", "Detecting in", "Frame mAP", "Average mAP")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(torch.get_num_threads(), spawn, prepare, (1,)) as pool:
        runs = {form: pool.map(cross_validate, [form] * len(SEEDS), SEEDS) for form in FORMS}
        for trained_on, results in runs.items():
            by_seed = list(results)
            for form in READS[trained_on]:
                frame = fmean(scores[form].frame_map for scores in by_seed)
                average = fmean(scores[form].average_map for scores in by_seed)
                print_row(trained_on, form, percent(frame), percent(average))


if __name__ == "__main__":
    main()
