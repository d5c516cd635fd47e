"""The worker pool that extracts a batch of videos, and the progress that it shows."""

import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from actdet.errors import InputError
from actdet.features.extraction import local_extractors
from actdet.features.recipe import Recipe
from actdet.features.store import ExtractionResult, FeatureStore
from actdet.inputs import InputFile
from actdet.runtimes import Hardware
from actdet.support import progress
from actdet.support.text import clock_time, counted

log = logging.getLogger(__name__)

Worker = Callable[[InputFile], ExtractionResult]

LINES_APART_S = 30  # between progress lines, if there is no terminal for a bar


class WorkerPool:
    """Extracts `videos` during its `with` block. `ensure` returns one video's result.

    With several workers and videos, all are queued at once. Otherwise `ensure` does the work.
    """

    def __init__(
        self,
        videos: Sequence[InputFile],
        folder: Path,
        recipe: Recipe,
        hardware: Hardware,
        needed: Set[str] = frozenset(),
    ) -> None:
        self._needed = needed  # as in `FeatureStore`
        self._videos, self._folder, self._recipe, self._hardware = videos, folder, recipe, hardware
        self._started: dict[InputFile, Future[ExtractionResult]] = {}
        self._free: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._progress = stack.enter_context(BatchProgress(self._videos))
            # Entered before the workers, so that they are told to stop before it waits for them.
            threads = stack.enter_context(ExitStack())
            workers = self._start_workers(stack) if self._videos else []
            for worker in workers:
                self._free.put(worker)
            if min(len(workers), len(self._videos)) > 1:
                pool = threads.enter_context(ThreadPoolExecutor(len(workers)))
                stack.callback(pool.shutdown, wait=False, cancel_futures=True)
                self._start(pool)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._stack.close()
        if kind is None:
            self._progress.sum_up()

    def ensure(self, video: InputFile) -> ExtractionResult:
        started = self._started.pop(video, None)
        return started.result() if started else self._run(video)

    def _start_workers(self, stack: ExitStack) -> list[Worker]:
        if self._hardware.ray:
            from actdet.parallel.ray import start_workers

            return start_workers(self._folder, self._recipe, self._needed, self._hardware, stack)
        extractors = local_extractors(self._recipe, self._hardware)
        stack.callback(extractors[0].cancelled.set)
        return [FeatureStore(self._folder, extractors[0], self._needed).ensure] * len(extractors)

    def _start(self, pool: ThreadPoolExecutor) -> None:
        """Videos with the same id run in order, so that they are named as in a serial run."""
        last: dict[str, Future[ExtractionResult]] = {}
        for video in self._videos:
            namesakes = [last[video.id]] if video.id in last else []
            last[video.id] = self._started[video] = pool.submit(self._run, video, namesakes)

    def _run(
        self, video: InputFile, after: Sequence[Future[ExtractionResult]] = ()
    ) -> ExtractionResult:
        wait(after)
        worker = self._free.get()
        try:
            result = worker(video)
        except InputError:
            self._progress.add(video, None)
            raise
        finally:
            self._free.put(worker)
        self._progress.add(video, result)
        return result


class BatchProgress:
    def __init__(self, videos: Sequence[InputFile]) -> None:
        # Durations are unknown until each file is opened, so sizes stand in for them.
        self._sizes = {video: _size(video) for video in videos}
        self._bytes_left, self._bytes_extracted = sum(self._sizes.values()), 0
        self._outcomes: Counter[str] = Counter()
        self._extracted_s = 0.0
        self._started = self._last_line = time.monotonic()
        self._counting, self._stack = threading.Lock(), ExitStack()

    def __enter__(self) -> Self:
        if self._is_batch:
            self._total_bytes = self._bytes_left
            self._report = self._stack.enter_context(progress.bar(self._state, self._total_bytes))
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def add(self, video: InputFile, result: ExtractionResult | None) -> None:
        with self._counting:
            self._outcomes[_outcome(result)] += 1
            self._bytes_left -= self._sizes[video]
            if result:
                log.info("%s: %s", video.path, result.how)
                self._extracted_s += result.extracted_s
                self._bytes_extracted += self._sizes[video] if result.extracted_s else 0
            if self._is_batch:
                self._show()

    def sum_up(self) -> None:
        if self._is_batch:
            outcomes = ", ".join(
                f"{count:,} {outcome}" for outcome, count in sorted(self._outcomes.items())
            )
            elapsed = clock_time(time.monotonic() - self._started)
            pace = f" {clock_time(self._extracted_s)} of video in {elapsed}{self._speed}."
            videos = counted(len(self._sizes), "video")
            log.info("%s: %s.%s", videos, outcomes, pace if self._extracted_s else "")

    def _show(self) -> None:
        self._report(self._total_bytes - self._bytes_left, self._state)
        now = time.monotonic()
        is_due = now >= self._last_line + LINES_APART_S and not progress.is_shown()
        if is_due and self._bytes_extracted and self._bytes_left:
            left = (now - self._started) * self._bytes_left / self._bytes_extracted
            log.info("%s, about %s left", self._state, clock_time(left)[:-2])
            self._last_line = now

    @property
    def _is_batch(self) -> bool:
        return len(self._sizes) > 1

    @property
    def _state(self) -> str:
        return f"{self._outcomes.total():,} of {len(self._sizes):,} videos{self._speed}"

    @property
    def _speed(self) -> str:
        speed = self._extracted_s / max(time.monotonic() - self._started, 1e-3)
        return f", {speed:.1f}× real time" if speed else ""


def _outcome(result: ExtractionResult | None) -> str:
    if result is None:
        return "failed"
    if result.source.lost:
        return "only partly readable"
    return "extracted" if result.extracted_s else "reused"


def _size(video: InputFile) -> int:
    with suppress(OSError):
        return video.path.stat().st_size
    return 0
