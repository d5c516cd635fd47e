"""The report, in headless Chromium."""

import base64
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from factories import grey, write_video

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.support.files import fingerprint
from actdet.timeline import StepScores

HOSTILE = ["=1+1", "<b>", 'a, "b"', "歩く & 走る", "</script><img src=x>", "@SCRIPT@", "__proto__"]
SEGMENTS = [
    Segment("walk", 1, 3, 0.9, (0.5, 1.5), (2.5, 3.5)),
    Segment("sit", 4, 6, 0.4),
    Segment("walk", 7, 9, 0.6),
]


@pytest.fixture
def timeline():
    """Its video grows brighter by 25 levels each second."""
    path = write_video("in/my #1.mp4", [grey(index) for index in range(250)]).resolve()
    steps = StepScores(np.arange(11.0), {"walk": np.linspace(0, 1, 10)})
    video = VideoTimeline(list(SEGMENTS), 10, str(path), fingerprint(path), steps=steps)
    return Timeline({"v": video}, {"threshold": 0.3})


def listed(page):
    return page.locator(".row .label").all_text_contents()


def point(page, time, lane):
    box = page.locator("#lanes").bounding_box()
    return box["x"] + 210 + (box["width"] - 210) * time / 10, box["y"] + 22 + 34 * lane + 12


def drag(page, lane, start, end):
    page.mouse.move(*point(page, start, lane))
    page.mouse.down()
    page.mouse.move(*point(page, end, lane), steps=4)
    page.mouse.up()


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("saved.csv")
    return actdet.read("saved.csv")


def test_clicks_and_keys_seek_and_controls_narrow(timeline, open_page):
    page = open_page(actdet.report(timeline, "out/r.html"))
    page.wait_for_function("document.querySelector('video').readyState > 0")
    assert listed(page) == ["sit", "walk", "walk"]  # the least certain first
    page.mouse.click(*point(page, 5, 0))
    assert page.evaluate("document.querySelector('video').currentTime") == pytest.approx(
        5, abs=0.05
    )
    for key, time in (("ArrowDown", 4), ("ArrowDown", 7), ("ArrowUp", 4)):
        page.keyboard.press(key)
        assert page.evaluate("document.querySelector('video').currentTime") == time
    page.keyboard.press("+")
    assert page.evaluate("[state.from, state.to]") == [2, 7]
    page.locator("#threshold").fill("0.5")
    assert listed(page) == ["walk", "walk"]
    page.locator("#threshold").fill("0")
    page.fill("#filter", "SI")
    assert listed(page) == ["sit"]


def test_an_interval_is_drawn_as_a_fading_end(timeline, open_page):
    page = open_page(actdet.report(timeline))
    page.wait_for_timeout(100)
    shot = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    reds = [shot[int(y) - 4, int(x), 2] for x, y in (point(page, t, 0) for t in (0.3, 0.8, 1.2, 2))]
    assert reds[0] == 255 > reds[1] > reds[2] > reds[3]


def test_a_review_survives_a_reload_and_becomes_labels(timeline, open_page):
    page = open_page(actdet.report(timeline))
    page.wait_for_timeout(100)
    drag(page, 0, 3, 3.5)  # an end
    drag(page, 1, 0.5, 1.5)  # a new segment
    page.mouse.click(*point(page, 5, 1))
    page.keyboard.press("r")
    page.mouse.click(*point(page, 8, 0))
    page.keyboard.press("e")
    page.keyboard.type("run")
    page.keyboard.press("Enter")
    for key in "ru":
        page.keyboard.press(key)
    page.reload()
    assert page.text_content("#count") == "4 of 4 reviewed"
    rows = [(s.label, s.start, s.end) for _, s in saved(page).rows()]
    near = [pytest.approx(time, abs=0.02) for time in (0.5, 1.5, 3.5)]
    assert rows == [("sit", *near[:2]), ("walk", 1, near[2]), ("run", 7, 9)]


def test_stored_edits_are_not_read_while_the_page_loads(timeline, open_page):
    """Chromium then gives an empty storage in a few of a hundred reloads."""
    page = open_page(actdet.report(timeline))
    page.add_init_script(
        "const read = Storage.prototype.getItem; window.states = [];"
        "Storage.prototype.getItem = function (key) {"
        "  states.push(document.readyState); return read.call(this, key); }"
    )
    page.reload()
    assert page.evaluate("states") == ["complete"]


def test_pictures_stand_in_for_a_video_that_has_moved(timeline, open_page):
    actdet.report(timeline)
    shutil.move("in", "elsewhere")
    page = open_page("report.html")
    page.wait_for_selector("#stand-in")
    for middle in (5, 8, 2):
        page.keyboard.press("ArrowDown")
        jpeg = base64.b64decode(page.get_attribute("#still", "src").partition(",")[2])
        assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0).mean() == pytest.approx(
            25 * middle, abs=3
        )
    assert "elsewhere/my%20%231.mp4" in actdet.report(timeline, videos="elsewhere").read_text()
    assert [path.name for path in Path().glob("*.html")] == ["report.html"]
    actdet.report(timeline.above(0.5))
    assert Path("report.1.html").exists()


def test_labels_stay_text(open_page):
    segments = [Segment(label, i, i + 1, 0.5, subject="<i>") for i, label in enumerate(HOSTILE)]
    timeline = Timeline({"<u>=": VideoTimeline(segments, 10)})
    page = open_page(actdet.report(timeline, labels=timeline))
    assert listed(page) == [f"<i>: {label}" for label in HOSTILE]
    assert saved(page).rows() == [(name, replace(s, score=None)) for name, s in timeline.rows()]
    assert "\n<u>=,'=1+1," in Path("saved.csv").read_text()
    page.click("#to-scores")
    assert all(label in page.inner_text("#scores") for label in [*HOSTILE, "Average mAP 100.0"])
    assert page.locator("u, i, img[src=x]").count() == 0


def test_a_batch_has_an_index_and_saves_only_what_was_reviewed(open_page):
    videos = {name: VideoTimeline(SEGMENTS[1:2], 10) for name in "abc"}
    page = open_page(actdet.report(Timeline(videos)))
    assert page.locator("#index-rows a").all_text_contents() == ["a", "b", "c"]
    page.click("#index-rows >> text=b")
    page.click(".row")
    page.click("#reject")
    assert saved(page).videos == {"b": VideoTimeline(coded=[(0, 10)])}


def test_ten_thousand_segments_make_few_elements(open_page):
    segments = [
        Segment(f"label {i % 400}", i / 2, i / 2 + 3, 0.3 + i / 20_000) for i in range(10_000)
    ]
    page = open_page(actdet.report(Timeline({"v": VideoTimeline(segments)})))
    page.select_option("#order", "score")
    page.keyboard.press("ArrowDown")
    assert page.text_content("#count") == "0 of 10,000 reviewed"
    assert page.text_content(".selected .label") == "label 399"
    assert page.locator("#list *").count() < 200
