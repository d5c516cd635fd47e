from pathlib import Path

from actdet.batch import Batch
from actdet.errors import UsageError
from actdet.features.crew import Crew
from actdet.features.extraction import recipe_for
from actdet.features.runtimes import Hardware
from actdet.files import PathLike
from actdet.inputs import VIDEO_SUFFIXES, Paths, Shard, expand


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

    batch = Batch()
    inputs, problems = expand(videos, VIDEO_SUFFIXES, fps)
    batch.report(*problems)
    if part:
        inputs = part.of(inputs, lambda video: (video.id, str(video.path.resolve())))
    paths = {}
    with Crew(inputs, Path(output), recipe, hardware) as crew:
        for kept in batch.each(crew.ensure, inputs):
            batch.report_on(kept.source)
            paths[kept.id] = kept.path
    return batch.finish(paths)
