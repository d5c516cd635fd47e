"""Folders of label files, and labels of one video that come in several parts."""

import json
import math
import shutil
from pathlib import Path

import pympi
import pytest

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.errors import InputError
from actdet.formats import workbook
from actdet.timeline import MadeBy

WALK = [Segment("walk", 1, 2), Segment("walk", 5, 6)]
MOVED = [Segment("walk", 1, 2), Segment("walk", 5, 6.4)]


def write(name, video, segments, **about):
    actdet.write(Timeline({video: VideoTimeline(segments, **about)}), f"l/{name}", label_rate=25)


def test_every_format_in_a_folder_is_read_and_the_rest_is_said(caplog):
    endings = [".csv", ".tsv", ".xlsx", ".txt", ".eaf", ".boris", ".json", ".labelstudio.json"]
    for number, ending in enumerate(endings):
        write(f"f{number}{ending}", f"v{number}", WALK)
    others = {"notes.txt": "Coded by Ann", "animals.csv": "name,age\nBo,3", "x.json": '{"data": 1}'}
    for name, text in others.items():
        Path("l", name).write_text(text)
    found = VideoTimeline([Segment("walk", 0, 9, 0.5)])
    actdet.write(Timeline({"v0": found, "w": found}, MadeBy(kind="ready")), "l/preds.json")
    caplog.clear()
    assert actdet.read("l").rows() == [(f"v{n}", s) for n in range(len(endings)) for s in WALK]
    assert caplog.messages == [
        "l: cannot read 3 files as labels, and left out whatever is there: animals.csv, notes.txt, "
        "x.json.",
        "l: skipped 1 file without labels: f3.classes.txt.",
        "l: skipped 1 file of predictions: preds.json.",
    ]


UNREAD = {
    "EthoVision": ("a.txt", '"Number of header lines:";"4"\n"Trial time";"groom"\n"s";""\n0.2;1\n'),
    "an EthoVision": (
        "a.xlsx",
        "Number of header lines:,3\nTrial time,Behavior,Event\n1,dig,go",
    ),
    "Solomon Coder": ("a.csv", "Time,Zone,Behaviour\n0,nest,\n0.2,nest,groom\n"),
    "BENTO": ("a.annot", "Bento annotation file\n"),
    "Datavyu": ("a.csv", 'kid.ordinal,kid.onset,kid.offset,kid.code01,\n0,2400,5100,"reach",\n'),
    "AVA": ("a.csv", "hall,0002,0.1,0.2,0.4,1.000,12,0\nhall,0003,0.1,0.2,0.4,0.9,12,1\n"),
    "Audacity": ("a.txt", "1.000000\t3.000000\tgroom\n"),
    "Sportscode": ("a.xml", "<file>\n<ALL_INSTANCES></ALL_INSTANCES></file>"),
    "unknown layout": ("a.csv", "animal,time,behavior\nBo,1.5,dig\n"),
    "Save it as .xlsx": ("a.xls", ""),
}


@pytest.mark.parametrize("tool", UNREAD)
def test_labels_that_cannot_be_read_are_named_and_fail_their_folder(tool):
    name, text = UNREAD[tool]
    write("good.csv", "v", WALK)
    rows = [line.split(",") for line in text.splitlines()]
    Path("l", name).write_bytes(workbook.render(rows) if "xlsx" in name else text.encode())
    for source in (f"l/{name}", "l"):
        with pytest.raises(InputError, match=f"{name}: cannot be read, .*{tool}"):
            actdet.read(source)


def test_notes_and_a_cameras_files_do_not_fail_their_folder():
    write("good.csv", "v", WALK)
    Path("l/notes.txt").write_text("Each action has a start, an end and a label.\n")
    Path("l/C0001M01.XML").write_bytes(b"<NonRealTimeMeta>\xe9")
    assert actdet.read("l").videos["v"].segments == WALK


def test_options_apply_to_the_files_that_need_them():
    write("a.csv", "a", WALK)
    write("b.eaf", "b", [*WALK, Segment("sit", 2, 3)])
    with pytest.raises(actdet.UsageError, match="counts seconds"):
        actdet.read("l", label_rate=25)
    Path("l/c.csv").write_text("video,label,start_frame,end_frame\nc,walk,25,50\n")
    rows = actdet.read("l", label_rate=25, tiers=["walk"]).rows()
    assert rows == [*((name, s) for name in "ab" for s in WALK), ("c", WALK[0])]


def test_the_faults_of_all_files_are_listed():
    write("good.csv", "v", WALK)
    write("other.csv", "v", MOVED)
    Path("l/a.csv").write_text("video,label,strat,end\n")
    Path("l/b.csv").write_text("video,label,start,end\nw,a,2,1\nw,a,x,1\n")
    Path("l/c.json").write_text("{")
    with pytest.raises(InputError) as caught:
        actdet.read("l")
    places = [Path(line.split(":")[0]).name for line in str(caught.value).splitlines()]
    assert places == ["a.csv", "b.csv", "b.csv", "c.json", "l"]


@pytest.mark.parametrize(
    ("name", "video"),
    [
        ("reviewed (1).csv", "cam"),
        ("reviewed.1.csv", "cam"),
        ("project.boris", "cam"),
        ("ann/cam.eaf", "cam.mp4"),
    ],
)
def test_two_files_for_one_video_never_double_it(name, video, caplog):
    write("reviewed.csv", "cam", WALK)
    write(name, video, WALK)
    assert actdet.read("l").rows() == [(video, segment) for segment in WALK]
    assert "read 1 repeated coding once" in caplog.text
    for segments in (MOVED, WALK[:1], [Segment("walk", 3, 4)]):
        write(name, video, segments)
        with pytest.raises(InputError, match="both label cam") as caught:
            actdet.read("l")
        assert name in str(caught.value)
        assert "reviewed.csv" in str(caught.value)


def test_a_numbered_copy_competes_even_where_it_was_relabelled():
    write("reviewed.csv", "cam", WALK)
    write("reviewed (1).csv", "cam", [Segment("run", 1, 2)])
    with pytest.raises(InputError, match="both label cam"):
        actdet.read("l")


def test_files_for_other_subjects_behaviours_and_times_add_up(caplog):
    parts = [
        [Segment("walk", 1, 9, subject="Ann"), Segment("sit", 9, 31, subject="Ann")],
        [Segment("walk", 1, 9, subject="Bo")],
        [Segment("wave", 1, 9, subject="Ann")],
        [Segment("walk", 30, 40, subject="Ann"), Segment("sit", 40, 50, subject="Ann")],
    ]
    for number, segments in enumerate(parts):
        write(f"part.{number}.csv", "cam", segments)
    write("spans.csv", "cam", [], coded=[(0, 60)])
    whole = VideoTimeline([segment for part in parts for segment in part], coded=[(0, 60)])
    assert actdet.read("l").videos == {"cam": whole}
    assert "joined parts for other subjects, behaviours or times in 1 video: cam" in caplog.text


def test_repeated_rows_count_once_except_in_a_benchmark(caplog):
    write("a.csv", "v", WALK + WALK)
    assert actdet.read("l/a.csv").videos["v"].segments == WALK
    assert "left out 2 exactly repeated segments: v" in caplog.text
    database = {"v": {"annotations": [{"label": "walk", "segment": [1, 2]}] * 2}}
    for extra, count in (({}, 1), ({"version": "VERSION 1.3"}, 2)):
        Path("a.json").write_text(json.dumps({"database": database, **extra}))
        assert len(actdet.read("a.json").rows()) == count


def write_eaf(path, address, label="walk"):
    document = pympi.Eaf()
    document.add_linked_file(address, mimetype="video/mp4")
    document.add_annotation("default", 1000, 2000, label)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    document.to_file(path)


def test_videos_of_one_name_stay_apart():
    for day in ("day1", "day2"):
        write_eaf(f"a/{day}.eaf", f"file:///D:/clips/{day}/cam.mp4")
        write_eaf(f"b/{day}/cam.eaf", "")
        write(f"{day}/labels.csv", "cam.mp4", WALK)
        Path(f"l/{day}/cam.mp4").touch()
    write_eaf("a/pond.eaf", "file:///D:/clips/pond1.mp4")
    write_eaf("a/pond-sit.eaf", "file:///D:/clips/pond1.mp4", "sit")
    assert list(actdet.read("a").videos) == ["day1/cam.mp4", "day2/cam.mp4", "pond1.mp4"]
    assert list(actdet.read("b").videos) == ["day1/cam", "day2/cam"]
    assert list(actdet.read("l").videos) == ["day1/cam.mp4", "day2/cam.mp4"]


def test_an_elan_file_is_not_used_for_another_video_of_its_name():
    found = {}
    for day in ("day1", "day2"):
        (path := Path(day, "cam.mp4").resolve()).parent.mkdir()
        path.write_text(day)
        video = VideoTimeline([Segment("walk", 1, 2, 1.0)], path=str(path))
        found[day] = Timeline({"cam": video})
    write_eaf("l.eaf", Path("day1/cam.mp4").resolve().as_uri())
    assert actdet.evaluate(found["day1"], "l.eaf").average_map == 1
    with pytest.raises(actdet.ActdetError):
        actdet.evaluate(found["day2"], "l.eaf")


def test_our_files_for_videos_of_one_id_stay_apart():
    for day, ending in (("day1", ".eaf"), ("day2", ".boris")):
        Path(day).mkdir()
        Path(day, "cam.mp4").touch()
        write(day + ending, "cam", WALK, path=str(Path(day, "cam.mp4").resolve()))
    assert list(actdet.read("l").videos) == ["day1/cam.mp4", "day2/cam.mp4"]


def test_two_real_exports_of_one_observation_are_read_once(data):
    Path("l").mkdir()
    for name in ("tabular_v9.csv", "tabular_legacy.csv"):
        shutil.copy(data / "labels/tools/boris" / name, "l")
    assert actdet.read("l").rows() == actdet.read("l/tabular_v9.csv").rows()


SWIM = [("swim", 2, 8), ("swim", 20, 26)]
CASES = {
    "two-coders.boris": {"pond1.mp4": [("swim", 2.1, 8.2), ("swim", 19.9, 26.1)]},
    "open-state.boris": {"pond1.mp4": SWIM[:1], "pond2.mp4": [("swim", 3, 9)]},
    "repeated-name.boris": {"pond1.mp4": SWIM[:1], "pond2.mp4": [("swim", 3, 9)]},
    "boris-8.7.csv": {"pond1.mp4": SWIM},
    "no-media": {"day1": [("wave", 1, 2.5)], "day2": [("point", 4, 6)]},
    "blank-tiers.eaf": {
        "day1.mp4": [("wave", 1, 2.5), ("wave", 4, 5), ("point", 6, 7), ("camera bumped", 8, 9)]
    },
    "elan-export.txt": {"elan-export": [("wave", 1, 2.5)]},
    "per-task-rate.json": {"pond1.mp4": [("swim", 2, 4)], "pond2.mp4": [("swim", 2, 4)]},
    "seconds-and-frames.csv": {"K1": [("lift", 1, 2.5)]},
    "minutes.xlsx": {"cam": [("walk", 75, 80), ("sit", 1430, 1450), ("fall", 1530, 1540)]},
}


def test_the_shared_cases(data):
    cases = data / "cases"
    for name, expected in CASES.items():
        videos = actdet.read(cases / name).videos
        found = {n: [(s.label, s.start, s.end) for s in v.segments] for n, v in videos.items()}
        assert found == expected, name
    for name, cause in {"header-typo.xlsx": "sheet day2.*strat", "thousands.csv": "row 3"}.items():
        with pytest.raises(InputError, match=cause):
            actdet.read(cases / name)
    for name in ("t.eaf", "t.boris", "t.labelstudio.json"):
        actdet.convert(cases / "open-coded.csv", name, label_rate=25 if "json" in name else None)
        assert actdet.read(name).videos["cam"].coded == [(0, math.inf)]
    actdet.convert(cases / "scored-labels.csv", "t.csv")
    coded = {name: video.coded for name, video in actdet.read("t.csv").videos.items()}
    assert coded == {"cam": [(0, 10)], "quiet": [(0, 60)]}


def test_files_for_two_contents_at_one_path_are_refused():
    (path := Path("cam.mp4").resolve()).write_text("the second recording")
    write("new.eaf", "cam", WALK, path=str(path))
    write("old.json", "cam", [Segment("sit", 1, 2)], path=str(path), fingerprint="the first")
    with pytest.raises(InputError, match="cam has another fingerprint"):
        actdet.read("l")
