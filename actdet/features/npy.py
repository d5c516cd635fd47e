"""Features that another tool made, as `.npy` files. They hold no timing, so the user states it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actdet.errors import Failures, InputError, UsageError
from actdet.features.file import MAX_BYTES, Decoding, FeatureFile, Features, Header, check_values
from actdet.features.recipe import OUTSIDE, Recipe, Sampling
from actdet.sources import Source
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
        window = self.window or Sampling.window
        return untimed_recipe(streams).sampled(rate=self.rate, window=window, stride=self.stride)

    def refuse_if_unused(self, given: Mapping[Source, Sequence[FeatureFile]]) -> None:
        recipes = (file.header.recipe for files in given.values() for file in files)
        if given and self != ArrayTiming() and not any(x.is_external for x in recipes):
            raise UsageError(
                "--rate, --stride and --window describe bare .npy features, and none were given. "
                "For another stride, run `actdet extract --stride` first."
            )

    def or_that_of(self, recipe: Recipe | None) -> "ArrayTiming":
        """Fills in the timing from a detector's recipe, if it was trained on `.npy` features."""
        if recipe is None or not recipe.is_external or not (trained := recipe.sampling).rate:
            return self
        rate, stride = self.rate or trained.rate, self.stride or trained.stride
        return ArrayTiming(rate, stride, self.window or trained.window)


def untimed_recipe(streams: str) -> Recipe:
    """The recipe of imported weights whose timing is unknown. The zeros match any timing."""
    described = {"backbone": OUTSIDE, "streams": streams, "view": "unknown"}
    return Recipe.from_json(described).sampled(rate=0, window=0, stride=0)


def arrays_in(
    files: Mapping[Path, str], timing: ArrayTiming, failures: Failures
) -> list[FeatureFile]:
    """Takes each file's id. `rgb/x.npy` and `flow/x.npy` are two streams of the video `x`."""
    by_video: dict[tuple[str, Path], dict[str, Path]] = defaultdict(dict)
    for file, name in files.items():
        path, parts = file.absolute(), PurePosixPath(name)
        if (stream := path.parent.name.lower()) in ("rgb", "flow"):
            by_video[str(parts.parent.parent / parts.name), path.parents[1]][stream] = file
        else:
            by_video[name, path][JOINED] = file

    def opened(key: tuple[str, Path]) -> FeatureFile:
        path = by_video[key].get("rgb") or next(iter(by_video[key].values()))
        source = Source(key[0], str(path.resolve()), fingerprint(path), is_array=True)
        return as_feature_file(source, by_video[key], timing)

    return list(failures.each(opened, by_video))


def as_feature_file(source: Source, files: Mapping[str, Path], timing: ArrayTiming) -> FeatureFile:
    """`files` holds each stream's, or one under `JOINED`."""
    streams = _streams(files)
    recipe, steps = timing.recipe("+".join(streams)), len(next(iter(streams.values())))
    header = Header(recipe, source, Decoding(round(recipe.sampling.times(steps)[-1, 1].item(), 6)))
    # The files are mapped again when needed, because each mapping holds a file open.
    return FeatureFile(Path(str(source)), header, list(streams), partial(_load, header, files))


def check_duration(header: Header, stated: float | None) -> None:
    """Refuses an array whose duration is far from the one that its labels state."""
    duration = header.decoding.duration
    is_far = stated and abs(duration - stated) > SLACK_S + SLACK_SHARE * stated
    if header.recipe.is_external and is_far:
        raise InputError(
            f"{header.source}: lasts {duration:.1f} s at this --rate and --stride, but its "
            f"labels say {stated:.1f} s. Check both."
        )


def _load(header: Header, files: Mapping[str, Path], needed: Set[str]) -> Features:
    mapped = _streams(files)
    streams = {
        k: np.array(rows, np.float32, order="C") for k, rows in mapped.items() if k in needed
    }
    check_values(str(header.source), streams.values())
    return Features(header, streams, header.recipe.sampling.times(len(next(iter(mapped.values())))))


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
