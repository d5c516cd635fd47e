"""Labelling on the report, with keys and with the mouse."""

import pytest
from browsing import (
    CHECKED,
    GUESSES,
    UNNAMED,
    Person,
    brightening,
    guessed,
    in_both_browsers,
    unplayable,
)
from factories import grey, write_video

import actdet
from actdet import Segment


def labelling(open_page, source=None, **options):
    person = Person(open_page(actdet.report(source or brightening(), **options)))
    person.wait_for_video()
    return person


@in_both_browsers
def test_keys_work_after_a_click_on_the_videos_own_controls(open_page):
    person = labelling(open_page, guessed())
    page, is_firefox = person.page, person.page.context.browser.browser_type.name == "firefox"
    box = page.locator("#video").bounding_box()

    def click(x, above_bottom):
        point = box["x"] + x, box["y"] + box["height"] - above_bottom
        page.mouse.move(point[0] + 1, point[1])
        page.wait_for_timeout(400)  # the controls fade in
        page.mouse.click(*point)

    click(24, 20 if is_firefox else 48)  # Play
    person.wait_until(0.2)
    person.press("Space")
    assert page.evaluate("$('video').paused")
    click(box["width"] / 2, 20)  # the scrubber
    person.wait_until(3)
    time = person.time
    person.press("1", "Shift+ArrowRight", "1")
    [(label, start, end), _] = person.saved_rows()
    assert (label, start, end) == ("walk", *(pytest.approx(time + s, abs=0.06) for s in (0, 1)))


@in_both_browsers
def test_a_bout_costs_two_key_presses_while_the_video_plays(open_page):
    person = labelling(open_page)
    person.add_label("groom")
    person.page.add_init_script(
        "window.times = []; addEventListener('keydown',"
        "  ({ key }) => key === '1' && times.push($('video').currentTime), true)"
    )
    person.page.reload()
    person.press("Space")
    for _ in range(2):
        person.wait_until(person.time + 0.4)
        person.press("1")
    times, is_paused = person.page.evaluate("[times, $('video').paused]")
    assert not is_paused
    [(_, bout)] = person.save().rows()
    assert (bout.label, [bout.start, bout.end]) == ("groom", pytest.approx(times, abs=0.02))


@in_both_browsers
def test_a_bracket_after_n_ends_the_segment_and_the_name_can_follow(open_page):
    person = labelling(open_page)
    person.press(">", ">", "Space", "n")
    person.wait_until(person.time + 2.5)
    person.press("]")
    person.type("wave")
    [(label, start, end), _] = person.saved_rows()
    assert (label, end - start > 2.4) == ("wave", True)
    person.press("e")
    person.type("wave [left]")  # while it is paused, brackets are text
    assert person.saved_rows()[0] == ("wave [left]", start, end)


def numbered_frames():
    return write_video("steps.mp4", [grey(20 * index) for index in range(12)])


def comes_to_show(person, frame):
    """Whether that one of the numbered frames appears. The screen may lag behind a seek."""
    box = person.page.locator("#video").bounding_box()
    point = box["x"] + box["width"] / 2, box["y"] + 20
    return any(round(person.colours(point)[0][1] / 20) == frame for _ in range(30))


@in_both_browsers
@pytest.mark.parametrize("fps", [None, 100])
def test_the_arrows_step_one_frame(open_page, fps):
    person = labelling(open_page, numbered_frames(), fps=fps)
    person.add_label("blink")
    presses = ["ArrowRight"] * 3, ["1", "ArrowRight"], ["ArrowRight"] * 3, ["ArrowLeft", "1"]
    for keys, frame in zip(presses, [3, 4, 7, 6], strict=True):
        person.press(*keys)
        assert comes_to_show(person, frame)
    assert person.save().rows() == [("steps", Segment("blink", 3 / (fps or 25), 6 / (fps or 25)))]


def test_quick_steps_end_on_the_picture_of_the_last(open_page):
    person = labelling(open_page, numbered_frames())
    for key, frame in [("ArrowRight", 4), ("ArrowLeft", 0)] * 20:
        person.press(*[key] * 4)
        assert comes_to_show(person, frame)


@in_both_browsers
def test_the_speed_outlasts_a_change_of_video(open_page):
    brightening("in/a.mp4", 2), brightening("in/b.mp4", 3)
    person = Person(open_page(actdet.report("in")))
    person.open_video("a")
    person.press("<", "<")
    person.open_video("b")
    person.wait_for_video()
    assert person.page.evaluate("$('video').playbackRate") == 0.5


@in_both_browsers
def test_bouts_of_several_labels_and_subjects_run_at_once(open_page):
    person = labelling(open_page, guessed())
    for name in ("Bo", "Ann"):
        person.page.click("#subject")
        person.press("Control+a")
        person.type(name)
        person.press("Enter", "1", "Shift+ArrowRight")
    person.press("2", "s", "Shift+ArrowRight", "1", "Shift+ArrowRight")
    person.press("2", "Shift+ArrowRight", "u")  # a key pressed by mistake
    person.page.reload()  # ends the two that still run
    assert person.saved_rows()[:-1] == [("Bo: walk", 0, 3), ("Ann: walk", 1, 5), ("Ann: sit", 2, 5)]


@in_both_browsers
def test_a_bout_ends_with_the_video(open_page):
    person = labelling(open_page, brightening(seconds=1))
    person.add_label("rest")
    person.press("1", "Space")
    person.page.wait_for_selector(".row")
    assert person.saved_rows()[0] == ("rest", 0, 1)


@in_both_browsers
def test_keys_and_names_can_be_changed_and_are_kept(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=[]))))
    for label in ("wlak", "sit", "SIT"):
        person.add_label(label)
    person.drag("wlak", 5, 6)
    person.press("?")
    page.get_by_label("Key of wlak").click()
    for key, owner in (("[", "a command"), ("2", "sit")):
        person.press(key)
        assert f"is taken by {owner}" in person.dialog
    person.press("a")  # which a label may take from its command
    person.press("Tab", "Control+a")
    person.type("walk")
    person.choose("Close")
    assert not page.is_visible("#dialog")
    page.reload()
    person.press("a", "Shift+ArrowRight", "a", "2", "Shift+ArrowRight", "2", "1", "3")
    assert person.saved_rows()[:-1] == [("walk", 0, 1), ("sit", 1, 2), ("walk", 5, 6)]


def test_dragging_on_the_blank_of_an_empty_video_adds_a_segment(open_page):
    person = labelling(open_page)
    (start, _), (end, _) = person.point(2, UNNAMED), person.point(4, UNNAMED)
    person.page.mouse.move(start, 610)
    person.page.mouse.down()
    person.page.mouse.move(end, 610)
    person.page.mouse.up()
    person.type("dig")
    person.drag(UNNAMED, 5, 6)
    person.type("rear")
    person.drag(CHECKED, 0, 8)
    assert person.saved_rows() == [("dig", 2, 4), ("rear", 5, 6), ("(coded)", 0, 8)]


@pytest.mark.parametrize("taken_at", [2.7, 3, 3.3])
def test_a_faded_end_can_be_taken_anywhere_in_its_fade(open_page, taken_at):
    person = Person(open_page(actdet.report(unplayable(v=GUESSES))))
    person.drag("walk", taken_at, 5)
    assert person.saved_rows()[:-1] == [("walk", 1, 5)]


def test_a_short_segment_inside_a_long_one_can_be_clicked(open_page):
    segments = [Segment("walk", 1, 9, 0.9), Segment("walk", 4, 5, 0.5)]
    person = Person(open_page(actdet.report(unplayable(v=segments))))
    person.click(2, "walk")
    person.click(4.5, "walk")
    person.press("a")
    assert person.saved_rows()[:-1] == [("walk", 4, 5)]


def test_drawing_over_a_rejected_segment_does_not_revive_it(open_page):
    person = Person(open_page(actdet.report(unplayable(v=GUESSES)))).least_certain_first()
    person.press("ArrowDown", "r")
    person.drag("sit", 4.5, 5.5)
    assert person.saved_rows()[:-1] == [("sit", 4.5, 5.5)]


@in_both_browsers
def test_keys_do_not_act_on_a_hidden_segment(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES)))).least_certain_first()
    person.press("ArrowDown")
    person.set_threshold(0.5)
    person.press("a", "ArrowDown")
    page.fill("#filter", "sit")
    person.press("Enter", "a")
    assert person.save() is None


def test_a_double_click_or_a_held_key_acts_once(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES)))).least_certain_first()
    person.press("ArrowDown")
    page.dblclick("#reject")
    assert page.text_content("#count") == "2 undecided"
    for _ in range(2):
        page.keyboard.down("r")
    assert page.text_content("#count") == "1 undecided"
    person.press("a")
    person.click(0.2)
    person.press(*["Shift+ArrowRight"] * 10)
    page.dblclick("#check")
    person.check()
    assert person.saved_rows() == [("walk", 1, 3), ("(coded)", 0, 10)]


@in_both_browsers
def test_guesses_and_drawn_segments_can_be_deleted(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES)))).least_certain_first()
    person.drag("sit", 8, 9)
    person.press("Delete", "ArrowDown")
    page.click("#delete")
    page.reload()
    assert (person.listed, person.save()) == (["walk", "walk"], None)


def test_each_stretch_is_offered_once_until_all_footage_is_checked(open_page):
    person = Person(page := open_page(actdet.report(unplayable(50, a=[], b=GUESSES[:1]))))
    page.locator("#suggestions button").first.click()
    skipped = page.text_content("#to-video"), page.text_content("#offer-text")
    person.press("g")
    offered = []
    while "Label all" in page.text_content("#offer-text"):
        offered.append((page.text_content("#to-video"), page.text_content("#offer-text")))
        person.check()
        if page.is_visible("#dialog"):
            person.choose("Accept")
    assert len(set(offered)) == len(offered) > 1
    assert "Only the stretches that you skipped are left" in page.text_content("#notice")
    person.press("g")
    assert page.text_content("#to-video") == skipped[0]
    assert page.text_content("#offer-text").startswith(skipped[1].partition("Why")[0])
    person.check()
    if page.is_visible("#dialog"):
        person.choose("Accept")
    assert person.line.endswith("All footage has been checked.")
    assert person.saved_rows() == [("(coded)", 0, 50), ("walk", 1, 3), ("(coded)", 0, 50)]


def test_playing_pauses_at_the_end_of_the_offered_stretch(open_page):
    person = labelling(open_page, write_video("v.mp4", [grey(9)] * 100, rate=1))
    person.press("g")
    if (end := person.page.evaluate("state.offered.end")) == 100:
        person.press("g")
        end = person.page.evaluate("state.offered.end")
    person.click(end - 0.5)
    person.wait_for_video()
    person.press("Space")
    person.page.wait_for_function(f"$('video').paused && $('video').currentTime >= {end}")
    assert person.time == pytest.approx(end, abs=0.01)


@in_both_browsers
def test_the_keys_of_typed_labels_and_the_subject_outlast_a_reload(open_page):
    person = Person(page := open_page(actdet.report(unplayable(a=[], b=[]))))
    for name, label in (("b", "zeta"), ("a", "alpha")):
        person.open_video(name)
        person.drag(UNNAMED, 8, 9)
        person.type(label)
        person.press("Enter")
    page.click("#subject")
    person.type("Ann")
    person.press("Enter")
    page.reload()
    person.press("s", "1", "Shift+ArrowRight", "1")
    page.click("#save")
    assert "2 segments have no subject, although others have one" in person.dialog
    person.choose("Go back")
    assert person.saved_rows()[0] == ("Ann: zeta", 0, 1)


@in_both_browsers
def test_the_letters_of_a_name_are_not_taken_for_commands(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=[]))))
    page.click("#new-label")
    for label in ("sit", "chase", "1 carer"):
        person.type(label)
        person.press("Enter")
    person.press("Enter", "2", "Shift+ArrowRight", "2", "n", "Shift+ArrowRight", "]")
    person.type("rest")
    person.press("Enter", "Shift+ArrowRight", "n")
    person.click(7)
    person.press("]")
    person.type("run")
    rows = [("chase", 0, 1), ("rest", 1, 2), ("run", 3, 7), ("(coded)", 0, 0)]
    assert person.saved_rows() == rows


@pytest.mark.parametrize("leave", ["back in time", "to a later segment"])
def test_a_bout_that_is_left_running_ends_where_it_had_come(open_page, leave):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES[2:]))))
    person.click(3)
    person.press("1", "Shift+ArrowRight")
    assert (page.inner_text("#running"), page.inner_text("#status")) == (
        "walk, since 0:03.0",
        "Not saved",
    )
    person.click(1) if leave == "back in time" else person.press("ArrowDown")
    assert person.saved_rows()[0] == ("walk", 3, 4)


def test_two_presses_at_one_time_make_an_instant(open_page):
    person = Person(open_page(actdet.report(unplayable(v=GUESSES))))
    person.press("Shift+ArrowRight", "1", "1")
    assert person.save().rows() == [("v", Segment("walk", 1, 1))]


def test_one_undo_takes_back_a_renaming_with_its_key(open_page):
    person = Person(page := open_page(actdet.report(unplayable(a=[], b=[]))))
    for name in "ab":
        person.open_video(name)
        person.add_label("eat")
        person.drag("eat", 5, 6)
    for key in ("Escape", "Enter"):
        person.press("?")
        page.get_by_label("Name of eat", exact=True).fill("eating")
        person.press(key, "Escape")
    assert [label for label, *_ in person.saved_rows()[::2]] == ["eating"] * 2
    person.press("u", "1", "Shift+ArrowRight", "1")
    assert {label for label, *_ in person.saved_rows()} == {"eat", "(coded)"}
    assert page.evaluate("[...ethogram.keys()]") == [["eat", "1"]]


def test_the_offered_stretch_outlasts_a_reload_and_comes_back_with_undo(open_page):
    person = Person(page := open_page(actdet.report(unplayable(100.0015, v=[]))))
    person.press("g")
    first = page.evaluate("spanOf(state.offered)")
    page.reload()
    person.check(), person.check()
    person.press("u", "u")
    person.check()
    assert person.save().videos["v"].coded == [pytest.approx(first)]
    for _ in range(page.evaluate("state.video.stretches.length") - 1):
        person.check()
    assert person.line.endswith("All footage has been checked.")
    assert person.save().videos["v"].coded == [(0, 100.0015)]


def test_a_renamed_label_takes_its_guesses_along(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES))))
    person.press("?")
    page.get_by_label("Name of walk").fill("go")
    person.press("Enter", "Escape")
    page.reload()
    page.click("#accept-all")
    person.press("1", "1")
    page.click("#save")
    assert "Labels: go (3), sit (1)." in person.dialog


def test_a_label_has_the_same_key_on_a_page_in_another_place(open_page):
    person = Person(open_page(actdet.report(unplayable(v=[]))))
    for label in ("walk", "sit"):
        person.add_label(label)
    person = Person(open_page(actdet.report(unplayable(w=GUESSES[:2]), "other.html")))
    person.press("1", "1")
    assert person.saved_rows()[0][0] == "walk"


def test_an_instant_is_made_moved_and_saved_without_a_length(open_page):
    person = labelling(open_page)
    person.add_label("peck")
    person.press("1", "1", "Shift+ArrowRight", "1", "1")
    assert person.saved_rows()[:2] == [("peck", 0, 0), ("peck", 1, 1)]
    person.drag("peck", 1, 4)
    assert person.saved_rows()[1] == ("peck", 4, 4)
    person.click(6)
    person.press("]")
    person.check()
    person.page.click("#save")
    assert "outside checked time" not in person.dialog
    person.choose("Go back")
    assert person.saved_rows() == [("peck", 0, 0), ("peck", 6, 6), ("(coded)", 0, 10)]
