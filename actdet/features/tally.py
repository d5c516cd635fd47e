"""How far a batch has come: the videos done, the speed against real time and the time left."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self

from actdet import progress
from actdet.features.store import Kept
from actdet.inputs import Input
from actdet.text import clock_time, counted

log = logging.getLogger(__name__)

LINES_APART_S = 30  # where there is no terminal for a bar


class Tally:
    def __init__(self, videos: Sequence[Input]) -> None:
        # Durations are unknown until each file is opened, so sizes stand in for them.
        self._sizes = {video: _size(video) for video in videos}
        self._bytes_left, self._bytes_extracted = sum(self._sizes.values()), 0
        self._fates: Counter[str] = Counter()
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

    def add(self, video: Input, kept: Kept | None) -> None:
        with self._counting:
            self._fates[_fate(kept)] += 1
            self._bytes_left -= self._sizes[video]
            if kept:
                log.info("%s: %s", video.path, kept.how)
                self._extracted_s += kept.extracted_s
                self._bytes_extracted += self._sizes[video] if kept.extracted_s else 0
            if self._is_batch:
                self._show()

    def sum_up(self) -> None:
        if self._is_batch:
            fates = ", ".join(f"{count:,} {fate}" for fate, count in sorted(self._fates.items()))
            elapsed = clock_time(time.monotonic() - self._started)
            pace = f" {clock_time(self._extracted_s)} of video in {elapsed}{self._speed}."
            videos = counted(len(self._sizes), "video")
            log.info("%s: %s.%s", videos, fates, pace if self._extracted_s else "")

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
        return f"{self._fates.total():,} of {len(self._sizes):,} videos{self._speed}"

    @property
    def _speed(self) -> str:
        speed = self._extracted_s / max(time.monotonic() - self._started, 1e-3)
        return f", {speed:.1f}× real time" if speed else ""


def _fate(kept: Kept | None) -> str:
    if kept is None:
        return "failed"
    if kept.source.lost:
        return "only partly readable"
    return "extracted" if kept.extracted_s else "reused"


def _size(video: Input) -> int:
    with suppress(OSError):
        return video.path.stat().st_size
    return 0
