"""Chooses what to train on, before anything is extracted: the videos, their groups and a recipe."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from actdet.backbones.i3d import SmallI3D
from actdet.errors import ActdetError, UsageError
from actdet.features.given import Given, recipes_of
from actdet.features.recipe import FAST_BACKBONE, Recipe, Sampling, commonest_recipe, recipe_for
from actdet.labels import LabelledView, labelled_views, match
from actdet.sources import with_place
from actdet.support.text import counted, listed
from actdet.timeline import HOW_TO_CODE, Timeline, within
from actdet.training.config import FeaturesTable
from actdet.training.dataset import MIN_STEPS_PER_ACTION, briefest_s

log = logging.getLogger(__name__)

EMPTY_SPAN_S = 0.1  # some formats lengthen `(coded),0,0` to a millisecond or a frame


def labelled_videos(videos: Given, labels: Timeline) -> list[LabelledView]:
    """Pairs videos with their labels. A video without labels is left out, not taken as empty."""
    if not videos:
        raise ActdetError("There is no video to train on.")
    matched, unmatched = match(labels, list(videos))
    unlabelled = [source.id for source in videos if source not in matched]
    absent = [with_place(name, video) for name, video in unmatched.items()]
    if not matched:
        raise ActdetError(
            "The labels name none of these videos. They name "
            f"{listed(absent, 3) or 'none'}; the videos are {listed(unlabelled, 3)}."
        )
    for names, state in ((unlabelled, "without labels"), (absent, "labelled but not given")):
        if names:
            log.warning("Left out %s %s: %s.", counted(len(names), "video"), state, listed(names))
    if not (views := labelled_views(matched)):
        raise ActdetError("No region has labels. Name each after a subject of the labels.")
    views = _with_coded_time(views)
    if subjects := {s.subject for view in views for s in view.labels.segments if s.subject}:
        log.warning(
            "The detector learns what is done, and not by whom: the subjects %s are pooled. To "
            "tell them apart, put the subject into the label, or follow each with --actors.",
            listed(subjects),
        )
    return views


def knows_who(views: Sequence[LabelledView]) -> bool:
    """Whether the labels mostly tell which actor acts, if only because that one is alone."""
    guesses, all_of_them = np.sum([(x.guesses, len(x.labels.segments)) for x in views], axis=0)
    if not (is_known := bool(2 * guesses <= all_of_them)):
        log.warning(
            "The labels do not say which actor acts, so the detector will not either. For that, "
            "give them subjects such as `actor 1`, which `actdet report VIDEO --actors N` shows."
        )
    return is_known


def _with_coded_time(views: list[LabelledView]) -> list[LabelledView]:
    """Keeps the views with coded time. Nothing can be learnt from others, so none is extracted."""
    coded, uncoded = [], set()
    for view in views:
        if any(end - start > EMPTY_SPAN_S for start, end in view.labels.observed):
            coded.append(view)
        else:
            uncoded.add(view.source.id)
    if not coded:
        raise ActdetError(
            f"The labels mark no time as coded in {listed(uncoded, 3)}, so there is nothing to "
            f"train on. {HOW_TO_CODE}"
        )
    has_example = any(within(truth.segments, truth.observed) for _, _, truth, _ in coded)
    if not has_example and any(truth.segments for _, _, truth, _ in views):
        raise ActdetError(
            f"No labelled segment lies in coded time, so there is nothing to learn. {HOW_TO_CODE}"
        )
    if uncoded:
        log.warning(
            "Left out %s without coded time: %s. %s",
            *(counted(len(uncoded), "video"), listed(uncoded), HOW_TO_CODE),
        )
    return coded


def in_groups(
    views: list[LabelledView], column: str | None, folds: int | None
) -> list[LabelledView]:
    """Gives each view the one group that it stays with when the footage is split.

    Groups that share a video are joined, such as two animals that were filmed together. Without a
    `column`, the regions of a recording are a group, if there are enough recordings.
    """
    if column is None:
        if not len(views) > len({view.source for view in views}) >= (folds or 2):
            return views
        return [_in_group(view, frozenset({view.source.id})) for view in views]
    if blank := {source.id for source, _, truth, _ in views if not truth.groups}:
        raise UsageError(
            f"--group {column}: the labels give no value for {listed(blank)}. Fill in that column "
            "of the sheet. `actdet convert LABELS labels.csv` makes a sheet of other formats."
        )
    joined: dict[str, frozenset[str]] = {}
    for _, _, truth, _ in views:
        values = truth.groups.union(*(joined.get(value, ()) for value in truth.groups))
        joined |= dict.fromkeys(values, values)
    if (count := len(set(joined.values()))) < (folds or 2):
        need = f"--folds {folds} needs {folds}" if folds else "scoring needs 2"
        raise UsageError(
            f"--group {column}: the videos form {counted(count, 'group')}, but {need} or more. "
            "Values that occur in the same video count as one group."
        )
    return [_in_group(view, joined[min(view.labels.groups)]) for view in views]


def _in_group(view: LabelledView, groups: frozenset[str]) -> LabelledView:
    return view._replace(labels=replace(view.labels, groups=groups))


def training_recipe(
    videos: Given,
    views: Sequence[LabelledView],
    configured: FeaturesTable,
    backbone: str | None,
    streams: str | None,
    fast: bool,
    point_width: float,
) -> Recipe:
    """The recipe of any stored features that fit the options, or else one made from the options.

    `configured` supplies what the options leave open.
    """
    if stored := commonest_recipe(recipes_of(videos), backbone, streams, fast):
        return stored
    if all(videos.values()):
        stated = {
            f"--backbone {backbone}": backbone,
            f"--streams {streams}": streams,
            "--fast": fast,
        }
        options = " ".join(option for option, value in stated.items() if value)
        raise ActdetError(
            f"{options}: needs other features than these files hold. Name the videos instead."
        )
    streams, view, stride = streams or configured.streams, configured.view, configured.stride
    flow = None if streams == "rgb" else configured.flow
    is_small = fast or views[0].source.follows_actors  # an actor fills its square
    if not (is_small and backbone is None and configured.backbone == "i3d"):
        return recipe_for(backbone or configured.backbone, streams, flow, view, stride, fast)
    recipe = recipe_for(FAST_BACKBONE, streams, flow, view, stride)
    if not fast:
        return recipe.sampled(rate=Sampling.rate)
    row_s = recipe.sampling.window / recipe.sampling.rate / SmallI3D.feature_map.rows_per_step
    if briefest_s(views, point_width) < MIN_STEPS_PER_ACTION * row_s:
        log.info("--fast: a label is too brief for %g frames a second.", recipe.sampling.rate)
        recipe = recipe.sampled(rate=Sampling.rate)
    log.info("--fast: using %s, at %g frames a second.", recipe, recipe.sampling.rate)
    return recipe
