"""Any video file, as RGB frames on a fixed clock."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import av
from av.codec.hwaccel import HWAccel
from av.format import Flags

from actdet.errors import InputError
from actdet.inputs import note_assumed_rate
from actdet.support.arrays import Pixels
from actdet.support.concurrency import usable_cores
from actdet.timeline import AS_IT_IS, ReadAs, Region, Span
from actdet.video import damage, headers, levels, scaling
from actdet.video.clock import GAP_S, Timebase, display_spans, ticks_before
from actdet.video.decoding import LEADING_FRAMES, DecodedFrame, Decoder, cropped, deinterlaced
from actdet.video.opening import (
    JPEG_OR_MJPEG,
    PICTURE_LIMIT,
    not_a_video,
    open_video,
    video_streams,
)
from actdet.video.packets import CheckedPacket, Packets, Rewindable
from actdet.video.picture import Framer, Pictures, Render, Renderer, check_regions, whole
from actdet.video.spans import SpanDecoder, is_same

MAX_GAPS_S = 24 * 3600
# In most files, the audio encoder's priming starts just before the picture. That is not a delay.
SHORTEST_DELAY_S, LONGEST_DELAY_S = 0.03, 60
RESUME_POINTS_APART_S = 5
SAMPLED_FRAMES = 16  # for the range of deep grey
SPLIT_ATTEMPTS = 3  # after so many irregular spans in a row, the rest is decoded serially

TimedFrame = tuple[DecodedFrame, float, float]  # with its start and end in seconds


@dataclass(frozen=True)
class ResumePoint:
    """A key frame at which decoding can resume, with the lost spans and gaps before it."""

    packet: int
    start: float
    end: float
    lost: list[Span]
    gaps: list[Span]


class Video:
    """An open video. `duration`, `lost` and `gaps` are final once `frames` has run to its end."""

    # Feature files record this number. If a fix changes frames or times, raise it, and make
    # `was_misread_by` recognise the affected videos.
    REVISION = 2

    def __init__(
        self, path: Path, read_as: ReadAs = AS_IT_IS, decoder: HWAccel | None = None
    ) -> None:
        self.path, self.read_as, self._hardware_decoder = path, read_as, decoder
        self.duration = 0.0
        self.gaps: list[Span] = []
        self.resume_points: list[ResumePoint] = []
        self._attempts_left = SPLIT_ATTEMPTS
        self._open()
        self._lost = damage.LostSpans(1 / self.frame_rate, [])

    @property
    def lost(self) -> list[Span]:
        return self._lost.spans

    @property
    def assumed_fps(self) -> float | None:
        """The frame rate in use, if neither the user nor the file states one."""
        return None if self.read_as.fps or self.timebase.file_fps else self.frame_rate

    @property
    def other_streams(self) -> list[int]:
        """The numbers of the file's other moving pictures, unless the user has chosen one."""
        streams = enumerate(
            video_streams(self._container) if self.read_as.video_stream is None else ()
        )
        return [n for n, x in streams if x.index != self.stream.index and x.frames != 1]

    def note_assumed_rate(self) -> None:
        if self.assumed_fps:
            note_assumed_rate(self.path, self.assumed_fps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def frames(self, rate: float, framer: Framer) -> Iterator[Pixels]:
        return (picture.pixels for [picture] in self.pictures_of([None], rate, framer))

    def pictures_of(
        self,
        regions: Sequence[Region | None],
        rate: float,
        framer: Framer,
        first_tick: int = 0,
        resume_point: ResumePoint | None = None,
        cores: int | None = None,
    ) -> Generator[Pictures, None, None]:
        """Yields what a player shows in the regions at the middle of each tick of 1 / `rate` s.

        A picture that lasts for several ticks is yielded as the same object each time. A resume
        point before `first_tick` saves decoding. `cores` is this video's share of the machine.
        """
        shown = self._begin()
        if resume_point:
            shown = self._frames_from(resume_point) or self._from_the_start()
        render = self._renderer(framer, regions)
        ticks = first_tick
        with closing(self._with_spans(shown, rate, render, cores or usable_cores())) as timed:
            for frame, end in timed:
                if (due := ticks_before(end, rate)) > ticks:
                    pictures = (
                        frame if isinstance(frame, list) else self._rendered(render, frame, end)
                    )
                    yield from itertools.repeat(pictures, due - ticks)
                    ticks = due
        if ticks <= 1 and self._container.format.name == JPEG_OR_MJPEG:
            raise not_a_video(self.path)
        if ticks == 0:
            yield self._rendered(render, self._first)
        self._check_against_header()

    def samples(
        self, regions: Sequence[Region | None], framer: Framer, count: int, since: float
    ) -> list[Pictures]:
        """Of about `count` key frames, those after `since`. The first frame must have been read."""
        render, first = self._renderer(framer, regions), self._first
        frames = (replace(first, frame=frame) for frame in self._sampled(count, since))
        distinct = itertools.groupby(cropped(frames, self._margins), lambda x: x.frame.pts)
        return [self._rendered(render, next(same)) for _, same in distinct]

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height in a player, once the first frame has been read."""
        return Renderer(self._first.frame, self._first.pixel_aspect, whole).shown_size

    def shown_size(self) -> tuple[int, int]:
        """Reads the first frame for its `size`, so `frames` cannot follow."""
        self._begin()
        return self.size

    def was_misread_by(self, revision: int, had_damage: bool) -> bool:
        """Whether an earlier `REVISION` gave other frames or times for this video."""
        self._begin()
        if revision < 2 and self._visible:
            return True
        return revision < 1 and (
            had_damage
            or scaling.needs_tone_mapping(self._first.frame)
            or self._first.frame.interlaced_frame
            or any(self._margins)
            or not self.timebase.tick
            or self._first_frame_at > self._missed_s + SHORTEST_DELAY_S
        )

    def delay(self, first_time: float | None = None) -> float:
        """The seconds from the start of the file to the first frame, if the audio starts first.

        Without that frame's timestamp, the header's is taken.
        """
        file_start, stream_start = self._container.start_time, self.stream.start_time
        if file_start is None or stream_start is None:
            return 0.0
        first = stream_start * self.timebase.tick if first_time is None else first_time
        delay = first - file_start / av.time_base * self.timebase.stretch
        # Some cameras use a separate clock for the audio.
        longest = LONGEST_DELAY_S if self.may_be_concatenated else MAX_GAPS_S
        return delay if SHORTEST_DELAY_S < delay < longest else 0.0

    def _open(self) -> None:
        with ExitStack() as stack:
            opened = open_video(self.path, stack, self._hardware_decoder, self.read_as.video_stream)
            self._container, self.stream = opened
            self._close = stack.pop_all().close
        self.timebase = Timebase.of(self.path, self.stream, self.read_as.fps)
        # What the header says, which may be wrong.
        in_header = (self._container.duration or 0) / av.time_base if self.timebase.tick else 0
        self.claimed_duration = in_header * self.timebase.stretch or None
        self.frame_rate = self.timebase.fps
        self.has_sound = bool(self._container.streams.audio)
        self._margins = headers.crop_margins(self.path, self.stream)
        codec, (top, bottom, left, right) = self.stream.codec_context, self._margins
        self.pixels = max(codec.width - left - right, 2) * max(codec.height - top - bottom, 2)
        self.packets = Packets(self.path, self._container, self.stream, self.timebase)
        self._decoder = Decoder(self.stream, self.timebase)
        self.may_be_concatenated = Flags.ts_discont in Flags(self._container.format.flags)

    def _reopen(self) -> None:
        self._close()
        self._open()

    def _decoded(self, packets: Iterable[CheckedPacket]) -> Iterator[DecodedFrame]:
        return cropped(self._decoder.frames(packets), self._margins)

    def _begin(self) -> Iterator[TimedFrame]:
        """Reads the first frame, which sets the size and the clock. Returns all frames, lazily."""
        self._unread = Rewindable(self.packets)
        decoded = self._decoded(self._unread)
        if (first := next(decoded, None)) is None:
            self._close()  # a constructor that fails here never reaches its `with` block
            raise InputError(
                f"{self.path}: no frame of it can be decoded. It is damaged, or its picture is "
                f"over {PICTURE_LIMIT}."
            )
        self._first, self._missed_s = first, self._missed_start(first)
        delay = self.delay(first.time if self._decoder.times_are_true else None)
        self._first_frame_at = max(self._missed_s, 0.0 if first.time is None else delay)
        self._origin = (first.time or 0) - self._first_frame_at  # the timestamp of time 0
        if self._missed_s:
            self._lost.add((0.0, self._first_frame_at))
        shown = enumerate(self._timed(itertools.chain([first], decoded), self._first_frame_at))
        # The first frame also fills the time before the picture begins.
        return ((frame, start if index else 0.0, end) for index, (frame, start, end) in shown)

    def _from_the_start(self) -> Iterator[TimedFrame]:
        self._reopen()
        self._lost = damage.LostSpans(1 / self.frame_rate, [])
        self.gaps, self._attempts_left = [], 0
        return self._begin()

    def _with_spans(
        self, shown: Iterator[TimedFrame], rate: float, render: Render, cores: int
    ) -> Generator[tuple[DecodedFrame | Pictures, float], None, None]:
        """Each frame with its end. From a resume point on, regular spans are decoded in parallel.

        After them, `shown` starts again at the last key frame that they reached, so a few frames
        may come twice.
        """
        while timed := next(shown, None):
            decoded, start, end = timed
            point = self._record(decoded, start, end)
            if not (point and self._can_split_at(decoded) and self._unread.rewind(point.packet)):
                yield decoded, end
                continue
            reached = decoded.frame
            with SpanDecoder(self.stream, self.timebase, decoded, start, cores) as spans:
                for span, pictures in spans.decode(self._unread, rate, render):
                    yield from pictures
                    if not span.next_key_frame:
                        break
                    reached, self._attempts_left = span.next_key_frame, SPLIT_ATTEMPTS
                    point = ResumePoint(*span.next_start, self.lost, self.gaps)
                    self.resume_points.append(point)
                    self._unread.kept_from = point.packet
            self._attempts_left -= 1
            self._unread.rewind(point.packet)
            self._unread.kept_from = None
            shown = self._frames_from(point, reached) or self._from_the_start()

    def _can_split_at(self, key: DecodedFrame) -> bool:
        has_true_times = key.time is not None and self._decoder.times_are_true
        is_plain = not (self._hardware_decoder or any(self._margins) or key.suspect)
        return self._attempts_left > 0 and has_true_times and is_plain

    def _missed_start(self, first_frame: DecodedFrame) -> float:
        """The seconds of picture before the first frame that could be decoded."""
        first = self._decoder.expected_start
        missed = 0 if first is None or first_frame.time is None else first_frame.time - first
        return missed if 0.5 * first_frame.length < missed < MAX_GAPS_S else 0.0

    def _frames_from(
        self, resume_point: ResumePoint, expected: av.VideoFrame | None = None
    ) -> Iterator[TimedFrame] | None:
        """The frames from the resume point, or None if they differ from those found before."""
        decoded = self._decoded(p for p in self._unread if p.number >= resume_point.packet)
        early = itertools.islice(decoded, LEADING_FRAMES)
        key = next((frame for frame in early if frame.key_packet == resume_point.packet), None)
        if key is None or key.damaged or (expected and not is_same(key.frame, expected)):
            return None
        shown = self._timed(itertools.chain([key], decoded), resume_point.start)
        first = next(shown)
        if abs(first[2] - resume_point.end) > 1e-6:
            return None
        self._lost = damage.LostSpans(1 / self.frame_rate, resume_point.lost)
        self.gaps = resume_point.gaps
        return itertools.chain([first], shown)

    def _timed(self, frames: Iterable[DecodedFrame], origin: float) -> Iterator[TimedFrame]:
        def stamped(frame: DecodedFrame) -> tuple[DecodedFrame, float | None, float, float]:
            may_start_a_recording = (
                self.may_be_concatenated and frame.frame.key_frame and not frame.damaged
            )
            return frame, frame.time, frame.length, GAP_S if may_start_a_recording else math.inf

        for frame, start, end in display_spans(map(stamped, deinterlaced(frames))):
            yield frame, origin + start, origin + end

    def _record(self, decoded: DecodedFrame, start: float, end: float) -> ResumePoint | None:
        """Updates the duration, the lost spans and the gaps. Returns any new resume point."""
        point = None
        is_intact = self._lost.check_frame(decoded, start, end)
        last_point = self.resume_points[-1].start if self.resume_points else 0
        is_due = start >= last_point + RESUME_POINTS_APART_S
        if is_intact and is_due and decoded.key_packet is not None:
            point = ResumePoint(decoded.key_packet, start, end, self.lost, self.gaps)
            self.resume_points.append(point)
        if end - start > GAP_S:
            self.gaps = [*self.gaps, (start, end)]
            if sum(stop - first for first, stop in self.gaps) > MAX_GAPS_S:
                raise InputError(
                    f"{self.path}: by {start:.1f} s, its timestamps jump over more than 24 hours. "
                    "Re-encode it with new timestamps."
                )
        self.duration = max(self.duration, end)
        return point

    def _renderer(self, framer: Framer, regions: Sequence[Region | None]) -> Render:
        check_regions(self.path, regions, self.size)
        first = self._first
        renderers = [Renderer(first.frame, first.pixel_aspect, framer, x) for x in regions]
        visible = self._visible

        def render(frame: av.VideoFrame, pixel_aspect: float, end: float) -> Pictures:
            frame = visible(frame) if visible else frame
            return [renderer(frame, pixel_aspect, end) for renderer in renderers]

        return render

    @cached_property
    def _visible(self) -> Callable[[av.VideoFrame], av.VideoFrame] | None:
        """What its frames need before they are converted, if anything."""
        first = self._first.frame
        if levels.has_alpha(first):
            # In an AVI of 32 bits, the fourth byte is often mere padding.
            is_padding = self._container.format.name == "avi" and levels.is_transparent(first)
            return None if is_padding else levels.composited
        frames = itertools.chain([first], self._sampled(SAMPLED_FRAMES))
        used = levels.is_deep_grey(first) and levels.used_levels(frames)
        return partial(levels.stretched, levels=used) if used else None

    def _sampled(self, count: int, since: float = 0) -> Iterator[av.VideoFrame]:
        """Key frames from all over the video, or from its part after so many seconds."""
        with ExitStack() as stack:
            container, stream = open_video(self.path, stack, None, self.read_as.video_stream)
            stream.codec_context.thread_count = 1  # or each seek would decode many frames
            start, duration = container.start_time or 0, container.duration or 0
            for offset in (duration * sample // (count + 1) for sample in range(1, count + 1)):
                if offset <= since * av.time_base / self.timebase.stretch:
                    continue
                with suppress(av.FFmpegError):
                    container.seek(start + offset)
                    yield from itertools.islice(container.decode(stream), 1)

    def _rendered(self, render: Render, decoded: DecodedFrame, end: float = 0) -> Pictures:
        try:
            return render(decoded.frame, decoded.pixel_aspect, end)
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path}: its {decoded.frame.format.name} picture cannot be converted to RGB. "
                "Re-encode it as H.264."
            ) from error

    def _check_against_header(self) -> None:
        """Compares what was decoded with what the header states."""
        claimed, stretch = self.claimed_duration, self.timebase.stretch
        is_longer = claimed and self.duration > claimed + damage.slack(claimed)
        if is_longer and not self.may_be_concatenated:
            self._lost.add(*self.gaps)  # the header's duration omits them, so they are damage
        if read_up_to := stretch * self.packets.read_up_to:
            missing = damage.missing_end(self.packets)
            # If the audio was read further than the picture, that time is missing too.
            lacking = stretch * missing + min(max(read_up_to - self.duration, 0), 1)
            if missing:
                self._lost.add((self.duration, self.duration + min(lacking, MAX_GAPS_S)))
        self._lost.check_last_frame(self.packets, self._decoder, self.duration)
