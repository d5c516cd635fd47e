import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from actdet.api.arrays import open_inputs
from actdet.api.keywords import takes
from actdet.api.options import ExtractArraysOptions, ExtractOptions
from actdet.errors import Failures, UsageError
from actdet.features.file import Features
from actdet.features.given import Given
from actdet.features.holdings import Request
from actdet.features.npy import ArrayTiming
from actdet.features.recipe import Recipe, recipe_for
from actdet.inputs import NPY_SUFFIX, Shard
from actdet.parallel.batch import Batch
from actdet.runtimes import Hardware
from actdet.sources import in_shard, videos_at, with_distinct_ids
from actdet.support.arrays import Floats
from actdet.support.outputs import check_writable, write_output
from actdet.tracking.following import Following


@takes(ExtractOptions)
def extract(options: ExtractOptions) -> dict[str, Path]:
    """Writes a feature file per video into the folder `output`, and returns their paths by id.

    With `crop` or `actors`, there is a file for each region, under the key `ID@REGION`.
    Features that the folder already holds are reused. If some videos fail or are damaged, the
    others are finished, and `IncompleteError` is raised with their paths as its `result`.
    If `output` ends in `.npy`, it gets one video's main streams side by side.
    """
    recipe, output, failures = _recipe(options), Path(options.output), Failures()
    is_array = output.suffix.lower() == NPY_SUFFIX and not output.is_dir()
    if is_array:
        check_writable(output)
    hardware = Hardware(options.device, options.precision, options.jobs, options.ray)
    shard = Shard.parse(options.shard)

    videos, problems = videos_at(options.videos, options.read_as)
    failures.report(*problems)
    regions, paths = options.regions, {}
    videos = in_shard(with_distinct_ids(replace(x, regions=regions) for x in videos), shard)
    given = Following.of(options.actors, options.tracks).in_views(
        dict.fromkeys(videos, ()), failures
    )
    if is_array:
        for features in _of_one_video(given, Request((recipe,)), hardware, failures):
            content = io.BytesIO()
            np.save(content, features.joined)
            write_output(output, content.getvalue())
            paths[features.header.source.id] = output
        return failures.finish(paths)
    with Batch(given, Request((recipe,)), hardware, failures, output) as batch:
        for stored in failures.each(batch.stored, given):
            for view in stored.source.views:
                [made] = stored.holdings[view, recipe].files
                paths[made.header.source.id + (f"@{view}" if view else "")] = made.path
    return failures.finish(paths)


@takes(ExtractArraysOptions)
def extract_arrays(options: ExtractArraysOptions) -> dict[str, Floats]:
    """Returns one video's streams by name, and its steps' `times`. It leaves no file behind."""
    recipe, failures, arrays = _recipe(options), Failures(), {}
    request = Request((recipe,), [*recipe.by_stream, *recipe.actor_reads.values()])
    hardware = Hardware(options.device, options.precision)
    with open_inputs(options.video, failures, ArrayTiming(), options) as given:
        for features in _of_one_video(given, request, hardware, failures):
            arrays = features.arrays | {"times": features.times}
    return failures.finish(arrays)


def _recipe(options: ExtractOptions | ExtractArraysOptions) -> Recipe:
    return recipe_for(
        options.backbone, options.streams, options.flow, options.view, options.stride, options.fast
    )


def _of_one_video(
    given: Given, request: Request, hardware: Hardware, failures: Failures
) -> Iterator[Features]:
    """Its features, unless it fails. They are kept in a temporary folder."""
    views = [(source, view) for source in given for view in source.views]
    if len(views) > 1 or hardware.ray:
        raise UsageError(
            "An array takes one video, with one region or actor at most, and no cluster. For more, "
            "extract into a folder."
        )
    with (
        TemporaryDirectory(prefix="actdet-") as folder,
        Batch(given, request, hardware, failures, Path(folder)) as batch,
    ):
        yield from failures.each(lambda view: batch.features(*view), views)
