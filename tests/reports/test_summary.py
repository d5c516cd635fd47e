"""The tables of `actdet summary`. Every expected figure is worked out by hand."""

import json
import math
import random
from collections import Counter
from dataclasses import astuple
from pathlib import Path

import av
import openpyxl
import pytest
from factories import grey, noise_video, write_labels, write_video

import actdet
from actdet import Segment, Summary, Timeline, Transition, VideoTimeline
from actdet.reports.bouts import clean_bouts
from actdet.timeline import MadeBy, Region

MAY_1_AT_8 = 1_714_550_400  # 2024-05-01 08:00 UTC


def one_video(*segments, **fields):
    rows = [s if isinstance(s, Segment) else Segment(*s) for s in segments]
    return Timeline({"v": VideoTimeline(rows, **fields)})


def columns(rows, names):
    return [tuple(getattr(row, name) for name in names.split()) for row in rows]


def four_seconds(path, **tags):
    def tag(stream):
        stream.container.metadata.update(tags)

    options = {"movflags": "use_metadata_tags"} if tags else {}
    return write_video(path, [grey(len(str(path)))] * 100, configure=tag, options=options)


def test_the_summary(cli):
    segments = [Segment("=a", 2, 6, 0.9), Segment("=a", 4, 10, 0.8), Segment("=a", 0, 1, 0.1)]
    videos = {"v": VideoTimeline(segments, 30), "w": VideoTimeline(duration=10)}
    actdet.write(Timeline(videos), "p.json")
    assert actdet.summarise("p.json", threshold=0.5) == [
        Summary("v", "=a", None, 1, 8, 8, 2, 30, 2, 0.266667),
        Summary("w", "=a", None, 0, 0, None, None, 10, 0, 0),
    ]
    assert cli("summary", "p.json", "-o", "-")[1].splitlines()[:2] == [
        "video,label,subject,count,total_s,mean_s,first_s,observed_s,rate_per_min,share",
        "v,'=a,,2,9.0,4.5,0.0,30.0,4.0,0.3",
    ]
    assert cli("summary", "p.json")[1].splitlines() == [
        "video  label  count   total    mean   first  observed  per min  share",
        "v      =a         2  0:09.0  0:04.5  0:00.0    0:30.0     4.00  30.0%",
    ]
    assert cli("summary", "p.json", "--threshold", 1)[:2] == (0, "No bouts.\n")


def test_segments_of_one_second_are_not_taken_for_instants():
    assert actdet.summarise(one_video(("a", 0, 0.6), ("a", 0, 1), ("a", 0.5, 1.5)))[0].count == 1


@pytest.mark.parametrize("cleaning", [{}, {"merge_gap": 2}, {"min_duration": 2}])
def test_instants_are_counted_and_get_no_duration(cleaning):
    timeline = one_video(*[("peck", time, time) for time in (0, 0.3, 1)], duration=10)
    assert actdet.summarise(timeline, **cleaning) == [
        Summary("v", "peck", None, 3, 0, None, 0, 10, 18, 0)
    ]


def test_the_summary_counts_what_was_observed_and_each_point_event():
    sit = [("sit", 1, 3), ("sit", 3, 5), ("sit", 8, 14), ("sit", 20, 25)]
    timeline = one_video(*sit, ("peck", 1, 1), ("peck", 1.5, 1.5), coded=[(0, 11)], lost=[(9, 10)])
    assert actdet.summarise(timeline) == [
        Summary("v", "peck", None, 2, 0, None, 1, 10, 12, 0),
        Summary("v", "sit", None, 3, 6, 2, 1, 10, 18, 0.6),
        Summary("v", "(unreadable)", None, 1, 1, 1, 9, 10, None, None),
    ]


def test_time_past_the_end_of_the_video_was_not_observed(caplog):
    timeline = one_video(("a", 5, 12), ("a", 15, 18), duration=10, coded=[(0, 60)])
    assert actdet.summarise(timeline) == [Summary("v", "a", None, 1, 5, 5, 5, 10, 6, 0.5)]
    assert "past the end of 1 video" in caplog.text


def test_a_video_of_which_nothing_was_coded_has_no_rate():
    timeline = one_video(("a", 1, 3), duration=10, coded=[])
    assert actdet.summarise(timeline) == [Summary("v", "a", None, 0, 0, None, None, 0)]


def test_a_bout_counts_in_the_bin_where_it_starts_and_its_time_is_split():
    timeline = one_video(("a", 2, 4), ("a", 8, 23), ("a", 30, 32), duration=35)
    assert [astuple(row)[3:12] for row in actdet.summarise(timeline, bin=10)] == [
        (2, 4, 8.5, 2, 10, 12, 0.4, 0, 10),
        (0, 10, None, None, 10, 0, 1, 10, 20),
        (0, 3, None, None, 10, 0, 0.3, 20, 30),
        (1, 2, 2, 30, 5, 12, 0.4, 30, 40),
    ]


def test_bins_hold_only_observed_time():
    timeline = one_video(("a", 2, 8), ("a", 18, 27), coded=[(0, 10), (25, 30)], lost=[(4, 6)])
    names = "label bin_start_s count total_s first_s observed_s rate_per_min share"
    assert columns(actdet.summarise(timeline, bin=10), names) == [
        ("a", 0, 1, 4, 2, 8, 7.5, 0.5),
        ("a", 20, 1, 2, 25, 5, 12, 0.4),
        ("(unreadable)", 0, 1, 2, 4, 8, None, None),
    ]


def test_the_edges_of_bins_are_decimal():
    rows = actdet.summarise(one_video(("a", 0.3, 0.4), duration=0.4), bin=0.1)
    expected = [(0, 0, 0), (0.1, 0, 0), (0.2, 0, 0), (0.3, 1, 1)]
    assert columns(rows, "bin_start_s count share") == expected


@pytest.mark.parametrize("seed", range(40))
def test_bins_add_up_to_the_whole_and_cleaning_twice_changes_nothing(seed):
    rng = random.Random(seed)

    def spans(count, longest):
        starts = [rng.randrange(1000) / 10 for _ in range(count)]
        return [(start, round(start + rng.randrange(10 * longest) / 10, 1)) for start in starts]

    timeline = one_video(
        *(Segment(rng.choice("ab"), *s, subject=rng.choice("xy")) for s in spans(40, 8)),
        duration=rng.choice([None, 95.5]),
        coded=rng.choice([None, spans(4, 40), [(7.0, math.inf)]]),
        lost=spans(3, 5),
    )
    width = rng.choice([0.7, 5, 13.3, 500])
    binned = actdet.summarise(timeline, bin=width)
    for whole in actdet.summarise(timeline):
        parts = [row for row in binned if (row.label, row.subject) == (whole.label, whole.subject)]
        for name in ("count", "total_s", "observed_s")[: 3 if whole.subject else 2]:
            added = sum(getattr(row, name) or 0 for row in parts)
            assert added == pytest.approx(getattr(whole, name) or 0)
    assert all(0 <= (row.share or 0) <= 1 for row in binned)
    counts = Counter()
    for row in actdet.transitions(timeline, bin=width):
        counts[astuple(row)[:4]] += row.count
    assert counts == {astuple(row)[:4]: row.count for row in actdet.transitions(timeline)}
    cleaned = clean_bouts(timeline, 2, 1.5)
    assert set(clean_bouts(cleaned, 2, 1.5).rows()) == set(cleaned.rows())


def test_the_length_comes_from_the_video_and_is_never_guessed(cli):
    four_seconds("study/near.mp4")
    four_seconds("elsewhere/far.mp4")
    labels = write_labels("study/l.csv", [("near.mp4", "a", 1, 3), ("far.mp4", "a", 1, 3)])
    _, output, messages = cli("summary", labels, "-o", "-")
    assert output.splitlines()[1:] == [
        "near,a,,1,2.0,2.0,1.0,4.0,15.0,0.5",
        "far,a,,1,2.0,2.0,1.0,,,",
    ]
    assert "The length of 1 video is unknown" in messages
    rows = actdet.summarise(labels, videos="elsewhere", fps=12.5)
    assert columns(rows, "observed_s share") == [(8, 0.25)] * 2


def test_bins_of_a_video_of_unknown_length_reach_its_last_label():
    rows = actdet.summarise(one_video(("a", 8, 12), ("a", 20, 20)), bin=10)
    assert columns(rows, "count total_s observed_s") == [(1, 2, None), (0, 2, None), (1, 0, None)]


def test_labels_name_a_video_as_predictions_do(caplog):
    four_seconds("videos/day1/side.mp4")
    names = "cam.MP4", "day2\\cam.avi", "trial 1.5", "videos/day1/side.mp4", "two.mp4", "two.avi"
    labels = write_labels("l.csv", [(name, "a", 0, 2) for name in names])
    ids = ["cam", "day2/cam", "trial 1.5", "videos/day1/side", "two.mp4", "two.avi"]
    assert [row.video for row in actdet.summarise(labels)] == ids
    assert "Kept the whole name of 2 videos" in caplog.text
    assert actdet.summarise(labels, videos="videos")[3].video == "day1/side"
    found = Timeline({"a.mp4": VideoTimeline([Segment("a", 0, 2, 1)], 4)}, MadeBy(kind="ready"))
    assert actdet.summarise(found)[0].video == "a.mp4"  # the id of a.mp4.avi


def test_rows_of_zeros_keep_their_subject():
    timeline = one_video(
        Segment("eat", 0, 2, 0.9, subject="left"),
        Segment("eat", 0, 2, 0.1, subject="Ann"),
        Segment("run", 4, 4.5, 0.9, subject="left"),
        regions=[Region("left", (0, 0, 16, 16)), Region("right", (16, 0, 16, 16))],
    )
    for crop, idle in (([], "right"), (["left=0,0,16,16", "top=0,0,32,16"], "top")):
        rows = actdet.summarise(timeline, threshold=0.5, min_duration=1, crop=crop)
        assert columns(rows, "label subject count") == [
            (label, subject, int((label, subject) == ("eat", "left")))
            for label in ("eat", "run")
            for subject in ("Ann", "left", idle)
        ]


def test_bouts_are_merged_first_and_then_dropped():
    timeline = one_video(
        Segment("a", 0.1, 0.7, 0.4, (0, 0.2), (0.6, 0.8), modifier="fast"),
        Segment("a", 1.0, 1.6, 0.8, (0.9, 1.1), (1.5, 1.7), modifier="slow"),
        Segment("a", 2.0, 3.4),
        Segment("a", 1.7, 1.9, subject="other"),
        Segment("b", 1.7, 1.9),
    )
    merged = Segment("a", 0.1, 1.6, 0.8, (0, 0.2), (1.5, 1.7))
    assert clean_bouts(timeline, 1.5, 0.3).videos["v"].segments == [merged]
    assert len(timeline.videos["v"].segments) == 5
    rows = actdet.summarise(timeline, min_duration=1.5, merge_gap=0.3)
    assert columns(rows, "count total_s") == [(1, 1.5), (0, 0), (0, 0), (0, 0)]


def test_without_a_gap_only_overlapping_segments_make_a_bout():
    timeline = one_video(("a", 0, 2), ("a", 1, 3), ("a", 3, 5))
    assert clean_bouts(timeline, 3, None) == one_video(("a", 0, 2), ("a", 1, 3))
    assert clean_bouts(timeline, 3, 0) == one_video(("a", 0, 5))


@pytest.mark.parametrize("hole", [{"lost": [(2.5, 2.6)]}, {"coded": [(0, 2), (3, 9)]}])
def test_merging_does_not_bridge_unobserved_time(hole):
    timeline = one_video(("a", 0, 2), ("a", 3, 5), ("a", 6, 8), **hole)
    assert clean_bouts(timeline, 0, 1) == one_video(("a", 0, 2), ("a", 3, 8), **hole)


def test_transitions(cli):
    labels = ["sit", "walk", "sit", "sit", "walk", "=eat", "sit"]
    timeline = one_video(
        *((label, 10 * index, 10 * index + 5) for index, label in enumerate(labels)),
        Segment("walk", 1, 3, subject="Ann"),
        Segment("=eat", 2, 4, subject="Ann"),
        lost=[(56, 57)],  # between =eat and sit
    )
    assert actdet.transitions(timeline) == [
        Transition("v", None, "sit", "sit", 1, 0.333333),
        Transition("v", None, "sit", "walk", 2, 0.666667),
        Transition("v", None, "walk", "=eat", 1, 0.5),
        Transition("v", None, "walk", "sit", 1, 0.5),
        Transition("v", "Ann", "walk", "=eat", 1, 1),
    ]
    assert columns(actdet.transitions(timeline, bin=30), "bin_start_s from_label share")[:3] == [
        (0, "sit", 1),
        (0, "walk", 1),
        (30, "sit", 0.5),
    ]
    actdet.write(timeline, "l.csv")
    lines = cli("summary", "l.csv", "--transitions", "--merge-gap", 5)[1].splitlines()
    assert lines[:2] == [
        "video  subject  from  to    count   share",
        "v      -        sit   walk      2  100.0%",
    ]
    assert cli("summary", "l.csv", "--transitions", "-o", "t.xlsx")[0] == 0
    sheet = openpyxl.load_workbook("t.xlsx")["summary"]
    assert next(sheet.values) == ("video", "subject", "from_label", "to_label", "count", "share")
    assert (sheet["D4"].value, sheet["D4"].data_type) == ("=eat", "s")


def boris_project(offset, **changes):
    observation = {
        "type": "MEDIA",
        "date": "2025-01-01T12:00:00",
        "file": {"1": ["a.mp4", "b.mp4"]},
        "media_info": {
            "length": {"a.mp4": 60, "b.mp4": 60},
            "media_creation_time": {"a.mp4": MAY_1_AT_8, "b.mp4": MAY_1_AT_8 + 60},
        },
        "time offset": offset,
        "events": [
            [(MAY_1_AT_8 if changes else offset) + t, "", "eat", "", ""] for t in (92.5, 99)
        ],
    }
    project = {"behaviors_conf": {}, "observations": {"1": observation | changes}}
    Path("p.boris").write_text(json.dumps(project))
    return "p.boris"


def test_a_date_as_the_time_offset_of_boris_gives_clock_times(cli):
    lines = cli("summary", boris_project(MAY_1_AT_8), "--bin", 30, "-o", "-")[1].splitlines()
    assert lines[0].endswith(",share,bin_start_s,bin_end_s,start_clock,first_clock")
    assert [line.split(",")[-2:] for line in lines[1:]] == [
        ["2024-05-01T08:00:00.000+00:00", ""],
        ["2024-05-01T08:00:30.000+00:00", ""],
        ["2024-05-01T08:01:00.000+00:00", ""],
        ["2024-05-01T08:01:30.000+00:00", "2024-05-01T08:01:32.500+00:00"],
    ]


@pytest.mark.parametrize(
    ("offset", "changes"), [(0, {}), (864_000, {}), (0, {"media_creation_date_as_offset": True})]
)
def test_other_dates_in_boris_are_not_the_start(offset, changes):
    rows = actdet.summarise(boris_project(offset, **changes))
    assert columns(rows, "count start_clock") == [(0, None), (1, None)]


@pytest.mark.parametrize(
    ("make", "date", "expected"),
    [
        ("Apple", "2024-05-01T23:59:59+0200", "2024-05-02T00:00:00.500+02:00"),
        ("Google", "2024-05-01T23:59:59+0200", None),
        ("Apple", "2024-05-01", None),
        ("Apple", "yesterday", None),
    ],
)
def test_only_an_apple_camera_states_its_start(make, date, expected):
    tags = {"com.apple.quicktime.make": make, "com.apple.quicktime.creationdate": date}
    four_seconds("v.mov", creation_time="2024-05-01T22:00:03Z", **tags)
    with av.open("v.mov") as container:
        assert container.metadata.keys() >= {"creation_time", *tags}
    [row] = actdet.summarise(one_video(("a", 1.5, 3), duration=4), videos="v.mov")
    assert row.first_clock == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((("--bin", value), "0.01 or more") for value in ("0", "-1", "1e-9", "nan", "inf")),
        (("--bin", "0.01"), "about 8,640,000 rows"),
        (("--min-duration", "-1"), "--min-duration -1: give seconds"),
        (("--merge-gap", "nan"), "--merge-gap nan: give seconds"),
        (("--fps", "0"), "frame rate"),
        (("-o", "s.json"), "must end in .csv"),
    ],
)
def test_bad_options(cli, options, message):
    write_labels("l.csv", [("v", "a", 0, 2), ("v", "(coded)", 0, 86_400)])
    status, output, messages = cli("summary", "l.csv", *options)
    assert (status, output) == (2, "")
    assert message in messages


def test_convert_cleans_bouts_too():
    rows = "video,label,start_s,end_s\nv,a,0,2\nv,a,2.5,4\nv,a,9,9.2\n"
    Path("l.csv").write_text(rows)
    actdet.convert("l.csv", "clean.csv", merge_gap=1, min_duration=0.5)
    assert [(s.start, s.end) for _, s in actdet.read("clean.csv").rows()] == [(0, 4)]


def test_what_was_never_found_has_rows_of_zeros(caplog):
    cages = [Region("left", (0, 0, 64, 64)), Region("right", (64, 0, 64, 64))]
    found = {"a": [Segment("walk", 0, 5, 0.9, subject="left")], "b": []}
    videos = {name: VideoTimeline(bouts, 20, regions=cages) for name, bouts in found.items()}
    timeline = Timeline(videos, MadeBy(kind="trained", threshold=0, labels=["rear", "walk"]))
    for name in ("p.json", "p.csv"):
        actdet.write(timeline, name)
    from_sheet, from_json = actdet.summarise("p.csv"), actdet.summarise("p.json")
    assert [row.share for row in from_json] == [0, 0, 0.25, 0, 0, 0, 0, 0]
    assert from_sheet == from_json
    assert caplog.text.count("lists every guess") == 1


def test_videos_give_their_length_to_convert_and_eval():
    noise_video("videos/v.mp4", 100)
    for name, end in (("a.csv", 1), ("b.csv", 2)):
        Path(name).write_text(f"video,label,start_s,end_s\nv.mp4,walk,0,{end}\n")
    Path("videos/a.csv").write_text(Path("a.csv").read_text())
    actdet.convert("videos/a.csv", "beside.boris")
    assert actdet.read("beside.boris").videos["v.mp4"].duration == 4
    actdet.convert("a.csv", "a.boris", videos="videos")
    assert actdet.read("a.boris").videos["v.mp4"].duration == 4
    assert actdet.evaluate("a.csv", "b.csv", videos="videos").per_class["walk"].kappa == 0.5


def test_a_threshold_as_text_is_read_and_a_wrong_box_is_named():
    document = {"results": {"v": []}, "made_by": {"threshold": "0.3"}}
    Path("p.json").write_text(json.dumps(document))
    assert not actdet.read("p.json").is_ranked_list
    document["videos"] = {"v": {"regions": [{"name": "a", "box": [0, 0, -5, 0]}]}}
    Path("p.json").write_text(json.dumps(document))
    with pytest.raises(actdet.ActdetError, match="video v: a region's box"):
        actdet.read("p.json")
