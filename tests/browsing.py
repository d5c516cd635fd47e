"""Uses the report as a person does, with real clicks and keys."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from factories import grey, write_video

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.support.files import fingerprint
from actdet.timeline import MadeBy, StepScores

in_both_browsers = pytest.mark.parametrize("open_page", ["chromium", "firefox"], indirect=True)

GUESSES = [
    Segment("walk", 1, 3, 0.9, (0.5, 1.5), (2.5, 3.5)),
    Segment("sit", 4, 6, 0.4),
    Segment("walk", 7, 9, 0.6),
]
UNNAMED, CHECKED = "(no label)", "checked"  # lanes

_POINT = """([time, lane]) => {
  const box = $("lanes").getBoundingClientRect();
  if (Math.round(box.height) !== $("scroller").clientHeight) return null;
  const nameAt = (y) => lanes.rowAt(y).name ?? lanes.rowAt(y);
  const top = [...Array(Math.floor(box.height)).keys()].find((y) => nameAt(y) === lane);
  return [box.left + lanes.xOf(time), box.top + top + 8];
}"""


def brightening(path="in/my #1.mp4", seconds=10):
    """A video that grows brighter by one level in each of its 25 frames a second."""
    return write_video(path, [grey(index) for index in range(25 * seconds)]).resolve()


def guessed():
    """The timeline of a video that can be played."""
    path = brightening()
    steps = StepScores.of_labels(np.arange(11.0), {"walk": np.linspace(0, 1, 10)})
    video = VideoTimeline(list(GUESSES), 10, str(path), fingerprint(path), steps=steps)
    return Timeline({"v": video}, MadeBy(threshold=0.3))


def unplayable(duration=10, **segments):
    """The timeline of videos that are not there."""
    videos = {name: VideoTimeline(list(own), duration) for name, own in segments.items()}
    return Timeline(videos, MadeBy(threshold=0.1))


class Person:
    def __init__(self, page):
        self.page = page

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def type(self, text):
        self.page.keyboard.type(text)

    def add_label(self, label):
        self.page.click("#new-label")
        self.type(label)
        self.press("Enter", "Enter")

    def point(self, time, lane):
        """Waits until the lanes are drawn, which takes a frame after a change of view."""
        return self.page.wait_for_function(_POINT, arg=[time, lane], polling=20).json_value()

    def click(self, time, lane="axis"):
        self.page.mouse.click(*self.point(time, lane))

    def drag(self, lane, start, end):
        first, last = self.point(start, lane), self.point(end, lane)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        self.page.mouse.move(*last, steps=2)
        self.page.mouse.up()

    def choose(self, text):
        self.page.locator("#dialog").get_by_role("button", name=text).click()

    def check(self):
        """Presses C, and confirms that time which was not shown is meant."""
        self.press("c")
        if self.page.locator("#dialog[open]", has_text="Mark it as checked").count():
            self.choose("Mark it as checked")

    def least_certain_first(self):
        self.page.select_option("#order", "doubt", force=True)
        return self

    def rename(self, label, name):
        self.press("?")
        self.page.get_by_label(f"Name of {label}", exact=True).click()
        self.press("Control+a")
        self.type(name)
        self.press("Enter", "Escape")

    def open_video(self, name):
        self.page.click("#to-index")
        self.page.locator("#index-rows").get_by_role("link", name=name, exact=True).click()
        self.page.wait_for_selector("#watch")

    def set_threshold(self, value):
        self.page.locator("#threshold").fill(str(value))
        self.page.locator("#threshold").blur()

    def wait_for_video(self):
        self.page.wait_for_function("$('video').readyState > 1 && !$('video').seeking")

    def wait_until(self, time):
        self.page.wait_for_function(f"$('video').currentTime > {time}")

    @property
    def time(self):
        return self.page.evaluate("$('video').currentTime")

    @property
    def listed(self):
        return self.page.locator(".row .label").all_text_contents()

    @property
    def line(self):
        return self.page.inner_text("#notice")

    @property
    def dialog(self):
        return self.page.inner_text("#dialog")

    def colours(self, *points):
        """The red, green and blue on the screen at each point."""
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        shot = cv2.imdecode(np.frombuffer(self.page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        return [shot[int(y), int(x), ::-1].tolist() for x, y in points]

    def save(self, path="saved.csv"):
        """The saved labels, or None if the page says that there is nothing to save."""
        self.page.click("#save")
        if "There is nothing to save yet" in self.dialog:
            self.choose("Go back")
            return None
        with self.page.expect_download() as download:
            self.choose("Download")
        Path(path).write_bytes(download.value.path().read_bytes())
        return actdet.read(path)

    def saved_rows(self):
        """The label, start and end of each row, to a tenth of a second, with the `(coded)` ones."""
        labels = self.save()
        videos = labels.videos.values() if labels else []
        rows = (segment for video in videos for segment in video.with_marks().segments)
        return [(str(s.lane), round(s.start, 1), round(s.end, 1)) for s in rows]
