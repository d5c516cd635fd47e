"""A frame with a pixel grid, from which to read the numbers for --crop and --zone."""

import itertools
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch, Polygon, Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from actdet.reports import ethogram, figure
from actdet.support.arrays import Pixels
from actdet.support.text import clock_time, shortened
from actdet.timeline import ReadAs, Region
from actdet.video.excerpts import Excerpts
from actdet.zones import Zone

log = logging.getLogger(__name__)

LONG_SIDE_INCHES, DPI, GRID_LINES = 10, 130, 26
COLOURS = ("#F0E442", "#56B4E9", "#E69F00", "#CC79A7", "#00C896")  # light, for black text
OUTSIDE = "#dc2626"
REACH = 1.4  # times the picture's size: as far as the axes follow a region that lies outside

Size = tuple[int, int]


def draw(
    path: Path, frame: tuple[Pixels, float, Size], regions: Sequence[Region], zones: Sequence[Zone]
) -> bytes:
    """A PNG file of a frame, as `middle_frame` gives it, with the grid and the regions on it."""
    pixels, time, size = frame
    outside = warn_of_outside(path, regions, size)
    reach = [size, *((x + w, y + h) for x, y, w, h in (region.box for region in outside))]
    width, height = (
        min(max(ends) * (1.03 if max(ends) > side else 1), REACH * side)
        for side, ends in zip(size, zip(*reach, strict=True), strict=True)
    )
    inches = LONG_SIDE_INCHES / max(width, height)
    with figure.styled([path.name, *map(str, [*regions, *zones])], "png", 9) as legible:
        shape = max(width * inches, 5) + 1, height * inches + 1.1
        sheet = Figure(shape, DPI, layout="constrained")
        axes = sheet.subplots()
        axes.imshow(pixels, extent=(0, *size, 0), zorder=1)
        axes.set(xlim=(0, width), ylim=(height, 0), xlabel="X", ylabel="Y")
        _draw_grid(axes, width, height)
        name = shortened(legible(path.name), 50)
        sheet.suptitle(f"{name} at {clock_time(time)}, {size[0]} × {size[1]} pixels")
        keys = [
            _draw_region(axes, region, colour, size, legible)
            for region, colour in zip(regions, itertools.cycle(COLOURS))
        ]
        draw_zones(axes, zones, legible)
        if keys:
            ethogram.add_legend(sheet, keys)
        return figure.saved(sheet, "png", DPI)


def draw_zones(axes: Any, zones: Sequence[Zone], legible: figure.Legible) -> None:
    names = list(dict.fromkeys(zone.name for zone in zones))
    for zone in zones:
        colour = COLOURS[names.index(zone.name) % len(COLOURS)]
        outline = Polygon(zone.outline, fill=False, ec=colour, lw=1.5, ls="--", zorder=3)
        axes.add_patch(outline).set_path_effects([withStroke(linewidth=2.5, foreground="black")])
        tag = {"facecolor": colour, "linewidth": 0, "pad": 2}
        top = min(zone.outline.tolist(), key=lambda point: point[::-1])
        name = shortened(legible(zone.name), ethogram.LONGEST_LABEL)
        axes.text(*top, name, va="top", bbox=tag, zorder=4, clip_on=True, in_layout=False)


def warn_of_outside(path: Path, regions: Sequence[Region], size: Size) -> list[Region]:
    """Warns of the regions that do not lie wholly in the picture, and returns them."""
    outside = [region for region in regions if _misfit(region, size)]
    for region in outside:
        log.warning(
            "%s: the region %s lies %s, which is %d × %d.",
            *(path, region, _misfit(region, size), *size),
        )
    return outside


def _misfit(region: Region, size: Size) -> str | None:
    left, top, width, height = region.box
    if left >= size[0] or top >= size[1]:
        return "outside the picture"
    is_cut = left + width > size[0] or top + height > size[1]
    return "partly outside the picture" if is_cut else None


def middle_frame(path: Path, read_as: ReadAs) -> tuple[Pixels, float, Size]:
    """The middle frame if seeking can reach it, since many videos begin in the dark."""
    with Excerpts(path, None, read_as) as video:
        middle = 0 if video.origin is None else (video.claimed_duration or 0) / 2
        area = math.prod(video.size)
        pixels, time, _ = next(frame for at in (middle, 0) for frame in video.between(at, at, area))
        return pixels, time, video.size


def _draw_grid(axes: Any, width: float, height: float) -> None:
    ticks = MaxNLocator(GRID_LINES, steps=[1, 2, 5, 10], integer=True)
    step = int(ticks.tick_values(0, max(width, height))[1])
    across, down = range(0, int(width) + 1, step), range(0, int(height) + 1, step)
    axes.set(xticks=across, yticks=down)
    axes.tick_params(top=True, right=True, labeltop=True, labelright=True)
    # Dark dashes on a light line show on any picture.
    for colour, dashes in (("white", "solid"), ("black", (0, (3, 3)))):
        style = {"colors": colour, "linestyles": [dashes], "linewidth": 0.6, "alpha": 0.55}
        axes.vlines(across, 0, height, **style)
        axes.hlines(down, 0, width, **style)


def _draw_region(
    axes: Any, region: Region, colour: str, size: Size, legible: figure.Legible
) -> Patch:
    """Outlines and names the region. Returns its key for the legend."""
    left, top, width, height = region.box
    name = shortened(legible(region.name or ""), ethogram.LONGEST_LABEL)
    text = f"{name}=" * bool(name) + ",".join(map(str, region.box))
    if misfit := _misfit(region, size):
        colour, text = OUTSIDE, f"{text} ({misfit})"
        # It lies under the picture, which leaves only the part outside to be seen.
        beyond = Rectangle((left, top), width, height, fc="#fee2e2", ec=colour, hatch="xxx")
        axes.add_patch(beyond).set_zorder(0.5)
    outline = Rectangle((left, top), width, height, fill=False, ec=colour, lw=2, zorder=3)
    axes.add_patch(outline).set_path_effects([withStroke(linewidth=3.5, foreground="black")])
    tag: dict[str, Any] = {"color": "white" if misfit else "black", "in_layout": False}
    tag |= {"va": "top", "bbox": {"facecolor": colour, "linewidth": 0, "pad": 2}, "zorder": 4}
    right, bottom = int(axes.get_xlim()[1]), int(axes.get_ylim()[0])
    if arrows := "→" * (left >= right) + "↓" * (top >= bottom):  # it lies beyond the axes too
        tag |= {
            "ha": "right" if left >= right else "left",
            "va": "top" if top < bottom else "bottom",
        }
    shift = -4 if left >= right else 4, 4 if top >= bottom else -4
    place = min(left, right), min(top, bottom)
    title = f"{name or 'region'} {arrows}".strip()
    axes.annotate(title, place, shift, textcoords="offset points", annotation_clip=False, **tag)
    return Patch(facecolor=colour, label=text)
