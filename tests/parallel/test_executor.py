"""Scheduling, with plain functions for workers."""

import threading
import time

import pytest

from actdet.errors import ActdetError, Failures, InputError
from actdet.parallel.executor import CrashError, Executor, RemoteWorker, WorkerLostError


class Late(RemoteWorker):
    def __init__(self):
        self.started, self.has_worked = threading.Event(), threading.Event()

    def is_ready(self):
        return self.started.is_set()

    def __call__(self, job):
        assert self.started.is_set()
        self.has_worked.set()
        return f"late {job}"


def lost(job):
    raise WorkerLostError("Its node is gone.")


def run(workers, jobs):
    """The results in order, the problems, and what `on_done` was told."""
    done, failures = [], Failures()
    executor = Executor(workers, lambda *outcome: done.append(outcome))
    with executor.running(jobs, lambda: None) as pending:
        return list(failures.each(lambda result: result(), pending)), failures.problems, done


def test_results_keep_the_order_of_the_jobs():
    last_has_begun = threading.Event()

    def work(job):
        if job == "c":
            last_has_begun.set()
        assert job != "a" or last_has_begun.wait(20)
        return job.upper()

    results, _, done = run([work, work], "abc")
    assert (results, done[0]) == (["A", "B", "C"], ("b", "B"))


def test_jobs_start_in_order_while_most_workers_are_missing():
    begun = []
    run([Late(), Late(), Late(), begun.append], range(50))
    assert begun == list(range(50))


@pytest.mark.parametrize("count", [1, 2])
def test_a_failing_input_costs_no_other_job(count):
    def work(job):
        if job == "b":
            raise InputError("b: is no video.")
        return job

    results, problems, done = run([work] * count, "abc")
    assert (results, problems) == (["a", "c"], ["b: is no video."])
    assert dict(done) == {"a": "a", "b": None, "c": "c"}


def test_a_worker_that_drops_out_hands_its_jobs_on(caplog):
    assert run([lost, lost, str.upper], "abcd")[:2] == (list("ABCD"), [])
    assert caplog.messages == ["Its node is gone."]


def test_a_worker_that_joins_late_is_used():
    late = Late()

    def early(job):
        late.started.set()
        assert late.has_worked.wait(20)
        return f"early {job}"

    assert run([late, early], "ab")[0] == ["early a", "late b"]


@pytest.mark.parametrize(
    ("worker", "cause"), [(Late(), "No worker could start"), (lost, "All workers were lost")]
)
def test_a_run_without_any_worker_ends(monkeypatch, worker, cause):
    monkeypatch.setattr("actdet.parallel.executor.PATIENCE_S", 0)
    with pytest.raises(ActdetError, match=cause):
        run([worker, worker], "abc")


def test_leaving_ends_the_wait_for_a_worker():
    stopped, began = threading.Event(), time.monotonic()
    with Executor([Late(), Late()], print).running("abc", stopped.set):
        pass
    assert stopped.is_set()
    assert time.monotonic() - began < 20


def test_only_the_jobs_that_kill_a_shared_worker_are_reported():
    under_way, killed, together = set(), set(), threading.Barrier(3, timeout=20)
    first_attempts = {"a", "crash1", "b"}

    def work(job):
        under_way.add(job)
        if job in first_attempts:
            first_attempts.remove(job)
            together.wait()
        if job.startswith("crash"):
            killed.update(under_way)
        time.sleep(0.03)
        under_way.remove(job)
        if job in killed:
            killed.remove(job)
            raise CrashError(job)
        return job

    jobs = ["a", "crash1", "b", "c", "crash2", "d"]
    assert run([work] * 3, jobs)[:2] == (list("abcd"), ["crash1", "crash2"])
