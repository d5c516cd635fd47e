"""Packets to frames, each of which says whether it can be trusted."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import av

from actdet.video.clock import Timebase
from actdet.video.packets import CheckedPacket

DECODER_DELAY = 40  # packets. Threads and reordering hold back no more
SMALLEST_PICTURE = 32  # bytes. A smaller packet may only say that the last picture stays


@dataclass(slots=True)
class Decoded:
    frame: av.VideoFrame
    time: float | None
    length: float  # nominal
    pixel_aspect: float
    damaged: bool  # itself, or through the frames that it is predicted from
    suspect: bool  # a gap in time beside it means lost data
    key_packet: int | None  # the number of its packet, if decoding could start there


class _Awaited:
    """The times of packets that have given no frame yet. Some decoders drop them silently."""

    def __init__(self) -> None:
        self._times: list[int] = []

    def add(self, packet: "av.Packet[Any]") -> None:
        if packet.pts is not None and packet.size >= SMALLEST_PICTURE and not packet.is_discard:
            heapq.heappush(self._times, packet.pts)

    def passed_over_by(self, time: int | None) -> int:
        passed = 0
        while time is not None and self._times and self._times[0] <= time:
            passed += heapq.heappop(self._times) < time
        return passed

    def __len__(self) -> int:
        return len(self._times)


class Decoder:
    def __init__(self, stream: av.VideoStream, timebase: Timebase) -> None:
        self._stream, self._frame_length, self._tick = stream, 1 / timebase.fps, timebase.tick
        self._first_size: tuple[int, int] | None = None
        # AVI's timestamps are in the order of decoding, and so say nothing of what is missing.
        is_avi = stream.container.format.name == "avi"
        self.times_are_true = not (is_avi and stream.codec_context.has_b_frames)
        self.is_damaged = False
        self.dropped_end = 0.0  # seconds whose packets gave no frames
        self.due_from: float | None = (
            None  # when the first frame should have come, if that is known
        )

    def frames(self, packets: Iterable[CheckedPacket]) -> Iterator[Decoded]:
        self._stream.codec_context.flush_buffers()
        self.is_damaged = False
        key_packets: dict[int | None, int] = {}  # by timestamp
        number = damaged_at = suspect_until = -1
        awaited, starts_at_key = _Awaited(), True
        start: float | None = None

        def decode(packet: "av.Packet[av.VideoStream] | None") -> Iterator[Decoded]:
            nonlocal damaged_at
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                frames, self.is_damaged, damaged_at = [], True, number
            for frame in frames:
                if self._first_size is None:
                    # A stream may begin between key frames, if it shows nothing until the next.
                    self.due_from = start if starts_at_key or self.is_damaged else None
                    self.is_damaged |= not (starts_at_key or frame.key_frame)
                key_packet = key_packets.pop(frame.pts, None) if frame.key_frame else None
                # Damage is found some frames ahead of the output, and lasts until a key frame.
                if frame.key_frame and (key_packet is None or key_packet > damaged_at):
                    self.is_damaged = False
                self.is_damaged |= frame.is_corrupt
                # A camcorder gives a frame's second field a packet and a time of its own.
                passed = awaited.passed_over_by(frame.pts) - frame.interlaced_frame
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
            awaited.add(packet)
            yield from decode(packet)
        yield from decode(None)
        # One may be the second field of the last frame.
        self.dropped_end = len(awaited) * self._frame_length if len(awaited) > 1 else 0

    def _described(self, frame: av.VideoFrame, suspect: bool, key_packet: int | None) -> Decoded:
        size = frame.width, frame.height
        self._first_size = self._first_size or size
        # The container knows the pixels' shape best, but of the first of joined recordings only.
        stating = self._stream if size == self._first_size else self._stream.codec_context
        return Decoded(
            frame,
            frame.pts * self._tick if frame.pts is not None and self._tick else None,
            frame.duration * self._tick or self._frame_length,
            float(stating.sample_aspect_ratio or 1),
            self.is_damaged,
            suspect,
            key_packet,
        )
