"""The judge: SmolVLM2, asked whether a moment of a video shows a phrase. Its answers are cached."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from actdet import weights
from actdet.backbones.smolvlm import ENDING, PROMPT, Answerer, SmolVlm
from actdet.errors import InputError
from actdet.features.file import Header
from actdet.features.networks import check_backbone
from actdet.runtimes import Hardware, Runtime
from actdet.runtimes.devices import DeviceError
from actdet.support import cache, progress
from actdet.support.arrays import Floats, Pixels
from actdet.support.concurrency import on_all_cores
from actdet.timeline import STEP_S
from actdet.video.excerpts import Excerpts

log = logging.getLogger(__name__)

Question = tuple[float, str]  # a time, and a phrase
PHRASES_AT_ONCE = 32  # attention costs the square of a pass's length


class Judge:
    """Loads the model when it first gets a new question."""

    def __init__(self, hardware: Hardware) -> None:
        self.model, self._hardware = SmolVlm(), hardware

    @property
    def is_installed(self) -> bool:
        return weights.locate(self.model.source) is not None

    def of(self, header: Header) -> "VideoJudge":
        return VideoJudge(self, header)

    def has_pictures_of(self, header: Header) -> bool:
        return bool(header.source.file)

    @cached_property
    def is_available(self) -> bool:
        """Whether the model is here or could be downloaded."""
        try:
            return self.is_installed or bool(weights.fetch(self.model.source))
        except weights.MissingWeightsError as error:
            log.warning("%s Without it, search makes far more mistakes.", error)
            return False

    @cached_property
    def networks(self) -> tuple[Runtime, Answerer]:
        if (device := self._hardware.detector_device()) != "cpu":
            try:
                return self._on(device)
            except DeviceError as error:
                self._hardware.leave_out(error, is_last=True)
        return self._on("cpu")

    def _on(self, device: str) -> tuple[Runtime, Answerer]:
        def load() -> tuple[Runtime, Answerer]:
            vision = self.model.runtime(device)
            if device != "cpu":
                check_backbone(device, self.model, vision)
            return vision, self.model.answerer(device)

        return cache.in_memory((self.model.checksum, device), load)


class VideoJudge:
    """Puts questions about one view of one video, within a `with` block."""

    # In live video: the times that it was asked about before, and any that it can be now.
    earlier: Sequence[float] | None = None
    latest: Sequence[float] = ()

    def __init__(self, judge: Judge, header: Header) -> None:
        self._judge, self._header, self._stack = judge, header, ExitStack()
        self._answers: dict[str, dict[float, float]] = {}  # by phrase and time
        self._seen: dict[float, Floats] = {}  # the pictures' features, by time

    def __enter__(self) -> "VideoJudge":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def ask(self, questions: Sequence[Question]) -> Floats:
        """The log-odds of yes. A question shows the picture at its time, and that a step later."""
        questions = [(round(self._header.start + float(t), 3), phrase) for t, phrase in questions]
        new: dict[float, list[str]] = defaultdict(list)
        for time, phrase in dict.fromkeys(questions):
            if time not in self._known(phrase):
                new[time].append(phrase)
        if new:
            self._answer(new)
        for phrase in {phrase for phrases in new.values() for phrase in phrases}:
            self._store(phrase)
        return np.array([self._answers[phrase][time] for time, phrase in questions])

    def _store(self, phrase: str) -> None:
        cache.save(self._entry(phrase), answers=list(self._answers[phrase].items()))

    def _known(self, phrase: str) -> dict[float, float]:
        if phrase not in self._answers:
            stored = cache.load(self._entry(phrase))
            self._answers[phrase] = dict(stored["answers"].tolist()) if stored else {}
        return self._answers[phrase]

    def _entry(self, phrase: str) -> Path:
        source, view, decoding = self._header.source, self._header.view, self._header.decoding
        shown = source.content, decoding.checksum, source.read_as, view and view.shown
        return cache.entry("answers", self._judge.model.checksum, PROMPT, ENDING, shown, phrase)

    def _answer(self, new: dict[float, list[str]]) -> None:
        vision, answerer = self._judge.networks
        times = sorted({shown for time in new for shown in self._times(time)} - self._seen.keys())
        size = (self._judge.model.side,) * 2
        clips = (
            cv2.resize(x, size, interpolation=cv2.INTER_CUBIC)[None] for x in self._pictures(times)
        )
        for time, features in zip(times, vision.run(clips), strict=True):
            self._seen[time] = features

        def answer(time: float, first: int) -> None:
            phrases = new[time][first : first + PHRASES_AT_ONCE]
            odds = answerer([self._seen[shown] for shown in self._times(time)], phrases)
            for phrase, value in zip(phrases, odds.tolist(), strict=True):
                self._answers[phrase][time] = value

        parts = [(time, x) for time in new for x in range(0, len(new[time]), PHRASES_AT_ONCE)]
        on_all_cores(lambda part: answer(*part), parts)

    def _times(self, time: float) -> tuple[float, float]:
        last = self._header.start + max(self._header.decoding.duration - 0.02, 0)
        return round(min(time, last), 3), round(min(time + STEP_S, last), 3)

    def _pictures(self, times: Iterable[float]) -> Iterable[Pixels]:
        side = self._judge.model.side
        for time in times:
            shown = self._video.between(time, time + 1e-3, side**2, self._header.view)
            if not (first := next(shown, None)):
                raise InputError(f"{self._header.source}: has no picture at {time} s any more.")
            self._report(len(self._seen))
            yield first[0]

    @cached_property
    def _video(self) -> Excerpts:
        source = self._header.source
        video = Excerpts(source.video, self._header.decoding.duration, source.read_as)
        return self._stack.enter_context(video)

    @cached_property
    def _report(self) -> Callable[[float], None]:
        bar = progress.bar(f"Checking pictures of {self._header.source.video.name}", None)
        return self._stack.enter_context(bar)
