"""Extracts one video's features. A thread decodes into a bounded buffer while the network runs."""

import itertools
import logging
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from actdet.backbones import Backbone, load_backbone
from actdet.errors import InputError, UsageError
from actdet.features import flow
from actdet.features.clips import Pass, Run, first_tick, runs
from actdet.features.device_pool import DevicePool, Networks, checksum_of
from actdet.features.file import Header, NewFeatures, VideoSource
from actdet.features.recipe import FAST_SHARE, MIRRORED, VIEWS, Recipe, check_streams
from actdet.features.resume import PartialFeatures, discard
from actdet.features.streams import NotFiniteError, Steps, run_backbone
from actdet.features.windows import unzip
from actdet.runtimes import Hardware
from actdet.runtimes.devices import DeviceError
from actdet.support import progress
from actdet.support.arrays import Pixels
from actdet.support.concurrency import Prefetched, mapped, usable_cores
from actdet.support.text import clock_time, listed_spans
from actdet.video import Video, picture
from actdet.video.scaling import one_opencv_thread

log = logging.getLogger(__name__)

BUFFERED_CLIPS = 16
GPU_DECODES_FROM = 1280 * 720  # pixels. For fewer, the copy from the GPU outweighs the gain
_MIRROR_IMAGE = "mirrored "  # starts the names of its streams, until they get their own file


def recipe_for(
    backbone: str = "i3d",
    streams: str = "rgb",
    flow_method: str | None = None,
    view: str = "whole",
    stride: int = 16,
    fast: bool = False,
) -> Recipe:
    """The recipe that these options give, with the weights that are in use."""
    check_streams(streams)
    if flow_method not in (None, *flow.METHODS):
        raise UsageError(f"--flow {flow_method}: use {', '.join(flow.METHODS)}.")
    if flow_method and streams == "rgb":
        raise UsageError(f"--flow {flow_method}: needs --streams rgb+flow or --streams flow.")
    if view.removesuffix(MIRRORED) not in VIEWS:
        raise UsageError(f"--view {view}: use {' or '.join(VIEWS)}.")
    if stride < 1:
        raise UsageError(f"--stride {stride}: give a number of frames, 1 or more.")
    method = None if streams == "rgb" else flow_method or flow.METHODS[0]
    networks = _backbones(backbone, streams)
    rate, window = networks[0].rate * (FAST_SHARE if fast else 1), networks[0].window
    return Recipe(
        checksum_of(networks, method), backbone, streams, method, view, rate, window, stride
    )


def _backbones(names: str, streams: str) -> list[Backbone]:
    """Returns a backbone for each of the recipe's `stream_names`."""
    first, *others = map(load_backbone, parts := names.split("+"))
    if len(set(parts)) < len(parts) or any(
        (other.rate, other.window) != (first.rate, first.window) for other in others
    ):
        raise UsageError(f"--backbone {names}: name different ones of the same rate and window.")
    return [*(first if name == "rgb" else first.for_flow() for name in streams.split("+")), *others]


def local_extractors(
    recipe: Recipe, hardware: Hardware, with_mirror_image: bool = False
) -> list["Extractor"]:
    """Returns one shared extractor, repeated for each video that can be read at the same time."""
    devices = hardware.devices()
    jobs = replace(hardware, device=devices[0]).videos_at_once(usable_cores(), len(devices))
    return [Extractor(recipe, hardware, with_mirror_image)] * jobs


class Extractor:
    """Makes features of one recipe, in any number of threads, on the devices of `hardware`.

    A device is checked, and its networks are loaded, when a video first needs it. With
    `with_mirror_image`, the same decoding also gives the features of the mirrored video.
    """

    def __init__(self, recipe: Recipe, hardware: Hardware, with_mirror_image: bool = False) -> None:
        self.recipe, self.hardware = recipe, hardware
        self.with_mirror_image = with_mirror_image and not recipe.is_mirrored
        self.cancelled = threading.Event()
        self.on_progress: Callable[[Path, float], None] = lambda video, seconds: None
        self._backbones = _backbones(recipe.backbone, recipe.streams)
        self._pool = DevicePool(recipe, self._backbones, hardware)

    @property
    def view(self) -> picture.View:
        backbone, side = self._backbones[0], self._backbones[0].side
        if self.recipe.view.startswith("centre"):
            return partial(picture.centre, short_side=backbone.centre_short_side, side=side)
        return partial(picture.whole, side=side)

    def __call__(
        self, path: Path, fingerprint: str, chunks: Path, fps: float | None
    ) -> NewFeatures:
        """Resumes from the folder `chunks`, and saves its progress there. `fps` is --fps."""
        try:
            return self._extract(path, fingerprint, chunks, fps)
        except (av.FFmpegError, MemoryError) as error:
            cause = getattr(error, "strerror", "there is too little memory")
            raise InputError(f"{path}: cannot be decoded: {cause}.") from error

    def _extract(
        self, path: Path, fingerprint: str, chunks: Path, fps: float | None
    ) -> NewFeatures:
        precision = self.hardware.precision
        while True:
            try:
                with Video(path, fps=fps) as video, self._pool.least_busy(precision) as networks:
                    on_gpu = self._read_with_nvdec(video, networks, fingerprint, chunks)
                    return on_gpu or self._read(video, networks, fingerprint, chunks)
            except DeviceError as error:
                self._pool.leave_out(error)
            except NotFiniteError:
                problem = f"{path}: the network's output is not finite in {networks.precision}."
                if networks.precision == "fp32":
                    raise InputError(f"{problem} Check the weights.") from None
                if precision != "auto":
                    raise InputError(f"{problem} Try --precision fp32.") from None
                log.warning("%s It is done again in fp32.", problem)
                precision = "fp32"

    def _read_with_nvdec(
        self, video: Video, networks: Networks, fingerprint: str, chunks: Path
    ) -> NewFeatures | None:
        """Returns None if NVDEC is not used, or cannot read the whole video."""
        kind, _, index = networks.device.partition(":")
        if kind != "cuda" or video.pixels < GPU_DECODES_FROM:
            return None
        try:
            # By default, FFmpeg would silently fall back to software.
            decoder = HWAccel("cuda", index, allow_software_fallback=False)
            with Video(video.path, decoder, video.stated_fps) as on_gpu:
                features = self._read(on_gpu, networks, fingerprint, chunks)
            if not features.header.source.lost:
                log.info("%s: decoded by NVDEC.", video.path)
                return features
            discard(chunks)
        except (InputError, av.FFmpegError, RuntimeError):
            pass
        log.info("%s: NVDEC cannot read it, so the CPU decodes it.", video.path)
        return None

    def _read(
        self, video: Video, networks: Networks, fingerprint: str, chunks: Path
    ) -> NewFeatures:
        recipe = self.recipe
        done = PartialFeatures(chunks, recipe, networks.precision)
        if done.steps:
            log.info("%s: resuming at %s", video.path, clock_time(done.steps * recipe.step_s))
        with (
            one_opencv_thread(),
            self._counting_steps(video, done.steps) as count_step,
            closing(self._results(video, networks, done, count_step)) as results,
        ):
            for parts in results:
                streams = {name: x for part in parts for name, x in part.streams.items()}
                backgrounds = {name: x for part in parts for name, x in part.backgrounds.items()}
                done.add(streams, parts[0].count, backgrounds, video.resume_points)
                count_step(True)
        if video.gaps and not video.lost:
            log.warning(
                "%s: has no new picture at %s. The last one stays, as in a player.",
                *(video.path, listed_spans(video.gaps)),
            )
        source = VideoSource.of(video, fingerprint)
        header = Header(recipe, source, networks.runtimes[0].device, networks.precision)
        times = np.minimum(recipe.times(done.steps), source.duration)
        own = {name: x for name, x in done.streams.items() if not name.startswith(_MIRROR_IMAGE)}
        features = NewFeatures(header, own, times, done.skipped)
        if not self.with_mirror_image:
            return features
        mirrored = {name: done.streams[_MIRROR_IMAGE + name] for name in own}
        other = replace(features, header=replace(header, recipe=recipe.mirrored), streams=mirrored)
        return replace(features, mirror_image=other)

    def _results(
        self,
        video: Video,
        networks: Networks,
        done: PartialFeatures,
        count_step: Callable[[bool], None],
    ) -> Generator[tuple[Steps, ...], None, None]:
        """Yields each pass's results for the next steps after those that are `done`."""
        recipe, cores = self.recipe, max(usable_cores() // self._pool.videos_under_way, 1)
        views = {"": recipe.is_mirrored} | ({_MIRROR_IMAGE: True} if self.with_mirror_image else {})
        networks_of = list(
            zip(recipe.stream_names, self._backbones, networks.runtimes, strict=True)
        )
        passes = {
            (prefix + name, backbone, runtime): Pass(name == "flow", backbone.seen_frames, mirrored)
            for prefix, mirrored in views.items()
            for name, backbone, runtime in networks_of
        }

        def stacked(run: Run) -> list[tuple[Pixels, int]]:
            return [(x.clip(run.window, networks.estimator), run.steps) for x in passes.values()]

        unwanted = threading.Event()

        def on_step(is_skipped: bool) -> None:
            if unwanted.is_set():  # else the thread would first decode to the end of an idle run
                raise CancelledError
            count_step(is_skipped)

        start = first_tick(recipe, done.steps)
        pictures = video.pictures(recipe.rate, self.view, start, done.resume_point, cores)
        with ExitStack() as stack:
            stack.callback(pictures.close)
            pool = stack.enter_context(ThreadPoolExecutor(cores))
            clips = mapped(pool, stacked, runs(pictures, recipe, done.steps, on_step), cores)
            stack.callback((decoded := Prefetched(clips, BUFFERED_CLIPS // len(views))).close)
            stack.callback(unwanted.set)
            fed = zip(passes, unzip(iter(decoded), len(passes)), strict=True)
            results = [
                run_backbone(*own, x, recipe, done.backgrounds.get(own[0])) for own, x in fed
            ]
            yield from zip(*results, strict=True)

    @contextmanager
    def _counting_steps(self, video: Video, steps: int) -> Iterator[Callable[[bool], None]]:
        """Yields a function that any thread calls at each step, and says whether it is finished."""
        finished = itertools.count(steps + 1)

        def count_step(is_finished: bool) -> None:
            if self.cancelled.is_set():
                raise CancelledError
            if is_finished:
                report(seconds := next(finished) * self.recipe.step_s)
                self.on_progress(video.path, seconds)

        with progress.bar(video.path.name, video.claimed_duration, is_video=True) as report:
            yield count_step
