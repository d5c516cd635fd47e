from collections.abc import Sequence
from pathlib import Path

from actdet import formats
from actdet.errors import UsageError
from actdet.formats import thumos
from actdet.formats.read_options import POINT_WIDTH_S, ReadOptions
from actdet.labels import with_truth
from actdet.support.files import PathLike, refuse_to_replace, replacing_folder, write_file
from actdet.timeline import Timeline

_COUNT_FRAMES = (".labelstudio.json",)


def convert(
    source: PathLike,
    output: PathLike,
    *,
    labels: Timeline | PathLike | None = None,
    label_rate: float | None = None,
    point_width: float = POINT_WIDTH_S,
    tiers: Sequence[str] = (),
) -> Timeline:
    """Writes labels or predictions in the format that the extension of `output` names.

    Without an extension, it is a folder of THUMOS14's files. A figure also shows any `labels`.
    """
    target, read_options = Path(output), ReadOptions(label_rate, point_width, tiers)
    inputs = formats.files_of(source) + formats.files_of(labels)
    refuse_to_replace([target], [Path(source), *inputs])
    is_file = target != formats.STANDARD_OUTPUT
    if is_file and Path(source).resolve() in target.resolve().parents:
        raise UsageError(f"{output}: would count as one of the label files. Write it elsewhere.")
    if labels is not None:
        formats.need_a_figure([target])
        timeline = with_truth(
            formats.as_timeline(source), formats.as_timeline(labels, read_options)
        )
    else:
        for_output = target.name.lower().endswith(_COUNT_FRAMES)
        timeline = formats.as_timeline(
            source, ReadOptions(label_rate, point_width, tiers, for_output)
        )
    if is_file and not target.suffix and not timeline.is_scored:
        with replacing_folder(target) as scratch:
            for name, text in thumos.class_files(timeline).items():
                write_file(scratch / name, text)
    else:
        formats.write(timeline, target, label_rate=label_rate, inputs=inputs)
    return timeline
