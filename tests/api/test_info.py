import json
from pathlib import Path

import numpy as np
import pytest
from factories import grey, labelled_features, write_features, write_labels, write_video

import actdet

STORED = Path(__file__).parents[1] / "stored"


def test_a_detector_names_its_labels_and_the_features_that_it_needs(brief):
    training = actdet.train("old", write_labels("labels.csv", labelled_features("old")))
    facts = actdet.info(training.path)
    assert (facts["kind"], facts["architecture"]) == ("detector", "pyramid")
    assert (facts["labels"], facts["threshold"]) == (["jump", "wave"], training.threshold)
    assert (facts["training_videos"], facts["recipe"]["stride"]) == (6, 16)


def test_a_feature_file_shows_its_streams_and_its_damage(cli):
    write_features("a.npz", np.ones((10, 16)), lost=[(1.0, 2.5)])
    status, output, _ = cli("info", "a.npz")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert status == 0
    assert {"duration (s) 6.4", "unreadable (s) 1 to 2.5", "streams rgb: 10 × 16"} <= set(lines)


def test_an_array_shows_its_shape():
    np.save("a.npy", np.ones((7, 1024), np.float32))
    assert actdet.info("a.npy") == {"kind": "array", "steps": 7, "width": 1024}


def test_labels_are_counted_and_only_json_lists_very_many(cli):
    write_labels("labels.csv", [(f"v{n % 2}", f"act {n % 40:02}", n, n + 1) for n in range(41)])
    facts = json.loads(cli("info", "labels.csv", "--json")[1])
    assert (facts["kind"], facts["videos"], facts["segments"]) == ("labels", 2, 41)
    assert (len(facts["labels"]), facts["labels"]["act 00"]) == (40, 2)
    assert "and 11 more" in cli("info", "labels.csv")[1]


def test_a_video_has_the_size_that_a_player_shows():
    def rotate(stream):
        stream.set_display_rotation(90)

    write_video("a.mp4", [grey(9)] * 50, configure=rotate)
    facts = actdet.info("a.mp4")
    assert (facts["width"], facts["height"], facts["fps"]) == (48, 64, 25)
    assert facts["stated_duration_s"] == 2
    assert actdet.info("a.mp4", fps=50)["stated_duration_s"] == 1


@pytest.mark.parametrize("path", sorted(STORED.glob("*.*[zs]")), ids=lambda path: path.name)
def test_files_of_earlier_releases_are_described(cli, path):
    kind = "features" if path.suffix == ".npz" else "detector"
    assert cli("info", path)[1].split()[:2] == ["kind", kind]


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "a.npy", "a.json", "a.mp4", "a.pdf"])
def test_a_damaged_or_missing_file_is_named(cli, name):
    assert cli("info", name)[0] == 1
    Path(name).write_bytes(b"nothing of use")
    status, _, messages = cli("info", name)
    assert status == 1
    assert name in messages
    assert "fault in actdet" not in messages
