"""What --like names: parts of videos that show an action, or a file of labels."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from actdet import formats
from actdet.errors import ActdetError, Failures, UsageError
from actdet.features.file import FeatureFile
from actdet.features.given import Given, resolve
from actdet.features.npy import ArrayTiming
from actdet.formats import fields
from actdet.formats.read_options import ReadOptions
from actdet.labels import LabelledView, labelled_views, match, read_labels
from actdet.sources import Source, locate
from actdet.support.text import counted, listed, tidy
from actdet.timeline import ReadAs, Segment, Span, Timeline, VideoTimeline

log = logging.getLogger(__name__)

_SPAN = re.compile(r"(.+)@([\d:.,]+)-([\d:.,]+)", re.DOTALL)


@dataclass(frozen=True)
class ExampleClip:
    """One value of --like."""

    path: Path
    span: Span | None  # None: all of the video
    name: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """`[NAME=]VIDEO[@START-END]`. The name of a file that exists may hold `=` and `@` too."""
        span = None
        if not Path(text).exists() and (parts := _SPAN.fullmatch(text)):
            try:
                start, end = fields.span(
                    [fields.seconds(time, "a time") for time in parts.groups()[1:]]
                )
            except ValueError as error:
                raise UsageError(f"--like {text}: {error}.") from error
            text, span = parts[1], (start, end)
        splits = [
            ("", text),
            *((text[: m.start()], text[m.end() :]) for m in re.finditer("=", text)),
        ]
        for name, path in splits:
            if path and Path(path).exists():
                return cls(Path(path), span, tidy(name) or None)
        raise UsageError(
            f"--like {text}: no such file. Give its path, as in [NAME=]VIDEO@START-END."
        )

    def __str__(self) -> str:
        return self.path.stem + ("@{:g}-{:g}".format(*self.span) if self.span else "")

    @property
    def is_labels(self) -> bool:
        return formats.has_timeline_name(self.path)


def example_videos(
    examples: Sequence[ExampleClip],
    searched: Given,
    timing: ArrayTiming,
    read_as: ReadAs,
    follow: Callable[[Given], Given],
) -> tuple[list[LabelledView], Given]:
    """The examples, and their videos. Coded spans show that nothing else happens there."""
    regions = tuple(
        dict.fromkeys(region for x in searched if not x.follows_actors for region in x.regions)
    )
    named = {source.path: source for source, files in searched.items() if not files}
    given: dict[Source, Sequence[FeatureFile]] = dict(searched)
    views: list[LabelledView] = []

    def source_at(path: Path) -> Source:
        """A video that is also searched keeps the id that it has there, and so its features."""
        if not (found := resolve(path, read_as, timing, Failures())):
            raise ActdetError(f"--like {path}: this example cannot be used.")
        [(source, files)] = found.items()
        if (same := named.get(source.path)) and not (files and same.regions[1:]):
            return same
        source = source if files else replace(source, regions=regions)
        given[source] = [*given.get(source, ()), *files]
        return source

    def views_of(matched: dict[Source, VideoTimeline]) -> list[LabelledView]:
        followed = follow({source: given[source] for source in matched})
        if len(followed) < len(matched):
            raise ActdetError("--like: the actors of its examples cannot be followed.")
        given.update(followed)
        return labelled_views(dict(zip(followed, matched.values(), strict=True)))

    clips = [example for example in examples if not example.is_labels]
    unnamed = next((f"like {clip}" for clip in clips if not clip.name), "")
    for path in dict.fromkeys(clip.path for clip in clips):
        segments = [
            Segment(clip.name or unnamed, start, end, place=f"--like {clip}")
            for clip in clips
            for start, end in [clip.span or (0, math.inf)]
            if clip.path == path
        ]
        is_split = (source := source_at(path)).regions[1:] and not source.follows_actors
        shown = [] if is_split else views_of({source: VideoTimeline(segments, coded=[])})
        if is_split or any(view.guesses for view in shown):
            raise UsageError(
                f"--like {path}: does not say in which region the action is, or whose it is. Give "
                "a file of labels with subjects, or that region's feature file."
            )
        views += shown

    for example in (example for example in examples if example.is_labels):
        if example.name or example.span:
            raise UsageError(f"--like {example.path}: a file of labels takes no name and no times.")
        labels = read_labels(example.path, None, ReadOptions())
        matched, unmatched = match(labels, list(searched))
        located = locate(Timeline(unmatched), (), [example.path.parent])
        views += views_of(matched)
        for name, source in located.items():
            views += views_of({source_at(source.video): unmatched[name]})
        if missing := unmatched.keys() - located.keys():
            problem = f"--like {example.path}: {counted(len(missing), 'video')} cannot be found"
            if not (matched or located):
                raise ActdetError(f"{problem}: {listed(missing)}. Add them to the inputs.")
            log.warning("%s, so their labels are left out: %s.", problem, listed(missing))
    return views, {view.source: given[view.source] for view in views}
