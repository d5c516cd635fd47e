"""Which files of a folder are the numbered images of one video."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from actdet.errors import InputError

TIFF_SUFFIXES = ".tif", ".tiff"
IMAGE_SUFFIXES = ".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp", *TIFF_SUFFIXES
_NUMBERED = re.compile(r"([^.].*?|)([0-9]+)([^0-9]*)")  # by the last number in the name


def series_in(files: Iterable[Path]) -> list[dict[int, Path]]:
    """The sets of images whose names differ only in their number, each in order."""
    found: dict[tuple[str, str], list[tuple[int, Path]]] = defaultdict(list)
    for file in files:
        if file.suffix.lower() in IMAGE_SUFFIXES and (parts := _NUMBERED.fullmatch(file.stem)):
            found[parts[1], parts[3] + file.suffix.lower()].append((int(parts[2]), file))
    return [dict(sorted(series)) for series in found.values() if len(series) > 1]


def numbered_images(folder: Path) -> dict[int, Path]:
    match series_in(folder.iterdir()):
        case [series]:
            return series
        case [first, second, *_]:
            raise InputError(
                f"{folder}: holds several series of images, such as {first[min(first)].name} and "
                f"{second[min(second)].name}. Give each video a folder of its own."
            )
    raise InputError(f"{folder}: holds no numbered images.")


def is_stack(file: Path) -> bool:
    """Whether it is a TIFF file of several pages."""
    from PIL import Image

    if file.suffix.lower() not in TIFF_SUFFIXES:
        return False
    try:
        with Image.open(file, formats=["TIFF"]) as image:
            return getattr(image, "is_animated", False)
    except Exception:  # reading it as a video will say what is wrong
        return True
