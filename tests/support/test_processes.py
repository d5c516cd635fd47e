"""Generators in child processes."""

import itertools
import mmap
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from factories import noise_video

import actdet
from actdet.support import shared_arrays
from actdet.support.processes import Child, ChildDiedError, Children


def own_id(child):
    [found] = child.run(partial(itertools.starmap, os.getpid, [()]))
    return found


def is_running(pid):
    if sys.platform == "win32":
        import _winapi

        with suppress(OSError):
            handle = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
            return _winapi.GetExitCodeProcess(handle) == _winapi.STILL_ACTIVE
        return False
    status = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return status.strip()[:1] not in (b"", b"Z")


def test_items_and_errors_come_back_and_the_process_is_used_again():
    children = Children("itertools")
    with children.borrowed() as child:
        first, items = own_id(child), child.run(partial(map, int, ["1", "x"]))
        assert next(items) == 1
        with pytest.raises(ValueError, match="invalid literal"):
            next(items)
        assert list(child.run(partial(map, print, ["noise"]))) == [None]
    with children.borrowed() as child:
        assert own_id(child) == first != os.getpid()
        children.close()
    assert not is_running(first)


def test_a_child_that_is_stopped_early_or_dies_is_replaced():
    child = Child("itertools")
    first, endless = own_id(child), child.run(itertools.count)
    assert next(endless) == 0
    endless.close()
    assert not is_running(first)
    with pytest.raises(ChildDiedError, match="7"):
        list(child.run(partial(map, os._exit, [7])))
    assert list(child.run(partial(range, 3))) == [0, 1, 2]


@pytest.mark.parametrize("noise", ["print('hi', flush=True)", "print('x' * 99_999, end='')"])
def test_a_child_starts_whatever_is_printed_or_on_the_path(monkeypatch, tmp_path, noise):
    Path("sitecustomize.py").write_text(noise)
    monkeypatch.syspath_prepend(tmp_path)
    assert list(Child("os").run(partial(range, 2))) == [0, 1]


def test_a_path_object_on_the_import_path_does_no_harm(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, Path("mine")])
    assert list(Child("os").run(partial(range, 2))) == [0, 1]


def test_a_child_that_dies_gives_its_last_message_about_that_work():
    child, says = Child("os"), "import os; os.write(2, b'first\\nno memory\\n');"
    with pytest.raises(ChildDiedError, match=r"^7 \(no memory\)$"):
        list(child.run(partial(map, exec, [says + "os._exit(7)"])))
    list(child.run(partial(map, exec, [says])))
    with pytest.raises(ChildDiedError, match=r"^7$"):
        list(child.run(partial(map, os._exit, [7])))


def test_a_child_that_cannot_start_blames_no_video(cli, monkeypatch, tmp_path):
    Path("threadpoolctl.py").write_text("raise ImportError('a DLL is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("actdet.features.extraction._needs_a_child", lambda *_: True)
    status, _, messages = cli("extract", noise_video("a.mp4"))
    assert (status, "damaged" in messages) == (1, False)
    assert "status 1 (ImportError: a DLL is missing)" in messages


def test_ctrl_c_does_not_reach_a_child_on_windows(monkeypatch):
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess, "Popen", start := MagicMock())
    Child("os").end()
    assert start.call_args.kwargs["creationflags"] == 0x200


SCRIPT = """
import itertools, os, functools
from actdet.support.processes import Child
print("started")
idle, busy = children = Child("os"), Child("os")
for child in children:
    print(*child.run(functools.partial(itertools.starmap, os.getpid, [()])), flush=True)
next(endless := busy.run(itertools.count))
os._exit(0)
"""


def test_children_neither_run_the_users_files_nor_outlive_their_parent():
    Path("elsewhere").mkdir()
    Path("elsewhere/script.py").write_text(SCRIPT)
    Path("pickle.py").write_text("raise SystemExit")
    started, *pids = subprocess.check_output([sys.executable, "elsewhere/script.py"]).split()
    assert (started, len(pids)) == (b"started", 2)
    deadline = time.monotonic() + 20
    while any(is_running(int(pid)) for pid in pids):
        assert time.monotonic() < deadline


def test_a_video_whose_reader_dies_fails_alone(monkeypatch):
    run = Child.run

    def dying(child, reading):
        return run(child, partial(map, os._exit, [9]) if reading.path.stem == "a" else reading)

    monkeypatch.setattr(Child, "run", dying)
    monkeypatch.setattr("actdet.features.extraction._needs_a_child", lambda *_: True)
    with pytest.raises(actdet.IncompleteError, match=r"a\.mp4: the process .* status 9") as raised:
        actdet.extract([noise_video("a.mp4"), noise_video("b.mp4", seed=1)])
    assert list(raised.value.result) == ["b"]


def test_large_arrays_stay_whole_however_many_are_kept():
    count, size = 3 * shared_arrays.SLOTS, shared_arrays.SMALLEST_BYTES // 8
    arrays = Child("numpy").run(partial(map, partial(np.full, (size, 1)), range(count)))
    kept = [array[5:, 0] for number, array in enumerate(arrays) if number % 2]
    assert [(x.min(), x.max()) for x in kept] == [(n, n) for n in range(1, count, 2)]
    if sys.platform == "linux":  # the dropped ones have given their slots back
        is_shared = [isinstance(getattr(x.base.base, "obj", None), mmap.mmap) for x in kept]
        assert sum(is_shared) > 0.9 * shared_arrays.SLOTS
