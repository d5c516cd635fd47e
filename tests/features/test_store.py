import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import header_of, noise_video, write_features

import actdet
from actdet.errors import InputError
from actdet.features import file
from actdet.support.files import write_file


def stored():
    return sorted(path.relative_to("features").as_posix() for path in Path().rglob("*.npz"))


def test_a_feature_file_opens_with_plain_numpy():
    assert actdet.extract(noise_video("my.clip.mp4", 5)) == {
        "my.clip": Path("features/my.clip.npz")
    }
    with np.load("features/my.clip.npz") as archive:
        assert archive["rgb"].shape == (1, 1024)
        assert archive["times"].tolist() == [[0, 0.2]]
        meta = json.loads(str(archive["meta"]))
    assert (meta["format_version"], meta["recipe"]["view"]) == (2, "whole")
    assert meta["source"]["duration"] == 0.2


def test_ids_are_paths_below_the_named_folder():
    for seed, name in enumerate(["in/day1/cam.avi", "in/day2/cam.AVI", "in/._cam.avi"]):
        noise_video(name, seed=seed, format="avi")
    Path("in/notes.txt").write_text("not a video")
    assert list(actdet.extract("in")) == ["day1/cam", "day2/cam"]
    assert stored() == ["day1/cam.npz", "day2/cam.npz"]


def test_moved_and_renamed_videos_keep_their_features(extracted):
    actdet.extract(noise_video("a/v.mp4"))
    shutil.move("a", "b")
    actdet.extract("b/v.mp4")
    assert header_of(Path("features/v.npz")).source.path == str(Path("b/v.mp4").resolve())
    actdet.extract(Path("b/v.mp4").rename("w.mp4"))
    assert (extracted, stored()) == (["a/v.mp4"], ["v.npz", "w.npz"])


def test_a_new_video_in_a_moved_ones_place_does_not_take_its_file(extracted):
    actdet.extract(noise_video("card/v.mp4"))
    shutil.move("card", "archive")
    for video in ("archive/v.mp4", noise_video("card/v.mp4", seed=1), "archive/v.mp4"):
        actdet.extract(video)
    assert (len(extracted), len(stored())) == (2, 2)


def test_a_changed_video_is_redone_in_place():
    actdet.extract(noise_video("v.mp4", 8))
    [path] = actdet.extract(noise_video("v.mp4", 20)).values()
    assert (stored(), len(file.load(path).rgb)) == (["v.npz"], 2)


def test_videos_of_one_name_never_share_a_file(extracted):
    names = ["day1/cam.avi", "day2/cam.avi", "cam.mov"]
    videos = [noise_video(name, seed=seed) for seed, name in enumerate(names)]
    first = [actdet.extract(video).popitem() for video in videos]
    assert len({path for _, path in first}) == 3
    assert actdet.extract(videos[::-1]) == dict(first)
    assert extracted == names
    assert len(actdet.detect().videos) == 3


def test_recipes_never_replace_each_other(random_weights, monkeypatch):
    video = noise_video("v.mp4")
    actdet.extract(video)
    actdet.extract(video, view="centre", stride=8)
    state = torch.load(random_weights / "rgb_imagenet.pt")
    state["Mixed_5c.b0.bn.bias"] += 1
    torch.save(state, "rgb_imagenet.pt")
    monkeypatch.setenv("ACTDET_WEIGHTS", ".")
    [path] = actdet.extract(video).values()
    tuned = f"v.{header_of(path).recipe.passes[0].weights[:8]}.npz"
    assert set(stored()) == {"v.npz", "v.centre-s8.npz", tuned}
    assert list(actdet.detect().videos) == ["v"]


def test_a_stated_precision_is_honoured(extracted):
    video = noise_video("v.mp4")
    for precision in ("int8", "auto", "fp32", "auto"):
        [path] = actdet.extract(video, precision=precision, device="cpu").values()
    assert (len(extracted), header_of(path).precision) == (2, "fp32")


def test_a_strangers_file_is_left_alone():
    write_file(Path("features/v.npz"), "mine")
    [path] = actdet.extract(noise_video("v.mp4")).values()
    assert Path("features/v.npz").read_text() == "mine"
    assert len(file.load(path).rgb) == 1


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    path = write_features("features/v.npz", np.ones((3, 4)))

    def full_disk(target, values):
        target.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(actdet.ActdetError, match="No space left"):
        write_features(path, np.zeros((9, 4)))
    assert list(Path("features").iterdir()) == [path]
    assert file.load(path).rgb.shape == (3, 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"meta": np.array('{"format_version": 3}')}, "newer actdet"),
        ({"meta": np.array([{}], object)}, "not an actdet feature file"),
        ({"rgb": np.ones((2, 4))}, "do not fit"),
        ({"rgb": np.full((3, 4), np.nan)}, "not finite"),
    ],
)
def test_bad_feature_files_are_refused(change, cause):
    path = write_features("v.npz", np.ones((3, 4)))
    np.savez(path, **{**np.load(path), **change})
    with pytest.raises(InputError, match=cause):
        file.load(path)
