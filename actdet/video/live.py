"""A live source's frames on one clock, which runs on through gaps and reconnections."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import av

from actdet.errors import ActdetError, InputError
from actdet.support.concurrency import usable_cores
from actdet.support.text import clock_time
from actdet.timeline import ReadAs, Span, merged
from actdet.video import Video
from actdet.video.clock import GAP_S, RESTART_S, Timebase
from actdet.video.connections import LiveSource
from actdet.video.opening import chosen_stream, configure

log = logging.getLogger(__name__)

MOST_LAG_S, CAUGHT_UP_S = 5, 1  # video is dropped from the first lag until the second
START_UP_S = 20  # of lag at first, while networks are compiled for the picture's size
# A source that gets this far ahead is a recording, which can wait.
MOST_PACKETS, MOST_BYTES = 1500, 256 << 20
FIRST_WAIT_S, LONGEST_WAIT_S = 0.5, 30  # before connecting again
SHORTEST_GAP_S, GAP_FRAMES = 1, 4  # a longer time without a frame is unreadable
POLL_S = 0.1
MOST_THREADS = 4  # each delays the pictures by a frame


@dataclass(eq=False)
class _Connection:
    decoder: av.VideoCodecContext
    timebase: Timebase
    pixel_aspect: float
    shift: float | None = None  # from its timestamps to our clock


class LiveVideo:
    """A thread receives the packets, so that none is lost while a network runs."""

    def __init__(self, source: LiveSource, read_as: ReadAs, stopped: threading.Event) -> None:
        self.source, self._read_as, self._stopped = source, read_as, stopped
        self.started = datetime.now().astimezone()  # the clock time of the first frame
        self.time = self.lag = 0.0  # how far it has been read, and how late that was
        self.lost: list[Span] = []
        self.frame_s, self.pixel_aspect = 0.04, 1.0
        self._packets: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._bytes_in = self._bytes_out = 0
        self._is_recording = self._has_ended = self._is_away = False
        self._is_whole = True  # it has an end, unlike a camera
        self._origin = self._last_arrival = math.nan  # on the monotonic clock

    def frames(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Each frame with the time until which it is shown. In a gap, the last one stays."""
        threading.Thread(target=self._receive, name="actdet-receive", daemon=True).start()
        shown = None
        for frame, start, follows_loss in self._timed():
            if shown is not None and start > self.time:
                if follows_loss:
                    self.lost[-1:] = merged(
                        [*self.lost[-1:], (round(self.time, 3), round(start, 3))]
                    )
                self.time = start
                yield shown, start
            shown = frame or shown
        if shown is not None:
            self.time += self.frame_s
            yield shown, self.time
        elif not self._stopped.is_set():
            raise InputError(f"{self.source}: no frame of it can be decoded.")

    def _timed(self) -> Iterator[tuple[av.VideoFrame | None, float, bool]]:
        """Each frame, its start, and whether the time before is lost. None only lets time pass."""
        is_dropping = has_lost = False
        while not self._stopped.is_set():
            try:
                item = self._packets.get(timeout=POLL_S)
            except queue.Empty:
                self._is_recording, self.lag = False, 0
                if self._is_away:
                    has_lost = True
                    yield None, time.monotonic() - self._origin - RESTART_S, True
                continue
            if isinstance(item, Exception):
                raise item
            if item is None:
                return
            connection, packet, arrival = item
            self._bytes_out += packet.size
            self.lag = 0 if self._is_recording or self._has_ended else time.monotonic() - arrival
            if self.lag > max(MOST_LAG_S, START_UP_S - self.time) and not is_dropping:
                log.warning("This machine cannot keep up, so video is dropped at %s.", self._now)
                is_dropping = has_lost = True
                connection.decoder.flush_buffers()
            is_dropping &= not (packet.is_keyframe and self.lag < CAUGHT_UP_S)
            try:
                frames = [] if is_dropping else connection.decoder.decode(packet)
            except av.FFmpegError:
                frames, has_lost = [], True
            for frame in frames:
                start = self._start_of(frame, connection, arrival)
                is_gap = start - self.time > max(SHORTEST_GAP_S, GAP_FRAMES * self.frame_s)
                # Two slow frames in a row show that this is the source's rate.
                self.frame_s = (
                    min(max(start - self.time, 1e-3), GAP_S) if self.time else self.frame_s
                )
                self.pixel_aspect = connection.pixel_aspect
                yield frame, start, has_lost or is_gap
                has_lost = False

    def _start_of(self, frame: av.VideoFrame, connection: _Connection, arrival: float) -> float:
        """Where the timestamps restart or jump, the time of arrival says how long the gap was."""
        fps, tick = connection.timebase.fps, connection.timebase.tick
        if is_first := math.isnan(self._origin):
            self._origin = self._last_arrival = arrival
            self.started = self._first_frames_clock(arrival)
        waited, self._last_arrival = arrival - self._last_arrival, arrival
        following = 0 if is_first else self.time + min(self.frame_s, 1 / fps)
        if not tick or frame.pts is None:
            is_paced = self.source.protocol and not (tick or self._read_as.fps or self._is_whole)
            return arrival - self._origin if is_paced else (not is_first) * (self.time + 1 / fps)
        stamp = frame.pts * tick
        if connection.shift is None:
            connection.shift = max(arrival - self._origin, following) - stamp
        elif not -RESTART_S < stamp + connection.shift - self.time < GAP_S + waited:
            connection.shift = max(self.time + waited, following) - stamp
        return stamp + connection.shift

    def _first_frames_clock(self, arrival: float) -> datetime:
        """A file's last frame was written when the file was."""
        if (file := self.source.file) and file.is_file():
            with suppress(InputError), Video(file, self._read_as) as video:
                written = file.stat().st_mtime - (video.claimed_duration or 0)
                return datetime.fromtimestamp(written).astimezone()
        return datetime.now().astimezone() - timedelta(seconds=time.monotonic() - arrival)

    @property
    def _now(self) -> str:
        return clock_time(self.time)

    def _receive(self) -> None:
        try:
            self._reconnecting()
            self._has_ended = True
            self._packets.put(None)
        except Exception as error:
            self._packets.put(error)

    def _reconnecting(self) -> None:
        wait = FIRST_WAIT_S
        while not self._stopped.is_set():
            opened = time.monotonic()
            try:
                cause = self._read_connection()
            except ActdetError as error:
                if not self._is_away:  # at the start, the address is more likely wrong
                    raise
                cause = str(error)
            else:
                wait = FIRST_WAIT_S if time.monotonic() > opened + 2 * FIRST_WAIT_S else wait
            if self._is_whole and cause:
                raise InputError(cause)
            if self._is_whole or self._stopped.is_set():
                return
            log.warning("%s Trying again in %g s.", cause or f"{self.source}: has stopped.", wait)
            self._is_away = True
            self._stopped.wait(wait)
            wait = min(2 * wait, LONGEST_WAIT_S)

    def _read_connection(self) -> str | None:
        """Returns why it broke off, unless it came to an end."""
        source = self.source
        with ExitStack() as stack:
            container = source.open(stack)
            stream = chosen_stream(container, source, self._read_as.video_stream)
            configure(stream.codec_context, min(usable_cores(), MOST_THREADS))
            timebase = Timebase.of(Path(os.devnull), stream, self._read_as.fps)
            connection = _Connection(
                stream.codec_context, timebase, float(stream.sample_aspect_ratio or 1)
            )
            # Connecting again to a recording would repeat its events.
            has_length = (container.size or 0) > 0 or (
                source.protocol == "rtsp" and container.duration
            )
            self._is_whole = not (source.is_camera or (source.protocol and not has_length))
            try:
                for packet in container.demux(stream):
                    if self._is_away:
                        log.info("%s: is back.", source)
                    self._is_away, self._bytes_in = False, self._bytes_in + packet.size
                    self._packets.put((connection, packet, time.monotonic()))
                    while self._is_full and not self._stopped.wait(POLL_S / 10):
                        self._is_recording = True
                    if self._stopped.is_set():
                        break
            except av.FFmpegError as error:
                cause = "it has stalled" if isinstance(error, av.ExitError) else str(error.strerror)
                if source.address == "-" and "mp4" in container.format.name:
                    cause += ". If an MP4 file has its index at the end, name that file"
                self._is_away = not self._is_whole  # closing it may take as long again
                return f"{source}: broke off: {cause}."
        return None

    @property
    def _is_full(self) -> bool:
        return self._packets.qsize() > MOST_PACKETS or self._bytes_in - self._bytes_out > MOST_BYTES
