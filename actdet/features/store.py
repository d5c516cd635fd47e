"""A folder of feature files: which file belongs to which video, and when one can be reused."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from actdet.errors import InputError
from actdet.features import file
from actdet.features.extraction import Extractor
from actdet.features.file import Features, Header
from actdet.features.recipe import Recipe
from actdet.files import locked
from actdet.inputs import Input, distinct_id
from actdet.video import fingerprint, fingerprint_if_readable

log = logging.getLogger(__name__)


def _tags(recipe: Recipe) -> tuple[str, str]:
    """What follows the id in a file's name: usually, and beside features of other weights."""
    with_weights = "-".join(filter(None, [recipe.tag, recipe.weights[:8]]))
    return f".{recipe.tag}" if recipe.tag else "", f".{with_weights}"


def without_tag(name: str, recipe: Recipe) -> str:
    """The video id in the name of a feature file."""
    usual, with_weights = _tags(recipe)
    return name.removesuffix(with_weights if name.endswith(with_weights) else usual)


class FeatureStore:
    def __init__(self, folder: Path, extractor: Extractor) -> None:
        self._folder, self._extractor = folder, extractor
        self._recipe = extractor.recipe

    def ensure(self, video: Input) -> Input:
        """The video's feature file, which is made unless the folder already holds its features."""
        content = fingerprint(video.path)
        place, header = self._place(video, content)
        if header and self._serves(header, content):
            log.info("%s: reusing %s", video.path, place.path)
            # A stale path would let the next video that lands there pass for this one, changed.
            recorded = Path(header.source.path)
            if recorded == video.path.resolve() or fingerprint_if_readable(recorded) == content:
                return place
            features = _moved(file.load(place.path), video.path)
        else:
            features = self._stored_elsewhere(video, content) or self._extract(video, content)
        with locked(self._folder):
            # Another process may have taken the name in the meantime.
            place, _ = self._place(video, content)
            file.save(place.path, features)
        return place

    def _place(self, video: Input, content: str) -> tuple[Input, Header | None]:
        """Where the video's features belong, and the header of what lies there now."""
        here = str(video.path.resolve())
        vacant: list[tuple[Input, Header | None]] = []
        outdated: list[tuple[Input, Header | None]] = []
        for name in (video.id, distinct_id(video.id, here), distinct_id(video.id, content)):
            for tag in _tags(self._recipe):
                place = Input(name, self._folder / f"{name}{tag}.npz")
                if not place.path.exists():
                    vacant.append((place, None))
                    break
                header = _header_if_readable(place.path)
                if header is None:
                    break
                same_content = header.source.fingerprint == content
                if not same_content and header.source.path != here:
                    break
                if header.recipe == self._recipe:
                    if same_content:
                        return place, header
                    outdated.append((place, header))
                    break
        if not (outdated or vacant):
            raise InputError(f"{video.path}: other files in {self._folder} have taken its name.")
        return (outdated or vacant)[0]

    def _serves(self, header: Header, content: str) -> bool:
        return (
            header.source.fingerprint == content
            and header.recipe == self._recipe
            and self._extractor.hardware.precision in ("auto", header.precision)
        )

    @cached_property
    def _by_content(self) -> dict[str, Path]:
        headers = {path: _header_if_readable(path) for path in sorted(self._folder.rglob("*.npz"))}
        return {
            header.source.fingerprint: path
            for path, header in headers.items()
            if header and self._serves(header, header.source.fingerprint)
        }

    def _stored_elsewhere(self, video: Input, content: str) -> Features | None:
        """The features that a renamed or copied video has under its other id."""
        if path := self._by_content.get(content):
            with suppress(InputError):
                features = file.load(path)
                if self._serves(features.header, content):
                    log.info("%s: reusing %s", video.path, path)
                    return _moved(features, video.path)
        return None

    def _extract(self, video: Input, content: str) -> Features:
        started = time.monotonic()
        features = self._extractor(video.path, content)
        header = features.header
        log.info(
            "%s: %.1f s of video in %.1f s (%s, %s, %s)",
            *(video.path, header.source.duration, time.monotonic() - started),
            *(header.recipe.backbone, header.device, header.precision),
        )
        return features


def _header_if_readable(path: Path) -> Header | None:
    try:
        return file.load_header(path)
    except InputError:
        return None


def _moved(features: Features, video: Path) -> Features:
    source = replace(features.header.source, path=str(video.resolve()))
    return replace(features, header=replace(features.header, source=source))
