"""A pass is computed once for a video, whichever recipe asks for it."""

from pathlib import Path

import numpy as np
import pytest
from factories import header_of, noise_video, recipe_of
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet.detectors import file as detector_file
from actdet.features import file
from actdet.features.extraction import Extractor
from actdet.features.networks import Networks
from actdet.features.recipe import Recipe, recipe_for
from actdet.features.steps import Progress, StepStream
from actdet.runtimes import Hardware
from actdet.search import model_path
from actdet.search.judge import Judge
from actdet.search.names import NameDetector
from actdet.sources import Source

PHRASE = "a dog jumps"


@pytest.fixture
def computed(monkeypatch):
    """For each decoding, the passes that it computed."""
    decodings, extract = [], Extractor.__call__

    def recording(self, work, device):
        decodings.append([(x.backbone, x.is_flow) for x in work.passes.values()])
        return extract(self, work, device)

    monkeypatch.setattr(Extractor, "__call__", recording)
    return decodings


def streams_of(paths):
    return file.load(*paths.values()).streams


@pytest.mark.parametrize("inputs", ["v.mp4", ()], ids=["the video", "its features"])
def test_search_by_phrase_adds_only_its_own_pass(siglip2_weights, computed, inputs):
    by_name = actdet.detect(noise_video("v.mp4", 32), threshold=0)
    by_phrase = actdet.detect(inputs, find=PHRASE, threshold=0)
    assert computed == [[("i3d", False)], [("siglip2", False)]]
    at_once = streams_of(actdet.extract("v.mp4", "fresh", backbone="i3d+siglip2"))
    np.testing.assert_equal(file.load(Path("features/v.i3d+siglip2.npz")).streams, at_once)
    Path("v.mp4").unlink(), Path("features/v.npz").unlink()
    assert actdet.detect(threshold=0).rows() == by_name.rows() != []
    assert actdet.detect(find=PHRASE, threshold=0).rows() == by_phrase.rows()


def test_a_recipe_is_put_together_from_the_files_that_hold_its_passes(computed):
    video = noise_video("v.mp4", 32)
    parts = [streams_of(actdet.extract(video, streams=name)) for name in ("rgb", "flow")]
    np.testing.assert_equal(
        streams_of(actdet.extract(video, streams="rgb+flow")), parts[0] | parts[1]
    )
    assert computed == [[("i3d", False)], [("i3d", True)]]
    np.testing.assert_equal(
        streams_of(actdet.extract(video, "fresh", streams="rgb+flow")), parts[0] | parts[1]
    )


@pytest.mark.parametrize("other", [{"view": "centre"}, {"stride": 8}, {"fps": 50}, {"fast": True}])
def test_a_pass_of_another_sampling_is_never_taken(computed, other):
    actdet.extract(video := noise_video("v.mp4", 32), **other)
    actdet.extract(video, streams="rgb+flow")
    assert computed[1] == [("i3d", False), ("i3d", True)]


def test_a_pass_that_is_lacking_without_its_video_is_refused(siglip2_weights):
    actdet.extract(noise_video("v.mp4"))
    Path("v.mp4").unlink()
    with pytest.raises(actdet.IncompleteError, match=r"backbone i3d, not i3d\+siglip2"):
        actdet.detect(find=PHRASE)


@given(
    st.sampled_from(["i3d", "i3d+siglip2", "i3d-small", "i3d+xclip+siglip2"]),
    st.sampled_from([("rgb", None), ("flow", "dis"), ("rgb+flow", "tvl1"), ("rgb+flow", "raft")]),
    st.sampled_from(["whole", "centre", "whole-mirrored"]),
)
def test_a_recipe_is_spelt_in_files_as_it_was_read(backbone, shown, view):
    count = len(f"{backbone}+{shown[0]}".split("+")) - 1 + (shown[1] == "raft")
    stated = {"backbone": backbone, "streams": shown[0], "flow": shown[1], "view": view}
    recipe = recipe_of(weights := "+".join("abcde"[:count]), **stated, stride=8)
    timing = {"rate": 25, "window": 16, "stride": 8}
    assert recipe.as_json() == {"weights": weights, **stated, **timing}
    assert Recipe.from_json(recipe.as_json()) == recipe


def test_a_detector_can_read_the_stream_of_steps_without_any_file():
    video = noise_video("v.mp4", 64)
    model = detector_file.load(model_path("pdan"))
    detector = NameDetector(model.ensemble.first, model.threshold, recipe_for(), Judge(Hardware()))
    source, passes = Source.at(video, "v"), detector.recipe.by_stream
    with StepStream(
        source, passes, Networks().of(passes, "cpu", "auto"), {None: Progress()}
    ) as stream:
        parts = [steps.streams for steps in stream]
    rows, movement = (np.concatenate([x[name] for x in parts]) for name in ("rgb", "movement"))
    assert not Path("features").exists()
    header = file.Header(detector.recipe, source, stream.reader.end.decoding)
    features = file.Features(
        header, {"rgb": rows}, detector.recipe.sampling.times(len(rows)), movement=movement
    )
    expected = actdet.detect(video, threshold=0).videos["v"]
    assert detector.detect(features, 0).segments == expected.segments != []
    assert header_of("features/v.npz").decoding.duration == header.decoding.duration
