"""A batch of videos on their way through the store."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from actdet.errors import Failures, InputError, UsageError
from actdet.features.file import Features
from actdet.features.given import Given, recipes_of
from actdet.features.holdings import Request
from actdet.features.recipe import Recipe
from actdet.features.store import FeatureStore, Job, Stored
from actdet.parallel.executor import Executor, local_workers
from actdet.parallel.progress import BatchProgress
from actdet.runtimes import Hardware
from actdet.sources import Source, View

log = logging.getLogger(__name__)

DEFAULT_FOLDER = Path("features")


class Batch:
    """Within its `with` block, it gets each video's features ready ahead of their use."""

    def __init__(
        self,
        given: Given,
        request: Request,
        hardware: Hardware,
        failures: Failures,
        folder: Path = DEFAULT_FOLDER,
    ) -> None:
        self._given, self.request, self._failures = given, request, failures
        self._results: dict[Source, Stored | InputError] = {}
        wanted = request.recipes[0]
        self._named = [source for source, files in given.items() if not files]
        if frames := next((source for source in self._named if source.is_array), None):
            if hardware.ray:
                raise UsageError(
                    "ray: a cluster cannot read arrays of frames. Save them as videos."
                )
            folder = frames.video.parent
        self._folder = folder
        self._hardware = hardware if self._named else replace(hardware, jobs=1, ray=None)
        if not wanted.is_external and any(x.is_external for own in recipes_of(given) for x in own):
            log.warning(
                ".npy files and arrays do not say what made them: they are taken for %s features.",
                wanted,
            )

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._progress = stack.enter_context(BatchProgress(self._named))
            workers = ExitStack()
            stack.callback(workers.close)
            self._executor = Executor(self._start_workers(workers), self._progress.add)
            jobs = [Job(source, files) for source, files in self._given.items()]
            results = stack.enter_context(self._executor.running(jobs, workers.close))
            self._pending = dict(zip(self._given, results, strict=True))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._stack.close()
        if kind is None:
            self._progress.sum_up()

    def stored(self, source: Source) -> Stored:
        """Waits for the video's turn. Damage to it is reported, and any error raised each time."""
        if source not in self._results:
            try:
                self._results[source] = stored = self._pending.pop(source)()
                stored.decoding.report(stored.source, self._failures)
            except InputError as error:
                self._results[source] = error
        if isinstance(result := self._results[source], InputError):
            raise result
        return result

    def has(self, source: Source, view: View, recipe: Recipe) -> bool:
        return (view, recipe) in self.stored(source).holdings

    def features(self, source: Source, view: View, recipe: Recipe | None = None) -> Features:
        """With only the streams that the request reads, if it has them all."""
        stored, key = self.stored(source), (view, recipe or self.request.recipes[0])
        try:
            features = stored.holdings[key].load(self.request.needed)
        except InputError:
            if not (self._given[source] and stored.source.file):
                raise
            job = Job(source, self._given[source], is_suspect=True)
            self._results[source] = stored = self._executor.run(job)
            features = stored.holdings[key].load(self.request.needed)
        return replace(features, header=replace(features.header, source=stored.source))

    def _start_workers(self, stack: ExitStack) -> list[Callable[[Job], Stored]]:
        if not self._given:
            return []
        if self._hardware.ray:
            from actdet.parallel.ray import start_workers

            return start_workers(self._folder, self.request, self._hardware, stack)
        store = FeatureStore(self._folder, self.request, self._hardware.precision)
        store.extractor.on_progress = self._progress.advance
        stack.callback(store.extractor.close)
        return local_workers(store.ensure, self._hardware)
