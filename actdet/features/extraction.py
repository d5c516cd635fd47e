"""One video to its features: decoding streams through a bounded buffer, beside the network."""

import queue
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from actdet import picture, progress
from actdet.arrays import Floats, Pixels
from actdet.errors import ActdetError
from actdet.features.backbones import load_backbone
from actdet.features.file import Features, Header, Origin
from actdet.features.recipe import Recipe
from actdet.features.runtimes import Hardware, Runtime
from actdet.video import Video

BUFFERED_CLIPS = 16


class Extractor:
    """Makes features of one recipe. The network is loaded when the first video needs it."""

    def __init__(self, recipe: Recipe, hardware: Hardware) -> None:
        self.recipe, self.hardware = recipe, hardware
        self._backbone = load_backbone(recipe.backbone)

    @cached_property
    def _runtime(self) -> Runtime:
        if self._backbone.checksum != self.recipe.weights:
            raise ActdetError(
                f"The detector needs {self.recipe.backbone} weights {self.recipe.weights[:12]}, "
                f"but those in use are {self._backbone.checksum[:12]}. Set ACTDET_WEIGHTS to the "
                "folder of the weights that it was trained with."
            )
        return self._backbone.runtime(self.hardware)

    @property
    def view(self) -> picture.View:
        if self.recipe.view == "whole":
            return picture.whole
        return partial(picture.centre, short_side=self._backbone.centre_short_side)

    def __call__(self, path: Path, fingerprint: str) -> Features:
        recipe = self.recipe
        with Video(path) as video:
            runtime = self._runtime
            frames = video.frames(recipe.rate, self.view)
            clips = (
                np.stack(window[:: self._backbone.frame_step])
                for window in windows(frames, recipe.window, recipe.stride)
            )
            rows: list[Floats] = []
            with (
                closing(in_background(clips, BUFFERED_CLIPS)) as decoded,
                progress.bar(path.name, video.claimed_duration) as report,
            ):
                for row in runtime.run(decoded):
                    rows.append(row)
                    report(len(rows) * recipe.stride / recipe.rate)
        rgb = np.stack(rows)
        if not np.isfinite(rgb).all():
            raise ActdetError(
                f"{path}: the network's output is not finite in {runtime.precision}. "
                "Check the weights, or try --precision fp32."
            )
        duration = round(video.duration, 6)
        first_frames = np.arange(len(rgb))[:, None] * recipe.stride
        times = np.minimum((first_frames + np.array([0, recipe.window])) / recipe.rate, duration)
        lost = [(round(start, 3), round(end, 3)) for start, end in video.lost]
        source = Origin(str(path.resolve()), fingerprint, duration, lost)
        return Features(Header(recipe, source, runtime.device, runtime.precision), rgb, times)


def windows(frames: Iterable[Pixels], length: int, stride: int) -> Iterator[list[Pixels]]:
    """Runs of `length` frames, `stride` apart. A short last one repeats its last frame."""
    recent: deque[Pixels] = deque(maxlen=length)
    start = seen = covered = 0
    for seen, frame in enumerate(frames, 1):
        recent.append(frame)
        if seen == start + length:
            yield list(recent)
            start, covered = start + stride, seen
    if seen > max(start, covered):
        rest = list(recent)[start - seen :]
        yield rest + rest[-1:] * (length - len(rest))


def in_background(clips: Iterable[Pixels], ahead: int) -> Generator[Pixels, None, None]:
    """The same clips, made by another thread that keeps at most `ahead` of them ready."""
    ready: queue.Queue[Pixels | Exception | None] = queue.Queue(ahead)
    unwanted = threading.Event()

    def produce() -> None:
        try:
            for clip in clips:
                ready.put(clip)
                if unwanted.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    thread = threading.Thread(target=produce, name="actdet-decode", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        # The thread must be out of the decoder before the caller closes the video.
        unwanted.set()
        while thread.is_alive():
            if not ready.empty():
                ready.get()
            thread.join(0.005)
