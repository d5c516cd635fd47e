"""The files of annotation tools, players and editors."""

import csv
import json
import math
import shutil
from collections import Counter
from pathlib import Path

import av
import numpy as np
import pympi
import pysubs2
import pytest
import webvtt
from factories import noise_video
from python_calamine import CalamineWorkbook

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.errors import InputError
from actdet.formats.players.subtitles import JOINER

HOSTILE = ["=1+1", "<b>", 'a, "b"', "歩く & 走る", r"{\an8}a\Nb --> c;#", "$x$\\"]
SEGMENTS = [Segment(label, index, index + 1.5, 0.5) for index, label in enumerate(HOSTILE)]
ONE_VIDEO = Timeline({"v": VideoTimeline(SEGMENTS, duration=10)})


def test_every_expected_row_is_read_as_given(data):
    folder = data / "labels/tools"
    with (folder / "expected.csv").open() as sheet:
        rows = list(csv.DictReader(sheet))
    for file in {row["file"] for row in rows}:
        options = {"label_rate": 25} if "export_timeline" in file else {}
        options |= {"tiers": ["W-RGph", "K-RGph"]} if "gestures" in file else {}
        found = actdet.read(folder / file, point_width=0, **options).rows()
        assert Counter((name, s.label, s.start, s.end) for name, s in found) == Counter(
            (r["video"] or Path(file).stem, r["label"], float(r["start_s"]), float(r["end_s"]))
            for r in rows
            if r["file"] == file
        ), file


def test_real_files_keep_points_subjects_references_and_empty_tasks(data):
    folder = data / "labels/tools"
    project = actdet.read(folder / "boris/project.boris")
    assert {
        Segment("q", 8.475, 8.475, modifier="m1"),
        Segment("r", 30.425, 40.825),
        Segment("s", 106.255, 112.105, subject="subject2"),
    } <= {segment for _, segment in project.rows()}
    gestures = actdet.read(folder / "elan/gestures.eaf").rows()
    assert "n" in {segment.label for _, segment in gestures}  # a part of speech
    tasks = actdet.read(folder / "label_studio/export_timeline.json", label_rate=25)
    assert [len(video.segments) for video in tasks.videos.values()] == [3, 2, 0]
    with pytest.raises(actdet.UsageError, match=r"--label-rate.*frameRate"):
        actdet.read(folder / "label_studio/export_timeline.json")
    with pytest.raises(InputError, match="spans several files"):
        actdet.read(shutil.copy(folder / "boris/aggregated_legacy.tsv", "alone.tsv"))


def test_elan_offsets_blank_values_and_unaligned_slots():
    document = pympi.Eaf()
    document.add_linked_file("file:///d/my%20clip.mp4", mimetype="video/mp4", time_origin=500)
    document.add_tier("groom", part="Ann")
    for start, end in ((0, 1000), (1000, 3000)):
        document.add_annotation("groom", start, end)
    first, second = document.tiers["groom"][0].items()
    document.tiers["groom"][0][second[0]] = (first[1][1], *second[1][1:])
    document.timeslots[first[1][1]] = None
    document.to_file("a.eaf")
    assert actdet.read("a.eaf").rows() == [
        ("my clip.mp4", Segment("groom", start, start + 1.5, subject="Ann")) for start in (0.5, 2)
    ]


def test_elan_decides_for_each_tier_what_blank_annotations_mean(caplog):
    document = pympi.Eaf()
    document.add_linked_file("", relpath="", mimetype="video/mp4")
    for tier, values in {"wave": ["", ""], "notes": ["bump", ""], "turns": [""]}.items():
        document.add_tier(tier)
        for index, value in enumerate(values):
            document.add_annotation(tier, 2000 * index, 2000 * index + 1000, value)
    document.add_linguistic_type("about", "Symbolic_Association", timealignable=False)
    document.add_tier("kind", "about", "turns")
    document.add_ref_annotation("kind", "turns", 500, "ask")
    document.to_file("day1.eaf")
    found = [(name, s.label, s.start) for name, s in actdet.read("day1.eaf").rows()]
    assert found == [
        ("day1", "wave", 0),
        ("day1", "wave", 2),
        ("day1", "bump", 0),
        ("day1", "ask", 0),
    ]
    assert "took the tier's name for 2 blank annotations: wave" in caplog.text
    assert "left out 2 blank annotations: tier notes, tier turns" in caplog.text


def test_two_annotators_in_one_elan_file_are_not_pooled():
    document = pympi.Eaf()
    for who, start in (("Ann", 1000), ("Bo", 1100)):
        document.add_tier(who, ann=who)
        document.add_annotation(who, start, 2000, "wave")
    document.to_file("v.eaf")
    assert actdet.read("v.eaf").rows() == [("v", Segment("wave", 1.1, 2))]
    assert actdet.read("v.eaf", tiers=["Ann"]).rows() == [("v", Segment("wave", 1, 2))]


@pytest.mark.parametrize(
    ("text", "name", "subject"),
    [
        ("hands||00:00:01.000|1.0|00:00:02.500|2.5|00:00:01.500|1.5|wave", "v", None),
        ("hands|Ann|1.0|2.5|1.5|wave", "v", "Ann"),
        ("hands|7|1000|2500|1500|wave", "v", "7"),
        ("hands|00:00:01.000|00:00:02.500|wave", "v", None),
        ("wave||1.0|2.5|1.5|", "v", None),
        ("hands||1.0|1000|2.5|2500|1.5|1500|wave|b.eaf|D:/b.eaf", "b", None),
        ('"#file:///D:/c.mp4 -- offset: 0, duration: 9"\n\nhands||1.0|2.5|wave', "c.mp4", None),
        ("Begin Time - msec|End Time - msec|Duration - msec|a|b\n1000|2500|1500||wave", "v", None),
    ],
)
def test_elans_tab_delimited_export(text, name, subject):
    Path("v.txt").write_text(text.replace("|", "\t") + "\n")
    assert actdet.read("v.txt").rows() == [(name, Segment("wave", 1, 2.5, subject=subject))]


def test_thumos_results_with_tabs_are_not_taken_for_elans():
    Path("r.txt").write_text("v\t2\t9\t7\t0.5\n")
    assert actdet.read("r.txt").rows() == [("v", Segment("BaseballPitch", 2, 9, 0.5))]


def task(video, first, last, *others, **data):
    region = {"value": {"ranges": [{"start": first, "end": last}], "timelinelabels": ["swim"]}}
    return {"data": {"video": video, **data}, "annotations": [{"result": [region, *others]}]}


def test_label_studio_tasks_have_their_own_rates(caplog):
    box = {"type": "videorectangle", "value": {"sequence": [], "labels": ["fish"]}}
    untouched = {"data": {"video": "c.mp4"}, "annotations": []}
    tasks = [task("a.mp4", 21, 40, box, fps=10), task("b.mp4", 61, 120, frameRate="30"), untouched]
    Path("t.json").write_text(json.dumps(tasks))
    for rate in (None, 25):
        found = actdet.read("t.json", label_rate=rate).rows()
        assert found == [(name, Segment("swim", 2, 4)) for name in ("a.mp4", "b.mp4")]
    assert "left out 1 region without a label and a span of time: videorectangle" in caplog.text
    assert "left out 1 task that nobody has submitted: c.mp4" in caplog.text
    Path("t.json").write_text(json.dumps(tasks[:1]))
    assert actdet.read("t.json", label_rate=20).rows() == [("a.mp4", Segment("swim", 1, 2))]


def test_two_label_studio_tasks_of_one_video_are_not_pooled():
    Path("t.json").write_text(json.dumps([task("a.mp4", 21, 40), task("a.mp4", 11, 40)]))
    assert actdet.read("t.json", label_rate=10).rows() == [("a.mp4", Segment("swim", 1, 4))]


def test_via_says_what_it_leaves_out(data, caplog):
    actdet.read(data / "labels/tools/via/demo_project.json")
    assert "marks without a span of time, such as shapes: Alioli.mp4" in caplog.text


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("out/t.eaf", 'RELATIVE_MEDIA_URL="../videos/my v.mp4"'),
        ("t.eaf", 'RELATIVE_MEDIA_URL="./videos/my v.mp4"'),
        ("out/t.boris", '"../videos/my v.mp4"'),
        ("out/t.labelstudio.json", '"/data/local-files/?d=videos/my%20v.mp4"'),
        ("videos/t.labelstudio.json", '"/data/local-files/?d=videos/my%20v.mp4"'),
        ("out/t.json", '"../videos/my v.mp4"'),
    ],
)
def test_projects_name_their_videos_from_where_they_lie(name, link, tmp_path):
    Path("videos").mkdir()
    video = VideoTimeline([Segment("a", 1, 2)], path=str(noise_video("videos/my v.mp4").resolve()))
    actdet.write(Timeline({"v": video}), name)
    text = Path(name).read_text()
    assert link in text
    assert tmp_path.name not in text
    if "labelstudio" not in name:
        assert actdet.read(name).videos["v"].path == video.path


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.eaf", "<a>" * 100_000, "nested past the limit"),
        ("a.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        ("a.eaf", "<a>", "not valid XML"),
        ("a.eaf", "<a/>", "not an ELAN file"),
        ("a.boris", "{}", "not a BORIS project"),
        ("a.boris.gz", "{}", "cannot be unpacked"),
        ("a.json", '[{"id": 1}]', "^a.json: has neither `results`(?!.*Label Studio)"),
        ("a.txt", "Coded on Monday\nby Ann", "^a.txt: is none of the text files(?!.*THUMOS)"),
        ("a.txt", "v 1 2\nv 3 x\nv 5 4\n", "line 2: 'x'.*\n.*line 3: the end"),
        ("a.txt", "v 1 2 8 0.5\n", "line 1: .*must name its class, 8"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_the_cause(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=cause):
        actdet.read(name)


def test_label_studio_gets_its_rate_from_the_video_or_the_user():
    video = VideoTimeline([Segment("a", 1, 2)], path=str(noise_video("v.mp4", rate=30).resolve()))
    actdet.write(Timeline({"v": video}), "a.labelstudio.json")
    [task] = json.loads(Path("a.labelstudio.json").read_text())
    assert task["annotations"][0]["result"][0]["value"]["ranges"] == [{"start": 31, "end": 60}]
    actdet.write(ONE_VIDEO, "p.json")
    Path("v.mp4").unlink()
    with pytest.raises(actdet.UsageError, match="--label-rate"):
        actdet.convert("p.json", "b.labelstudio.json")
    actdet.convert("p.json", "b.labelstudio.json", label_rate=10)
    assert actdet.read("b.labelstudio.json").rows() == ONE_VIDEO.rows()


@pytest.mark.parametrize("rate", [-5, 0, math.nan])
def test_label_studio_is_not_written_at_an_impossible_rate(rate):
    with pytest.raises(actdet.UsageError, match="give a number above 0"):
        actdet.write(ONE_VIDEO, "a.labelstudio.json", label_rate=rate)


def test_a_label_studio_task_may_name_its_video_by_a_number():
    tasks = [task("v.mp4", 1, 2, fps=2) | {"meta": {"actdet_video": 3}}]
    Path("a.json").write_text(json.dumps(tasks))
    assert list(actdet.read("a.json").videos) == ["3"]


def test_a_label_studio_upload_finds_its_video():
    found = Timeline({"clip": VideoTimeline([Segment("a", 1, 2, 1.0)])})
    truth = Timeline({"3f2a9c1e-clip.mp4": VideoTimeline([Segment("a", 1, 2)])})
    assert actdet.evaluate(found, truth).average_map == 1


def test_thumos_results_have_the_official_numbers():
    actdet.write(Timeline({"v": VideoTimeline([Segment("Diving", 1, 2.5, 0.25)])}), "r.txt")
    assert [(p.name, p.read_text()) for p in Path().iterdir()] == [("r.txt", "v 1 2.5 26 0.25\n")]


def test_labels_become_a_folder_of_thumos_files():
    labels = [*HOSTILE, "../up", "Ambiguous", "eye_test", "readme"]
    video = VideoTimeline([Segment(label, 1, 2) for label in labels], ambiguous=[(3, 4)])
    actdet.write(Timeline({"my v": video}), "l.csv")
    actdet.convert("l.csv", "out")
    assert {path.name for path in Path().iterdir()} == {"l.csv", "out"}
    read = actdet.read("out").videos["my v"]
    assert (set(read.segments), read.ambiguous) == (set(video.segments), [(3, 4)])
    with pytest.raises(actdet.UsageError, match="exists already"):
        actdet.convert("l.csv", "out")


def test_a_workbook_holds_text_and_no_formula():
    actdet.write(ONE_VIDEO, "a.xlsx")
    rows = (
        CalamineWorkbook.from_path("a.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [row[:-1] for row in rows[1:]] == [
        ["v", s.label, s.start, s.end, s.score] for s in SEGMENTS
    ]


def test_elan_opens_in_pympi_with_no_overlap_in_a_tier():
    actdet.write(Timeline({"v": VideoTimeline([Segment("a", 0, 2), Segment("a", 1, 3)])}), "a.eaf")
    document = pympi.Eaf("a.eaf")
    tiers = [document.get_annotation_data_for_tier(tier) for tier in document.get_tier_names()]
    assert tiers == [[(0, 2000, "a")], [(1000, 3000, "a")]]


@pytest.mark.parametrize("name", ["a.vtt", "a.srt"])
def test_ffmpeg_shows_subtitles_as_text(name):
    actdet.write(ONE_VIDEO, name)
    with av.open(name) as container:
        stream = container.streams.subtitles[0]
        cues = [(p.pts * p.time_base, cue) for p in container.demux() for cue in stream.decode(p)]
    assert [start for start, _ in cues] == [s.start for s in SEGMENTS]
    shown = [cue.ass.decode().split(",", 8)[8].replace(JOINER, "") for _, cue in cues]
    assert shown[:4] == HOSTILE[:4]
    assert all(part in shown[4] for part in ("an8", "Nb --> c"))
    assert [line.end for line in pysubs2.load(name)] == [1000 * s.end for s in SEGMENTS]


def test_webvtt_opens_in_another_reader():
    actdet.write(ONE_VIDEO, "a.vtt")
    assert [cue.raw_text for cue in webvtt.read("a.vtt")][1] == "&lt;b&gt;"


def test_chapters_are_flat_and_open_in_ffmpeg():
    actdet.write(ONE_VIDEO, "a.ffmetadata")
    with av.open("a.ffmetadata") as container:
        chapters = container.chapters()
    assert [(c["start"], c["end"]) for c in chapters[:3]] == [(0, 1000), (1000, 1500), (1500, 2000)]
    titles = [chapter["metadata"]["title"].rstrip(JOINER) for chapter in chapters]
    assert (titles[::2], titles[1]) == (HOSTILE, "=1+1 + <b>")


def test_otio_clips_lie_at_their_own_times():
    otio = pytest.importorskip("opentimelineio")
    actdet.write(ONE_VIDEO, "a.otio")
    timeline = otio.adapters.read_from_file("a.otio")
    for clip, segment in zip(timeline.find_clips(), SEGMENTS, strict=True):
        assert (clip.name, clip.range_in_parent()) == (segment.label, clip.source_range)
        assert clip.source_range.end_time_exclusive().to_seconds() == segment.end


def test_several_videos_get_a_file_each_and_replace_no_input():
    videos = {name: VideoTimeline([Segment("a", 0, 1)]) for name in ("day/v", "../w")}
    written = actdet.write(Timeline(videos), "out.eaf")
    assert [path.as_posix() for path in written] == ["out/day/v.eaf", "out/%2E%2E/w.eaf"]
    assert actdet.read("out").videos == videos
    with pytest.raises(actdet.UsageError, match="is an input"):
        actdet.convert("out", "out.eaf")


def test_figures_hold_the_labels_as_text():
    attention = np.random.default_rng(0).random((5, 16))
    video = VideoTimeline(SEGMENTS, 10, lost=[(8, 9)], truth=SEGMENTS[:2], attention=attention)
    actdet.write(Timeline({"v": video}), "a.svg")
    actdet.write(Timeline({"v": video}), "a.png")
    from defusedxml.ElementTree import parse

    texts = {element.text for element in parse("a.svg").iter("{http://www.w3.org/2000/svg}text")}
    assert {*HOSTILE, "true", "not readable", "block 5"} <= texts
    with av.open("a.png") as picture:
        assert math.prod(next(picture.decode(video=0)).to_ndarray().shape[:2]) > 500_000
