"""Computes passes over a video on one device. It is decoded ahead while the networks run."""

import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actdet.errors import InputError
from actdet.features.actors import position_of
from actdet.features.file import Decoding, Header, NewFeatures
from actdet.features.networks import Network, Networks
from actdet.features.reading import Reading
from actdet.features.recipe import ACTOR, POSITION, STREAM_ENDINGS, Pass, Recipe, Sampling
from actdet.features.resume import PartialFeatures, discard
from actdet.features.steps import MOVEMENT, NotFiniteError, StepStream
from actdet.sources import Source, View
from actdet.support import progress
from actdet.support.arrays import Floats
from actdet.support.concurrency import usable_cores
from actdet.support.processes import Child, ChildDiedError, Children
from actdet.support.spool import SpooledRows
from actdet.support.text import clock_time, listed_spans

log = logging.getLogger(__name__)

GPU_DECODES_FROM = 1280 * 720  # pixels. For fewer, the copy from the GPU outweighs the gain
GPU_DECODES_UP_TO = 5  # cores for the video. More of them are faster than NVDEC


@dataclass(frozen=True)
class Work:
    """What one decoding of a video computes."""

    source: Source
    views: Sequence[View]
    passes: Mapping[str, Pass]  # by main stream. They share their sampling
    chunks: Path  # the folder in which progress is saved

    @property
    def sampling(self) -> Sampling:
        return next(iter(self.passes.values())).sampling


@dataclass
class Extracted:
    work: Work
    views: list[PartialFeatures]
    decoding: Decoding
    device: str
    precision: str

    def features(self, view: View, recipe: Recipe) -> NewFeatures:
        """Those of the recipe's passes that were computed, under its names for them."""
        done, mains = self.views[self.work.views.index(view)], recipe.by_stream.items()
        streams: dict[str, Floats | SpooledRows] = {
            main + part: done.streams[name + part]
            for (main, pass_), (name, computed) in itertools.product(
                mains, self.work.passes.items()
            )
            for part in STREAM_ENDINGS
            if pass_ == computed and name + part in done.streams
        }
        for main, pass_ in mains:
            if view and view.tracking and (rows := len(streams.get(main + ACTOR, ()))):
                middles = recipe.sampling.middles(done.steps, rows // done.steps)
                streams[main + POSITION] = position_of(view, middles, pass_.is_mirrored)
        times = np.minimum(recipe.sampling.times(done.steps), self.decoding.duration)
        header = Header(recipe, self.work.source, self.decoding, self.device, self.precision)
        return NewFeatures(header, streams, times, done.skipped, done.streams[MOVEMENT])


class Extractor:
    """Any number of threads may use it. It keeps its networks and its child processes."""

    def __init__(self, precision: str) -> None:
        self.on_progress: Callable[[Source, float], None] = lambda source, seconds: None
        self._precision, self._networks = precision, Networks()
        self._cancelled, self._children = threading.Event(), Children(Reading.__module__)
        self._under_way: list[Work] = []

    def close(self) -> None:
        """Stops the videos that are under way, and ends the processes that read them."""
        self._cancelled.set()
        self._children.close()

    def __call__(self, work: Work, device: str) -> Extracted:
        needs_torch = any(pass_.flow == "raft" for pass_ in work.passes.values())
        in_child = _needs_a_child(device, len(self._under_way)) and not needs_torch
        self._under_way.append(work)
        try:
            with self._children.borrowed() if in_child else nullcontext() as child:
                return self._in_a_precision_that_works(work, device, child)
        except ChildDiedError as error:
            raise InputError(
                f"{work.source}: the process that read it ended with status {error}. The video "
                "may be damaged, or the machine may have run out of memory."
            ) from error
        finally:
            self._under_way.remove(work)

    def _in_a_precision_that_works(self, work: Work, device: str, child: Child | None) -> Extracted:
        asked = self._precision
        is_large = work.source.header.pixels >= GPU_DECODES_FROM  # a bad file fails before loading
        while True:
            networks = self._networks.of(work.passes, device, asked)
            cores = max(usable_cores() // len(self._under_way), 1)
            try:
                suits_nvdec = device.startswith("cuda") and is_large and cores <= GPU_DECODES_UP_TO
                on_gpu = suits_nvdec and self._read_with_nvdec(work, networks, child, cores)
                return on_gpu or self._read(work, networks, child, cores)
            except NotFiniteError:
                precision = _first(networks).runtime.precision
                problem = f"{work.source}: the network's output is not finite in {precision}."
                if precision == "fp32":
                    raise InputError(f"{problem} Check the weights.") from None
                if asked != "auto":
                    raise InputError(f"{problem} Try --precision fp32.") from None
                log.warning("%s It is done again in fp32.", problem)
                asked = "fp32"

    def _read_with_nvdec(
        self, work: Work, networks: Mapping[str, Network], child: Child | None, cores: int
    ) -> Extracted | None:
        """Returns None if NVDEC cannot read the whole video."""
        with suppress(InputError, RuntimeError, ChildDiedError):
            gpu = _first(networks).device.partition(":")[2]
            extracted = self._read(work, networks, child, cores, gpu)
            if not extracted.decoding.lost:
                log.info("%s: decoded by NVDEC.", work.source)
                return extracted
            discard(work.chunks)
        log.info("%s: NVDEC cannot read it, so the CPU decodes it.", work.source)
        return None

    def _read(
        self,
        work: Work,
        networks: Mapping[str, Network],
        child: Child | None,
        cores: int,
        gpu: str | None = None,
    ) -> Extracted:
        source, sampling, runtime = work.source, work.sampling, _first(networks).runtime
        done = [
            PartialFeatures(work.chunks, sampling, runtime.precision, index)
            for index in range(len(work.views))
        ]
        if least := min(view.steps for view in done):
            log.info("%s: resuming at %s", source, clock_time(least * sampling.step_s))
        views = dict(zip(work.views, done, strict=True))
        with (
            self._counting_steps(work, done) as count,
            StepStream(source, work.passes, networks, views, cores, gpu, child, count) as stream,
        ):
            for steps in stream:
                done[steps.view].add(steps, stream.reader.resume_points)
                count()
        decoding, gaps = stream.reader.end
        if gaps and not decoding.lost:
            log.warning(
                "%s: has no new picture at %s. The last one stays, as in a player.",
                *(source, listed_spans(gaps)),
            )
        return Extracted(work, done, decoding, runtime.device, runtime.precision)

    @contextmanager
    def _counting_steps(
        self, work: Work, done: Sequence[PartialFeatures]
    ) -> Iterator[Callable[[], None]]:
        """Yields a function that any thread calls when a step is finished or skipped."""
        source, finished = work.source, itertools.count(sum(view.steps for view in done) + 1)

        def count_step() -> None:
            if self._cancelled.is_set():
                raise CancelledError
            report(seconds := next(finished) * work.sampling.step_s / len(done))
            self.on_progress(source, seconds)

        with progress.bar(
            source.video.name, source.stated_duration or None, is_video=True
        ) as report:
            yield count_step


def _needs_a_child(device: str, other_videos: int) -> bool:
    """Threads that share one interpreter read about 100 steps a second between them.

    That is enough for one video on a CPU, which is spared the start of a process.
    """
    return device != "cpu" or other_videos > 0


def _first(networks: Mapping[str, Network]) -> Network:
    return next(iter(networks.values()))
