"""Decides which videos and spans are scored, and writes a note on all that is left out."""

import math
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from actdet.errors import ActdetError
from actdet.scoring.scores import PROTOCOLS
from actdet.support.text import counted, listed
from actdet.timeline import (
    CHARADES_SUBMISSION,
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
    unmatched: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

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
) -> EvaluationSet:
    """`matched` holds the labels of predicted videos, by their names in `predictions`.

    `unpredicted` holds the labels of all other videos.
    """
    names = list(predictions.videos)
    if not matched:
        raise ActdetError(_nothing_shared("video", names, unpredicted))
    truth = matched | unpredicted
    evaluation = EvaluationSet(dict(predictions.videos), truth)
    unlabelled = [name for name in names if name not in truth]
    trained_on = [name for name in names if predictions.videos[name].trained_on and name in truth]

    is_default = protocol == "default"
    # Only actdet's JSON lists the videos in which nothing was found. In any other file, a missing
    # video cannot be told from one without detections.
    was_not_run = is_default and bool(predictions.made_by)
    treatment = "left out" if is_default or not PROTOCOLS[protocol] else "counted as false"
    evaluation.record(
        "videos_only_in_predictions", unlabelled, "video", f"without labels, {treatment}"
    )
    treatment = "left out" if was_not_run else "counted as missed"
    evaluation.record(
        "videos_only_in_labels", unpredicted, "video", f"without predictions, {treatment}"
    )
    treatment = "left out" if is_default else "scored all the same"
    evaluation.record("videos_trained_on", trained_on, "video", f"used in training, {treatment}")
    if is_default:
        if len(trained_on) == len(matched):
            raise ActdetError(
                "The detector was trained on every labelled video, so a score would be too high. "
                "Score other videos, or pass --protocol activitynet to score these all the same."
            )
        evaluation.drop([*unlabelled, *trained_on, *(unpredicted if was_not_run else [])])
        _keep_coded_spans(evaluation)
    _compare_labels(evaluation, predictions)
    _compare_subjects(evaluation)
    return evaluation


def _keep_coded_spans(evaluation: EvaluationSet) -> None:
    partial = []
    for name, labelled in evaluation.truth.items():
        found = evaluation.found.get(name, VideoTimeline())
        coded = without(labelled.observed, found.lost)
        if coded == [(0, math.inf)]:
            continue
        evaluation.truth[name] = replace(
            labelled, segments=within(labelled.segments, coded), coded=coded
        )
        evaluation.found[name] = replace(found, segments=within(found.segments, coded))
        partial.append(name)
    evaluation.record("videos_in_part", partial, "video", "scored only where coded and readable")


def _compare_labels(evaluation: EvaluationSet, predictions: Timeline) -> None:
    true, found = Timeline(evaluation.truth).labels, Timeline(evaluation.found).labels
    if not true:
        raise ActdetError("The labels have no segment in the videos that can be scored.")
    # A detector that knows a label but never found it scores zero. That is no error.
    known = predictions.labels | set(predictions.made_by.get("labels", []))
    if not true & known:
        problem = _nothing_shared("label", predictions.labels or known, true)
        [meant] = get_close_matches(min(known, default=""), sorted(true), 1, 0)
        raise ActdetError(f"{problem} {_how_to_share_labels(predictions, meant)}")
    evaluation.record("labels_only_in_predictions", found - true, "label", "never true, left out")
    if predictions.made_by.get("kind") != CHARADES_SUBMISSION:
        evaluation.record("labels_only_in_labels", true - found, "label", "never predicted")


def _compare_subjects(evaluation: EvaluationSet) -> None:
    found, true = (
        {segment.subject for _, segment in Timeline(side).rows() if segment.subject}
        for side in (evaluation.found, evaluation.truth)
    )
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


def _how_to_share_labels(predictions: Timeline, label: str) -> str:
    made_by = predictions.made_by
    find = f"--find {shlex.quote(f'{label}=...')}"
    if made_by.get("kind") != "ready":
        return "Labels are compared by their exact names, so rename those of one side."
    if "phrases" in made_by:
        return f"A phrase is its own label unless you name it, as in {find}."
    if "examples" in made_by:
        return f"Name each example after your label, as in --like {shlex.quote(f'{label}=...')}."
    return f"Search by name knows only the names of Kinetics. Use {find}, or train a detector."
