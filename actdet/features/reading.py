"""Reads a video as far as its clips. It needs no network, and so can run in a child process."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
from av.codec.hwaccel import HWAccel

from actdet.errors import InputError
from actdet.features import flow
from actdet.features.clips import Run, Shown, first_tick, runs, single_steps
from actdet.features.file import Decoding
from actdet.features.recipe import Sampling
from actdet.features.windows import unzip
from actdet.sources import View
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import Prefetched, mapped
from actdet.support.processes import Child
from actdet.timeline import ReadAs, Span
from actdet.video import ResumePoint, Video, picture
from actdet.video.picture import Picture, Pictures
from actdet.video.scaling import one_opencv_thread


class Clips(NamedTuple):
    """A computed step's clip for each pass."""

    view: int  # its index
    pixels: list[Pixels]
    steps: int  # with the skipped steps that repeat it
    movement: Floats  # in the computed one
    resume_points: list[ResumePoint]  # those found since the clips before


class End(NamedTuple):
    """What is known only once the whole video has been read."""

    decoding: Decoding
    gaps: list[Span]


@dataclass(frozen=True)
class Reading:
    path: Path
    read_as: ReadAs
    sampling: Sampling
    passes: list[Shown]
    views: Sequence[View]
    first_steps: list[int]  # of each view
    resume_point: ResumePoint | None
    cores: int  # this video's share of the machine
    gpu: str | None  # the number of the GPU whose NVDEC decodes it
    raft: flow.Estimator | None  # the one estimator of flow that is a network

    def __call__(self) -> Generator[Clips | End | None, None, None]:
        """Also yields None as soon as a step is skipped, for the progress of a long idle run."""
        try:
            yield from self._read()
        except (av.FFmpegError, MemoryError) as error:
            cause = getattr(error, "strerror", "there is too little memory")
            raise InputError(f"{self.path}: cannot be decoded: {cause}.") from error

    def _read(self) -> Generator[Clips | End | None, None, None]:
        sampling, reported = self.sampling, 0
        methods = {shown.flow_method for shown in self.passes if shown.flow_method}
        estimators = {x: (x == "raft" and self.raft) or flow.estimator(x, "cpu") for x in methods}

        def stacked(of_view: tuple[int, Run | None]) -> Clips | None:
            view, run = of_view
            clips = [x.clip(run.window, estimators) for x in self.passes] if run else []
            return run and Clips(view, clips, run.steps, run.movement, [])

        # By default, FFmpeg would silently fall back to software.
        decoder = HWAccel("cuda", self.gpu, False) if self.gpu is not None else None
        start, framing = first_tick(sampling, min(self.first_steps)), framing_of(sampling)
        with (
            one_opencv_thread(),
            Video(self.path, self.read_as, decoder) as video,
            closing(
                video.pictures_of(
                    self.views, sampling.rate, framing, start, self.resume_point, self.cores
                )
            ) as pictures,
            ThreadPoolExecutor(self.cores) as pool,
        ):
            each_run = self._runs(pictures, start, has_flow=bool(methods))
            for clips in mapped(pool, stacked, each_run, self.cores):
                if clips:
                    clips.resume_points.extend(video.resume_points[reported:])
                    reported += len(clips.resume_points)
                yield clips
            other_streams = video.other_streams
        lost = [(round(first, 3), round(last, 3)) for first, last in video.lost]
        duration = round(video.duration, 6)
        decoding = Decoding(
            duration,
            lost,
            video.assumed_fps,
            video.REVISION,
            frame_s=1 / video.frame_rate,
            other_streams=other_streams,
        )
        yield End(decoding, video.gaps)

    def _runs(
        self, pictures: Iterator[Pictures], start: int, has_flow: bool
    ) -> Iterator[tuple[int, Run | None]]:
        """The views take turns, step by step, so that few pictures wait for any of them."""

        def of_view(
            index: int, of_region: Iterator[Picture]
        ) -> Iterator[tuple[int, Run | None] | None]:
            first_step, stride = self.first_steps[index], self.sampling.stride
            for left in range(first_tick(self.sampling, first_step) - start, 0, -stride):
                deque(
                    itertools.islice(of_region, min(left, stride)), maxlen=0
                )  # these were done before
                yield None
            steps = single_steps(of_region, self.sampling, first_step, has_flow)
            yield from ((index, run) for run in runs(steps))

        each = itertools.starmap(of_view, enumerate(unzip(pictures, len(self.views))))
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*each)))


def framing_of(sampling: Sampling) -> picture.Framer:
    side, *short_side = sampling.sides
    if short_side:
        return partial(picture.centre, short_side=short_side[0], side=side)
    return partial(picture.whole, side=side)


class Reader:
    """Decodes a video ahead of the network, in a thread or a child process.

    It keeps `ahead` steps ready. `on_skip` is called from another thread.
    """

    end: End  # once all clips have been taken

    def __init__(
        self, reading: Reading, child: Child | None, on_skip: Callable[[], None], ahead: int
    ) -> None:
        self.resume_points: list[ResumePoint] = []
        self._on_skip, self._unwanted = on_skip, threading.Event()
        self._read = child.run(reading) if child else reading()
        self._clips = Prefetched(self._computed_steps(), ahead)

    def __iter__(self) -> Iterator[Clips]:
        return iter(self._clips)

    def close(self) -> None:
        self._unwanted.set()  # or the thread would first read to the end of an idle run
        self._clips.close()
        self._read.close()

    def _computed_steps(self) -> Iterator[Clips]:
        for item in self._read:
            if self._unwanted.is_set():
                return
            if item is None:
                self._on_skip()
            elif isinstance(item, End):
                self.end = item
            else:
                self.resume_points += item.resume_points
                yield item
