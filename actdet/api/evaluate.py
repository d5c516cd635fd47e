"""The function that scores predictions against labels, or one coder against another."""

import math
from dataclasses import replace
from pathlib import Path

from actdet import formats
from actdet.api.keywords import takes
from actdet.api.options import EvaluateOptions
from actdet.errors import ActdetError, UsageError
from actdet.labels import check_units, match_timeline, read_labels, with_videos
from actdet.scoring import agreement, diagnosis
from actdet.scoring.agreement import Agreement, Comparison
from actdet.scoring.evaluation_set import EvaluationSet, evaluation_set
from actdet.scoring.renaming import renamed
from actdet.scoring.scores import PROTOCOLS, Scores, score
from actdet.sources import locate
from actdet.support.text import counted, listed
from actdet.timeline import CHARADES_SUBMISSION, Timeline, VideoTimeline

DIAGNOSED_TIOU = 0.5  # or the nearest that is scored


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Scores:
    """Scores predictions against labels. Either may be a file, a `Timeline` or a DataFrame.

    If neither has scores, they are the labels of two coders.
    """
    protocol, tiou = options.protocol, options.tiou
    if protocol not in PROTOCOLS:
        raise UsageError(f"--protocol {protocol}: use {', '.join(PROTOCOLS)}.")
    if not tiou or not all(0 < threshold <= 1 for threshold in tiou):
        raise UsageError("--tiou: give overlaps above 0 and up to 1, such as 0.3,0.5.")
    if options.diagnose and not PROTOCOLS[protocol]:
        raise UsageError(f"--diagnose: is about segments, which the {protocol} protocol lacks.")
    found = formats.read(options.predictions).in_regions(options.regions)
    truth = read_labels(options.labels, options.subset, options.read_options)
    if truth.is_scored and found.videos and not found.is_scored:
        raise UsageError("The labels have scores and the predictions none. Name predictions first.")
    if found.made_by.kind == CHARADES_SUBMISSION and protocol != "charades":
        raise UsageError("A Charades submission holds no times. Score it with --protocol charades.")
    if options.videos:
        found = with_videos(found.read_as(options.read_as), options.videos)
    found = renamed(found, options.rename, truth)
    matched, unpredicted = match_timeline(truth, found)
    for name, labelled in matched.items() if protocol == "default" else ():
        if (video := found.videos[name]).duration and not video.lost:
            check_units(name, labelled, video.duration)
    # A file without a segment or a coded span is a detector's that found nothing.
    is_coding = any(video.with_marks().segments for video in found.videos.values())
    between_coders = (
        protocol == "default" and is_coding and not (found.is_scored or truth.is_scored)
    )
    scope = evaluation_set(found, matched, unpredicted, protocol, between_coders)
    if not PROTOCOLS[protocol] and not any(video.steps for video in scope.found.values()):
        raise ActdetError(
            f"The predictions have no per-step scores, which the {protocol} protocol needs. "
            "Use the JSON timeline of a dense detector such as pdan."
        )
    notes = scope.notes
    files = formats.files_of(options.predictions)
    if found.is_scored and protocol == "default" and not all(map(formats.holds_trained_on, files)):
        notes.append(
            "The predictions' format cannot mark the videos that the detector was trained on, so "
            "such videos may be scored too. JSON and sheets can."
        )
    threshold = found.made_by.threshold
    if threshold and (PROTOCOLS[protocol] or found.made_by.is_search):
        notes.append(
            f"The predictions were cut at a score of {threshold}, which lowers mAP. "
            "For a benchmark, detect with --threshold 0."
        )
    # In a benchmark, the official scorers never match the odd segment without length.
    point_width = options.point_width if protocol == "default" or truth.instant_labels else 0
    scores = score(
        scope.found,
        scope.sought_truth,
        protocol,
        tiou,
        with_confidence=True,
        point_width=point_width,
    )
    if point_width and (instants := truth.instant_labels & scores.per_class.keys()):
        notes.append(
            f"An instant is found by a detection within {point_width / 2:g} s of it, at any tIoU. "
            f"That is half of --point-width, and applies to {listed(instants)}."
        )
    if options.diagnose:
        frame_aps = {k: c.frame_ap for k, c in scores.per_class.items()}
        overlap = min(tiou, key=lambda value: abs(value - DIAGNOSED_TIOU))
        scores = replace(
            scores,
            diagnosis=diagnosis.diagnose(scope.found, scope.truth, overlap, point_width, frame_aps),
        )
    if protocol == "default":
        agreed, its_notes = _agreement(found, truth, scope, options)
        kappas = {label: c.kappa for label, c in agreed.per_class.items()} if agreed else {}
        per_class = {k: replace(c, kappa=kappas.get(k)) for k, c in scores.per_class.items()}
        scores, notes = replace(scores, per_class=per_class, agreement=agreed), its_notes + notes
    return replace(scores, threshold=threshold, unmatched=scope.unmatched, notes=notes)


def _agreement(
    found: Timeline, truth: Timeline, scope: EvaluationSet, options: EvaluateOptions
) -> tuple[Agreement | None, list[str]]:
    """The agreement, if it can be scored, and the notes on it."""
    pairs, threshold = scope.uncut, found.made_by.threshold
    is_ranked_list = found.is_ranked_list
    if is_ranked_list and (threshold := found.made_by.default_threshold):
        is_ranked_list = False
        cut = Timeline({name: pair[0] for name, pair in pairs.items()}).above(threshold).videos
        pairs = {name: (cut[name], true) for name, (_, true) in pairs.items()}
    if is_ranked_list or truth.is_ranked_list:
        side = "predictions" if is_ranked_list else "labels"
        return None, [
            f"Kappa and the agreement of bouts are not scored, because the {side} list every "
            "guess, however unlikely. For those, run detect at its default threshold."
        ]
    videos, notes = _comparisons(pairs, formats.folders_near(options.predictions, options.labels))
    if not videos:
        return None, [*notes, "Agreement is not scored, because no time is clear on both sides."]
    labels = Timeline(scope.truth).labels - scope.unsought
    if scope.between_coders:  # neither is the truth, so the labels of both count
        labels = {s.label for v in videos for s in v.found.segments + v.true.segments}
    by_subject = agreement.labels_by_subject(videos, labels)
    if by_subject is not None and (pooled := labels - by_subject):
        notes.append(
            f"The agreement of {counted(len(pooled), 'label')} ignores who acts, because some "
            f"segments have no subject: {listed(pooled)}."
        )
    per_class = agreement.score_agreement(videos, labels, by_subject or (), options.point_width)
    agreed = Agreement(
        between_coders=scope.between_coders,
        videos=len(videos),
        observed_s=sum(agreement.length(video.observed) for video in videos),
        by_subject=bool(by_subject),
        threshold=threshold,
        mean_kappa=agreement.mean_kappa(per_class.values()),
        per_class=per_class,
    )
    return agreed, notes


def _comparisons(
    pairs: dict[str, tuple[VideoTimeline, VideoTimeline]], folders: list[Path]
) -> tuple[list[Comparison], list[str]]:
    """The videos that have time to compare, and a note on those whose end had to be assumed."""

    def is_open_ended(found: VideoTimeline, true: VideoTimeline) -> bool:
        observed = agreement.compared_time(found, true, found.duration or true.duration or math.inf)
        return bool(observed) and observed[-1][1] == math.inf

    sought = {
        name: one.joined(other) for name, (one, other) in pairs.items() if is_open_ended(one, other)
    }
    files, videos, assumed = locate(Timeline(sought), (), folders), [], []
    for name, (found, true) in pairs.items():
        duration = found.duration or true.duration or math.inf
        if name in files and (duration := files[name].stated_duration):
            check_units(name, sought[name], duration)
        elif name in sought:
            duration = _last_time(found, true)
            assumed.append(name)
        if observed := agreement.compared_time(found, true, duration):
            videos.append(Comparison(found, true, observed))
    note = (
        f"{counted(len(assumed), 'video')} of unknown length, taken to end with the last segment, "
        f"which can lower kappa: {listed(assumed, 3)}. Say where they are with --videos, or give "
        "each a (coded) row."
    )
    return videos, [note] if assumed else []


def _last_time(*videos: VideoTimeline) -> float:
    """The last time that they mention. Intervals are half-open, so an instant needs a bit more."""
    segments = [segment for video in videos for segment in video.with_marks().segments]
    times = [t for s in segments for t in (math.nextafter(s.start, math.inf), s.end)]
    return max((time for time in times if time < math.inf), default=0)
