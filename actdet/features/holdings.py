"""What a run needs of each video, and which feature files hold it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

from actdet.errors import InputError
from actdet.features.file import FeatureFile, Features, streams_in
from actdet.features.recipe import OUTSIDE, STREAM_ENDINGS, Pass, Recipe
from actdet.sources import Source


@dataclass(frozen=True)
class Request:
    """Feature files that are given in place of a video need to serve only the first recipe."""

    recipes: tuple[Recipe, ...]  # which name their streams alike
    reads: Sequence[str] = ()  # as in `Features.select`
    indifferent_to: frozenset[str] = frozenset()  # settings in which such files may differ
    needs_movement: bool = False

    @cached_property
    def needed(self) -> frozenset[str]:
        return streams_in(self.reads or self.recipes[0].by_stream)

    def refusal(self, source: Source, files: Sequence[FeatureFile]) -> InputError:
        """Says how the nearest of the files differs from the first recipe."""
        wanted = self.recipes[0]
        if wanted.is_external and not any(stored.header.recipe.is_external for stored in files):
            return InputError(
                f"{files[0].path if files else source}: the detector reads another tool's .npy "
                "features, which actdet cannot make. Name those instead."
            )

        def differences(stored: FeatureFile) -> list[str]:
            recipe = stored.header.recipe
            for name, pass_ in wanted.by_stream.items():
                if name not in recipe.by_stream:
                    key = "streams" if name in ("rgb", "flow") else "backbone"
                    return [f"{key} {recipe.as_json()[key]}, not {wanted.as_json()[key]}"]
                if found := recipe.by_stream[name].differences(pass_, self.indifferent_to):
                    return found
            return []

        nearest = min(files, key=lambda x: (len(differences(x)), len(x.header.recipe.tag)))
        different = differences(nearest)
        advice = "Name the video instead, and the right features are extracted"
        if wanted.is_external:
            advice = "Use features like those that it was trained on"
        elif different[0].startswith("weights"):
            advice = "Check ACTDET_WEIGHTS, or name the video instead"
        return InputError(
            f"{nearest.path}: has another recipe than the detector's: {'; '.join(different)}. "
            f"{advice}."
        )


@dataclass(frozen=True)
class Holding:
    """Where the passes of a recipe are stored, for one view of a video."""

    recipe: Recipe  # as it is stored, which may differ in what the request is indifferent to
    places: dict[str, tuple[FeatureFile, str]]  # for each main stream: a file, and its name there

    @classmethod
    def of(
        cls, wanted: Recipe, files: Sequence[FeatureFile], ignoring: Set[str] = frozenset()
    ) -> "Holding":
        """Takes as many passes as the files have of one sampling, from the nearest files."""

        def distance(stored: FeatureFile) -> tuple[bool, bool, int]:
            recipe = stored.header.recipe
            return recipe != wanted, recipe.sampling != wanted.sampling, len(recipe.tag)

        def fits(pass_: Pass, name: str, main: str) -> bool:
            is_other_stream = pass_.backbone == OUTSIDE and name != main
            return not (is_other_stream or pass_.differences(wanted.by_stream[main], ignoring))

        files, best = sorted(files, key=distance), cls(wanted, {})
        for sampling in dict.fromkeys(stored.header.recipe.sampling for stored in files):
            passes = {k: replace(x, sampling=sampling) for k, x in wanted.by_stream.items()}
            places = {}
            for stored in (x for x in reversed(files) if x.header.recipe.sampling == sampling):
                for name, pass_ in stored.header.recipe.by_stream.items():
                    for main in (main for main in passes if fits(pass_, name, main)):
                        passes[main], places[main] = pass_, (stored, name)
            if len(places) > len(best.places):
                in_order = {main: places[main] for main in passes if main in places}
                best = cls(Recipe(tuple(passes.values())), in_order)
        return best

    @property
    def files(self) -> list[FeatureFile]:
        return list({stored.path: stored for stored, _ in self.places.values()}.values())

    @property
    def lacking(self) -> list[Pass]:
        return [pass_ for main, pass_ in self.recipe.by_stream.items() if main not in self.places]

    def names_in(self, stored: FeatureFile) -> dict[str, str]:
        """For each stream that the file gives, or would give if it were new, its name there."""
        return {
            main + part: name + part
            for main, (holder, name) in self.places.items()
            if holder.path == stored.path
            for part in STREAM_ENDINGS
        }

    def load(self, needed: Set[str] | None = None) -> Features:
        """Unless one of the streams that are `needed` is missing, it reads only those."""
        names = [
            {new: old for new, old in self.names_in(stored).items() if old in stored.stream_names}
            for stored in self.files
        ]
        if needed and needed <= set().union(*names):
            names = [
                {new: old for new, old in renames.items() if new in needed} for renames in names
            ]
        parts = [
            (x.load({*renames.values()}), renames)
            for x, renames in zip(self.files, names, strict=True)
        ]
        first = parts[0][0]
        if any(len(part.times) != len(first.times) for part, _ in parts):
            paths = " and ".join(str(stored.path) for stored in self.files)
            raise InputError(f"{paths}: differ in their number of steps. Name the video instead.")
        streams = {
            new: part.streams[old] for part, renames in parts for new, old in renames.items()
        }
        return replace(first, header=replace(first.header, recipe=self.recipe), streams=streams)
