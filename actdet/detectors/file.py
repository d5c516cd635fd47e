"""The detector file: safetensors weights, with all else that `detect` needs as metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import Field, TypeAdapter

from actdet.detectors import ARCHITECTURES
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.nms import nms_groups
from actdet.detectors.uncertainty import Calibration
from actdet.errors import InputError, UsageError
from actdet.features.recipe import Recipe
from actdet.sources import View
from actdet.subjects import of_views, pooled
from actdet.support.arrays import Floats
from actdet.support.files import PathLike, locked, unreadable
from actdet.support.outputs import check_writable, write_output
from actdet.timeline import Span, VideoTimeline, spans_of

FORMAT_VERSION = 4
DEFAULT_FILE = Path("detector.safetensors")
_RowsPerStep = Annotated[int | None, Field(ge=1, le=1024)]
_Actors = Annotated[str | None, Field(pattern=r"^(auto|tracks|[1-9]\d{0,2})$")]
SAME_ACTION_IOU = 0.4


@dataclass(frozen=True)
class Unseen:
    """The time of a training video that was not coded."""

    duration: Annotated[float, Field(gt=0)]
    spans: list[Span]


@dataclass(frozen=True)
class DetectorFile:
    """The file's content. A ready detector has no labels and no recipe: each search sets them."""

    ensemble: Ensemble
    threshold: float
    labels: list[str] = field(default_factory=list)
    recipe: Recipe | None = None
    trained_on: list[str] = field(default_factory=list)  # fingerprints of videos
    calibration: Calibration | None = None
    rows_per_step: int | None = None  # as in `Features.select`
    unseen: dict[str, Unseen] = field(default_factory=dict)  # of those that it learnt only in part
    instants: list[str] = field(default_factory=list)  # the labels that it reports as instants
    actors: str | None = None  # how it follows them: their number, `auto` or `tracks`
    knows_who: bool = True  # not if its labels never said which of several actors acts

    def of_views(self, found: Mapping[View, VideoTimeline]) -> VideoTimeline:
        """One video's timeline. Without `knows_who`, the actor with the best score counts."""
        video = of_views(found)
        if self.knows_who:
            return video
        segments, best = [replace(s, subject=None) for s in video.segments], []
        windows = spans_of(s.widened() for s in segments)
        scores, labels = np.array([s.rank for s in segments]), np.array([s.label for s in segments])
        for label in set(labels):
            best += [i for i, _ in nms_groups(windows, scores, SAME_ACTION_IOU, labels == label)]
        return pooled(replace(video, segments=[segments[index] for index in sorted(best)]))

    def marked(self, found: VideoTimeline, content: str | None) -> VideoTimeline:
        """The predictions on a video, with what of it the detector was trained on."""
        rest, unseen = self.unseen.get(content or ""), []
        if rest and found.duration:
            scale = found.duration / rest.duration  # which --fps changes
            unseen = [(round(scale * start, 6), round(scale * end, 6)) for start, end in rest.spans]
        return replace(found, trained_on=content in self.trained_on, unseen=unseen)

    @property
    def states(self) -> list[list[str]]:
        """The sets of labels that exclude each other."""
        sets = self.ensemble.decoder.states if self.ensemble.decoder else []
        return [[self.labels[i] for i in s.classes] for s in sets if len(s.classes) > 1]

    def to_bytes(self) -> bytes:
        description = {
            "format_version": FORMAT_VERSION,
            **self.ensemble.describe(),
            "labels": self.labels,
            "threshold": self.threshold,
            "recipe": self.recipe and self.recipe.as_json(),
            "trained_on": self.trained_on,
            "calibration": self.calibration and asdict(self.calibration),
            "rows_per_step": self.rows_per_step,
            "instants": self.instants,
        }
        if self.actors:
            description |= {"actors": self.actors, "knows_who": self.knows_who}
        if self.unseen:
            description["unseen"] = {video: asdict(rest) for video, rest in self.unseen.items()}
        tensors = self.ensemble.arrays()
        description["checksum"] = _checksum(tensors)
        # One key, because safetensors writes several in random order, and equal runs should give
        # equal files.
        return safetensors.numpy.save(tensors, {"actdet": json.dumps(description)})


def checked_path(output: PathLike | None) -> Path:
    """The path to write a detector to. It is checked now, so that no training is wasted."""
    path = Path(output or DEFAULT_FILE)
    if path.suffix != ".safetensors" or path.is_dir():
        raise UsageError(f"{path}: a detector is a file whose name ends in .safetensors.")
    check_writable(path)
    return path


def save(path: Path, detector: DetectorFile, keep_earlier: bool = False) -> None:
    with locked(path):
        write_output(path, detector.to_bytes(), keep="always" if keep_earlier else "foreign")


def load(path: Path, device: str = "cpu") -> DetectorFile:
    try:
        with safetensors.safe_open(path, "np") as stored:
            description = json.loads(stored.metadata()["actdet"])
        if (
            description["format_version"] > FORMAT_VERSION
            or description["architecture"] not in ARCHITECTURES
        ):
            raise InputError(f"{path}: was written by a newer actdet. Upgrade actdet to use it.")
        tensors = safetensors.numpy.load(path.read_bytes())
        if not _is_intact(description, tensors):
            raise InputError(f"{path}: is damaged. Copy it again, or train it again.")
        if description["format_version"] == 1:
            description = _from_format_1(description)
            tensors = {f"rgb.0.{name}": tensor for name, tensor in tensors.items()}
        return DetectorFile(
            Ensemble.stored(description, tensors, device),
            float(description["threshold"]),
            description["labels"],
            description["recipe"] and Recipe.from_json(description["recipe"]),
            description["trained_on"],
            description["calibration"] and Calibration(**description["calibration"]),
            TypeAdapter(_RowsPerStep).validate_python(description.get("rows_per_step")),
            TypeAdapter(dict[str, Unseen]).validate_python(description.get("unseen", {})),
            TypeAdapter(list[str]).validate_python(description.get("instants", [])),
            TypeAdapter(_Actors).validate_python(description.get("actors")),
            bool(description.get("knows_who", True)),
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


def _checksum(tensors: dict[str, Floats]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _is_intact(description: dict[str, Any], tensors: dict[str, Floats]) -> bool:
    if "checksum" in description:
        return description["checksum"] == _checksum(tensors)
    # Files of 0.3.0 and earlier have no checksum. A disk block of zeros in a matrix shows damage.
    matrices = (tensor for tensor in tensors.values() if tensor.ndim > 1)
    return all(np.isfinite(m).all() and bytes(4096) not in m.tobytes() for m in matrices)


# These were fixed in a Tb-SSAD of format 1, and are settings now.
_TB_SSAD_1 = {"classes_per_anchor": 3} | dict.fromkeys(
    ("centred", "step_head", "forced_match", "near_misses", "overhang", "second_nms"), True
)


def _from_format_1(description: dict[str, Any]) -> dict[str, Any]:
    """Migrates the metadata of format 1, which held one RGB network and no calibration."""
    settings = description["settings"] | (
        _TB_SSAD_1 if description["architecture"] == "tb-ssad" else {}
    )
    added = {"members": {"rgb": 1}, "proposer": None, "calibration": None}
    return description | added | {"settings": settings}
