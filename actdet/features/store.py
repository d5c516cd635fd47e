"""The store: decides which stored passes are outdated, and has only the lacking ones computed."""

import itertools
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from actdet.errors import ActdetError, InputError
from actdet.features import file, resume
from actdet.features.extraction import Extracted, Extractor, Work
from actdet.features.file import Decoding, FeatureFile, NewFeatures
from actdet.features.folder import Target
from actdet.features.holdings import Holding, Request
from actdet.features.recipe import Recipe, Sampling
from actdet.runtimes.devices import DeviceError
from actdet.sources import Source, View, file_of
from actdet.support.files import BLOCK, SAMPLES, fingerprint, modified_ns
from actdet.support.outputs import check_writable
from actdet.support.text import counted
from actdet.video import Video

log = logging.getLogger(__name__)

_LACKS_ACTOR = "lacks the streams of the actor"
_LACKS_MOVEMENT = "lacks the movement of the pixels"


class Job(NamedTuple):
    source: Source
    files: Sequence[FeatureFile] = ()  # if they were given in place of the video
    is_suspect: bool = False  # one of them has failed to load


@dataclass
class Stored:
    """A video's features, ready to load."""

    source: Source  # where its video is now
    holdings: dict[tuple[View, Recipe], Holding] = field(default_factory=dict)
    extracted_s: float = 0  # seconds of video, or 0 if all passes were reused
    how: str = ""  # for the line that the user sees

    @property
    def decoding(self) -> Decoding:
        return next(iter(self.holdings.values())).files[0].header.decoding


class FeatureStore:
    """Serves one request for any number of videos, in any number of threads."""

    def __init__(self, folder: Path, request: Request, precision: str) -> None:
        self._folder, self._request, self._precision = folder, request, precision
        self.extractor = Extractor(precision)

    def ensure(self, job: Job, device: str) -> Stored:
        return self._of_files(job, device) if job.files else self._of_video(job.source, device)

    def _why_outdated(self, stored: FeatureFile, source: Source, verify: bool) -> str | None:
        """Why a file no longer serves for a video that is at hand.

        Without `verify`, damage shows only when the file is loaded.
        """
        header, request = stored.header, self._request
        if _has_changed(source, stored):
            return "is of an earlier version of its video"
        if header.source.read_as != source.read_as:
            return "was made with another --fps or --video-stream"
        if header.decoding.reader < Video.REVISION:
            with Video(source.video) as video:
                if video.was_misread_by(header.decoding.reader, bool(header.decoding.lost)):
                    return "was made by a release that misread its video"
        holdings = (Holding.of(x, [stored], request.indifferent_to) for x in request.recipes)
        names = (pair for holding in holdings for pair in holding.names_in(stored).items())
        needed = {old for new, old in names if new in request.needed}
        if needed & file.streams_in(header.recipe.actor_reads.values()) - {*stored.stream_names}:
            return _LACKS_ACTOR
        if request.needs_movement and not header.decoding.frame_s:
            return _LACKS_MOVEMENT
        try:
            if verify:
                file.verify(stored.path, {*header.recipe.by_stream, *needed})
        except InputError:
            return "is damaged"
        return None

    def _of_video(self, source: Source, device: str) -> Stored:
        """Each view gets a file of each recipe in the folder, under the video's own id."""
        if self._request.recipes[0].is_external:
            raise self._request.refusal(source, [])
        if not source.content:
            fingerprint(source.video)  # which says why it cannot be read
        result, files, targets = Stored(source), [], []
        name = source.video.stem if source.is_array else source.id
        for view, recipe in itertools.product(source.views, self._request.recipes):
            target = Target(view, recipe, self._folder, name)
            path, stored = target.place(source)
            if stored and stored.header.view == view and self._serves(stored, source, [target]):
                files.append(_with_present_path(stored, source, target))
                result.how = result.how or f"reusing {path}"
            else:
                check_writable(path)
                targets.append(target)
        if targets:
            paths = self._by_content[source.content]
            usable = [x for x in _opened(paths) if self._serves(x, source, targets)]
            files += self._make(result, targets, usable, device)
            paths += [stored.path for stored in files if stored.path not in paths]
        for stored in files:
            recipe = stored.header.recipe
            result.holdings[stored.header.view, recipe] = Holding.of(recipe, [stored])
        return result

    def _serves(self, stored: FeatureFile, source: Source, targets: Sequence[Target]) -> bool:
        """Whether one of the targets can take a pass from the file."""
        passes = {
            x for target in targets if _shows(stored, target.view) for x in target.recipe.passes
        }
        with suppress(InputError):
            return (
                not passes.isdisjoint(stored.header.recipe.passes)
                and self._precision in ("auto", stored.header.precision)
                and not self._why_outdated(stored, source, verify=True)
            )
        return False

    def _of_files(self, job: Job, device: str) -> Stored:
        """If the video is at hand, outdated files are made again, and lacking passes are added."""
        source = _located(job.source, job.files[0])
        result = Stored(source, self._held(source, job.files))
        causes: dict[Target, str] = {}
        for holding in result.holdings.values():
            for stored in holding.files:
                path, recipe = stored.path, stored.header.recipe
                if source.file and (cause := self._why_outdated(stored, source, job.is_suspect)):
                    causes[Target.beside(stored, recipe)] = f"{path}: {cause}"
                elif stored.header.source.read_as != source.read_as:
                    raise InputError(
                        f"{path}: has another --fps or --video-stream. Name its video."
                    )
            if holding.lacking:
                cause = f"lacks the features of {Recipe(tuple(holding.lacking))}"
                causes[Target.beside(stored, holding.recipe)] = f"{path}: {cause}"
        if not causes:
            return result
        usable = [x for x in job.files if not self._why_outdated(x, source, verify=True)]
        try:
            for target, cause in causes.items():
                log.info("%s. Extracting %s again.", cause, source)
                check_writable(target.replaces or target.place(source)[0])
            made = self._make(result, list(causes), usable, device)
        except DeviceError:
            raise
        except ActdetError as error:
            problem = f"{cause}, and cannot be made again. {error}"
            if not all(
                cause.endswith((_LACKS_ACTOR, _LACKS_MOVEMENT)) for cause in causes.values()
            ):
                raise InputError(problem) from error
            log.warning("%s", problem)  # training and search can do without them
            return result
        return replace(result, holdings=self._held(source, made + usable))

    def _held(
        self, source: Source, files: Sequence[FeatureFile]
    ) -> dict[tuple[View, Recipe], Holding]:
        """The files must hold the first recipe, or a part of it if the video is at hand."""
        held, (first, *others) = {}, self._request.recipes
        for view in source.views:
            of_view = [stored for stored in files if stored.header.view == view]
            holding = held[view, first] = Holding.of(first, of_view, self._request.indifferent_to)
            if not holding.places or (holding.lacking and not source.file):
                raise self._request.refusal(source, of_view)
            further = {(view, recipe): Holding.of(recipe, of_view) for recipe in others}
            held |= {key: holding for key, holding in further.items() if not holding.lacking}
        return held

    def _make(
        self, result: Stored, targets: Sequence[Target], usable: Sequence[FeatureFile], device: str
    ) -> list[FeatureFile]:
        """Writes the targets. One decoding computes all passes of one sampling that they lack."""
        source, made = result.source, []
        by_sampling: dict[Sampling, dict[Target, Holding]] = defaultdict(dict)
        for target in targets:
            holding = Holding.of(target.recipe, [x for x in usable if _shows(x, target.view)])
            if holding.lacking:
                by_sampling[target.recipe.sampling][target] = holding
            else:
                made.append(target.write(source, _copied(holding, source)))
                result.how = f"reusing {holding.files[0].path}"
        for holdings in by_sampling.values():
            started, modified = time.monotonic(), modified_ns(source.video)
            views = list(dict.fromkeys(target.view for target in holdings))
            lacking = dict.fromkeys(x for holding in holdings.values() for x in holding.lacking)
            passes = {f"pass {index}": pass_ for index, pass_ in enumerate(lacking)}
            chunks = resume.folder_for(
                targets[0].folder, source.checksum, source.read_as, views, passes
            )
            new = self.extractor(Work(source, views, passes, chunks), device)
            new.decoding = replace(new.decoding, checksum=source.checksum, modified_ns=modified)
            for target, holding in holdings.items():
                made.append(target.write(source, _completed(holding, new, target.view)))
            resume.discard(chunks)
            result.extracted_s = new.decoding.duration
            result.how = _described(new, time.monotonic() - started)
        return made

    @cached_property
    def _by_content(self) -> dict[str | None, list[Path]]:
        """A video may have features under another id, of another recipe or of a renamed region."""
        found = defaultdict(list)
        for stored in _opened(sorted(self._folder.rglob("*.npz"))):
            found[stored.header.source.content].append(stored.path)
        return found


def _opened(paths: Iterable[Path]) -> Iterator[FeatureFile]:
    for path in paths:
        with suppress(InputError):
            yield FeatureFile.open(path)


def _has_changed(source: Source, stored: FeatureFile) -> bool:
    """Whether the video has changed, if only in the bytes that its fingerprint does not sample."""
    video, recorded, decoding = source.video, stored.header.source, stored.header.decoding
    if source.content != recorded.content:
        return True
    is_wholly_sampled = video.is_file() and video.stat().st_size <= SAMPLES * BLOCK
    if is_wholly_sampled or modified_ns(video) == decoding.modified_ns:
        return False
    if decoding.checksum:
        return source.checksum != decoding.checksum
    return source.path == recorded.path and modified_ns(video) > modified_ns(stored.path)


def _located(source: Source, stored: FeatureFile) -> Source:
    """With its file, if the video is where it was or has moved along with its features."""
    if video := file_of(source, stored.path.resolve().parents):
        found = replace(source, path=str(video), file=video)
        if not _has_changed(found, stored):
            return found
    if not source.is_array and os.path.exists(source.path or ""):  # noqa: PTH110
        log.warning(
            "%s: has changed since %s was made, so the results are those of the earlier video. For "
            "the present one, name it as the input.",
            *(source.path, stored.path),
        )
    return source


def _with_present_path(stored: FeatureFile, source: Source, target: Target) -> FeatureFile:
    """Records a moved video's path, or a new video at the old one would replace the file."""
    recorded, decoding = stored.header.source, stored.header.decoding
    holding = Holding.of(target.recipe, [stored])
    if recorded.path != source.path and not recorded.is_in_place:  # if it is, this is a copy
        return target.write(source, _copied(holding, source))
    is_touched = decoding.checksum and decoding.modified_ns != modified_ns(source.video)
    if recorded.path == source.path and is_touched:
        with suppress(ActdetError):  # this only lets the next run skip the checksum
            return target.write(source, _copied(holding, source))
    return stored


def _copied(holding: Holding, source: Source) -> NewFeatures:
    old = holding.load()
    decoding = replace(old.header.decoding, modified_ns=modified_ns(source.video))
    header = replace(old.header, decoding=decoding)
    return NewFeatures(header, old.streams, old.times, old.skipped, old.movement)


def _completed(holding: Holding, new: Extracted, view: View) -> NewFeatures:
    """The passes that were stored, with those that have just been computed."""
    features = new.features(view, holding.recipe)
    if not holding.places:
        return features
    old = holding.load()
    if len(old.times) != len(features.times):
        raise InputError(f"{holding.files[0].path}: does not fit its video. Delete it.")
    header = replace(old.header, decoding=new.decoding)
    return replace(features, header=header, streams={**old.streams, **features.streams})


def _described(new: Extracted, seconds: float) -> str:
    share = math.floor(100 * fmean(done.skipped.mean() for done in new.views))
    subjects = [x for view in new.work.views if view for x in view.subjects]
    noun = "actor" if new.work.source.follows_actors else "region"
    regions = f"{counted(len(subjects), noun)} in " * any(new.work.views)
    return (
        f"{regions}{new.decoding.duration:.1f} s of video in {seconds:.1f} s "
        f"({Recipe(tuple(new.work.passes.values()))}, {new.device}, {new.precision}"
        f"{f'; {share}% skipped as unchanged' if share else ''})"
    )


def _shows(stored: FeatureFile, view: View) -> bool:
    """Whether it has that part of the picture, under any name."""
    own = stored.header.view
    return (own and own.shown) == (view and view.shown)
