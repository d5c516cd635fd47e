"""A video is its content: names only find it, and features serve only while they are right."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from factories import (
    decode,
    grey,
    half_magenta,
    header_of,
    labelled_features,
    noise_video,
    with_crop,
    with_late_picture,
    write_labels,
    write_video,
)

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.features import file
from actdet.sources import locate
from actdet.support.files import fingerprint
from actdet.training import trainer

WALK = [Segment("walk", 0, 0.2, 0.9)]


def found_in(path):
    video = VideoTimeline(WALK, 1, str(Path(path).resolve()), fingerprint(Path(path)))
    return Timeline({Path(path).stem: video})


def as_stored_by_0_3_0(path, rgb=None):
    with np.load(path) as archive:
        arrays = dict(archive)
    meta = json.loads(str(arrays["meta"]))
    source = {key: meta["source"][key] for key in ("fingerprint", "duration", "lost")}
    meta |= {"format_version": 1, "source": source | {"path": header_of(path).source.path}}
    np.savez(path, **arrays | {"meta": json.dumps(meta)} | ({} if rgb is None else {"rgb": rgb}))


def zero(path, start, length):
    with Path(path).open("rb+") as opened:
        opened.seek(start)
        opened.write(bytes(length))


@pytest.fixture
def two_days():
    return noise_video("day1/cam.mp4"), noise_video("day2/cam.mp4", seed=1)


@pytest.mark.parametrize(
    "form", ["day1/cam.mp4", "day1\\cam", "{}/day1/cam.mp4", "D:/s/day1/cam.mp4"]
)
def test_labels_are_refused_for_a_namesake_in_another_folder(cli, two_days, form):
    write_labels("l.csv", [(form.format(Path.cwd()), "walk", 0, 0.2)])
    status, _, messages = cli("train", "day2", "--labels", "l.csv")
    assert (status, "Not the same video" in messages) == (1, True)
    with pytest.raises(actdet.ActdetError, match="share no video"):
        actdet.evaluate(found_in("day2/cam.mp4"), "l.csv")
    assert actdet.evaluate(found_in("day1/cam.mp4"), "l.csv").average_map == 1


@pytest.mark.parametrize("name", ["day1/cam.mp4", "C:\\Users\\ann\\Videos\\cam.mp4"])
def test_labels_serve_a_copy_and_another_machines_path(two_days, caplog, name):
    shutil.copy("day1/cam.mp4", "day2")
    labels = write_labels("l.csv", [(name, "walk", 0, 0.2)])
    assert actdet.evaluate(found_in("day2/cam.mp4"), labels).average_map == 1
    assert "matched without their folders" in caplog.text


def test_labels_that_know_their_videos_content_go_by_that(two_days):
    labels = found_in("day1/cam.mp4")
    with pytest.raises(actdet.ActdetError, match="share no video"):
        actdet.evaluate(found_in("day2/cam.mp4"), labels)
    assert actdet.evaluate(found_in(two_days[0].rename("renamed.mp4")), labels).average_map == 1


def test_clips_come_from_the_video_that_the_labels_name():
    write_video("day1/cam.mp4", [grey(220)] * 10)
    write_video("cam.mp4", [grey(30)] * 10)
    labels = write_labels("l.csv", [("day1/cam.mp4", "walk", 0, 0.2)])
    assert decode(*actdet.clips(labels))[0][0].mean() > 200
    shutil.rmtree("day1")
    with pytest.raises(actdet.IncompleteError, match="not where it was"):
        actdet.clips(labels)


def test_a_project_never_takes_a_namesake_of_the_video_that_it_links_to(two_days):
    video = VideoTimeline([Segment("walk", 0, 0.2)], path=str(two_days[0].resolve()))
    actdet.write(Timeline({"cam": video}), "p.eaf")
    [source] = locate(actdet.read("p.eaf"), "day2").values()
    assert source.path == video.path


def test_detect_says_that_a_video_was_replaced_after_its_extraction(cli):
    cli("extract", noise_video("cam.mp4"))
    assert "has changed" not in cli("detect")[2]
    noise_video("cam.mp4", seed=1)
    assert "cam.mp4: has changed since features/cam.npz was made" in cli("detect")[2]


def test_swapping_a_card_keeps_both_results(cli):
    contents = []
    for seed in (0, 1, 0):
        contents.append(fingerprint(noise_video("card/00001.mp4", seed=seed)))
        cli("detect", "card/00001.mp4")
        videos = actdet.read("preds.json").videos
        assert sorted(video.fingerprint for video in videos.values()) == sorted(set(contents))
        assert videos["00001"].fingerprint == contents[-1]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_change_between_the_fingerprints_samples_is_noticed(extracted, is_old):
    path = write_video("v.y4m", [grey(30, (1280, 720))] * 8, codec="rawvideo")
    [features] = actdet.extract(path).values()
    if is_old:
        as_stored_by_0_3_0(features)
    else:
        path.touch()
    actdet.extract(path)
    assert len(extracted) == 1
    content = fingerprint(path)
    zero(path, 70_000, 50_000)
    os.utime(path, (0, features.stat().st_mtime + 5))
    actdet.extract(path)
    assert (fingerprint(path), len(extracted)) == (content, 2)


def pq(stream):
    stream.codec_context.color_trc = 16


def interlaced(stream):
    stream.codec_context.options = {"x264-params": "tff=1"}


@pytest.mark.parametrize(
    ("make", "was_wrong"),
    [
        (lambda: noise_video("v.mp4"), False),
        (lambda: with_late_picture("v.mp4", 0), False),
        (lambda: with_late_picture("v.mp4", 1), True),
        (lambda: with_crop("v.mov", half_magenta(), 64), True),
        (lambda: noise_video("v.mjpeg", codec="mjpeg"), True),
        (lambda: noise_video("v.mp4", configure=pq), True),
        (lambda: noise_video("v.mp4", configure=interlaced), True),
    ],
)
def test_only_features_that_a_fixed_fault_made_wrong_are_redone(make, was_wrong):
    [path] = actdet.extract(video := make()).values()
    right = file.load(path).rgb
    for command in (lambda: actdet.extract(video), lambda: actdet.detect(only="archery")):
        as_stored_by_0_3_0(path, right + 1)
        command()
        assert np.array_equal(file.load(path).rgb, right) == was_wrong
        if not was_wrong:
            path.unlink()
            actdet.extract(video)


@pytest.mark.parametrize("harm", ["rows", "start", "end", "cut", "duration"])
def test_a_damaged_feature_file_is_made_again(cli, harm):
    [path] = actdet.extract(noise_video("v.mp4", 40)).values()
    right, size = file.load(path).rgb, path.stat().st_size
    if harm == "cut":
        os.truncate(path, size // 2)
    elif harm == "duration":
        arrays = dict(np.load(path))
        np.savez(path, **arrays | {"meta": str(arrays["meta"]).replace(": 1.6,", ": null,")})
    else:
        zero(path, {"rows": 2000, "start": 0, "end": size - 500}[harm], 500)
    status, _, messages = cli("detect")
    if harm not in ("rows", "start"):  # only then does the file still name its video
        assert (status, "actdet extract" in messages) == (1, True)
        assert cli("extract", "v.mp4")[:2] == (0, "features/v.npz\n")
    assert np.array_equal(file.load(path).rgb, right)
    assert cli("detect")[0] == 0


def test_other_folds_never_resume_networks_that_saw_the_scored_videos(brief, monkeypatch, caplog):
    labels = write_labels("l.csv", labelled_features("f"))
    options = {"model": "pdan", "settings": {"members": 1}}
    caplog.set_level("INFO", "actdet")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    for folds, resumes in ((4, False), (2, False), (4, True)):
        caplog.clear()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(trainer.HeldOutPredictions, "threshold", interrupt)
            actdet.train("f", labels, folds=folds, **options)
        assert ("Resuming" in caplog.text) == resumes


def test_two_spellings_of_a_video_add_up_and_never_double():
    found = Timeline({"v": VideoTimeline([Segment("a", at, at + 1, 0.5) for at in (0, 2, 4)])})
    rows = [("v", "a", 0, 1), ("v.mp4", "a", 2, 3), ("v", "a", 4, 5)]
    twice = [(name, *row[1:]) for name in ("v", "v.mp4") for row in rows]
    for given in (rows, twice):
        assert actdet.evaluate(found, write_labels("l.csv", given)).average_map == 1
    with pytest.raises(actdet.ActdetError, match="count its actions twice"):
        actdet.evaluate(found, write_labels("l.csv", [*rows, ("v.mp4", "a", 0.1, 1)]))


def test_converted_labels_belong_to_no_subset():
    Path("labels").mkdir()
    write_labels("labels/a.csv", [("a", "walk", 0, 0.2)])
    actdet.convert(write_labels("b.csv", [("b", "walk", 0, 0.2)]), "labels/b.json")
    found = Timeline({name: VideoTimeline(WALK) for name in "ab"})
    assert actdet.evaluate(found, "labels").videos == 2
    assert actdet.evaluate(found, "labels/b.json", subset="validation").videos == 1


@pytest.mark.parametrize("name", ["p.csv", "p.boris"])
def test_eval_knows_which_video_a_written_file_speaks_of(two_days, name):
    labels = write_labels("l.csv", [("day1/cam.mp4", "walk", 0, 0.2)])
    actdet.write(found_in("day1/cam.mp4"), name)
    assert actdet.evaluate(name, labels).average_map == 1
    actdet.write(found_in("day2/cam.mp4"), name)
    with pytest.raises(actdet.ActdetError, match="share no video"):
        actdet.evaluate(name, labels)


def test_features_find_a_video_that_has_moved_along_with_them():
    [path] = actdet.extract(with_late_picture_in("old/in"), "old/features").values()
    as_stored_by_0_3_0(path, 0 * file.load(path).rgb)
    Path("old").rename("new")
    assert actdet.detect("new/features").videos["v"].path == str(Path("new/in/v.mp4").resolve())
    assert file.load(Path("new/features/v.npz")).rgb.any()


def with_late_picture_in(folder):
    Path(folder).mkdir(parents=True)
    return with_late_picture(f"{folder}/v.mp4", 1)
