"""BORIS's projects and exports, and our projects in BORIS's own code."""

import json
import math
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from factories import noise_video

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.errors import InputError

TWO_FILES = {"C:\\day\\a.mp4": 10, "C:\\day\\b.mp4": 20}


def observation(events, files=None, **changes):
    files = files or {"D:/clips/v.mp4": 60}
    return {
        "type": "MEDIA",
        "file": {"1": list(files)},
        "media_info": {"length": files},
        "events": [[time, subject, code, "", ""] for time, subject, code in events],
    } | changes


def states(code, *times, subject=""):
    return [(time, subject, code) for time in times]


def write_project(**observations):
    kinds = {"0": {"code": "eat", "type": "State event"}, "1": {"code": "!", "type": "Point event"}}
    Path("p.boris").write_text(json.dumps({"behaviors_conf": kinds, "observations": observations}))
    return "p.boris"


def spans(path, **options):
    return [(name, s.start, s.end) for name, s in actdet.read(path, **options).rows()]


def test_an_observation_is_split_into_its_files():
    events = [(108, "Ann", "eat"), (110, "Bo", "eat"), (112, "Ann", "eat"), (115, "Bo", "eat")]
    changes = {"observation time interval": [5, 25], "time offset": 100}
    project = write_project(o=observation([*events, (120, "", "!")], TWO_FILES, **changes))
    timeline = actdet.read(project)
    assert timeline.rows() == [
        ("a.mp4", Segment("eat", 8, 10, subject="Ann")),
        ("b.mp4", Segment("eat", 0, 2, subject="Ann")),
        ("b.mp4", Segment("eat", 0, 5, subject="Bo")),
        ("b.mp4", Segment("!", 10, 10)),
    ]
    assert [video.coded for video in timeline.videos.values()] == [[(5, 10)], [(0, 15)]]


@pytest.mark.parametrize("date", [0, 1_600_000_000])
def test_the_interval_is_in_the_time_of_the_media(date):
    changes = {"observation time interval": [60, 300], "time offset": 100}
    entry = observation(states("eat", date + 170, date + 180), {"v.mp4": 600}, **changes)
    entry["media_creation_date_as_offset"] = bool(date)
    entry["media_info"]["media_creation_time"] = {"v.mp4": date}
    video = actdet.read(write_project(o=entry)).videos["v.mp4"]
    assert (video.segments, video.coded) == ([Segment("eat", 70, 80)], [(60, 300)])


def test_an_interval_that_is_no_time_is_named():
    entry = observation(states("eat", 1, 2), **{"observation time interval": ["a", "b"]})
    with pytest.raises(InputError, match="observation o: 'a' is not a number"):
        actdet.read(write_project(o=entry))


def test_of_two_coders_the_fuller_is_read_or_else_the_last(caplog):
    first, second = (
        observation(states("eat", 2, 8, 20, 26)),
        observation(states("eat", 3, 8, 21, 26)),
    )
    sample = observation(states("eat", 2.5, 8))
    assert spans(write_project(a=first, b=second, c=sample)) == [("v.mp4", 3, 8), ("v.mp4", 21, 26)]
    assert "left out 2 further codings" in caplog.text
    assert "read observation b, not observation a" in caplog.text


@pytest.mark.parametrize(
    "other", [states("eat", 2, 8, subject="Bo"), states("swim", 2, 8), states("eat", 30, 38)]
)
def test_observations_that_complement_each_other_are_joined(other):
    first = observation(states("eat", 2, 8, subject="Ann"))
    assert len(spans(write_project(a=first, b=observation(other)))) == 2


def test_two_coders_point_events_are_not_added_up():
    changes = {"observation time interval": [0, 60]}
    a, b = (observation(states("!", *times), **changes) for times in ((2, 8, 9), (2.1, 8.2)))
    assert spans(write_project(a=a, b=b)) == [("v.mp4", time, time) for time in (2, 8, 9)]


def test_one_observations_interval_does_not_hide_another():
    first = observation(states("eat", 2, 8), **{"observation time interval": [0, 10]})
    project = write_project(a=first, b=observation(states("eat", 30, 38)))
    assert actdet.read(project).videos["v.mp4"].coded == [(0, 10), (30, 38)]


def test_open_states_are_all_listed_and_end_the_coded_span(caplog):
    others = {f"o{n}": observation(states("eat", 0), {f"{n}.mp4": 9}) for n in range(30)}
    project = write_project(two=observation(states("eat", 2, 8, 15), TWO_FILES), **others)
    videos = actdet.read(project).videos
    assert videos["a.mp4"] == VideoTimeline([Segment("eat", 2, 8)], 10)
    assert (videos["b.mp4"].coded, videos["0.mp4"].coded) == ([(0, 5)], [])
    [message] = caplog.messages
    assert all(f"in observation {name}" in message for name in ["two", *others])
    actdet.convert(project, "l.csv")
    assert actdet.read("l.csv").videos["0.mp4"].coded == [(0, 0)]


def test_a_state_ends_in_either_form_of_its_accent():
    events = states("caf\xe9", 2) + states("cafe\u0301", 8)
    assert spans(write_project(o=observation(events))) == [("v.mp4", 2, 8)]


def test_observations_of_one_name_are_both_read():
    a, b = (observation(states("eat", 2, 8), {file: 9}) for file in ("a.mp4", "b.mp4"))
    project = Path(write_project(first=a, second=b))
    project.write_text(project.read_text().replace('"second"', '"first"'))
    assert spans(project) == [("a.mp4", 2, 8), ("b.mp4", 2, 8)]


def test_all_that_is_left_out_is_counted(caplog):
    changes = {"file": {"1": ["v.mp4"], "2": ["side.mp4"]}, "time offset": 5}
    project = write_project(
        a=observation(states("eat", 1, 2, 6, 8) + states("!", 7, 9), **changes),
        empty=observation([]),
        field=observation(states("eat", 1, 2), type="LIVE"),
    )
    assert spans(project, point_width=0) == [("v.mp4", 1, 3)]
    assert [message.removeprefix("p.boris: left out ") for message in caplog.messages] == [
        "1 video in other players: side.mp4.",
        "1 observation without events: empty.",
        "1 observation without video: field.",
        "1 event before the video's start: observation a.",
        "2 point events, as --point-width is 0: !.",
    ]


def test_every_faulty_observation_is_named():
    project = write_project(a=observation(states("eat", 1, "x")), b={"type": "MEDIA"})
    with pytest.raises(InputError, match=r"observation a, event 2: 'x'.*\n.*observation b: "):
        actdet.read(project)


def test_an_older_export_takes_its_lengths_from_the_videos():
    noise_video("a.mp4", 50)
    Path("e.csv").write_text(
        "Observation id,Media file,Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
        "o,a.mp4,,eat,STATE,0,1\no,b.mp4,,eat,STATE,3,4\n"
    )
    assert actdet.read("e.csv").rows()[1] == ("b.mp4", Segment("eat", 1, 2))


def test_an_export_may_name_its_media_only_as_the_source(caplog):
    Path("e.csv").write_text(
        "Observation id,Source,Behavior,Behavior type,Time\n"
        + "o,player #1: D:/clips/a.mp4; player #2: D:/side.mp4; ,eat,{},{}\n" * 3
        + "o,player #1: D:/clips/b.mp4; ,eat,{},{}\n" * 2
        + "field,NA,eat,START,1\n"
    )
    events = "START", 2, "STOP", 8, "START", 9, "START", 1, "STOP", 3
    Path("e.csv").write_text(Path("e.csv").read_text().format(*events))
    assert spans("e.csv") == [("a.mp4", 2, 8), ("b.mp4", 1, 3)]
    assert "eat from 9 s in observation o" in caplog.text


def our_project():
    segments = [Segment("a", 0.2, 1, subject="Ann"), Segment("a", 0.5, 1.5, subject="Ann")]
    segments += [Segment("b", 0, 1, modifier="fast"), Segment("hit", 1.2, 1.2)]
    Path("videos").mkdir()
    path = str(noise_video("videos/v.mp4", 60, rate=30).resolve())
    videos = {
        "here": VideoTimeline(segments, path=path),
        "away": VideoTimeline(segments, coded=[(0, math.inf)]),
    }
    actdet.write(Timeline(videos), "out/p.boris")
    return videos


def test_our_project_states_what_the_exports_need(caplog):
    our_project()
    here, away = json.loads(Path("out/p.boris").read_text())["observations"].values()
    facts = {key: list(value.values()) for key, value in here["media_info"].items()}
    assert facts == {
        "length": [2],
        "fps": [30],
        "hasVideo": [True],
        "hasAudio": [False],
        "offset": [0],
    }
    assert all(away["media_info"].values())
    assert "of 1 video is assumed" in caplog.text
    assert actdet.read("out/p.boris").videos["away"].duration is None


EXPORT = """
import csv
from boris import config, export_observation, project_functions

_, _, project, _ = project_functions.open_project_json("out/p.boris")
ethogram = project[config.ETHOGRAM]
choice = {
    "time": config.TIME_FULL_OBS,
    config.SELECTED_SUBJECTS: ["Ann", config.NO_FOCAL_SUBJECT],
    config.SELECTED_BEHAVIORS: [behaviour["code"] for behaviour in ethogram.values()],
}
[video] = project["observations"]["here"]["file"]["1"]
assert project_functions.full_path(video, "out/p.boris"), "BORIS does not find the video"
for name, observation in project["observations"].items():
    done, message = export_observation.export_tabular_events(
        project, choice, name, observation, ethogram, f"tabular/{name}.tsv", config.TSV_EXT
    )
    assert done, message
    rows, modifiers = export_observation.export_aggregated_events(project, choice, name)
    # BORIS adds the header in its dialog's code, which needs a person.
    header = ["Observation id", "", "Description", "Observation type", "Source", "Time offset (s)"]
    header += ["", "Media duration (s)", "", "Subject", "", "Behavior", ""]
    header += [f"Modifier #{number + 1}" for number in range(modifiers)]
    header += ["Behavior type", "Start (s)", "Stop (s)", "", "Media file name", *[""] * 6]
    with open(f"aggregated/{name}.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
"""


def test_boris_itself_exports_our_project():
    """BORIS pins its libraries, so it may live in an environment of its own."""
    python = os.environ.get("ACTDET_BORIS_PYTHON") or (find_spec("boris") and sys.executable)
    if not python:
        pytest.skip("needs boris-behav-obs, here or in the Python that $ACTDET_BORIS_PYTHON names")
    videos = our_project()
    for folder in ("tabular", "aggregated"):
        Path(folder).mkdir()
    headless = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    # With --ipc, BORIS neither needs the mpv library nor tries to download it.
    subprocess.run([python, "-c", EXPORT, "--ipc"], check=True, env=headless)
    for folder in ("tabular", "aggregated"):
        read = actdet.read(folder).videos
        assert {name: (set(v.segments), v.coded) for name, v in read.items()} == {
            name: (set(v.segments), v.coded) for name, v in videos.items()
        }
