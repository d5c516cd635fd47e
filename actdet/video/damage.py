"""Works out which spans of a video were lost to damage, or because the file was cut short."""

import struct

import av

from actdet.timeline import Span, merged
from actdet.video.decoding import DecodedFrame, Decoder
from actdet.video.packets import TRANSPORT_LAYOUTS, Packets
from actdet.video.stills import RAW, RAW_FPS, Norpix

# Headers round their duration, or estimate it.
SLACK_S, SLACK_SHARE = 1.0, 0.01
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class LostSpans:
    """Collects the lost spans of one video. Each reaches to the next key frame."""

    def __init__(self, frame_length: float, earlier: list[Span]) -> None:
        self.spans = earlier
        self._frame_length = frame_length
        self._last_start = self._last_length = 0.0
        self._is_damaged = False

    def add(self, *spans: Span) -> None:
        self.spans = merged([*self.spans, *spans])

    def check_frame(self, decoded: DecodedFrame, start: float, end: float) -> bool:
        """Whether the frame is intact. If it is not, its time is added to the lost spans."""
        is_late = start - self._last_start > 1.5 * max(self._last_length, self._frame_length)
        follows_loss = decoded.suspect and is_late and self._last_length > 0
        inherits = not decoded.frame.key_frame and (self._is_damaged or follows_loss)
        self._is_damaged = decoded.damaged or inherits
        if is_lost := self._is_damaged or follows_loss:
            self.add((self._last_start, end))
        self._last_start, self._last_length = start, decoded.length
        return not is_lost

    def check_last_frame(self, packets: Packets, decoder: Decoder, duration: float) -> None:
        if packets.ends_in_damage or decoder.is_damaged or decoder.dropped_end:
            self.add((self._last_start, duration + decoder.dropped_end))


def slack(duration: float) -> float:
    return max(SLACK_S, SLACK_SHARE * duration)


def missing_end(packets: Packets) -> float:
    """The seconds that are missing from the end of the file. FFmpeg rarely reports them.

    Sound may outlast the picture, so all streams count.
    """
    container, stream = packets.container, packets.stream
    if container.format.name == RAW:
        norpix = Norpix.of(packets.path)
        return (
            max(norpix.frames - round(packets.read_up_to * RAW_FPS), 0) / RAW_FPS if norpix else 0
        )
    with packets.path.open("rb") as file:
        header, size = file.read(1 << 16), file.seek(0, 2)
        file.seek(max(size - 1024, 0))
        tail = file.read()
    duration = (container.duration or 0) / av.time_base
    frame = 1 / float(stream.guessed_rate or 25)
    is_cut: bool | None = None  # None where the container states no size
    if container.format.name == "avi":
        # FFmpeg shrinks the duration with the file. Over 1 GB, only the first part has a size.
        first_part = 8 + int.from_bytes(header[4:8], "little")
        is_cut = first_part > size or (None if size > first_part + 1024 else False)
        duration = float(stream.frames * (stream.time_base or 0))
    elif container.format.name == "asf" and (at := header.find(_ASF_FILE_PROPERTIES, 0, -99)) >= 0:
        stated, _, _, played, _, preroll = struct.unpack_from("<6Q", header, at + 40)
        is_cut, duration = stated > size, played / 1e7 - preroll / 1e3
    elif "matroska" in container.format.name and (at := header.find(_MATROSKA_SEGMENT, 0, 99)) >= 0:
        length = 9 - header[at + 4].bit_length()
        unknown = (1 << 7 * length) - 1
        stated = int.from_bytes(header[at + 4 : at + 4 + length]) & unknown
        is_cut = True if size < stated < unknown else None
    elif "mp4" in container.format.name and len(stream.index_entries):
        last = stream.index_entries[len(stream.index_entries) - 1]
        is_cut = True if last.pos + last.size > size else None
    elif container.format.name == "mpegts" and not _ends_in_whole_packets(tail):
        return frame  # or more: the format states no length
    if size > packets.accounted_bytes and container.format.name in ("avi", "asf", "matroska,webm"):
        is_cut = True  # the end is there, but could not be parsed

    missing = duration - packets.read_up_to
    if is_cut and container.format.name.startswith("mov"):
        return max(missing, frame)
    exact = container.format.name == "avi"  # it counts frames, where the others round a time
    tolerated = slack(duration) if is_cut is None else (0.5 if exact else 1.5) * frame
    return missing if is_cut is not False and missing > tolerated else 0.0


def _ends_in_whole_packets(tail: bytes) -> bool:
    return any(tail[at - size :: -size][:3] == b"GGG" for size, at in TRANSPORT_LAYOUTS)
