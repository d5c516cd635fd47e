"""A batch of videos on their way through the store."""

import logging
from collections.abc import Callable, Sequence, Set
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from actdet.errors import Failures, InputError, UsageError
from actdet.features.actors import nearest_other
from actdet.features.file import Features
from actdet.features.given import Given, recipes_of
from actdet.features.holdings import Request
from actdet.features.recipe import ACTOR, OTHER, POSITION, Recipe
from actdet.features.store import FeatureStore, Job, Stored
from actdet.parallel.executor import Executor, local_workers
from actdet.parallel.progress import BatchProgress
from actdet.runtimes import Hardware
from actdet.sources import Source, View
from actdet.support.arrays import Floats

log = logging.getLogger(__name__)


class Batch:
    """Within its `with` block, it gets each video's features ready ahead of their use."""

    def __init__(
        self,
        given: Given,
        request: Request,
        hardware: Hardware,
        failures: Failures,
        folder: Path,
    ) -> None:
        self._given, self.request, self._failures = given, request, failures
        self._results: dict[Source, Stored | InputError] = {}
        self._of_all_actors = lru_cache(maxsize=4)(self._actors)  # each view needs the others
        if folder.is_file() and not all(given.values()):
            raise UsageError(f"{folder}: is a file. Name a folder for the feature files.")
        wanted = request.recipes[0]
        self._named = [source for source, files in given.items() if not files]
        if frames := next((source for source in self._named if source.is_array), None):
            if hardware.ray:
                raise UsageError(
                    "ray: a cluster cannot read arrays of frames. Save them as videos."
                )
            folder = frames.video.parent
        self._folder = folder
        self._hardware = hardware
        if not wanted.is_external and any(
            x.is_external for recipes in recipes_of(given) for x in recipes
        ):
            log.warning(
                ".npy files and arrays do not say what made them: they are taken for %s features.",
                wanted,
            )

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._progress = stack.enter_context(BatchProgress(self._named))
            self._pending: dict[Source, Callable[[], Stored]] = {}
            jobs = [Job(source, files) for source, files in self._given.items()]
            if self._hardware.ray and self._named:
                self._start_on_cluster([job for job in jobs if not job.files], stack)
                jobs = [job for job in jobs if job.files]  # which seldom need more than loading
            if jobs:
                self._executor = self._start_here(jobs, stack)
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
        recipe = recipe or self.request.recipes[0]
        features = self._loaded(source, view, recipe, self.request.needed)
        streams = dict(features.streams)
        for name in (name for name in self.request.needed if view and name.endswith(OTHER)):
            of_all = self._of_all_actors(source, recipe, name.removesuffix(OTHER))
            streams[name] = nearest_other(view, of_all)
        shown = replace(self.stored(source).source, regions=(view,) if view else ())
        return replace(features, header=replace(features.header, source=shown), streams=streams)

    def _loaded(self, source: Source, view: View, recipe: Recipe, needed: Set[str]) -> Features:
        stored, needed = self.stored(source), {x for x in needed if not x.endswith(OTHER)}
        try:
            return stored.holdings[view, recipe].load(needed)
        except InputError:
            if not (self._given[source] and stored.source.file):
                raise
            job = Job(source, self._given[source], is_suspect=True)
            self._results[source] = stored = self._executor.run(job)
            return stored.holdings[view, recipe].load(needed)

    def _actors(self, source: Source, recipe: Recipe, main: str) -> dict[View, list[Floats]]:
        names = main + ACTOR, main + POSITION
        views = [view for view in source.views if self.has(source, view, recipe)]
        each = (self._loaded(source, view, recipe, set(names)).arrays for view in views)
        return {view: [x[name] for name in names] for view, x in zip(views, each, strict=True)}

    def _start_on_cluster(self, jobs: list[Job], stack: ExitStack) -> None:
        from actdet.parallel.ray import connect, start_workers

        ray, stop = connect(self._hardware.ray or "", stack), stack.enter_context(ExitStack())
        workers = start_workers(ray, self._folder, self.request, self._hardware, len(jobs), stop)
        self._start(jobs, workers, stop.close, stack)

    def _start_here(self, jobs: list[Job], stack: ExitStack) -> Executor[Job, Stored]:
        hardware = self._hardware
        if hardware.ray and hardware.device != "cpu":  # this node may have no GPU
            hardware = replace(hardware, device="auto")
        if all(job.files for job in jobs):
            hardware = replace(hardware, jobs=1, ray=None)
        store = FeatureStore(self._folder, self.request, hardware.precision)
        store.extractor.on_progress = self._progress.advance
        workers = local_workers(store.ensure, hardware)
        return self._start(jobs, workers, store.extractor.close, stack)

    def _start(
        self,
        jobs: list[Job],
        workers: Sequence[Callable[[Job], Stored]],
        stop_workers: Callable[[], None],
        stack: ExitStack,
    ) -> Executor[Job, Stored]:
        executor = Executor(workers, self._progress.add)
        results = stack.enter_context(executor.running(jobs, stop_workers))
        self._pending |= zip((job.source for job in jobs), results, strict=True)
        return executor
