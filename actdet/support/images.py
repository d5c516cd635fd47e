"""Which files of a folder are the numbered images of one video."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from actdet.errors import InputError

TIFF_SUFFIXES = ".tif", ".tiff"
IMAGE_SUFFIXES = ".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp", *TIFF_SUFFIXES
FEWEST_IMAGES = 8  # fewer are figures or snapshots
_NUMBERED = re.compile(r"([^.].*?|)([0-9]+)([^0-9]*)")  # by the last number in the name


def series_in(files: Iterable[Path]) -> list[dict[int, Path]]:
    """The sets of images whose names differ only in their number, each in order."""
    found: dict[tuple[str, str], list[tuple[int, Path]]] = defaultdict(list)
    for file in files:
        if file.suffix.lower() in IMAGE_SUFFIXES and (parts := _NUMBERED.fullmatch(file.stem)):
            found[parts[1], parts[3] + file.suffix.lower()].append((int(parts[2]), file))
    return [dict(sorted(series)) for series in found.values() if len(series) >= FEWEST_IMAGES]


def numbered_images(folder: Path) -> dict[int, Path]:
    match series_in(folder.iterdir()):
        case [series]:
            return series
        case [first, second, *_]:
            raise InputError(
                f"{folder}: holds several series of images, whose names differ in more than their "
                f"last number, as {first[min(first)].name} and {second[min(second)].name} do. Give "
                "each video a folder of its own."
            )
    raise InputError(f"{folder}: holds no numbered images.")


def by_frame(numbered: dict[int, Path]) -> list[Path]:
    """The image of each frame. If the numbers count frames, an image fills the gap after it."""
    numbers = list(numbered)
    step = math.gcd(*(number - numbers[0] for number in numbers))
    lengths = [(after - number) // step for number, after in itertools.pairwise(numbers)]
    is_time_of_day = numbers[-1] >= 100 and all(number % 100 < 60 for number in numbers)
    if is_time_of_day or sum(lengths) > 2 * len(lengths):
        return list(numbered.values())
    shown = zip(numbered.values(), [*lengths, 1], strict=True)
    return [file for file, length in shown for _ in range(length)]


def is_stack(file: Path) -> bool:
    """Whether it is a TIFF file of several pages."""
    if file.suffix.lower() not in TIFF_SUFFIXES:
        return False
    from PIL import Image

    try:
        with Image.open(file, formats=["TIFF"]) as image:
            return getattr(image, "is_animated", False)
    except Exception:  # reading it as a video will say what is wrong
        return True
