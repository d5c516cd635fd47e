"""What Windows does differently: the quotes of its shells, and its paths on servers."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath
from string import ascii_uppercase


def quoted(word: str) -> str:
    """One word of a command that is printed for the user's shell."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    # Only double quotes serve both cmd.exe and PowerShell, which would run `$(...)` within them.
    word = re.sub(r"[`“”„]|\$(?=[\w({])", r"`\g<0>", word)
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'


def is_on_unknown_server(path: str, folders: Iterable[Path]) -> bool:
    """Whether looking for this `//server/share/...` would contact a server that a file chose.

    The shares of `folders` and of drive letters are the user's own. A path on such a drive, as in
    `Z:/a.mp4`, resolves to one on its share.
    """
    if not path.startswith("//"):
        return False
    places = [*map(os.path.abspath, folders), *(f"{letter}:/" for letter in ascii_uppercase)]
    return PureWindowsPath(path).drive.lower() not in filter(None, map(_share_of, places))


@cache  # a drive that is not connected is slow to say so
def _share_of(place: str) -> str:
    with suppress(OSError):
        return PureWindowsPath(os.path.realpath(place)).drive.lower()
    return ""
