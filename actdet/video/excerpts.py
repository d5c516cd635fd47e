"""Reads stretches of a video, by seeking where its timestamps can be trusted for that."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import av

from actdet.inputs import note_assumed_rate
from actdet.support.arrays import Pixels
from actdet.video import TimedFrame, Video, damage
from actdet.video.picture import Renderer, View

DECODE_THROUGH_S = 4  # a stretch that starts this soon is reached without seeking
SEEK_BACK_S = (0, 2, 15, 120)  # some formats land after the time that is asked for


class Excerpts(Video):
    """`duration` is the video's as it was once decoded, if that is known."""

    def __init__(
        self, path: Path, view: View, duration: float | None, fps: float | None = None
    ) -> None:
        super().__init__(path, fps=fps)
        if not (fps or self.timebase.file_fps):
            note_assumed_rate(path, self.frame_rate)
        first_frame, self._shown = self._begin(None)
        self._render = Renderer(first_frame.frame, first_frame.pixel_aspect, view)
        self._current: TimedFrame | None = next(self._shown)
        # Where recordings were joined, the timestamps do not span what was decoded.
        claimed = self.claimed_duration or 0
        fits = (
            abs(claimed - duration) <= damage.SLACK_S if duration else not self._may_be_concatenated
        )
        is_timed = first_frame.time is not None and claimed > 0 and self._decoder.times_are_true
        # The timestamp of time 0, if all others follow from it.
        self.origin = (first_frame.time or 0) - self._first_frame_at if is_timed and fits else None

    def pictures(self, start: float, end: float) -> Iterator[tuple[Pixels, float, float]]:
        """Those on show from `start` to `end`, each with its own start and end."""
        self._approach(start)
        while self._current and (self._current[1] < end - 1e-6 or self._current[1] <= start):
            decoded, since, until = self._current
            if until > start + 1e-6:
                yield self._rendered(self._render, decoded), since, until
                if until >= end:
                    return
            self._current = next(self._shown, None)

    def _approach(self, time: float) -> None:
        is_ahead = self._current is not None and self._current[1] <= time
        is_near = self._current is not None and time < self._current[2] + DECODE_THROUGH_S
        if is_ahead and (is_near or self.origin is None):
            return
        for back in SEEK_BACK_S if self.origin is not None else ():
            if time > back and (shown := self._sought(time - back, time)):
                break
        else:
            self._close()
            self._open()
            _, shown = self._begin(None)
        self._shown, self._current = shown, next(shown, None)

    def _sought(self, target: float, wanted: float) -> Iterator[TimedFrame] | None:
        assert self.origin is not None
        try:
            ticks = int((self.origin + target) / self.timebase.tick)
            self._container.seek(ticks, stream=self._stream)
        except av.FFmpegError:
            return None
        decoded = self._decoded(self._packets)
        key = next((frame for frame in decoded if frame.frame.key_frame), None)
        if key is None or key.time is None or key.time - self.origin > wanted:
            return None
        return self._timed(itertools.chain([key], decoded), key.time - self.origin)
