"""Runs one function over many inputs. A bad input stops nothing, and is reported at the end."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from actdet.errors import IncompleteError, InputError
from actdet.features.file import Origin
from actdet.inputs import note_assumed_rate
from actdet.text import listed_spans

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batch:
    def __init__(self) -> None:
        self.problems: list[str] = []

    def report(self, *problems: str) -> None:
        for problem in problems:
            log.error("%s", problem)
        self.problems += problems

    def report_on(self, source: Origin) -> None:
        """Says what was assumed about the video, and what was lost of it."""
        if source.assumed_fps:
            note_assumed_rate(source.path, source.assumed_fps)
        if source.lost:
            spans = listed_spans(source.lost)
            self.report(f"{source.path}: is damaged or cut short at {spans}. The rest was read.")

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
