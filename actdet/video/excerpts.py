"""Reads parts of a video by seeking, and encodes them as MP4 files."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from actdet.errors import InputError
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import usable_cores
from actdet.timeline import AS_IT_IS, ReadAs, Region, VideoTimeline
from actdet.video import TimedFrame, Video, damage
from actdet.video.opening import MOST_THREADS, open_video
from actdet.video.picture import Render, of_area

DECODE_THROUGH_S = 4  # a stretch that starts this soon is reached without seeking
SEEK_BACK_S = (0, 2, 15, 120)  # some formats land after the time that is asked for
ROUNDING_S = 1e-6  # a time this near to a frame's edge is at that edge
TICK, SAMPLE_RATE = Fraction(1, 90_000), 48_000
BT_709 = 1
CLIP_CRF = 18  # x264's scale of quality, on which 18 looks like the source
CLIP_GOP = 250  # the most frames from one key frame to the next, as x264 would choose

TimedPixels = tuple[Pixels, float, float]  # with its start and end in seconds
Report = Callable[[float], None]  # takes the seconds that are done


class Excerpts(Video):
    """A video that is read by seeking. `duration` comes from an earlier full decoding, if any."""

    def __init__(self, path: Path, duration: float | None, read_as: ReadAs = AS_IT_IS) -> None:
        super().__init__(path, read_as)
        self._shown = self._begin()
        self._renderers: dict[tuple[int, Region | None], Render] = {}
        self._current: TimedFrame | None = next(self._shown)
        self._end = math.inf  # until decoding has reached it
        # Where recordings were joined, the timestamps do not span what was decoded.
        claimed = self.claimed_duration or 0
        fits = (
            abs(claimed - duration) <= damage.SLACK_S if duration else not self.may_be_concatenated
        )
        is_timed = self._first.time is not None and claimed > 0 and self._decoder.times_are_true
        self.origin = self._origin if is_timed and fits else None  # if all times follow from it

    @property
    def can_align_sound(self) -> bool:
        return self.origin is not None and self.timebase.stretch == 1

    def decoded_duration(self) -> float:
        """Decodes to the end, for a video whose header cannot be trusted."""
        self._move_to(0)
        first, self._current = self._current, None
        return max((end for _, _, end in self._shown), default=first[2] if first else 0)

    def duration_for(self, video: VideoTimeline) -> float:
        """The length that `detect` measured, or else the header's, unless that is in doubt."""
        if video.fingerprint and video.duration:
            return video.duration
        claimed = self.claimed_duration or 0
        is_doubtful = self.origin is None or any(s.start >= claimed for s in video.segments)
        return self.decoded_duration() if is_doubtful else claimed

    def between(
        self, start: float, end: float, pixels: int, region: Region | None = None
    ) -> Iterator[TimedPixels]:
        """Yields the pictures shown from `start` to `end`, scaled to about so many `pixels`."""
        render = self._renderer_of(pixels, region)
        start, end = start + ROUNDING_S, end - ROUNDING_S
        if start >= self._end:
            return
        self._move_to(start)
        while self._current:
            decoded, since, until = self._current
            if until > start:
                yield self._rendered(render, decoded, until)[0].pixels, since, until
                if until >= end:
                    return
            self._current = None  # so that after an error, the next call starts afresh
            self._current = next(self._shown, None)
            if not self._current:
                self._end = until

    def _renderer_of(self, pixels: int, region: Region | None) -> Render:
        """Renders the region, or all of the picture, in so many pixels. It enlarges no region."""
        if region:
            sides = [region.square_at(x.span[0])[2] for x in region.tracks]
            area = max(sides) ** 2 if sides else math.prod(region.box[2:])
            pixels = area if of_area(1, area).kept < of_area(1, pixels).kept else pixels
        if (key := (pixels, region)) not in self._renderers:
            self._renderers[key] = self._renderer(partial(of_area, pixels=pixels), [region])
        return self._renderers[key]

    def _move_to(self, time: float) -> None:
        is_ahead = self._current is not None and self._current[1] <= time
        is_near = self._current is not None and time < self._current[2] + DECODE_THROUGH_S
        if is_ahead and (is_near or self.origin is None):
            return
        for back in SEEK_BACK_S if self.origin is not None else ():
            if time > back and (shown := self._seek(time - back, time)):
                break
        else:
            self._reopen()
            shown = self._begin()
        self._shown, self._current = shown, next(shown, None)

    def _seek(self, target: float, wanted: float) -> Iterator[TimedFrame] | None:
        assert self.origin is not None
        try:
            ticks = int((self.origin + target) / self.timebase.tick)
            self._container.seek(ticks, stream=self.stream)
        except av.FFmpegError:
            return None
        decoded = self._decoded(self.packets)
        key = next((frame for frame in decoded if frame.frame.key_frame), None)
        if key is None or key.time is None or key.time - self.origin > wanted:
            return None
        return self._timed(itertools.chain([key], decoded), key.time - self.origin)


def new_mp4(path: Path) -> av.container.OutputContainer:
    """Its index comes first, so that it plays before all of it has arrived over a network."""
    # FFmpeg opens it again by name to move the index. An absolute path names no protocol.
    return av.open(str(path.absolute()), "w", "mp4", container_options={"movflags": "+faststart"})


def encode(
    video: Excerpts,
    pictures: Iterable[TimedPixels],
    path: Path,
    start: float = 0,
    end: float = math.inf,
    crf: int = CLIP_CRF,
    gop: int = CLIP_GOP,
    report: Report = lambda done: None,
) -> None:
    """Writes the pictures, whose times are those of `video`, with its sound from `start` on."""
    pictures = iter(pictures)
    if (first := next(pictures, None)) is None:
        raise InputError(f"{video.path}: ends before the segment at {start:g} s.")
    shifted = (
        (pixels, max(since - start, 0), min(until, end) - start)
        for pixels, since, until in itertools.chain([first], pictures)
    )
    with closing(sound_of(video, start, end)) as samples:
        write_mp4(path, shifted, samples, video.frame_rate, crf, gop, report)


def write_mp4(
    path: Path,
    pictures: Iterator[TimedPixels],
    samples: Iterator[Floats],
    fps: float,
    crf: int,
    gop: int,
    report: Report,
) -> None:
    """H.264 and AAC. The tracks advance together, so that neither of them piles up in memory."""
    first = next(pictures)
    with new_mp4(path) as output:
        picture, sound = _PictureTrack(output, first[0], fps, crf, gop), SoundTrack(output, samples)
        for index, (pixels, since, until) in enumerate(itertools.chain([first], pictures)):
            begins, ends = round(since / TICK), round(until / TICK)
            if ends > begins or not index:
                picture.write(pixels, begins, ends)
                sound.write_until(until)
            report(until)
        picture.finish()
        sound.finish()


class _PictureTrack:
    def __init__(self, output: Any, first: Pixels, fps: float, crf: int, gop: int) -> None:
        rate = Fraction(fps).limit_denominator(1001)
        self._output = output
        self._stream = output.add_stream("libx264", rate, {"crf": str(crf), "preset": "veryfast"})
        codec = self._stream.codec_context
        codec.height, codec.width = first.shape[:2]
        codec.colorspace, codec.time_base, codec.gop_size = BT_709, TICK, gop
        codec.max_b_frames = 0  # with them, a variable rate would shift the first frame
        codec.thread_type, codec.thread_count = "FRAME", min(usable_cores() + 1, MOST_THREADS)
        self._reformatter = VideoReformatter()  # one for all frames, since its set-up is slow
        self._lengths: dict[int, int] = {}

    def write(self, pixels: Pixels, begins: int, ends: int) -> None:
        """Takes ticks. The pixels are copied, so the caller may draw on them again."""
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), format="rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.time_base, self._lengths[begins] = begins, TICK, ends - begins
        self._mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._mux(self._stream.encode())

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._lengths.pop(packet.pts, 0)
        self._output.mux(packets)


class SoundTrack:
    """Encodes samples as the AAC stream of an MP4 file. Without any, it adds no stream."""

    def __init__(self, output: Any, samples: Iterator[Floats]) -> None:
        self._output, self._samples, self._written = output, samples, 0
        self._next = next(samples, None)
        self._stream = None
        if self._next is not None:
            options = {"aac_coder": "fast"}  # the default coder takes twice as long
            self._stream = output.add_stream("aac", SAMPLE_RATE, options, layout="stereo")

    def write_until(self, time: float) -> None:
        while self._stream and self._next is not None and self._written < time * SAMPLE_RATE:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(self._next), "fltp", "stereo")
            frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
            frame.pts = self._written
            self._output.mux(self._stream.encode(frame))
            self._written += frame.samples
            self._next = next(self._samples, None)

    def finish(self) -> None:
        if self._stream:
            self._output.mux(self._stream.encode())


def sound_of(video: Excerpts, start: float, end: float) -> Generator[Floats, None, None]:
    """Yields 2 × n samples with silence in any gaps, or none if timestamps cannot align them."""
    if video.origin is None or not video.can_align_sound:
        return
    with ExitStack() as stack, suppress(av.FFmpegError):
        container, _ = open_video(video.path, stack)
        if not container.streams.audio:
            return
        if start:
            container.seek(max(int((video.origin + start - 1) * av.time_base), 0))
        written, wanted = 0, round(min(end - start, 1e9) * SAMPLE_RATE)
        for frame in _resampled(container.demux(audio=0)):
            at = (
                written
                if frame.time is None
                else round((frame.time - video.origin - start) * SAMPLE_RATE)
            )
            # Timestamps are rounded, so only a larger step is a gap or the part before the start.
            at = written if written and abs(at - written) < SAMPLE_RATE // 50 else at
            if at >= wanted:
                return
            while written < at:
                yield (silence := np.zeros((2, min(at - written, SAMPLE_RATE)), np.float32))
                written += silence.shape[1]
            values: Any = frame.to_ndarray()[:, written - at :][:, : wanted - written]
            if values.size:
                yield values
                written += values.shape[1]


def _resampled(packets: Iterable[Any]) -> Iterator[av.AudioFrame]:
    """Skips damaged packets, and follows a change of format, such as from stereo to 5.1."""

    def decoded() -> Iterator[av.AudioFrame]:
        for packet in packets:
            with suppress(av.FFmpegError):
                yield from packet.decode()

    for _, alike in itertools.groupby(decoded(), lambda f: (f.format.name, f.layout.name, f.rate)):
        resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
        for frame in alike:
            yield from resampler.resample(frame)
