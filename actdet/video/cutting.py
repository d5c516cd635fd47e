"""Cuts a stretch out as an MP4. It is encoded anew, since a copy can only begin at a key frame."""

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
from actdet.support.outputs import writing
from actdet.video.excerpts import Excerpts
from actdet.video.opening import open_video
from actdet.video.picture import Framing, View

TICK, SAMPLE_RATE = Fraction(1, 90_000), 48_000
BT_709 = 1


def full_size(pixels: int) -> View:
    def framing(aspect: float) -> Framing:
        width, height = (max(2 * round((pixels * a) ** 0.5 / 2), 2) for a in (aspect, 1 / aspect))
        return Framing((width, height), (width, height))

    return framing


def cut(video: Excerpts, start: float, end: float, path: Path) -> None:
    pictures = video.pictures(start, end)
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
    """None where the file's timestamps cannot place it. Damage ends it."""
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
