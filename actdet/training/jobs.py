"""Trains small networks side by side, each on one core in a process of its own.

Threads would hardly speed one of them up, and wait long for each other on a busy machine.
"""

import logging
import threading
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch

from actdet.detectors.architecture import Architecture
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.network import Network, Schedule
from actdet.parallel.executor import result_of
from actdet.runtimes.devices import DeviceError, failures_of, limit_torch_threads
from actdet.runtimes.pytorch import cudnn_set_to
from actdet.support import progress
from actdet.support.processes import ChildDiedError, Children
from actdet.training.checkpoints import Checkpoint
from actdet.training.dataset import LabelledSpan, labels_in
from actdet.training.held_out import HeldOutPredictions, selection_score
from actdet.training.loop import Epoch, Fit, fit

log = logging.getLogger(__name__)

MOST_PROCESSES = 6  # no more networks than this are ready to train at once
LEAST_STEPS = 20_000  # over all epochs. Fewer are learnt before a process has started


@dataclass(frozen=True)
class Job:
    """Fine-tunes the network `start`, or trains a new one of that architecture.

    The seed is derived from `name`, so a change to a name changes what a `--seed` gives.
    """

    name: str
    stream: str
    start: Network | Architecture
    schedule: Schedule
    training: Sequence[LabelledSpan]
    validation: Sequence[LabelledSpan]
    labels: list[str]
    seed: int
    device: str
    checkpoint: Checkpoint
    log_level: int

    def __call__(self, threads: int | None = None) -> Generator[Epoch | Fit, None, None]:
        examples = [x.training_example(self.labels, self.stream) for x in self.training]
        # Each network has its own seed, so that a resumed run can skip the finished ones.
        rng = np.random.default_rng([self.seed, zlib.crc32(self.name.encode())])
        if threads:
            torch.set_num_threads(threads)
        with failures_of(self.device), _seeded(int(rng.integers(2**63)), self.device):
            if isinstance(self.start, Network):
                network = self.start
            else:
                settings = self.start.model_dump() | {"inputs": examples[0].features.shape[1]}
                network = self.start.network_class()(**settings)
                network.prepare(examples)
            network.to(self.device).requires_grad_()
            validate = self._score if labels_in(self.validation) else None
            yield from fit(network, examples, validate, self.schedule, rng, self.checkpoint)

    def _score(self, network: Network) -> float:
        held_out = HeldOutPredictions(self.labels)
        held_out.add(Ensemble({self.stream: [network]}), self.validation)
        return selection_score(held_out.scores())


@contextmanager
def _seeded(seed: int, device: str) -> Iterator[None]:
    """Makes PyTorch deterministic, and restores the caller's random state afterwards."""
    with (
        torch.random.fork_rng(devices=[device] if device.startswith("cuda") else []),
        cudnn_set_to("tf32", deterministic=True),
    ):
        torch.manual_seed(seed)
        yield


class Jobs:
    """Runs jobs within its `with` block. Unless they `are_small`, each in turn gets all cores."""

    def __init__(self, are_small: bool) -> None:
        limit_torch_threads()
        self._threads, self._are_small = torch.get_num_threads(), are_small
        self._processes = min(self._threads, MOST_PROCESSES) if are_small else 1
        self._pool, self._children = ThreadPoolExecutor(self._processes), Children(__name__)
        self._cancelled = threading.Event()

    def __enter__(self) -> Self:
        torch.set_num_threads(1 if self._are_small else self._threads)
        return self

    def __exit__(self, *exception: object) -> None:
        torch.set_num_threads(self._threads)
        self._cancelled.set()
        self._children.close()
        self._pool.shutdown(cancel_futures=True)

    def start(self, job: Job) -> Callable[[], Fit]:
        """Returns a function that waits for the result. It is the same wherever the job runs."""
        steps = job.schedule.epochs * sum(labelled.steps for labelled in job.training)
        if self._processes == 1 or steps < LEAST_STEPS:
            return lambda: self._followed(job, job())
        started = self._pool.submit(self._in_a_child, job)

        def result() -> Fit:
            # There may be too little memory for the processes, or a GPU may admit only one.
            with suppress(ChildDiedError, DeviceError):
                return result_of(started)
            return self._followed(job, job())

        return result

    def _in_a_child(self, job: Job) -> Fit:
        with self._children.borrowed() as child:
            return self._followed(job, child.run(partial(job, threads=1)))

    def _followed(self, job: Job, events: Generator[Epoch | Fit, None, None]) -> Fit:
        with closing(events), progress.bar(job.name, job.schedule.epochs) as report:
            for event in events:
                if self._cancelled.is_set():
                    raise CancelledError
                if isinstance(event, Epoch):
                    report(event.number)
                    if event.message:
                        log.log(job.log_level, "%s: %s", job.name, event.message)
        assert isinstance(event, Fit)
        return event
