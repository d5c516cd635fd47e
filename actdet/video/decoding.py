"""Decodes packets, marks damaged frames, and crops and deinterlaces as a player does."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import av
from av.filter import Graph
from av.filter.context import FilterContext

from actdet.video.clock import Timebase
from actdet.video.headers import Margins
from actdet.video.packets import CheckedPacket

DECODER_DELAY = 40  # the most packets that threads and reordering hold back
LEADING_FRAMES = 16  # the most frames that a decoder outputs before the key frame it started at
SMALLEST_PICTURE = 32  # bytes. A smaller packet may just repeat the last picture
SMALLEST_SIDE = 8  # the smallest width or height that bwdif accepts


@dataclass(slots=True)
class DecodedFrame:
    frame: av.VideoFrame
    time: float | None
    length: float  # nominal
    pixel_aspect: float
    damaged: bool  # itself, or through the frames that it is predicted from
    suspect: bool  # a gap in time beside it means lost data
    key_packet: int | None  # the number of its packet, if decoding could start there


class _PendingPackets:
    """The times of packets that have given no frame yet. Some decoders drop them silently."""

    def __init__(self) -> None:
        self._times: list[int] = []

    def add(self, packet: "av.Packet[Any]") -> None:
        if packet.pts is not None and packet.size >= SMALLEST_PICTURE and not packet.is_discard:
            heapq.heappush(self._times, packet.pts)

    def skipped_before(self, time: int | None) -> int:
        skipped = 0
        while time is not None and self._times and self._times[0] <= time:
            skipped += heapq.heappop(self._times) < time
        return skipped

    def __len__(self) -> int:
        return len(self._times)


class Decoder:
    """Decodes a stream's packets one after another, and marks the frames that damage reaches."""

    def __init__(self, stream: av.VideoStream, timebase: Timebase) -> None:
        self._stream, self._frame_length, self._tick = stream, 1 / timebase.fps, timebase.tick
        self._first_size: tuple[int, int] | None = None
        # AVI's timestamps are in the order of decoding, and so say nothing of what is missing.
        is_avi = stream.container.format.name == "avi"
        self.times_are_true = not (is_avi and stream.codec_context.has_b_frames)
        self.is_damaged = False
        self.dropped_end = 0.0  # seconds whose packets gave no frames
        self.expected_start: float | None = None  # of the first frame, if that is known

    def frames(self, packets: Iterable[CheckedPacket]) -> Iterator[DecodedFrame]:
        self._stream.codec_context.flush_buffers()
        self.is_damaged = False
        key_packets: dict[int | None, int] = {}  # by timestamp
        number = damaged_at = suspect_until = -1
        pending, starts_at_key = _PendingPackets(), True
        start: float | None = None

        def decode(packet: "av.Packet[av.VideoStream] | None") -> Iterator[DecodedFrame]:
            nonlocal damaged_at
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                frames, self.is_damaged, damaged_at = [], True, number
            for frame in frames:
                if self._first_size is None:
                    # A stream may begin between key frames, if it shows nothing until the next.
                    self.expected_start = start if starts_at_key or self.is_damaged else None
                    self.is_damaged |= not (starts_at_key or frame.key_frame)
                key_packet = key_packets.pop(frame.pts, None) if frame.key_frame else None
                # Damage is found some frames ahead of the output, and lasts until a key frame.
                if frame.key_frame and (key_packet is None or key_packet > damaged_at):
                    self.is_damaged = False
                self.is_damaged |= frame.is_corrupt
                # A camcorder gives a frame's second field a packet and a time of its own.
                passed = pending.skipped_before(frame.pts) - frame.interlaced_frame
                skips = passed > 0 and self.times_are_true
                yield self._described(frame, skips or number <= suspect_until, key_packet)

        for checked in packets:
            number, packet = checked.number, checked.packet
            if checked.follows_damage or checked.has_hole:
                self.is_damaged, damaged_at = True, number if checked.has_hole else number - 1
            if checked.suspect:
                suspect_until = number + DECODER_DELAY
            if packet.is_keyframe and packet.pts is not None:
                key_packets[packet.pts] = number
            if not number:
                starts_at_key = packet.is_keyframe
                start = None if packet.is_discard or packet.pts is None else packet.pts * self._tick
            pending.add(packet)
            yield from decode(packet)
        yield from decode(None)
        # One may be the second field of the last frame.
        self.dropped_end = len(pending) * self._frame_length if len(pending) > 1 else 0

    def _described(
        self, frame: av.VideoFrame, suspect: bool, key_packet: int | None
    ) -> DecodedFrame:
        size = frame.width, frame.height
        self._first_size = self._first_size or size
        # Prefer the container's pixel aspect, but it only describes the first joined recording.
        aspect_source = self._stream if size == self._first_size else self._stream.codec_context
        return DecodedFrame(
            frame,
            frame.pts * self._tick if frame.pts is not None and self._tick else None,
            frame.duration * self._tick or self._frame_length,
            float(aspect_source.sample_aspect_ratio or 1),
            self.is_damaged,
            suspect,
            key_packet,
        )


def cropped(frames: Iterator[DecodedFrame], margins: Margins) -> Iterator[DecodedFrame]:
    top, bottom, left, right = margins

    def fits(frame: av.VideoFrame) -> bool:
        return frame.width > left + right + 1 and frame.height > top + bottom + 1

    region = f"iw-{left + right}:ih-{top + bottom}:{left}:{top}"
    return _filtered(frames, "crop", region, fits) if any(margins) else frames


def deinterlaced(frames: Iterable[DecodedFrame]) -> Iterator[DecodedFrame]:
    """Deinterlaces the frames that are flagged as interlaced. Others pass unchanged."""

    def is_needed(frame: av.VideoFrame) -> bool:
        return frame.interlaced_frame and min(frame.width, frame.height) >= SMALLEST_SIDE

    return _filtered(frames, "bwdif", "mode=send_frame:deint=interlaced", is_needed)


def _filtered(
    frames: Iterable[DecodedFrame],
    name: str,
    arguments: str,
    starts: Callable[[av.VideoFrame], bool],
) -> Iterator[DecodedFrame]:
    """Runs an FFmpeg filter, from a frame that `starts` it until the size or format changes."""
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


def filter_graph(
    first: av.VideoFrame, *filters: tuple[str, str], threads: int = 0
) -> tuple[Graph, FilterContext]:
    """A chain of FFmpeg's filters, each a name and its arguments, for frames like `first`.

    The first filter is returned too.
    """
    graph = Graph()
    graph.threads = threads
    source = graph.add(
        "buffer",
        f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:"
        f"time_base={float(first.time_base or 0.04)}:"
        f"colorspace={first.colorspace}:range={first.color_range}",
    )
    nodes = [graph.add(name, arguments or None) for name, arguments in filters]
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph, nodes[0]


class _Filter:
    """An FFmpeg filter that outputs one frame for each input frame, possibly with a delay."""

    def __init__(self, first: av.VideoFrame, name: str, arguments: str) -> None:
        self.form, self._graph = _form(first), filter_graph(first, (name, arguments))[0]
        self._waiting: deque[DecodedFrame] = deque()

    def take(self, decoded: DecodedFrame | None) -> Iterator[DecodedFrame]:
        if decoded:
            self._waiting.append(decoded)
            # The filter drops frames without a pts. The true time is kept in `decoded`.
            decoded.frame.pts = decoded.frame.pts or 0
        self._graph.vpush(decoded.frame if decoded else None)
        with suppress(av.BlockingIOError, av.EOFError):
            while self._waiting:
                frame = self._graph.vpull()
                yield replace(self._waiting.popleft(), frame=frame)
