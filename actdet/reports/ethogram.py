"""An ethogram: a row for each video and subject, in which each label has a colour."""

import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.artist import Artist
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from actdet.reports import figure
from actdet.support.text import counted, listed, shortened
from actdet.timeline import Segment, Timeline, VideoTimeline

log = logging.getLogger(__name__)

# Palettes that stay distinct with colour blindness: Okabe and Ito's, and Paul Tol's "muted".
OKABE_ITO = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
TOL_MUTED = (
    *("#CC6677", "#332288", "#DDCC77", "#117733", "#88CCEE"),
    *("#882255", "#44AA99", "#999933", "#AA4499", "#000000"),
)
OTHERS, STRIPES = "#8a8a8a", "\\" * 7
MOST_LABELS = 2 * len(TOL_MUTED)  # each colour is used plain and striped
MOST_ROWS, LONGEST_NAME, LONGEST_LABEL = 60, 44, 36
WIDTH_INCHES, DPI, POINTS = 180 / 25.4, 300, 7  # two columns of a journal
ROW_INCHES, ALL_ROWS_INCHES = 0.2, 8.4
BAR = 0.78  # of a row's height
THINNEST = 1 / 800  # of the time axis. A shorter bout is drawn this wide, so that it shows
OUTLINE: dict[str, Any] = {"fill": False, "edgecolor": "#8a919c", "linewidth": 0.4}
NO_SUBJECT = "(no subject)"


@dataclass(frozen=True)
class Palette:
    """The labels that have a colour of their own. All others share a grey."""

    labels: tuple[str, ...]

    @classmethod
    def of(cls, timeline: Timeline) -> "Palette":
        # A label that was never found keeps its colour, so that those of the others stay too.
        seconds = dict.fromkeys(timeline.sought_labels, 0.0)
        for segment in (s.widened() for _, s in timeline.rows()):
            seconds[segment.label] += segment.end - segment.start
        longest = sorted(seconds, key=lambda label: (-seconds[label], label))[:MOST_LABELS]
        return cls(tuple(sorted(longest, key=_natural)))

    def index(self, label: str) -> int:
        return self.labels.index(label) if label in self.labels else MOST_LABELS

    def colour(self, index: int) -> str:
        colours = OKABE_ITO if len(self.labels) <= len(OKABE_ITO) else TOL_MUTED
        return OTHERS if index == MOST_LABELS else colours[index % len(colours)]

    def style(self, index: int) -> dict[str, Any]:
        hatch = STRIPES if len(TOL_MUTED) <= index < MOST_LABELS else None
        return {"facecolor": self.colour(index), "edgecolor": "w", "linewidth": 0, "hatch": hatch}


@dataclass(frozen=True)
class Row:
    name: str
    video: VideoTimeline
    segments: list[Segment]
    heading: str | None = None  # the video's name, above the first of its subjects


def draw(timeline: Timeline, kind: str) -> bytes:
    """The ethogram as a file of this `kind`: `png`, `svg` or `pdf`."""
    rows = _named_rows(timeline)
    rows, more = rows[:MOST_ROWS], len(rows[MOST_ROWS:])
    if more:
        log.warning("The ethogram shows the first %d rows, and leaves out %d.", MOST_ROWS, more)
    palette = Palette.of(timeline)
    if others := timeline.labels.difference(palette.labels):
        log.warning("Only %d labels get a colour. Grey: %s.", MOST_LABELS, listed(others))
    if unknown := sum(not video.duration for video in timeline.videos.values()):
        log.info(
            "No duration is stated for %s: a row ends with its last label.",
            counted(unknown, "video"),
        )
    duration = max((figure.length_of(row.video) for row in rows), default=0) or 1
    lines = max(len(rows) + sum(row.heading is not None for row in rows), 1)
    rows_inches = min(lines * ROW_INCHES, ALL_ROWS_INCHES)
    texts = [*palette.labels, *(text for row in rows for text in (row.name, row.heading or ""))]
    with figure.styled(texts, kind, POINTS) as legible:
        sheet = Figure((WIDTH_INCHES, rows_inches + 0.5), DPI, layout="constrained")
        axes = sheet.subplots()
        keys = plot(axes, rows, palette, duration, legible)
        for text in (*axes.get_yticklabels(), *axes.texts):
            text.set_fontsize(min(POINTS, 72 * rows_inches / lines))
        unit = "h:min:s" if duration >= 3600 else "min:s"
        axes.set_xlabel(f"Time ({unit})" + f". Not shown: {counted(more, 'more row')}" * bool(more))
        add_legend(sheet, keys)
        return figure.saved(sheet, kind, DPI)


def rows_of(video: VideoTimeline) -> list[Row]:
    """A row for each subject, under its name. A region has one even if nothing happens in it."""
    by_subject: dict[str, list[Segment]] = {region.name or "": [] for region in video.regions}
    for segment in sorted(video.segments, key=lambda s: _natural(s.subject or "")):
        by_subject.setdefault(segment.subject or "", []).append(segment)
    if not any(by_subject):
        return [Row("", video, video.segments)]
    return [Row(subject or NO_SUBJECT, video, bouts) for subject, bouts in by_subject.items()]


def _named_rows(timeline: Timeline) -> list[Row]:
    """The videos' names go beside their rows, or above them if any video has several."""
    groups = {name: rows_of(video) for name, video in timeline.videos.items()}
    if all(len(rows) == 1 for rows in groups.values()):
        return [
            replace(row, name=f"{name}: {row.name}" if row.name else name)
            for name, [row] in groups.items()
        ]
    return [
        replace(row, name=row.name or NO_SUBJECT, heading=None if index else name)
        for name, rows in groups.items()
        for index, row in enumerate(rows)
    ]


def plot(
    axes: Any, rows: Sequence[Row], palette: Palette, duration: float, legible: figure.Legible
) -> list[Patch]:
    """Draws the rows on a time axis, and returns the legend's keys for all that it drew."""
    bars: dict[tuple[bool, int], list[Any]] = defaultdict(list)
    middles, marks, line = [], set[str](), 0.0
    for row in rows:
        if row.heading:
            name = _short_name(legible(row.heading), 2 * LONGEST_NAME)
            axes.text(0, line + 0.85, name, va="baseline", in_layout=False)
            line += 1
        top, length = line + (1 - BAR) / 2, figure.length_of(row.video)
        axes.add_patch(Rectangle((0, top), length, BAR, clip_on=False, zorder=4, **OUTLINE))
        figure.draw_marks(axes, spans := figure.marked_spans(row.video, length), top, BAR)
        marks.update(spans)
        for index, start, end, *shares in _stacked(row.segments, palette):
            spare = max(THINNEST * duration - (end - start), 0) / 2
            left, right, upper, lower = start - spare, end + spare, *(top + BAR * s for s in shares)
            corners = [(left, upper), (right, upper), (right, lower), (left, lower)]
            bars[spare > 0, index].append(corners)
        middles.append(line + 0.5)
        line += 1
    for (_, index), corners in sorted(bars.items()):  # the thin ones come last, and lie on top
        axes.add_collection(PolyCollection(corners, antialiased=False, **palette.style(index)))
    figure.set_time_axis(axes, duration, 8)
    axes.set_ylim(max(line, 1) + 0.1, 0)
    axes.set_yticks(middles, [_short_name(legible(row.name), LONGEST_NAME) for row in rows])
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)

    names = {i: shortened(legible(label), LONGEST_LABEL) for i, label in enumerate(palette.labels)}
    others = {segment.label for row in rows for segment in row.segments}.difference(palette.labels)
    names[MOST_LABELS] = counted(len(others), "other label")
    keys = [Patch(label=names[i], **palette.style(i)) for i in sorted({i for _, i in bars})]
    keys.append(Patch(label="no label", **OUTLINE))
    return keys + figure.keys_of_marks(marks)


def add_legend(sheet: Figure, keys: Sequence[Artist]) -> None:
    """Puts the keys under the axes, in as many columns as fit, and makes the figure that taller."""
    names = [str(key.get_label()) for key in keys]
    spacing: dict[str, Any] = {"handlelength": 1.3, "handletextpad": 0.5, "columnspacing": 1.3}
    for lines in range(1, len(keys) + 1):
        columns = -(-len(keys) // lines)
        legend = sheet.legend(
            keys, names, loc="outside lower center", ncols=columns, frameon=False, **spacing
        )
        size = legend.get_window_extent()
        if size.width <= 0.98 * sheet.bbox.width or columns == 1:
            sheet.set_figheight(sheet.get_figheight() + size.height / sheet.dpi)
            return
        legend.remove()


def under_way(segments: Iterable[Segment]) -> Iterator[tuple[list[Segment], float, float]]:
    """The segments under way, with a start and an end, for each span in which they are the same.

    An instant is under way for its window, which is long enough to read its label.
    """
    changes: dict[float, Counter[Segment]] = defaultdict(Counter)
    for segment in segments:
        window = segment.widened()
        changes[window.start][segment] += 1
        changes[window.end][segment] -= 1
    current: Counter[Segment] = Counter()
    for start, end in itertools.pairwise(sorted(changes)):
        current += changes[start]
        if current:
            yield list(current), start, end


def _stacked(
    segments: Sequence[Segment], palette: Palette
) -> Iterator[tuple[int, float, float, float, float]]:
    """Each bar's colour, start, end, top and bottom. Labels that overlap share a height of 1."""
    spans: list[tuple[list[int], float, float]] = []
    for current, start, end in under_way(s for s in segments if not s.is_instant):
        colours = sorted({palette.index(segment.label) for segment in current})
        if spans and (spans[-1][0], spans[-1][2]) == (colours, start):
            start = spans.pop()[1]
        spans.append((colours, start, end))
    spans += [([palette.index(s.label)], s.start, s.end) for s in segments if s.is_instant]
    for colours, start, end in spans:
        for place, colour in enumerate(colours):
            yield colour, start, end, place / len(colours), (place + 1) / len(colours)


def _natural(name: str) -> list[Any]:
    """Sorts `cage 2` before `cage 10`."""
    parts = re.split(r"(\d{1,9})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _short_name(name: str, most: int) -> str:
    """Keeps both ends, since the names of videos may differ in either."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
