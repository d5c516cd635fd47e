"""Decides which videos and spans are scored, and writes a note on all that is left out."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from actdet.errors import ActdetError
from actdet.scoring.agreement import observed_by_both
from actdet.scoring.renaming import known_labels
from actdet.scoring.scores import PROTOCOLS
from actdet.sources import with_suffix
from actdet.subjects import Pairing, pooled, region_names, subjects_of
from actdet.support.text import counted, listed
from actdet.support.windows import quoted
from actdet.timeline import (
    CHARADES_SUBMISSION,
    HOW_TO_CODE,
    Timeline,
    VideoTimeline,
    within,
    without,
)


@dataclass
class EvaluationSet:
    """The predictions and the labels to score, with the same key for the same video."""

    found: dict[str, VideoTimeline]
    truth: dict[str, VideoTimeline]
    between_coders: bool = False  # neither side has scores
    # The videos whose agreement is scored, before any bout is cut at the edge of a coded span.
    uncut: dict[str, tuple[VideoTimeline, VideoTimeline]] = field(default_factory=dict)
    unmatched: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unsought: set[str] = field(default_factory=set)  # true labels that nobody searched for

    @property
    def sought_truth(self) -> dict[str, VideoTimeline]:
        return {
            name: replace(v, segments=[s for s in v.segments if s.label not in self.unsought])
            for name, v in self.truth.items()
        }

    def record(self, key: str, names: Collection[str], noun: str, treatment: str) -> None:
        """Lists `names` in `unmatched`, and notes how they are treated."""
        self.unmatched[key] = sorted(names)
        if names:
            self.notes.append(f"{counted(len(names), noun)} {treatment}: {listed(names)}.")

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            self.found.pop(name, None)
            self.truth.pop(name, None)


def evaluation_set(
    predictions: Timeline,
    matched: dict[str, VideoTimeline],
    unpredicted: dict[str, VideoTimeline],
    protocol: str,
    between_coders: bool,
) -> EvaluationSet:
    """Pairs the predictions with the labels, and keeps what the protocol scores.

    `matched` has the labels of the videos in `predictions`, and `unpredicted` those of all others.
    """
    names = list(predictions.videos)
    if names and not matched:
        raise ActdetError(_nothing_shared("video", names, unpredicted))
    # Labels may share their name with a predicted video that is not theirs.
    others = {
        with_suffix(name, video.fingerprint) if name in predictions.videos else name: video
        for name, video in unpredicted.items()
    }
    evaluation = EvaluationSet(dict(predictions.videos), matched | others, between_coders)
    unlabelled = [name for name in names if name not in matched]
    trained_on = [name for name in matched if predictions.videos[name].trained_on]

    is_default = protocol == "default"
    # Only actdet's own files list the videos in which nothing was found. In any other file, a
    # missing video cannot be told from one without detections.
    was_not_run = is_default and bool(predictions.made_by and names)
    treatment = "left out" if is_default or not PROTOCOLS[protocol] else "counted as false"
    lack = "only in the first file" if between_coders else "without labels"
    evaluation.record("videos_only_in_predictions", unlabelled, "video", f"{lack}, {treatment}")
    treatment = f"without predictions, {'left out' if was_not_run else 'counted as missed'}"
    if between_coders:
        treatment = "only in the second file, left out of the agreement but missed in mAP"
    evaluation.record("videos_only_in_labels", unpredicted, "video", treatment)
    treatment = "left out" if is_default else "scored all the same"
    if is_default:
        trained_on = _keep_unseen_spans(evaluation, trained_on)
    evaluation.record("videos_trained_on", trained_on, "video", f"used in training, {treatment}")
    if is_default:
        if trained_on and len(trained_on) == len(matched):
            raise ActdetError(
                "The detector was trained on every labelled video, so a score would be too high. "
                "Score other videos, or run eval with --protocol activitynet to score these."
            )
        evaluation.drop([*unlabelled, *trained_on, *(others if was_not_run else [])])
    _keep_labelled_regions(evaluation)
    if is_default:
        evaluation.uncut = {
            name: (evaluation.found.get(name, VideoTimeline()), labelled)
            for name, labelled in evaluation.truth.items()
            if name in matched or not between_coders
        }
        _keep_coded_spans(evaluation)
    _compare_labels(evaluation, predictions, is_default)
    _compare_subjects(evaluation)
    return evaluation


def _keep_unseen_spans(evaluation: EvaluationSet, trained_on: list[str]) -> list[str]:
    """Narrows videos to the coded time that was not trained on. Returns those that have none."""
    partly = []
    for name in trained_on:
        labelled, seen = evaluation.truth[name], [(0.0, math.inf)]
        unseen = without(labelled.observed, without(seen, evaluation.found[name].unseen))
        if within(labelled.segments, unseen) or (unseen and labelled.coded is not None):
            evaluation.truth[name] = replace(labelled, coded=unseen)
            partly.append(name)
    treatment = "used in training in part, and scored on the rest"
    evaluation.record("videos_partly_trained_on", partly, "video", treatment)
    return sorted(set(trained_on) - set(partly))


def _keep_labelled_regions(evaluation: EvaluationSet) -> None:
    """Keeps the regions that are subjects in the labels, and the subjects that are regions."""
    scored = (pair for pair in evaluation.found.items() if pair[0] in evaluation.truth)
    regions = {name: names for name, video in scored if (names := region_names(video))}
    if not regions:
        return
    subjects = subjects_of(*evaluation.truth.values())
    has_actors = any(video.tracks for video in evaluation.found.values())
    if has_actors and subjects.isdisjoint(set[str]().union(*regions.values())):
        evaluation.record("subjects_not_actors", subjects, "subject", "not among the actors")
        for name, video in evaluation.truth.items():
            nameless = [replace(s, subject=None) for s in video.segments]
            evaluation.truth[name] = replace(video, segments=nameless)
    pairing, idle = Pairing.of(regions, evaluation.truth), []
    for name, kept in pairing.kept.items():
        found, labelled = evaluation.found[name], evaluation.truth[name]
        if kept is None:
            evaluation.found[name] = pooled(found)
            continue
        idle += [f"{region} in {name}" for region in kept - subjects_of(labelled)]
        found = replace(found, regions=[r for r in found.regions if r.name in kept])
        for side, video in ((evaluation.found, found), (evaluation.truth, labelled)):
            side[name] = replace(video, segments=[s for s in video.segments if s.subject in kept])
        if not kept:
            evaluation.drop([name])
    if not evaluation.found.keys() & evaluation.truth.keys():
        problem = _nothing_shared("subject", set[str]().union(*regions.values()), subjects)
        raise ActdetError(f"{problem} Name each region after its subject, as in --crop NAME=...")
    record, unlabelled = evaluation.record, pairing.unlabelled
    strays = ((name, s) for name, segments in pairing.strays.items() for s in segments)
    unanalysed = {f"{s.subject or '(none)'} in {name}" for name, s in strays}
    as_wholes = [name for name, kept in pairing.kept.items() if kept is None]
    record("regions_only_in_predictions", unlabelled, "region", "that no label names, left out")
    record("subjects_only_in_labels", unanalysed, "subject", "without a region, left out")
    record("regions_without_segments", idle, "region", "in which the labels say nothing happens")
    record("videos_without_subjects", as_wholes, "video", "scored over all regions together")


def _keep_coded_spans(evaluation: EvaluationSet) -> None:
    partial, uncoded, outside = list[str](), list[str](), 0
    for name, labelled in evaluation.truth.items():
        found = evaluation.found.get(name, VideoTimeline())
        coded = observed_by_both(found, labelled)
        if coded == [(0, math.inf)]:
            continue
        evaluation.truth[name] = replace(
            labelled, segments=within(labelled.segments, coded), coded=coded
        )
        evaluation.found[name] = replace(found, segments=within(found.segments, coded))
        (partial if coded else uncoded).append(name)
        outside += sum(not within([segment], coded) for segment in labelled.segments)
    evaluation.drop(uncoded)
    if not evaluation.truth:
        raise ActdetError(
            f"No time is both coded and readable in {listed(uncoded, 3)}, so there is nothing to "
            f"score. {HOW_TO_CODE}"
        )
    evaluation.record("videos_not_coded", uncoded, "video", "without coded time, left out")
    evaluation.record("videos_in_part", partial, "video", "scored only where coded and readable")
    if outside:
        evaluation.notes.append(
            f"{counted(outside, 'labelled segment')} outside the coded and readable time, left out."
        )


def _compare_labels(evaluation: EvaluationSet, predictions: Timeline, is_default: bool) -> None:
    true, found = Timeline(evaluation.truth).labels, Timeline(evaluation.found).labels
    if not true:
        raise ActdetError("The labels have no segment in the videos and times that can be scored.")
    # A detector that knows a label but never found it scores zero, as does finding nothing at all.
    known = known_labels(predictions)
    if predictions.labels and not true & known:
        problem = _nothing_shared("label", predictions.labels, true)
        example = min(predictions.labels)
        [meant] = get_close_matches(example, sorted(true), 1, 0)
        raise ActdetError(f"{problem} {_how_to_share_labels(predictions, example, meant)}")
    if is_default and predictions.made_by.labels and true & known:
        evaluation.unsought = true - known
        evaluation.record("labels_not_sought", true - known, "label", "not searched for, left out")
    extra, missing = "never true, left out", "never predicted"
    if evaluation.between_coders:
        extra, missing = "only in the first file", "only in the second file"
    evaluation.record("labels_only_in_predictions", found - true, "label", extra)
    if predictions.made_by.kind != CHARADES_SUBMISSION:
        unfound = true - found - evaluation.unsought
        evaluation.record("labels_only_in_labels", unfound, "label", missing)


def _compare_subjects(evaluation: EvaluationSet) -> None:
    found, true = (subjects_of(*side.values()) for side in (evaluation.found, evaluation.truth))
    if found and true:
        evaluation.record("subjects_on_one_side", found ^ true, "subject", "on one side only")
    elif len(found | true) > 1:
        side = "predictions" if true else "labels"
        evaluation.notes.append(
            f"The {side} name no subjects, so who does an action is not scored."
        )


def _nothing_shared(noun: str, predicted: Iterable[str], labelled: Iterable[str]) -> str:
    return (
        f"The predictions and the labels share no {noun}. The predictions have "
        f"{listed(predicted, 3) or 'none'}; the labels have {listed(labelled, 3) or 'none'}."
    )


def _how_to_share_labels(predictions: Timeline, predicted: str, label: str) -> str:
    made_by = predictions.made_by
    find = f"--find {quoted(f'{label}=...')}"
    rename = f"--rename {quoted(f'{predicted}={label}')}"
    if not made_by.is_search:
        return f"Labels are compared by their exact names. Pair them up, as in {rename}."
    if made_by.phrases:
        return f"A phrase is its own label. Add {rename}, or name it in detect, as in {find}."
    if made_by.examples:
        like = f"--like {quoted(f'{label}=...')}"
        return f"Add {rename}, or name each example after your label, as in {like}."
    return (
        "Search by name knows only the names of Kinetics. Pair them with yours by --rename "
        f"OLD=NEW, use {find}, or train a detector."
    )
