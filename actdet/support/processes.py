"""Runs generators in child processes, where they do not compete for this one's interpreter lock.

`multiprocessing` would import the user's script again in each child, or fork a process that uses
CUDA. A child here imports only the generator's module, and ends when its parent does.
"""

import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, Any, TypeVar, cast

from actdet.errors import ActdetError
from actdet.support import shared_arrays
from actdet.support.concurrency import Prefetched, limit_cores, usable_cores
from actdet.support.shared_arrays import Pickler, Unpickler

Item = TypeVar("Item")

PIPE_BYTES = 1 << 20  # the most that Linux allows by default. Its usual 64 kB take many wake-ups
EXIT_S = 5  # for a process that has closed its pipe to say why
READY = b"actdet is ready\n"  # the replies follow this, and not what Python's start-up may print


class ChildDiedError(Exception):
    """The process crashed or was killed. The argument is its exit status and its last message."""


class Child:
    """A process that runs one generator at a time. If it has ended, the next one restarts it."""

    def __init__(self, module: str) -> None:
        """It imports `module` at once, while the parent does other things."""
        self._module = module
        self._start()

    def _start(self) -> None:
        path = os.pathsep.join(x for x in sys.path if isinstance(x, str))  # as `import` reads it
        self._messages, self._is_ready = tempfile.TemporaryFile(buffering=0), False  # noqa: SIM115
        shared = shared_arrays.create()
        self._memory = None if shared is None else mmap.mmap(shared, 0)
        passed = [] if shared is None else [shared]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._module, *map(str, passed)],
            pass_fds=passed,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            # Idle BLAS threads would spin for a while in every child.
            env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C is for the parent. Windows knows only the second way to say so.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        for descriptor in passed:
            os.close(descriptor)
        self.end = weakref.finalize(self, _end, self._process, self._messages)

    def run(self, items: Callable[[], Iterator[Item]]) -> Generator[Item, None, None]:
        """Yields from `items()`, and raises its errors. Closing this early ends the process."""
        if self._process.poll() is not None:
            self.end()
            self._start()
        requests, replies = cast(list[IO[bytes]], [self._process.stdin, self._process.stdout])
        try:
            self._is_ready = self._is_ready or any(line.endswith(READY) for line in replies)
            if not self._is_ready:
                raise ActdetError(
                    f"{sys.executable}: cannot start as a child process, and ends with status "
                    f"{self._last_words()}. To do without one, use --device cpu --jobs 1."
                )
            self._messages.truncate(self._messages.seek(0))
            _send((items, usable_cores()), requests)
            while not isinstance(reply := Unpickler(replies, self._memory).load(), Exception):
                yield reply
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise ChildDiedError(self._last_words()) from error
        except BaseException:
            self.end()
            raise
        if not isinstance(reply, StopIteration):
            raise reply

    def _last_words(self) -> str:
        """Ends the process, and returns its exit status with its last line of standard error."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_S)
        self._messages.seek(0)
        last = self._messages.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.end()
        return f"{self._process.returncode}" + f" ({last})" * bool(last)


class Children:
    """Keeps idle processes for later use, because starting one takes about half a second."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._idle: list[Child] = []
        self._is_closed, self._changing = False, threading.Lock()

    @contextmanager
    def borrowed(self) -> Iterator[Child]:
        with self._changing:
            idle = self._idle.pop() if self._idle else None
        child = idle or Child(self._module)
        try:
            yield child
        finally:
            with self._changing:
                if self._is_closed:
                    child.end()
                else:
                    self._idle.append(child)

    def close(self) -> None:
        """Ends the idle processes now, and the others when they are given back."""
        with self._changing:
            self._is_closed = True
            while self._idle:
                self._idle.pop().end()


def _end(process: "subprocess.Popen[bytes]", messages: IO[bytes]) -> None:
    with suppress(OSError), messages, process:
        process.kill()


def _send(message: Any, pipe: IO[bytes], memory: mmap.mmap | None = None) -> None:
    Pickler(pipe, memory).dump(message)
    pipe.flush()


def _serve() -> None:
    """The child's side. Once the parent is gone, reading or writing fails, which ends this."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that no library prints among the replies
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # a user's pipes have a quota
            fcntl.fcntl(replies, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    memory = mmap.mmap(int(sys.argv[2]), 0) if sys.argv[2:] else None
    import_module(sys.argv[1])
    os.write(replies.fileno(), READY)
    while True:
        items, cores = pickle.load(sys.stdin.buffer)
        limit_cores(cores)
        try:
            for item in Prefetched(items(), ahead=2):
                _send(item, replies, memory)
        except Exception as error:
            error.add_note("".join(["In a child process:\n", *traceback.format_exception(error)]))
            _send(error, replies)
        else:
            _send(StopIteration(), replies)


if __name__ == "__main__":
    _serve()
