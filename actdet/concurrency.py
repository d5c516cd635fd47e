"""Work in other threads, whose results keep their order and take bounded memory."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Those that a job scheduler or `taskset` has left to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def mapped(
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Unlike `Executor.map`, this takes no more than `ahead` items before it yields."""
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def in_background(items: Iterable[Item], ahead: int) -> Generator[Item, None, None]:
    """The same items, made by another thread that keeps at most `ahead` of them ready."""
    ready: queue.Queue[Item | Exception | None] = queue.Queue(ahead)
    unwanted = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put(item)
                if unwanted.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    thread = threading.Thread(target=produce, name="actdet-decode", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        # The thread must be out of the decoder before the caller closes the video.
        unwanted.set()
        while thread.is_alive():
            if not ready.empty():
                ready.get()
            thread.join(0.005)
