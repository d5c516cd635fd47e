"""What a detector has learnt from is never scored, and all else is."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from factories import labelled_features, moving, write_labels, write_video

import actdet
from actdet.training.trainer import Trainer

QUICK = {"model": "pdan", "settings": {"members": 1}}
HALF = 19.2  # seconds, of a video of `labelled_features`


@pytest.mark.parametrize("name", ["p.json", "p.csv"])
def test_the_part_of_a_training_video_that_was_not_coded_is_scored(brief, name):
    rows = labelled_features("f", videos=1)
    early = write_labels(
        "early.csv", [*(r for r in rows if r[2] < HALF), ("f0", "(coded)", 0, HALF)]
    )
    late = write_labels(
        "late.csv", [*(r for r in rows if r[2] > HALF), ("f0", "(coded)", HALF, "")]
    )
    actdet.detect("f", model=actdet.train("f", early, **QUICK).path, threshold=0, output=name)
    of_late, of_all = (actdet.evaluate(name, x) for x in (late, write_labels("all.csv", rows)))
    assert [scores.segments for scores in of_late.per_class.values()] == [1, 1]
    assert (of_all.per_class, of_all.average_map) == (of_late.per_class, of_late.average_map)
    assert any("used in training in part" in note for note in of_all.notes)
    with pytest.raises(actdet.ActdetError, match="trained on every labelled video"):
        actdet.evaluate(name, early)


@pytest.mark.parametrize(("recordings", "folds"), [(2, None), (4, None), (3, 3)])
def test_the_regions_of_a_recording_stay_on_one_side_of_every_split(
    brief, monkeypatch, recordings, folds
):
    monkeypatch.setattr("actdet.backbones.i3d.I3D.side", 64)
    rows = ["video,label,start_s,end_s,subject"]
    for number in range(recordings):
        write_video(f"in/{number}.mp4", moving(96, (128, 64), number))
        rows += [f"{number},walk,0.64,1.92,left", f"{number},walk,1.92,3.2,right"]
    Path("l.csv").write_text("\n".join(rows))
    splits, fit = [], Trainer._fit

    def recording(*arguments):
        splits.append([{span.video[0] for span in side} for side in arguments[-2:]])
        return fit(*arguments)

    monkeypatch.setattr(Trainer, "_fit", recording)
    crop, settings = ["left=0,0,64,64", "right=64,0,64,64"], {"members": 1, "mirror": False}
    actdet.train("in", "l.csv", crop=crop, folds=folds, model="pdan", settings=settings)
    assert any(validation for _, validation in splits)
    assert not any(training & validation for training, validation in splits)


SCRIPT = """
import numpy as np, sys
from actdet.detectors.prediction import Prediction
from actdet.timeline import Segment
from actdet.training.dataset import LabelledSpan
from actdet.training.held_out import HeldOutPredictions

rng, labels = np.random.default_rng(0), list("abcdefgh")
spans = 10.0 * np.arange(80)[:, None] + [0, 8]
segments = [Segment(labels[n % 8], *span) for n, span in enumerate(spans)]
errors, deviations = rng.normal(0, 0.5, spans.shape), 1 + rng.random(spans.shape)
found = Prediction(spans + errors, np.arange(80) % 8, rng.random(80), deviations)


class Detector:
    def predict(self, *_):
        return found


held_out = HeldOutPredictions(labels)
held_out.add(Detector(), [LabelledSpan("v", {}, np.arange(801.0), segments)])
print(held_out.calibration())
"""


def test_the_calibration_does_not_depend_on_how_a_process_hashes_the_labels():
    def calibration(seed):
        env = os.environ | {"PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)

    results = [calibration(seed) for seed in range(3)]
    assert "Calibration" in results[0]
    assert len(np.unique(results)) == 1
