"""Features that another tool made, as `.npy` files. They hold no timing, so the user states it."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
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
from actdet.support.text import counted

log = logging.getLogger(__name__)

SLACK_S, SLACK_SHARE = 2.0, 0.1  # how far an array's duration may differ from its labels'
SLACK_RATE = 0.002  # which lets 30 pass for 29.97
CROPS = 1, 5, 10
USUAL_WIDTHS = {512, 768, 1024, 1152, 1280, 1408, 1536, 2048, 2304, 3200, 4096}
JOINED_WIDTH = 2048  # RGB and then flow
JOINED = "joined"  # stands for the stream of a file that lies in no `rgb/` or `flow/`
_PARTS = "rgb", "flow", "fps", "timestamps_ms"  # the files that video_features writes of a video
_PART = re.compile(rf"(?<=.)_({'|'.join(_PARTS)})\.npy$")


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
    """Takes each file's id. `rgb/x.npy` and `flow/x.npy` are two streams of the video `x`.

    So are `x_rgb.npy` and `x_flow.npy`, as video_features writes them.
    """
    by_video: dict[tuple[str, Path], dict[str, Path]] = defaultdict(dict)
    for file, name in files.items():
        path, parts = file.absolute(), PurePosixPath(name)
        if (stream := path.parent.name.lower()) in ("rgb", "flow"):
            by_video[str(parts.parent.parent / parts.name), path.parents[1]][stream] = file
        elif (part := _PART.search(path.name)) and _has_other_part(path, part[1]):
            by_video[name.removesuffix(f"_{part[1]}"), path.parent][part[1]] = file
        else:
            by_video[name, path][JOINED] = file

    def named(key: tuple[str, Path]) -> tuple[Source, Mapping[str, Path]]:
        parts = by_video[key]
        if timing.rate and "fps" in parts:
            _check_rate(parts["fps"], timing.rate)
        path = _first_stream(parts)
        return Source(key[0], str(path.resolve()), fingerprint(path), is_array=True), parts

    with_rows = [key for key, parts in by_video.items() if parts.keys() & {"rgb", "flow", JOINED}]
    return as_feature_files(dict(failures.each(named, with_rows)), timing, failures)


def _first_stream(files: Mapping[str, Path]) -> Path:
    return files.get("rgb") or files.get("flow") or files[JOINED]


def _has_other_part(path: Path, part: str) -> bool:
    """On its own, `x_rgb.npy` is of the video `x_rgb`, as in NTU RGB+D."""
    others = (path.with_name(_PART.sub(f"_{x}.npy", path.name)) for x in _PARTS if x != part)
    return any(other.exists() for other in others)


def _check_rate(path: Path, rate: float) -> None:
    stated = _mapped(path)
    is_number = stated.size == 1 and stated.dtype.kind in "fiu"
    if is_number and not math.isclose(stated.item(), rate, rel_tol=SLACK_RATE):
        raise InputError(
            f"{path}: states {stated.item():g} frames a second, but --rate is {rate:g}. Correct "
            "--rate, or extract all the videos at one rate."
        )


def as_feature_files(
    videos: Mapping[Source, Mapping[str, Path]], timing: ArrayTiming, failures: Failures
) -> list[FeatureFile]:
    """Takes each video's file for each stream, or one under `JOINED`."""

    def shape_of(source: Source) -> tuple[Source, tuple[int, ...]]:
        path = _first_stream(videos[source])
        check_array(array := _mapped(path), path)
        return source, array.shape

    def opened(source: Source) -> FeatureFile:
        # The files are mapped again when needed, because each mapping holds a file open.
        mapped = partial(_streams, videos[source], shapes[source] in turned)
        streams = mapped()
        recipe, steps = timing.recipe("+".join(streams)), len(next(iter(streams.values())))
        duration = round(recipe.sampling.times(steps)[-1, 1].item(), 6)
        header = Header(recipe, source, Decoding(duration))
        return FeatureFile(Path(str(source)), header, list(streams), partial(_load, header, mapped))

    shapes = dict(failures.each(shape_of, videos))
    if cropped := sum(math.prod(shape[1:-1]) > 1 for shape in shapes.values()):
        log.info("Averaged over the crops of %s.", counted(cropped, "array"))
    turned = _transposed(list(shapes.values()))
    return list(failures.each(opened, shapes))


def _transposed(shapes: Sequence[tuple[int, ...]]) -> set[tuple[int, ...]]:
    """The shapes that are width × steps, as MS-TCN's are. Videos differ in steps, not in width."""
    flat = [shape for shape in shapes if len(shape) == 2]
    firsts, seconds = {shape[0] for shape in flat}, {shape[1] for shape in flat}
    if len(seconds) == 1 < len(firsts):
        return set()
    if len(firsts) == 1 < len(seconds) and not seconds <= USUAL_WIDTHS:
        turned = flat
    else:
        turned = [x for x in flat if x[0] in USUAL_WIDTHS and x[1] not in USUAL_WIDTHS]
    if turned:
        log.warning(
            "Read %s such as %d × %d as width × steps. If that is wrong, save each with the shape "
            "steps × 1 × width.",
            *(counted(len(turned), "array"), *turned[0]),
        )
    elif len(firsts) == 1 == len(seconds) and (firsts <= USUAL_WIDTHS or seconds - USUAL_WIDTHS):
        log.info("Read %s of %d × %d as steps × width.", counted(len(flat), "array"), *flat[0])
    return set(turned)


def check_duration(header: Header, stated: float | None) -> None:
    """Refuses an array whose duration is far from the one that its labels state."""
    duration = header.decoding.duration
    is_far = stated and abs(duration - stated) > SLACK_S + SLACK_SHARE * stated
    if header.recipe.is_external and is_far:
        raise InputError(
            f"{header.source}: lasts {duration:.1f} s at this --rate and --stride, but its "
            f"labels say {stated:.1f} s. Check both."
        )


def _load(header: Header, mapped: Callable[[], dict[str, Floats]], needed: Set[str]) -> Features:
    by_crop = mapped()
    streams = {
        name: np.ascontiguousarray(np.mean(crops, axis=1, dtype=np.float32))
        for name, crops in by_crop.items()
        if name in needed
    }
    check_values(str(header.source), streams.values())
    steps = len(next(iter(by_crop.values())))
    return Features(header, streams, header.recipe.sampling.times(steps))


def _streams(files: Mapping[str, Path], is_turned: bool) -> dict[str, Floats]:
    """Each stream as steps × crops × width."""
    if JOINED in files:
        joined = _by_crop(files[JOINED], is_turned)
        parts = np.split(joined, 2 if joined.shape[-1] == JOINED_WIDTH else 1, axis=-1)
        return dict(zip(("rgb", "flow"), parts, strict=False))
    streams = {name: _by_crop(files[name], is_turned) for name in ("rgb", "flow") if name in files}
    lengths = [len(rows) for rows in streams.values()]
    # Flow has one frame fewer, and so sometimes one row fewer.
    if max(lengths) - min(lengths) > 1:
        raise InputError(f"{files['flow']}: has {lengths[1]} rows, but its RGB has {lengths[0]}.")
    return {name: rows[: min(lengths)] for name, rows in streams.items()}


def mapped_rows(path: Path) -> Floats:
    """A single file as steps × width, of its first crop."""
    return _by_crop(path, bool(_transposed([_mapped(path).shape])))[:, 0]


def _by_crop(path: Path, is_turned: bool) -> Floats:
    check_array(array := _mapped(path), path)
    rows = array.T if is_turned else array
    return rows.reshape(len(rows), -1, rows.shape[-1])


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, EOFError, OverflowError) as error:
        raise InputError(f"{path}: is damaged, or is not a NumPy array of numbers.") from error


def check_array(array: NDArray[Any], name: PathLike) -> None:
    """Between the steps and the width, there may be only crops, or axes of length 1."""
    if array.ndim < 2 or not array.size or math.prod(array.shape[1:-1]) not in CROPS:
        shape = " × ".join(map(str, array.shape)) or "()"
        raise InputError(
            f"{name}: has the shape {shape}, and not steps × width, or steps × 10 crops × width."
        )
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name}: holds {array.dtype}, and not numbers.")
    if array.nbytes > MAX_BYTES:
        raise InputError(f"{name}: is over the limit of 16 GiB.")
