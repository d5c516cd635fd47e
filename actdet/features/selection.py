"""From a run's inputs, which may be videos or feature files, to the features of one recipe."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from actdet.batch import Batch
from actdet.errors import InputError
from actdet.features import file
from actdet.features.extraction import Extractor
from actdet.features.file import Features, Header
from actdet.features.recipe import Recipe
from actdet.features.runtimes import Hardware
from actdet.features.store import FeatureStore, without_tag
from actdet.inputs import FEATURE_SUFFIXES, VIDEO_SUFFIXES, Input, Paths, expand
from actdet.video import fingerprint_if_readable

DEFAULT_FOLDER = Path("features")


@dataclass(frozen=True)
class Subject:
    """One video, given as itself, or as feature files of one or more recipes."""

    id: str
    video_path: str
    video: Input | None
    stored: dict[Path, Header]


def subjects_of(paths: Paths, batch: Batch) -> list[Subject]:
    inputs, problems = expand(paths, VIDEO_SUFFIXES | FEATURE_SUFFIXES)
    batch.report(*problems)
    videos = [item for item in inputs if not item.is_features]
    subjects = [Subject(video.id, str(video.path.resolve()), video, {}) for video in videos]

    grouped: dict[tuple[str, str], dict[Path, Header]] = defaultdict(dict)
    files = [item for item in inputs if item.is_features]
    for item, header in batch.each(lambda item: (item, file.load_header(item.path)), files):
        grouped[without_tag(item.id, header.recipe), header.source.fingerprint][item.path] = header
    # `detect .` finds both a video and its features, and means the video once.
    paths_given = {subject.video_path for subject in subjects}
    content_given = {fingerprint_if_readable(video.path) for video in videos} if grouped else set()
    for (name, content), stored in grouped.items():
        video_path = next(iter(stored.values())).source.path
        if content not in content_given and video_path not in paths_given:
            subjects.append(Subject(name, video_path, None, stored))
    return subjects


def commonest_recipe(subjects: Sequence[Subject]) -> Recipe | None:
    """The recipe that most videos have features of. Of equals, the one nearest to the default."""
    recipes = [header.recipe for subject in subjects for header in subject.stored.values()]
    return max(dict.fromkeys(recipes), key=lambda r: (recipes.count(r), -len(r.tag)), default=None)


class Supply:
    """Loads or extracts features of `recipe`, and refuses those of another."""

    def __init__(
        self, recipe: Recipe, hardware: Hardware, indifferent_to: frozenset[str] = frozenset()
    ) -> None:
        self._recipe, self._indifferent_to = recipe, indifferent_to
        self._store = FeatureStore(DEFAULT_FOLDER, Extractor(recipe, hardware))

    def get(self, subject: Subject, batch: Batch) -> tuple[str, Features]:
        """The subject's final id and its features. Damage to its video is reported to `batch`."""
        if subject.video:
            stored = self._store.ensure(subject.video)
        else:
            stored = Input(subject.id, self._fitting(subject.stored))
        features = file.load(stored.path)
        batch.report_damage(features.header.source)
        return stored.id, features

    def _fitting(self, stored: dict[Path, Header]) -> Path:
        def differences(path: Path) -> list[str]:
            return stored[path].recipe.differences(self._recipe, self._indifferent_to)

        nearest = min(stored, key=lambda p: (len(differences(p)), stored[p].recipe != self._recipe))
        if different := differences(nearest):
            other_weights = different[0].startswith("weights")
            raise InputError(
                f"{nearest}: has another recipe than the detector's: {'; '.join(different)}. "
                f"{'Check ACTDET_WEIGHTS, or name' if other_weights else 'Name'} the video "
                "instead, and the right features are extracted."
            )
        return nearest
