"""Reads parts of a video by seeking, and cuts them out as MP4 files."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from actdet.errors import InputError
from actdet.inputs import note_assumed_rate
from actdet.support.arrays import Pixels
from actdet.support.outputs import writing
from actdet.video import TimedFrame, Video, damage
from actdet.video.opening import open_video
from actdet.video.picture import Framing, Renderer, View

DECODE_THROUGH_S = 4  # a stretch that starts this soon is reached without seeking
SEEK_BACK_S = (0, 2, 15, 120)  # some formats land after the time that is asked for
TICK, SAMPLE_RATE = Fraction(1, 90_000), 48_000
BT_709 = 1


class Excerpts(Video):
    """A video that is read by seeking. `duration` comes from an earlier full decoding, if any."""

    def __init__(
        self, path: Path, view: View, duration: float | None, fps: float | None = None
    ) -> None:
        super().__init__(path, fps=fps)
        if self.assumed_fps:
            note_assumed_rate(path, self.assumed_fps)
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

    def between(self, start: float, end: float) -> Iterator[tuple[Pixels, float, float]]:
        """Yields the pictures shown from `start` to `end`, each with its own start and end."""
        self._move_to(start)
        while self._current and (self._current[1] < end - 1e-6 or self._current[1] <= start):
            decoded, since, until = self._current
            if until > start + 1e-6:
                yield self._rendered(self._render, decoded).pixels, since, until
                if until >= end:
                    return
            self._current = next(self._shown, None)

    def _move_to(self, time: float) -> None:
        is_ahead = self._current is not None and self._current[1] <= time
        is_near = self._current is not None and time < self._current[2] + DECODE_THROUGH_S
        if is_ahead and (is_near or self.origin is None):
            return
        for back in SEEK_BACK_S if self.origin is not None else ():
            if time > back and (shown := self._seek(time - back, time)):
                break
        else:
            self._close()
            self._open()
            _, shown = self._begin(None)
        self._shown, self._current = shown, next(shown, None)

    def _seek(self, target: float, wanted: float) -> Iterator[TimedFrame] | None:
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


def full_size(pixels: int) -> View:
    def framing(aspect: float) -> Framing:
        width, height = (max(2 * round((pixels * a) ** 0.5 / 2), 2) for a in (aspect, 1 / aspect))
        return Framing((width, height), (width, height))

    return framing


def cut(video: Excerpts, start: float, end: float, path: Path) -> None:
    """Re-encodes the part, because a stream copy could only begin at a key frame."""
    pictures = video.between(start, end)
    if (first := next(pictures, None)) is None:
        raise InputError(f"{video.path}: ends before the segment at {start:g} s.")
    with (
        writing(path) as scratch,
        scratch.open("wb") as file,
        av.open(file, "w", "mp4") as output,
    ):
        rate = Fraction(video.frame_rate).limit_denominator(1001)
        stream: Any = output.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        codec = stream.codec_context
        codec.height, codec.width = first[0].shape[:2]
        codec.colorspace, codec.time_base = BT_709, TICK
        codec.max_b_frames = 0  # with them, a variable rate would shift the first frame
        samples = list(_sound(video, start, end))
        sound: Any = output.add_stream("aac", SAMPLE_RATE, layout="stereo") if samples else None
        lengths: dict[int, int] = {}

        def mux(packets: list[Any]) -> None:
            for packet in packets:
                packet.duration = lengths.pop(packet.pts, 0)
            output.mux(packets)

        for pixels, since, until in itertools.chain([first], pictures):
            begins, ends = (round((t - start) / TICK) for t in (max(since, start), min(until, end)))
            if ends > begins or pixels is first[0]:
                rgb = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
                frame = rgb.reformat(
                    format="yuv420p",
                    dst_colorspace=Colorspace.ITU709,
                    dst_color_range=ColorRange.MPEG,
                )
                frame.pts, frame.time_base, lengths[begins] = begins, TICK, ends - begins
                mux(stream.encode(frame))
        mux(stream.encode())
        for part in [*samples, None] if sound else []:
            output.mux(sound.encode(part))


def _sound(video: Excerpts, start: float, end: float) -> Iterator[av.AudioFrame]:
    """Yields the audio up to any damage, or nothing if the timestamps cannot align it."""
    if video.origin is None or video.timebase.stretch != 1:
        return
    with ExitStack() as stack, suppress(av.FFmpegError):
        container, _ = open_video(video.path, stack)
        if not container.streams.audio:
            return
        container.seek(max(int((video.origin + start - 1) * av.time_base), 0))
        resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
        written, wanted = 0, round((end - start) * SAMPLE_RATE)
        for frame in (
            f for source in container.decode(audio=0) for f in resampler.resample(source)
        ):
            at = (
                written
                if frame.time is None
                else round((frame.time - video.origin - start) * SAMPLE_RATE)
            )
            # Timestamps are rounded, so only a larger step is a gap or the part before the start.
            at = written if written and abs(at - written) < SAMPLE_RATE // 50 else at
            if at >= wanted:
                return
            values = np.pad(frame.to_ndarray(), [(0, 0), (max(at - written, 0), 0)])
            values = values[:, max(written - at, 0) :][:, : wanted - written]
            if values.size:
                part = av.AudioFrame.from_ndarray(np.ascontiguousarray(values), "fltp", "stereo")
                part.sample_rate, part.pts, part.time_base = (
                    SAMPLE_RATE,
                    written,
                    Fraction(1, SAMPLE_RATE),
                )
                written += part.samples
                yield part
