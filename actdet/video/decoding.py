"""Packets to frames, each of which says whether it can be trusted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import av

from actdet.video.packets import Parcel

DECODER_DELAY = 40  # packets. Threads and reordering hold back no more


@dataclass(slots=True)
class Decoded:
    frame: av.VideoFrame
    time: float | None
    length: float  # nominal
    pixel_aspect: float
    damaged: bool  # itself, or through the frames that it is predicted from
    suspect: bool  # a gap in time beside it means lost data
    key_packet: int | None  # the number of its packet, if decoding could start there


class Decoder:
    def __init__(self, stream: av.VideoStream, frame_length: float) -> None:
        self._stream, self._frame_length = stream, frame_length
        self._tick = float(stream.time_base or 0)
        self._first_size: tuple[int, int] | None = None
        self.is_damaged = False

    def frames(self, parcels: Iterable[Parcel]) -> Iterator[Decoded]:
        self._stream.codec_context.flush_buffers()
        self.is_damaged = False
        key_packets: dict[int | None, int] = {}  # by timestamp
        number = damaged_at = suspect_until = -1

        def decode(packet: "av.Packet[av.VideoStream] | None") -> Iterator[Decoded]:
            nonlocal damaged_at
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                frames, self.is_damaged, damaged_at = [], True, number
            for frame in frames:
                key_packet = key_packets.pop(frame.pts, None) if frame.key_frame else None
                # Damage is found some frames ahead of the output, and lasts until a key frame.
                if frame.key_frame and (key_packet is None or key_packet > damaged_at):
                    self.is_damaged = False
                self.is_damaged |= frame.is_corrupt
                yield self._described(frame, number <= suspect_until, key_packet)

        for parcel in parcels:
            number, packet = parcel.number, parcel.packet
            if parcel.follows_damage:
                self.is_damaged, damaged_at = True, number - 1
            if parcel.suspect:
                suspect_until = number + DECODER_DELAY
            if packet.is_keyframe and packet.pts is not None:
                key_packets[packet.pts] = number
            yield from decode(packet)
        yield from decode(None)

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
