"""Scores and their diagnosis, as tables in the terminal."""

import textwrap
from dataclasses import astuple, replace
from typing import TYPE_CHECKING

from actdet.cli.console import print_table
from actdet.scoring.agreement import MIN_OBSERVATIONS, Agreement, TotalsAgreement
from actdet.scoring.diagnosis import Diagnosis
from actdet.scoring.scores import Scores
from actdet.support.text import clock_time, counted, listed, printable

if TYPE_CHECKING:
    from actdet.api.train import Training
    from actdet.training.pilots import LearningCurve


def print_scores(scores: Scores, scope: str) -> None:
    agreement = scores.agreement
    if not (agreement and agreement.between_coders):  # without scores, nothing is ranked
        _print_average_precision(scores, scope)
    if agreement:
        _print_agreement(agreement)


def _print_average_precision(scores: Scores, scope: str) -> None:
    classes = scores.per_class
    header = ["label", "segments", *(f"@{threshold:g}" for threshold in scores.tiou)]
    rows = [[label, str(c.segments), *map(_percent, c.ap)] for label, c in classes.items()]
    rows.append(["mAP", str(sum(c.segments for c in classes.values())), *map(_percent, scores.map)])
    for title, values in (
        ("average", [*(c.average_ap for c in classes.values()), scores.average_map]),
        ("frame", [*(c.frame_ap for c in classes.values()), scores.frame_map]),
    ):
        if values[-1] is not None:
            header.append(title)
            rows = [[*row, _percent(value)] for row, value in zip(rows, values, strict=True)]
    if counts := scores.at_threshold:
        for title, shares in zip(("precision", "recall", "F1"), astuple(counts), strict=True):
            rows.append([title, "", *map(_percent, shares), "", ""][: len(header)])
    print(f"Average precision (%) {scope}")
    print_table(header, rows, "<".ljust(len(header), ">"))
    if counts:
        cut = (
            f"all that scores {scores.threshold:g} or more" if scores.threshold else "all segments"
        )
        print(f"Precision, recall and F1 are of {cut}.")
    if interval := scores.average_map_interval:
        low, high = map(_percent, interval)
        print(f"Average mAP, 95% interval over videos: {low} to {high}.")
    if intervals := scores.intervals:
        print(
            f"The 90% intervals hold {100 * intervals.coverage:.0f}% of {intervals.boundaries:,} "
            f"matched boundaries. They are {intervals.mean_width:.2f} s wide on average, where "
            f"one fixed width would need {intervals.fixed_width:.2f} s."
        )
    print(flush=True)


def _print_agreement(agreement: Agreement) -> None:
    classes = agreement.per_class
    sides = ["first", "second"] if agreement.between_coders else ["found", "true"]
    rows = [
        ["label", "kappa", *sides, "diff.", "ICC", *sides, "diff.", "ICC"],
        *(
            [label, _coefficient(c.kappa), *_totals(c.count), *_totals(c.total_s)]
            for label, c in classes.items()
        ),
        ["mean", _coefficient(agreement.mean_kappa), *[""] * 8],
    ]
    who = "two coders" if agreement.between_coders else "the detector and the labels"
    videos, observed = counted(agreement.videos, "video"), clock_time(agreement.observed_s)
    print(f"Agreement of {who} on {videos}, {observed} in all")
    print_table(["", "", "bouts", "", "", "", "seconds", "", "", ""], rows, "<".ljust(10, ">"))
    unit = "subject and video" if agreement.by_subject else "video"
    text = f"Kappa is Cohen's, over time. Bouts and seconds are means per {unit}, and ICC(2,1) "
    if all(c.observations < MIN_OBSERVATIONS for c in classes.values()):
        text += f"needs at least {MIN_OBSERVATIONS} of those."
    else:
        text += "is their agreement across those."
    if agreement.threshold:
        text += f" All segments that score {agreement.threshold:g} or more count."
    if agreement.between_coders:
        text += " Neither file has scores, so average precision is not shown."
    print(textwrap.fill(text, 80), end="\n\n", flush=True)


def _totals(totals: TotalsAgreement) -> list[str]:
    means = f"{totals.found:,.1f}", f"{totals.true:,.1f}", f"{totals.mean_difference:+z,.1f}"
    return [*means, _coefficient(totals.icc)]


def _coefficient(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"


def print_training_scores(training: "Training", is_grouped: bool) -> None:
    # This imports torch, which `eval` must not.
    from actdet.training import held_out, thresholds

    units = "groups" if is_grouped else "videos"
    if scores := training.cross_validation:
        scope = f"cross-validated on {counted(scores.videos, 'video')}"
    else:
        scores, scope = training.scores, training.scope
    # That interval is for many videos, and would be taken for the range on a few.
    print_scores(replace(scores, average_map_interval=None), scope)
    if training.cross_validation:  # otherwise the thresholds were tuned on these very counts
        print(f"At the default threshold, with tIoU {thresholds.THRESHOLD_TIOU}")
        rows = [
            [label, f"{c.found:,} of {c.segments:,}", f"{c.false_alarms_per_hour:,.1f}"]
            for label, c in training.at_threshold.items()
        ]
        print_table(["label", "found", "false alarms an hour"], rows, "<>>")
        print()
    if expected := training.expected_on_new:
        low, high = (f"{100 * bound:.0f}" for bound in expected)
        trust = (
            f"On only {held_out.FEW_VIDEOS} new {units}, expect an average mAP of {low} to {high}. "
            "So few often lack the rare labels, and then score higher."
        )
    else:
        trust = (
            "There is too little to judge by, so these scores may be far off. A reliable score "
            f"needs at least {held_out.MIN_SEGMENTS_TO_JUDGE} held-out segments, and at least "
            f"{held_out.MIN_VIDEOS_TO_JUDGE} held-out {units}."
        )
    if not training.cross_validation:
        trust += " For a better estimate, with misses and false alarms, add --folds K."
    notes = [trust]
    notes += [_advice_from(training.learning_curve)] if training.learning_curve else []
    notes += [
        f"These labels exclude each other, so only one is reported at a time: {listed(states, 12)}."
        for states in training.states
    ]
    for note in notes:
        print(textwrap.fill(printable(note), 80, break_on_hyphens=False), end="\n\n", flush=True)


def _advice_from(curve: "LearningCurve") -> str:
    advice = (
        f"More labels would probably {'help' if curve.is_rising else 'add little'}. In a quick "
        f"trial, average mAP went from {_percent(curve.from_one_third)} with a third of the videos "
        f"to {_percent(curve.from_two_thirds)} with two thirds."
    )
    if curve.is_rising and curve.still_improving:
        advice += f" These gained most: {listed(curve.still_improving, sort=False)}."
    if curve.too_rare:
        advice += f" These need more examples to be learnt at all: {listed(curve.too_rare)}."
    return advice


def print_diagnosis(diagnosis: Diagnosis) -> None:
    errors = diagnosis.false_positives
    print(f"At tIoU {diagnosis.tiou:g}, right: {counted(diagnosis.true_positives, 'segment')}.")
    rows = [[kind, f"{e.count:,}", _percent(e.cost)] for kind, e in errors.items()]
    print_table(["false positives", "count", "mAP lost"], rows, "<>>")
    if diagnosis.advice:
        print(textwrap.fill(diagnosis.advice, 80))
    for title, groups in (
        ("by length", diagnosis.by_length),
        ("by the label's duration", diagnosis.by_duration),
        ("by concurrency", diagnosis.by_concurrency),
    ):
        header = [title, "segments", "missed", "mAP", "frame mAP"]
        columns = 4 + any(group.frame_map is not None for group in groups.values())
        rows = [
            [name, f"{g.segments:,}", f"{g.missed:,}", _percent(g.map), _percent(g.frame_map)]
            for name, g in groups.items()
        ]
        print()
        print_table(header[:columns], [row[:columns] for row in rows], "<>>>>"[:columns])
    if diagnosis.confusions:
        rows = [[c.true, c.found, f"{c.count:,}"] for c in diagnosis.confusions]
        print()
        print_table(["true label", "taken for", "count"], rows, "<<>")
    print(flush=True)


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"
