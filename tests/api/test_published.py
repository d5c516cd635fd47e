"""Other tools' features, weights and labels."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import labelled_features, noise_video, write_labels

import actdet
from actdet import Segment
from actdet.detectors import file as detector_file
from actdet.errors import Failures
from actdet.features import file
from actdet.features.given import resolve
from actdet.features.npy import ArrayTiming
from actdet.timeline import ReadAs


def save(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return Path(path)


def load(path, timing):
    failures = Failures()
    [[stored]] = failures.finish(resolve(path, ReadAs(), timing, failures)).values()
    return stored.load({"rgb", "flow"})


@pytest.mark.parametrize(
    ("shape", "stride", "streams"),
    [((5, 1024), 16, ["rgb"]), ((5, 1, 1, 1024), 8, ["rgb"]), ((5, 2048), 4, ["rgb", "flow"])],
)
def test_the_three_layouts(shape, stride, streams, brief):
    array = np.random.default_rng(0).random(shape).astype(np.float16)
    features = load(save("f/v.npy", array), ArrayTiming(30, stride))
    assert list(features.streams) == streams
    assert (features.rgb == array.reshape(5, -1)[:, :1024]).all()
    assert features.times.mean(axis=1) == pytest.approx((stride * np.arange(5) + 8) / 30)

    labels = write_labels("l.csv", [("v", "a", 0.1, 0.6)])
    training = actdet.train("f", labels, model="pdan", rate=30, stride=stride)
    [found] = actdet.detect("f", model=training.path).videos.values()
    assert found.duration == pytest.approx((4 * stride + 16) / 30)


def test_bare_features_train_the_detector_that_feature_files_do(brief):
    labels = write_labels("l.csv", labelled_features("own"))
    for path in Path("own").iterdir():
        save(f"bare/{path.stem}.npy", file.load(path).rgb)
    own = actdet.train("own", labels, output="own.safetensors")
    bare = actdet.train("bare", labels, rate=25, stride=16)
    assert bare.scores.frame_map == pytest.approx(own.scores.frame_map, abs=0.02)
    from_bare = actdet.detect("bare", model=own.path, rate=25, stride=16, threshold=0.05)
    assert len(from_bare.rows()) == len(actdet.detect("own", model=own.path, threshold=0.05).rows())


@pytest.fixture
def two_streams(brief):
    for stream, steps in (("rgb", 9), ("flow", 8)):
        save(f"f/{stream}/v.npy", np.random.default_rng(0).random((steps, 6)))
    return actdet.train("f", write_labels("l.csv", [("v", "a", 1, 3)]), rate=25, stride=16).path


def test_folders_named_rgb_and_flow_are_two_streams(two_streams):
    assert detector_file.load(two_streams).recipe.by_stream.keys() == {"rgb", "flow"}
    found = actdet.detect(["f/rgb/v.npy", "f/flow/v.npy"], model=two_streams)
    assert [(name, video.duration) for name, video in found.videos.items()] == [("v", 5.12)]


def joined(folder, timing):
    failures = Failures()
    given = failures.finish(resolve(folder, ReadAs(), timing, failures))
    loaded = {source.id: stored.load({"rgb", "flow"}) for source, [stored] in given.items()}
    return {name: np.hstack(list(features.streams.values())) for name, features in loaded.items()}


@pytest.mark.parametrize(
    ("width", "lengths", "is_turned"),
    [
        (2048, [45, 45], True),
        (2048, [45, 1024, 3000], True),
        (64, [450, 420], True),
        (2048, [45], False),
        (1024, [2048], False),
        (24, [512, 1024], False),
    ],
)
def test_arrays_of_width_by_steps_are_turned_with_a_note(width, lengths, is_turned, caplog):
    rng = np.random.default_rng(0)
    arrays = {f"v{n}": rng.random((steps, width), np.float32) for n, steps in enumerate(lengths)}
    for name, array in arrays.items():
        save(f"f/{name}.npy", array.T.copy() if is_turned else array)
    np.testing.assert_equal(joined("f", ArrayTiming(15, 1)), arrays)
    assert ("as width × steps" in caplog.text) == is_turned


def test_shapes_that_leave_a_doubt_get_a_note_and_a_way_out(caplog):
    caplog.set_level("INFO")
    assert load(save("v.npy", np.ones((400, 45))), ArrayTiming(15, 1)).rgb.shape == (400, 45)
    assert "Read 1 array of 400 × 45 as steps × width" in caplog.text
    assert load(save("v.npy", np.ones((512, 1, 24))), ArrayTiming(15, 1)).rgb.shape == (512, 24)


def test_a_study_in_ms_tcns_layout(brief):
    arrays = {f"v{n}": np.random.default_rng(n).random((8, n), np.float32) for n in (45, 60)}
    Path("gt").mkdir()
    for name, array in arrays.items():
        save(f"f/{name}.npy", array)
        Path(f"gt/{name}.txt").write_text(30 * "take\n" + (array.shape[1] - 30) * "pour\n")
    training = actdet.train("f", "gt", model="pdan", rate=15, stride=1, window=1, label_rate=15)
    for inputs in ("f", arrays):
        videos = actdet.detect(inputs, model=training.path).videos
        assert [video.duration for video in videos.values()] == [3, 4]


def test_ten_crops_are_averaged():
    array = np.random.default_rng(0).random((4, 10, 2048), np.float32)
    save("f/v.npy", array)
    np.testing.assert_allclose(joined("f", ArrayTiming(25, 16))["v"], array.mean(axis=1), 1e-6)


def test_the_files_of_video_features():
    parts = {"rgb": np.ones((5, 6)), "flow": np.zeros((5, 6)), "fps": 29.97, "timestamps_ms": [0]}
    for part, array in parts.items():
        save(f"f/a_1_{part}.npy", array)
    save("f/alone_rgb.npy", np.ones((7, 6)))
    rows = joined("f", ArrayTiming(30, 16))
    assert {name: x.shape for name, x in rows.items()} == {"a_1": (5, 12), "alone_rgb": (7, 6)}
    assert rows["a_1"][0].tolist() == 6 * [1] + 6 * [0]
    with pytest.raises(actdet.ActdetError, match=r"a_1_fps\.npy: states 29\.97 .* --rate is 25"):
        joined("f", ArrayTiming(25, 16))


def test_features_that_do_not_fit_are_refused(two_streams, cli):
    save("g/rgb/v.npy", np.ones((8, 7)))
    save("g/flow/v.npy", np.ones((8, 7)))
    for arguments, cause in [
        (["f", "--stride", "8"], "stride 8, not 16"),
        (["f/rgb"], "streams rgb, not rgb+flow"),
        (["g"], "7 wide, but the detector reads 6"),
        ([noise_video("v.mp4")], "which actdet cannot make"),
    ]:
        status, _, messages = cli("detect", *arguments, "--model", two_streams)
        assert (status, cause in messages) == (1, True)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones(8), "not steps × width"),
        (np.ones((4, 7, 7, 8)), "not steps × width"),
        (np.ones((0, 8)), "not steps × width"),
        (np.full((4, 8), np.inf), "not finite"),
        (np.full((4, 8), "x"), "not numbers"),
        (np.array([[{}]]), "not a NumPy array of numbers"),
    ],
)
def test_arrays_that_are_no_features(array, cause):
    with pytest.raises(actdet.ActdetError, match=cause):
        load(save("v.npy", array), ArrayTiming(25, 16))


def test_timing_is_never_guessed_and_is_checked_against_the_labels(cli):
    save("v.npy", np.ones((100, 8)))
    Path("l.json").write_text('{"v": {"duration": 33.7, "actions": [[0, 1.5, 4]]}}')
    status, _, messages = cli("train", "v.npy", "--labels", "l.json")
    assert (status, "--rate 25 --stride 16" in messages) == (2, True)
    status, _, messages = cli("train", "v.npy", "--labels", "l.json", "--rate", 24, "--stride", 16)
    assert (status, "66.7 s at this --rate and --stride" in messages) == (1, True)


def test_an_imported_pdan_gives_its_authors_scores(data, cli):
    golden = np.load(data / "golden/pdan_small.npz")
    Path("names.txt").write_text("".join(f"{i + 1} class {i}\n" for i in range(7)))
    arguments = data / "golden/pdan_small.pt", "--classes", "names.txt"
    assert cli("weights", "import", *arguments)[:2] == (0, "detector.safetensors\n")
    features, model = save("v.npy", golden["features"]), "detector.safetensors"
    assert cli("detect", features, "--model", model)[0] == 2
    found = actdet.detect(features, model=model, rate=24, stride=8)
    scores = found.videos["v"].steps.scores
    assert list(scores) == [f"class {i}" for i in range(7)]
    expected = torch.tensor(golden["logits"]).sigmoid().T
    np.testing.assert_allclose(list(scores.values()), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(torch.nn.Linear(1, 1), "whole pickled model"), ({"x": torch.ones(1)}, "not a state dict")],
)
def test_other_checkpoints_are_not_imported(saved, cause, cli):
    torch.save(saved, "model.pt")
    status, _, messages = cli("weights", "import", "model.pt")
    assert (status, cause in messages) == (1, True)


def test_thumos14s_files_are_the_scorers_ground_truth(data):
    labels = actdet.read(data / "labels/thumos14")
    official = actdet.read(data / "scoring/gt/thumos14_test.json")
    test = {name: video for name, video in labels.videos.items() if video.subset == "test"}
    assert sum(len(video.segments) for video in test.values()) == 3358
    assert sum(len(video.ambiguous) for video in test.values()) == 99
    for name, video in official.videos.items():
        assert set(test[name].segments) == set(video.segments)
    assert sum(video.subset == "validation" for video in labels.videos.values()) == 200


def test_multithumos_is_named_by_its_class_list(data, caplog):
    labels = actdet.read(data / "labels/multithumos/multithumos.json")
    assert (len(labels.videos), len(labels.rows()), len(labels.labels)) == (413, 38_683, 65)
    assert "left out 7 segments of no length" in caplog.text
    thumos = actdet.read(data / "labels/thumos14/GolfSwing_test.txt")
    assert all(segment in labels.videos[name].segments for name, segment in thumos.rows())


def test_class_numbers_may_count_from_0_or_from_1():
    def read(*numbers):
        actions = [[number, 0.5, 1] for number in numbers]
        Path("l.json").write_text(json.dumps({"v": {"actions": actions}}))
        return [segment.label for _, segment in actdet.read("l.json").rows()]

    Path("class_list.txt").write_text("1 Run\n2 Sit down\n3 Walk\n")
    assert read(0, 1) == ["Run", "Sit down"]
    assert read(1, 3) == ["Run", "Walk"]
    with pytest.raises(actdet.ActdetError, match="from 0 or from 1"):
        read(1, 2)


def test_tsus_frames_need_a_rate(cli):
    Path("tsu/P02").mkdir(parents=True)
    Path("tsu/P02/v.csv").write_text("Event;Start frame;End frame\r\nCook.Cut;25;100\r\n \r\n")
    Path("tsu.json").write_text(
        '{"v": {"subset": "a", "duration": 250, "actions": [[3, 25, 100]]}}'
    )
    for path, label in (("tsu", "Cook.Cut"), ("tsu.json", "c003")):
        status, _, messages = cli("convert", path, "-")
        assert (status, "--label-rate" in messages) == (2, True)
        assert actdet.read(path, label_rate=25).rows() == [("v", Segment(label, 1, 4))]
    assert actdet.read("tsu.json", label_rate=25).videos["v"].duration == 10


@pytest.fixture
def charades():
    Path("c.csv").write_text(
        'id,script,actions,length\nA,"One, two.",c000 0.00 8.00;c001 24.00 31.00,25.00\n'
        "B,Nothing.,,50.00\nC,Missing.,c000 0.00 1.00,50.00\n"
    )
    # A's steps last 5 s, and so hold five samples each.
    curves = {
        "A": ([0.9, 0.5, 0.1, 0.1, 0.1], [0, 0, 0, 0, 0.8]),
        "B": ([0.7, 0, 0, 0, 0], [0] * 5),
    }
    about = {
        name: {"steps": {"edges": [0, 5, 10, 15, 20, 25], "scores": {"c000": a, "c001": b}}}
        for name, (a, b) in curves.items()
    }
    document = {"results": {"A": [], "B": []}, "videos": about, "made_by": {"labels": ["c000"]}}
    Path("p.json").write_text(json.dumps(document))


def test_the_charades_protocol_and_its_submission(charades, cli):
    # c000 is true at A's samples 0 to 8, the last of them on its end, and at C's first.
    ranks = [1, 2, 3, 4, 5, 11, 12, 13, 14, 51]
    expected = np.mean([np.mean(np.arange(1, 11) / ranks), 1 / 5])
    assert actdet.evaluate("p.json", "c.csv", protocol="charades").frame_map == pytest.approx(
        expected
    )

    assert cli("convert", "p.json", "p.charades.txt")[0] == 0
    rows = [line.split() for line in Path("p.charades.txt").read_text().splitlines()]
    assert (len(rows), len(rows[0]), rows[5][:4]) == (50, 159, ["A", "6", "0.5", "0"])
    scores = actdet.evaluate("p.charades.txt", "c.csv", protocol="charades")
    assert scores.frame_map == pytest.approx(expected)
    assert cli("eval", "p.charades.txt", "c.csv")[0] == 2
