"""What only the Python interface has: keywords, arrays, DataFrames and reprs."""

import inspect
import math
import pydoc
import tempfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import torch
from factories import labelled_features, moving, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.features import file
from actdet.timeline import MadeBy

COLUMNS = ["video", "label", "start_s", "end_s"]


def frame_of(*rows, columns=COLUMNS):
    return pd.DataFrame(rows, columns=columns)


def test_the_signature_and_help_name_the_keywords():
    parameters = inspect.signature(actdet.train).parameters
    positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == ["inputs", "labels"]
    assert (parameters["device"].default, parameters["seed"].annotation) == ("auto", int)
    assert "label_rate: The frame rate of labels" in pydoc.render_doc(actdet.train)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: actdet.detect("v.mp4", treshold=0), "no keyword 'treshold'.* 'threshold'"),
        (lambda: actdet.detect("v.mp4", threshold="0.5"), r"takes float \| None, but got '0.5'"),
        (lambda: actdet.detect("v.mp4", jobs=True), "^detect..: jobs takes int .* but got True"),
        (lambda: actdet.detect("v.mp4", find=["a", 3]), r"find takes .* but got \['a', 3\]"),
        (lambda: actdet.detect(None), r"inputs takes path \| Iterable\[path\] \| Array \|"),
        (lambda: actdet.detect([np.ones((4, 8))]), r"Mapping\[str, Array\], but got \[array"),
        (lambda: actdet.extract(np.ones((4, 8))), r"videos takes path \| Iterable\[path\],"),
        (lambda: actdet.train("v", "l.csv", output=""), r"output takes path \| None, but got ''"),
        (lambda: actdet.train("videos"), "train.*'labels'"),
        (lambda: actdet.evaluate("p.json", {}), r"labels takes path \| Timeline \| DataFrame"),
        (lambda: actdet.write("out.csv", Timeline()), "path takes path, but got <Timeline"),
    ],
)
def test_a_wrong_call_names_the_argument(call, cause):
    with pytest.raises(TypeError, match=cause) as error:
        call()
    assert isinstance(error.value, actdet.UsageError)


def test_numpy_values_and_generators_are_taken(brief):
    labels = write_labels("l.csv", labelled_features("f", 2))
    model = actdet.train(Path("f").glob("*"), labels, seed=np.int64(1)).path
    paths = pd.Series(["f/f0.npz", "f/f1.npz"])
    found = actdet.detect(paths, model=model, threshold=np.float32(0), output="p.json")
    assert actdet.evaluate(found, labels, tiou=np.array([0.5]), protocol="activitynet").videos == 2


def test_arrays_of_features_equal_their_npy_files(brief):
    rows = labelled_features("own", 3)
    arrays = {path.stem: file.load(path).rgb for path in sorted(Path("own").iterdir())}
    Path("npy").mkdir()
    for name, array in arrays.items():
        np.save(f"npy/{name}.npy", array)
    model = actdet.train(arrays, frame_of(*rows), rate=25, stride=16).path
    same = actdet.train(
        "npy", write_labels("l.csv", rows), rate=25, stride=16, output="2.safetensors"
    )
    expected = actdet.detect("npy", model=same.path, threshold=0)
    found = actdet.detect(arrays, model=model, threshold=0)
    assert found.rows() == expected.rows() != []
    assert all(video.trained_on and not video.path for video in found.videos.values())
    tensor = torch.tensor(arrays["own0"], requires_grad=True)
    single = actdet.detect(tensor, model=model, threshold=0)
    assert single.videos["video"].segments == found.videos["own0"].segments

    with pytest.raises(actdet.IncompleteError, match=r"array 'bad': .* 7 wide") as error:
        actdet.detect({"bad": np.ones((9, 7)), "good": tensor}, model=model)
    assert list(error.value.result.videos) == ["good"]


def test_an_array_of_frames_equals_its_lossless_video_and_leaves_no_file(monkeypatch, tmp_path):
    frames = np.array(moving(40, (97, 65)))
    frames[20:] >>= 1
    with av.open("v.avi", "w") as container:
        stream = container.add_stream("png", Fraction(30000, 1001), width=97, height=65)
        stream.codec_context.pix_fmt = "rgb24"
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    [(name, found)] = actdet.detect({"../a": frames}, fps=30000 / 1001, threshold=0).videos.items()
    assert (name, list(Path().iterdir())) == ("../a", [Path("v.avi")])
    expected = actdet.detect("v.avi", threshold=0).videos["v"]
    assert found.segments == expected.segments != []
    assert (found.duration, found.lost) == (expected.duration, [])


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        (np.zeros((4, 8, 8, 3), np.uint8), {}, "such as fps=25"),
        (np.zeros((4, 8, 8, 3)), {"fps": 25}, "float64. Give RGB frames"),
        (np.zeros((4, 3, 8, 8), np.uint8), {"fps": 25}, "is 4 × 3 × 8 × 8"),
        (np.zeros((4, 8, 8, 3), np.uint8), {"fps": 25, "ray": "auto"}, "cluster cannot read"),
        (np.ones((4, 1024)), {}, "such as rate=25, stride=16"),
        (np.ones((4, 1024)), {"fps": 25}, "pass rate and stride"),
        (np.ones((0, 1024)), {"rate": 25, "stride": 16}, "not steps × width"),
        (np.full((4, 1024), np.nan), {"rate": 25, "stride": 16}, "not finite"),
        ({}, {}, "one array or more"),
    ],
)
def test_arrays_that_cannot_be_used(inputs, options, cause):
    with pytest.raises(actdet.ActdetError, match=cause):
        actdet.detect(inputs, **options)


def test_a_dataframe_is_read_as_a_sheet_is():
    columns = ["File name", "Behaviour", "onset", "duration_ms"]
    table = frame_of([7, "'=a", 1.125, 500], [None] * 4, [7, "b", 1e-5, 1000], columns=columns)
    table["onset"] = pd.to_timedelta(table["onset"], unit="s")
    expected = [Segment("'=a", 1.125, 1.625), Segment("b", 1e-5, 1.00001)]
    assert actdet.read(table).videos["7"].segments == expected
    assert actdet.read(table.set_index("File name")).videos["7"].segments == expected


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (frame_of(["v", "a", 0, 1], ["v", "a", 3, 2])[1:], "index 1: the end, 2, lies before"),
        (frame_of(["v", None, 0, 1]), "index 0: the label is missing"),
        (frame_of(["v", "a", 0, math.inf]), "index 0: end_s is 'inf'"),
        (frame_of(["v", "a", 0, 1], ["v", "A", 2, 3]), "index 1: .* only in letter case"),
        (frame_of(["v", "a", 0], columns=COLUMNS[:3]), "has no column end_s"),
    ],
)
def test_a_dataframe_has_the_checks_of_a_sheet(table, cause):
    with pytest.raises(actdet.ActdetError, match=f"DataFrame: {cause}"):
        actdet.evaluate(Timeline(), table)


def test_to_dataframe_keeps_what_scoring_needs():
    found = Segment("a", 1, 3, 0.9, (0.5, 1.5), (2.5, 3.5))
    predictions = Timeline(
        {
            "one": VideoTimeline([found, Segment("a", 12, 14, 0.95)], 30, "/day1/one.mp4"),
            "damaged": VideoTimeline([found], 30, lost=[(5, 30)]),
            "seen": VideoTimeline([found], 30, trained_on=True),
            "nothing found": VideoTimeline([], 30),
            "nothing happens": VideoTimeline([replace(found, score=0.99)], 30),
        },
        MadeBy(threshold=0.3),
    )
    both = [Segment("a", 1, 3.5), Segment("a", 7, 9)]
    labels = Timeline(
        {n: VideoTimeline(both) for n in ("damaged", "seen", "nothing found", "not run")}
    )
    labels.videos["day1/one.mp4"] = VideoTimeline(both, coded=[(0, 10)])
    labels.videos["nothing happens"] = VideoTimeline()
    table = predictions.to_dataframe()
    assert list(table.columns[:5]) == [*COLUMNS, "score"]
    expected, scores = (
        actdet.evaluate(predictions, labels),
        actdet.evaluate(table, labels.to_dataframe()),
    )
    assert expected.videos == 4
    assert scores == expected
    assert actdet.read(table) == predictions
    assert not actdet.read(table.drop(columns="score")).is_scored


def test_reprs_are_short_and_say_what_there_is(brief):
    rows = labelled_features("f", 4)
    training = actdet.train("f", frame_of(*rows))
    timeline = actdet.detect("f", model=training.path, threshold=0)
    video = timeline.videos["f0"]
    assert repr(timeline).startswith("<Timeline: 4 videos ('f0', 'f1', 'f2' and 1 more), ")
    assert repr(video).startswith(f"<VideoTimeline: 0:38.4 long, {len(video.segments)} segments")
    assert repr(video.steps) == "<StepScores: 2 labels × 60 steps>"
    assert f"average_map={training.scores.average_map:.3f}" in repr(training)
    assert all(len(repr(x)) < 200 for x in (timeline, video, training, training.scores))
