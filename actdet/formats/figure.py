"""A video's timeline as a picture, with the true labels and PDAN's attention if known."""

import io
import warnings
from collections import Counter
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from actdet.support.text import clock_time, printable, shortened
from actdet.timeline import Segment, VideoTimeline

MOST_LABELS, LONGEST_LABEL = 40, 40
LANE_INCHES = 0.34
FOUND, TRUE, LOST = "#2563eb", "#16a34a", "#9ca3af"
# A label is text, even with dollar signs. In an SVG, the viewer's fonts draw it.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}


def draw(name: str, video: VideoTimeline, kind: str) -> bytes:
    truth = video.truth or []
    labels, more = _lanes(video.segments, truth)
    duration = max([video.duration or 0, *(s.end for s in video.segments + truth)]) or 1
    heights = [LANE_INCHES * max(len(labels), 1)]
    heights += [] if video.attention is None else [0.2 * len(video.attention)]
    content = io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((11, sum(heights) + 0.9 + 0.3 * len(heights)), layout="constrained")
        axes = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[
            :, 0
        ]
        _draw_lanes(axes[0], labels, video, truth)
        title = printable(name) + (f" (and {more:,} more labels, not shown)" if more else "")
        axes[0].set_title(title, loc="left")
        if video.attention is not None:
            _draw_attention(figure, axes[1], video.attention, duration)
        axes[-1].set_xlim(0, duration)
        tenths = None if duration < 20 else -2
        axes[-1].xaxis.set_major_formatter(FuncFormatter(lambda t, _: clock_time(t)[:tenths]))
        figure.savefig(content, format=kind, dpi=130)
    return content.getvalue()


def _lanes(found: list[Segment], truth: list[Segment]) -> tuple[list[str], int]:
    weight: Counter[str] = Counter()
    for segment in found + truth:
        weight[segment.label] += round(1000 * segment.rank)
    kept = {label for label, _ in weight.most_common(MOST_LABELS)}
    in_order = dict.fromkeys(s.label for s in sorted(found + truth, key=lambda s: s.start))
    return [label for label in in_order if label in kept], len(weight) - len(kept)


def _draw_lanes(axes: Any, labels: list[str], video: VideoTimeline, truth: list[Segment]) -> None:
    height = 0.52 if truth else 0.76
    for lane, label in enumerate(labels):
        top = lane + 0.12
        own = [s for s in video.segments if s.label == label]
        shades = [(FOUND, np.clip(0.15 + 0.7 * s.rank, 0.15, 0.85)) for s in own]
        axes.broken_barh(
            [(s.start, s.end - s.start) for s in own], (top, height), facecolors=shades
        )
        for low, high in filter(None, (i for s in own for i in (s.start_interval, s.end_interval))):
            axes.plot([low, high], [top + height / 2] * 2, color="#1e3a8a", linewidth=0.8)
        if video.steps and label in video.steps.scores:
            middles = (video.steps.edges[:-1] + video.steps.edges[1:]) / 2
            curve = top + height * (1 - video.steps.scores[label])
            axes.plot(middles, curve, color="#111827", linewidth=0.6)
        true = [(s.start, s.end - s.start) for s in truth if s.label == label]
        axes.broken_barh(true, (top + height + 0.04, 0.22), facecolors=TRUE)
        axes.axhline(lane, color="#e5e7eb", linewidth=0.6)
    for span in video.lost:
        axes.axvspan(*span, facecolor="none", edgecolor=LOST, hatch="///", linewidth=0)
    names = [shortened(printable(label), LONGEST_LABEL) for label in labels]
    axes.set_yticks(np.arange(len(labels)) + 0.5, names)
    axes.set_ylim(max(len(labels), 1), 0)
    axes.tick_params(axis="y", length=0)
    keys = [Patch(color=FOUND, label="found"), Patch(color=TRUE, label="true")] * bool(truth)
    keys += [Patch(fill=False, hatch="///", color=LOST, label="not readable")] * bool(video.lost)
    if keys:
        axes.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)


def _draw_attention(figure: Figure, axes: Any, attention: Any, duration: float) -> None:
    blocks = len(attention)
    extent = 0, duration, blocks + 0.5, 0.5
    image = axes.imshow(
        attention, aspect="auto", extent=extent, interpolation="nearest", cmap="magma"
    )
    axes.set_yticks(range(1, blocks + 1), [f"block {block}" for block in range(1, blocks + 1)])
    axes.set_title("PDAN's attention to each step, against an even share of 1", loc="left")
    figure.colorbar(image, ax=axes, pad=0.01, aspect=8)
