"""The errors that a user can act on. Their text names the file, the cause and the way out."""

from collections.abc import Sequence
from typing import Any


class ActdetError(Exception):
    """The work cannot be done. The command line exits with status 1."""


class UsageError(ActdetError):
    """The request itself is wrong. The command line exits with status 2."""


class InputError(ActdetError):
    """One file cannot be used. A batch goes on without it."""


class IncompleteError(ActdetError):
    """Some inputs failed or were only partly readable. `result` holds the work on the rest."""

    def __init__(self, problems: Sequence[str], result: Any) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)
        self.result = result
