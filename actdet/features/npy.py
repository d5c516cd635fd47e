"""Features that another tool made, as `.npy` files. They hold no timing, so the user states it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actdet.errors import Failures, InputError, UsageError
from actdet.features.file import (
    MAX_BYTES,
    Features,
    Header,
    StoredFeatures,
    VideoSource,
    check_values,
)
from actdet.features.recipe import OUTSIDE, Recipe
from actdet.inputs import NPY_SUFFIX, InputFile
from actdet.support.arrays import Floats
from actdet.support.files import PathLike, fingerprint, unreadable

SLACK_S, SLACK_SHARE = 2.0, 0.1  # how far an array's duration may differ from its labels'
JOINED_WIDTH = 2048  # RGB and then flow
JOINED = "joined"  # stands for the stream of a file that lies in no `rgb/` or `flow/`


@dataclass(frozen=True)
class ArrayTiming:
    """Row i was made from `window` frames that start at frame i × `stride`."""

    rate: float | None = None
    stride: int | None = None
    window: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < 1e6:
                raise UsageError(f"--{name} {value}: give a number above 0.")

    def recipe(self, streams: str) -> Recipe:
        if self.rate is None or self.stride is None:
            raise UsageError(
                "A .npy file does not hold the times of its rows. State the frame rate and the "
                "frames from one row to the next, such as --rate 25 --stride 16."
            )
        window = self.window or Recipe.window
        return replace(untimed_recipe(streams), rate=self.rate, window=window, stride=self.stride)

    def refuse_if_unused(self, recipes: Sequence[Recipe]) -> None:
        """`recipes` are those of the feature files that were given."""
        if self != ArrayTiming() and not any(recipe.is_external for recipe in recipes):
            raise UsageError(
                "--rate, --stride and --window describe bare .npy features, and none were given. "
                "For another stride, run `actdet extract --stride` first."
            )

    def or_that_of(self, recipe: Recipe | None) -> "ArrayTiming":
        """Fills in the timing from a detector's recipe, if it was trained on `.npy` features."""
        if recipe is None or not recipe.is_external or not recipe.rate:
            return self
        rate, stride = self.rate or recipe.rate, self.stride or recipe.stride
        return ArrayTiming(rate, stride, self.window or recipe.window)


def untimed_recipe(streams: str) -> Recipe:
    """The recipe of imported weights whose timing is unknown. The zeros match any timing."""
    return Recipe("", OUTSIDE, streams, None, "unknown", rate=0, window=0, stride=0)


def take_arrays(
    files: Sequence[InputFile], timing: ArrayTiming, failures: Failures
) -> tuple[list[tuple[str, StoredFeatures]], list[InputFile]]:
    """The `.npy` features among `files` with their videos' ids, and the other files.

    `rgb/x.npy` and `flow/x.npy` are two streams of the video `x`.
    """
    by_video: dict[tuple[str, Path], dict[str, Path]] = defaultdict(dict)
    others = []
    for item in files:
        path, name = item.path.absolute(), PurePosixPath(item.id)
        if path.suffix.lower() != NPY_SUFFIX:
            others.append(item)
        elif item.fps:
            raise UsageError("--fps: is a video's rate. For that of .npy features, use --rate.")
        elif (stream := path.parent.name.lower()) in ("rgb", "flow"):
            by_video[str(name.parent.parent / name.name), path.parents[1]][stream] = item.path
        else:
            by_video[item.id, path][JOINED] = item.path

    def stored(key: tuple[str, Path]) -> tuple[str, StoredFeatures]:
        own = by_video[key]
        path = own.get("rgb") or next(iter(own.values()))
        header = _header(_streams(own), str(path.resolve()), fingerprint(path), timing)
        # The files are mapped again when needed, because each mapping holds a file open.
        return key[0], StoredFeatures(path, header, lambda _: _features(header, _streams(own)))

    return list(failures.each(stored, by_video)), others


def check_duration(header: Header, stated: float | None) -> None:
    """Refuses an array whose duration is far from the one that its labels state."""
    duration = header.source.duration
    is_far = stated and abs(duration - stated) > SLACK_S + SLACK_SHARE * stated
    if header.recipe.is_external and is_far:
        raise InputError(
            f"{header.source.path}: lasts {duration:.1f} s at this --rate and --stride, but its "
            f"labels say {stated:.1f} s. Check both."
        )


def from_rows(rows: Floats, name: str, content: str, timing: ArrayTiming) -> StoredFeatures:
    """An array in memory, which messages call `name`. `content` is its fingerprint."""
    header = _header(_split(rows), name, content, timing)
    return StoredFeatures(Path(name), header, lambda _: _features(header, _split(rows)))


def _features(header: Header, mapped: dict[str, Floats]) -> Features:
    streams = {name: np.array(rows, np.float32, order="C") for name, rows in mapped.items()}
    check_values(header.source.path, streams.values())
    return Features(header, streams, header.recipe.times(len(next(iter(streams.values())))))


def _header(streams: dict[str, Floats], path: str, content: str, timing: ArrayTiming) -> Header:
    recipe = timing.recipe("+".join(streams))
    steps = len(next(iter(streams.values())))
    duration = round(((steps - 1) * recipe.stride + recipe.window) / recipe.rate, 6)
    return Header(recipe, VideoSource(path, content, duration, []), "unknown", "unknown")


def _split(rows: Floats) -> dict[str, Floats]:
    if rows.shape[1] != JOINED_WIDTH:
        return {"rgb": rows}
    return dict(zip(("rgb", "flow"), np.hsplit(rows, 2), strict=True))


def _streams(files: Mapping[str, Path]) -> dict[str, Floats]:
    if JOINED in files:
        return _split(mapped_rows(files[JOINED]))
    streams = {name: mapped_rows(files[name]) for name in ("rgb", "flow") if name in files}
    lengths = [len(rows) for rows in streams.values()]
    # Flow has one frame fewer, and so sometimes one row fewer.
    if max(lengths) - min(lengths) > 1:
        raise InputError(f"{files['flow']}: has {lengths[1]} rows, but its RGB has {lengths[0]}.")
    return {name: rows[: min(lengths)] for name, rows in streams.items()}


def mapped_rows(path: Path) -> Floats:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{path}: is damaged, or is not a NumPy array of numbers.") from error
    return checked_rows(array, path)


def checked_rows(array: NDArray[Any], name: PathLike) -> Floats:
    """The array as steps × width, without any axes of length 1 between the two."""
    if array.ndim < 2 or not array.size or array.size != array.shape[0] * array.shape[-1]:
        shape = " × ".join(map(str, array.shape)) or "()"
        raise InputError(f"{name}: has the shape {shape}, and not steps × width.")
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name}: holds {array.dtype}, and not numbers.")
    if array.nbytes > MAX_BYTES:
        raise InputError(f"{name}: is over the limit of 16 GiB.")
    return array.reshape(len(array), -1)
