"""Decodes the spans between key frames in parallel, with the result of a serial run.

Only regular spans qualify: every packet is intact and gives one progressive frame, at a time of its
own. Each decoder also decodes the key frame after its span, and the next span counts only if it
starts with that very picture. Anything else is left to the serial `Decoder`, which knows damage.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

import av
import numpy as np

from actdet.support.concurrency import Prefetched
from actdet.video.clock import GAP_S, Timebase, ticks_before
from actdet.video.decoding import LEADING_FRAMES, DecodedFrame
from actdet.video.opening import MOST_THREADS, configure
from actdet.video.packets import CheckedPacket, Rewindable
from actdet.video.picture import Pictures, Render

SPAN_PACKETS, SPAN_BYTES = 240, 8 << 20  # a span ends at the first key frame after either
MAX_SPAN_BYTES = 64 << 20
BYTES_A_CORE = 48 << 20  # of pictures that wait for their turn
THREADS_A_SPAN = 3
MOST_SPANS = 6  # at once. More would only wait for the interpreter lock
PICTURES_TOGETHER = 16
# What a decoder takes from the container.
_PARAMETERS = (
    *("width", "height", "pix_fmt", "extradata", "codec_tag", "bits_per_coded_sample"),
    *("color_range", "color_primaries", "color_trc", "colorspace"),
)


@dataclass
class Span:
    """What one decoder needs to get from a key frame to a later one."""

    packets: list[CheckedPacket]  # with the next key frame, and the frames that lead up to that
    stamps: list[int]  # the timestamps of its own frames in order, and that of the next key frame
    times: list[float]  # the same in seconds
    next_start: tuple[int, float, float]  # the next key frame's packet number, start and end
    first_frame: av.VideoFrame | None = None
    next_key_frame: av.VideoFrame | None = None  # set once all of the span has proved regular


class SpanDecoder:
    """Decodes several spans at once from the frame `key`, which is shown at `start` seconds."""

    def __init__(
        self,
        stream: av.VideoStream,
        timebase: Timebase,
        key: DecodedFrame,
        start: float,
        cores: int,
    ) -> None:
        self._stream, self._key, self._cores = stream, key, min(cores, MOST_THREADS)
        self._tick, self._origin = timebase.tick, start - (key.time or 0)
        self._idle = [self._new_decoder()]
        self._running: deque[tuple[Span, Prefetched[tuple[Pictures, float]]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _, pictures in self._running:
            pictures.close()

    def decode(
        self, packets: Rewindable, rate: float, render: Render
    ) -> Iterator[tuple[Span, Iterator[tuple[Pictures, float]]]]:
        """Yields each span with those of its pictures that a tick shows, and their ends."""
        at_once = min(self._cores // self._idle[0].thread_count + 1, MOST_SPANS)
        size = sum(picture.size for picture in render(self._key.frame, self._key.pixel_aspect, 0))
        ahead = BYTES_A_CORE * self._cores // (at_once * size)
        packets.kept_from = self._key.key_packet
        spans, reached = self._spans(packets), self._key.frame
        while True:
            for span in itertools.islice(spans, at_once - len(self._running)):
                decoded = Prefetched(self._pictures(span, rate, render), ahead, PICTURES_TOGETHER)
                self._running.append((span, decoded))
            if not self._running:
                return
            span, decoded = self._running[0]
            pictures = iter(decoded)
            first = list(itertools.islice(pictures, 1))
            if not (span.first_frame and is_same(span.first_frame, reached)):
                return
            yield span, itertools.chain(first, pictures)
            if not span.next_key_frame:
                return
            reached = span.next_key_frame
            self._running.popleft()

    def _spans(self, packets: Rewindable) -> Iterator[Span]:
        """Stops at the first irregular span, and before the last."""
        inside: list[CheckedPacket] = []
        size = 0
        for checked in packets:
            if checked.packet.is_keyframe and (len(inside) >= SPAN_PACKETS or size >= SPAN_BYTES):
                following = [checked, *itertools.islice(packets, LEADING_FRAMES + 1)]
                if not (span := self._span(inside, following)):
                    return
                yield span
                packets.rewind(checked.number + 1)
                inside, size = [], 0
            inside.append(checked)
            if (size := size + checked.packet.size) > MAX_SPAN_BYTES:
                return

    def _span(self, inside: list[CheckedPacket], following: list[CheckedPacket]) -> Span | None:
        packets = inside + following
        if len(following) <= LEADING_FRAMES + 1 or not all(map(_is_regular, packets)):
            return None
        in_file = cast(list[int], [checked.packet.pts for checked in packets])
        first, next_key = in_file[0], in_file[len(inside)]
        stamps = sorted(stamp for stamp in in_file if stamp >= first)
        if not first < next_key < stamps[-1] or max(in_file[: len(inside)]) > next_key:
            return None
        stamps = stamps[: stamps.index(next_key) + 2]
        times = [self._origin + stamp * self._tick for stamp in stamps]
        if not all(0 < end - start <= GAP_S for start, end in itertools.pairwise(times)):
            return None
        needed = 1 + max(index for index, stamp in enumerate(in_file) if stamp <= next_key)
        next_start = following[0].number, times[-2], times[-1]
        return Span(packets[:needed], stamps[:-1], times[:-1], next_start)

    def _pictures(
        self, span: Span, rate: float, render: Render
    ) -> Iterator[tuple[Pictures, float]]:
        """Stops at the first irregular frame."""
        spans = zip(span.stamps, itertools.pairwise(span.times), strict=False)
        ends = {
            stamp: end
            for stamp, (start, end) in spans
            if ticks_before(start, rate) < ticks_before(end, rate)
        }
        first, last = span.stamps[0], span.stamps[-1]
        awaited = deque(sorted({first, *ends, last}))
        with suppress(av.FFmpegError):
            for frame in self._frames(span, set(awaited)):
                if frame.is_corrupt or frame.interlaced_frame or frame.pts is None:
                    return
                if frame.pts > awaited[0] or _form(frame) != _form(self._key.frame):
                    return
                if frame.pts == awaited[0]:
                    awaited.popleft()
                    span.first_frame = span.first_frame or frame
                    if frame.pts == last:
                        span.next_key_frame = frame if frame.key_frame else None
                        return
                    if frame.pts in ends:
                        end = ends[frame.pts]
                        yield render(frame, self._key.pixel_aspect, end), end

    def _frames(self, span: Span, needed: set[int]) -> Iterator[av.VideoFrame]:
        """A frame that is not needed is decoded only if others are predicted from it."""
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = self._new_decoder()
        for packet in (checked.packet for checked in span.packets):
            is_needed = packet.pts in needed
            if is_needed or not decoder.codec.intra_only:
                decoder.skip_frame = "DEFAULT" if is_needed else "NONREF"
                yield from decoder.decode(packet)
        last_frames = decoder.decode(None)
        decoder.flush_buffers()
        self._idle.append(decoder)
        yield from last_frames

    def _new_decoder(self) -> av.VideoCodecContext:
        model = self._stream.codec_context
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(model.codec))
        for name in _PARAMETERS:
            if value := getattr(model, name):
                with suppress(ValueError):  # PyAV takes only a tag of letters
                    setattr(decoder, name, value)
        configure(decoder, min(self._cores, THREADS_A_SPAN))
        return decoder


def is_same(frame: av.VideoFrame, other: av.VideoFrame) -> bool:
    return _form(frame) == _form(other) and all(map(np.array_equal, _rows(frame), _rows(other)))


def _rows(frame: av.VideoFrame) -> Iterator[np.ndarray]:
    """The bytes of each plane, without the padding at the ends of its rows."""
    depth = (frame.format.components[0].bits + 7) // 8
    for plane in frame.planes:
        rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)
        yield rows[:, : plane.width * depth]


def _form(frame: av.VideoFrame) -> tuple[object, ...]:
    colours = frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc
    return frame.width, frame.height, frame.format.name, *colours


def _is_regular(checked: CheckedPacket) -> bool:
    is_doubtful = checked.follows_damage or checked.suspect or checked.has_hole
    return checked.packet.pts is not None and not (is_doubtful or checked.packet.is_discard)
