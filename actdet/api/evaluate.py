from dataclasses import replace

from actdet import formats
from actdet.api.keywords import takes
from actdet.api.options import EvaluateOptions
from actdet.errors import ActdetError, UsageError
from actdet.labels import check_units, match_timeline, read_labels
from actdet.scoring import diagnosis
from actdet.scoring.evaluation_set import evaluation_set
from actdet.scoring.scores import PROTOCOLS, Scores, score
from actdet.timeline import CHARADES_SUBMISSION

DIAGNOSED_TIOU = 0.5  # or the nearest that is scored


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Scores:
    """Scores predictions against labels. Either may be a file, a `Timeline` or a DataFrame."""
    protocol, tiou = options.protocol, options.tiou
    if protocol not in PROTOCOLS:
        raise UsageError(f"--protocol {protocol}: use {', '.join(PROTOCOLS)}.")
    if not tiou or not all(0 < threshold <= 1 for threshold in tiou):
        raise UsageError("--tiou: give overlaps above 0 and up to 1, such as 0.3,0.5.")
    if options.diagnose and not PROTOCOLS[protocol]:
        raise UsageError(f"--diagnose: is about segments, which the {protocol} protocol lacks.")
    found = formats.read_predictions(options.predictions)
    truth = read_labels(options.labels, options.subset, options.read_options)
    if truth.is_scored and found.videos and not found.is_scored:
        raise UsageError("The labels have scores and the predictions none. Name predictions first.")
    if found.made_by.get("kind") == CHARADES_SUBMISSION and protocol != "charades":
        raise UsageError("A Charades submission holds no times. Score it with --protocol charades.")
    matched, unpredicted = match_timeline(truth, found)
    for name, labelled in matched.items() if protocol == "default" else ():
        if (video := found.videos[name]).duration and not video.lost:
            check_units(name, labelled, video.duration)
    scope = evaluation_set(found, matched, unpredicted, protocol)
    if not PROTOCOLS[protocol] and not any(video.steps for video in scope.found.values()):
        raise ActdetError(
            f"The predictions have no per-step scores, which the {protocol} protocol needs. "
            "Use the JSON timeline of a dense detector such as pdan."
        )
    notes = scope.notes
    files = formats.files_of(options.predictions)
    if (
        found.is_scored
        and protocol == "default"
        and not all(map(formats.can_mark_training_videos, files))
    ):
        notes.append(
            "The predictions' format cannot mark the videos that the detector was trained on, so "
            "such videos may be scored too. JSON and sheets can."
        )
    threshold = found.made_by.get("threshold")
    if threshold and (PROTOCOLS[protocol] or found.made_by.get("kind") == "ready"):
        notes.append(
            f"The predictions were cut at a score of {threshold}, which lowers mAP. "
            "For a benchmark, detect with --threshold 0."
        )
    scores = score(scope.found, scope.truth, protocol, tiou, with_confidence=True)
    if options.diagnose:
        frame_aps = {k: c.frame_ap for k, c in scores.per_class.items() if c.frame_ap is not None}
        overlap = min(tiou, key=lambda value: abs(value - DIAGNOSED_TIOU))
        scores = replace(
            scores, diagnosis=diagnosis.diagnose(scope.found, scope.truth, overlap, frame_aps)
        )
    return replace(scores, threshold=threshold, unmatched=scope.unmatched, notes=notes)
