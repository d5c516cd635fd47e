"""A video's timeline as a picture, and the fonts, time axis and marks that all figures share."""

import io
import logging
import math
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font, StyleFlags
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MultipleLocator

from actdet.support.text import clock_time, listed, printable, shortened
from actdet.timeline import Lane, Segment, Span, VideoTimeline, without

log = logging.getLogger(__name__)

MOST_LANES, LONGEST_LABEL = 40, 40
LANE_INCHES = 0.34
INSTANT = 1 / 400  # the share of the time axis at which an instant is drawn
FOUND, TRUE, INTERVAL, CURVE, GREY = "#2563eb", "#16a34a", "#1e3a8a", "#111827", "#4b5563"
NOT_CODED, AMBIGUOUS, NOT_READABLE = "not coded", "ambiguous", "not readable"
_VEIL = 1, 1, 1, 0.45  # pales what lies under a pattern, which then shows on any colour
MARKS: dict[str, dict[str, Any]] = {
    NOT_CODED: {"facecolor": "#dcdfe4", "zorder": 0.5},
    AMBIGUOUS: {"facecolor": _VEIL, "edgecolor": GREY, "hatch": "....", "zorder": 3},
    NOT_READABLE: {"facecolor": _VEIL, "edgecolor": GREY, "hatch": "//////", "zorder": 3},
}
FONT = "DejaVu Sans"  # comes with matplotlib
_TICK_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, *(60 * m for m in (1, 2, 5, 10, 15, 30)))
_TICK_STEPS_H = (1, 2, 3, 6, 12, 24)
# Without a date, the same timeline gives the same file.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

Legible = Callable[[str], str]


@contextmanager
def styled(texts: Iterable[str], kind: str, points: float) -> Iterator[Legible]:
    """Sets fonts that have the characters of `texts`. Yields what prepares a text for drawing.

    That spells out the characters that no font has, except in an SVG, where the viewer draws them.
    """
    texts = set(map(printable, texts))
    families, missing = _fonts_for(frozenset("".join(texts)))
    spelt = {} if kind == "svg" else {ord(char): f"[U+{ord(char):04X}]" for char in missing}
    if spelt:
        log.warning(
            "No font here has all the characters of %s, so their numbers are drawn. Install one, "
            "such as Noto Sans for that script. Subtitles and SVG files hold them as text.",
            listed((text for text in texts if missing.intersection(text)), 3),
        )
    style: dict[Any, Any] = {
        "font.family": [*families, "sans-serif"],
        "font.size": points,
        "text.parse_math": False,  # a label is text, even with dollar signs
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "actdet",
        # Journals ask for TrueType, which a font of the system may not be.
        "pdf.fonttype": 42 if len(families) == 1 else 3,
        "hatch.linewidth": 0.5,
    }
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield lambda text: printable(text).translate(spelt)


@cache
def _fonts_for(characters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """The families to draw with, and the characters that none of the system's fonts has."""

    def has(font: FT2Font) -> set[str]:
        return {char for char in missing if font.get_char_index(ord(char))}

    families = [FONT]
    missing = {char for char in characters if unicodedata.category(char) != "Cf"}  # invisible
    missing -= has(font_manager.get_font(font_manager.findfont(FONT)))
    offers = []
    # matplotlib's own list lacks the fonts that were installed after its first run.
    for path in sorted(font_manager.findSystemFonts()) if missing else ():
        with suppress(OSError, RuntimeError):
            font = FT2Font(path)
            is_boxes = "lastresort" in font.family_name.lower().replace(" ", "")
            if font.scalable and not is_boxes and (covered := has(font)):
                is_plain = font.style_flags == StyleFlags.NORMAL
                offers.append((covered, is_plain, font.family_name, path))
    while offers := [offer for offer in offers if offer[0] & missing]:
        best = max(offers, key=lambda o: (len(o[0] & missing), o[1], "Sans" in o[2]))
        offers.remove(best)
        with suppress(OSError, RuntimeError):
            font_manager.fontManager.addfont(best[3])
            families.append(best[2])
            missing -= best[0]
    return families, frozenset(missing)


def saved(figure: Figure, kind: str, dpi: float) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=dpi, metadata=_METADATA.get(kind))
    return content.getvalue()


def set_time_axis(axes: Any, duration: float, most_ticks: int = 10) -> None:
    """Ticks at round times of a clock, written as in a player."""
    steps = (*_TICK_STEPS_S, *(3600 * hours for hours in _TICK_STEPS_H))
    days = 86_400 * math.ceil(duration / most_ticks / 86_400)
    step = next((step for step in steps if duration / step <= most_ticks), days)
    tenths = None if step < 1 else -2
    axes.set_xlim(0, duration)
    axes.xaxis.set_major_locator(MultipleLocator(step))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda time, _: clock_time(time)[:tenths]))


def length_of(video: VideoTimeline) -> float:
    """Its duration. Labels may state none, and then it lasts until the last thing they mention."""
    ends = [s.end for s in (video if video.duration else video.with_marks()).segments]
    return max([video.duration or 0, *(end for end in ends if end < math.inf)])


def marked_spans(video: VideoTimeline, length: float) -> dict[str, list[Span]]:
    """The spans of each of the `MARKS` that the video has, up to `length`."""
    not_coded = without([(0, length)], video.observed + video.lost)
    marks = {NOT_CODED: not_coded, AMBIGUOUS: video.ambiguous, NOT_READABLE: video.lost}
    inside = {name: without(spans, [(length, math.inf)]) for name, spans in marks.items()}
    return {name: spans for name, spans in inside.items() if spans}


def draw_marks(axes: Any, marks: dict[str, list[Span]], top: float, height: float) -> None:
    for name, spans in marks.items():
        bars = [(start, end - start) for start, end in spans]
        axes.broken_barh(bars, (top, height), linewidth=0, **MARKS[name])


def keys_of_marks(drawn: Container[str]) -> list[Patch]:
    return [Patch(label=name, linewidth=0, **MARKS[name]) for name in MARKS if name in drawn]


def draw(name: str, video: VideoTimeline, kind: str) -> bytes:
    """A lane for each label and subject, with the true labels and PDAN's attention if known."""
    truth = video.truth or []
    if video.segments and not any(segment.subject for segment in video.segments):
        # The detector does not tell subjects apart, so all their labels go in its lanes.
        truth = [replace(segment, subject=None) for segment in truth]
    lanes, more = _lanes(video.segments + truth)
    duration = max([length_of(video), *(s.end for s in truth)]) or 1
    heights = [LANE_INCHES * max(len(lanes), 1)]
    heights += [] if video.attention is None else [0.2 * len(video.attention)]
    with styled([name, *map(str, lanes)], kind, 9) as legible:
        figure = Figure((11, sum(heights) + 0.9 + 0.3 * len(heights)), layout="constrained")
        axes = np.ravel(figure.subplots(len(heights), sharex=True, height_ratios=heights))
        keys = _draw_lanes(axes[0], lanes, video, truth, duration)
        names = [shortened(legible(str(lane)), LONGEST_LABEL) for lane in lanes]
        axes[0].set_yticks(np.arange(len(lanes)) + 0.5, names)
        draw_marks(axes[0], marks := marked_spans(video, duration), 0, max(len(lanes), 1))
        title = legible(name) + (f" (and {more:,} more lanes, not shown)" if more else "")
        axes[0].set_title(title, loc="left")
        if video.attention is not None:
            _draw_attention(figure, axes[1], video.attention, duration)
        set_time_axis(axes[-1], duration)
        if keys := keys + keys_of_marks(marks):
            figure.legend(handles=keys, loc="outside lower right", ncols=len(keys), frameon=False)
        return saved(figure, kind, 130)


def _lanes(segments: list[Segment]) -> tuple[list[Lane], int]:
    """The lanes that weigh most, by subject and first appearance, and how many others there are."""
    weight: Counter[Lane] = Counter()
    for segment in segments:
        weight[segment.lane] += round(1000 * segment.rank)
    kept = {lane for lane, _ in weight.most_common(MOST_LANES)}
    in_order = sorted(segments, key=lambda s: (s.subject or "", s.start))
    return list(dict.fromkeys(s.lane for s in in_order if s.lane in kept)), len(weight) - len(kept)


def _draw_lanes(
    axes: Any, lanes: list[Lane], video: VideoTimeline, truth: list[Segment], duration: float
) -> list[Any]:
    """Draws each lane's segments, curve and true labels. Returns the legend's keys for them."""
    height = 0.52 if truth else 0.76
    truth = [segment.widened(INSTANT * duration) for segment in truth]
    has_intervals = has_curves = False
    for index, lane in enumerate(lanes):
        top = index + 0.12
        segments = [s.widened(INSTANT * duration) for s in video.segments if s.lane == lane]
        shades = [(FOUND, np.clip(0.15 + 0.7 * s.rank, 0.15, 0.85)) for s in segments]
        axes.broken_barh(
            [(s.start, s.end - s.start) for s in segments], (top, height), facecolors=shades
        )
        if intervals := [i for s in segments for i in (s.start_interval, s.end_interval) if i]:
            middle = [top + height / 2] * len(intervals)
            axes.hlines(middle, *np.transpose(intervals), color=INTERVAL, linewidth=1.6)
            has_intervals = True
        if video.steps and lane in video.steps.curves:
            middles = (video.steps.edges[:-1] + video.steps.edges[1:]) / 2
            curve = top + height * (1 - video.steps.curves[lane])
            axes.plot(middles, curve, color=CURVE, linewidth=0.6)
            has_curves = True
        true = [(s.start, s.end - s.start) for s in truth if s.lane == lane]
        axes.broken_barh(true, (top + height + 0.04, 0.22), facecolors=TRUE)
        axes.axhline(index, color="#e5e7eb", linewidth=0.6)
    axes.set_ylim(max(len(lanes), 1), 0)
    axes.tick_params(axis="y", length=0)
    is_scored = any(segment.score is not None for segment in video.segments)
    found = "found (darker is surer)" if is_scored else "labelled"
    keys = [
        (video.segments, Patch(facecolor=(FOUND, 0.85), label=found)),
        (has_curves, Line2D([], [], color=CURVE, linewidth=0.6, label="score, from 0 to 1")),
        (has_intervals, Line2D([], [], color=INTERVAL, linewidth=1.6, label="boundary interval")),
        (truth, Patch(facecolor=TRUE, label="true")),
    ]
    return [key for is_drawn, key in keys if is_drawn]


def _draw_attention(figure: Figure, axes: Any, attention: Any, duration: float) -> None:
    blocks = len(attention)
    extent = 0, duration, blocks + 0.5, 0.5
    image = axes.imshow(
        attention, aspect="auto", extent=extent, interpolation="nearest", cmap="magma"
    )
    axes.set_yticks(range(1, blocks + 1), [f"block {block}" for block in range(1, blocks + 1)])
    axes.set_title("PDAN's attention to each step, against an even share of 1", loc="left")
    figure.colorbar(image, ax=axes, pad=0.01, aspect=8)
