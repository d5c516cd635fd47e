"""Whether a file ends before its container says it does. FFmpeg mostly keeps quiet about that."""

import struct
from pathlib import Path

import av
from av.container import InputContainer

from actdet.video.packets import TRANSPORT_LAYOUTS, Packets

# Headers round their duration, or estimate it.
SLACK_S, SLACK_SHARE = 1.0, 0.01
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def slack(duration: float) -> float:
    return max(SLACK_S, SLACK_SHARE * duration)


def missing_end(
    path: Path, container: InputContainer, stream: av.VideoStream, packets: Packets
) -> float:
    """The file's seconds that are gone. Sound may outlast the picture, so all streams count."""
    with path.open("rb") as file:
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
    tolerated = {True: (0.5 if exact else 1.5) * frame, None: slack(duration), False: float("inf")}[
        is_cut
    ]
    return missing if missing > tolerated else 0.0


def _ends_in_whole_packets(tail: bytes) -> bool:
    return any(tail[at - size :: -size][:3] == b"GGG" for size, at in TRANSPORT_LAYOUTS)
