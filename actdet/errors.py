"""The errors that a user can act on. Their text names the file, the cause and the way out."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


class ActdetError(Exception):
    """The work cannot be done. The command line exits with status 1."""

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, unpickling calls `__init__` with `args`, which a subclass's may not take.
        return _without_init, (type(self), self.args), vars(self)


def _without_init(kind: type[ActdetError], args: tuple[Any, ...]) -> ActdetError:
    return kind.__new__(kind, *args)


class UsageError(ActdetError):
    """The request itself is wrong. The command line exits with status 2."""


class ArgumentError(UsageError, TypeError):
    """A Python call has an unknown keyword, or an argument of the wrong type."""


class InputError(ActdetError):
    """One file cannot be used. A batch goes on without it."""


class IncompleteError(ActdetError):
    """Some inputs failed or were only partly readable. `result` holds the work on the rest."""

    def __init__(self, problems: Sequence[str], result: Any) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)
        self.result = result


class Failures:
    """Collects the inputs that fail, so that the others can be finished first."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def report(self, *problems: str) -> None:
        """A problem is reported once, even if each region of a video meets it."""
        for problem in problems:
            if self.problems[-1:] != [problem]:
                log.error("%s", problem)
                self.problems.append(problem)

    def each(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        for item in items:
            try:
                yield work(item)
            except InputError as error:
                self.report(str(error))

    def finish(self, result: Result) -> Result:
        if self.problems:
            raise IncompleteError(self.problems, result)
        return result
