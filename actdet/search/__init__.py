"""What `detect` is asked to look for, and the detector that does it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actdet.detectors import ARCHITECTURES
from actdet.detectors.detector import Detector, TrainedDetector
from actdet.detectors.file import DetectorFile
from actdet.errors import ActdetError, Failures, InputError, UsageError
from actdet.features.given import Given, recipes_of
from actdet.features.holdings import Request
from actdet.features.npy import ArrayTiming
from actdet.features.recipe import (
    ACTOR,
    FAST_SHARE,
    STREAMS,
    Recipe,
    check_streams,
    commonest_recipe,
    recipe_for,
)
from actdet.parallel.batch import Batch
from actdet.runtimes import Hardware
from actdet.search.detector import ReadyDetector
from actdet.search.evidence import Evidence
from actdet.search.examples import SCENE_RADIUS, THRESHOLD_SHARE, ExampleEvidence
from actdet.search.judge import Judge
from actdet.search.like import ExampleClip, example_videos
from actdet.search.names import NameDetector
from actdet.search.phrases import PhraseDetector
from actdet.search.ranking import BACKBONES
from actdet.support.files import PathLike, fingerprint, read_text, shipped
from actdet.support.text import counted
from actdet.timeline import ReadAs

log = logging.getLogger(__name__)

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
    top: int | None
    backbone: str | None
    streams: str | None
    fast: bool
    read_as: ReadAs
    folder: Path  # of the examples' features
    judge: Judge

    def __post_init__(self) -> None:
        check_streams(self.streams or "rgb")
        if self.phrases and self.examples:
            raise UsageError("--find and --like are two kinds of search. Run one after the other.")
        if self.backbone and not (self.examples or self.phrases):
            raise UsageError("--backbone: is for --find and --like. Search by name needs i3d.")
        if self.phrases and self.backbone not in (None, *BACKBONES):
            raise UsageError(
                f"--backbone {self.backbone}: with --find, use {', '.join(BACKBONES)}."
            )

    def detector(
        self,
        stored: DetectorFile,
        videos: Given,
        timing: ArrayTiming,
        hardware: Hardware,
        follow: Callable[[Given], Given],
    ) -> Detector:
        """`follow` gives videos their actors as views, if the user has asked for that."""
        detector: Detector
        if stored.recipe is None:
            detector = self._ready(stored, videos, timing, hardware, follow)
        elif self.phrases or self.examples:
            option = "--find" if self.phrases else "--like"
            raise UsageError(
                f"{option} needs a ready detector. A trained one knows its labels only."
            )
        elif self.fast and not stored.recipe.is_fast:
            raise UsageError("--fast: a trained detector reads the recipe that it was trained on.")
        elif self.streams not in (None, streams := stored.recipe.as_json()["streams"]):
            raise UsageError(f"--streams {self.streams}: this detector was trained on {streams}.")
        else:
            detector = TrainedDetector(stored, stored.recipe)
        if self.examples:
            described = [f"{x.name or ''}={x} {fingerprint(x.path)}" for x in self.examples]
            detector.made_by = replace(detector.made_by, examples=described)
        if self.only:
            detector.narrow_to(self.only)
        return detector

    def _ready(
        self,
        stored: DetectorFile,
        videos: Given,
        timing: ArrayTiming,
        hardware: Hardware,
        follow: Callable[[Given], Given],
    ) -> ReadyDetector:
        network = stored.ensemble.first
        detector: ReadyDetector
        if self.examples:
            threshold = round(THRESHOLD_SHARE * stored.threshold, 3)
            evidence = self._of_examples(videos, timing, hardware, follow)
            detector = ReadyDetector(network, evidence, threshold)
            detector.steps_in_a_window = SCENE_RADIUS
            return detector
        if self.phrases:
            recipe = self._recipe(self._ranker(videos), videos)
            detector = PhraseDetector(network, self.phrases, recipe, self.judge)
        else:
            recipe = self._recipe("i3d", videos)
            detector = NameDetector(network, stored.threshold, recipe, self.judge)
            if self.top and not self.only:
                detector.labels = detector.evidence.labels  # unknown actions would crowd them out
        if self.fast:
            detector.recipe = detector.recipe.sampled(
                rate=FAST_SHARE * detector.recipe.sampling.rate
            )
        return detector

    def _recipe(self, backbones: str, searched: Given) -> Recipe:
        streams = self._streams(searched) if backbones.startswith("i3d") else self.streams
        stored = commonest_recipe(recipes_of(searched), "i3d", streams)
        return recipe_for(backbones, streams or "rgb", stored.as_json()["flow"] if stored else None)

    def _streams(self, searched: Given) -> str | None:
        """Unless they are named, they are those that the feature files hold for every video."""
        held = [
            {name for x in recipes for name in x.by_stream if name in STREAMS}
            for recipes in recipes_of(searched)
            if recipes
        ]
        if self.streams or not held:
            return self.streams
        common = set.intersection(*held)
        if lacking := sum("flow" not in x for x in held) * any("flow" in x for x in held):
            log.info(
                "Flow is not used, since the features of %s lack it.", counted(lacking, "video")
            )
        return "+".join(name for name in STREAMS if name in common) or None

    def _ranker(self, searched: Given) -> str:
        """Unless a backbone is named, it is the best one of which feature files were given."""
        stored = {name for recipes in recipes_of(searched) for x in recipes for name in x.backbones}
        return self.backbone or min(BACKBONES, key=lambda x: not {*x.split("+")} <= stored)

    def _of_examples(
        self,
        searched: Given,
        timing: ArrayTiming,
        hardware: Hardware,
        follow: Callable[[Given], Given],
    ) -> Evidence:
        """Examples use the recipe of any feature files that were given, or else the backbone's."""
        examples, given = example_videos(self.examples, searched, timing, self.read_as, follow)
        everything = {**searched, **given}
        streams = self._streams(everything)
        recipe = commonest_recipe(recipes_of(everything), self.backbone, streams, self.fast)
        recipe = recipe or recipe_for(self.backbone or "i3d", self.streams or "rgb", fast=self.fast)
        actors = [main + ACTOR for main in recipe.actor_reads]
        # Feature files of release 0.3.0, and arrays, lack the actor's streams.
        has_actors = all(
            any(set(actors) <= set(stored.stream_names) for stored in files)
            for files in everything.values()
            if files
        )
        reads = [*recipe.by_stream, *actors * has_actors]
        with Batch(given, Request((recipe,), reads), hardware, Failures(), self.folder) as batch:
            shown = [
                (batch.features(x.source, x.view).select(reads, 1), x.labels) for x in examples
            ]
        return ExampleEvidence(shown)
