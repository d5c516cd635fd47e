"""No key press or drag changes a label unseen."""

import csv
from pathlib import Path

import pytest
from browsing import CHECKED, GUESSES, Person, brightening, in_both_browsers, unplayable
from factories import grey, write_labels, write_video

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.support.files import fingerprint

SECOND = "Shift+ArrowRight"


@pytest.fixture
def on(open_page):
    return lambda *source, **options: Person(open_page(actdet.report(*source, **options)))


def bouts_of(person):
    return [row for row in person.saved_rows() if row[0] != "(coded)"]


@in_both_browsers
def test_redo_outlasts_a_reload_but_not_a_new_edit(on):
    person = on(unplayable(v=GUESSES))
    person.press("1", SECOND, "1")
    assert person.line == "Added walk, 0:00.0 – 0:01.0."
    person.press("u")
    person.page.reload()
    person.page.click("#redo")
    assert person.line == "Redid: Added walk, 0:00.0 – 0:01.0."
    assert bouts_of(person) == [("walk", 0, 1)]
    person.press("u", "2", "2", "Shift+U")
    assert person.line == "There is nothing to redo."


@pytest.mark.parametrize(
    ("open_page", "place"),
    [("chromium", "other.html"), ("firefox", "r.html")],
    indirect=["open_page"],
)
def test_keys_and_unused_labels_carry_over(on, place):
    person = on(brightening(), "r.html")
    for label in ("rear", "chew", "unused"):
        person.add_label(label)
    person.press("?")
    for label in ("rear", "chew"):
        person.page.get_by_label(f"Key of {label}").click()
        person.press(label[0])
    person.choose("Close")
    assert person.line == "Gave chew the key C."
    person.press("r", SECOND, "r")
    person.save()
    person.page.close()
    person = on("in", place, labels="saved.csv")
    person.click(2)
    person.press("r", "c", "3", SECOND, "r", "c", "3")
    assert person.saved_rows() == [
        *(("rear", 0, 1), ("chew", 2, 3), ("rear", 2, 3), ("unused", 2, 3), ("(coded)", 0, 0))
    ]


def test_the_stored_labels_and_edits_of_release_4_are_whole(on):
    person = on(unplayable(v=GUESSES), labels=write_labels("l.csv", [("v", "jump", 8, 9)]))
    true = {"id": 'true["jump",8,9,null,null]', "label": "jump", "start": 8, "end": 9}
    person.page.evaluate(
        """(segment) => {
          storage.set(`actdet label ${location.pathname} dig`, { key: "r", isAdded: true });
          storage.set(`actdet edit ${state.video.key} 1700000000000-a`, { segments: [segment] });
        }""",
        true | {"verdict": "accepted", "subject": ""},
    )
    person.page.reload()
    person.press("r", SECOND, "r")
    assert bouts_of(person) == [("dig", 0, 1), ("jump", 8, 9)]
    person.press("u", "u")
    assert (person.line, person.save()) == ("Undid: an earlier edit.", None)


def test_undo_does_not_leave_the_stretch(on):
    person = on(unplayable(100, v=GUESSES[:1]))
    person.drag("walk", 95, 99)
    person.press("g")
    offered = person.page.evaluate("spanOf(state.offered)")
    person.press("u")
    assert person.line.startswith("Undid: Added walk, 1:35")
    person.press("c")
    person.choose("Reject it")
    assert person.save().videos["v"].coded == [pytest.approx(offered)]


def test_running_out_of_stretches_does_not_offer_the_whole_video(on):
    person = on(unplayable(40, v=[]))
    person.press("g", "g")
    offered = person.page.evaluate("spanOf(state.offered)")
    person.check()
    assert "Only the stretches that you skipped are left" in person.line
    person.check()
    assert person.line == "This stretch is already marked as checked."
    assert person.save().videos["v"].coded == [pytest.approx(offered)]


@in_both_browsers
def test_a_played_stretch_is_checked_at_once_and_a_second_c_asks(on):
    person = on(write_video("v.mp4", [grey(9)] * 60, rate=1))
    person.wait_for_video()
    person.press("g", *">>>>>")
    offered = person.page.evaluate("spanOf(state.offered)")
    person.wait_for_video()
    person.press("Space")
    person.page.wait_for_function(f"$('video').paused && state.time >= {offered[1] - 0.01}")
    person.press("c", "c")
    assert "has not been shown" in person.dialog
    person.press("c", "Space")
    assert person.save().videos["v"].coded == [pytest.approx(offered)]


def test_a_tick_in_the_last_millisecond_does_not_let_a_stretch_play_on(on):
    person = on(write_video("v.mp4", [grey(9)] * 60, rate=1))
    person.page.evaluate("goTo('0@0')")
    end = person.page.evaluate("state.offered.end")
    person.wait_for_video()
    person.page.evaluate(
        """(end) => {
          const ticks = [end - 0.01, end + 0.0005];
          let time = 0;
          Object.defineProperty($("video"), "currentTime", { get: () => time, set() {} });
          (function tick() {
            if (!$("video").paused) time = ticks.shift() ?? time + 0.02;
            requestAnimationFrame(tick);
          })();
        }""",
        end,
    )
    person.press("Space")
    person.page.wait_for_function(f"$('video').paused && state.time >= {end - 0.01}")
    assert person.time < end + 0.1


@pytest.mark.parametrize(
    ("keys", "bouts", "line"),
    [
        (["]"], [("sit", 2, 3)], "Added sit, 0:02.0 – 0:03.0."),
        (["[", SECOND, "2"], [("sit", 3, 4)], "Added sit, 0:03.0 – 0:04.0."),
        (["Backspace"], [], "Dropped the running bout of sit, 0:02.0 – 0:03.0."),
        (["Backspace", "Shift+U"], [("sit", 2, 3)], "Redid: Added sit, 0:02.0 – 0:03.0."),
    ],
)
def test_keys_act_on_the_running_bout(on, keys, bouts, line):
    person = on(unplayable(v=GUESSES))
    person.press("1", SECOND, "1", SECOND, "2", SECOND, *keys)
    assert (person.line, bouts_of(person)) == (line, [("walk", 0, 1), *bouts])


@in_both_browsers
def test_a_stop_key_after_the_end_starts_no_bout(on):
    person = on(brightening(seconds=1))
    person.add_label("rest")
    person.press("1", "Space")
    person.page.wait_for_selector(".row")
    person.press("1")
    assert person.line == "No bout of rest starts, since the video has ended."
    assert person.page.inner_text("#running") == ""
    assert bouts_of(person) == [("rest", 0, 1)]


def test_a_running_bout_takes_its_labels_new_name(on):
    person = on(unplayable(v=GUESSES))
    person.press("1", SECOND)
    person.rename("walk", "go")
    person.press(SECOND, "1")
    assert bouts_of(person) == [("go", 0, 2)]


def test_undo_takes_back_the_renaming_of_an_unused_label(on):
    person = on(unplayable(v=GUESSES))
    person.add_label("dig")
    person.press("1", SECOND, "1")
    person.rename("dig", "burrow")
    person.page.reload()
    person.press("u")
    assert person.line == "Undid: Renamed dig to burrow."
    person.press("3", "3")
    assert bouts_of(person) == [("dig", 0, 0), ("walk", 0, 1)]


@in_both_browsers
@pytest.mark.parametrize("field", ["#subject", "#new-label"])
def test_a_field_is_plainly_active_and_never_while_the_video_plays(on, field):
    person = on(brightening())
    page = person.page
    person.wait_for_video()
    person.press("Space")
    person.wait_until(0.1)
    page.click(field)
    assert page.evaluate("$('video').paused")
    assert page.is_visible("#typing")
    box = page.locator(field).bounding_box()
    assert person.colours((box["x"] + 4, box["y"] + 4)) == [[254, 243, 199]]
    person.type("Ann")
    page.evaluate("$('video').play()")  # as a keyboard's media key does
    page.wait_for_function("document.activeElement === document.body")
    assert ("Ann" in person.line, page.is_visible("#typing")) == (True, False)


def test_a_drag_over_a_guess_draws_and_a_slip_only_selects(on):
    person = on(unplayable(v=[Segment("walk", 1, 9, 0.9)]))
    for time in (5, 9):
        x, y = person.point(time, "walk")
        person.page.mouse.move(x, y)
        person.page.mouse.down()
        person.page.mouse.move(x + 4, y + 1)
        person.page.mouse.up()
        assert (person.page.locator(".row.selected").count(), person.save()) == (1, None)
    person.drag("walk", 4, 6)
    assert (bouts_of(person), person.page.inner_text("#count")) == ([("walk", 4, 6)], "1 undecided")


@in_both_browsers
def test_each_video_gets_its_own_answer_which_undo_takes_back(on):
    brightening("in/a.mp4"), brightening("in/b.mp4", 9)
    person = on("in")
    for name in "ab":
        person.open_video(name)
        person.add_label("walk")
        person.drag("walk", 1, 2)
    person.save()
    person.drag("walk", 5, 6)
    person.page.close()
    Path("saved.csv").write_text(Path("saved.csv").read_text().replace("a,walk", "a,run"))
    person = on("in", labels="saved.csv")
    person.press("Space", "Enter")
    assert "other labels for 2 videos" in person.dialog
    person.choose("a: file")
    person.choose("Use the file")
    assert person.line == "Took the file's labels for b."
    person.press("u")
    person.choose("Use the browser's labels")
    person.page.reload()
    assert bouts_of(person) == [("run", 1, 2), ("walk", 1, 2), ("walk", 5, 6)]


def test_true_labels_cannot_be_edited_and_the_marks_follow_the_edits(on):
    guesses = [*GUESSES, Segment("walk", 1.2, 3, 0.5)]
    labels = write_labels("l.csv", [("a", "walk", 1, 3), ("a", "jump", 8, 9), ("a", "sit", 4, 4.8)])
    person = on(unplayable(a=guesses, b=[]), labels=labels)
    page = person.page

    def counts():
        listed = page.locator(".mark").all_text_contents()
        in_list = [listed.count(mark) for mark in ("right", "wrong", "missed")]
        page.click("#to-scores")
        page.wait_for_selector("#scores")
        assert "{} right, {} wrong and {} missed".format(*in_list) in page.inner_text("#scores")
        page.click("#to-index")
        page.wait_for_selector("#index")
        assert page.locator("#index-total td").all_text_contents()[2:5] == list(map(str, in_list))
        person.open_video("a")
        return in_list

    person.open_video("a")
    assert counts() == [1, 3, 2]
    person.click(8.5, "jump")
    person.press("a", "]", "Delete")
    assert "A true label cannot be edited" in person.line
    assert person.save() is None
    person.drag("jump", 8.1, 9)
    assert counts() == [2, 3, 1]
    person.drag("sit", 6, 5)
    assert counts() == [3, 2, 0]
    page.locator(".row", has_text="0.90").click()
    person.press("r")  # its double is now the right one
    assert counts() == [3, 1, 0]
    person.set_threshold(0.7)
    assert counts() == [2, 0, 1]


def test_other_columns_are_kept(on):
    brightening("in/a.mp4"), brightening("in/b.mp4", 9)
    Path("l.csv").write_text(
        "file,behaviour,onset,offset,duration,Animal,My notes\n"
        'a,walk,1,3,2,rat 1,"slow, =odd"\na,walk,4,5,1,rat 1,\nb,(coded),0,5,5,rat 2,\'=asleep\n'
    )
    person = on("in", labels="l.csv")
    person.open_video("a")
    person.drag("walk", 3, 2)
    person.drag("walk", 7, 8)
    person.save("first.csv")
    person.page.close()
    guesses = {x: VideoTimeline(GUESSES[1:2], path=f"in/{x}.mp4") for x in "ab"}
    on(Timeline(guesses)).save()  # the next round
    assert Path("saved.csv").read_text().startswith(Path("first.csv").read_text())
    with Path("first.csv").open() as sheet:
        assert [[*row[:2], *row[4:]] for row in csv.reader(sheet)] == [
            ["video", "label", "Animal", "My notes"],
            ["a", "walk", "rat 1", "slow, =odd"],
            *[["a", "walk", "rat 1", ""]] * 2,
            ["a", "(coded)", "rat 1", ""],
            ["b", "(coded)", "rat 2", "'=asleep"],
        ]


def test_unticking_a_video_keeps_its_checked_stretches(on):
    person = on(unplayable(a=[], b=[]))
    person.open_video("a")
    person.drag(CHECKED, 2, 4)
    person.page.click("#to-index")
    person.page.get_by_label("a is checked").click()
    person.choose("Mark it as checked")
    person.page.get_by_label("a is checked").click()
    assert person.line == "Marked the whole video as not checked, except 1 stretch, in a."
    assert person.saved_rows() == [("(coded)", 2, 4)]


@in_both_browsers
@pytest.mark.parametrize("padding", [0, 5_000_001])
def test_a_chosen_file_is_recognised_by_its_content(on, padding):
    paths = {x: write_video(f"{x}.mp4", [grey(level)] * 50) for x, level in (("a", 9), ("b", 99))}
    for path in paths.values():
        path.write_bytes(path.read_bytes() + (8 + padding).to_bytes(4) + b"free" + bytes(padding))
    videos = {x: VideoTimeline([], 2, None, fingerprint(path)) for x, path in paths.items()}
    files = {x: path.rename(f"{index}.mp4") for index, (x, path) in enumerate(paths.items())}
    person = on(Timeline(videos))
    page = person.page
    person.open_video("a")
    page.set_input_files("#choose", files["b"].resolve())
    page.wait_for_selector("#play-anyway")
    assert page.inner_text("#problem") == "1.mp4 is the video b, and not a."
    page.click("#play-anyway")
    assert "Choose another file" in page.inner_text("#chosen")
    page.set_input_files("#choose", files["a"].resolve())
    page.wait_for_selector("#chosen:has-text('Playing 0.mp4')")
    person.wait_for_video()
    assert page.is_visible("#video")


def test_hidden_guesses_are_counted_and_the_index_is_summed_and_sorted(on):
    person = on(unplayable(a=GUESSES[:1], b=GUESSES, c=GUESSES[1:2]))
    page = person.page
    person.set_threshold(0.5)
    assert page.locator("#index-total td").all_text_contents()[:4] == ["3 videos", "0:30", "3", "2"]
    for order in ("bac", "cab"):
        page.get_by_role("button", name="Undecided").click()
        assert page.locator("#index-rows a").all_text_contents() == list(order)
    person.open_video("b")
    page.fill("#filter", "sit")
    assert page.inner_text("#not-shown") == (
        "Hidden: 1 guess under the threshold, 2 guesses outside the filter."
    )


def test_namesakes_and_a_bout_past_the_end_get_a_note(on):
    Path("l.csv").write_text("video,label,start_s,end_s,subject\nv,a,1,2,Ann\nv,a,9,12,ann\n")
    person = on(brightening("v.mp4"), labels="l.csv")
    person.page.click("#save")
    for text in (person.line, person.dialog):
        assert "Ann and ann differ only in case" in text
        assert "reaches past the end of v, at 0:10.0" in text


def test_guesses_that_differ_only_in_score_are_both_there(on):
    guesses = [Segment("walk", 1, 3, score) for score in (0.7, 0.6)]
    person = on(unplayable(v=guesses), labels=write_labels("l.csv", [("v", "walk", 1, 3)]))
    assert person.page.locator(".mark").all_text_contents() == ["wrong", "right"]


def test_a_bout_does_not_end_before_its_start(on):
    person = on(unplayable(v=GUESSES))
    person.press(SECOND, "1", "Shift+ArrowLeft", "1")
    assert person.line == "A bout must start before it ends."
    person.press(SECOND, SECOND, "1")
    assert bouts_of(person) == [("walk", 1, 2)]
