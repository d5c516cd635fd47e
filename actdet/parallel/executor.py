"""Scheduling: which worker runs which job, in what order, and what happens when one fails."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from actdet.errors import InputError
from actdet.runtimes import Hardware
from actdet.runtimes.devices import DeviceError
from actdet.support.concurrency import usable_cores

CHECK_SIGNALS_S = 0.2

Job = TypeVar("Job")
Result = TypeVar("Result")


class Executor(Generic[Job, Result]):
    """Gives each job to the next worker that is free. A worker is a function that does one job.

    `on_done` gets each job as it ends, with its result, or with None if its input failed.
    """

    def __init__(
        self,
        workers: Sequence[Callable[[Job], Result]],
        on_done: Callable[[Job, Result | None], None],
    ) -> None:
        self._count, self._on_done = len(workers), on_done
        self._free: queue.SimpleQueue[Callable[[Job], Result]] = queue.SimpleQueue()
        for worker in workers:
            self._free.put(worker)

    def run(self, job: Job) -> Result:
        worker = self._free.get()
        try:
            result = worker(job)
        except InputError:
            self._on_done(job, None)
            raise
        finally:
            self._free.put(worker)
        self._on_done(job, result)
        return result

    @contextmanager
    def running(
        self, jobs: Sequence[Job], stop_workers: Callable[[], None]
    ) -> Iterator[list[Callable[[], Result]]]:
        """Yields a function for each job, which waits for its result or raises its error.

        With several workers, all jobs are queued at once. Otherwise that function does the work.
        """
        with ThreadPoolExecutor(max(self._count, 1)) as threads:
            try:
                if min(self._count, len(jobs)) > 1:
                    yield [partial(_result_of, threads.submit(self.run, job)) for job in jobs]
                else:
                    yield [partial(self.run, job) for job in jobs]
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
                stop_workers()


def local_workers(
    work: Callable[[Job, str], Result], hardware: Hardware
) -> list[Callable[[Job], Result]]:
    """A worker for each video that this machine reads at once. `work` takes a job and a device.

    The workers are spread over the devices. Those of one that fails move to the others, and under
    `auto` at last to the CPU.
    """
    devices, changing = hardware.devices(), threading.Lock()

    def run(number: int, job: Job) -> Result:
        nonlocal devices
        while True:
            present = devices
            try:
                return work(job, present[number % len(present)])
            except DeviceError as error:
                with changing:
                    if error.device in devices:  # another worker may have removed it already
                        others = [device for device in devices if device != error.device]
                        hardware.leave_out(error, is_last=not others)
                        devices = others or ["cpu"]

    count = replace(hardware, device=devices[0]).videos_at_once(usable_cores(), len(devices))
    return [partial(run, number) for number in range(count)]


def _result_of(started: Future[Result]) -> Result:
    # A wait without an end would miss a Ctrl-C that comes just as it begins.
    while wait([started], CHECK_SIGNALS_S).not_done:
        pass
    return started.result()
