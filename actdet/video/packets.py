"""A stream's packets, with the signs of damage that show before decoding."""

import errno
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from actdet.support.files import unreadable
from actdet.video.clock import Timebase

MAX_ERRORS_IN_A_ROW = 100
# These demuxers silently skip what they cannot parse. Each pair is the normal range, in bytes, of
# the distance from the end of one packet to the start of the next.
USUAL_SKIP = {"matroska,webm": (-32, 100), "flv": (-32, 1000), "asf": (-math.inf, 1 << 14)}
INDEX_BYTES, INDEX_BYTES_A_PACKET = 4096, 32  # allowed after the last packet. ASF indexes by second
# Where recordings are joined, the packets before the next key frame look broken and are not.
JOIN_PACKETS = 3
LOOK_AHEAD_PACKETS, LOOK_AHEAD_BYTES = 600, 64 << 20
# Unwritten disk blocks read as zeros. Intact data of these codecs never has so many in a row.
HOLE = bytes(256)
CODECS_WITHOUT_HOLES = {"h264", "hevc", "vp8", "vp9", "mjpeg", "mpeg4", "wmv2"}
KEPT_PACKETS = 48  # more than lie between a key frame and the moment when its time is known
JUMP_S, JUMP_FRAMES = 1.0, 20
# The size of an MPEG-TS packet and the offset of its sync byte, "G", in three layouts: plain, with
# a camera's 4-byte timestamp in front, and with 16 bytes of error correction behind.
TRANSPORT_LAYOUTS = (188, 0), (192, 4), (204, 0)
SYNC_BYTES = 16 << 20  # the most that is checked between two frames


@dataclass(slots=True)
class CheckedPacket:
    packet: "av.Packet[Any]"
    number: int
    follows_damage: bool  # the demuxer failed just before it
    suspect: bool  # data may be missing before it, which a gap in time would confirm
    has_hole: bool  # part of its data is zeroed or missing


class Rewindable:
    """Packets that can be read again, as far back as they are kept."""

    def __init__(self, packets: Iterable[CheckedPacket]) -> None:
        self._source = iter(packets)
        self._read: deque[CheckedPacket] = deque()
        self._unread: deque[CheckedPacket] = deque()
        self.kept_from: int | None = None  # a number. By default, the last few packets are kept

    def __iter__(self) -> "Rewindable":
        return self

    def __next__(self) -> CheckedPacket:
        self._read.append(packet := self._unread.popleft() if self._unread else next(self._source))
        oldest = packet.number - KEPT_PACKETS if self.kept_from is None else self.kept_from
        while len(self._read) > 1 and self._read[0].number < oldest:
            self._read.popleft()
        return packet

    def rewind(self, number: int) -> bool:
        """Whether the packet of this number was still kept. If it was, it comes next."""
        if not (self._read and self._read[0].number <= number):
            return False
        while self._read and self._read[-1].number >= number:
            self._unread.appendleft(self._read.pop())
        return True


class Packets:
    """Reads a stream's packets past any damage, and notes how far into the file it came."""

    def __init__(
        self, path: Path, container: InputContainer, stream: av.VideoStream, timebase: Timebase
    ) -> None:
        self.path, self.container, self.stream = path, container, stream
        self._timebase = timebase
        self.read_up_to = 0.0  # the latest time in any stream, in the file's own seconds
        self.accounted_bytes = 0  # the end of the last packet, plus room for an index
        self.ends_in_damage = False
        self._broken = False

    def __iter__(self) -> Iterator[CheckedPacket]:
        longest_jump = max(JUMP_S, JUMP_FRAMES / self._timebase.fps) / (self._timebase.tick or 1)
        packets = self._checked_packets()
        if self.container.format.name == "mpegts":
            packets = _with_sync_checked(packets, self.path)
        return _without_outlier_times(packets, longest_jump)

    def _checked_packets(self) -> Iterator[CheckedPacket]:
        numbers, index = itertools.count(), self.stream.index
        least, most = USUAL_SKIP.get(self.container.format.name, (-math.inf, math.inf))
        entry = 1 if self.container.format.name == "asf" else INDEX_BYTES_A_PACKET
        ticks = [float(stream.time_base or 0) for stream in self.container.streams]
        codec = self.stream.codec_context.name
        position = expected = packets_in_doubt = 0
        suspect = False
        for count, packet in enumerate(self._of_all_streams()):
            time = packet.dts if packet.pts is None else packet.pts
            if time is not None:
                end = (time + (packet.duration or 0)) * ticks[packet.stream_index]
                self.read_up_to = max(self.read_up_to, end)
            if packet.pos is not None:
                if packet.pos != position:  # laced packets share a place
                    suspect |= expected > 0 and not least <= packet.pos - expected <= most
                    position = expected = packet.pos
                expected += packet.size
                self.accounted_bytes = expected + INDEX_BYTES + entry * count
            if not packet.size or packet.stream_index != index:
                continue
            self._broken |= packets_in_doubt == 1 and not packet.is_keyframe
            packets_in_doubt = 0 if packet.is_keyframe else max(packets_in_doubt - 1, 0)
            if packet.is_corrupt and not packets_in_doubt:
                packets_in_doubt, suspect = JOIN_PACKETS, True
            is_holed = _has_hole(packet, codec)
            yield CheckedPacket(packet, next(numbers), self._broken, suspect, is_holed)
            self._broken = suspect = False
        self.ends_in_damage = self._broken or packets_in_doubt > 0

    def _of_all_streams(self) -> Iterator["av.Packet[Any]"]:
        errors = 0
        while errors < MAX_ERRORS_IN_A_ROW:
            try:
                for packet in self.container.demux():
                    errors = 0 if packet.size else errors
                    yield packet
                return
            # PyAV raises IndexError for a stream that first appears in the middle of the file.
            except IndexError:
                errors += 1
            except (av.FFmpegError, OSError) as error:
                # Damage can cause an invalid seek. Any other error of the system may pass, and
                # must not be stored as a lost span.
                if not isinstance(error, av.FFmpegError) and error.errno != errno.EINVAL:
                    raise unreadable(self.path, error) from error
                errors += 1
                self._broken = True


def _has_hole(packet: "av.Packet[Any]", codec: str) -> bool:
    """Whether data was zeroed. Zeros at the end, or before a start code or marker, are padding."""
    if codec not in CODECS_WITHOUT_HOLES:
        return False
    data = bytes(packet)
    at = data.find(HOLE, max(data.rfind(b"\xff\xda"), 0) if codec == "mjpeg" else 0)
    return at >= 0 and data[at:].lstrip(b"\0")[:1] not in (b"", b"\x01", b"\xff")


def _with_sync_checked(packets: Iterator[CheckedPacket], path: Path) -> Iterator[CheckedPacket]:
    """Marks the frames of a transport stream that are followed by bytes outside any packet.

    FFmpeg skips such bytes, and its 4-bit continuity counter misses one loss in sixteen.
    """
    with path.open("rb") as file:
        held: list[CheckedPacket] = []  # the packets since the last known file position
        start: int | None = None
        for checked in packets:
            if (end := checked.packet.pos) is not None or len(held) > LOOK_AHEAD_PACKETS:
                if start is not None and end is not None:
                    file.seek(start)
                    if not _is_in_sync(file.read(min(max(end - start, 0), SYNC_BYTES))):
                        held[0].has_hole = held[-1].has_hole = checked.suspect = True
                yield from held
                held, start = [], end
            held.append(checked)
        yield from held


def _is_in_sync(data: bytes) -> bool:
    """Whether each transport packet in `data` has its sync byte, a G, in one of the layouts."""
    return any(not data[at::size].strip(b"G") for size, at in TRANSPORT_LAYOUTS)


def _without_outlier_times(
    packets: Iterator[CheckedPacket], longest_jump: float
) -> Iterator[CheckedPacket]:
    """Drops timestamps that jump away and soon come back, as they would shift all later frames."""
    ahead: deque[CheckedPacket] = deque()
    last: int | None = None
    while checked := ahead.popleft() if ahead else next(packets, None):
        time = checked.packet.pts
        if time is not None and last is not None and abs(time - last) > longest_jump:
            held = sum(later.packet.size for later in ahead)
            while len(ahead) < LOOK_AHEAD_PACKETS and held < LOOK_AHEAD_BYTES:
                if (later := next(packets, None)) is None:
                    break
                ahead.append(later)
                held += later.packet.size
            for outlier in _until_it_returns([checked, *ahead], time - last, longest_jump):
                outlier.packet.pts = None
        last = last if checked.packet.pts is None else checked.packet.pts
        yield checked


def _until_it_returns(
    packets: list[CheckedPacket], jump: int, longest_jump: float
) -> list[CheckedPacket]:
    timed = [(index, p.packet.pts) for index, p in enumerate(packets) if p.packet.pts is not None]
    for (_, before), (index, after) in itertools.pairwise(timed):
        if abs(after - before) > longest_jump:
            return packets[:index] if abs(after - before + jump) <= longest_jump else []
    return []
