"""Brings together what a training reads: videos, their labels, and features of one recipe."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from actdet.batch import Batch
from actdet.errors import ActdetError, InputError
from actdet.features.extraction import recipe_for
from actdet.features.recipe import Recipe
from actdet.features.runtimes import Hardware
from actdet.features.selection import Subject, Supply, commonest_recipe
from actdet.labels import check_coded_to_the_end, check_units
from actdet.matching import match, with_places
from actdet.outside_results import Proposals
from actdet.text import counted, listed
from actdet.timeline import Timeline, VideoTimeline
from actdet.training.footage import Stretch, coded_steps

log = logging.getLogger(__name__)

# How far bare features may be from the length that their labels state.
SLACK_S, SLACK_SHARE = 2.0, 0.1


@dataclass
class _Video:
    subject: Subject
    fingerprint: str
    whole: Stretch
    coded: list[tuple[int, int]]  # steps


class Material:
    def __init__(
        self,
        subjects: list[Subject],
        labels: Timeline,
        streams: str | None,
        extraction: Mapping[str, Any],
        hardware: Hardware,
        batch: Batch,
    ) -> None:
        labelled = _labelled(subjects, labels)
        # Before the extraction, which may take hours.
        check_coded_to_the_end([(s.id, truth, s.stated_duration) for s, truth in labelled])
        self.subjects = [subject for subject, _ in labelled]
        self.recipe, self._hardware = _recipe(self.subjects, streams, extraction), hardware

        def load(pair: tuple[Subject, VideoTimeline]) -> _Video:
            subject, truth = pair
            name, features = supply.get(subject, batch)
            source = features.header.source
            if subject.is_bare:
                _check_length(source.path, source.duration, truth.duration)
            if not source.lost:
                check_units(name, truth, source.duration)
            whole = Stretch(name, features.streams, features.edges, truth.segments)
            check_coded_to_the_end([(name, truth, source.duration)])
            coded = coded_steps(whole, source, truth)
            return _Video(subject, source.fingerprint, whole, coded)

        with Supply(self.subjects, self.recipe, hardware) as supply:
            self._videos = list(batch.each(load, labelled))
        if not self.footage:
            raise ActdetError("No labelled video could be used, so there is nothing to train on.")
        widths = {x.shape[1]: v.subject.id for v in self._videos for x in v.whole.streams.values()}
        if len(widths) > 1:
            examples = " and ".join(f"{width} ({name})" for width, name in widths.items())
            raise ActdetError(
                f"The features differ in width: {examples}. Use those of one network."
            )

    @property
    def footage(self) -> list[Stretch]:
        return [video.whole.part(*steps) for video in self._videos for steps in video.coded]

    @property
    def fingerprints(self) -> list[str]:
        return sorted({video.fingerprint for video in self._videos})

    def add_proposals(self, proposals: Proposals) -> None:
        for video in self._videos:
            video.whole = replace(video.whole, proposals=proposals.of(video.subject))

    def add_mirrored(self) -> None:
        """Takes the features of the mirrored videos, where they are stored or can be extracted."""
        if any(video.subject.video for video in self._videos):
            log.info("Extracting the videos mirrored. --set mirror=false saves that time.")
        subjects = [video.subject for video in self._videos]
        with Supply(subjects, self.recipe.mirrored, self._hardware) as supply:
            for video in self._videos:
                if video.subject.is_bare or not supply.has(video.subject):
                    continue
                # Any damage has been reported with the video itself.
                _, features = supply.get(video.subject, batch=None)
                if len(features.times) == video.whole.steps:
                    video.whole = replace(video.whole, mirrored=features.streams)
        if count := sum(video.whole.mirrored is not None for video in self._videos):
            log.info("Learning from %s mirrored too.", counted(count, "video"))


def _recipe(subjects: list[Subject], streams: str | None, extraction: Mapping[str, Any]) -> Recipe:
    """That of the stored features. Only for videos alone does `extraction` decide."""
    if stored := commonest_recipe(subjects, streams, only_fast=extraction["fast"]):
        return stored
    if extraction["fast"] and not any(subject.video for subject in subjects):
        raise ActdetError("--fast: the features were not extracted with it. Name the videos.")
    if streams and not any(subject.video for subject in subjects):
        raise ActdetError(f"--streams {streams}: the features do not hold that. Extract it first.")
    streams = streams or extraction["streams"]
    flow = None if streams == "rgb" else extraction["flow"]
    return recipe_for(
        "i3d", streams, flow, *(extraction[key] for key in ("view", "stride", "fast"))
    )


def _check_length(path: str, duration: float, stated: float | None) -> None:
    if stated and abs(duration - stated) > SLACK_S + SLACK_SHARE * stated:
        raise InputError(
            f"{path}: lasts {duration:.1f} s at this --rate and --stride, but its labels say "
            f"{stated:.1f} s. Check both."
        )


def _labelled(subjects: list[Subject], labels: Timeline) -> list[tuple[Subject, VideoTimeline]]:
    """Pairs videos with their labels. A video without labels is unknown, and not empty."""
    if not subjects:
        raise ActdetError("There is no video to train on.")
    matched, unmatched = match(labels, [subject.known for subject in subjects])
    unlabelled = [subject.id for index, subject in enumerate(subjects) if index not in matched]
    absent = with_places(unmatched)
    if not matched:
        raise ActdetError(
            "The labels name none of these videos. They name "
            f"{listed(absent, 3) or 'none'}; the videos are {listed(unlabelled, 3)}."
        )
    for names, state in ((unlabelled, "without labels"), (absent, "labelled but not given")):
        if names:
            log.warning("Left out %s %s: %s.", counted(len(names), "video"), state, listed(names))
    if actors := {s.subject for video in matched.values() for s in video.segments if s.subject}:
        log.warning(
            "The detector learns what is done, and not by whom: the subjects %s are pooled. To "
            "tell them apart, put the subject into the label.",
            listed(actors),
        )
    return [(subjects[index], video) for index, video in matched.items()]
