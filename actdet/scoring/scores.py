"""The figures for one set of predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from actdet.scoring import segments
from actdet.scoring.agreement import Agreement
from actdet.scoring.diagnosis import Diagnosis
from actdet.scoring.frames import charades_average_precisions, frame_average_precisions
from actdet.scoring.intervals import IntervalScores, score_intervals
from actdet.scoring.matching import Videos, video_numbers
from actdet.scoring.segments import ACTIVITYNET, THUMOS14, rank
from actdet.support.text import counted

DEFAULT_TIOU = (0.3, 0.4, 0.5, 0.6, 0.7)
PROTOCOLS = {
    "default": ACTIVITYNET,
    "activitynet": ACTIVITYNET,
    "thumos14": THUMOS14,
    "frame": None,
    "charades": None,
}


@dataclass(frozen=True)
class ClassScores:
    segments: int
    ap: list[float]  # per tIoU
    average_ap: float | None
    frame_ap: float | None
    kappa: float | None = None  # Cohen's, over time


@dataclass(frozen=True)
class Scores:
    """Precisions are fractions of 1. `frame` and `charades` have no figures for segments."""

    protocol: str
    tiou: list[float]
    map: list[float]
    average_map: float | None
    frame_map: float | None
    per_class: dict[str, ClassScores]
    videos: int
    intervals: IntervalScores | None = None
    average_map_interval: tuple[float, float] | None = None  # 95%, over videos
    at_threshold: segments.PrecisionRecall | None = None
    diagnosis: Diagnosis | None = None
    threshold: float | None = None  # that cut the list of predictions
    unmatched: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    agreement: Agreement | None = None

    def __repr__(self) -> str:
        figures = {"average_map": self.average_map, "frame_map": self.frame_map}
        if self.agreement and self.agreement.between_coders:
            figures = {"mean_kappa": self.agreement.mean_kappa}
        shown = [f"{name}={value:.3f}" for name, value in figures.items() if value is not None]
        shown += [f"videos={self.videos}", f"protocol={self.protocol!r}"]
        return f"<Scores: {', '.join(shown)}, {counted(len(self.per_class), 'label')}>"


def score(
    found: Videos,
    truth: Videos,
    protocol: str = "default",
    tiou: Sequence[float] = DEFAULT_TIOU,
    with_confidence: bool = False,
    point_width: float = 0,
) -> Scores:
    """Scores videos that have the same key on both sides. Only `truth`'s labels are averaged."""
    counts = Counter(segment.label for video in truth.values() for segment in video.segments)
    by_tiou: dict[str, list[float]] = {label: [] for label in sorted(counts)}
    interval = at_threshold = None
    if rules := PROTOCOLS[protocol]:
        rankings = rank(found, truth, tiou, rules, point_width)
        by_tiou = {label: rankings[label].average_precisions() for label in by_tiou}
        if with_confidence and counts:
            true = [rankings[label] for label in counts]
            interval = segments.bootstrap(true, len(video_numbers(found, truth)))
            at_threshold = segments.precision_and_recall(rankings.values())
    by_frame = {}
    if protocol == "charades":
        by_frame = charades_average_precisions(found, truth)
    elif any(video.steps for video in found.values()):
        by_frame = frame_average_precisions(found, truth, protocol != "default", point_width)

    means = [fmean(column) for column in zip(*by_tiou.values(), strict=True)]
    return Scores(
        protocol=protocol,
        tiou=list(tiou) if rules else [],
        map=means,
        average_map=_mean(means),
        frame_map=_mean(list(by_frame.values())),
        per_class={
            label: ClassScores(counts[label], aps, _mean(aps), by_frame.get(label))
            for label, aps in by_tiou.items()
        },
        videos=len(truth),
        intervals=score_intervals(found, truth) if rules else None,
        average_map_interval=interval,
        at_threshold=at_threshold,
    )


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
