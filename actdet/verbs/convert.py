from pathlib import Path

from actdet import formats
from actdet.errors import UsageError
from actdet.files import PathLike, refuse_to_replace
from actdet.timeline import Timeline


def convert(source: PathLike, output: PathLike, *, label_rate: float | None = None) -> Timeline:
    """Writes labels or predictions in the format that the extension of `output` names."""
    refuse_to_replace([Path(output)], [Path(source)])
    among_labels = Path(source).resolve() in Path(output).resolve().parents
    if among_labels and Path(output) != formats.STANDARD_OUTPUT:
        raise UsageError(f"{output}: would count as one of the label files. Write it elsewhere.")
    timeline = formats.read(source, label_rate=label_rate)
    formats.write(timeline, output)
    return timeline
