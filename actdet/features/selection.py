"""From a run's inputs, which may be videos or feature files, to the features of one recipe."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

from actdet.batch import Batch
from actdet.errors import ActdetError, InputError, UsageError
from actdet.features import file, outside
from actdet.features.crew import Crew
from actdet.features.extraction import local_extractors
from actdet.features.file import Features, Header
from actdet.features.outside import Timing
from actdet.features.recipe import OUTSIDE, Recipe
from actdet.features.runtimes import Hardware
from actdet.features.store import extracted, has_changed, was_misread, without_tag
from actdet.fingerprints import fingerprint_if_readable
from actdet.inputs import BARE_SUFFIX, FEATURE_SUFFIXES, VIDEO_SUFFIXES, Input, Paths, Shard, expand
from actdet.matching import KnownVideo
from actdet.outputs import check_writable
from actdet.video import Video

log = logging.getLogger(__name__)

DEFAULT_FOLDER = Path("features")


@dataclass(frozen=True)
class Stored:
    path: Path
    header: Header
    load: Callable[[], Features]


@dataclass(frozen=True)
class Subject:
    """One video, given as itself, or as feature files of one or more recipes."""

    id: str
    video_path: str
    video: Input | None
    stored: list[Stored]
    fps: float | None = None  # if the user stated it

    @property
    def known(self) -> KnownVideo:
        fingerprint = self.stored[0].header.source.fingerprint if self.stored else None
        return KnownVideo(self.id, self.video_path, fingerprint)

    @property
    def stated_duration(self) -> float:
        """What a header says, or 0."""
        if not self.video:
            return self.stored[0].header.source.duration
        with suppress(InputError), Video(self.video.path, fps=self.fps) as video:
            return video.claimed_duration or 0
        return 0

    @property
    def is_bare(self) -> bool:
        return any(stored.header.recipe.backbone == OUTSIDE for stored in self.stored)


def subjects_of(
    paths: Paths, batch: Batch, timing: Timing, shard: Shard | None = None, fps: float | None = None
) -> list[Subject]:
    """`timing` is that of any bare arrays."""
    inputs, problems = expand(paths, VIDEO_SUFFIXES | FEATURE_SUFFIXES, fps)
    batch.report(*problems)
    videos = [item for item in inputs if not item.is_features]
    subjects = [Subject(video.id, str(video.path.resolve()), video, [], fps) for video in videos]
    bare = [item for item in inputs if item.path.suffix.lower() == BARE_SUFFIX]

    grouped: dict[tuple[str, str], list[Stored]] = defaultdict(list)
    files = [
        item for item in inputs if item.is_features and item.path.suffix.lower() != BARE_SUFFIX
    ]
    for item, header in batch.each(lambda item: (item, file.load_header(item.path)), files):
        key = without_tag(item.id, header.recipe), header.source.fingerprint
        grouped[key].append(Stored(item.path, header, partial(file.load, item.path)))
    # `detect .` finds both a video and its features, and means the video once.
    paths_given = {subject.video_path for subject in subjects}
    content_given = {fingerprint_if_readable(video.path) for video in videos} if grouped else set()
    for (name, content), stored in grouped.items():
        video_path = stored[0].header.source.path
        if content not in content_given and video_path not in paths_given:
            subjects.append(Subject(name, video_path, None, stored, fps))
    if fps and bare:
        raise UsageError("--fps: is a video's rate. For that of bare .npy features, use --rate.")
    subjects += _bare_subjects(bare, batch, timing)
    return (
        shard.of(subjects, lambda subject: (subject.id, subject.video_path)) if shard else subjects
    )


def _bare_subjects(items: list[Input], batch: Batch, timing: Timing) -> list[Subject]:
    grouped: dict[tuple[str, Path], dict[str, Path]] = defaultdict(dict)
    for item in items:
        name, stream = outside.place(item.id, item.path)
        path = item.path.absolute()
        grouped[name, path if stream == outside.JOINED else path.parents[1]][stream] = item.path

    def subject(key: tuple[str, Path]) -> Subject:
        header = outside.load_header(grouped[key], timing)
        load = partial(outside.load, grouped[key], timing)
        stored = Stored(next(iter(grouped[key].values())), header, load)
        return Subject(key[0], header.source.path, None, [stored])

    return list(batch.each(subject, grouped))


def commonest_recipe(
    subjects: Sequence[Subject], streams: str | None, only_fast: bool = False
) -> Recipe | None:
    """The recipe that most videos have features of. Of equals, the one nearest to the default."""
    recipes = [stored.header.recipe for subject in subjects for stored in subject.stored]
    recipes = [recipe for recipe in recipes if not only_fast or recipe.rate < Recipe.rate]
    if streams:
        narrowed = [recipe.narrowed(streams) for recipe in recipes]
        recipes = [recipe for recipe in narrowed if recipe.streams == streams]
    return max(dict.fromkeys(recipes), key=lambda r: (recipes.count(r), -len(r.tag)), default=None)


class Supply:
    """Loads or extracts features of `recipe`, and refuses those of another.

    Within its `with` block, it extracts ahead of `get`.
    """

    def __init__(
        self,
        subjects: Sequence[Subject],
        recipe: Recipe,
        hardware: Hardware,
        indifferent_to: frozenset[str] = frozenset(),
    ) -> None:
        self._recipe, self._indifferent_to = recipe, indifferent_to
        videos = [s.video for s in subjects if s.video and recipe.backbone != OUTSIDE]
        self._extractor = cache(lambda own: local_extractors(own, replace(hardware, ray=None))[0])
        self._crew = Crew(videos, DEFAULT_FOLDER, recipe, hardware)

    def __enter__(self) -> Self:
        self._crew.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._crew.__exit__(kind)

    def has(self, subject: Subject) -> bool:
        return bool(subject.video) or not all(map(self._differences, subject.stored))

    def get(self, subject: Subject, batch: Batch | None) -> tuple[str, Features]:
        """The subject's final id and its features. Damage to its video is reported to `batch`."""
        if self._recipe.backbone == OUTSIDE and not subject.is_bare:
            raise InputError(
                f"{subject.video.path if subject.video else subject.stored[0].path}: the detector "
                "reads another tool's .npy features, which actdet cannot make. Name those instead."
            )
        if subject.video:
            stored = self._crew.ensure(subject.video)
            name, features = stored.id, file.load(stored.path)
        else:
            name, features = subject.id, self._up_to_date(subject, self._fitting(subject.stored))
        if batch:
            batch.report_on(features.header.source)
        return name, features.of_streams(self._recipe.stream_names)

    def _up_to_date(self, subject: Subject, stored: Stored) -> Features:
        """A feature file that is damaged or outdated is made again, if its video is at hand."""
        if subject.is_bare:
            return stored.load()
        source = stored.header.source
        video = Input(subject.id, Path(source.path), subject.fps or source.fps)
        now_there = fingerprint_if_readable(video.path)
        if now_there != source.fingerprint or has_changed(video.path, source, stored.path):
            if video.fps != source.fps:
                raise InputError(f"{stored.path}: was not made with this --fps. Name its video.")
            if now_there:
                log.warning(
                    "%s: has changed since %s was made, so the results are those of the earlier "
                    "video. For the present one, name it as the input.",
                    *(video.path, stored.path),
                )
            return stored.load()
        try:
            if video.fps == source.fps and not was_misread(video.path, source):
                return stored.load()
            cause = "was made with another --fps, or by a release that misread its video"
        except InputError:
            cause = "is damaged"
        log.info("%s: %s. Extracting %s again.", stored.path, cause, video.path)
        try:
            check_writable(stored.path)
            with extracted(self._extractor(stored.header.recipe), video, stored.path.parent) as new:
                file.save(stored.path, new)
        except ActdetError as error:
            raise InputError(
                f"{stored.path}: {cause}, and cannot be made again. {error}"
            ) from error
        return new

    def _differences(self, stored: Stored) -> list[str]:
        return stored.header.recipe.differences(self._recipe, self._indifferent_to)

    def _fitting(self, choices: list[Stored]) -> Stored:
        def distance(stored: Stored) -> tuple[int, bool, int]:
            recipe = stored.header.recipe
            return len(self._differences(stored)), recipe != self._recipe, len(recipe.tag)

        nearest = min(choices, key=distance)
        if different := self._differences(nearest):
            advice = "Name the video instead, and the right features are extracted"
            if self._recipe.backbone == OUTSIDE:
                advice = "Use features like those that it was trained on"
            elif different[0].startswith("weights"):
                advice = "Check ACTDET_WEIGHTS, or name the video instead"
            raise InputError(
                f"{nearest.path}: has another recipe than the detector's: "
                f"{'; '.join(different)}. {advice}."
            )
        return nearest
