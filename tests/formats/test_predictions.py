"""Predictions mean the same wherever their files are, and whatever is done to a sheet's rows."""

import csv
import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest
from factories import noise_video, write_labels

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.errors import InputError
from actdet.support.files import fingerprint
from actdet.timeline import Lane, MadeBy, Region, StepScores

MADE_BY = MadeBy(actdet="0.5.0", kind="trained", threshold=0.3)
WALKS = [Segment("walk", 1, 2, 0.9), Segment("walk", 4, 5, 0.8)]
LEFT, RIGHT = Region("left", (0, 0, 8, 8)), Region("right", (8, 0, 8, 8))
LIKE_A_NUMBER = "0012345678901234567890123456e789"


def run():
    """It has a video of each kind that rows of segments cannot describe."""
    path = str(Path("videos/a.mp4").resolve())
    in_region = [replace(WALKS[0], subject="left")]
    videos = {
        "a": VideoTimeline(WALKS, 10, path, LIKE_A_NUMBER, fps=12.5),
        "cage": VideoTimeline(in_region, 20, regions=[LEFT, RIGHT]),
        "damaged": VideoTimeline([], 30, lost=[(5, 30)]),
        "quiet": VideoTimeline([], 40, fingerprint="ab" * 16),
        "seen": VideoTimeline(WALKS, 50, trained_on=True, unseen=[(3, 50)]),
    }
    return Timeline(videos, MADE_BY)


def rows_of(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def save(path, rows, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def without_column(rows, title):
    at = rows[0].index(title)
    return [row[:at] + row[at + 1 :] for row in rows]


@pytest.fixture
def labels():
    names = "a", "not run"
    return write_labels("l.csv", [(name, "walk", s.start, s.end) for name in names for s in WALKS])


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".xlsx"])
def test_a_copy_on_another_machine_gives_what_the_timeline_gives(monkeypatch, labels, ending):
    actdet.write(run(), f"p{ending}")
    monkeypatch.setenv("ACTDET_CACHE", "elsewhere")
    copy = shutil.copy(f"p{ending}", f"copy{ending}")
    assert actdet.read(copy).videos == run().videos
    scores = actdet.evaluate(copy, labels)
    assert (scores.average_map, scores.videos) == (1, 1)
    assert actdet.summarise(copy) == actdet.summarise(run())


def test_standard_output_is_the_same_sheet(capsys):
    actdet.write(run(), "-")
    Path("p.csv").write_text(capsys.readouterr().out)
    assert actdet.read("p.csv").videos == run().videos


def test_a_dataframe_keeps_what_a_sheet_keeps():
    assert actdet.read(run().to_dataframe()) == run()


def test_the_earlier_columns_come_first_and_labels_gain_none():
    actdet.write(run(), "p.csv")
    header, *rows = rows_of("p.csv")
    assert ",".join(header) == "video,label,start_s,end_s,score,subject,trained_on,video_info"
    assert [row[:5] for row in rows if row[0] == "quiet"] == [
        ["quiet", "(nothing found)", "0.0", "0.0", ""]
    ]
    assert len(rows) == len(run().rows()) + 2
    actdet.write(Timeline({"a": VideoTimeline([Segment("walk", 1, 2)], 9, "a.mp4")}), "l.csv")
    assert rows_of("l.csv")[0] == header[:4]


def test_a_sheet_that_has_moved_finds_its_video():
    path = noise_video("videos/a.mp4")
    video = VideoTimeline([Segment("walk", 0, 0.2, 1)], 0.4, str(path.resolve()), fingerprint(path))
    actdet.write(Timeline({"a": video}, MADE_BY), "p.csv")
    Path("far/away").mkdir(parents=True)
    assert len(actdet.clips(shutil.move("p.csv", "far/away/q.csv"))) == 1


def test_labels_of_other_content_are_left_out_as_with_json():
    true = [replace(segment, score=None) for segment in WALKS]
    contents = {"a": "other", "quiet": "ab" * 16}
    labels = Timeline({k: VideoTimeline(true, fingerprint=x) for k, x in contents.items()})
    for name in ("p.json", "p.csv"):
        actdet.write(run(), name)
        scores = actdet.evaluate(shutil.copy(name, f"copy-{name}"), labels)
        assert (scores.average_map, scores.videos) == (0, 1)


def test_it_survives_a_spreadsheet():
    actdet.write(run(), "p.csv")
    header, *rows = rows_of("p.csv")
    rows.sort(key=lambda row: row[4], reverse=True)
    commas = [[*(cell.replace(".", ",") for cell in row[:5]), *row[5:]] for row in rows]
    book = openpyxl.Workbook()
    for row in (header, *rows):
        book.active.append(row)
    book.save("q.xlsx")
    for source in (save("q.csv", [header, *commas], delimiter=";"), "q.xlsx"):
        assert actdet.read(source).videos == run().videos
    assert actdet.read(pandas.read_csv("p.csv")).videos == run().videos


def test_deleting_rows_never_raises_the_score():
    labels = write_labels("l.csv", [(name, "walk", 4, 5) for name in "ab"])
    actdet.write(Timeline({name: VideoTimeline(WALKS, 9) for name in "ab"}, MADE_BY), "p.csv")
    header, _, hit, _, other_hit = rows_of("p.csv")
    assert actdet.read(save("q.csv", [header, hit, other_hit])).videos["a"].duration == 9
    assert actdet.evaluate("q.csv", labels).average_map == 1
    assert actdet.evaluate(save("q.csv", [header, hit]), labels).average_map == 0.5


def test_a_row_that_was_typed_in_joins_its_video():
    actdet.write(run(), "p.csv")
    videos = actdet.read(save("q.csv", [*rows_of("p.csv"), ["a", "sit", 6, 7]])).videos
    assert videos == run().videos | {
        "a": replace(run().videos["a"], segments=[*WALKS, Segment("sit", 6, 7)])
    }


def test_without_the_last_column_or_the_scores_it_is_still_read():
    actdet.write(run(), "p.csv")
    bare = actdet.read(save("q.csv", without_column(rows_of("p.csv"), "video_info")))
    assert (bare.rows(), list(bare.videos)) == (run().rows(), list(run().videos))
    labels = actdet.read(save("l.csv", without_column(rows_of("p.csv"), "score")))
    assert (labels.is_scored, "quiet" in labels.videos) == (False, False)


def test_the_sheets_of_shards_can_be_concatenated(labels):
    sheets = {}
    for name, video in run().videos.items():
        actdet.write(Timeline({name: video}, MADE_BY), "p.csv")
        sheets[name] = rows_of("p.csv")
    whole = save("all.csv", [row for rows in sheets.values() for row in rows])
    assert actdet.read(whole).videos == run().videos
    assert actdet.evaluate(whole, labels).average_map == 1
    one_header = actdet.read(save("two.csv", sheets["cage"] + sheets["a"][1:]))
    assert one_header.videos == {name: run().videos[name] for name in ("cage", "a")}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("}", "", "video_info is damaged"), ("e789", "e788", "another video than in an earlier row")],
)
def test_a_cell_that_cannot_be_right_is_refused(old, new, cause):
    actdet.write(run(), "p.csv")
    rows = rows_of("p.csv")
    rows[2][-1] = rows[2][-1].replace(old, new)
    with pytest.raises(InputError, match=f"row 3: .*{cause}"):
        actdet.read(save("q.csv", rows))


def test_a_column_of_that_name_in_a_persons_sheet_is_ignored():
    Path("l.csv").write_text("video,label,start,end,video_info\na,walk,1,2,{blurred}\n")
    assert actdet.read("l.csv") == Timeline({"a": VideoTimeline([Segment("walk", 1, 2)])})


@pytest.mark.parametrize("value", [3, "x", [1], [["a"]], {"a": math.nan}, True, math.nan], ids=str)
@pytest.mark.parametrize("key", vars(MadeBy()))
def test_a_made_by_of_the_wrong_type_is_read_or_named(key, value, labels):
    results = {"a": [{"label": "walk", "segment": [1, 2], "score": 0.5}]}
    Path("p.json").write_text(json.dumps({"results": results, "made_by": {key: value}}))
    try:
        timeline = actdet.read("p.json")
    except InputError as error:
        assert str(error).startswith("p.json: made_by: ")
    else:
        assert actdet.evaluate(timeline, labels).average_map == 0.5
        actdet.write(timeline, "q.json")
        assert actdet.read("q.json") == timeline


def in_regions(*regions):
    scores = {LEFT: 0.5, RIGHT: 0.9}
    segments = [Segment("walk", 1, 2, scores[r], subject=r.name) for r in regions]
    curves = {Lane(r.name, "walk"): np.array([0, scores[r], 0]) for r in regions}
    video = VideoTimeline(
        sorted(segments, key=lambda segment: -segment.score),
        3,
        fingerprint="ab" * 16,
        steps=StepScores(np.arange(4.0), curves),
        regions=list(regions),
    )
    return Timeline({"cage": video}, replace(MADE_BY, crop=[r.name for r in regions]))


@pytest.mark.parametrize("ending", [".json", ".csv"])
def test_a_file_for_each_region_scores_as_one_run(ending):
    for region in (LEFT, RIGHT):
        actdet.write(in_regions(region), f"parts/{region.name}{ending}")
    actdet.write(in_regions(LEFT, RIGHT), f"joint{ending}")
    true = [Segment("walk", 1, 2, subject="left"), Segment("walk", 2, 3, subject="right")]
    labels = Timeline({"cage": VideoTimeline(true)})
    scores = actdet.evaluate("parts", labels)
    assert scores == actdet.evaluate(f"joint{ending}", labels)
    assert scores.average_map < 1
    actdet.convert("parts", "a.json")
    actdet.convert(f"joint{ending}", "b.json")
    assert Path("a.json").read_text() == Path("b.json").read_text()
