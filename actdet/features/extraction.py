"""One video to its features: decoding streams through a bounded buffer, beside the network."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from actdet import picture, progress, weights
from actdet.arrays import Floats, Pixels
from actdet.concurrency import in_background
from actdet.errors import ActdetError, UsageError
from actdet.features import flow
from actdet.features.backbones import Backbone, load_backbone
from actdet.features.file import Features, Header, Origin
from actdet.features.recipe import FAST_VIEW, MIRRORED, VIEWS, Recipe, check_streams
from actdet.features.runtimes import Hardware, Runtime
from actdet.video import Video

BUFFERED_CLIPS = 16
SMALL_SIDE = 0.64  # of the usual one

Item = TypeVar("Item")


def recipe_for(
    backbone: str = "i3d",
    streams: str = "rgb",
    flow_method: str | None = None,
    view: str = "whole",
    stride: int = 16,
) -> Recipe:
    """The recipe that these options give, with the weights that are in use."""
    check_streams(streams)
    if flow_method not in (None, *flow.METHODS):
        raise UsageError(f"--flow {flow_method}: use {', '.join(flow.METHODS)}.")
    if flow_method and streams == "rgb":
        raise UsageError(f"--flow {flow_method}: needs --streams rgb+flow or --streams flow.")
    if view.removesuffix(MIRRORED) not in VIEWS:
        raise UsageError(f"--view {view}: use {', '.join(VIEWS)}.")
    if stride < 1:
        raise UsageError(f"--stride {stride}: give a number of frames, 1 or more.")
    method = None if streams == "rgb" else flow_method or flow.METHODS[0]
    networks = _backbones(backbone, streams)
    rate, window = networks[0].rate, networks[0].window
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


class Extractor:
    """Makes features of one recipe. The networks are loaded when the first video needs them."""

    def __init__(self, recipe: Recipe, hardware: Hardware) -> None:
        self.recipe, self.hardware = recipe, hardware
        self._backbones = _backbones(recipe.backbone, recipe.streams)

    @cached_property
    def _runtimes(self) -> list[Runtime]:
        in_use = replace(self.recipe, weights=_checksum(self._backbones, self.recipe.flow))
        if different := in_use.differences(self.recipe):
            raise ActdetError(
                f"The detector needs other {self.recipe.backbone} weights: in use are "
                f"{different[0]}. Set ACTDET_WEIGHTS to the folder of those it was trained with."
            )
        return [backbone.runtime(self.hardware) for backbone in self._backbones]

    @cached_property
    def _estimator(self) -> flow.Estimator:
        assert self.recipe.flow
        return flow.estimator(self.recipe.flow, self.hardware.resolve_device())

    @property
    def view(self) -> picture.View:
        backbone = self._backbones[0]
        if self.recipe.view.startswith("whole"):
            return partial(picture.whole, side=backbone.side)
        if self.recipe.view.startswith(FAST_VIEW):
            return partial(picture.whole, side=round(SMALL_SIDE * backbone.side))
        return partial(picture.centre, short_side=backbone.centre_short_side, side=backbone.side)

    def __call__(self, path: Path, fingerprint: str) -> Features:
        recipe = self.recipe
        with Video(path) as video:
            runtimes = self._runtimes
            steps: list[tuple[Floats, ...]] = []
            with (
                closing(in_background(self._clips(video), BUFFERED_CLIPS)) as decoded,
                progress.bar(path.name, video.claimed_duration) as report,
            ):
                fed = zip(runtimes, _unzip(decoded, len(runtimes)), strict=True)
                for step in zip(*(runtime.run(clips) for runtime, clips in fed), strict=True):
                    steps.append(step)
                    report(len(steps) * recipe.stride / recipe.rate)
        by_stream = zip(recipe.stream_names, zip(*steps, strict=True), strict=True)
        streams = {name: np.stack(rows) for name, rows in by_stream}
        device, precision = runtimes[0].device, runtimes[0].precision
        if not all(np.isfinite(rows).all() for rows in streams.values()):
            raise ActdetError(
                f"{path}: the network's output is not finite in {precision}. "
                "Check the weights, or try --precision fp32."
            )
        duration = round(video.duration, 6)
        times = np.minimum(recipe.times(len(steps)), duration)
        lost = [(round(start, 3), round(end, 3)) for start, end in video.lost]
        source = Origin(str(path.resolve()), fingerprint, duration, lost)
        return Features(Header(recipe, source, device, precision), streams, times)

    def _clips(self, video: Video) -> Iterator[list[Pixels]]:
        """For each step, a clip per stream. The video is decoded once."""
        recipe = self.recipe
        frames = video.frames(recipe.rate, self.view)
        if recipe.view.endswith(MIRRORED):
            frames = (np.flip(frame, axis=1) for frame in frames)
        instants: Iterable[Sequence[Pixels]] = zip(frames)
        if recipe.flow:
            pairs = flow.with_fields(frames, self._estimator)
            instants = (pair[-len(self._backbones) :] for pair in pairs)
        for window in windows(instants, recipe.window, recipe.stride):
            seen = window[:: self._backbones[0].frame_step]
            yield [np.stack(stream) for stream in zip(*seen, strict=True)]


def _unzip(items: Iterator[Sequence[Item]], count: int) -> list[Iterator[Item]]:
    """Unlike `itertools.tee`, which frees items in blocks of 57, this holds none that is used."""
    waiting: list[deque[Item]] = [deque() for _ in range(count)]

    def column(own: deque[Item]) -> Iterator[Item]:
        while True:
            if not own:
                if (item := next(items, None)) is None:
                    return
                for line, part in zip(waiting, item, strict=True):
                    line.append(part)
            yield own.popleft()

    return [column(own) for own in waiting]


def windows(frames: Iterable[Item], length: int, stride: int) -> Iterator[list[Item]]:
    """Runs of `length` frames, `stride` apart. A short last one repeats its last frame."""
    recent: deque[Item] = deque(maxlen=length)
    start = seen = covered = 0
    for seen, frame in enumerate(frames, 1):
        recent.append(frame)
        if seen == start + length:
            yield list(recent)
            start, covered = start + stride, seen
    if seen > max(start, covered):
        rest = list(recent)[start - seen :]
        yield rest + rest[-1:] * (length - len(rest))
