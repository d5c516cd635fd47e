"""--crop: regions share one decoding, and each is a subject of its video."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from factories import interrupted_at, moving, write_video

import actdet
from actdet.backbones.i3d import I3D
from actdet.features import file
from actdet.inputs import parse_regions
from actdet.reports.thumbnails import thumbnails
from actdet.subjects import of_subject
from actdet.timeline import Region
from actdet.video import Video, picture

CAGES = ["left=0,0,64,64", "right=64,0,96,64"]


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr(I3D, "side", 64)


def cages(path, frames=64, seed=0, moves=((0, 999), (0, 999))):
    """Two cages of different shapes. Each moves from one frame to another, and else is still."""
    halves = [
        [own[int(np.clip(index, *span))] for index in range(frames)]
        for own, span in zip(
            (moving(frames, (64, 64), seed), moving(frames, (96, 64), seed + 9)), moves, strict=True
        )
    ]
    write_video(path, map(np.hstack, zip(*halves, strict=True)), codec="png")
    return halves


def streams_of(paths):
    return {name: file.load(path).streams for name, path in paths.items()}


@pytest.mark.parametrize("in_a_child", [False, True])
def test_each_region_has_the_features_of_that_picture_alone(in_a_child, monkeypatch):
    halves = cages("v.mov", 160, moves=((0, 40), (100, 160)))
    for name, frames in zip(("left", "right"), halves, strict=True):
        write_video(f"apart/v@{name}.mov", frames, codec="png")
    expected = streams_of(actdet.extract("apart", "apart/features"))
    monkeypatch.setattr("actdet.features.extraction._needs_a_child", lambda *_: in_a_child)
    paths = actdet.extract("v.mov", crop=CAGES)
    np.testing.assert_equal(streams_of(paths), expected)
    assert [file.load(path).skipped.sum() for path in paths.values()] == [6, 5]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
@pytest.mark.parametrize("pixel_aspect", [1, 2])
def test_a_region_is_in_pixels_as_shown(quarter_turns, mirrored, pixel_aspect):
    def configure(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)

    path = write_video("v.mp4", moving(1, (192, 128)), configure=configure)

    def shown(region, size):
        with Video(path) as video:
            [[found]] = video.pictures_of([region], 25, lambda _: picture.Framing(size, size))
        return found.pixels.astype(int)

    with Video(path) as video:
        whole = shown(None, video.shown_size())
    assert np.abs(shown(Region("a", (12, 40, 64, 32)), (64, 32)) - whole[40:72, 12:76]).mean() < 2


def test_only_what_is_new_is_decoded_and_all_of_it_at_once(extracted):
    cages("v.mov")
    first = streams_of(actdet.extract("v.mov", crop=CAGES))
    renamed = streams_of(actdet.extract("v.mov", crop=["bed=64,0,96,64", CAGES[0]]))
    assert extracted == ["v.mov"]
    np.testing.assert_equal(renamed["v@bed"], first["v@right"])
    [stored] = actdet.detect().videos.values()
    assert [region.name for region in stored.regions] == ["bed", "left"]
    moved = streams_of(actdet.extract("v.mov", crop="left=8,0,64,64"))
    assert not np.array_equal(moved["v@left"]["rgb"], first["v@left"]["rgb"])
    assert actdet.extract("v.mov") == {"v": Path("features/v.npz")}


def test_regions_resume_each_from_its_own_step():
    cages("v.mov", 480, moves=((0, 999), (400, 999)))
    with interrupted_at(8):
        actdet.extract("v.mov", crop=CAGES)
    resumed, whole = (actdet.extract("v.mov", to, crop=CAGES) for to in ("features", "whole"))
    np.testing.assert_equal(streams_of(resumed), streams_of(whole))


def test_a_timeline_has_the_regions_as_subjects_of_one_video(cli):
    cages("v.mov")
    crops = [word for cage in CAGES for word in ("--crop", cage)]
    status, output, _ = cli("detect", "v.mov", *crops, "--threshold", 0)
    assert (status, "left: " in output, "right: " in output) == (0, True, True)
    [(name, found)] = actdet.read("preds.json").videos.items()
    assert (name, {s.subject for s in found.segments}) == ("v", {"left", "right"})
    assert found.regions == [Region("left", (0, 0, 64, 64)), Region("right", (64, 0, 96, 64))]
    alone = actdet.detect("v.mov", crop="64,0,96,64", threshold=0).videos["v"]
    assert of_subject(found, "right").segments == alone.segments
    assert of_subject(found, "right").steps.scores.keys() == alone.steps.scores.keys()
    stored = actdet.detect(["features/v@left.npz", "features/v@right.npz"], threshold=0)
    assert stored.videos["v"].segments == found.segments


def test_one_detector_learns_from_all_regions_and_codes_each(brief, caplog):
    rows = ["video,label,start_s,end_s,subject"]
    for seed in range(3):
        cages(f"in/{seed}.mov", 128, seed, moves=((16, 48), (64, 112)))
        rows += [f"{seed}.mov,walk,0.64,1.92,left", f"{seed}.mov,walk,2.56,4.48,right"]
    Path("l.csv").write_text("\n".join([*rows[:-1], "2.mov,walk,0,1,visitor"]))
    settings = {"mirror": False}
    crop = [*CAGES, "spare=0,0,32,32"]
    training = actdet.train("in", "l.csv", crop=crop, model="pdan", folds=2, settings=settings)
    assert training.cross_validation.per_class["walk"].segments == 5
    assert "of that name: visitor" in caplog.text and "as its subject: spare" in caplog.text
    held_out = actdet.read(training.held_out_predictions).videos
    assert [len(video.regions) for video in held_out.values()] == [2, 2, 2]
    scores = actdet.evaluate(training.held_out_predictions, "l.csv")
    assert scores.frame_map == pytest.approx(training.cross_validation.frame_map, abs=0.01)
    assert scores.per_class["walk"].kappa is not None
    found = actdet.detect("in/0.mov", model=training.path, crop="other=32,0,64,64", threshold=0)
    assert {segment.subject for _, segment in found.rows()} == {"other"}
    liked = actdet.detect("in", like="l.csv", crop=CAGES, threshold=0).videos["1"]
    assert {(s.label, s.subject) for s in liked.segments} == {("walk", "left"), ("walk", "right")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("extract v.mov --crop 0,0,64", "write [NAME=]X,Y,W,H"),
        ("extract v.mov --crop 0,0,64,8", "16 pixels or more"),
        ("extract v.mov --crop a=0,0,64,64 --crop A=8,0,64,64", "another region has this name"),
        ("detect v.mov --crop a=0,0,64,64 --crop b=99,0,64,64", "is 160×64, so the region b"),
        ("detect features --crop a=0,0,64,64", "not of the region a"),
        ("detect v.mov --crop 0,0,64,64 --crop 8,0,64,64 --like v.mov@0-1", "in which region"),
        ("train v.mov --labels l.csv --crop 0,0,64,64 --crop 8,0,64,64", "have no subject"),
        ("clips s.csv --crop Left=0,0,64,64", "after a subject: left"),
    ],
)
def test_a_wrong_region_is_named_once(cli, arguments, cause):
    cages("v.mov", 16)
    actdet.extract("v.mov")
    Path("l.csv").write_text("video,label,start_s,end_s\nv,walk,0,0.5\n")
    Path("s.csv").write_text("video,label,start_s,end_s,subject\nv.mov,walk,0,0.5,left\n")
    status, _, messages = cli(*arguments.split())
    assert (status > 0, " ".join(messages.split()).count(cause)) == (True, 1)


def test_pytorch_takes_clips_of_several_shapes_in_one_batch():
    rng = np.random.default_rng(0)
    clips = [rng.integers(0, 256, (16, 32, 32 * n, 3), np.uint8) for n in (2, 1, 2, 1, 1)]
    runtime = I3D().in_pytorch("cpu")
    expected = list(runtime.run(clips))
    runtime.batch_size = 4
    for found, row in zip(runtime.run(clips), expected, strict=True):
        np.testing.assert_allclose(found, row, atol=1e-3)


def test_clips_and_thumbnails_show_the_region_of_their_segment():
    halves = cages("v.mov", 25)
    rows = "video,label,start_s,end_s,subject\nv.mov,walk,0,0.5,left\nv.mov,walk,0,0.5,right\n"
    Path("l.csv").write_text(rows)
    for path, frames in zip(actdet.clips("l.csv", crop=CAGES), halves, strict=True):
        with av.open(path) as clip:
            first = next(clip.decode(video=0)).to_ndarray(format="rgb24")
        # The clip is compressed, so this asks which of the shifted pictures it is nearest to.
        shifted = [np.roll(frames[0], shift, axis=1) for shift in (-2, 0, 2)]
        assert np.argmin([np.abs(first.astype(int) - x).mean() for x in shifted]) == 1
    [video] = actdet.read("l.csv").in_regions(parse_regions(CAGES)).videos.values()
    jpegs, chosen = thumbnails("v", video, Path("v.mov"))
    sizes = [cv2.imdecode(np.frombuffer(jpegs[index], np.uint8), 1).shape[:2] for index in chosen]
    assert sizes == [(64, 64), (64, 96)]
