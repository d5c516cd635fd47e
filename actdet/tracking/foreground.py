"""Background subtraction: the blobs in which a picture differs from the empty scene.

It works on the logarithms of the levels, in which a shadow is about the same offset everywhere.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from actdet.support.arrays import Flags, Floats, Pixels

_LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + 24)  # the offset tames the noise of black
# A pixel differs if it reaches this share of the actors' contrast, within these bounds.
BODY, LEAST_CONTRAST, MOST_CONTRAST = 0.25, 0.06, 0.28
CORE = 1.6  # a blob must reach so many times that somewhere
LINK = 0.45  # what reaches this share of it joins parts, as a pale shirt does head and legs
EDGE_SHARE = 0.25  # of the background's own contrast is tolerated, since edges tremble
SHADOW, SHADOW_WEIGHT = 0.6, 0.5  # a colourless darkening of up to this much counts for less
LEAST_AREA, SPECK = 6, 0.04  # a blob has so many pixels, and this share of an actor's
GAP = 0.15  # parts that are nearer than this share of an actor's length are one blob
ADAPTATION = np.array([0.05, 0.001], np.float32)  # to small and to large differences, each time
GHOST = -0.2  # see `_outline`
FAINT = 0.1  # a difference that counts in judging whether the camera is fixed
GRID, CELL_SHARE = (6, 6), 0.1  # a cell of this grid has changed if this share of its pixels has
OTHER_SCENE = 0.7  # with more of its cells changed, a picture does not show this background
SETTLED = 20  # still pictures, after which another scene becomes the background
RECENT = 50  # pictures with movement, by which live video judges its actors

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Blob:
    points: Floats  # pixels × (x, y)
    colours: Floats  # pixels × 3
    moves: Flags  # whether each differs from the picture before
    limits: tuple[int, ...]  # the picture's width and height

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        return cv2.meanStdDev(self.points[:, None])

    @cached_property
    def centre(self) -> Floats:
        return self._moments[0].ravel()

    @cached_property
    def size(self) -> Floats:
        """The width and the height, from the moments, which a tail or an arm hardly changes."""
        return 3.8 * self._moments[1].ravel() + 1

    @cached_property
    def sides(self) -> Floats:
        """(left, top) and (right, bottom), with NaN where the picture's edge cuts it off."""
        sides = np.array([self.points.min(axis=0), self.points.max(axis=0)])
        return np.where((sides > 1) & (sides + 1 < self.limits), sides, np.nan)

    @cached_property
    def colour(self) -> Floats:
        return self.colours.mean(axis=0)

    @property
    def area(self) -> int:
        return len(self.points)

    def distance_to(self, point: Floats) -> float:
        return float(np.hypot(*(self.points - point).T).min())

    def only(self, chosen: Flags) -> "Blob":
        return Blob(self.points[chosen], self.colours[chosen], self.moves[chosen], self.limits)


class Background:
    """The scene without its actors. It starts from `samples` from all over a video.

    Live video has none yet. There it learns the actors' contrast and size as they come.
    """

    def __init__(self, samples: Sequence[Pixels], is_live: bool = False) -> None:
        each = [_levels(sample) for sample in samples]
        self._levels = self._before = _commonest(each)
        self._gap, self._least_area, self._still = 1, LEAST_AREA, 0
        self._recent = deque[tuple[float, Blob]](maxlen=RECENT) if is_live else None
        self._fit_contrast([_peak(self._contrast_of(levels)) for levels in each])
        # Where an actor mostly stays, that actor is the commonest. The picture in which the
        # ghost is plainest mends it best, since another may show another actor there.
        largest, shares = [], []
        for levels in sorted(each, key=self._ghost_area, reverse=True):
            self._before = levels
            blobs = self._subtract(levels)
            largest += [max(blobs, key=lambda blob: blob.area)] if blobs else []
            shares.append(_changed_share(np.abs(self._difference[1]) > FAINT))
        self.usual_changed_share = float(np.median(shares))
        if largest:
            self._fit_size(largest)
        self._before = each[0]

    def _fit_contrast(self, peaks: Sequence[float]) -> None:
        self._least = np.clip(BODY * np.quantile(peaks, 0.75), LEAST_CONTRAST, MOST_CONTRAST)

    def _fit_size(self, largest: Sequence[Blob]) -> None:
        self._gap = 2 * round(GAP * np.quantile([x.size.max() for x in largest], 0.75) / 2) + 1
        self._least_area = max(round(SPECK * np.median([x.area for x in largest])), LEAST_AREA)

    def blobs(self, pixels: Pixels) -> list[Blob] | None:
        """Takes each picture in turn. It is None for one of another scene, as after a cut."""
        blobs = self._subtract(levels := _levels(pixels))
        if blobs is None:
            # A light was switched or the camera was knocked, if the picture comes to rest.
            is_still = _changed_share(self._moves) < OTHER_SCENE / 2
            self._still = is_still * (self._still + 1)
            self._levels = levels.copy() if self._still > SETTLED else self._levels
        else:
            is_free = cv2.dilate(self._mask, None, iterations=2) == 0
            # What passes for a shadow may be a pale part of an actor.
            shares = np.where(np.abs(self._difference[1]) < self._least / 2, *ADAPTATION)
            self._levels += self._difference * (shares * is_free)
            if self._recent is not None and any(blob.moves.any() for blob in blobs):
                self._recent.append((_peak(self._contrast), max(blobs, key=lambda x: x.area)))
                peaks, largest = zip(*self._recent, strict=True)
                self._fit_contrast(peaks)
                self._fit_size(largest)
        self._before = levels
        return blobs

    def absorb(self, blob: Blob) -> None:
        """Takes it for a part of the scene from now on."""
        x, y = blob.points.T.astype(int)
        self._levels[:, y, x] += self._difference[:, y, x]

    def _contrast_of(self, levels: Floats) -> Floats:
        self._difference = levels - _in_the_light_of(levels, self._levels)
        red, green, blue = self._difference
        brighter = (red + green + blue) / 3
        tint = np.maximum(np.abs(red - green), np.abs(blue - green)) * np.float32(0.7)
        edges = cv2.morphologyEx(self._levels[1], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        shadow = (1 - SHADOW_WEIGHT) * brighter.clip(-SHADOW, 0)
        return np.abs(brighter) + tint + shadow - EDGE_SHARE * edges

    def _parts(self, levels: Floats) -> list[tuple[Box, Flags, float]]:
        """Those that differ, each with its `_outline`."""
        self._contrast = contrast = self._contrast_of(levels)
        differs = contrast > self._least
        self._changed_share, self._mask = _changed_share(differs), np.zeros(differs.shape, np.uint8)
        for box, inside in _components(differs.view(np.uint8), LEAST_AREA):
            self._mask[box] |= inside & (contrast[box][inside].max() > CORE * self._least)
        parts = []
        joined = cv2.dilate(self._mask, np.ones((self._gap, self._gap), np.uint8))
        joined |= contrast > LINK * self._least
        for box, near in _components(joined, self._least_area):
            inside, shown = near & self._mask[box].view(bool), levels[:, *box]
            if np.count_nonzero(inside) >= self._least_area:
                behind = shown - self._difference[:, *box]
                parts.append((box, inside, _outline(inside, shown, behind)))
        return parts

    def _ghost_area(self, levels: Floats) -> float:
        return sum(-min(outline, 0) * inside.sum() for _, inside, outline in self._parts(levels))

    def _subtract(self, levels: Floats) -> list[Blob] | None:
        parts, blobs = self._parts(levels), []
        self._moves = moves = cv2.absdiff(levels[1], self._before[1]) > self._least
        if self._changed_share > OTHER_SCENE:
            return None
        for box, inside, outline in parts:
            if outline < GHOST and moves[box][inside].mean() < 0.5:
                around = cv2.dilate(inside.view(np.uint8), None, iterations=2).view(bool)
                self._levels[:, *box] += self._difference[:, *box] * (around & ~moves[box])
            else:
                y, x = np.add(np.nonzero(inside), [[box[0].start], [box[1].start]])
                points = np.column_stack([x, y]) + 0.5
                blobs.append(Blob(points, levels[:, y, x].T, moves[y, x], moves.shape[::-1]))
        return blobs


def _peak(contrast: Floats) -> float:
    return float(cv2.blur(contrast, (3, 3)).max())


def _levels(pixels: Pixels) -> Floats:
    return np.stack([cv2.LUT(channel, _LOGARITHMS) for channel in cv2.split(pixels)])


def _commonest(samples: Sequence[Floats]) -> Floats:
    """Each pixel's mode. The scene repeats exactly, where actors who share a place differ."""
    median = np.median([sample[:, ::3, ::3] for sample in samples], axis=0)
    lit = np.stack(
        [x - np.median(x[:, ::3, ::3] - median, axis=(1, 2), keepdims=True) for x in samples]
    )
    greys = (lit.sum(axis=1) * 15).clip(0, 255).astype(np.uint8)
    votes = np.zeros_like(greys)
    for grey in greys:
        votes += np.maximum(greys, grey) - np.minimum(greys, grey) <= 2
    return np.take_along_axis(lit, votes.argmax(axis=0)[None, None], axis=0)[0]


def _in_the_light_of(picture: Floats, background: Floats) -> Floats:
    """Fits each channel's gain and offset, in a way that the actors' pixels hardly affect."""
    x, y = (levels[:, ::7, ::7].reshape(3, -1) for levels in (background, picture))
    gain, offset = np.ones((3, 1), np.float32), np.median(y - x, axis=1, keepdims=True)
    for _ in range(2):
        weights = 1 / (np.square(y - gain * x - offset).sum(axis=0) + 0.01) ** 2
        weights /= weights.sum()
        mean_x, mean_y = (x @ weights)[:, None], (y @ weights)[:, None]
        spread, shared = (((x - mean_x) * z) @ weights + 1e-3 for z in (x - mean_x, y - mean_y))
        gain = (shared / spread).clip(0.5, 2)[:, None]
        offset = mean_y - gain * mean_x
    return background * gain[..., None] + offset[..., None]


def _changed_share(pixels: Flags) -> float:
    cells = cv2.resize(pixels.view(np.uint8) * 255, GRID, interpolation=cv2.INTER_AREA)
    return float(np.mean(cells > 255 * CELL_SHARE))


def _components(mask: Pixels, least_area: int) -> Iterator[tuple[Box, Flags]]:
    """For each connected part: its box with a margin, and its pixels in that."""
    # On so sparse a mask, this is several times as quick as labelling the components.
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        if width * height >= least_area:
            left, top = max(x - 3, 0), max(y - 3, 0)
            box = np.s_[top : y + height + 3, left : x + width + 3]
            filled = cv2.fillPoly(np.zeros_like(mask[box]), [contour], 1, offset=(-left, -top))
            if cv2.countNonZero(inside := filled & mask[box]) >= least_area:
                yield box, inside.view(bool)


def _outline(body: Flags, picture: Floats, background: Floats) -> float:
    """From 1 if only the picture has edges around the body, to −1 if only the background has.

    The latter is a ghost: the place that something has left.
    """
    body = cv2.morphologyEx(
        body.view(np.uint8),
        cv2.MORPH_CLOSE,
        np.ones((5, 5), np.uint8),
        borderType=cv2.BORDER_REPLICATE,
    )
    shown = behind = 1e-9
    for a, b in ((np.s_[..., 2:, :], np.s_[..., :-2, :]), (np.s_[..., 2:], np.s_[..., :-2])):
        crosses = body[a] != body[b]
        shown += np.abs(picture[a] - picture[b])[:, crosses].sum()
        behind += np.abs(background[a] - background[b])[:, crosses].sum()
    return (shown - behind) / (shown + behind)
