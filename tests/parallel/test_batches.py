"""Many videos: lists, shards, parallel work, and runs that are cut off."""

import io
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from factories import ROOT, interrupted_at, moving, noise_video, write_video

import actdet
from actdet.features import file
from actdet.parallel.progress import BatchProgress
from actdet.runtimes.openvino import OpenVinoRuntime
from actdet.sources import Source

ACTDET = [sys.executable, "-m", "actdet"]


def videos(*names):
    return [noise_video(name, 8 + 9 * (seed % 3), seed) for seed, name in enumerate(names)]


def contents(folder):
    return {
        path.relative_to(folder): (
            features.header,
            [rows.tobytes() for rows in features.streams.values()],
        )
        for path in Path(folder).rglob("*.npz")
        for features in [file.load(path)]
    }


@pytest.fixture
def inferred(monkeypatch):
    """Counts the clips that go through the network."""
    clips, infer = [], OpenVinoRuntime._infer
    monkeypatch.setattr(
        OpenVinoRuntime, "_infer", staticmethod(lambda *a: clips.append(1) or infer(*a))
    )
    return clips


def test_a_pattern_matches_but_a_name_is_never_one():
    videos("in/day1/a.mp4", "in/day2/a.mp4", "in/day2/b.mkv", "in/*.mp4", "in/c1.mp4")
    assert list(actdet.extract("in/**/a.*")) == ["day1/a", "day2/a"]
    assert list(actdet.extract("in/*.mp4")) == ["*"]
    with pytest.raises(actdet.IncompleteError, match=r"no such file.*\n.*pattern matches no"):
        actdet.extract(["in/c[1].mp4", "in/*.avi"])


@pytest.mark.parametrize("separator", [b"\n", b"\r\n", b"\0"])
def test_a_list_on_standard_input(cli, monkeypatch, separator):
    names = [os.fsencode(path) for path in videos("a b.mp4", "歩く.mp4")]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(separator.join([*names, b""]))))
    assert cli("extract", "-")[:2] == (0, "features/a b.npz\nfeatures/歩く.npz\n")
    assert cli("detect", "-")[0] == 2  # and not all of features/


def test_a_batch_ends_with_a_summary(cli, monkeypatch):
    monkeypatch.setattr("actdet.parallel.progress.LINES_APART_S", 0)
    actdet.extract(videos("in/a.mp4", "in/b.mp4")[1])
    Path("in/c.mp4").write_text("no video")
    os.mkfifo("in/d.mp4")
    status, _, messages = cli("extract", "in")
    assert status == 1
    assert "in/d.mp4: is not a regular file" in messages
    assert all(part in messages for part in ("1 of 3 videos", "× real time, about 0:0"))
    assert "3 videos: 1 extracted, 1 failed, 1 reused. 0:00.3 of video in" in messages


def test_progress_is_a_share_of_the_footage_and_not_of_the_videos(monkeypatch):
    shares = []

    @contextmanager
    def bar(*_):
        yield lambda share, state: shares.append(share)

    monkeypatch.setattr("actdet.support.progress.bar", bar)
    monkeypatch.setattr("actdet.parallel.progress.log.isEnabledFor", lambda level: False)
    short, long = (Source.at(noise_video(f"{n}.mp4", n), str(n)) for n in (25, 225))
    with BatchProgress([short, long]) as progress:
        progress._read_headers(threading.Event())
        progress.advance(short, 1)
        progress.advance(long, 4.5)
    assert shares == pytest.approx([0.1, 0.55])


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_a_list_once_in_any_order(first):
    paths = videos(*(f"in/{name}.mp4" for name in "abcde"))
    parts = [list(actdet.extract(paths, shard=f"{first + i}/3")) for i in range(3)]
    assert sorted(itertools.chain(*parts)) == list("abcde")
    assert list(actdet.extract(paths[::-1], shard=f"{first}/3")) == parts[0]
    assert list(actdet.detect(shard=f"{first}/3").videos) == parts[0]
    with pytest.raises(actdet.UsageError, match="I/N"):
        actdet.extract(paths, shard="4/3")


def test_videos_at_once_give_the_files_of_a_serial_run():
    videos("in/cam.mp4", "in/cam.mov", "in/cam.mkv", "in/b.mp4")
    write_video("in/a.mp4", moving(40, (64, 96)))
    results = [actdet.extract("in", f"{jobs}", streams="rgb+flow", jobs=jobs) for jobs in (1, 4)]
    assert list(results[0]) == list(results[1])
    assert contents("1") == contents("4")


def test_fast_is_a_recipe_of_its_own():
    features = file.load(*actdet.extract(noise_video("v.mp4", 64), fast=True).values())
    assert features.times.tolist() == [[0, 1.28], [1.28, 2.56]]
    assert actdet.detect("v.mp4", fast=True).made_by.recipe["rate"] == 12.5
    assert [path.name for path in Path("features").iterdir()] == ["v.r12.5.npz"]


@pytest.mark.parametrize(
    ("options", "in_a_child"), [({}, False), ({}, True), ({"stride": 12, "streams": "flow"}, False)]
)
def test_a_long_video_resumes_near_where_it_stopped(monkeypatch, inferred, options, in_a_child):
    path = write_video("v.mp4", moving(420))
    monkeypatch.setattr("actdet.backbones.i3d.I3D.side", 64)
    monkeypatch.setattr("actdet.features.extraction._needs_a_child", lambda *_: in_a_child)
    actdet.extract(path, "whole", **options)
    steps = len(inferred)
    with interrupted_at(steps - 4):
        actdet.extract(path, **options)
    assert not contents("features")
    time.sleep(0.3)  # for the clips that were under way
    inferred.clear()
    actdet.extract(path, **options)
    assert (len(inferred), contents("features")) == (5, contents("whole"))
    assert len(list(Path("features").iterdir())) == 1


def test_moving_to_another_disk_costs_no_extraction(inferred):
    videos("old/in/a.mp4", "old/in/day/b.mp4")
    actdet.extract("old/in", "old/features")
    shutil.copytree("old", "new", copy_function=shutil.copy)
    shutil.rmtree("old")
    inferred.clear()
    assert list(actdet.extract("new/in", "new/features")) == ["a", "day/b"]
    assert not inferred


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_only_whole_files(how, jobs):
    noise_video("in/a.mp4")
    for name in "bc":
        noise_video(f"in/{name}.mp4", 3000, seed=ord(name), codec="mjpeg")
    command = [*ACTDET, "extract", "in", f"--jobs={jobs}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("in/a.mp4"))
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode in (130, -signal.SIGKILL)
    assert list(contents("features")) == [Path("a.npz")]


def test_processes_share_a_folder_and_a_new_cache(monkeypatch):
    monkeypatch.setenv("ACTDET_CACHE", "cache")
    paths = videos("1/cam.mp4", "2/cam.mp4")
    runs = [subprocess.Popen([*ACTDET, "detect", path]) for path in paths]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(contents("features")) == len(actdet.read("preds.json").videos) == 2


def test_another_machine_may_take_a_name_at_the_last_moment(monkeypatch):
    first, second = videos("1/cam.mp4", "2/cam.mp4")
    [theirs] = actdet.extract(second, "elsewhere").values()
    save = file.save

    def overtaken(path, *rest, **options):
        if theirs.exists():
            path.parent.mkdir(exist_ok=True)
            theirs.rename(path)
        save(path, *rest, **options)

    monkeypatch.setattr(file, "save", overtaken)
    actdet.extract(first)
    assert len({header.source.path for header, _ in contents("features").values()}) == 2


def test_the_shell_loop(monkeypatch):
    videos("my videos/b.mp4")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    subprocess.run(["sh", ROOT / "examples/loop.sh", "my videos/b.mp4"], check=True)
    assert Path("my videos/b.vtt").read_text().startswith("WEBVTT")


def test_a_ctrl_c_that_does_not_wake_the_main_thread_still_stops_a_batch(monkeypatch):
    finished = []

    def ensure(store, job, device):
        if job.source.id == "0":
            time.sleep(0.3)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        if not store.extractor._cancelled.wait(20):
            finished.append(job.source.id)

    monkeypatch.setattr("actdet.features.store.FeatureStore.ensure", ensure)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        actdet.extract(videos("0.mp4", "1.mp4"), jobs=2)
    signal.signal(signal.SIGINT, before)
    assert finished == []
