from pathlib import Path

from actdet.detectors import file
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.pdan import read_pdan
from actdet.errors import InputError
from actdet.features.npy import ArrayTiming, untimed_recipe
from actdet.formats import fields
from actdet.support.files import PathLike, refuse_to_replace
from actdet.training.held_out import WITHOUT_EVIDENCE


def import_weights(
    state_dict: PathLike,
    output: PathLike | None = None,
    *,
    rate: float | None = None,
    stride: int | None = None,
    window: int | None = None,
    flow: PathLike | None = None,
    classes: PathLike | None = None,
) -> Path:
    """Writes a state dict of the authors' PDAN as a detector for bare `.npy` features.

    `rate`, `stride` and `window` are those of its features. Without them, `detect` asks for them.
    `flow` is the state dict of a second stream, and `classes` a text file with a name per line.
    """
    sources = {name: Path(path) for name, path in (("rgb", state_dict), ("flow", flow)) if path}
    path = file.checked_path(output)
    refuse_to_replace([path], sources.values())
    timing, streams = ArrayTiming(rate, stride, window), "+".join(sources)
    recipe = untimed_recipe(streams) if timing == ArrayTiming() else timing.recipe(streams)
    networks = {stream: [read_pdan(source)] for stream, source in sources.items()}
    settings = networks["rgb"][0].settings
    if any(network.settings != settings for [network] in networks.values()):
        raise InputError(f"{flow}: has other sizes than {state_dict}.")
    labels = [fields.numbered_class(index) for index in range(settings.classes)]
    if classes:
        labels = list(fields.class_names(Path(classes)).values())
        if len(labels) != settings.classes:
            raise InputError(
                f"{classes}: names {len(labels)} classes, but the network has {settings.classes}."
            )
    detector = file.DetectorFile(Ensemble(networks), WITHOUT_EVIDENCE, labels, recipe)
    file.save(path, detector, keep_earlier=output is None)
    return path
