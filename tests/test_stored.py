"""Files that release 0.3.0 wrote open whole, and give the results that they gave then."""

from pathlib import Path

import numpy as np
import pytest
from factories import ROOT

import actdet
from actdet.features import file

STORED = ROOT / "tests/stored/0.3.0"


def numbers(timeline):
    rows = [s for _, s in timeline.rows()]
    return [
        (s.start, s.end, s.score, *(s.start_interval or ()), *(s.end_interval or ())) for s in rows
    ]


def test_a_feature_file_has_both_streams_and_its_lost_span():
    features = file.load(STORED / "features.npz")
    with np.load(STORED / "features.npz") as arrays:
        np.testing.assert_equal(features.streams, {name: arrays[name] for name in ("rgb", "flow")})
    assert (features.header.recipe.by_stream["flow"].flow, features.header.decoding.lost) == (
        "dis",
        [(36, 37.5)],
    )


@pytest.mark.parametrize("model", ["pyramid", "pdan"])
def test_a_two_stream_detector_gives_the_stored_timelines(model):
    with pytest.raises(actdet.IncompleteError, match="damaged or cut short") as raised:
        actdet.detect(STORED / "features.npz", model=STORED / f"{model}.safetensors")
    found = raised.value.result
    for ending in ("csv", "json"):
        stored = actdet.read(STORED / f"{model}.{ending}")
        assert [s.label for _, s in found.rows()] == [s.label for _, s in stored.rows()] != []
        np.testing.assert_allclose(numbers(found), numbers(stored), atol=2e-3)
        assert stored.videos["features"].lost == [(36, 37.5)]
    ours, theirs = (timeline.videos["features"] for timeline in (found, stored))
    assert Path(theirs.path) == Path("/videos/new0.mp4")
    for label, curve in theirs.steps.scores.items():
        np.testing.assert_allclose(ours.steps.scores[label], curve, atol=2e-3)
