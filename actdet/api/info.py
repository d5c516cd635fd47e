"""The function behind `actdet info`. Each kind of file imports only what it needs."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actdet import formats
from actdet.api.keywords import takes
from actdet.api.options import InfoOptions
from actdet.errors import InputError, UsageError
from actdet.inputs import (
    ADDRESS,
    FEATURE_SUFFIXES,
    NPY_SUFFIX,
    VIDEO_SUFFIXES,
    note_other_streams,
    without_secrets,
)
from actdet.support.files import refuse_to_replace
from actdet.support.images import series_in
from actdet.support.outputs import check_writable, write_output
from actdet.timeline import ReadAs, Region
from actdet.zones import Zone, parse_zones

if TYPE_CHECKING:
    from actdet.features.recipe import Recipe

Facts = dict[str, Any]


@takes(InfoOptions)
def info(options: InfoOptions) -> Facts:
    """Says what a detector, feature file, timeline or video holds, as a dict of JSON values.

    The key `kind` is `detector`, `features`, `array`, `predictions`, `labels` or `video`.
    For a video, `output` gets a frame with a pixel grid, the regions of `crop` and the zones.
    """
    path = Path(options.path)
    if not path.exists():
        cause = "there is no such file"
        if ADDRESS.match(str(path)):
            cause = "is an address. For its picture, use `actdet watch ADDRESS -o frame.png`"
        raise InputError(f"{without_secrets(str(path))}: {cause}.")
    output, regions = None if options.output is None else Path(options.output), options.regions
    zones = parse_zones(options.zone)
    facts, drawn = _facts(path, options), "--crop" if regions else "--zone" if zones else None
    if (output or drawn) and facts["kind"] != "video":
        option = "-o" if output else drawn
        raise UsageError(f"{option}: is for drawing a frame of a video, and {path} is no video.")
    if output:
        _write_frame(path, output, regions, zones, options.read_as)
    elif drawn:
        raise UsageError(f"{drawn}: is drawn on a frame. Add -o frame.png.")
    return facts


def _facts(path: Path, options: InfoOptions) -> Facts:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return _detector(path)
    if suffix in FEATURE_SUFFIXES:
        return _array(path) if suffix == NPY_SUFFIX else _features(path)
    is_images = path.is_dir() and series_in(path.iterdir())
    if (path.is_dir() and not is_images) or formats.has_timeline_name(path):
        return _timeline(path, options)
    try:
        return _video(path, options.read_as)
    except InputError as error:
        if suffix in VIDEO_SUFFIXES or not os.access(path, os.R_OK):
            raise
        raise InputError(f"{path}: is not a detector, feature file, timeline or video.") from error


def _write_frame(
    video: Path, output: Path, regions: Sequence[Region], zones: list[Zone], read_as: ReadAs
) -> None:
    from actdet.reports import frame_grid

    if output.suffix.lower() != ".png":
        raise UsageError(f"{output}: the name of a frame must end in .png.")
    refuse_to_replace([output], [video])
    check_writable(output)
    frame = frame_grid.middle_frame(video, read_as)
    write_output(output, frame_grid.draw(video, frame, regions, zones))


def _detector(path: Path) -> Facts:
    from actdet.detectors import file

    stored = file.load(path)
    return {
        "kind": "detector",
        "architecture": stored.ensemble.architecture,
        "labels": stored.labels,
        "threshold": stored.threshold,
        "exclusive_labels": stored.states,
        "step_s": _step_s(stored.recipe, stored.rows_per_step or 1),
        "training_videos": len(stored.trained_on),
        "calibrated_intervals": stored.calibration is not None,
        **({"actors": stored.actors, "knows_who": stored.knows_who} if stored.actors else {}),
        "networks": stored.ensemble.describe()["members"],
        "recipe": stored.recipe and _recipe(stored.recipe),
    }


def _features(path: Path) -> Facts:
    from actdet.features import file

    features = file.load(path)
    header, decoding = features.header, features.header.decoding
    return {
        "kind": "features",
        "video": header.source.path,
        "duration_s": decoding.duration,
        "unreadable_s": [list(span) for span in decoding.lost],
        "steps": len(features.times),
        "skipped_steps": None if features.skipped is None else int(features.skipped.sum()),
        "streams": {name: list(rows.shape) for name, rows in features.streams.items()},
        "recipe": _recipe(header.recipe),
        "device": header.device,
        "precision": header.precision,
    }


def _array(path: Path) -> Facts:
    from actdet.features import npy

    steps, width = npy.mapped_rows(path).shape
    return {"kind": "array", "steps": steps, "width": width}


def _timeline(path: Path, options: InfoOptions) -> Facts:
    timeline = formats.read(path, options.read_options)
    videos, segments = timeline.videos.values(), [segment for _, segment in timeline.rows()]
    return {
        "kind": "predictions" if timeline.is_scored else "labels",
        "videos": len(videos),
        "segments": len(segments),
        "labels": dict(sorted(Counter(segment.label for segment in segments).items())),
        "subjects": sorted({segment.subject for segment in segments if segment.subject}),
        "subsets": dict(Counter(video.subset for video in videos if video.subset)),
        "made_by": {
            k: v for k, v in timeline.made_by.as_json().items() if k not in ("labels", "recipe")
        },
    }


def _video(path: Path, read_as: ReadAs) -> Facts:
    from actdet.video import Video

    with Video(path, read_as) as video:
        width, height = video.shown_size()
        video.note_assumed_rate()
        note_other_streams(path, video.other_streams)
        return {
            "kind": "video",
            "stated_duration_s": video.claimed_duration and round(video.claimed_duration, 3),
            "fps": round(video.frame_rate, 3),
            "width": width,
            "height": height,
            "sound": video.has_sound,
        }


def _recipe(recipe: "Recipe") -> Facts:
    return {key: value for key, value in recipe.as_json().items() if key != "weights"}


def _step_s(recipe: "Recipe | None", rows_per_step: int) -> float | None:
    is_timed = recipe and recipe.sampling.rate
    return round(recipe.sampling.step_s / rows_per_step, 6) if recipe and is_timed else None
