"""The progress of a batch, as a share of its footage."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from actdet.features.store import Job, Stored
from actdet.sources import Source
from actdet.support import progress
from actdet.support.text import clock_time, counted

log = logging.getLogger(__name__)

LINES_APART_S = 30  # between progress lines, if there is no terminal for a bar


class BatchProgress:
    """A thread reads the videos' headers. Until then, each counts as one of the mean length."""

    def __init__(self, videos: Sequence[Source]) -> None:
        self._videos = videos
        self._outcomes: Counter[str] = Counter()
        self._finished: set[str] = set()
        self._waiting: dict[str, float] = {}  # the unfinished videos that state a duration
        self._under_way: dict[str, float] = {}  # the seconds that are done of each
        self._waiting_s = self._finished_s = self._extracted_s = 0.0
        self._started = self._last_line = time.monotonic()
        self._counting, self._stack = threading.Lock(), ExitStack()

    def __enter__(self) -> Self:
        if self._is_batch:
            self._report = self._stack.enter_context(progress.bar(self._state, 1))
            if log.isEnabledFor(logging.INFO):
                unwanted = threading.Event()
                reader = threading.Thread(target=self._read_headers, args=[unwanted], daemon=True)
                reader.start()
                self._stack.callback(reader.join)
                self._stack.callback(unwanted.set)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def advance(self, video: Source, seconds: float) -> None:
        with self._counting:
            self._under_way[video.id] = seconds
            self._show()

    def add(self, job: Job, result: Stored | None) -> None:
        with self._counting:
            self._under_way.pop(job.source.id, None)
            if job.files:
                return
            self._outcomes[_outcome(result)] += 1
            self._finished.add(job.source.id)
            self._waiting_s -= self._waiting.pop(job.source.id, 0)
            if result:
                log.info("%s: %s", job.source, result.how)
                self._finished_s += result.decoding.duration
                self._extracted_s += result.extracted_s
            self._show()

    def sum_up(self) -> None:
        if self._is_batch:
            outcomes = ", ".join(
                f"{count:,} {outcome}" for outcome, count in sorted(self._outcomes.items())
            )
            elapsed = clock_time(time.monotonic() - self._started)
            pace = f" {clock_time(self._extracted_s)} of video in {elapsed}{self._speed}."
            videos = counted(len(self._videos), "video")
            log.info("%s: %s.%s", videos, outcomes, pace if self._extracted_s else "")

    def _read_headers(self, unwanted: threading.Event) -> None:
        for video in self._videos:
            if unwanted.is_set():
                return
            seconds = 0 if video.id in self._finished else video.stated_duration
            with self._counting:
                if seconds and video.id not in self._finished:
                    self._waiting[video.id] = seconds
                    self._waiting_s += seconds

    def _show(self) -> None:
        known = self._outcomes.total() + len(self._waiting)
        total = (self._finished_s + self._waiting_s) * len(self._videos) / max(known, 1)
        if not (self._is_batch and total > 0):
            return
        done = min(self._finished_s + sum(self._under_way.values()), total)
        self._report(done / total, self._state)
        now = time.monotonic()
        is_due = now >= self._last_line + LINES_APART_S and not progress.is_shown()
        if is_due and self._pace and done < total:
            log.info("%s, about %s left", self._state, clock_time((total - done) / self._pace)[:-2])
            self._last_line = now

    @property
    def _is_batch(self) -> bool:
        return len(self._videos) > 1

    @property
    def _state(self) -> str:
        return f"{self._outcomes.total():,} of {len(self._videos):,} videos{self._speed}"

    @property
    def _pace(self) -> float:
        extracted = self._extracted_s + sum(self._under_way.values())
        return extracted / max(time.monotonic() - self._started, 1e-3)

    @property
    def _speed(self) -> str:
        return f", {pace:.1f}× real time" if (pace := self._pace) else ""


def _outcome(result: Stored | None) -> str:
    if result is None:
        return "failed"
    if result.decoding.lost:
        return "only partly readable"
    return "extracted" if result.extracted_s else "reused"
