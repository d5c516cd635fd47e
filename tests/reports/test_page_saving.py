"""What the report stores in the browser, and what it saves."""

import contextlib
import json
import math
import os
import random
import re
from pathlib import Path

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
from factories import write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.support.files import fingerprint
from actdet.timeline import UNKNOWN, merged, without

NOTHING_CHECKED = ("(coded)", 0, 0)


@in_both_browsers
def test_only_what_was_accepted_and_checked_is_saved(open_page):
    person = Person(
        page := open_page(actdet.report(unplayable(3600, v=GUESSES)))
    ).least_certain_first()
    person.press("ArrowDown", "r")
    assert person.save() is None
    person.press("a")
    page.click("#save")
    assert "1 guess is undecided, and will be left out" in person.dialog
    assert "1 segment lies outside checked time" in person.dialog
    preview = page.text_content("#dialog pre")
    person.choose("Go back")
    assert person.saved_rows() == [("walk", 7, 9), NOTHING_CHECKED]
    assert Path("saved.csv").read_text() == preview
    person.drag(CHECKED, 600, 1200)
    assert person.save().videos["v"].coded == [pytest.approx((600, 1200), abs=5)]


@pytest.mark.parametrize(
    ("choice", "rows"),
    [
        ("Accept them", [("walk", 1, 3), ("walk", 7, 9), ("(coded)", 0, 10)]),
        ("Reject them", [("(coded)", 0, 10)]),
        ("Go back", []),
    ],
)
def test_guesses_are_decided_before_their_time_is_checked(open_page, choice, rows):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES))))
    person.set_threshold(0.5)
    page.fill("#filter", "nothing fits")
    page.click("#check")
    assert "2 guesses are undecided" in person.dialog
    person.choose(choice)
    person.set_threshold(0)
    assert person.saved_rows() == rows


def test_the_file_and_the_threshold_are_the_same_after_a_reload(open_page):
    segments = [Segment("walk", i, i + 0.5, i / 10) for i in range(1, 10)]
    person = Person(page := open_page(actdet.report(unplayable(v=segments))))
    person.set_threshold(0.7)
    page.click("#accept-all")
    assert len(person.save("before.csv").rows()) == 3
    page.reload()
    assert page.input_value("#threshold") == "0.7"
    person.set_threshold(0)
    person.save("after.csv")
    assert Path("after.csv").read_text() == Path("before.csv").read_text()


def test_the_threshold_in_one_video_does_not_empty_another(open_page):
    person = Person(page := open_page(actdet.report(unplayable(a=GUESSES, b=GUESSES))))
    person.open_video("a")
    person.press("c")
    person.choose("Accept them")
    person.open_video("b")
    person.set_threshold(1)
    page.click("#save")
    assert "1 video has nothing to save, and will be left out" in person.dialog
    person.choose("Go back")
    kept = [Segment(s.label, s.start, s.end) for s in GUESSES]
    assert person.save().videos == {"a": VideoTimeline(kept, coded=[(0, 10)])}


def test_rows_that_the_filter_hides_are_announced(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES))))
    page.fill("#filter", "walk")
    page.click("#accept-all")  # only those on screen
    page.fill("#filter", "sit")
    page.click("#save")
    assert "2 segments that the filter hides will be saved too" in person.dialog
    person.choose("Go back")
    assert person.saved_rows() == [("walk", 1, 3), ("walk", 7, 9), NOTHING_CHECKED]


def test_a_video_can_be_marked_as_checked_and_empty(open_page):
    person = Person(page := open_page(actdet.report(unplayable(a=[], b=[], c=[]))))
    page.get_by_label("c is checked").click()
    person.choose("Mark it as checked")
    person.open_video("a")
    person.check()
    assert person.save().videos == dict.fromkeys("ac", VideoTimeline(coded=[(0, 10)]))


def test_a_video_of_unknown_length_is_checked_to_its_end(open_page):
    person = Person(open_page(actdet.report(unplayable(None, v=GUESSES))))
    person.press("c")
    person.choose("Reject them")
    assert person.save().videos["v"].coded == [(0, math.inf)]


@in_both_browsers
def test_edits_belong_to_the_content_of_a_video(open_page):
    """All reports have one path, because Firefox keeps a storage for each."""
    brightening("day1/cam.mp4"), brightening("day2/cam.mp4", 9)
    person = Person(open_page(actdet.report("day1/cam.mp4", "r.html")))
    person.add_label("walk")
    person.drag("walk", 1, 2)
    assert Person(open_page(actdet.report("day2/cam.mp4", "r.html"))).save() is None
    moved = Path("day1/cam.mp4").rename("renamed.mp4").resolve()
    found = Timeline({"other": VideoTimeline(GUESSES[1:], 10, str(moved))})
    person = Person(open_page(actdet.report(found, "r.html")))
    assert person.listed == ["walk", "sit", "walk"]
    assert person.saved_rows() == [("walk", 1, 2), NOTHING_CHECKED]


@in_both_browsers
def test_two_tabs_keep_each_others_work(open_page):
    path = actdet.report(unplayable(v=GUESSES))
    first, second = Person(open_page(path)), Person(open_page(path))
    for person, times in ((first, (0, 1)), (second, (2, 3)), (first, (7, 8)), (second, (9, 10))):
        person.page.bring_to_front()
        person.drag("sit", *times)
    first.page.bring_to_front()
    first.page.wait_for_function("document.querySelectorAll('.accepted').length === 4")
    first.press("u")  # its own last edit
    expected = [("sit", 0, 1), ("sit", 2, 3), ("sit", 9, 10), NOTHING_CHECKED]
    assert first.saved_rows() == expected
    second.page.close()
    first.page.reload()
    assert first.saved_rows() == expected


@pytest.mark.parametrize("leave", ["lane", "row", "save", "reload"])
def test_a_typed_label_is_kept(open_page, leave):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES))))
    person.press("n")
    person.type("wave")
    if leave == "lane":
        person.click(5, "sit")
    elif leave == "row":
        page.locator(".row", has_text="sit").click()
    elif leave == "reload":
        page.reload()
    if leave in ("lane", "row"):
        assert page.text_content(".selected .label") == page.input_value("#name") == "sit"
    assert person.saved_rows() == [("wave", 0, 2), NOTHING_CHECKED]


def test_a_segment_without_a_label_is_neither_saved_nor_background(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=[Segment(UNKNOWN, 9, 10, 1)]))))
    person.drag(UNNAMED, 4, 6)
    person.type("(Coded)")
    page.click("#check")
    person.choose("Accept it")
    assert person.saved_rows() == [("(coded)", 0, 4), ("(coded)", 6, 9)]


def test_movement_that_another_segment_names_stays_coded(open_page):
    guesses = [Segment(UNKNOWN, 2, 8, 1), Segment("walk", 1, 5, 1)]
    person = Person(page := open_page(actdet.report(unplayable(v=guesses))))
    page.click("#check")
    person.choose("Accept them")
    assert person.saved_rows() == [("walk", 1, 5), ("(coded)", 0, 5), ("(coded)", 8, 10)]


@in_both_browsers
def test_undo_outlasts_a_reload_and_a_change_of_video(open_page):
    person = Person(
        page := open_page(actdet.report(unplayable(a=GUESSES, b=GUESSES)))
    ).least_certain_first()
    for name in "ab":
        person.open_video(name)
        person.press("ArrowDown", "a")
    person.press("a")
    page.reload()
    person.press("u", "u", "u")
    assert (page.text_content("#to-video"), person.save()) == ("a", None)
    person.press("Shift+U")
    assert person.save().rows() == [("a", Segment("sit", 4, 6))]


def test_saved_is_shown_only_while_the_file_is_up_to_date(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES)))).least_certain_first()
    states = [page.text_content("#status")]
    steps = [lambda: person.press("ArrowDown", "a"), person.save, page.reload]
    for step in [*steps, lambda: person.press("ArrowDown", "r"), lambda: person.press("u")]:
        step()
        states.append(page.text_content("#status"))
    assert states == ["", "Not saved", "Saved", "Saved", "Not saved", "Saved"]


def test_a_report_of_labels_saves_them_whole(open_page):
    segments = [Segment("walk", 1.0005, 3, subject="Ann", modifier="fast"), Segment("sit", 4, 6)]
    videos = {
        "a": VideoTimeline(segments, coded=[(0, 8)], ambiguous=[(6, 7)], lost=[(7, 7.5)]),
        "b": VideoTimeline(segments[1:], coded=[(0, math.inf)]),
    }
    actdet.write(Timeline(videos), "labels.csv")
    assert Person(open_page(actdet.report("labels.csv"))).save().videos == videos


class Reports:
    """Writes reports of one video to one path, each a second after the last."""

    def __init__(self, open_page):
        self.open_page, self.count = open_page, 0
        self.video = brightening("v.mp4")

    def open(self, guesses=(), labels=None):
        found = Timeline({"v": VideoTimeline(list(guesses), 10, str(self.video))})
        path = actdet.report(found if guesses else self.video, "r.html", labels=labels)
        self.count += 1
        os.utime(path, (self.count, self.count))
        return Person(self.open_page(path))

    def labelled(self):
        """The person has saved one bout as first.csv, and then drawn another."""
        person = self.open()
        person.add_label("walk")
        person.drag("walk", 1, 2)
        person.check()
        person.save("first.csv")
        person.drag("walk", 3, 4)
        person.page.close()
        return self


FIRST, LATER, ALL_CHECKED = ("walk", 1, 2), ("walk", 3, 4), ("(coded)", 0, 10)


def test_a_saved_file_can_go_on_with_the_edits_that_followed_it(open_page):
    person = Reports(open_page).labelled().open(labels="first.csv")
    times = re.search(r"Only in the file\s+v\twalk 0:(\S+) – 0:(\S+)\tnothing", person.dialog)
    assert ("walk", *(round(float(time), 1) for time in times.groups())) == LATER
    person.choose("Use the browser's")
    person.page.reload()
    assert person.saved_rows() == [FIRST, LATER, ALL_CHECKED]


@in_both_browsers
def test_a_file_replaces_the_browsers_labels_until_that_is_undone(open_page):
    reports = Reports(open_page).labelled()

    @contextlib.contextmanager
    def opened(**source):
        """Closes the page afterwards, as it would follow the work on the next."""
        person = reports.open(**source)
        if "labels" in source:
            person.choose("Use the file")
            person.page.reload()
        yield person
        person.page.close()

    with opened(labels="first.csv") as person:
        assert person.listed == ["walk"]
        person.drag("walk", 5, 6)
        person.press("u")
        assert person.listed == ["walk"]
        assert not person.page.is_visible("#dialog")
        person.press("u")
        assert "other labels for 1 video" in person.dialog
    with opened() as person:
        assert person.saved_rows() == [FIRST, LATER, ALL_CHECKED]
    with opened(labels="first.csv") as person:
        person.drag("walk", 5, 6)
        person.page.reload()
        assert person.listed == ["walk"] * 2
    # The next round shows the guess that is new, and not the one that repeats a label.
    with opened(guesses=GUESSES[::2]) as person:
        assert person.page.locator(".row:not(.accepted)").count() == 1
        assert person.saved_rows() == [FIRST, ("walk", 5, 6), ALL_CHECKED]
        person.press("u", "u")
        assert person.saved_rows() == [FIRST, LATER, ALL_CHECKED]
        person.press("Shift+U", "Shift+U")
        assert person.saved_rows() == [FIRST, ("walk", 5, 6), ALL_CHECKED]


class Corrected:
    """Three videos were reviewed. A file then renames the label in two, and lacks the third."""

    def __init__(self, open_page):
        self.open_page = open_page
        paths = {name: brightening(f"in/{name}.mp4", 10 - i) for i, name in enumerate("abc")}
        self.guesses = Timeline(
            {
                name: VideoTimeline(GUESSES[:2], 10 - i, str(path), fingerprint(path))
                for i, (name, path) in enumerate(paths.items())
            }
        )
        person = Person(open_page(actdet.report(self.guesses))).least_certain_first()
        for name in paths:
            person.open_video(name)
            person.press("ArrowDown", "r", "a")
        person.page.close()
        write_labels("l.csv", [(name, "run", 1, 3) for name in "ab"])
        self.path = actdet.report("in", labels="l.csv")

    def open(self):
        return Person(self.open_page(self.path))

    def next_round(self):
        return Person(self.open_page(actdet.report(self.guesses)))


def labels_saved_by(person):
    return [(name, segment.label) for name, segment in person.save().rows()]


WALKS = [(name, "walk") for name in "abc"]
RUNS = [(name, "run") for name in "ab"]


@pytest.mark.parametrize(("answer", "rest"), [("Keep", WALKS[2:]), ("Remove", [])])
def test_one_edit_makes_a_whole_file_replace_the_browsers_labels(open_page, answer, rest):
    work = Corrected(open_page)
    person = work.open()
    assert re.search(
        r"b\twalk 0:01.000 – 0:03.000\D+run 0:01.000 – 0:03.000, checked", person.dialog
    )
    person.choose("Use the file")
    assert "labels for 1 video that the file lacks" in person.dialog
    person.choose(f"{answer} the labels")
    person.open_video("b")
    person.drag("run", 5, 6)
    person.page.close()
    person = work.next_round()
    assert labels_saved_by(person) == [*RUNS, ("b", "run"), *rest]
    person.open_video("a")
    assert person.page.locator(".row.rejected .label").all_text_contents() == ["sit"]


def test_undo_takes_back_the_use_of_a_file_and_asks_again(open_page):
    person = Corrected(open_page).open()
    person.choose("Use the file")
    person.choose("Remove the labels")
    assert labels_saved_by(person) == RUNS
    person.press("u")
    assert person.line == "Undid: Took the file's labels for c."
    person.choose("Keep the labels")
    assert labels_saved_by(person) == [*RUNS, *WALKS[2:]]


def test_the_question_stays_until_it_is_answered_in_any_tab(open_page):
    work = Corrected(open_page)
    first, second = work.open(), work.open()
    second.press("Escape", "Escape")
    second.choose("Use the file")
    second.choose("Keep the labels")
    first.page.bring_to_front()
    first.page.wait_for_selector("#dialog", state="hidden")
    assert labels_saved_by(first) == [*RUNS, *WALKS[2:]]


@in_both_browsers
def test_an_older_tab_cannot_put_its_edits_into_the_labels_of_a_file(open_page):
    reports = Reports(open_page)
    older = reports.open(GUESSES).least_certain_first()
    older.press("ArrowDown", "a", "a", "u")
    write_labels("l.csv", [("v", *FIRST)])
    newer = reports.open(labels="l.csv")
    newer.choose("Use the file")
    newer.save()
    older.page.bring_to_front()
    older.page.wait_for_selector(".row.accepted:has-text('walk')")
    older.press("Shift+U")
    assert older.saved_rows() == [FIRST, ALL_CHECKED]
    older.press("u")
    assert older.saved_rows() == [("sit", 4, 6), NOTHING_CHECKED]
    older.press("Shift+U")
    assert older.saved_rows() == [FIRST, ALL_CHECKED]


def test_edits_of_a_video_that_the_file_lacks_outlast_a_reload(open_page):
    brightening("in/a.mp4"), brightening("in/b.mp4", 9)
    write_labels("l.csv", [("a", *FIRST)])
    person = Person(open_page(actdet.report("in", labels="l.csv")))
    person.open_video("b")
    person.drag("walk", 3, 4)
    person.page.reload()
    assert labels_saved_by(person) == WALKS[:2]


def test_a_file_that_left_out_an_unknown_action_agrees_with_the_browser(open_page):
    reports = Reports(open_page)
    person = reports.open([Segment(UNKNOWN, 1, 2, 0.9)])
    person.press("ArrowDown", "a")
    person.check()
    rows = person.saved_rows()
    person.page.close()
    person = reports.open(labels="saved.csv")
    assert not person.page.is_visible("#dialog")
    assert person.saved_rows() == rows == [("(coded)", 0, 1), ("(coded)", 2, 10)]


def test_labels_that_were_only_looked_at_stay_out_of_other_reports(open_page):
    reports = Reports(open_page)
    write_labels("l.csv", [("v", *FIRST)])
    for saves, rows in ((False, []), (True, [FIRST, ALL_CHECKED])):
        person = reports.open(labels="l.csv")
        assert person.listed == ["walk"]
        if saves:
            person.save()
        person.page.close()
        assert reports.open(GUESSES[1:2]).saved_rows() == rows
    assert not reports.open(labels="l.csv").page.is_visible("#dialog")  # both are now the same


@in_both_browsers
def test_an_older_page_that_is_still_open_does_not_disturb_the_newer(open_page):
    reports = Reports(open_page)
    write_labels("l.csv", [("v", *FIRST)])
    reports.open(labels="l.csv").save()
    person = reports.open(labels="l.csv")
    for start in (3, 5):
        person.drag("walk", start, start + 1)
    person.page.reload()
    assert person.saved_rows() == [FIRST, LATER, ("walk", 5, 6), ALL_CHECKED]


@in_both_browsers
def test_the_edits_of_release_3_are_taken_over(open_page):
    path = actdet.report(guessed())
    key = "e47b15b1d899f42945dc59d6"  # which release 0.3.0 gave this timeline
    edits = [
        [0, {"label": "run", "start": 1, "end": 3.5, "score": 0.9, "verdict": "accepted"}],
        [1, {"label": "sit", "start": 4, "end": 6, "score": 0.4, "verdict": "rejected"}],
        [3, {"label": "wave", "start": 5, "end": 6, "verdict": "accepted"}],
    ]
    person = Person(page := open_page(path))
    stored = json.dumps({"included": True, "edits": edits})
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [f"actdet {key} v", stored])
    for _ in range(2):
        page.reload()
        assert page.text_content("#count") == "1 undecided"
        assert person.saved_rows() == [("run", 1, 3.5), ("wave", 5, 6), NOTHING_CHECKED]


@in_both_browsers
def test_a_full_storage_is_announced_and_loses_nothing(open_page):
    person = Person(page := open_page(actdet.report(unplayable(v=GUESSES)))).least_certain_first()
    page.evaluate("""for (let size = 1 << 22, key = 0; size; key++) {
        try { localStorage.setItem(key, "x".repeat(size)); } catch { size >>= 1; } }""")
    person.press("ArrowDown", "a", "a", "u")
    assert "storage is full" in page.inner_text("body")
    assert person.saved_rows() == [("sit", 4, 6), NOTHING_CHECKED]


def test_a_videos_edits_can_be_discarded(open_page):
    person = Person(
        page := open_page(actdet.report(unplayable(a=GUESSES, b=GUESSES)))
    ).least_certain_first()
    for name in "ab":
        person.open_video(name)
        person.press("ArrowDown", "a")
    person.press("?")
    person.choose("Discard this video")
    person.choose("Discard")
    page.reload()
    assert list(person.save().videos) == ["a"]


@in_both_browsers
def test_stored_edits_are_not_read_while_the_page_loads(open_page):
    """Chromium then gives an empty storage in a few of a hundred reloads."""
    page = open_page(actdet.report(unplayable(v=GUESSES)))
    page.add_init_script(
        "const read = Storage.prototype.getItem; window.states = [];"
        "Storage.prototype.getItem = function (key) {"
        "  states.push(document.readyState); return read.call(this, key); }"
    )
    page.reload()
    assert set(page.evaluate("states")) == {"complete"}


class Model:
    """What a person has done to two videos of 10 s, in each second of which is at most a segment.

    A segment is (label, start, end, verdict), and a guess has its score in place of a verdict.
    """

    LABELS = labels = ("walk", "sit")

    def __init__(self, person, rng, guesses):
        self.person, self.rng, self.threshold, self.video = person, rng, 0.1, "a"
        self.history, self.undone = [], []
        self.videos = {
            name: ({int(s.start): (s.label, s.start, s.end, s.score) for s in segments}, [])
            for name, segments in guesses.items()
        }

    def edit(self, changes, checked=None):
        segments, spans = self.videos[self.video]
        self.history.append(self.snapshot())
        self.undone.clear()
        self.videos[self.video] = (segments | changes, spans if checked is None else checked)

    def snapshot(self):
        return self.video, dict(self.videos), self.labels

    def shown(self):
        def is_shown(state):
            return state != "deleted" if isinstance(state, str) else state >= self.threshold

        return {second: s for second, s in self.videos[self.video][0].items() if is_shown(s[3])}

    def undecided(self, verdict, start=0, end=10):
        checked = self.videos[self.video][1]
        return {
            second: (*s[:3], verdict)
            for second, s in self.shown().items()
            if not isinstance(s[3], str) and start <= second < end and without([s[1:3]], checked)
        }

    def change_one(self):
        if not self.shown():
            return
        second, (label, start, end, state) = self.rng.choice(sorted(self.shown().items()))
        self.person.click(second + 0.5, label)
        key = self.rng.choice(["a", "r", "Delete", "e", "drag"])
        if key == "drag" and state != "rejected":
            self.person.drag(label, end, end := second + (0.9 if end < second + 0.85 else 0.8))
        else:
            self.person.press(key := key.replace("drag", "a"))
        if key == "e":
            self.person.type(label := self.labels[label == self.labels[0]])
            self.person.press("Enter")
        verdict = {"r": "rejected", "Delete": "deleted"}.get(key, "accepted")
        if (label, start, end, verdict) != self.videos[self.video][0][second]:
            self.edit({second: (label, start, end, verdict)})

    def draw(self):
        if free := sorted(set(range(10)) - self.videos[self.video][0].keys()):
            second, label = self.rng.choice(free), self.rng.choice(self.labels)
            self.person.drag(label, second + 0.2, second + 0.8)
            self.edit({second: (label, second + 0.2, second + 0.8, "accepted")})

    def key_a_bout(self):
        if free := sorted(set(range(10)) - self.videos[self.video][0].keys()):
            second, label = self.rng.choice(free), self.rng.choice(self.labels)
            key = self.person.page.evaluate("(label) => ethogram.keys().get(label)", label)
            self.person.click(second + 0.2)
            self.person.press(key, self.rng.choice("#~;"))
            self.person.click(second + 0.8)
            self.person.press(stop := self.rng.choice([key, "]", "Backspace"]))
            self.edit({second: (label, second + 0.2, second + 0.8, "accepted")})
            if stop == "Backspace":
                self.travel(self.history, self.undone)

    def rename(self):
        old = self.rng.choice(self.labels)
        self.person.rename(old, new := f"{old}s")
        self.history.append(("", *self.snapshot()[1:]))
        self.undone.clear()
        self.labels = tuple(new if x == old else x for x in self.labels)
        for name, (segments, checked) in self.videos.items():
            renamed = {k: (new if s[0] == old else s[0], *s[1:]) for k, s in segments.items()}
            self.videos[name] = renamed, checked

    def accept_all(self):
        if changes := self.undecided("accepted"):
            self.person.page.click("#accept-all")
            self.edit(changes)

    def check(self):
        checked = self.videos[self.video][1]
        edges = {edge for span in checked for edge in span}
        # A drag that ends on an edge could leave a gap of a pixel.
        if len(free := sorted(set(range(1, 10)) - edges)) < 2:
            return
        start, end = sorted(self.rng.sample(free, 2))
        self.person.drag(CHECKED, start, end)
        if any(first < start < last for first, last in checked):
            self.edit({}, without(checked, [(start, end)]))
            return
        verdict = self.rng.choice(["accepted", "rejected"])
        if changes := self.undecided(verdict, start, end):
            self.person.choose(verdict[:6])
        self.edit(changes, merged([*checked, (start, end)]))

    def travel(self, source, target):
        if source:
            video, *state = source.pop()
            target.append((video, *self.snapshot()[1:]))
            self.video, (self.videos, self.labels) = video or self.video, state

    def undo(self):
        self.person.press("u")
        self.travel(self.history, self.undone)

    def redo(self):
        self.person.press("Shift+U")
        self.travel(self.undone, self.history)

    def move_threshold(self):
        self.threshold = self.rng.choice([0, 0.25, 0.5, 0.75, 1])
        self.person.set_threshold(self.threshold)

    def change_video(self):
        self.video = "b" if self.video == "a" else "a"
        self.person.open_video(self.video)

    def reload(self):
        self.person.page.reload()

    def rows(self):
        rows = []
        for segments, checked in self.videos.values():
            kept = [segments[second] for second in sorted(segments)]
            kept = [(s[0], round(s[1], 1), round(s[2], 1)) for s in kept if s[3] == "accepted"]
            if kept or checked:
                rows += kept + ([("(coded)", *span) for span in checked] or [NOTHING_CHECKED])
        return rows


@pytest.mark.parametrize("seed", range(2))
@in_both_browsers
def test_after_random_work_the_file_is_what_the_person_did(open_page, seed):
    rng = random.Random(seed)
    guesses = {
        name: [
            Segment(Model.LABELS[index % 2], second + 0.2, second + 0.8, rng.random())
            for index, second in enumerate(rng.sample(range(10), 6))
        ]
        for name in "ab"
    }
    person = Person(open_page(actdet.report(unplayable(**guesses))))
    person.open_video("a")
    model = Model(person, rng, guesses)
    steps = [model.change_one] * 4 + [model.draw, model.accept_all, model.check, model.check]
    steps += [model.undo, model.undo, model.move_threshold, model.change_video, model.reload]
    steps += [model.key_a_bout, model.key_a_bout, model.rename, model.undo, model.redo]
    for _ in range(3):
        for step in rng.sample(steps, len(steps)):
            step()
        assert person.saved_rows() == model.rows()
    assert re.search("walk|sit", Path("saved.csv").read_text())


SAVED = "data.videos.map((video) => [...saving.describedRows(video).values()])"
VERBS = "Added|Accepted|Rejected|Deleted|Changed|Moved|Marked|Renamed|Undid|Redid"


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_pressed_each_change_of_the_file_has_its_line(open_page, seed):
    rng, changes = random.Random(seed), 0
    guesses = [Segment(("walk", "sit")[i % 2], 6 * i, 6 * i + 9, rng.random()) for i in range(9)]
    person = Person(page := open_page(actdet.report(unplayable(60, a=guesses, b=guesses[:3]))))
    person.open_video("a")
    keys = [*"112212arenscguu[]x", "Shift+U", "Backspace", "Escape", "Enter", "Space"]
    keys += ["ArrowDown", "ArrowUp", *["Shift+ArrowRight"] * 6]
    for _ in range(200):
        before = page.evaluate(f"$('notice').textContent = '', {SAVED}")
        if page.is_visible("#dialog"):
            rng.choice(page.locator("#dialog .choices button").all()).click()
        elif (chance := rng.random()) < 0.02:
            page.evaluate("document.activeElement.blur()")
            person.rename(
                rng.choice(page.evaluate("[...ethogram.keys().keys()]")), f"l{chance:.4f}"
            )
        elif chance < 0.12:
            box = page.locator("#lanes").bounding_box()
            y = box["y"] + rng.uniform(0, 140)
            page.mouse.move(x := rng.uniform(200, 900), y)
            page.mouse.down()
            page.mouse.move(x + rng.choice([3, 40, -90]), y)
            page.mouse.up()
        else:
            person.press(rng.choice(keys))
        if page.evaluate(SAVED) != before:
            changes += 1
            assert re.search(VERBS, person.line)
    assert changes > 10
