"""A feature is a set of named streams, each with its own width and its own rows per step."""

from pathlib import Path

import numpy as np
import pytest
import torch
from factories import grey, noise_video, write_labels, write_video
from torch import nn

import actdet
from actdet.backbones import BACKBONES, Backbone, MapShape
from actdet.detectors import file as detector_file
from actdet.features import file, resume


class Brightness(nn.Module):
    """The mean colour, and a map of one place with the brightness of each quarter of a clip."""

    def __init__(self, has_map):
        super().__init__()
        self.has_map = has_map

    def forward(self, clips):
        colours = clips.mean(dim=(2, 3, 4))
        if not self.has_map:
            return colours[:, :1]
        per_quarter = clips.mean(dim=(1, 3, 4)).view(-1, 4, 4).mean(dim=2)
        return torch.cat([colours, per_quarter.repeat_interleave(2, dim=1)], dim=1)


class Fine(Backbone):
    weights_name, checksum = "rgb_imagenet.pt", "fine"
    width, side, centre_short_side, fixed_size = 3, 64, 64, True
    mean, deviation = (0,), (1,)
    feature_map = MapShape(width=2, rows_per_step=4, stride=64, new_shot_distance=1)

    def runtime(self, device, precision="auto"):
        return self.in_pytorch(device, precision)

    def load(self):
        return Brightness(bool(self.feature_map))


class Coarse(Fine):
    checksum, width, frame_step, feature_map = "coarse", 1, 4, None


@pytest.fixture(autouse=True)
def backbones(monkeypatch):
    for backbone in (Fine, Coarse):
        monkeypatch.setitem(BACKBONES, backbone.checksum, f"{__name__}:{backbone.__name__}")


def flashes(path, starts, frames=150):
    """Each flash lasts four frames, which is a quarter of a step."""
    lit = {start + offset for start in starts for offset in range(4)}
    return write_video(path, [grey(230 if index in lit else 25) for index in range(frames)])


def extracted(video, folder="features"):
    return file.load(*actdet.extract(video, folder, backbone="fine+coarse").values())


def test_two_backbones_give_four_streams_from_one_decoding():
    features = extracted(flashes("v.mp4", [20], frames=38))
    shapes = {name: rows.shape for name, rows in features.streams.items()}
    assert shapes == {
        "rgb": (3, 3),
        "coarse": (3, 1),
        "rgb_actor": (12, 2),
        "rgb_position": (12, 7),
    }
    assert np.flatnonzero(features.streams["rgb_actor"][:, 0] > 0.5).tolist() == [5]

    read = features.select(["rgb+rgb_actor", "coarse"])
    assert read.edges.tolist() == pytest.approx([*np.arange(10) * 0.16, 1.52])
    assert np.array_equal(read.streams["coarse"], features.streams["coarse"].repeat(4, axis=0)[:10])
    assert np.array_equal(read.arrays["rgb+rgb_actor"][:, 3:], features.streams["rgb_actor"][:10])
    with pytest.raises(actdet.ActdetError, match="no stream depth"):
        features.select(["depth"])


def test_streams_of_unequal_width_resume(monkeypatch, caplog):
    video, add = flashes("v.mp4", [20, 100]), resume.PartialFeatures.add

    def add_until_interrupted(done, *rest):
        if done.steps > 5:
            raise KeyboardInterrupt
        add(done, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(resume, "SAVE_EVERY_S", 0)
        patch.setattr(resume.PartialFeatures, "add", add_until_interrupted)
        extracted(video)
    caplog.set_level("INFO", "actdet")
    np.testing.assert_equal(extracted(video).streams, extracted(video, "whole").streams)
    assert "resuming at" in caplog.text


@pytest.mark.parametrize(
    ("reads", "widths"),
    [
        ("rgb_actor+coarse", {"rgb_actor+coarse": 3}),
        (["rgb_actor", "rgb"], {"rgb_actor": 2, "rgb": 3}),
    ],
)
def test_a_detector_reads_the_streams_that_it_names_at_the_finest_step(reads, widths):
    starts = {"a": [8, 52, 96, 132], "b": [20, 60, 88, 124], "c": [12, 44, 104, 136]}
    for name, own in starts.items():
        flashes(f"in/{name}.mp4", own)
    rows = [(name, "flash", at / 25, (at + 4) / 25) for name, own in starts.items() for at in own]
    settings = {"reads": reads, "members": 1, "epochs": 40, "mirror": False, "input_dropout": 0}
    actdet.train("in", write_labels("l.csv", rows), backbone="fine+coarse", settings=settings)
    assert detector_file.load(Path("detector.safetensors")).ensemble.widths == widths
    found = actdet.detect(flashes("new.mp4", [72]), model="detector.safetensors", threshold=0)
    best = found.videos["new"].segments[0]
    assert (best.start, best.end) == pytest.approx((2.88, 3.04), abs=0.1)


@pytest.mark.parametrize(("stride", "rows"), [(16, 4), (8, 2), (4, 1), (2, 1), (32, 4)])
def test_the_actor_has_a_row_for_every_four_frames_of_a_step(stride, rows):
    features = file.load(*actdet.extract(noise_video("v.mp4", 24), stride=stride).values())
    count = rows * len(features.times)
    assert features.streams["rgb_actor"].shape == (count, 832)
    assert features.streams["rgb_position"].shape == (count, 7)
    coarse = features.select(["rgb_position"], rows_per_step=1).arrays["rgb_position"]
    assert coarse[0] == pytest.approx(features.streams["rgb_position"][:rows].mean(axis=0))


def test_a_long_videos_rows_wait_on_the_disk(monkeypatch):
    video = flashes("v.mp4", [20, 100])
    in_memory = extracted(video)
    monkeypatch.setattr("actdet.support.spool.IN_MEMORY", 10)
    np.testing.assert_equal(extracted(video, "new/folder").streams, in_memory.streams)
    assert len(list(Path("new/folder").iterdir())) == 1
