"""A folder of feature files: which file belongs to which video, and when one can be reused."""

import math
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from actdet.errors import ActdetError, InputError
from actdet.features import file, resume
from actdet.features.extraction import Extractor
from actdet.features.file import Features, Header, NewerFormatError, NewFeatures, VideoSource
from actdet.features.recipe import Recipe
from actdet.features.streams import actor_streams
from actdet.inputs import InputFile, distinct_id
from actdet.support.files import (
    BLOCK,
    SAMPLES,
    NameTakenError,
    checksum,
    fingerprint,
    fingerprint_if_readable,
    locked,
    unreadable,
)
from actdet.support.outputs import check_writable
from actdet.video import Video


def _tags(recipe: Recipe) -> tuple[str, str]:
    """What follows the id in a file's name, and the longer form that also names the weights."""
    with_weights = "-".join(filter(None, [recipe.tag, recipe.weights[:8]]))
    return f".{recipe.tag}" if recipe.tag else "", f".{with_weights}"


def without_tag(name: str, recipe: Recipe) -> str:
    """The video id in the name of a feature file."""
    usual, with_weights = _tags(recipe)
    return name.removesuffix(with_weights if name.endswith(with_weights) else usual)


@dataclass(frozen=True)
class ExtractionResult:
    """A video's feature file, and its id, which differs from the given one if that was taken."""

    id: str
    path: Path
    source: VideoSource
    extracted_s: float = 0  # seconds of video, or 0 if the features were reused
    how: str = ""  # for the line that the user sees


class FeatureStore:
    """An earlier release's file is made again if it lacks an actor stream that is `needed`."""

    def __init__(self, folder: Path, extractor: Extractor, needed: Set[str]) -> None:
        self._folder, self._extractor, self._needed = folder, extractor, needed
        self._recipe = extractor.recipe

    def ensure(self, video: InputFile) -> ExtractionResult:
        """The video's feature file, which is made unless the folder already holds its features."""
        content = fingerprint(video.path)
        place, _ = self._choose_file(video, content, self._recipe)
        if stored := self._reusable(place.path, video, content):
            source = self._with_path_updated(place.path, stored.source, video)
            return ExtractionResult(place.id, place.path, source, how=f"reusing {place.path}")
        # A renamed or copied video has features under its other id.
        other = self._by_content.get((content, video.fps))
        if other and (stored := self._reusable(other, video, content)):
            source = _located_at(stored.source, video.path)
            place = self._save(video, file.load(other).with_source(source))
            return ExtractionResult(place.id, place.path, source, how=f"reusing {other}")
        check_writable(place.path)
        return self._extract(video)

    def _extract(self, video: InputFile) -> ExtractionResult:
        started = time.monotonic()
        with extracted(self._extractor, video, self._folder) as features:
            if features.mirror_image:
                self._save(video, features.mirror_image)
            place, header = self._save(video, features), features.header
        share = math.floor(100 * features.skipped.mean())
        how = (
            f"{header.source.duration:.1f} s of video in {time.monotonic() - started:.1f} s "
            f"({header.recipe.backbone}, {header.device}, {header.precision}"
            f"{f'; {share}% skipped as unchanged' if share else ''})"
        )
        return ExtractionResult(place.id, place.path, header.source, header.source.duration, how)

    def _with_path_updated(
        self, path: Path, recorded: VideoSource, video: InputFile
    ) -> VideoSource:
        """Records a moved video's path, or a new video at the old one would replace the file."""
        present = _located_at(recorded, video.path)
        if recorded.path == present.path:
            if recorded.checksum and recorded != present:
                with suppress(ActdetError):  # this only lets the next run skip the checksum
                    self._save(video, file.load(path).with_source(present))
            return recorded
        if fingerprint_if_readable(Path(recorded.path)) == recorded.fingerprint:
            return recorded  # this is a copy, and the original is still there
        self._save(video, file.load(path).with_source(present))
        return present

    def _reusable(self, path: Path, video: InputFile, content: str) -> Header | None:
        """The file's header, if its features are whole, and right for the video."""
        with suppress(InputError):
            header = file.load_header(path)
            if (
                self._has_wanted_settings(header)
                and (header.source.fingerprint, header.source.fps) == (content, video.fps)
                and not has_changed(video.path, header.source, path)
                and not was_misread(video.path, header.source)
                and not lacks_actor(path, self._recipe, self._needed)
            ):
                file.verify(path, {*self._recipe.stream_names, *self._needed})
                return header
        return None

    def _save(self, video: InputFile, features: Features | NewFeatures) -> InputFile:
        """Chooses the name again under a lock, because another process may have taken it."""
        content, recipe = features.header.source.fingerprint, features.header.recipe
        while True:
            with locked(self._folder / "names"), suppress(NameTakenError):
                place, is_vacant = self._choose_file(video, content, recipe)
                file.save(place.path, features, is_new=is_vacant)
                return place

    def _choose_file(
        self, video: InputFile, content: str, recipe: Recipe
    ) -> tuple[InputFile, bool]:
        """Returns the id and path for the video's features, and whether that path is still free."""
        here = str(video.path.resolve())
        vacant: list[tuple[InputFile, bool]] = []
        outdated: list[tuple[InputFile, bool]] = []
        for name in (video.id, distinct_id(video.id, here), distinct_id(video.id, content)):
            for tag in _tags(recipe):
                place = InputFile(name, self._folder / f"{name}{tag}.npz")
                if not place.path.exists():
                    vacant.append((place, True))
                    break
                try:
                    header = file.load_header(place.path)
                except InputError as error:
                    if not isinstance(error, NewerFormatError) and file.is_damaged(place.path):
                        outdated.append((place, False))
                    break
                same_content = header.source.fingerprint == content
                if not same_content and header.source.path != here:
                    break
                if header.recipe == recipe:
                    if same_content:
                        return place, False
                    outdated.append((place, False))
                    break
        if not (outdated or vacant):
            raise InputError(f"{video.path}: other files in {self._folder} have taken its name.")
        return (outdated or vacant)[0]

    def _has_wanted_settings(self, header: Header) -> bool:
        precision = self._extractor.hardware.precision
        return header.recipe == self._recipe and precision in ("auto", header.precision)

    @cached_property
    def _by_content(self) -> dict[tuple[str, float | None], Path]:
        found = {}
        for path in sorted(self._folder.rglob("*.npz")):
            with suppress(InputError):
                if self._has_wanted_settings(header := file.load_header(path)):
                    found[header.source.fingerprint, header.source.fps] = path
        return found


@contextmanager
def extracted(extractor: Extractor, video: InputFile, folder: Path) -> Iterator[NewFeatures]:
    """The progress that is saved in `folder` is discarded once the block has stored the result."""
    modified, whole = _modified(video.path), checksum(video.path)
    work = f"{whole} {video.fps} {extractor.with_mirror_image}"
    progress_folder = resume.folder_for(folder, work, extractor.recipe)
    features = extractor(video.path, fingerprint(video.path), progress_folder, video.fps)
    source = replace(features.header.source, checksum=whole, modified_ns=modified)
    yield features.with_source(source)
    resume.discard(progress_folder)


def has_changed(video: Path, source: VideoSource, feature_file: Path) -> bool:
    """Whether the video has changed in the bytes that its fingerprint does not sample."""
    if video.stat().st_size <= SAMPLES * BLOCK or _modified(video) == source.modified_ns:
        return False
    if source.checksum:
        return checksum(video) != source.checksum
    return source.path == str(video.resolve()) and _modified(video) > _modified(feature_file)


def was_misread(video: Path, source: VideoSource) -> bool:
    """Whether the features come from a fault in reading this video that has since been fixed."""
    if source.reader >= Video.REVISION:
        return False
    with Video(video) as opened:
        return bool(source.lost) or opened.was_misread_by(source.reader)


def lacks_actor(path: Path, recipe: Recipe, needed: Set[str]) -> bool:
    """Whether a file from before the actor streams lacks one that is needed."""
    wanted = file.streams_in(actor_streams(recipe).values()) & needed
    return bool(wanted) and not wanted <= set(file.stream_names(path))


def _located_at(source: VideoSource, video: Path) -> VideoSource:
    return replace(source, path=str(video.resolve()), modified_ns=_modified(video))


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError as error:
        raise unreadable(path, error) from error
