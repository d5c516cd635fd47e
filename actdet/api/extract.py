from dataclasses import replace
from pathlib import Path

from actdet.api.keywords import takes
from actdet.api.options import ExtractOptions
from actdet.errors import Failures, UsageError
from actdet.features.holdings import Request
from actdet.features.recipe import recipe_for
from actdet.inputs import Shard
from actdet.parallel.batch import Batch
from actdet.runtimes import Hardware
from actdet.sources import in_shard, videos_at, with_distinct_ids
from actdet.tracking.following import Following


@takes(ExtractOptions)
def extract(options: ExtractOptions) -> dict[str, Path]:
    """Writes a feature file per video into the folder `output`, and returns their paths by id.

    With `crop` or `actors`, there is a file for each region, under the key `ID@REGION`.
    Features that the folder already holds are reused. If some videos fail or are damaged, the
    others are finished, and `IncompleteError` is raised with their paths as its `result`.
    """
    recipe = recipe_for(
        options.backbone, options.streams, options.flow, options.view, options.stride, options.fast
    )
    folder = Path(options.output)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder}: is a file. -o takes the folder for the feature files.")
    hardware = Hardware(options.device, options.precision, options.jobs, options.ray)
    shard = Shard.parse(options.shard)

    failures = Failures()
    videos, problems = videos_at(options.videos, options.read_as)
    failures.report(*problems)
    regions, paths = options.regions, {}
    videos = in_shard(with_distinct_ids(replace(x, regions=regions) for x in videos), shard)
    given = Following.of(options.actors, options.tracks).in_views(
        dict.fromkeys(videos, ()), failures
    )
    with Batch(given, Request((recipe,)), hardware, failures, folder) as batch:
        for stored in failures.each(batch.stored, given):
            for view in stored.source.views:
                [made] = stored.holdings[view, recipe].files
                paths[made.header.source.id + (f"@{view}" if view else "")] = made.path
    return failures.finish(paths)
