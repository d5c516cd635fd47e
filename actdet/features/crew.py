"""Runs the same function for each video of a batch: in this thread, in several, or on a cluster."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from actdet.errors import InputError
from actdet.features.extraction import local_extractors
from actdet.features.recipe import Recipe
from actdet.features.runtimes import Hardware
from actdet.features.store import FeatureStore, Kept
from actdet.features.tally import Tally
from actdet.inputs import Input

Seat = Callable[[Input], Kept]


class Crew:
    """Within its `with` block, it works ahead through `videos` on all its seats."""

    def __init__(
        self, videos: Sequence[Input], folder: Path, recipe: Recipe, hardware: Hardware
    ) -> None:
        self._videos, self._folder, self._recipe, self._hardware = videos, folder, recipe, hardware
        self._started: dict[Input, Future[Kept]] = {}
        self._free: queue.SimpleQueue[Seat] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._tally = stack.enter_context(Tally(self._videos))
            # Entered before the workers, so that they are told to stop before it waits for them.
            threads = stack.enter_context(ExitStack())
            seats = self._hire(stack) if self._videos else []
            for seat in seats:
                self._free.put(seat)
            if min(len(seats), len(self._videos)) > 1:
                pool = threads.enter_context(ThreadPoolExecutor(len(seats)))
                stack.callback(pool.shutdown, wait=False, cancel_futures=True)
                self._start(pool)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._stack.close()
        if kind is None:
            self._tally.sum_up()

    def ensure(self, video: Input) -> Kept:
        started = self._started.pop(video, None)
        return started.result() if started else self._run(video)

    def _hire(self, stack: ExitStack) -> list[Seat]:
        if self._hardware.ray:
            from actdet.features.cluster import hire

            return hire(self._folder, self._recipe, self._hardware, stack)
        extractors = local_extractors(self._recipe, self._hardware)
        stores = {}
        for extractor in dict.fromkeys(extractors):
            stack.callback(extractor.cancelled.set)
            stores[extractor] = FeatureStore(self._folder, extractor)
        return [stores[extractor].ensure for extractor in extractors]

    def _start(self, pool: ThreadPoolExecutor) -> None:
        """Videos of one id take turns, so that each gets the name it would get in a serial run."""
        last: dict[str, Future[Kept]] = {}
        for video in self._videos:
            namesakes = [last[video.id]] if video.id in last else []
            last[video.id] = self._started[video] = pool.submit(self._run, video, namesakes)

    def _run(self, video: Input, after: Sequence[Future[Kept]] = ()) -> Kept:
        wait(after)
        seat = self._free.get()
        try:
            kept = seat(video)
        except InputError:
            self._tally.add(video, None)
            raise
        finally:
            self._free.put(seat)
        self._tally.add(video, kept)
        return kept
