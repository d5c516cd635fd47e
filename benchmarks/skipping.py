"""What skipping unchanged steps costs: the same detector, on features with and without it.

python benchmarks/skipping.py
"""

import logging
import math
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import DATA, features_of, percent, print_header, print_row
from training import Run, folds_of, labels_of, train

import actdet
from actdet.features import file
from actdet.features.recipe import Sampling
from actdet.support.files import cache_folder
from actdet.timeline import STEP_S

LABELS = (
    "falling",
    "reading",
    "eating",
    "sitting",
    "standing",
    "walking",
    "sleeping",
    "exercising",
)
PHRASES = [f"{label}=a person is {label}" for label in LABELS]  # for falls
STATES = {"sit", "sleeping", "falled", "sitting", "standing"}  # all other labels are movements


def every_step(name, **recipe):
    folder = cache_folder() / "benchmarks" / "-".join([name, *recipe.values(), "every-step"])
    with patch.object(Sampling, "skips_unchanged", False):
        return actdet.extract(DATA / name, folder, **recipe)


def trained(name, settings):
    """Cross-validated. Each detector is one network that was trained without skipping."""
    both, found = (every_step(name), features_of(name)), (actdet.Timeline(), actdet.Timeline())
    run = Run(name, "pyramid", name, 0, {"members": 1, "mirror": False, **settings})
    for fold in range(4):
        videos = {video for video, own in folds_of(name).items() if own == fold}
        with tempfile.TemporaryDirectory() as folder:
            model = train(run, [p for v, p in both[0].items() if v not in videos], folder).path
            for files, pooled in zip(both, found, strict=True):
                inputs = [files[video] for video in videos]
                pooled.videos |= actdet.detect(inputs, model=model, threshold=0).videos
    return found


def searched(name, recipe, **search):
    both = every_step(name, **recipe), features_of(name, **recipe)
    return [actdet.detect(list(files.values()), threshold=0, **search) for files in both]


def skipped_in(name):
    """The share of skipped steps, and how many labelled movements have no computed step."""
    flags = {video: file.load(path).skipped for video, path in features_of(name).items()}
    lost = [
        flags[Path(video).stem][int(s.start / STEP_S) : math.ceil(s.end / STEP_S)].all()
        for video, s in actdet.read(labels_of(name)).rows()
        if s.label not in STATES
    ]
    return f"{np.concatenate(list(flags.values())).mean():.1%}", f"{sum(lost)} of {len(lost)}"


ROWS = {
    ("room", "trained on the actor"): lambda: trained("room", {"reads": "rgb_actor+rgb_position"}),
    ("room", "trained on `rgb`, as in 0.3.0"): lambda: trained("room", {"reads": "rgb"}),
    ("golf", "trained on the actor"): lambda: trained("golf", {"reads": "rgb_actor+rgb_position"}),
    ("falls", "by phrase"): lambda: searched("falls", {"backbone": "i3d+siglip2"}, find=PHRASES),
    ("reels", "by name"): lambda: searched("reels", {}),
}


def main():
    logging.getLogger("actdet").setLevel(logging.ERROR)
    print_header(
        *("Set", "Detector", "Steps skipped", "Movements wholly skipped"),
        *("Frame mAP without, and with skipping", "Average mAP"),
    )
    for (name, detector), detect in ROWS.items():
        scores = [actdet.evaluate(found, labels_of(name)) for found in detect()]
        figures = [[s.frame_map for s in scores], [s.average_map for s in scores]]
        print_row(name, detector, *skipped_in(name), *(", ".join(map(percent, f)) for f in figures))


if __name__ == "__main__":
    main()
