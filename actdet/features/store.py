"""A folder of feature files: which file belongs to which video, and when one can be reused."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from actdet.errors import InputError
from actdet.features import file, unfinished
from actdet.features.extraction import Extractor
from actdet.features.file import Features, Header, Origin
from actdet.features.recipe import Recipe
from actdet.files import TakenError, locked
from actdet.fingerprints import fingerprint, fingerprint_if_readable
from actdet.inputs import Input, distinct_id


def _tags(recipe: Recipe) -> tuple[str, str]:
    """What follows the id in a file's name: usually, and beside features of other weights."""
    with_weights = "-".join(filter(None, [recipe.tag, recipe.weights[:8]]))
    return f".{recipe.tag}" if recipe.tag else "", f".{with_weights}"


def without_tag(name: str, recipe: Recipe) -> str:
    """The video id in the name of a feature file."""
    usual, with_weights = _tags(recipe)
    return name.removesuffix(with_weights if name.endswith(with_weights) else usual)


@dataclass(frozen=True)
class Kept:
    """A video's feature file, and its id, which differs from the given one if that was taken."""

    id: str
    path: Path
    source: Origin
    extracted_s: float = 0  # of video, where the features are new
    how: str = ""


class FeatureStore:
    def __init__(self, folder: Path, extractor: Extractor) -> None:
        self._folder, self._extractor = folder, extractor
        self._recipe = extractor.recipe

    def ensure(self, video: Input) -> Kept:
        """The video's feature file, which is made unless the folder already holds its features."""
        content = fingerprint(video.path)
        place, header = self._place(video, content)
        pieces = unfinished.folder_for(self._folder, content, self._recipe)
        extracted_s, how = 0.0, f"reusing {place.path}"
        if header and self._serves(header, content) and self._is_sound(place.path, header, video):
            # A stale path would let the next video that lands there pass for this one, changed.
            recorded = Path(header.source.path)
            if recorded == video.path.resolve() or fingerprint_if_readable(recorded) == content:
                return Kept(place.id, place.path, header.source, how=how)
            features = _moved(file.load(place.path), video.path)
        elif elsewhere := self._stored_elsewhere(video, content):
            features, how = elsewhere
        else:
            started = time.monotonic()
            features = self._extractor(video.path, content, pieces, video.fps)
            header, extracted_s = features.header, features.header.source.duration
            how = (
                f"{extracted_s:.1f} s of video in {time.monotonic() - started:.1f} s "
                f"({header.recipe.backbone}, {header.device}, {header.precision})"
            )
        place = self._save(video, features)
        unfinished.discard(pieces)
        return Kept(place.id, place.path, features.header.source, extracted_s, how)

    def _save(self, video: Input, features: Features) -> Input:
        """Another process, on this machine or not, may have taken the name in the meantime."""
        while True:
            with locked(self._folder), suppress(TakenError):
                place, header = self._place(video, features.header.source.fingerprint)
                file.save(place.path, features, is_new=header is None)
                return place

    @staticmethod
    def _is_sound(path: Path, header: Header, video: Input) -> bool:
        """A damaged video may have been copied again, and differ only between the samples."""
        is_newer = video.path.stat().st_mtime > path.stat().st_mtime
        return not (
            header.source.lost and is_newer and header.source.path == str(video.path.resolve())
        )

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

    def _stored_elsewhere(self, video: Input, content: str) -> tuple[Features, str] | None:
        """The features that a renamed or copied video has under its other id."""
        if path := self._by_content.get(content):
            with suppress(InputError):
                features = file.load(path)
                header = features.header
                if self._serves(header, content) and self._is_sound(path, header, video):
                    return _moved(features, video.path), f"reusing {path}"
        return None


def _header_if_readable(path: Path) -> Header | None:
    try:
        return file.load_header(path)
    except InputError:
        return None


def _moved(features: Features, video: Path) -> Features:
    source = replace(features.header.source, path=str(video.resolve()))
    return replace(features, header=replace(features.header, source=source))
