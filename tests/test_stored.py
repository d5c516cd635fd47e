"""Files that earlier releases wrote open whole, and give the results that they gave then."""

import re
from pathlib import Path

import numpy as np
import pytest
from factories import ROOT

import actdet
from actdet.features import file
from actdet.timeline import Lane, Region

STORED, STORED_0_4_0 = ROOT / "tests/stored/0.3.0", ROOT / "tests/stored/0.4.0"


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


def test_a_feature_file_of_0_4_0_keeps_all_that_it_says_of_its_video():
    features = file.load(path := STORED_0_4_0 / "features/cages@left.npz")
    source, left = features.header.source, Region("left", (0, 0, 64, 64))
    assert (source.id, source.path, source.read_as.fps) == ("cages", "/videos/cages.mp4", 30)
    assert (source.fingerprint, source.regions) == ("cages", (left,))
    assert features.header.decoding == file.Decoding(25.6, [], None, 1, "0" * 64, 1)
    with np.load(path) as arrays:
        names = "rgb", "rgb_actor", "rgb_position"
        np.testing.assert_equal(features.streams, {name: arrays[name] for name in names})
    assert np.flatnonzero(features.skipped).tolist() == [39]


def test_a_detector_of_0_4_0_gives_its_stored_timelines_of_regions():
    found = actdet.detect(STORED_0_4_0 / "features", model=STORED_0_4_0 / "pyramid.safetensors")
    for ending in ("csv", "json"):
        stored = actdet.read(STORED_0_4_0 / f"pyramid.{ending}")
        assert [s.lane for _, s in found.rows()] == [s.lane for _, s in stored.rows()] != []
        np.testing.assert_allclose(numbers(found), numbers(stored), atol=2e-3)
    ours, theirs = (timeline.videos["cages"] for timeline in (found, stored))
    assert (ours.regions, ours.fps, ours.duration) == (theirs.regions, 30, 25.6)
    assert ours.steps.curves.keys() == theirs.steps.curves.keys() >= {Lane("a: b", "wave")}
    for lane, curve in theirs.steps.curves.items():
        np.testing.assert_allclose(ours.steps.curves[lane], curve, atol=2e-3)
    assert found.made_by.as_json() == stored.made_by.as_json() | {"actdet": actdet.__version__}


def test_a_page_finds_its_edits_under_the_keys_that_0_4_0_gave_them():
    page = actdet.report(STORED_0_4_0 / "pyramid.json").read_text(encoding="utf-8")
    keys = ["4b99df8cb6d528caca6255df", "db4cdbeb221356620c6a5081"]
    assert re.findall(r'"key":"(\w+)"', page) == keys
