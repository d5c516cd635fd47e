"""Progress bars for long work. They show only where the command line has asked for them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from actdet.support.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

LONGEST_DESCRIPTION = 40

_console: "Console | None" = None
_display: "Progress | None" = None  # holds the bars of all threads
_changing = threading.Lock()


def show_on(console: "Console | None") -> None:
    global _console
    _console = console if console and console.is_terminal else None


def is_shown() -> bool:
    return _console is not None


@contextmanager
def bar(
    description: str, total: float | None, is_video: bool = False
) -> Iterator[Callable[..., None]]:
    """Yields a function that takes the amount done so far, and optionally a new description.

    For a video the amount is seconds, and the bar shows their speed against real time.
    """
    global _display
    if _console is None:
        yield lambda done, text=None: None
        return
    with _changing:
        display = _display = _display or _started(_console)
        task = display.add_task(printable(description[-LONGEST_DESCRIPTION:]), total=total, pace="")
        [state] = [added for added in display.tasks if added.id == task]

    def report(done: float, text: str | None = None) -> None:
        pace = f"{state.speed:.1f}× real time" if is_video and state.speed else ""
        display.update(task, completed=done, description=text, pace=pace)

    try:
        yield report
    finally:
        with _changing:
            display.remove_task(task)
            if not display.tasks:
                display.stop()
                _display = None


def _started(console: "Console") -> "Progress":
    from rich import progress

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[pace]}"),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        # A batch's bar moves once a video, which may be once an hour.
        speed_estimate_period=24 * 3600,
    )
    display.start()
    return display
