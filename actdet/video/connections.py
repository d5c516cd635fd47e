"""Opens a live source: an address, a camera, standard input or a file that is still growing."""

import os
import re
import ssl
import sys
import time
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import av
from av.container import InputContainer

from actdet.errors import InputError, UsageError
from actdet.inputs import ADDRESS, without_secrets
from actdet.support.files import unreadable
from actdet.video.opening import ANY_METADATA, MP4_BOXES, not_a_video

OPEN_S, READ_S = 10, 5  # a connection that stays silent for longer is lost
FINISHED_AFTER_S = 10  # a file that has not grown for so long is complete
POLL_S = 0.05
_PROTOCOLS = {"rtsp": "tcp,tls,rtp,udp", "http": "http,https,httpproxy,tcp,tls"}
# These hold the video itself. Other formats, such as HLS, would open the addresses that they list.
_FORMATS = (
    "asf,avi,flv,h264,hevc,jpeg_pipe,matroska,mjpeg,mov,mpeg,mpegts,mpjpeg,nut,ogg,yuv4mpegpipe"
)
_PROMPT = {"analyzeduration": "500000", "fpsprobesize": "0"}  # by default, opening may take 5 s


@dataclass(frozen=True)
class LiveSource:
    """Its `address` may hold a password, so only `name` is ever shown or stored."""

    address: str = field(repr=False)

    def __post_init__(self) -> None:
        if ADDRESS.match(self.address) and not self.protocol:
            raise UsageError("An address must start with rtsp://, rtsps://, http:// or https://.")

    def __str__(self) -> str:
        return "standard input" if self.address == "-" else without_secrets(self.address)

    @property
    def name(self) -> str:
        """Its id in a timeline."""
        if self.address.isdecimal() and self.is_camera:
            return f"camera {self.address}"
        return self.file.stem if self.file else str(self).rpartition("//")[2]

    @property
    def protocol(self) -> str | None:
        found = re.match(r"(rtsp|http)s?://", self.address, re.IGNORECASE)
        return found[1].lower() if found else None

    @property
    def is_camera(self) -> bool:
        is_device = re.fullmatch(r"\d+|video=.+|/dev/v(ideo|4l).+", self.address)
        return bool(is_device) and not Path(self.address).is_file()

    @property
    def file(self) -> Path | None:
        is_other = self.address == "-" or self.protocol or self.is_camera
        return None if is_other else Path(self.address)

    def open(self, stack: ExitStack) -> InputContainer:
        try:
            return stack.enter_context(self._container(stack))
        except av.FFmpegError as error:
            is_other_content = self.file or isinstance(
                error, av.InvalidDataError | av.ArgumentError
            )
            cause = "it did not answer" if isinstance(error, av.ExitError) else str(error.strerror)
        except OSError as error:
            raise unreadable(Path(str(self)), error) from None
        # FFmpeg's error names the address, so it must not be the context of ours.
        if is_other_content and self.file and self.file.is_file():
            hint = "A file that is still growing must be MPEG-TS, Matroska or fragmented MP4."
            raise InputError(f"{not_a_video(self.file)} {hint}")
        if is_other_content and not self.is_camera:
            cause = "it gave no video"
            cause += ". A playlist, such as HLS, is never followed" * (self.protocol == "http")
        if self.protocol and str(self).endswith("…"):
            cause += ". In a password, write # as %23, / as %2F and ? as %3F"
        raise InputError(f"{self}: cannot be opened: {cause}.")

    def _container(self, stack: ExitStack) -> InputContainer:
        if self.protocol:
            options = _PROMPT | {
                "protocol_whitelist": _PROTOCOLS[self.protocol],
                "format_whitelist": "rtsp" if self.protocol == "rtsp" else _FORMATS,
                "rtsp_flags": "prefer_tcp",  # UDP drops packets whenever the machine is busy
                "allowed_media_types": "video",
                "tls_verify": "1",
            }
            options |= {"ca_file": x} if (x := ssl.get_default_verify_paths().cafile) else {}
            scheme, rest = self.address.split(":", 1)
            target: Any = f"{scheme.lower()}:{rest}"
            waits = OPEN_S, READ_S
            with warnings.catch_warnings(action="ignore"):  # of the other protocols' options
                return av.open(
                    target, "r", container_options=options, timeout=waits, **ANY_METADATA
                )
        if self.is_camera:
            return av.open(*_camera(self.address), timeout=(OPEN_S, READ_S))
        # A buffer's lock would hang the interpreter's exit while this waits for input.
        file = stack.enter_context(open(self.file or 0, "rb", 0, closefd=bool(self.file)))  # noqa: SIM115
        target = _Growing(file) if not _needs_seeking(file) else file
        options = _PROMPT | {"protocol_whitelist": "none"}
        return av.open(target, "r", container_options=options, **ANY_METADATA)


def _camera(name: str) -> tuple[str, Any, str]:
    """The arguments of `av.open`."""
    if sys.platform == "win32" and name.isdecimal():
        raise UsageError(f'{name}: on Windows, name the camera, as in "video=Integrated Camera".')
    library = {"win32": "dshow", "darwin": "avfoundation"}.get(sys.platform, "v4l2")
    return f"/dev/video{name}" if name.isdecimal() and library == "v4l2" else name, "r", library


def _needs_seeking(file: IO[bytes]) -> bool:
    """As an MP4 file does, unless it is written in fragments."""
    if not file.seekable():
        return False
    start = file.read(1 << 16)
    file.seek(0)
    return start[4:8] in MP4_BOXES and b"mvex" not in start


class _Growing:
    """At the end of a file, this waits for more. It cannot seek, so FFmpeg reads it in order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        waiting_until = time.monotonic() + FINISHED_AFTER_S
        while not (content := self._file.read(size)) and self._file.seekable():
            age = time.time() - os.fstat(self._file.fileno()).st_mtime
            if age > FINISHED_AFTER_S or time.monotonic() > waiting_until:
                break
            time.sleep(POLL_S)
        return content
