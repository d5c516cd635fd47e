"""Nothing is lost: to -o, a closed pipe, a bad input, a damaged file, a cache or a lock."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import ROOT, labelled_features, noise_video, write_features, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.api.gathering import gather_into
from actdet.detectors import file as detector_file
from actdet.features import file
from actdet.support import files
from actdet.timeline import MadeBy
from actdet.training import trainer


def timeline(*names, end=2):
    videos = {name: VideoTimeline([Segment("walk", 1, end, 0.5)], 9) for name in names}
    return Timeline(videos, MadeBy(threshold=0.4))


def names_in(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.fixture
def no_cache(monkeypatch, tmp_path_factory):
    """Even root cannot write below a file."""
    (blocked := tmp_path_factory.mktemp("blocked") / "file").touch()
    monkeypatch.setenv("ACTDET_CACHE", str(blocked / "cache"))


@pytest.mark.parametrize("ending", [".csv", ".vtt", ".xlsx", ".eaf", ".labelstudio.json"])
def test_only_actdets_own_unedited_output_is_replaced(ending, caplog):
    caplog.set_level("INFO", "actdet")
    path = Path(f"out{ending}")
    for end in (2, 3):
        actdet.write(timeline("v", end=end), path, label_rate=25)
    assert names_in() == [path.name]
    path.write_bytes(corrected := path.read_bytes() + b"\n")
    actdet.write(timeline("v"), path, label_rate=25)
    assert Path(f"out.1{ending}").read_bytes() == corrected
    assert f"Kept the earlier {path} as out.1{ending}" in caplog.text


def test_every_command_keeps_a_file_that_is_not_its_own(brief):
    labels = write_labels("l.csv", labelled_features("f"))
    for name, run in {
        "s.csv": lambda: actdet.summarise(labels, "s.csv"),
        "r.html": lambda: actdet.report(labels, "r.html"),
        "c.tsv": lambda: actdet.convert(labels, "c.tsv"),
        "d.safetensors": lambda: actdet.train("f", labels, model="pdan", output="d.safetensors"),
        "p.csv": lambda: actdet.detect("f", model="d.safetensors", output="p.csv"),
    }.items():
        Path(name).write_text("mine")
        run()
        assert Path(name.replace(".", ".1.")).read_text() == "mine"


def test_a_folder_of_files_holds_one_run():
    actdet.write(timeline("a", "b", "c"), "out.eaf")
    Path("out/b.eaf").write_text("corrected")
    Path("out/notes.txt").write_text("mine")
    actdet.write(timeline("a", "b"), "out.eaf")
    assert (names_in("out"), names_in("out.1")) == (
        ["a.eaf", "b.eaf", "notes.txt"],
        ["b.eaf", "c.eaf"],
    )
    assert Path("out.1/b.eaf").read_text() == "corrected"
    actdet.write(timeline("d", "e"), "out.eaf", is_shard=True)
    assert len(names_in("out")) == 5


def test_two_shards_of_one_video_each_keep_both_results():
    for seed, name in enumerate("ab"):
        noise_video(f"in/{name}.mp4", seed=seed)
    for shard in ("0/2", "1/2", "1/2"):
        actdet.detect("in", shard=shard, output=["out/t.vtt", "out/t.csv"])
    assert (names_in("out"), names_in("out/t")) == (["t", "t.1.csv", "t.csv"], ["a.vtt", "b.vtt"])
    assert [list(actdet.read(f"out/{name}").videos) for name in ("t.1.csv", "t.csv")] == [
        ["a"],
        ["b"],
    ]


@pytest.mark.parametrize("ending", [".mp4", ".eaf"])
def test_a_file_per_video_that_would_replace_an_input_is_refused_at_once(cli, extracted, ending):
    for seed, name in enumerate("ab"):
        noise_video(f"falls/{name}.mp4", seed=seed)
    actdet.write(timeline("a"), "falls/a.eaf")
    labels = ["--labels", "falls/a.eaf", "-o", "x.png"] * (ending == ".eaf")
    status, _, messages = cli("detect", "falls/", "-o", f"falls{ending}", *labels)
    assert (status, f"a{ending}: is an input" in messages, extracted) == (2, True, [])


def test_gathering_keeps_a_result_that_was_corrected():
    path = Path("preds.json")
    gather_into(path, timeline("a", end=5))
    for name in "bb":
        gather_into(path, timeline(name))
    assert names_in() == ["preds.json"]
    gather_into(path, timeline("a"))
    assert actdet.read("preds.1.json").videos["a"].segments[0].end == 5


def test_a_closed_pipe_loses_no_file():
    [features] = actdet.extract(noise_video("v.mp4", 40)).values()
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-um", "actdet", "detect", features, "-o", "-", "-o", "all.json"]
    subprocess.run(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert list(actdet.read("all.json").videos) == ["v"]


def test_a_message_that_cannot_be_written_loses_no_file():
    [features] = actdet.extract(noise_video("v.mp4")).values()
    with Path(os.devnull).open("rb") as unwritable:
        command = [sys.executable, "-m", "actdet", "detect", features, "-o", "all.json"]
        subprocess.run(command, stderr=unwritable)
    assert list(actdet.read("all.json").videos) == ["v"]


@pytest.mark.skipif(sys.platform == "win32", reason="no file can have this name")
def test_an_output_that_is_refused_loses_no_other():
    noise_video("a\x07.mp4")
    with pytest.raises(actdet.ActdetError, match="cannot hold"):
        actdet.detect("a\x07.mp4", output=["t.eaf", "t.vtt"])
    assert Path("t.vtt").exists()


@pytest.mark.parametrize("model", ["pdan", "tb-ssad", "trained"])
def test_one_bad_feature_file_ends_no_batch(model):
    model = ROOT / "tests/stored/pyramid-2.safetensors" if model == "trained" else model
    if recipe := isinstance(model, Path) and detector_file.load(model).recipe:
        rows = np.random.default_rng(0).random((30, 16))
    else:
        features = file.load(*actdet.extract(noise_video("v.mp4", 64), "made").values())
        recipe, rows = features.header.recipe, features.rgb
    write_features("f/good.npz", rows, recipe)
    write_features("f/vast.npz", 3e38 * (rows > rows.mean()), recipe)
    arrays = dict(np.load(write_features("f/null.npz", rows, recipe)))
    meta = json.loads(str(arrays["meta"]))
    meta["source"]["duration"] = None
    np.savez("f/null.npz", **arrays | {"meta": json.dumps(meta)})
    with pytest.raises(actdet.IncompleteError) as raised:
        actdet.detect("f", model=model, output="p.json")
    assert [Path(x[:10]).as_posix() for x in raised.value.problems] == ["f/null.npz", "f/vast.npz"]
    assert list(actdet.read("p.json").videos) == ["good"]


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_detector_is_refused(has_checksum):
    path = Path(shutil.copy(files.shipped("tb-ssad.safetensors"), "d.safetensors"))
    if has_checksum:
        detector_file.save(path, detector_file.load(path))
    content = path.read_bytes()
    lost = 4 if has_checksum else len(content) // 2
    path.write_bytes(content[:-lost] + bytes(lost))
    with pytest.raises(actdet.ActdetError, match="is damaged"):
        detector_file.load(path)


@pytest.mark.parametrize(
    "line",
    [
        "train v.mp4 --labels l.csv -o l.csv/d.safetensors",
        "detect v.mp4 -o l.csv/p.json",
        "detect v.mp4 -o folder.json",
        "extract v.mp4 -o l.csv/features",
    ],
)
def test_an_unwritable_output_is_found_before_the_work(cli, extracted, line):
    write_labels("l.csv", [(noise_video("v.mp4"), "a", 0, 0.2)])
    Path("folder.json").mkdir()
    status, _, messages = cli(*line.split())
    assert (status, "cannot be written" in messages, extracted) == (1, True, [])


def test_a_read_only_cache_loses_nothing(cli, brief, no_cache):
    labels = write_labels("l.csv", labelled_features("f"))
    assert cli("train", "f", "--labels", labels, "--model", "pdan")[0] == 0
    assert cli("detect", "f", "--model", "detector.safetensors")[0] == 0
    assert len(actdet.read("preds.json").videos) == 6


def test_a_damaged_checkpoint_is_not_resumed():
    checkpoint = trainer.Checkpoints(Path("c")).named("n")
    checkpoint.save({"weights": torch.ones(9999)})
    assert checkpoint.load()
    content = Path("c/n.pt").read_bytes()
    Path("c/n.pt").write_bytes(content[:9000] + bytes(99) + content[9099:])
    assert checkpoint.load() is None


def test_locks_need_no_support_from_the_file_system(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    fcntl = pytest.importorskip("fcntl")
    for name in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, name, refuse)
    gather_into(Path("preds.json"), timeline("a"))
    assert names_in() == ["preds.json"]


def test_a_lock_excludes_other_caches_and_ends_with_its_holder(monkeypatch):
    hold = "import pathlib, time; from actdet.support.files import locked\n"
    hold += (
        "with locked(pathlib.Path('p.json')): print(flush=True); time.sleep(1); open('end', 'w')"
    )
    for is_killed in (False, True):
        command, env = [sys.executable, "-c", hold], os.environ | {"ACTDET_CACHE": "other"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as holder:
            holder.stdout.readline()
            if is_killed:
                holder.kill()
                holder.wait()
            started = time.monotonic()
            with files.locked(Path("p.json")):
                assert Path("end").exists() != is_killed
                assert time.monotonic() - started < files.LEASE_S
        Path("end").unlink(missing_ok=True)


@pytest.mark.parametrize("ending", [".json", ".csv", ".otio"])
@pytest.mark.parametrize("folder", ["home/ann/study", "share"])
def test_shared_files_do_not_hold_the_users_name(monkeypatch, ending, folder):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path("home/ann").resolve()))
    found = timeline("v")
    found.videos["v"].path = str(Path("home/ann/videos/v.mp4").resolve())
    [path] = actdet.write(found, Path(folder, f"p{ending}"))
    assert "ann" not in path.read_text()
    assert ("../videos/v.mp4" if folder != "share" else "~/videos/v.mp4") in path.read_text()
    if ending != ".otio":
        assert actdet.read(path).videos["v"].path == found.videos["v"].path
