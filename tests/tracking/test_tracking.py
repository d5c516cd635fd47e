"""`actdet track`: the tracker on generated and real video, its timeline and its files."""

import csv
import itertools
from pathlib import Path

import cv2
import numpy as np
import pytest
from factories import FixedCamera, film, moving, route, write_video
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet.tracks import Track
from actdet.zones import Zone

DARK, RED = (30, 30, 30), (170, 20, 20)


def only(timeline):
    [video] = timeline.videos.values()
    return video


def spans(video, label, subject="actor 1"):
    return [(s.start, s.end) for s in video.segments if s.lane == (subject, label)]


def errors(track, path):
    return np.hypot(*(track.centres - [path(time) for time in track.times]).T)


def shadow(pixels, time, places):
    for x, y in places:
        shaded = cv2.ellipse(
            np.zeros_like(pixels), (int(x) + 22, int(y)), (20, 8), 0, 0, 360, (1,) * 3, -1
        )
        pixels[:] = np.where(shaded, pixels * 0.7, pixels)


def dusk(pixels, time, places):
    pixels[:] = pixels * (1 - time / 30)


def clock(pixels, time, places):
    cv2.putText(pixels, f"12:00:{time + 5:05.2f}", (8, 18), 0, 0.5, (255,) * 3, 2)


def scoreboard(pixels, time, places):
    if time > 3:
        cv2.rectangle(pixels, (220, 200), (310, 230), (20, 20, 90), -1)
        cv2.putText(pixels, f"{int(time // 4)}:0", (240, 224), 0, 0.7, (255,) * 3, 2)


@pytest.mark.parametrize("disturb", [None, shadow, dusk, clock, scoreboard])
@pytest.mark.parametrize("rests_first", [True, False])
def test_an_actor_who_mostly_rests_is_followed_from_the_first_frame(disturb, rests_first):
    start = 9 if rests_first else 1
    path = route((start, 60, 80), (start + 3, 240, 140))
    video = only(actdet.track(film("v.mp4", 14, [(path, DARK)], disturb)))
    [track] = video.tracks
    assert spans(video, "present") == [(0, 14)]
    assert np.allclose(spans(video, "moving"), [(start, start + 3)], atol=0.25)
    assert errors(track, path).max() < 3
    assert track.distance(0, 14) == pytest.approx(190, rel=0.03)


@pytest.mark.parametrize("decimals", [0, 2])
@pytest.mark.parametrize("actors", [1, "auto"])
def test_a_clock_in_an_empty_room_is_no_actor(decimals, actors, caplog):
    video = FixedCamera(clock_decimals=decimals).write("v.mp4", 12)
    found = only(actdet.track(video, actors=actors, output="t.tracks.csv"))
    assert (found.segments, found.duration) == ([], 12)
    assert "found 0 actors" in caplog.text
    assert Path("t.tracks.csv").read_text() == "video,subject,time_s,x,y,width,height\n"


def test_each_visit_is_an_actor_and_a_given_number_joins_them():
    path = route((1, -20, 100), (3, 160, 100), (5, 340, 100), (9, 340, 160), (13, -20, 160))
    video = only(actdet.track(film("v.mp4", 40, [(path, DARK)])))
    assert [x.name for x in video.tracks] == ["actor 1", "actor 2"]
    assert np.allclose([x.span for x in video.tracks], [(1, 5), (9, 13)], atol=0.25)
    assert spans(only(actdet.track("v.mp4", actors=1)), "present") == [x.span for x in video.tracks]


@pytest.mark.parametrize("colour", [DARK, RED])
@pytest.mark.parametrize("offset", [0, 6, 12])
def test_actors_keep_their_identities_through_a_crossing_which_is_marked(colour, offset):
    paths = route((0, 40, 60), (6, 280, 180)), route((0, 280, 90 + offset), (6, 40, 150 + offset))
    video = only(actdet.track(film("v.mp4", 6, zip(paths, (DARK, colour), strict=True)), actors=2))
    for track, path in zip(video.tracks, paths, strict=True):
        assert errors(track, path).max() < 12
        assert errors(track, path)[-10:].max() < 2
        [(start, end)] = spans(video, "may be swapped", track.name)
        assert 2 < start < 3 < end < 4


def test_actors_of_two_colours_are_told_apart_after_they_meet_and_turn_back():
    paths = [
        route((0, x, 120), (3, 160 + gap, 120), (5, 160 + gap, 120), (8, x, 120))
        for x, gap in ((40, -5), (280, 5))
    ]
    video = only(actdet.track(film("v.mp4", 8, zip(paths, (DARK, RED), strict=True)), actors=2))
    ends = sorted((track.centres[0, 0], track.centres[-1, 0]) for track in video.tracks)
    assert np.allclose(ends, [(40, 40), (280, 280)], atol=4)
    assert all(track.is_present.all() for track in video.tracks)


def test_each_region_has_its_own_actors():
    paths = route((0, 30, 60), (4, 130, 60)), route((0, 290, 180), (4, 190, 180))
    crop = ["left=0,0,160,240", "right=160,0,160,240"]
    video = only(actdet.track(film("v.mp4", 4, [(x, DARK) for x in paths]), actors=1, crop=crop))
    assert [track.name for track in video.tracks] == ["left", "right"]
    assert all(errors(*pair).max() < 2 for pair in zip(video.tracks, paths, strict=True))


def test_a_moving_camera_is_refused_and_the_other_videos_are_finished(cli):
    write_video("pan.mp4", moving(100))
    film("v.mp4", 3, [(route((0, 40, 60), (3, 280, 60)), DARK)])
    status, output, messages = cli("track", "pan.mp4", "v.mp4")
    assert (status, list(actdet.read("preds.json").videos)) == (1, ["v"])
    assert "pan.mp4: too much of its picture changes" in messages
    assert "--tracks" in messages
    assert "actor 1: present" in output


@pytest.fixture
def walk():
    """40 pixels a second to the right for 5 s, and then a rest of 3 s."""
    return film("v.mp4", 8, [(route((0, 60, 120), (5, 260, 120)), DARK)])


def test_zones_distances_and_speeds_are_those_of_the_route(walk):
    zones = [
        "circle=140,120,40",
        "box=0,0,100,240",
        "box=220,0,100,240",
        "tip=160,0,200,240,120,240",
    ]
    found = actdet.track(walk, zone=zones, moving_speed=20, output=["t.json", "t.csv"])
    expected = {"present": 8, "moving": 5, "circle": 2, "box": 5, "tip": 1}
    rows = {row.label: row for row in actdet.summarise("t.json")}
    assert {k: row.total_s for k, row in rows.items()} == pytest.approx(expected, abs=0.11)
    assert (rows["present"].distance_px, rows["circle"].speed_px_s) == pytest.approx(
        (200, 40), 0.02
    )
    binned = [row.distance_px for row in actdet.summarise(found, bin=4) if row.label == "present"]
    assert binned == pytest.approx([160, 40], abs=2)
    assert actdet.read("t.json").videos == found.videos
    assert only(actdet.read("t.csv")).moving_speed == 20
    assert actdet.evaluate("t.json", "t.csv").average_map == 1
    assert not spans(only(actdet.track(walk, moving_speed=50)), "moving")


@pytest.mark.parametrize(
    "zone",
    ["1,2,3", "a=1,2", "a=1,2,0", "a=1,2,3,4,5", "a=0,0,1,0,2,0", "a=nan,1,1", "Moving=1,2,3"],
)
def test_a_wrong_zone_is_refused(zone):
    with pytest.raises(actdet.UsageError, match="--zone"):
        actdet.track("v.mp4", zone=zone)


@given(st.lists(st.tuples(*[st.integers(-5, 25)] * 2), min_size=1), st.integers(1, 19))
def test_zones_that_share_an_edge_share_no_point(points, cut):
    left, right, whole = map(
        Zone.parse, (f"a=0,0,{cut},20", f"a={cut},0,{20 - cut},20", "a=0,0,20,20")
    )
    points = np.array(points, float)
    assert np.array_equal(left.holds(points) * 1 + right.holds(points), whole.holds(points))


@given(st.lists(st.none() | st.floats(0, 500), min_size=1, max_size=30), st.floats(0, 4))
def test_a_track_survives_json_and_its_distances_add_up(places, cut):
    track = Track.of("a", 3, np.array([[np.nan if x is None else x] * 4 for x in [1, *places]]))
    assert Track.from_json(track.as_json()) == track
    assert track.distance(0, cut) + track.distance(cut, 4) == pytest.approx(track.distance(0, 4))


@pytest.mark.parametrize("name", ["t.json", "t.tracks.csv"])
def test_own_tracks_give_the_same_timeline_again(walk, name):
    other = film("=w.mp4", 3, [(route((0, 40, 60), (3, 280, 60)), DARK)])
    found = actdet.track([walk, other], output=name)
    again = actdet.track([other, walk], tracks=name)
    for video in found.videos:
        assert again.videos[video].tracks == found.videos[video].tracks
        assert again.videos[video].segments == found.videos[video].segments


def write_rows(path, rows, delimiter=","):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def mot_rows(number, frames, confidence=1):
    return [[frame + 1, number, 2 * frame + 1, 51, 20, 40, confidence, 1, 1] for frame in frames]


@pytest.mark.parametrize("name", ["mot/v.txt", "mot/v/gt/gt.txt"])
def test_motchallenge_counts_from_one_and_marks_rows_to_ignore(walk, name):
    write_rows(name, mot_rows(7, [*range(50), *range(100, 125)]) + mot_rows(8, range(50), 0))
    write_rows("mot/v/det/det.txt", mot_rows(-1, range(9)))
    write_rows("mot/another.txt", mot_rows(1, range(9)))
    video = only(actdet.track(walk, tracks="mot"))
    [track] = video.tracks
    assert spans(video, "present", "actor 7") == [(0, 2), (4, 5)]
    assert track.box_at(1.02) == pytest.approx([50, 50, 20, 40])


@pytest.mark.parametrize("individuals", [["Ann", "Bo", "single"], [None]])
@pytest.mark.parametrize("delimiter", ",;")
def test_deeplabcut_boxes_hold_the_likely_body_parts(walk, individuals, delimiter):
    columns = list(
        itertools.product(individuals, ("nose", "tail", "ear"), ("x", "y", "likelihood"))
    )
    header = [
        [title, *row]
        for title, row in zip(
            ("individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True
        )
    ]
    header = [["scorer", *["DLC_resnet50"] * len(columns)], *header[individuals == [None] :]]
    parts = [100, 50, 0.9, 140, 70, 0.99, 5, 5, 0.1] * len(individuals)
    body = [[frame, *(parts if frame < 100 else [""] * len(parts))] for frame in range(200)]
    write_rows("dlc/vDLC_resnet50_miceJan1shuffle1_1000.csv", header + body, delimiter)
    tracks = only(actdet.track(walk, tracks="dlc")).tracks
    assert [x.name for x in tracks] == (individuals[:2] if individuals[1:] else ["actor 1"])
    assert (tracks[0].span, tracks[0].boxes[0].tolist()) == ((0, 4), [100, 50, 40, 20])


def test_a_body_part_that_comes_and_goes_moves_no_actor(walk):
    header = [["scorer"], ["bodyparts", *"nnnttt"], ["coords", *["x", "y", "likelihood"] * 2]]
    body = [[n, 100, 50, 0.9, 140, 70, 0.9 if n // 8 % 2 else 0.5] for n in range(100)]
    write_rows("v.csv", [["Mouse 7"], *([*row, "note"] for row in header + body)])
    [track] = only(actdet.track(walk, tracks="v.csv")).tracks
    assert np.unique(track.boxes, axis=0).tolist() == [[100, 50, 40, 20]]


def test_a_zone_that_nobody_enters_and_tracks_that_do_not_fit_get_a_note(walk, caplog):
    write_rows("other.txt", mot_rows(1, range(3000)))
    actdet.track(walk, tracks="other.txt", zone="far=2000,2000,50")
    assert all(x in caplog.text for x in ("in the zone far", "not named after", "lie outside"))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.h5", "x", "save_as_csv"),
        ("t.txt", "", "holds no tracks"),
        ("t.txt", "1,-1,5,5,9,9,1", "without an id"),
        ("t.txt", "1,1,5,5,9,9\n2,1,five,5,9,9", "row 2"),
        ("t.txt", "1,1,900,900,9,9", "outside its picture"),
        ("t.txt", "1e15,1,9,9,9,9", "after its end"),
        ("t.csv", "video,subject,time_s,x,y,width,height\nw,a,0,1,1,1,1", "other videos: w"),
        ("t.txt", "1,1,5,5,9,9\n1,1,30,30,9,9", "two boxes at one time"),
        ("t.csv", "video,label,start_s,end_s\nv,a,0,1", "holds no tracks"),
    ],
)
def test_wrong_tracks_are_refused_with_the_cause(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(actdet.ActdetError, match=cause):
        actdet.track(write_video("v.mp4", moving(25)), tracks=name)


def test_the_labelled_video_draws_the_box_where_the_actor_is(walk):
    actdet.track(walk, output="shown.mp4")
    reader = cv2.VideoCapture("shown.mp4")
    for time in (1, 4):
        reader.set(cv2.CAP_PROP_POS_MSEC, 1000 * time)
        row = reader.read()[1][240].min(axis=1)
        assert np.flatnonzero(row > 225)[0] / 2 == pytest.approx(60 + 40 * time - 14, abs=3)


def test_the_recipe_for_an_open_field(data, cli):
    page = (Path(__file__).parents[2] / "docs/actors.md").read_text()
    Path("mouse.mp4").symlink_to(data / "fixed/mouse.mp4")
    for line in page.split("```sh\n")[1].split("```")[0].replace("\\\n", "").splitlines():
        assert cli(*line.partition("#")[0].split()[1:])[0] == 0
    assert all(cv2.imread(name).std() > 20 for name in ("frame.png", "mouse.paths.png"))
    times, *true = np.loadtxt(data / "fixed/mouse-track.csv", delimiter=",", skiprows=1).T
    [track] = only(actdet.read("mouse.json")).tracks
    centres = [np.interp(times, track.times, column) for column in track.centres.T]
    assert np.median(np.hypot(*np.subtract(centres, true))) < 4
    with Path("minutes.csv").open() as table:
        rows = [row for row in csv.DictReader(table) if row["label"] == "centre"]
    in_centre = 0.2 * np.count_nonzero(np.hypot(true[0] - 309, true[1] - 235) < 145)
    assert (len(rows), sum(float(x["total_s"]) for x in rows)) == (
        6,
        pytest.approx(in_centre, 0.02),
    )


def test_six_visitors_are_six_actors(data):
    video = only(actdet.track(data / "fixed/visitors.mp4"))
    # Model-labelled, from two frames a second.
    visits = [(6, 19.8), (22.8, 44.8), (50.2, 69.8), (74.5, 86.8), (92.2, 119.8), (123.5, 135.8)]
    present = [(s.start, s.end) for s in video.segments if s.label == "present"]
    assert np.allclose(present, visits, atol=0.5)
    assert len(video.tracks) == 6
