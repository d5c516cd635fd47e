"""What --actors and --tracks ask for: each video with its actors as its views."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from actdet import formats
from actdet.errors import Failures, InputError, UsageError
from actdet.features.file import Decoding
from actdet.features.given import Given
from actdet.inputs import MAX_REGIONS, Paths, as_paths
from actdet.sources import Source, View
from actdet.support.arrays import Flags
from actdet.support.text import counted
from actdet.timeline import Region
from actdet.tracking.files import Imported, read_tracks
from actdet.tracks import Track
from actdet.video.excerpts import Excerpts

log = logging.getLogger(__name__)

AUTO, FROM_FILES = "auto", "tracks"
MAX_ACTORS = 100


class Followed(NamedTuple):
    actors: list[Region]  # one for each track. A view without any has one without a track
    touching: Mapping[str, Flags]  # by actor and tick, where it could not be told from another
    decoding: Decoding


@dataclass(frozen=True)
class Following:
    method: str | None  # a number of actors, `AUTO` or `FROM_FILES`
    files: Sequence[Path] = ()

    @classmethod
    def of(cls, actors: int | str | None, tracks: Paths, default: str | None = None) -> Self:
        if (files := as_paths(tracks)) and actors is not None:
            raise UsageError("--actors and --tracks: give one of them.")
        if actors is None:
            return cls(FROM_FILES if files else default, files)
        if str(actors) not in (AUTO, *map(str, range(1, MAX_ACTORS + 1))):
            raise UsageError(f"--actors {actors}: give auto, or a number from 1 to {MAX_ACTORS}.")
        return cls(str(actors))

    @property
    def inputs(self) -> list[Path]:
        return [file for path in self.files for file in formats.files_of(path)]

    def in_views(self, given: Given, failures: Failures) -> Given:
        """The videos with their actors as views. Feature files must already be of actors."""
        if not self.method:
            return given
        follow = self.for_videos([source for source, files in given.items() if not files])

        def with_views(source: Source) -> Source:
            if not given[source]:
                return replace(source, regions=_packed(source, follow(source).actors))
            if not source.follows_actors:
                raise InputError(f"{source.id}: its features are not of actors. Name its video.")
            return source

        return dict(failures.each(lambda source: (with_views(source), given[source]), given))

    def for_videos(self, sources: Sequence[Source]) -> Callable[[Source], Followed]:
        """What follows the actors of one of them. Files of tracks are read once for all."""
        if self.method == FROM_FILES and sources:
            if not self.files:
                raise UsageError("The detector was trained with --tracks. Give that, or --actors.")
            if any(source.regions for source in sources):
                raise UsageError("--crop and --tracks: give one of them.")
        imported = read_tracks(self.files, sources)

        def follow(source: Source) -> Followed:
            found = _from_files(source, imported) if self.files else self._from_the_picture(source)
            digest = hashlib.sha256(repr(found.actors).encode()).hexdigest()[:8]
            actors = [replace(x, tracking=f"{self.method} {digest}") for x in found.actors]
            return found._replace(actors=actors)

        return follow

    def _from_the_picture(self, source: Source) -> Followed:
        from actdet.tracking.camera import actors_in  # SciPy is slow to import

        count = None if self.method == AUTO else int(self.method or 0)
        found, actors, touching = actors_in(source, count), [], {}
        for view, ((left, top, width, height), of_view) in zip(
            source.views, found.views, strict=True
        ):
            box = left, top, width, height
            for number, (first, rows) in enumerate(of_view, 1):
                name = actor_name(view, number, count)
                boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
                actors.append(Region(name, box, (Track.of(name, first, boxes),)))
                touching[name] = rows[:, 4] > 0
            if len(of_view) < (count or 1):
                log.warning(
                    "%s: found %s%s. An actor must move at some time, stand out from the scene, "
                    "and not be tiny, for which --crop helps.",
                    *(source, counted(len(of_view), "actor"), f" in {view}" if view else ""),
                )
            actors += [] if of_view else [Region(actor_name(view, 1, count), box)]
        return Followed(actors, touching, found.decoding)


def _from_files(source: Source, imported: Mapping[Source, list[Imported]]) -> Followed:
    if source not in imported:
        raise InputError(f"{source}: --tracks has none for a video of this name.")
    with Excerpts(source.video, None, source.read_as) as video:
        is_stated = video.origin is not None and video.claimed_duration
        decoding = Decoding(is_stated or video.decoded_duration(), assumed_fps=video.assumed_fps)
        box, rate = (0, 0, *video.size), video.frame_rate
    tracks = [x.as_track(box[2:], rate, decoding.duration) for x in imported[source]]
    actors = [Region(track.name, box, (track,)) for track in tracks if len(track.boxes)]
    if not actors:
        raise InputError(f"{source}: its tracks lie outside its picture or after its end.")
    return Followed(actors, {}, decoding)


def actor_name(view: View, number: int, count: int | None) -> str:
    """A region with one actor lends it its name."""
    if not (view and view.name):
        return f"actor {number}"
    return view.name if count == 1 else f"{view.name} actor {number}"


def _packed(source: Source, actors: Sequence[Region]) -> tuple[Region, ...]:
    """Actors who come one after another share a view, so a day of visits costs what one does."""
    views: list[Region] = []
    for actor in sorted(actors, key=lambda x: x.tracks[0].first if x.tracks else 0):
        for index, view in enumerate(views):
            if view.box == actor.box and view.tracks[-1].span[1] <= actor.tracks[0].span[0]:
                views[index] = replace(view, tracks=view.tracks + actor.tracks)
                break
        else:
            views.append(actor)
    if len(views) > MAX_REGIONS:
        raise InputError(f"{source}: has over the limit of {MAX_REGIONS} actors at once.")
    return tuple(views)
