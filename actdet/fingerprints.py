"""Knows a source by its content, wherever it lies and whatever it is called."""

import hashlib
from pathlib import Path

from actdet.errors import InputError
from actdet.files import unreadable

BLOCK, SAMPLES = 1 << 16, 64


def fingerprint(path: Path) -> str:
    """Identifies a file by its size and content: all of it up to 4 MB, else 64 samples."""
    try:
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for index in range(SAMPLES):
                file.seek(max(index * BLOCK, (size - BLOCK) * index // (SAMPLES - 1)))
                digest.update(file.read(BLOCK))
    except OSError as error:
        raise unreadable(path, error) from error
    return digest.hexdigest()[:32]


def checksum(path: Path) -> str:
    """The SHA-256 of all of the file."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from error


def fingerprint_if_readable(path: Path) -> str | None:
    try:
        return fingerprint(path) if path.is_file() else None
    except (InputError, OSError, ValueError):  # the latter for names that no file could have
        return None
