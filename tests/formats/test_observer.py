"""Observer XT's event log."""

from pathlib import Path

import pytest

import actdet
from actdet import Segment
from actdet.errors import InputError
from actdet.formats import workbook

LOG = """\
Time_Relative_hmsf;Time_Relative_sf;Duration_sf;Observation;Subject;Behavior;Modifier_1;Event_Type;Comment
00:00:01.500;1,5;1,5;cage1;Rat Ä;groom;face;State start;
00:00:02;2;2;cage1;Rat B;groom;;State start;
00:00:03;3;0;cage1;Rat Ä;groom;face;State stop;
00:00:04;4;0;cage1;Rat B;groom;;State stop;
00:00:05;5;0;cage1;;;;;The door opens
00:01:05;65;1;cage2;Rat B;rear;;State start;
00:01:06;66;0;cage2;Rat B;rear;;State stop;
"""
ROWS = [
    ("cage1", Segment("groom", 1.5, 3, subject="Rat Ä", modifier="face")),
    ("cage1", Segment("groom", 2, 4, subject="Rat B")),
    ("cage2", Segment("rear", 65, 66, subject="Rat B")),
]


def read(text):
    Path("log.txt").write_text(text, encoding="utf-16", newline="\r\n")
    return actdet.read("log.txt")


def test_text_in_utf_16_and_a_workbook(caplog):
    assert read(LOG).rows() == ROWS
    assert "left out 1 comment without a behaviour: row 6" in caplog.text
    Path("log.xlsx").write_bytes(workbook.render([line.split(";") for line in LOG.splitlines()]))
    assert actdet.read("log.xlsx").rows() == ROWS


def test_an_export_may_lack_the_stops_or_the_seconds():
    assert read("".join(x for x in LOG.splitlines(True) if "State stop" not in x)).rows() == ROWS
    assert read(LOG.replace("_sf", "_other")).rows() == ROWS


@pytest.mark.parametrize("kind", ["Point", "State point"])
def test_a_point_event(kind):
    assert read(f"{LOG}00:00:07;7;0;c;;jump;;{kind};").rows()[-1] == ("c", Segment("jump", 7, 7))


def test_a_state_without_an_end_ends_the_coded_time():
    assert read(f"{LOG}00:01:10;70;0;cage2;;dig;;State start;").videos["cage2"].coded == [(0, 70)]


def test_a_bad_row_is_named():
    with pytest.raises(InputError, match=r"log\.txt: row 9: its type is 'Stop'"):
        read(f"{LOG}00:01:10;70;0;cage2;;dig;;Stop;")
