"""What `detect` is asked to look for, and the detector that does it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actdet.detectors import ARCHITECTURES
from actdet.detectors.detector import Detector, TrainedDetector
from actdet.detectors.file import DetectorFile
from actdet.errors import ActdetError, Failures, InputError, UsageError
from actdet.features.extraction import recipe_for
from actdet.features.npy import ArrayTiming
from actdet.features.recipe import FAST_SHARE
from actdet.parallel.loader import (
    FeatureLoader,
    VideoInput,
    commonest_recipe,
    stored_recipes,
    video_inputs,
)
from actdet.runtimes import Hardware
from actdet.search.detector import ReadyDetector
from actdet.search.evidence import Evidence
from actdet.search.examples import ExampleClip, ExampleEvidence
from actdet.search.names import KineticsEvidence
from actdet.search.phrases import PhraseEvidence
from actdet.support.files import PathLike, read_text, shipped

READY = ("pdan", "tb-ssad")
MAX_PHRASES = 10_000


def model_path(model: PathLike) -> Path:
    if model in READY:
        return shipped(f"{model}.safetensors")
    path = Path(model)
    if path.is_file():
        return path
    if path.suffix:
        raise ActdetError(f"{path}: no such detector file. Make one with `actdet train`.")
    if model in ARCHITECTURES:
        raise UsageError(f"--model {model}: has no ready detector. Make one with `actdet train`.")
    raise UsageError(f"--model {model}: use {', '.join(READY)} or a detector's file.")


def phrases_in(path: Path) -> list[str]:
    if not (phrases := [line for line in read_text(path).splitlines() if line.strip()]):
        raise InputError(f"{path}: holds no phrase. Write one on each line.")
    if len(phrases) > MAX_PHRASES:
        raise InputError(f"{path}: is over the limit of {MAX_PHRASES:,} phrases.")
    return phrases


@dataclass(frozen=True)
class Search:
    """Without phrases or examples, a ready detector looks for the actions of Kinetics."""

    phrases: Sequence[str]
    examples: Sequence[ExampleClip]
    only: Sequence[str]
    backbone: str | None
    fast: bool
    fps: float | None

    def __post_init__(self) -> None:
        if self.phrases and self.examples:
            raise UsageError("--find and --like are two kinds of search. Run one after the other.")
        if self.backbone and not self.examples:
            raise UsageError("--backbone: is for --like. Other searches have their own.")

    def detector(
        self,
        stored: DetectorFile,
        videos: Sequence[VideoInput],
        timing: ArrayTiming,
        hardware: Hardware,
    ) -> Detector:
        detector: Detector
        if stored.recipe is None:
            evidence = self._evidence(videos, timing, hardware)
            detector = ReadyDetector(stored.ensemble.first, evidence, stored.threshold)
        elif self.phrases or self.examples:
            option = "--find" if self.phrases else "--like"
            raise UsageError(
                f"{option} needs a ready detector. A trained one knows its labels only."
            )
        elif self.fast and not stored.recipe.is_fast:
            raise UsageError("--fast: a trained detector reads the recipe that it was trained on.")
        else:
            detector = TrainedDetector(stored, stored.recipe)
        if self.only:
            detector.narrow_to(self.only)
        return detector

    def _evidence(
        self, videos: Sequence[VideoInput], timing: ArrayTiming, hardware: Hardware
    ) -> Evidence:
        if self.examples:
            return self._of_examples(videos, timing, hardware)
        evidence: Evidence = PhraseEvidence(self.phrases) if self.phrases else KineticsEvidence()
        if self.fast:
            evidence.recipe = replace(evidence.recipe, rate=FAST_SHARE * evidence.recipe.rate)
        return evidence

    def _of_examples(
        self, searched: Sequence[VideoInput], timing: ArrayTiming, hardware: Hardware
    ) -> Evidence:
        """Examples use the recipe of any feature files that were given, or else the backbone's."""
        failures, sources = Failures(), {}
        for path in dict.fromkeys(example.path for example in self.examples):
            found = video_inputs(path, failures, timing, self.fps)
            if not found:
                raise ActdetError(f"--like {path}: this example cannot be used.")
            # A video that is also searched keeps the id that it has there, and so its features.
            same = (s for s in searched if s.file and s.video_path == found[0].video_path)
            sources[path] = next(same, found[0])
        given = stored_recipes([*searched, *sources.values()])
        recipe = commonest_recipe(given, self.backbone, only_fast=self.fast)
        recipe = recipe or recipe_for(self.backbone or "i3d", fast=self.fast)
        with FeatureLoader(list(sources.values()), recipe, hardware) as loader:
            features = {path: loader.get(video, None)[1] for path, video in sources.items()}
        return ExampleEvidence([(example, features[example.path]) for example in self.examples])
