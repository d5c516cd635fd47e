"""The detector file: a network's weights, and in its metadata all else that `detect` needs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from actdet.detectors import ARCHITECTURES
from actdet.detectors.network import Network
from actdet.errors import InputError
from actdet.features.recipe import Recipe
from actdet.files import replacing, unreadable

FORMAT_VERSION = 1


@dataclass(frozen=True)
class DetectorFile:
    """A ready detector has neither labels nor a recipe: its evidence brings both."""

    network: Network
    threshold: float
    labels: list[str] = field(default_factory=list)
    recipe: Recipe | None = None
    trained_on: list[str] = field(default_factory=list)  # fingerprints of videos

    @property
    def architecture(self) -> str:
        return next(name for name, kind in ARCHITECTURES.items() if type(self.network) is kind)

    def to_bytes(self) -> bytes:
        description = {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "settings": self.network.settings,
            "labels": self.labels,
            "threshold": self.threshold,
            "recipe": self.recipe and asdict(self.recipe),
            "trained_on": self.trained_on,
        }
        tensors = {name: t.cpu().contiguous() for name, t in self.network.state_dict().items()}
        # One key, because safetensors writes several in random order, and equal runs should give
        # equal files.
        return safetensors.torch.save(tensors, {"actdet": json.dumps(description)})


def save(path: Path, detector: DetectorFile) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(detector.to_bytes())


def load(path: Path) -> DetectorFile:
    try:
        with safetensors.safe_open(path, "pt") as stored:
            about = json.loads(stored.metadata()["actdet"])
        if about["format_version"] > FORMAT_VERSION or about["architecture"] not in ARCHITECTURES:
            raise InputError(f"{path}: was written by a newer actdet. Upgrade actdet to use it.")
        # On the meta device, settings that do not fit the tensors cost no memory.
        with torch.device("meta"):
            network = ARCHITECTURES[about["architecture"]](**about["settings"])
        network.load_state_dict(safetensors.torch.load(path.read_bytes()), assign=True)
        recipe = about["recipe"] and Recipe(**about["recipe"])
        return DetectorFile(
            network.eval(), float(about["threshold"]), about["labels"], recipe, about["trained_on"]
        )
    except OSError as error:
        raise unreadable(path, error) from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: is damaged, or is not an actdet detector. Make one with `actdet train`."
        ) from error
