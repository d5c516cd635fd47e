"""Progress bars for long work. They show only where the command line has asked for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from actdet.text import printable

if TYPE_CHECKING:
    from rich.console import Console

_console: "Console | None" = None


def show_on(console: "Console") -> None:
    global _console
    _console = console if console.is_terminal else None


@contextmanager
def bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the amount done so far."""
    if _console is None:
        yield lambda done: None
        return
    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=_console,
        transient=True,
        refresh_per_second=4,
    ) as display:
        task = display.add_task(printable(description), total=total)
        yield lambda done: display.update(task, completed=done)
