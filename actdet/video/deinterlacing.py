"""Deinterlaces the frames that are flagged as interlaced, as a player does."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import av
from av.filter import Graph

from actdet.video.decoding import Decoded

SMALLEST_SIDE = 8  # that the filter takes


def deinterlaced(frames: Iterable[Decoded]) -> Iterator[Decoded]:
    active: _Filter | None = None
    for decoded in frames:
        frame = decoded.frame
        if active and active.form != _form(frame):
            yield from active.take(None)
            active = None
        if not active and frame.interlaced_frame and min(_form(frame)[:2]) >= SMALLEST_SIDE:
            active = _Filter(frame)
        if active:
            yield from active.take(decoded)
        else:
            yield decoded
    if active:
        yield from active.take(None)


def _form(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name


class _Filter:
    """Gives a frame for each frame, one frame late."""

    def __init__(self, first: av.VideoFrame) -> None:
        self.form, self._graph = _form(first), Graph()
        self._waiting: deque[Decoded] = deque()
        source = self._graph.add(
            "buffer",
            f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:"
            f"time_base={first.time_base or Fraction(1, 25)}:"
            f"colorspace={first.colorspace}:range={first.color_range}",
        )
        bwdif = self._graph.add("bwdif", "mode=send_frame:deint=interlaced")
        self._graph.link_nodes(source, bwdif, self._graph.add("buffersink")).configure()

    def take(self, decoded: Decoded | None) -> Iterator[Decoded]:
        if decoded:
            self._waiting.append(decoded)
            # Its time is in `decoded`. Without one of its own, the filter would drop it.
            decoded.frame.pts = decoded.frame.pts or 0
        self._graph.vpush(decoded.frame if decoded else None)
        with suppress(av.BlockingIOError, av.EOFError):
            while self._waiting:
                frame = self._graph.vpull()
                yield replace(self._waiting.popleft(), frame=frame)
