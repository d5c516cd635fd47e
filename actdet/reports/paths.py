"""A figure of where the actors went: their paths on a frame, and a heat map of their time."""

import itertools
from pathlib import Path

import cv2
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from actdet.errors import InputError
from actdet.reports import ethogram, figure, frame_grid
from actdet.support.text import shortened
from actdet.timeline import VideoTimeline
from actdet.tracks import RATE
from actdet.zones import Zone

CELLS = 60  # of the heat map, along the picture's longer side
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7c3aed", "#111827")
MOST_KEYS = 16


def draw(
    name: str, video: VideoTimeline, zones: list[Zone], source: Path | None, kind: str
) -> bytes:
    if not (tracks := video.tracks):
        raise InputError(f"{name}: has no tracks to draw. `actdet track` keeps them in its JSON.")
    frame, _, size = frame_grid.middle_frame(source, video.read_as) if source else (None, 0, None)
    width, height = size or np.max([np.add(x.box[:2], x.box[2:]) for x in video.regions], axis=0)
    cell, inches = max(width, height) / CELLS, 5 / max(width, height)
    centres = np.concatenate([track.centres[track.is_present] for track in tracks])
    edges = [np.arange(0, side + cell, cell) for side in (height, width)]
    seconds = np.histogram2d(centres[:, 1], centres[:, 0], edges)[0] / RATE
    texts = [name, *(x.name for x in tracks), *(x.name for x in zones)]
    with figure.styled(texts, kind, 9) as legible:
        sheet = Figure((2 * width * inches + 2, height * inches + 1.3), layout="constrained")
        paths, heat = sheet.subplots(1, 2, sharex=True, sharey=True)
        if frame is not None:
            paths.imshow(frame, extent=(0, width, height, 0), alpha=0.45)
        keys = []
        for track, colour in zip(tracks, itertools.cycle(COLOURS)):
            paths.plot(*track.centres.T, color=colour, linewidth=0.7)
            paths.plot(*track.centres[0], "o", color=colour, markeredgecolor="white")
            keys.append(Line2D([], [], color=colour, label=shortened(legible(track.name), 30)))
        smoothed, extent = (
            cv2.GaussianBlur(seconds, (0, 0), 0.8),
            (0, edges[1][-1], edges[0][-1], 0),
        )
        image = heat.imshow(
            smoothed, "magma", PowerNorm(0.5), extent=extent, interpolation="bilinear"
        )
        sheet.colorbar(
            image, ax=heat, label=f"Seconds in a square of {cell:.0f} pixels", shrink=0.8
        )
        for axes, title in ((paths, "Paths (a dot marks the start)"), (heat, "Time spent")):
            frame_grid.draw_zones(axes, zones, legible)
            axes.set(title=title, xlim=(0, width), ylim=(height, 0), xlabel="X", aspect="equal")
        paths.set_ylabel("Y")
        sheet.suptitle(shortened(legible(name), 80))
        ethogram.add_legend(sheet, keys[:MOST_KEYS])
        return figure.saved(sheet, kind, 130)
