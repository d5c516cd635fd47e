"""What Windows does differently. On other systems, its behaviour is imitated."""

import os
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
from factories import noise_video, write_labels

from actdet.errors import ActdetError
from actdet.formats import media
from actdet.sources import Source, file_of
from actdet.support import windows
from actdet.support.outputs import check_writable


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (r"C:\lab\détecteur-2.safetensors", r"C:\lab\détecteur-2.safetensors"),
        (r"my videos\a.mp4", r'"my videos\a.mp4"'),
        ("R&D;(1)=x,y", '"R&D;(1)=x,y"'),
        ("the rat's", '"the rat\'s"'),
        ('say "hi" & exit', '"say ""hi"" & exit"'),
        ("D:\\my videos\\", r'"D:\my videos\\"'),
        ("$(exit) `a”", '"`$(exit) ``a`”"'),
        (r"\\nas\d$\a.mp4", r'"\\nas\d$\a.mp4"'),
        ("", '""'),
    ],
)
def test_a_printed_word_has_the_quotes_of_windows(monkeypatch, word, expected):
    monkeypatch.setattr(sys, "platform", "win32")
    assert windows.quoted(word) == expected


def test_a_read_only_folder_is_tried_once(monkeypatch):
    """`os.access` calls any folder writable on Windows, so `tempfile` would go on trying."""
    tried = []

    def refuse(path, *_, **__):
        assert not tried
        tried.append(path)
        raise PermissionError(13, "Access is denied")

    class Nt:
        name, open = "nt", staticmethod(refuse)

        def __getattr__(self, name):
            return getattr(os, name)

    monkeypatch.setattr("tempfile._os", Nt())
    monkeypatch.setattr("tempfile._O_TMPFILE_WORKS", False, raising=False)
    with monkeypatch.context() as patch, pytest.raises(ActdetError, match="Access is denied"):
        patch.setattr(os, "open", refuse)
        check_writable(Path("out.csv"))


@pytest.fixture
def held_open(monkeypatch):
    """`out.csv` is open in another program, so that Windows can neither rename nor replace it."""

    def refusing(move):
        def moved(*paths):
            if any(Path(path).name == "out.csv" for path in paths):
                raise PermissionError(13, "The file is being used by another process")
            move(*paths)

        return moved

    for name in ("rename", "replace") if sys.platform != "win32" else ():
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    with write_labels("out.csv", [("v", "a", 0, 1)]).open():
        yield


def test_a_file_that_is_open_elsewhere_is_found_before_the_work(cli, extracted, held_open):
    status, _, messages = cli("detect", noise_video("v.mp4"), "-o", "out.csv")
    assert (status, "is open in another program" in messages, extracted) == (1, True, [])
    assert sorted(os.listdir()) == ["out.csv", "v.mp4"]  # noqa: PTH208


@pytest.fixture
def looked_for(monkeypatch):
    """`Z:` is a drive for //nas/lab, and the folder `typed` is on //pc/d. No server is asked."""
    looked_for = []

    def resolved(path):
        if PureWindowsPath(path).name == "typed":
            return r"\\pc\d\typed"
        return path.replace("Z:", "//NAS/lab").replace("/", "\\")

    with monkeypatch.context() as patch:
        patch.setattr(windows, "_share_of", windows._share_of.__wrapped__)
        paths = SimpleNamespace(
            abspath=str, realpath=resolved, isfile=lambda p: not looked_for.append(p)
        )
        for module in (windows, media):
            patch.setattr(module, "os", SimpleNamespace(path=paths))
        yield looked_for


@pytest.mark.parametrize(
    ("file", "is_found"),
    [
        (r"\\nas\lab\day 1\a.mp4", True),
        ("//pc/d/a.mp4", True),
        ("//nas/other/a.mp4", False),
        (r"\\stranger\lab\a.mp4", False),
        ("///stranger/lab/a.mp4", False),
    ],
)
def test_only_the_users_own_shares_are_looked_at(looked_for, file, is_found):
    assert (bool(media.local_path(file, Path("typed"))), len(looked_for)) == (is_found, is_found)


def test_a_recorded_video_is_found_on_a_mapped_drive(looked_for, monkeypatch):
    monkeypatch.setattr(Source, "has_content_of", lambda *_: True)
    assert file_of(Source("a", r"\\nas\lab\a.mp4"), [Path()]) == Path("//nas/lab/a.mp4")
    assert file_of(Source("a", r"\\stranger\lab\a.mp4"), [Path()]) is None
