"""Opens a file's video stream, or says why there is none."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from actdet.errors import InputError
from actdet.support.concurrency import usable_cores
from actdet.support.files import unreadable
from actdet.support.text import counted
from actdet.video.stills import RAW, Norpix, raw_video

MAX_PIXELS = 16_384 * 8_192
THREADS_FROM = 640 * 360  # pixels. On smaller pictures, threads cost more than they save
MOST_THREADS = 16  # as in FFmpeg's own choice
PICTURE_LIMIT = "the limit of 16,384×8,192"
RAW_BUFFER = 1 << 18
JPEG_OR_MJPEG = "jpeg_pipe"
# FFmpeg can show text files and single pictures as video.
_NOT_VIDEO_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "image2"}
_PLAYLIST_STARTS = (b"#EXTM3U", b"ffconcat", b"[playlist]", b"v=0")
MP4_BOXES = (b"ftyp", b"mdat", b"wide", b"free")
# PyAV 18, the last for Python 3.11, must be told not to fail on tags that are not UTF-8.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}


def open_video(
    path: Path, stack: ExitStack, decoder: HWAccel | None = None, number: int | None = None
) -> tuple[InputContainer, av.VideoStream]:
    """`number` chooses among the `video_streams`. By default, it is the one that a player shows."""
    container = stack.enter_context(_container(path, stack, decoder))
    name = container.format.name
    if name in _NOT_VIDEO_FORMATS or (name.endswith("_pipe") and name != JPEG_OR_MJPEG):
        raise not_a_video(path)
    return container, chosen_stream(container, path, number)


def chosen_stream(container: InputContainer, path: object, number: int | None) -> av.VideoStream:
    if not (moving := video_streams(container)):
        raise InputError(f"{path}: has no video stream, only sound or other data.")
    if number is not None and not 0 <= number < len(moving):
        present = counted(len(moving), "video stream")
        raise InputError(f"{path}: has {present}, and --video-stream {number} counts from 0.")
    stream = max(moving, key=_priority) if number is None else moving[number]
    if stream.codec_context is None:
        raise InputError(f"{path}: its video codec is unknown. Re-encode it as H.264.")
    if pixels_of(stream) > MAX_PIXELS:
        raise InputError(f"{path}: its picture is over {PICTURE_LIMIT}. Scale it down.")
    configure(stream.codec_context, min(usable_cores() + 1, MOST_THREADS))
    return stream


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    return [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]


def configure(decoder: av.VideoCodecContext, most_threads: int) -> None:
    """Limits a decoder's pixels and threads. FFmpeg would count the cores outside a container."""
    decoder.options, decoder.thread_type = {"max_pixels": str(MAX_PIXELS)}, "AUTO"
    decoder.thread_count = 1 if 0 < decoder.width * decoder.height < THREADS_FROM else most_threads


def pixels_of(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def not_a_video(path: Path) -> InputError:
    with path.open("rb") as file:
        start = file.read(1024).removeprefix(b"\xef\xbb\xbf")
    if start[4:8] in MP4_BOXES:
        return InputError(
            f"{path}: has no readable index (moov atom), as when a recording or a copy is cut "
            "off. Copy it again, or repair it."
        )
    if Norpix.of(path):
        return InputError(f"{path}: its pixels are not grey, RGB or JPEG. Export it as an AVI.")
    if start.startswith(_PLAYLIST_STARTS) or b"<MPD" in start:
        return InputError(f"{path}: is a playlist, and not a video. Name the files that it lists.")
    return InputError(
        f"{path}: is not a video, or its header is damaged or states a picture over "
        f"{PICTURE_LIMIT}."
    )


def _container(path: Path, stack: ExitStack, decoder: HWAccel | None) -> InputContainer:
    try:
        if raw := raw_video(path, stack):
            return av.open(raw, "r", RAW, raw.options, buffer_size=RAW_BUFFER)
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty.")
        # FFmpeg gets an open file and no protocols, so neither a name nor a playlist can point it
        # anywhere else.
        file = stack.enter_context(path.open("rb"))
        options = {"protocol_whitelist": "none"}
        if file.peek(4).startswith(b"RIFF"):
            # An AVI's only clock is the count of frames. Read by its index, it survives damage.
            options["fflags"] = "+sortdts"
        return av.open(file, "r", container_options=options, hwaccel=decoder, **ANY_METADATA)
    except av.FFmpegError as error:
        raise not_a_video(path) from error
    except OSError as error:
        raise unreadable(path, error) from error


def _priority(stream: av.VideoStream) -> tuple[bool, bool, int]:
    """A player shows the default stream, and else the largest, but not a lone picture."""
    pixels = pixels_of(stream) if stream.codec_context else -1
    return stream.frames != 1, bool(stream.disposition & Disposition.default), pixels
