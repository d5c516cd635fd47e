"""Any video file, as RGB frames on a fixed clock."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import av
from av.container import InputContainer
from av.stream import Disposition

from actdet.arrays import Pixels
from actdet.clock import display_spans
from actdet.errors import InputError
from actdet.files import unreadable
from actdet.picture import Renderer, View
from actdet.timeline import Span, merged

MAX_PIXELS = 16_384 * 16_384
MAX_GAP_S = 24 * 3600
# Headers round their duration, or estimate it.
HEADER_SLACK_S, HEADER_SLACK_SHARE = 1.0, 0.01
# FFmpeg can show text files and single pictures as video.
_NOT_VIDEO_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "image2"}
_JPEG_OR_MJPEG = "jpeg_pipe"


def fingerprint(path: Path) -> str:
    """Identifies a file by its size and content: all of it up to 4 MB, else 64 samples."""
    block, samples = 1 << 16, 64
    try:
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for index in range(samples):
                file.seek(max(index * block, (size - block) * index // (samples - 1)))
                digest.update(file.read(block))
    except OSError as error:
        raise unreadable(path, error) from error
    return digest.hexdigest()[:32]


def fingerprint_if_readable(path: Path) -> str | None:
    try:
        return fingerprint(path) if path.is_file() else None
    except InputError:
        return None


class Video:
    """An open video. `duration` and `lost` are final once `frames` has run to its end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.duration = 0.0
        self.lost: list[Span] = []
        self._damaged = False
        self._packets_end = 0.0
        with ExitStack() as stack:
            self._container = self._open(stack)
            self._stream = self._main_stream()
            self._close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    @property
    def claimed_duration(self) -> float | None:
        """What the header says, which may be wrong."""
        return self._container.duration / av.time_base if self._container.duration else None

    def frames(self, rate: float, view: View) -> Iterator[Pixels]:
        """For each tick of the clock, the picture that is on show at the middle of that tick."""
        render: Renderer | None = None
        ticks = 0
        previous_start = 0.0
        for (frame, damaged), start, end in display_spans(self._decode()):
            if end - start > MAX_GAP_S:
                raise InputError(
                    f"{self.path}: its timestamps leap by over 24 hours at {start:.1f} s. "
                    "Re-encode it with new timestamps."
                )
            if damaged:
                self.lost = merged([*self.lost, (previous_start, end)])
            previous_start, self.duration = start, max(self.duration, end)
            render = render or Renderer(frame, float(self._stream.sample_aspect_ratio or 1), view)
            due = math.ceil(end * rate - 0.5 - 1e-6)
            if due > ticks:
                picture = render(frame)
                for _ in range(due - ticks):
                    yield picture
                ticks = due
        if render is None:
            raise InputError(f"{self.path}: no frame of it can be decoded.")
        if ticks <= 1 and self._container.format.name == _JPEG_OR_MJPEG:
            raise self._not_a_video()
        if ticks == 0:
            yield render(frame)
        self._note_lost_end(previous_start)

    def _open(self, stack: ExitStack) -> InputContainer:
        try:
            if self.path.stat().st_size == 0:
                raise InputError(f"{self.path}: the file is empty.")
            # FFmpeg gets an open file and no protocols, so neither a name nor a playlist can
            # point it anywhere else.
            file = stack.enter_context(self.path.open("rb"))
            options = {"protocol_whitelist": "none"}
            container = av.open(file, "r", container_options=options, metadata_errors="replace")
        except av.FFmpegError as error:
            raise self._not_a_video() from error
        except OSError as error:
            raise unreadable(self.path, error) from error
        return stack.enter_context(container)

    def _not_a_video(self) -> InputError:
        with self.path.open("rb") as file:
            if file.read(8)[4:] == b"ftyp":
                return InputError(
                    f"{self.path}: has no readable index (moov atom), as when a recording or a "
                    "copy is cut off. Copy it again, or repair it."
                )
        return InputError(f"{self.path}: is not a video, or its header is damaged.")

    def _main_stream(self) -> av.VideoStream:
        name = self._container.format.name
        if name in _NOT_VIDEO_FORMATS or (name.endswith("_pipe") and name != _JPEG_OR_MJPEG):
            raise self._not_a_video()
        streams = self._container.streams.video
        moving = [s for s in streams if not s.disposition & Disposition.attached_pic]
        if not moving:
            raise InputError(f"{self.path}: has no video stream, only sound or other data.")
        best = self._container.streams.best("video")
        stream = next((s for s in moving if best and s.index == best.index), moving[0])
        if stream.codec_context is None:
            raise InputError(f"{self.path}: its video codec is unknown. Re-encode it as H.264.")
        if stream.width * stream.height > MAX_PIXELS:
            raise InputError(f"{self.path}: its picture is over the limit of 16,384×16,384.")
        stream.thread_type = "AUTO"
        return stream

    def _decode(self) -> Iterator[tuple[tuple[av.VideoFrame, bool], float | None, float]]:
        """Yields ((frame, whether it is damaged or follows damage), timestamp, length)."""
        usual_length = 1 / float(self._stream.guessed_rate or self._stream.average_rate or 25)
        tick = self._stream.time_base
        for packet in self._packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._damaged = True
                continue
            for frame in frames:
                time = None if frame.pts is None or not tick else float(frame.pts * tick)
                stated = float(frame.duration * (tick or 0))
                damaged, self._damaged = self._damaged or frame.is_corrupt, False
                yield (frame, damaged), time, stated or usual_length

    def _packets(self) -> Iterator["av.Packet[Any] | None"]:
        """The video's packets, then None, which flushes the decoder."""
        try:
            for packet in self._container.demux():
                time = packet.dts if packet.pts is None else packet.pts
                if time is not None and packet.time_base:
                    end = float((time + (packet.duration or 0)) * packet.time_base)
                    self._packets_end = max(self._packets_end, end)
                if packet.size and packet.stream.index == self._stream.index:
                    yield packet
        except (av.FFmpegError, OSError):
            self._damaged = True
        yield None

    def _note_lost_end(self, last_start: float) -> None:
        # Sound may outlast the picture, so the header is compared with the packets of all streams.
        claimed = self.claimed_duration or 0.0
        missing = claimed - self._packets_end if self._packets_end else 0.0
        if missing > max(HEADER_SLACK_S, HEADER_SLACK_SHARE * claimed):
            self.lost = merged([*self.lost, (self.duration, max(claimed, self.duration + missing))])
        elif self._damaged:
            self.lost = merged([*self.lost, (last_start, self.duration)])
