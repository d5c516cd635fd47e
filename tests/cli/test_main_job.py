"""The README's commands from end to end. CI also runs these on the newest Python and libraries."""

import json
import shutil
from pathlib import Path

import pytest
from factories import ROOT, labelled_features, noise_video, write_labels

import actdet


def test_the_three_lines_name_the_actions_of_real_video(cli, data, real_weights):
    shutil.copy(data / "reels/reel1.mp4", "video.mp4")
    labels = actdet.read(data / "reels/labels.csv").videos
    truth = next(video for name, video in labels.items() if name.startswith("reel1"))
    actdet.write(actdet.Timeline({"video": truth}), "gt.json")
    for line in ("extract video.mp4", "detect --model pdan"):
        status, _, messages = cli(*line.split())
        assert status == 0, messages
    status, output, _ = cli("eval", "preds.json", "gt.json", "--json")
    assert status == 0
    assert json.loads(output)["map"][0] >= 0.4  # the other cuts are unknown actions


def test_a_phrase_is_found(cli, siglip2_weights):
    phrase = "a cartoon rabbit stretches its arms"
    search = "--find", "a car drives through snow", "--find", phrase, "--top", 1
    assert cli("detect", ROOT / "examples/bunny.mp4", *search)[0] == 0
    assert actdet.read("preds.json").labels == {phrase}


def test_an_example_is_found_and_shown(cli):
    noise_video("v.mp4", 64)
    assert cli("detect", "v.mp4", "--like", "dim=v.mp4@0.7-1.2", "--threshold", "0")[0] == 0
    assert cli("report", "preds.json")[0] == 0
    assert '"label":"dim"' in Path("report.html").read_text()


@pytest.mark.parametrize("timeline", ["p.csv", "p.xlsx", "p.json"])
def test_a_trained_detector_is_scored_on_new_videos_only(cli, brief, timeline):
    write_labels("l.csv", labelled_features("old", 4) + labelled_features("new", 2, seed=1))
    assert cli("train", "old", "--labels", "l.csv")[0] == 0
    options = "--model", "detector.safetensors", "--threshold", "0", "-o", timeline
    cli("detect", "old", *options)
    status, _, messages = cli("eval", timeline, "l.csv")
    assert (status, "trained on every labelled video" in messages) == (1, True)
    cli("detect", "old", "new", *options)
    status, output, _ = cli("eval", timeline, "l.csv", "--diagnose", "--json")
    assert (status, json.loads(output)["videos"]) == (0, 2)
