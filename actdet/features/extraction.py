"""One video to its features: decoding streams through a bounded buffer, beside the network."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from actdet import progress, weights
from actdet.arrays import Pixels
from actdet.concurrency import in_background
from actdet.errors import ActdetError, InputError, UsageError
from actdet.features import flow
from actdet.features.backbones import Backbone, load_backbone
from actdet.features.clips import Instant, stacked, unzip, windows
from actdet.features.file import Features, Header, Origin
from actdet.features.recipe import FAST_SHARE, MIRRORED, VIEWS, Recipe, check_streams
from actdet.features.runtimes import Hardware, Runtime
from actdet.features.unfinished import Unfinished, discard
from actdet.text import clock_time, listed_spans
from actdet.video import Video, picture

log = logging.getLogger(__name__)

BUFFERED_CLIPS = 16
GPU_DECODES_FROM = 1280 * 720  # pixels. Smaller pictures would spend longer on the way back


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
        _checksum(networks, method), backbone, streams, method, view, rate, window, stride
    )


def _backbones(name: str, streams: str) -> list[Backbone]:
    rgb = load_backbone(name)
    return [rgb if stream == "rgb" else rgb.for_flow() for stream in streams.split("+")]


def _checksum(backbones: list[Backbone], method: str | None) -> str:
    checksums = [backbone.checksum for backbone in backbones]
    if method == "raft":
        checksums.append(weights.identity(weights.sources()[flow.RAFT_WEIGHTS]))
    return "+".join(checksums)


def local_extractors(recipe: Recipe, hardware: Hardware) -> list["Extractor"]:
    """One for each video that this machine reads at once. Those of one device are one object."""
    seats = hardware.seats()
    by_device = {device: Extractor(recipe, device) for device in dict.fromkeys(seats)}
    return [by_device[device] for device in seats]


class Extractor:
    """Makes features of one recipe on one device, in any number of threads.

    The networks are loaded when the first video needs them.
    """

    def __init__(self, recipe: Recipe, hardware: Hardware) -> None:
        self.recipe, self.hardware = recipe, hardware
        self.cancelled = threading.Event()
        self._backbones = _backbones(recipe.backbone, recipe.streams)
        self._loading, self._own = threading.Lock(), threading.local()

    @property
    def view(self) -> picture.View:
        backbone, side = self._backbones[0], self._backbones[0].side
        view = partial(picture.whole, side=side)
        if self.recipe.view.startswith("centre"):
            view = partial(picture.centre, short_side=backbone.centre_short_side, side=side)
        return picture.mirrored(view) if self.recipe.view.endswith(MIRRORED) else view

    def __call__(self, path: Path, fingerprint: str, pieces: Path, fps: float | None) -> Features:
        """Resumes from the folder `pieces`, and saves its progress there. `fps` is --fps."""
        try:
            return self._extract(path, fingerprint, pieces, fps)
        except (av.FFmpegError, MemoryError) as error:
            cause = getattr(error, "strerror", "there is too little memory")
            raise InputError(f"{path}: cannot be decoded: {cause}.") from error

    def _extract(self, path: Path, fingerprint: str, pieces: Path, fps: float | None) -> Features:
        with Video(path, fps=fps) as video:
            with self._loading:
                runtimes = self._runtimes
            if runtimes[0].device == "cuda" and video.pixels >= GPU_DECODES_FROM:
                decoder = HWAccel("cuda", self.hardware.resolve_device().partition(":")[2] or "0")
                # Whatever NVDEC cannot open or read whole is left to the software decoder.
                with suppress(InputError, av.FFmpegError, RuntimeError):
                    with Video(path, decoder, fps) as on_gpu:
                        features = self._read(on_gpu, fingerprint, pieces)
                    if not features.header.source.lost:
                        return features
                    discard(pieces)
            return self._read(video, fingerprint, pieces)

    @cached_property
    def _runtimes(self) -> list[Runtime]:
        in_use = replace(self.recipe, weights=_checksum(self._backbones, self.recipe.flow))
        if different := in_use.differences(self.recipe):
            raise ActdetError(
                f"The detector needs other {self.recipe.backbone} weights: in use are "
                f"{different[0]}. Set ACTDET_WEIGHTS to the folder of those it was trained with."
            )
        return [backbone.runtime(self.hardware) for backbone in self._backbones]

    def _read(self, video: Video, fingerprint: str, pieces: Path) -> Features:
        recipe, runtimes = self.recipe, self._runtimes
        step_s = recipe.stride / recipe.rate
        done = Unfinished(pieces, recipe, runtimes[0].precision)
        if done.steps:
            log.info("%s: resuming at %s", video.path, clock_time(len(done.steps) * step_s))
        frames = video.frames(
            recipe.rate, self.view, len(done.steps) * recipe.stride, done.bookmark
        )
        counts: deque[int] = deque()
        clips = self._clips(frames, counts, self._estimator())
        with (
            closing(in_background(clips, BUFFERED_CLIPS)) as decoded,
            progress.bar(video.path.name, video.claimed_duration, is_video=True) as report,
        ):
            fed = zip(runtimes, unzip(decoded, len(runtimes)), strict=True)
            for step in zip(*(runtime.run(stream) for runtime, stream in fed), strict=True):
                if self.cancelled.is_set():
                    raise CancelledError
                if not all(np.isfinite(row).all() for row in step):
                    raise ActdetError(
                        f"{video.path}: the network's output is not finite in "
                        f"{runtimes[0].precision}. Check the weights, or try --precision fp32."
                    )
                done.add(step, counts.popleft(), video.bookmarks)
                report(len(done.steps) * step_s)
        if video.gaps and not video.lost:
            log.warning(
                "%s: has no new picture at %s. The last one stays, as in a player.",
                *(video.path, listed_spans(video.gaps)),
            )
        by_stream = zip(recipe.stream_names, zip(*done.steps, strict=True), strict=True)
        source = Origin.of(video, fingerprint)
        return Features(
            Header(recipe, source, runtimes[0].device, runtimes[0].precision),
            {name: np.stack(rows) for name, rows in by_stream},
            np.minimum(recipe.times(len(done.steps)), source.duration),
        )

    def _estimator(self) -> flow.Estimator | None:
        """OpenCV's keep buffers, so each thread has its own."""
        if self.recipe.flow and not hasattr(self._own, "estimator"):
            self._own.estimator = flow.estimator(self.recipe.flow, self.hardware.resolve_device())
        return getattr(self._own, "estimator", None)

    def _clips(
        self, frames: Iterable[Pixels], counts: deque[int], estimator: flow.Estimator | None
    ) -> Iterator[list[Pixels]]:
        """A clip per stream, from one decoding. The steps that each stands for go to `counts`."""
        instants: Iterable[Instant] = zip(frames)
        if estimator:
            pairs = flow.with_fields(frames, estimator)
            instants = (pair[-len(self._backbones) :] for pair in pairs)
        steps = windows(instants, self.recipe.window, self.recipe.stride)
        for clips, count in stacked(step[:: self._backbones[0].frame_step] for step in steps):
            counts.append(count)
            yield clips
