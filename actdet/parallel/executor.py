"""Scheduling: which worker runs which job, in what order, and what happens when one fails."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from actdet.errors import ActdetError, InputError
from actdet.runtimes import Hardware
from actdet.runtimes.devices import DeviceError
from actdet.support.concurrency import usable_cores

log = logging.getLogger(__name__)

CHECK_SIGNALS_S = 0.2
PATIENCE_S = 180  # for a worker to start
MOST_ATTEMPTS = 3  # at a job that kills its worker. A cluster makes them by itself

Job = TypeVar("Job")
Result = TypeVar("Result")


class RemoteWorker(ABC):
    """A worker that has to start first. It gets no job until then."""

    @abstractmethod
    def is_ready(self) -> bool: ...


class WorkerLostError(ActdetError):
    """The worker can do no more jobs, though another might."""


class CrashError(InputError):
    """The worker died at each attempt at the job, and has been restarted."""


class Executor(Generic[Job, Result]):
    """Gives the jobs, in order, to the workers that are free.

    A worker is a function that does one job. One that is listed several times does as many at once.
    `on_done` gets each job as it ends, with its result, or with None if its input failed.
    """

    def __init__(
        self,
        workers: Sequence[Callable[[Job], Result]],
        on_done: Callable[[Job, Result | None], None],
    ) -> None:
        self._capacity, self._on_done = Counter(workers), on_done
        self._load: Counter[Callable[[Job], Result]] = Counter()
        self._reserved: set[Callable[[Job], Result]] = set()  # each for a job that runs alone
        self._line: deque[object] = deque()  # a ticket for each job that waits for a worker
        self._change = threading.Condition()
        self._ending: BaseException | None = None  # why no job can start any more

    def run(self, job: Job) -> Result:
        """Does a job ahead of those that are queued."""
        return self._run(job, self._first_in_line())

    @contextmanager
    def running(
        self, jobs: Sequence[Job], stop_workers: Callable[[], None]
    ) -> Iterator[list[Callable[[], Result]]]:
        """Yields a function for each job, which waits for its result or raises its error.

        With several workers, all jobs are queued at once. Otherwise that function does the work.
        """
        count = self._capacity.total()
        with ThreadPoolExecutor(max(count, 1)) as threads:
            try:
                if min(count, len(jobs)) > 1:
                    self._line += (tickets := [object() for _ in jobs])
                    queued = zip(jobs, tickets, strict=True)
                    started = [threads.submit(self._run, job, ticket) for job, ticket in queued]
                    yield [partial(result_of, future) for future in started]
                else:
                    yield [partial(self.run, job) for job in jobs]
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
                with self._change:
                    self._ending = CancelledError()
                    self._change.notify_all()
                stop_workers()

    def _run(self, job: Job, ticket: object) -> Result:
        try:
            result = self._on_a_worker_that_lasts(job, ticket)
        except InputError:
            self._on_done(job, None)
            raise
        self._on_done(job, result)
        return result

    def _on_a_worker_that_lasts(self, job: Job, ticket: object) -> Result:
        alone = False
        while True:
            with self._free_worker(ticket, alone) as worker:
                try:
                    return worker(job)
                except WorkerLostError as error:
                    self._drop(worker, error)
                except CrashError:
                    if alone or self._capacity[worker] == 1:
                        raise
                    alone = True  # any of the worker's jobs may have killed it
                ticket = self._first_in_line()

    def _first_in_line(self) -> object:
        with self._change:
            self._line.appendleft(ticket := object())
        return ticket

    @contextmanager
    def _free_worker(self, ticket: object, alone: bool) -> Iterator[Callable[[Job], Result]]:
        with self._change:
            try:
                worker = self._wait_for_turn(ticket)
            finally:
                self._line.remove(ticket)
                self._change.notify_all()
            self._load[worker] += 1
            if alone:
                self._reserved.add(worker)
                self._change.wait_for(lambda: self._load[worker] == 1)
        try:
            yield worker
        finally:
            with self._change:
                self._load[worker] -= 1
                if alone:
                    self._reserved.remove(worker)
                self._change.notify_all()

    def _wait_for_turn(self, ticket: object) -> Callable[[Job], Result]:
        last_active = time.monotonic()
        while not self._ending:
            if self._line[0] is ticket and (free := list(filter(self._is_free, self._capacity))):
                return min(free, key=lambda worker: self._load[worker] / self._capacity[worker])
            if self._load.total() or self._line[0] is not ticket:
                last_active = time.monotonic()
            elif time.monotonic() > last_active + PATIENCE_S:
                raise ActdetError(
                    f"No worker could start in {PATIENCE_S} s. `ray status` shows whether other "
                    "jobs hold the cluster. Run the command again when some of it is free."
                )
            self._change.wait(CHECK_SIGNALS_S)
        raise self._ending

    def _is_free(self, worker: Callable[[Job], Result]) -> bool:
        if worker in self._reserved or self._load[worker] >= self._capacity[worker]:
            return False
        return not isinstance(worker, RemoteWorker) or worker.is_ready()

    def _drop(self, worker: Callable[[Job], Result], error: WorkerLostError) -> None:
        with self._change:
            if self._ending or not self._capacity.pop(worker, 0):
                return
            log.warning("%s", error)
            if self._capacity:
                return
            self._ending = ActdetError("All workers were lost. Run the command again to go on.")
            if isinstance(error.__cause__, ActdetError):  # which names a better way out
                self._ending = error.__cause__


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


def result_of(started: Future[Result]) -> Result:
    # A wait without an end would miss a Ctrl-C that comes just as it begins.
    while wait([started], CHECK_SIGNALS_S).not_done:
        pass
    return started.result()
