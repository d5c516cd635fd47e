"""Label sheets as people save them, and what is said of those that are ambiguous."""

import datetime
import math
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest
from factories import labelled_features, write_features, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.errors import InputError

HEADER = "video,label,start_s,end_s\n"
CLEAN = [("v", Segment("café", 1.5, 75.25))]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".TXT"])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + "v,café,1.5,75.25",
        "\ufeff" + HEADER.replace("\n", "\r\n") + "v,café,1.5,75.25\r\n",
        "End_S, note ,LABEL,Start (s),video\n 75.25 ,x, cafe\u0301 ,1.5,v\n",
        "sep=;\nvideo;label;start_s;end_s\nv;café;1,5;75,25\n",
        "video\tlabel\tstart_s\tend_s\nv\tcafé\t0:01.5\t00:01:15.250\n",
        "Week 1, room 2\n\n" + HEADER + "\nv,café,1.5,1:15.25,,\n,,,\n" + HEADER,
        "File name,Behavior,Onset,Offset\nv,café,1.5 s,75.25 s\n",
        "videoName,category,behaviour,startTime,stop,duration\nv,meal,café,1.5,75.25,9\n",
        HEADER + "v,café\0,\uff11\uff0e\uff15,75.25\n",
        "clip,action,start,duration (s)\nv,café,1.5,73.75\n",
        "video,label,Start (ms),End (ms)\nv,café,1500,75250\n",
        "video,label,start,start_frame,end,end_frame\nv,café,1.5,37,75.25,1881\n",
        "video,label,start_timestamp,stop_timestamp,start_frame,stop_frame\nv,café,1.5,75.25,3,9\n",
        "video,label,start,end_frame,duration\nv,café,1.5,1881,73.75\n",
    ],
)
def test_text_sheets(text, suffix):
    Path(f"l{suffix}").write_text(text, encoding="utf-8", newline="")
    assert actdet.read(f"l{suffix}").rows() == CLEAN


@pytest.mark.parametrize(
    "times",
    [
        (1.5, 75.25),
        ("1,5", "1:15.25"),
        (datetime.time(0, 0, 1, 500_000), datetime.timedelta(seconds=75.25)),
    ],
)
def test_workbooks(times):
    rows = [["Week 1"], [], ["Video ", "Behavior", "Start", "End"], [], ["v", " café", *times, "?"]]
    write_workbook("l.xlsx", notes=[["Coded on Monday"]], labels=rows)
    assert actdet.read("l.xlsx").rows() == CLEAN


def test_a_typed_time_in_a_workbook_means_what_it_shows():
    book = write_workbook("l.xlsx", a=[HEADER[:-1].split(","), [7, "a", 0, datetime.time(1, 15)]])
    book["a"]["D2"].number_format = "h:mm"
    book.save("l.xlsx")
    assert actdet.read("l.xlsx").rows() == [("7", Segment("a", 0, 75))]


@pytest.mark.parametrize(
    ("first_format", "times"), [("h:mm", [75, 1530]), ("h:mm:ss", [4500, 91800])]
)
def test_a_typed_time_past_24_follows_its_column(first_format, times):
    ends = datetime.time(1, 15), datetime.timedelta(hours=25.5)
    book = write_workbook("l.xlsx", a=[HEADER[:-1].split(","), *(["v", "a", 0, e] for e in ends)])
    book["a"]["D2"].number_format, book["a"]["D3"].number_format = first_format, "[h]:mm:ss"
    book.save("l.xlsx")
    assert [segment.end for _, segment in actdet.read("l.xlsx").rows()] == times


def test_sheets_that_are_left_out_are_said_and_a_misspelt_header_is_a_fault(caplog):
    rows = [HEADER[:-1].split(","), ["v", "a", 0, 1]]
    book = write_workbook("l.xlsx", a=rows, old=rows, totals=[["video", "label", "count"]], no=[])
    book["old"].sheet_state = "hidden"
    book.save("l.xlsx")
    assert len(actdet.read("l.xlsx").rows()) == 1
    assert caplog.messages == [
        "l.xlsx: left out 1 hidden sheet: old.",
        "l.xlsx: left out 1 sheet without a header for labels: totals.",
    ]
    write_workbook("l.xlsx", a=rows, b=[["video", "lable", "strat", "end"]], c=[rows[0][1:]])
    with pytest.raises(
        InputError, match=r"sheet b: .*lable, strat.\n.*sheet c: has no column video"
    ):
        actdet.read("l.xlsx")


@pytest.mark.parametrize(
    ("delimiter", "other", "cell", "end"),
    [
        (",", "1", "1,200", None),
        ("\t", "1", "1,200 s", None),
        (";", "0.5", "1,200", None),
        (";", "0,5", "1.200", None),
        (",", "0,5", "1,200", 1.2),
        (";", "1", "1,200", 1.2),
        (",", "1", "1.200", 1.2),
    ],
)
def test_three_digits_after_a_mark_are_decimals_only_where_that_is_plain(
    delimiter, other, cell, end
):
    Path("l.csv").write_text(
        f'{HEADER}v,a,"A","B"\n'.replace(",", delimiter).replace("A", other).replace("B", cell)
    )
    if end:
        assert actdet.read("l.csv").rows()[0][1].end == end
    else:
        with pytest.raises(InputError, match=r"row 2: .*thousands or decimals. Write 1200"):
            actdet.read("l.csv")


def test_only_a_workbooks_text_can_have_thousands():
    write_workbook("l.xlsx", a=[HEADER[:-1].split(","), ["v", "a", "0,5", 1.125]])
    assert actdet.read("l.xlsx").rows() == [("v", Segment("a", 0.5, 1.125))]
    write_workbook("l.xlsx", a=[HEADER[:-1].split(","), ["v", "a", "0,5", "1.125"]])
    with pytest.raises(InputError, match="thousands or decimals"):
        actdet.read("l.xlsx")


def test_all_faults_are_listed_up_to_a_readable_number():
    Path("l.csv").write_text(HEADER + "v,a,x,1\nv,a,0,1\n" + "v,,0,1\n" * 24)
    with pytest.raises(InputError) as caught:
        actdet.read("l.csv")
    lines = str(caught.value).splitlines()
    assert lines[0].startswith("l.csv: row 2: start_s is 'x'")
    assert lines[1] == "l.csv: row 4: the label is missing."
    assert lines[20:] == ["And 5 more faults."]


def test_two_coders_in_one_sheet_are_not_pooled(caplog):
    rows = "v,a,1,2,Ann\nv,a,5,6,Ann\nv,a,1.1,2,Bo\nw,a,0,1,Bo\n"
    Path("l.csv").write_text(HEADER[:-1] + ",Observer\n" + rows)
    assert [(name, s.start) for name, s in actdet.read("l.csv").rows()] == [
        ("v", 1),
        ("v", 5),
        ("w", 0),
    ]
    assert "read coder Ann, not coder Bo" in caplog.text


def test_sheets_add_up_unless_they_compete():
    header = HEADER[:-1].split(",")
    write_workbook("l.xlsx", a=[header, ["v", "a", 0, 1]], b=[header, ["w", "a", 0, 1]])
    assert list(actdet.read("l.xlsx").videos) == ["v", "w"]
    write_workbook("l.xlsx", a=[header, ["v", "a", 0, 1]], b=[header, ["v", "a", 0, 2]])
    with pytest.raises(InputError, match="sheet a and sheet b both label v"):
        actdet.read("l.xlsx")
    write_workbook("l.xlsx", a=[header, ["v", "a", 0, 1]], b=[header, ["v", "b", 0, 2]])
    assert actdet.read("l.xlsx").labels == {"a", "b"}
    write_workbook("l.xlsx", a=[header, [], ["v", "a", 2, 1]])
    with pytest.raises(InputError, match="sheet a, row 3: the end"):
        actdet.read("l.xlsx")


def test_columns_of_frames_need_their_rate():
    Path("l.csv").write_text("video,event,start_frame,end_frame\nv,a,25,100\n")
    with pytest.raises(actdet.UsageError, match="--label-rate"):
        actdet.read("l.csv")
    assert actdet.read("l.csv", label_rate=25).rows() == [("v", Segment("a", 1, 4))]


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1 234,5"])
def test_thousands_marks_are_read_where_they_are_plain(cell):
    Path("l.csv").write_text(f'{HEADER}v,a,0,"{cell}"\n')
    assert actdet.read("l.csv").rows() == [("v", Segment("a", 0, 1234.5))]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.csv", "", "no column video, label"),
        ("l.csv", "video,label,start_s\nv,a,1\n", "no column end_s"),
        ("l.csv", "video,label,start_s,end_s,end_s\n", "end_s twice"),
        ("l.csv", "video,action,behavior,start,end\n", "row 1: .*action and behavior"),
        ("l.csv", HEADER + "v,a,1,2\n\nv,a,5,3\n", "row 4: the end, 3, lies before"),
        ("l.csv", HEADER + "v,a,soon,3\n", "row 2: start_s is 'soon'"),
        ("l.csv", HEADER + "v,a,1,nan\n", "row 2: end_s is 'nan'"),
        ("l.csv", HEADER + "v,a,0,00:01:15:12\n", "row 2: end_s is '00:01:15:12'"),
        ("l.csv", "video;label;start_ms;end_ms\nv;a;0;1,500\n", "row 2: .*thousands"),
        ("l.csv", HEADER + "v,,1,2\n", "row 2: the label is missing"),
        ("l.csv", HEADER + "v,a,1,5,2,5\n", "row 2: it has more cells"),
        ("l.csv", HEADER[:-1] + ',note\nv,a,1,2,"6 ft\nv,a,3,4,\n', "row 2: has a quote"),
        ("l.csv", HEADER + "v,café,1,2\n", "not UTF-8.*Save it"),
        ("l.csv", "id,length,actions\nA,9,c001 1 2\nTotal,9,\n", "row 3: it is a row of totals"),
        ("l.tsv", "v\ta\t0:00:01.000\t0:00:02.000\tnote\n", "no column video"),
        ("l.xlsx", HEADER, "not an .xlsx workbook"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_sheets_name_the_row_and_the_cause(name, text, cause):
    Path(name).write_text(text, encoding="latin-1")
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        actdet.read(name)


def test_a_workbook_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("actdet.formats.workbook.MAX_TEXT_BYTES", 1 << 20)
    with zipfile.ZipFile("l.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2 << 20))
    with pytest.raises(InputError, match="over the limit"):
        actdet.read("l.xlsx")


@pytest.mark.parametrize("per_second", [25, 1000])
@pytest.mark.parametrize("command", ["train videos --labels l.csv", "eval p.json l.csv"])
def test_times_in_frames_or_milliseconds_are_refused(cli, command, per_second):
    write_features("videos/v.npz", np.ones((50, 4)))
    found = actdet.VideoTimeline([Segment("a", 0, 9, 0.5)], duration=32)
    actdet.write(actdet.Timeline({"v": found}), "p.json")
    write_labels("l.csv", [("v", "a", 0, 9 * per_second)])
    status, _, messages = cli(*command.split())
    assert status == 1
    assert "l.csv: row 2" in messages
    assert "not frames or milliseconds" in messages


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a/v", "Walk", 0, 1), ("a/v", "walk", 2, 3)], "row 3: the labels 'Walk' and 'walk'"),
        ([("v.mp4", "walk", 0, 1)], r"v.mp4 \(l.csv: row 2\) could be any of"),
        ([("w", "walk", 0, 1)], r"They name w \(l.csv: row 2\)"),
    ],
)
def test_ambiguous_labels_name_their_row(rows, message):
    for folder in "ab":
        write_features(f"videos/{folder}/v.npz", np.ones((9, 4)))
    with pytest.raises(actdet.ActdetError, match=message):
        actdet.train("videos", write_labels("l.csv", rows))


@pytest.mark.parametrize(
    ("statement", "options", "steps"),
    [
        ([("long", "(coded)", 0, 64)], [], 100),
        ([("long", "(coded)", "", "")], [], 1200),
        ([], ["--all-coded"], 1200),
    ],
)
def test_labels_that_stop_early_must_say_why(cli, monkeypatch, statement, options, steps):
    rows = [*labelled_features("videos", videos=1), ("long", "wave", 5, 60)]
    write_features("videos/long.npz", np.ones((1200, 16)))
    status, _, messages = cli("train", "videos", "--labels", write_labels("l.csv", rows))
    assert status == 1
    assert "`long,(coded),0,60`" in messages
    assert "`long,(coded),0,768`" in messages

    def stop(trainer, footage):
        raise actdet.ActdetError(f"got {sum(s.steps for s in footage if s.video == 'long')} steps")

    monkeypatch.setattr("actdet.training.trainer.Trainer.train", stop)
    write_labels("l.csv", rows + statement)
    assert f"got {steps} steps" in cli("train", "videos", "--labels", "l.csv", *options)[2]


def test_a_span_coded_to_the_end_survives_conversion():
    write_labels("a.csv", [("v", "(coded)", 5, "")])
    actdet.convert("a.csv", "b.json")
    actdet.convert("b.json", "c.xlsx")
    assert actdet.read("c.xlsx").videos["v"].coded == [(5, math.inf)]


@pytest.mark.parametrize("ending", [".eaf", ".boris", ".labelstudio.json"])
@pytest.mark.parametrize("coded", [[(0, math.inf)], [(0, 3), (9, math.inf)]])
def test_a_span_coded_to_the_end_survives_the_annotation_tools(ending, coded):
    video = actdet.VideoTimeline([Segment("walk", 1, 2)], coded=coded)
    actdet.write(actdet.Timeline({"cam": video}), f"t{ending}", label_rate=25)
    assert actdet.read(f"t{ending}").videos == {"cam": video}


def test_scored_labels_keep_their_coded_spans():
    text = HEADER[:-1] + ",score\nv,a,1.0,2.0,3.0\nv,(coded),0.0,9.0,\nquiet,(coded),0.0,60.0,\n"
    Path("a.csv").write_text(text)
    actdet.convert("a.csv", "b.csv")
    assert Path("b.csv").read_text() == text


@pytest.mark.parametrize(
    "times", ["2400,5100", "2400.0,5100.0", "00:00:02:400,00:00:05:100", "2.4,5.1"]
)
def test_datavyus_times(times, caplog):
    Path("l.csv").write_text(f"file,column,ordinal,onset,offset,action\nv,child,1,{times},reach\n")
    assert actdet.read("l.csv").rows() == [("v", Segment("reach", 2.4, 5.1))]
    assert ("Datavyu's milliseconds" in caplog.text) == times.startswith("2400")


@pytest.mark.parametrize(("label", "start"), [("walk", b""), ("Küssen", b"\xef\xbb\xbf")])
def test_only_files_with_letters_outside_ascii_have_a_byte_order_mark(label, start, cli):
    timeline = Timeline({"v": VideoTimeline([Segment(label, 1, 2)], duration=3)})
    for name in ("l.csv", "l.tsv", "v.frames.csv"):
        actdet.write(timeline, name, label_rate=1)
    actdet.summarise(timeline, output="totals.csv")
    for name in ("l.csv", "l.tsv", "totals.csv"):
        assert Path(name).read_bytes().startswith(start + b"video")
    assert Path("v.frames.csv").read_bytes().startswith(start + b"frame")
    assert pandas.read_csv("l.csv").columns[0] == "video"
    for command in (("convert", "l.csv", "-"), ("summary", "l.csv", "-o", "-")):
        assert cli(*command)[1].startswith("video,")
    Path("twice.csv").write_bytes(2 * Path("l.csv").read_bytes())
    assert actdet.read("twice.csv").rows() == timeline.rows()
