"""What a player does to decoded frames with FFmpeg's filters: cropping and deinterlacing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import av
from av.filter import Graph

from actdet.video.decoding import Decoded
from actdet.video.headers import Margins

SMALLEST_SIDE = 8  # that bwdif takes


def cropped(frames: Iterator[Decoded], margins: Margins) -> Iterator[Decoded]:
    top, bottom, left, right = margins

    def fits(frame: av.VideoFrame) -> bool:
        return frame.width > left + right + 1 and frame.height > top + bottom + 1

    region = f"iw-{left + right}:ih-{top + bottom}:{left}:{top}"
    return _filtered(frames, "crop", region, fits) if any(margins) else frames


def deinterlaced(frames: Iterable[Decoded]) -> Iterator[Decoded]:
    """Frames that are not flagged as interlaced pass unchanged."""

    def is_needed(frame: av.VideoFrame) -> bool:
        return frame.interlaced_frame and min(frame.width, frame.height) >= SMALLEST_SIDE

    return _filtered(frames, "bwdif", "mode=send_frame:deint=interlaced", is_needed)


def _filtered(
    frames: Iterable[Decoded], name: str, arguments: str, starts: Callable[[av.VideoFrame], bool]
) -> Iterator[Decoded]:
    """The filter runs from a frame that `starts` it until the frames' size or format changes."""
    active: _Filter | None = None
    for decoded in frames:
        if active and active.form != _form(decoded.frame):
            yield from active.take(None)
            active = None
        if not active and starts(decoded.frame):
            active = _Filter(decoded.frame, name, arguments)
        if active:
            yield from active.take(decoded)
        else:
            yield decoded
    if active:
        yield from active.take(None)


def _form(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name


class _Filter:
    """Gives a frame for each frame, though perhaps late."""

    def __init__(self, first: av.VideoFrame, name: str, arguments: str) -> None:
        self.form, self._graph = _form(first), Graph()
        self._waiting: deque[Decoded] = deque()
        source = self._graph.add(
            "buffer",
            f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:"
            f"time_base={float(first.time_base or 0.04)}:"
            f"colorspace={first.colorspace}:range={first.color_range}",
        )
        nodes = source, self._graph.add(name, arguments), self._graph.add("buffersink")
        self._graph.link_nodes(*nodes).configure()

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
