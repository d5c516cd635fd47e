"""A decoded frame as a player shows it, at the size that a network takes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.filter.context import FilterContext
from av.sidedata.sidedata import Type

from actdet.errors import InputError
from actdet.support.arrays import Floats, Pixels
from actdet.timeline import Region
from actdet.video.decoding import filter_graph
from actdet.video.scaling import Scaler, thumbnail

SIDE = 224
GRID = 32  # every backbone's total stride: other sizes would be padded
SAME_SHAPE = 1.1  # a later picture whose shape differs by more gets black bars
# A thumbnail's cell is the mean of a square of pixels. Smaller ones would be mostly noise.
SMALLEST_CELL, MOST_CELLS = 4, 240 * 136


@dataclass(frozen=True)
class Framing:
    """Scale to `scaled`, then keep the middle `kept`. Both are (width, height)."""

    scaled: tuple[int, int]
    kept: tuple[int, int]


Framer = Callable[[float], Framing]  # takes the displayed width over the displayed height


def whole(aspect: float, side: int = SIDE) -> Framing:
    """The whole picture, in the multiples of `GRID` closest to its shape and to `side`² pixels."""

    def misfit(size: tuple[int, int]) -> float:
        width, height = size
        return 2 * abs(math.log(width / height / aspect)) + abs(math.log(width * height / side**2))

    sides = range(2 * GRID, 25 * GRID, GRID)
    size = min(((width, height) for width in sides for height in sides), key=misfit)
    return Framing(size, size)


def centre(aspect: float, short_side: int, side: int = SIDE) -> Framing:
    long_side = round(short_side * min(max(aspect, 1 / aspect), 16))
    scaled = (long_side, short_side) if aspect >= 1 else (short_side, long_side)
    return Framing(scaled, (side, side))


def of_area(aspect: float, pixels: int) -> Framing:
    """The whole picture in about so many pixels, with the even sides that H.264 needs."""
    width, height = (max(2 * round((pixels * a) ** 0.5 / 2), 2) for a in (aspect, 1 / aspect))
    return Framing((width, height), (width, height))


def check_regions(video: object, regions: Iterable[Region | None], size: tuple[int, int]) -> None:
    for region in filter(None, regions):
        left, top, width, height = region.box
        if left + width > size[0] or top + height > size[1]:
            raise InputError(
                f"{video}: is {size[0]}×{size[1]}, so the region {region} reaches outside it. "
                "`actdet info VIDEO -o frame.png` shows the numbers for --crop."
            )


class Picture:
    """A frame whose pixels are made when they are first needed. In idle footage, few ever are."""

    __slots__ = ("_pixels", "_render", "size", "thumbnail")

    def __init__(self, shrunk: VideoFrame, render: Callable[[], Pixels], thumbnail: Pixels) -> None:
        self._render: Callable[[], Pixels] | None = render
        self.thumbnail = thumbnail  # 3 × height × width, as the frame is stored
        self.size = sum(plane.buffer_size for plane in shrunk.planes) + thumbnail.nbytes

    @property
    def pixels(self) -> Pixels:
        """RGB, scaled and cropped by its `Framing`."""
        if render := self._render:
            self._pixels, self._render = render(), None
        return self._pixels


class _Crop:
    """Copies a part of each frame, so that the whole can be freed. Any threads may use it."""

    def __init__(self) -> None:
        # A graph keeps its buffers until a garbage collection, so each is used again and again.
        self._idle: dict[tuple[object, ...], list[tuple[Graph, FilterContext]]] = {}

    def __call__(self, frame: VideoFrame, shares: Floats) -> VideoFrame:
        """`shares` are the part's (left, right) and (top, bottom), as shares of the sides."""
        size = frame.width, frame.height
        (left, right), (top, bottom) = np.rint(shares * np.c_[list(size)]).astype(int)
        part = f"{max(right - left, 4)}:{max(bottom - top, 4)}"
        form = size, part, frame.format.name, frame.colorspace, frame.color_range
        idle = self._idle.setdefault(form, [])
        try:
            graph, crop = idle.pop()
        except IndexError:
            graph, crop = filter_graph(frame, ("crop", part), ("copy", ""), threads=1)
        # FFmpeg rounds down to whole colour samples. Its exact mode would swap NV12's U and V.
        crop.process_command("x", str(left))
        crop.process_command("y", str(top))
        graph.vpush(frame)
        cropped = graph.vpull()
        idle.append((graph, crop))
        return cropped


class Renderer:
    """Turns a video's frames into pictures of one size, which its first frame decides.

    With a `region`, which must lie inside the picture, they show only that.
    """

    def __init__(
        self, first: VideoFrame, pixel_aspect: float, framer: Framer, region: Region | None = None
    ) -> None:
        # The display matrix maps a stored (x, y) to (a·x + c·y, b·x + d·y).
        matrix = first.side_data.get(Type.DISPLAYMATRIX)
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)
        across, down = (c, b) if self._transposed else (a, d)
        self._flipped = tuple(axis for axis, sign in ((0, down), (1, across)) if sign < 0)
        size = round(first.width * pixel_aspect), first.height
        self.shown_size = size[::-1] if self._transposed else size
        self.region, self._crop = region, _Crop()
        first, _ = self._part(first, 0)
        self._aspect = aspect = first.width * pixel_aspect / first.height
        self._framing = framer(1 / aspect if self._transposed else aspect)
        self._stored_size = self._framing.scaled[:: -1 if self._transposed else 1]
        self._scaler = lru_cache(maxsize=2)(Scaler)
        cell = SMALLEST_CELL
        while first.width * first.height > MOST_CELLS * cell**2:
            cell *= 2
        self._thumbnail_size = max(first.width // cell, 1), max(first.height // cell, 1)

    def _part(self, frame: VideoFrame, time: float) -> tuple[VideoFrame, Floats | None]:
        """Also returns the shift, as a share of the side, that puts an actor in the middle."""
        if not (region := self.region):
            return frame, None
        if not region.tracks:
            return self._crop(frame, self._as_stored(*region.box)), None
        (*wanted, side), (corner, size) = region.square_at(time), np.reshape(region.box, (2, 2))
        left, top = taken = np.clip(wanted, corner, corner + size - side) // 2 * 2
        return self._crop(frame, self._as_stored(left, top, side, side)), (taken - wanted) / side

    def _as_stored(self, left: int, top: int, width: int, height: int) -> Floats:
        shown = np.array([[left, left + width], [top, top + height]]) / np.c_[list(self.shown_size)]
        for axis in self._flipped:
            shown[1 - axis] = 1 - shown[1 - axis, ::-1]
        return shown[::-1] if self._transposed else shown

    def __call__(self, frame: VideoFrame, pixel_aspect: float, time: float) -> Picture:
        frame, shift = self._part(frame, time)
        wider_by = frame.width * pixel_aspect / frame.height / self._aspect
        width, height = size = self._stored_size
        if not 1 / SAME_SHAPE < wider_by < SAME_SHAPE:
            size = max(round(width * min(wider_by, 1)), 2), max(round(height / max(wider_by, 1)), 2)
        scaler = self._scaler(*size)
        shrunk = scaler.shrunk(frame)
        small = thumbnail(shrunk, self._thumbnail_size)
        return Picture(shrunk, lambda: self._framed(scaler.rgb(shrunk), shift), small)

    def _framed(self, rgb: Pixels, shift: Floats | None) -> Pixels:
        spare = self._stored_size[1] - rgb.shape[0], self._stored_size[0] - rgb.shape[1], 0
        if any(spare):
            rgb = np.pad(rgb, [(n // 2, n - n // 2) for n in spare])
        shown = np.flip(rgb.swapaxes(0, 1) if self._transposed else rgb, self._flipped)
        (width, height), (kept_width, kept_height) = self._framing.scaled, self._framing.kept
        if shift is not None:
            moved = np.column_stack([np.eye(2), shift * [width, height]])
            shown = cv2.warpAffine(shown, moved, (width, height), borderMode=cv2.BORDER_REPLICATE)
        left, top = (width - kept_width) // 2, (height - kept_height) // 2
        return shown[top : top + kept_height, left : left + kept_width]


Pictures = list[Picture]  # of one frame: one for each region
Render = Callable[
    [VideoFrame, float, float], Pictures
]  # takes a frame, its pixel aspect and its end
