"""The judge of live video. It sees the latest moment, in the time that the networks leave over."""

from collections import deque
from collections.abc import Iterable
from functools import partial

import av

from actdet.features.file import Header
from actdet.runtimes import Hardware
from actdet.search.judge import Judge, VideoJudge
from actdet.support.arrays import Pixels
from actdet.timeline import STEP_S
from actdet.video.live import LiveVideo
from actdet.video.picture import Renderer, of_area

MOST_LAG_S = 0.5  # at which a question is still asked
FRAMES_KEPT, FRAMES_APART_S = 12, STEP_S / 4


class LiveJudge(Judge):
    """It keeps no picture and no answer on the disk, and leaves names unchecked."""

    is_installed = False

    def __init__(self, hardware: Hardware, video: LiveVideo) -> None:
        super().__init__(hardware)
        self.video = video
        self.frames: deque[tuple[float, av.VideoFrame]] = deque(maxlen=FRAMES_KEPT)
        self._by_view: dict[str, _ViewJudge] = {}

    def see(self, frame: av.VideoFrame, end: float) -> None:
        if not self.frames or end >= self.frames[-1][0] + FRAMES_APART_S:
            self.frames.append((end, frame))

    def has_pictures_of(self, header: Header) -> bool:
        return True

    def of(self, header: Header) -> VideoJudge:
        judge = self._by_view.setdefault(str(header.view), _ViewJudge(self, header))
        judge.move_to(header)
        return judge


class _ViewJudge(VideoJudge):
    """It is asked in a window's time, and remembers its answers in the video's."""

    _judge: LiveJudge

    def move_to(self, header: Header) -> None:
        self._header, start, view = header, header.start, header.view
        for phrase, answers in self._answers.items():
            self._answers[phrase] = {time: x for time, x in answers.items() if time > start}
        self.earlier = sorted(
            {t - start for of_phrase in self._answers.values() for t in of_phrase}
        )
        now = start + header.decoding.duration
        is_empty = view and view.tracking and not any(x.span[1] > now - 1 for x in view.tracks)
        can_ask = self._judge.video.lag < MOST_LAG_S and not is_empty
        latest = max(header.decoding.duration - 1.5 * STEP_S, STEP_S / 2)
        self.latest = [latest] if can_ask else []
        self._seen = {time: x for time, x in self._seen.items() if time > now - 3 * STEP_S}

    def _known(self, phrase: str) -> dict[float, float]:
        return self._answers.setdefault(phrase, {})

    def _store(self, phrase: str) -> None:
        pass

    def _pictures(self, times: Iterable[float]) -> Iterable[Pixels]:
        judge, framer = self._judge, partial(of_area, pixels=self._judge.model.side**2)
        for time in times:
            _, frame = min(judge.frames, key=lambda shown: abs(shown[0] - time))
            render = Renderer(frame, judge.video.pixel_aspect, framer, self._header.view)
            yield render(frame, judge.video.pixel_aspect, time).pixels
