"""What the report shows, in a browser."""

import base64
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from browsing import GUESSES, Person, brightening, guessed, unplayable

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.timeline import Region

HOSTILE = ["=1+1", "<b>", 'a, "b"', "歩く & 走る", "</script><img src=x>", "@STYLE@", "__proto__"]


def test_clicks_and_keys_seek_and_controls_narrow(open_page):
    person = Person(page := open_page(actdet.report(guessed(), "out/r.html"))).least_certain_first()
    person.wait_for_video()
    assert person.listed == ["sit", "walk", "walk"]  # the least certain first
    person.click(5, "walk")
    assert person.time == pytest.approx(5, abs=0.05)
    for key, time in (("ArrowDown", 4), ("ArrowDown", 7), ("ArrowUp", 4)):
        person.press(key)
        assert person.time == pytest.approx(time + 0.001)  # just inside its frame
    person.press("+")
    assert page.evaluate("[state.from, state.to]") == pytest.approx([2, 7])
    person.set_threshold(0.5)
    assert person.listed == ["walk", "walk"]
    person.set_threshold(0)
    page.fill("#filter", "SI")
    assert person.listed == ["sit"]


def test_an_interval_is_drawn_as_a_fading_end_with_a_line_at_the_boundary(open_page):
    person = Person(open_page(actdet.report(guessed())))
    points = [person.point(time, "walk") for time in (0.3, 0.8, 1.2, 2, 1, 3)]
    reds = [red for red, _, _ in person.colours(*((x + 0.6, y) for x, y in points))]
    assert reds[0] == 255 > reds[1] > reds[2] > reds[3] > max(reds[4:])


def test_pictures_stand_in_for_a_video_that_has_moved(open_page):
    actdet.report(timeline := guessed())
    shutil.move("in", "elsewhere")
    page = open_page("report.html")
    page.wait_for_selector("#stand-in")
    for middle in (2, 5, 8):
        page.keyboard.press("ArrowDown")
        jpeg = base64.b64decode(page.get_attribute("#still", "src").partition(",")[2])
        assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), 0).mean() == pytest.approx(
            25 * middle, abs=3
        )
    assert "elsewhere/my%20%231.mp4" in actdet.report(timeline, videos="elsewhere").read_text()
    assert [path.name for path in Path().glob("*.html")] == ["report.html"]
    actdet.report(timeline.above(0.5))
    assert Path("report.1.html").exists()


def test_a_chosen_file_of_another_length_is_not_played_without_a_word(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES))))
    page.set_input_files("#choose", brightening("short.mp4", 4))
    page.wait_for_selector("#play-anyway")
    assert "lasts 0:04.0, but v lasts 0:10.0" in page.inner_text("#problem")
    page.set_input_files("#choose", brightening("right.mp4"))
    person.wait_for_video()
    assert page.is_visible("#video")
    page.set_input_files("#choose", "short.mp4")
    page.click("#play-anyway")
    assert page.is_visible("#video")


def test_a_chosen_file_gives_a_video_of_unknown_length_its_length(open_page):
    person = Person(page := open_page(actdet.report(unplayable(None, v=GUESSES[:2]))))
    page.set_input_files("#choose", brightening())
    person.wait_for_video()
    person.drag("sit", 8, 9)
    assert person.saved_rows() == [("sit", 8, 9), ("(coded)", 0, 0)]


def test_labels_stay_text(open_page):
    segments = [Segment(label, i, i + 1, 0.5, subject="<i>") for i, label in enumerate(HOSTILE)]
    timeline = Timeline({"<u>=": VideoTimeline(segments, 10)})
    person = Person(page := open_page(actdet.report(timeline, labels=timeline)))
    assert person.listed == [f"<i>: {label}" for label in HOSTILE]
    page.click("#accept-all")
    assert person.save().rows() == [(name, replace(s, score=None)) for name, s in timeline.rows()]
    assert "\n<u>=,'=1+1," in Path("saved.csv").read_text()
    assert page.locator("u, i, img[src=x]").count() == 0
    page.click("#to-scores")
    page.wait_for_selector("#scores")
    assert all(label in page.inner_text("#scores") for label in [*HOSTILE, "Average mAP 100.0"])
    person.press("?")
    names = page.locator("#dialog input[aria-label^=Name]").all()
    assert {field.input_value() for field in names} == set(HOSTILE)
    assert page.locator("u, i, img[src=x]").count() == 0


def test_true_labels_mark_detections_list_the_misses_and_are_counted_in_the_index(open_page):
    truth = [Segment("walk", 1, 3), Segment("sit", 4, 6), Segment("jump", 9, 10)]
    labels = Timeline({"a": VideoTimeline(truth), "b": VideoTimeline(truth[:1])})
    found = unplayable(a=GUESSES, b=GUESSES[:1], c=GUESSES)
    person = Person(page := open_page(actdet.report(found, labels=labels)))

    def counts():
        rows = page.locator("#index-head tr, #index-rows tr").all()
        return [row.locator("td, th").all_text_contents()[2:5] for row in rows]

    def marks():
        return list(zip(person.listed, page.locator(".mark").all_text_contents(), strict=True))

    assert counts() == [["Right", "Wrong", "Missed"], ["2", "1", "1"], ["1", "0", "0"], [""] * 3]
    person.set_threshold(0.5)
    assert counts()[1] == ["1", "1", "2"]
    person.open_video("a")
    assert marks() == [("sit", "missed"), ("walk", "wrong"), ("jump", "missed"), ("walk", "right")]
    page.click("#accept-all")  # the true labels are not guesses
    assert person.saved_rows() == [("walk", 1, 3), ("walk", 7, 9), ("(coded)", 0, 0)]


def test_a_small_window_fits_ten_rows_and_nine_lanes(open_page):
    segments = [Segment(f"label {i}", i / 4, i / 4 + 1, 0.5) for i in range(30)]
    page = open_page(actdet.report(unplayable(v=segments)))
    assert page.viewport_size == {"width": 1366, "height": 650}
    room, row = (page.locator(name).first.bounding_box()["height"] for name in ("#list", ".row"))
    assert room // row >= 10
    lowest = "lanes.rowAt($('scroller').clientHeight).name"
    assert page.evaluate(f"[...ethogram.keys().keys()].indexOf({lowest})") >= 9
    assert page.evaluate("document.documentElement.scrollHeight") == 650


def test_each_region_has_lanes_and_new_segments_belong_to_one(open_page):
    regions = [Region("left", (0, 0, 16, 16)), Region("right", (16, 0, 16, 16))]
    video = VideoTimeline([Segment("dig", 1, 2, 0.5, subject="right")], 10, regions=regions)
    person = Person(open_page(actdet.report(Timeline({"v": video}))))
    person.drag("left: dig", 3, 4)
    person.drag("right: dig", 5, 6)
    assert person.saved_rows()[:2] == [("left: dig", 3, 4), ("right: dig", 5, 6)]


def test_ten_thousand_segments_make_few_elements(open_page):
    segments = [
        Segment(f"label {i % 400}", i / 2, i / 2 + 3, 0.3 + i / 20_000) for i in range(10_000)
    ]
    person = Person(page := open_page(actdet.report(Timeline({"v": VideoTimeline(segments)}))))
    page.select_option("#order", "score")
    person.press("ArrowDown")
    assert page.text_content("#count") == "10,000 undecided"
    assert page.text_content(".selected .label") == "label 399"
    assert page.locator("#list *").count() < 200
    page.click("#accept-all")
    page.reload()
    assert len(person.save().rows()) == 10_000


def test_regions_are_outlined_on_the_video(open_page):
    page = open_page(actdet.report(brightening(), crop=["left=0,0,32,48", "right=32,24,32,24"]))
    video = page.locator("#video").bounding_box()
    middle = video["x"] + video["width"] / 2, video["y"] + video["height"] / 2
    page.keyboard.press("s")
    box = page.locator("rect.current").bounding_box()
    assert page.text_content("text.current") == "right"
    assert (box["x"], box["y"]) == pytest.approx(middle, abs=8)
