from pathlib import Path

from actdet.batch import Batch
from actdet.errors import UsageError
from actdet.features import file
from actdet.features.extraction import Extractor, recipe_for
from actdet.features.runtimes import Hardware
from actdet.features.store import FeatureStore
from actdet.files import PathLike
from actdet.inputs import VIDEO_SUFFIXES, Paths, expand


def extract(
    videos: Paths,
    output: PathLike = "features",
    *,
    backbone: str = "i3d",
    streams: str = "rgb",
    flow: str | None = None,
    view: str = "whole",
    stride: int = 16,
    precision: str = "auto",
    device: str = "auto",
) -> dict[str, Path]:
    """Writes a feature file per video into the folder `output`, and returns their paths by id.

    Features that the folder already holds are reused. If some videos fail or are damaged, the
    others are finished, and `IncompleteError` is raised with their paths as its `result`.
    """
    recipe = recipe_for(backbone, streams, flow, view, stride)
    if Path(output).exists() and not Path(output).is_dir():
        raise UsageError(f"{output}: is a file. -o takes the folder for the feature files.")
    store = FeatureStore(Path(output), Extractor(recipe, Hardware(device, precision)))

    batch = Batch()
    inputs, problems = expand(videos, VIDEO_SUFFIXES)
    batch.report(*problems)
    paths = {}
    for stored in batch.each(store.ensure, inputs):
        batch.report_damage(file.load_header(stored.path).source)
        paths[stored.id] = stored.path
    return batch.finish(paths)
