"""actdet among other programs: what it prints, what it leaves behind, and how it starts."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from factories import noise_video, write_features, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.features import file, networks


def files():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def test_features_are_stored_and_sought_where_the_user_says(cli, extracted, brief):
    noise_video("a.mp4", 64), noise_video("b.mp4", 64, seed=1)
    write_labels("l.csv", [("a", "x", 0, 2), ("b", "x", 0.5, 2.5)])
    assert cli("detect", "a.mp4", "--like", "b.mp4@0-1", "--features", "kept")[0] == 0
    assert cli("detect", "--features", "kept", "-o", "all.json")[0] == 0
    options = "--labels", "l.csv", "--set", "mirror=false", "--features", "kept"
    assert cli("train", "a.mp4", "b.mp4", *options)[0] == 0
    assert (sorted(extracted), Path("features").exists()) == (["a.mp4", "b.mp4"], False)
    assert list(actdet.read("all.json").videos) == ["a", "b"]
    status, _, messages = cli("detect", "a.mp4", "--features", "l.csv")
    assert (status, "l.csv: is a file" in messages) == (2, True)


@pytest.mark.parametrize("words", [("-q", "detect"), ("detect", "-q"), ("detect", "--quiet")])
def test_quiet_leaves_results_and_errors(cli, words):
    noise_video("v.mp4")
    status, output, messages = cli(*words, "v.mp4")
    assert (status, output.startswith("v (0:00.3)"), messages) == (0, True, "")
    status, _, messages = cli(*words, "v.mp4", "gone.mp4")
    assert (status, messages.startswith("error: gone.mp4")) == (1, True)


def test_json_on_standard_output_is_the_file_and_replaces_it(cli):
    noise_video("v.mp4", 32)
    output = cli("detect", "v.mp4", "--json")[1]
    assert not Path("preds.json").exists()
    assert (
        cli("detect", "v.mp4", "--json", "-o", "t.json")[1] == Path("t.json").read_text() == output
    )
    assert cli("detect", "v.mp4", "--json", "-o", "-")[0] == 2


def test_json_lines_have_a_segment_each():
    segments = [Segment("=é\u2028x", 1, 2.5, 0.75, subject="Ann"), Segment("b", 3, 3, 0.5)]
    actdet.write(Timeline({"v": VideoTimeline(segments), "empty": VideoTimeline()}), "t.jsonl")
    lines = Path("t.jsonl").read_text(encoding="utf-8").splitlines()
    assert json.loads(lines[1]) == {
        "video": "v",
        "label": "b",
        "start_s": 3,
        "end_s": 3,
        "score": 0.5,
        "subject": None,
    }
    assert [s.subject for s in actdet.read("t.jsonl").videos["v"].segments] == ["Ann", None]


@pytest.mark.parametrize("line", ["{", "[1]", '{"video": "v", "label": "a", "start_s": "x"}'])
def test_a_bad_json_line_is_named(line):
    good = '{"video": "v", "label": "a", "start_s": 1, "end_s": 2}'
    Path("t.jsonl").write_text(f"{good}\n\n{line}\n")
    with pytest.raises(actdet.ActdetError, match=r"t\.jsonl: line 3"):
        actdet.read("t.jsonl")


def test_one_videos_features_as_a_bare_array_or_in_memory(cli):
    noise_video("v.mp4", 32)
    arrays = actdet.extract_arrays("v.mp4", streams="rgb+flow")
    assert cli("extract", "v.mp4", "--streams", "rgb+flow", "-o", "v.npy")[:2] == (0, "v.npy\n")
    assert files() == ["v.mp4", "v.npy"]
    stored = file.load(actdet.extract("v.mp4", streams="rgb+flow")["v"])
    np.testing.assert_equal(arrays, stored.arrays | {"times": stored.times})
    assert np.array_equal(np.load("v.npy"), np.hstack([arrays["rgb"], arrays["flow"]]))
    assert cli("extract", "v.mp4", noise_video("w.mp4", seed=1), "-o", "both.npy")[0] == 2


def test_python_loads_a_network_once(monkeypatch):
    loads, load = [], networks._loaded
    monkeypatch.setattr(networks, "_loaded", lambda *key: loads.append(key) or load(*key))
    frames = np.random.default_rng(0).integers(256, size=(2, 16, 48, 64, 3), dtype=np.uint8)
    first, second = (actdet.extract_arrays(x, fps=25)["rgb"] for x in frames)
    assert (len(loads), first.shape, np.array_equal(first, second)) == (1, (1, 1024), False)


@pytest.mark.parametrize("name", ["v.mp4", "v.ts", "v.mkv", "v.avi", "v.h264"])
def test_a_video_on_standard_input_is_sent_to_watch(cli, monkeypatch, name):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(noise_video(name).read_bytes())))
    status, output, messages = cli("detect", "-")
    assert (status, output, messages.count("\n")) == (2, "", 1)
    assert "actdet watch -" in messages


@pytest.mark.parametrize("model", ["pdan", "tb-ssad", "detector.safetensors"])
def test_from_a_video_to_its_timeline_without_torch(model, brief):
    if model.endswith(".safetensors"):
        labels = write_labels("labels.csv", [("v", "x", 0.5, 2.5)])
        actdet.train(noise_video("v.mp4", 96), labels, settings={"mirror": False})
    script = "import actdet, sys; actdet.detect(*sys.argv[1:2], model=sys.argv[2], threshold=0); "
    script += "print('torch' in sys.modules)"
    runs = [[sys.executable, "-c", script, noise_video(f"{n}.mp4", 32, n), model] for n in (0, 1)]
    assert [subprocess.check_output(run, text=True) for run in runs][1] == "False\n"


def test_a_long_feature_file_is_read_in_parts_with_the_same_result(monkeypatch):
    rows = np.random.default_rng(0).random((3000, 1024), np.float32)
    write_features(path := Path("long.npz"), rows)
    monkeypatch.setattr(file, "LAZY_FROM_BYTES", 1000)
    features = file.load(path)
    fine = features.select(["rgb+rgb"], 2).streams["rgb+rgb"]
    assert not isinstance(features.streams["rgb"], np.ndarray)
    assert np.array_equal(fine[1001:4099], np.tile(rows, 2).repeat(2, axis=0)[1001:4099])
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(actdet.ActdetError, match="is damaged"):
        file.load(path)
    with pytest.raises(actdet.ActdetError, match="was replaced"):
        features.streams["rgb"][:1]
