"""Whether browsers play a video on actdet's clock, and an MP4 copy of one that they do not."""

import math
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from actdet.errors import InputError
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import Prefetched
from actdet.timeline import AS_IT_IS, ReadAs, Region
from actdet.video import Video, headers
from actdet.video.clock import GAP_S, LATE_FRAMES
from actdet.video.excerpts import TICK, Excerpts, Report, SoundTrack, encode, new_mp4, sound_of
from actdet.video.opening import open_video
from actdet.video.picture import of_area

# What both Chromium and Firefox play, on any system.
CODECS = {"mp4": {"h264", "vp9", "av1"}, "webm": {"vp8", "vp9", "av1"}}
SOUND_CODECS = {"aac", "mp3", "opus", "vorbis", "flac"}
PIXEL_FORMATS = {"yuv420p", "yuvj420p"}
CLOCK_SLACK = 0.25  # of a frame, by which a browser's clock may differ

MOST_PIXELS, CRF = 1280 * 720, 23  # of a copy that is encoded anew
# To step back, a browser decodes from the last key frame. A stream with more frames between two
# than `LONGEST_GOP` is encoded anew, with `GOP`.
GOP, LONGEST_GOP = 15, 300


@dataclass(frozen=True)
class _Schedule:
    """When each packet of an intact stream is shown, on actdet's clock. In the file's order."""

    starts: Floats
    lengths: Floats
    longest_gop: int

    @property
    def end(self) -> float:
        last = self.starts.argmax()
        return float(self.starts[last] + self.lengths[last])

    @property
    def reordering(self) -> int:
        """The most places by which a packet comes later than it is shown."""
        return int((self.starts.argsort() - np.arange(len(self.starts))).max())


class Playback(Video):
    """A video as a browser gets it. Of its pictures, only the first is decoded."""

    def __init__(self, path: Path, read_as: ReadAs = AS_IT_IS) -> None:
        super().__init__(path, read_as)
        self._begin()
        self._starts_intact = not (self._missed_s or self._first.damaged)
        self._format = headers.browser_format(path, self.stream)
        self._is_plain = self._first.frame.format.name in PIXEL_FORMATS and not any(self._margins)

    @property
    def looks_playable(self) -> bool:
        """Whether browsers should play it, judged by the header and the first frame alone."""
        sounds = (stream.codec_context for stream in self._container.streams.audio)
        return (
            self.stream.codec_context.codec.canonical_name in CODECS.get(self._format or "", ())
            and all(sound and sound.codec.canonical_name in SOUND_CODECS for sound in sounds)
            and self.stream.index == self._container.streams.video[0].index
            and self._is_plain
            and self._starts_intact
            and bool(self.claimed_duration)  # or else a browser cannot seek
            and abs(self._origin) <= CLOCK_SLACK / self.frame_rate
        )

    def playable_duration(self) -> float | None:
        """The true duration, or None if browsers need a copy."""
        if not self.looks_playable:
            return None
        # An MP4's index keeps its times in order, so its last packets are enough.
        schedule = self._read_schedule(only_the_end=True) if self._format == "mp4" else None
        if not (schedule := schedule or self._schedule):
            return None
        # A browser stops where the header says that the video ends.
        is_whole = schedule.end <= (self.claimed_duration or 0) + 2 * schedule.lengths.max()
        return schedule.end if is_whole else None

    def first_picture(self, region: Region | None = None) -> Pixels:
        render = self._renderer(partial(of_area, pixels=64 * 64), [region])
        return self._rendered(render, self._first)[0].pixels

    def write_copy(self, path: Path, report: Report) -> None:
        """Writes H.264 in MP4, with the stream as it is wherever that is safe."""
        pixels = min(math.prod(self.size), MOST_PIXELS)
        # If the timestamps are regular, they can align the sound.
        schedule = self._schedule
        duration = self.claimed_duration if schedule else None
        with Excerpts(self.path, duration, self.read_as) as excerpts:
            if schedule and self._can_copy_stream(schedule):
                with suppress(av.FFmpegError, InputError):
                    if self._copy_stream(schedule, excerpts, path, report):
                        return
            with closing(Prefetched(excerpts.between(0, math.inf, pixels), ahead=4)) as pictures:
                encode(excerpts, pictures, path, crf=CRF, gop=GOP, report=report)

    def _can_copy_stream(self, schedule: _Schedule) -> bool:
        return (
            self.stream.codec_context.name == "h264"
            and self._is_plain
            and not self._first.frame.interlaced_frame
            and schedule.longest_gop <= LONGEST_GOP
            and schedule.starts.argmin() == 0
            and abs(schedule.starts[0] - self._first_frame_at) < TICK
        )

    def _copy_stream(
        self, schedule: _Schedule, excerpts: Excerpts, path: Path, report: Report
    ) -> bool:
        """Returns whether the copy begins with the same picture, and ends at the same time."""
        shown, lengths = (
            np.rint(x / float(TICK)).astype(int) for x in (schedule.starts, schedule.lengths)
        )
        shown[0] = 0  # the first frame also fills the time before the picture begins
        # Packets are decoded at the times at which they are shown, in order, but earlier.
        early = -lengths[0] * np.arange(schedule.reordering, 0, -1)
        decoded = np.append(early, np.sort(shown))
        self._reopen()
        with new_mp4(path) as output, ExitStack() as stack:
            stream = output.add_stream_from_template(self.stream)
            stream.time_base = TICK
            sound = _sound_track(excerpts, output, schedule.end, stack)
            times = shown.tolist(), decoded.tolist(), lengths.tolist()
            for checked, pts, dts, length in zip(self.packets, *times, strict=False):
                packet = checked.packet
                packet.stream, packet.time_base = stream, TICK
                packet.pts, packet.dts, packet.duration = pts, dts, length
                output.mux(packet)
                sound.write_until(time := (pts + length) * float(TICK))
                report(time)
            sound.finish()
        with Playback(path) as copy:
            ends_alike = abs((copy.playable_duration() or 0) - schedule.end) < 0.5 / self.frame_rate
            return ends_alike and np.array_equal(copy.first_picture(), self.first_picture())

    @cached_property
    def _schedule(self) -> _Schedule | None:
        return self._read_schedule(only_the_end=False) if self._starts_intact else None

    def _read_schedule(self, only_the_end: bool) -> _Schedule | None:
        """Times the packets. A stream that is damaged or joined takes decoding, and gives None."""
        has_b_frames = self.stream.codec_context.has_b_frames
        is_timed = self._first.time is not None
        if has_b_frames and not (is_timed and self._decoder.times_are_true):
            return None
        self._reopen()
        tick, starts, lengths, keys = self.timebase.tick, list[float](), list[float](), [0]
        try:
            if only_the_end:
                self._container.seek(1 << 60, stream=self.stream)
        except av.FFmpegError:
            return None
        for checked in self.packets:
            packet = checked.packet
            if checked.follows_damage or checked.has_hole or checked.suspect:
                return None
            if not is_timed:
                starts.append(starts[-1] + lengths[-1] if starts else 0)
            elif packet.pts is None:
                return None
            elif packet.is_discard and only_the_end:
                continue
            else:
                starts.append(packet.pts * tick - self._origin)
            lengths.append((packet.duration or 0) * tick or 1 / self.frame_rate)
            keys += [len(starts)] * packet.is_keyframe
        if not starts or self.packets.ends_in_damage:
            return None
        schedule = _Schedule(
            np.array(starts), np.array(lengths), max(np.diff([*keys, len(starts)]))
        )
        steps = np.diff(np.sort(starts))
        has_jump = self.may_be_concatenated and (steps > GAP_S).any()
        is_ordered = schedule.reordering <= LATE_FRAMES * bool(has_b_frames) and (steps > 0).all()
        return schedule if is_ordered and not has_jump else None


def _sound_track(
    video: Excerpts, output: Any, end: float, stack: ExitStack
) -> "SoundTrack | _CopiedSound":
    """Copies the sound if it can, as encoding takes ten times as long as the rest of a copy."""
    if video.origin is not None and video.can_align_sound:
        for stream in open_video(video.path, stack)[0].streams.audio[:1]:
            # Without extradata, as in MPEG-TS, the format may change from packet to packet.
            if (codec := stream.codec_context) and codec.name == "aac" and codec.extradata:
                return _CopiedSound(output, stream, video.origin)
    return SoundTrack(output, stack.enter_context(closing(sound_of(video, 0, end))))


class _CopiedSound:
    """Copies AAC packets into an MP4 file, as they are. `origin` is the timestamp of time 0."""

    def __init__(self, output: Any, source: Any, origin: float) -> None:
        self._output, self._stream = output, output.add_stream_from_template(source)
        self._tick, self._origin = float(source.time_base), round(origin / source.time_base)
        self._packets = (p for p in source.container.demux(source) if p.pts is not None)
        self._latest = -1

    def write_until(self, time: float) -> None:
        while (
            self._latest * self._tick < time and (packet := next(self._packets, None)) is not None
        ):
            if packet.pts - self._origin > self._latest and not packet.is_corrupt:
                packet.pts = packet.dts = self._latest = packet.pts - self._origin
                packet.stream = self._stream
                self._output.mux(packet)

    def finish(self) -> None:
        pass
