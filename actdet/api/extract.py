from pathlib import Path

from actdet.errors import Failures, UsageError
from actdet.features.extraction import recipe_for
from actdet.inputs import VIDEO_SUFFIXES, Paths, Shard, expand
from actdet.parallel.pool import WorkerPool
from actdet.runtimes import Hardware
from actdet.support.files import PathLike


def extract(
    videos: Paths,
    output: PathLike = "features",
    *,
    backbone: str = "i3d",
    streams: str = "rgb",
    flow: str | None = None,
    view: str = "whole",
    stride: int = 16,
    fast: bool = False,
    fps: float | None = None,
    precision: str = "auto",
    device: str = "auto",
    jobs: int | None = None,
    shard: str | None = None,
    ray: str | None = None,
) -> dict[str, Path]:
    """Writes a feature file per video into the folder `output`, and returns their paths by id.

    Features that the folder already holds are reused. If some videos fail or are damaged, the
    others are finished, and `IncompleteError` is raised with their paths as its `result`.
    """
    recipe = recipe_for(backbone, streams, flow, view, stride, fast)
    if Path(output).exists() and not Path(output).is_dir():
        raise UsageError(f"{output}: is a file. -o takes the folder for the feature files.")
    hardware, part = Hardware(device, precision, jobs, ray), Shard.parse(shard)

    failures = Failures()
    inputs, problems = expand(videos, VIDEO_SUFFIXES, fps)
    failures.report(*problems)
    if part:
        inputs = part.of(inputs, lambda video: (video.id, str(video.path.resolve())))
    paths = {}
    with WorkerPool(inputs, Path(output), recipe, hardware) as pool:
        for result in failures.each(pool.ensure, inputs):
            result.source.report(failures)
            paths[result.id] = result.path
    return failures.finish(paths)
