import logging
from collections.abc import Sequence
from pathlib import Path

from actdet import formats
from actdet.api.evaluate import evaluate
from actdet.errors import ActdetError, UsageError
from actdet.formats.read_options import POINT_WIDTH_S, ReadOptions
from actdet.inputs import Paths, check_fps
from actdet.labels import locate, read_labels, with_truth
from actdet.reports import page
from actdet.support.files import PathLike, locked, refuse_to_replace
from actdet.support.outputs import check_writable, write_output
from actdet.support.text import counted, listed
from actdet.timeline import Timeline

log = logging.getLogger(__name__)

DEFAULT_FILE = Path("report.html")


def report(
    predictions: Timeline | PathLike,
    output: PathLike | None = None,
    *,
    labels: Timeline | PathLike | None = None,
    videos: Paths = (),
    fps: float | None = None,
    subset: str | None = None,
    label_rate: float | None = None,
    point_width: float = POINT_WIDTH_S,
    tiers: Sequence[str] = (),
) -> Path:
    """Writes one HTML file that works offline, and returns its path.

    `videos` says where to look for videos that have moved. Without `output`, the file is
    `report.html`, and another page of that name is kept under a number.
    """
    path, read_options = Path(output or DEFAULT_FILE), ReadOptions(label_rate, point_width, tiers)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: a report's name must end in .html.")
    inputs = formats.files_of(predictions)
    refuse_to_replace([path], inputs + formats.files_of(labels))
    check_writable(path)
    check_fps(fps)
    timeline = formats.as_timeline(predictions, read_options if labels is None else None).at_fps(
        fps
    )
    if not timeline.videos:
        raise ActdetError("The timeline holds no video, so there is nothing to show.")
    scores = None
    if labels is not None:
        truth = read_labels(labels, subset, read_options)
        timeline = with_truth(timeline, truth)
        try:
            scores = evaluate(timeline, truth, diagnose=True)
        except ActdetError as error:
            log.warning("The labels are drawn, but not scored. %s", error)
    found = locate(timeline, videos, [file.parent for file in inputs[:1]])
    if missing := timeline.videos.keys() - found.keys():
        log.warning(
            "%s not found, and so without pictures: %s. Say where with --videos.",
            *(counted(len(missing), "video"), listed(missing, 3)),
        )
    text = page.render(timeline, found, scores, path.resolve().parent)
    with locked(path):
        is_other = output is None and path.exists() and not page.shows_the_same(path, timeline)
        write_output(path, text, keep="always" if is_other else "foreign")
    return path
