"""The detector file: the networks' weights, and in its metadata all else that `detect` needs."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from actdet.detectors import ARCHITECTURES
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.uncertainty import Calibration
from actdet.errors import InputError, UsageError
from actdet.features.recipe import Recipe
from actdet.support.files import PathLike, locked, unreadable
from actdet.support.outputs import check_writable, write_output

FORMAT_VERSION = 2
DEFAULT_FILE = Path("detector.safetensors")
# What every Tb-SSAD of format 1 had, and what has since become a setting.
_TB_SSAD_1 = {"classes_per_anchor": 3} | dict.fromkeys(
    ("centred", "step_head", "forced_match", "near_misses", "overhang", "second_nms"), True
)


@dataclass(frozen=True)
class DetectorFile:
    """A ready detector has neither labels nor a recipe: its evidence brings both."""

    ensemble: Ensemble
    threshold: float
    labels: list[str] = field(default_factory=list)
    recipe: Recipe | None = None
    trained_on: list[str] = field(default_factory=list)  # fingerprints of videos
    calibration: Calibration | None = None

    def to_bytes(self) -> bytes:
        description = {
            "format_version": FORMAT_VERSION,
            **self.ensemble.describe(),
            "labels": self.labels,
            "threshold": self.threshold,
            "recipe": self.recipe and asdict(self.recipe),
            "trained_on": self.trained_on,
            "calibration": self.calibration and asdict(self.calibration),
        }
        tensors = {name: t.cpu().contiguous() for name, t in self.ensemble.state_dict().items()}
        description["checksum"] = _checksum(tensors)
        # One key, because safetensors writes several in random order, and equal runs should give
        # equal files.
        return safetensors.torch.save(tensors, {"actdet": json.dumps(description)})


def checked_path(output: PathLike | None) -> Path:
    path = Path(output or DEFAULT_FILE)
    if path.suffix != ".safetensors" or path.is_dir():
        raise UsageError(f"{path}: a detector is a file whose name ends in .safetensors.")
    check_writable(path)
    return path


def save(path: Path, detector: DetectorFile, keep_earlier: bool = False) -> None:
    with locked(path):
        write_output(path, detector.to_bytes(), keep="always" if keep_earlier else "foreign")


def load(path: Path) -> DetectorFile:
    try:
        with safetensors.safe_open(path, "pt") as stored:
            about = json.loads(stored.metadata()["actdet"])
        if about["format_version"] > FORMAT_VERSION or about["architecture"] not in ARCHITECTURES:
            raise InputError(f"{path}: was written by a newer actdet. Upgrade actdet to use it.")
        tensors = safetensors.torch.load(path.read_bytes())
        if not _is_intact(about, tensors):
            raise InputError(f"{path}: is damaged. Copy it again, or train it again.")
        if about["format_version"] == 1:
            about, tensors = _from_format_1(about), {f"rgb.0.{k}": t for k, t in tensors.items()}
        # On the meta device, settings that do not fit the tensors cost no memory.
        with torch.device("meta"):
            ensemble = Ensemble.described(about)
        ensemble.load_state_dict(tensors, assign=True)
        return DetectorFile(
            ensemble.eval(),
            float(about["threshold"]),
            about["labels"],
            about["recipe"] and Recipe(**about["recipe"]),
            about["trained_on"],
            about["calibration"] and Calibration(**about["calibration"]),
        )
    except OSError as error:
        raise unreadable(path, error) from error
    except (
        safetensors.SafetensorError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{path}: is damaged, or is not an actdet detector. Make one with `actdet train`."
        ) from error


def _checksum(tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def _is_intact(about: dict[str, Any], tensors: dict[str, torch.Tensor]) -> bool:
    if "checksum" in about:
        return about["checksum"] == _checksum(tensors)
    # Files of 0.3.0 and earlier have none, but no trained matrix holds a disk block of zeros.
    matrices = (tensor.numpy() for tensor in tensors.values() if tensor.ndim > 1)
    return all(np.isfinite(m).all() and bytes(4096) not in m.tobytes() for m in matrices)


def _from_format_1(about: dict[str, Any]) -> dict[str, Any]:
    """It held one RGB network, without calibration."""
    settings = about["settings"] | (_TB_SSAD_1 if about["architecture"] == "tb-ssad" else {})
    added = {"members": {"rgb": 1}, "proposer": None, "calibration": None}
    return about | added | {"settings": settings}
