import random
from fractions import Fraction
from pathlib import Path

import pytest
from factories import grey, write_video

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.api.writing import format_of
from actdet.errors import ActdetError, InputError, UsageError
from actdet.formats import workbook
from actdet.timeline import MadeBy, Region
from actdet.video import Video, picture
from actdet.video.frame_clock import clock_of

DEEPETHOGRAM = """\
,background,groom,rear
0,1,0,0
1,0,1,0
2,0,1,1
3,0,0,1
4,-1,-1,-1
5,0,1,0
"""
AT_10_FPS = [Segment("groom", 0.1, 0.3), Segment("rear", 0.2, 0.4), Segment("groom", 0.5, 0.6)]
SIMBA = """\
,Nose_x,Nose_y,Nose_p,Speed,Low_prob_detections_0.1,Attack,Sniffing
0,10.5,20.5,1.0,0.0,0,0.0,1
1,11.5,20.5,1.0,2.5,1,1.0,1
2,12.5,20.5,1.0,3.5,0,1.0,0
"""
MACHINE_RESULTS = """\
,Nose_x,Nose_y,Nest_Animal1_in_zone,Probability_Attack,Attack
0,10.5,20.5,1,0.1,0
1,11.5,20.5,1,0.6,1
2,12.5,20.5,0,0.9,1
"""


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def read(text, rate=10):
    return actdet.read(save("cam.csv", text), label_rate=rate).videos["cam"]


def film(name, frames=6, rate=10, **options):
    return write_video(name, [grey(n % 200) for n in range(frames)], rate=rate, **options)


def written(video, rate=10, **made_by):
    actdet.write(Timeline({"cam": video}, MadeBy(**made_by)), "cam.frames.csv", label_rate=rate)
    return Path("cam.frames.csv").read_text(encoding="utf-8").splitlines()


def test_deepethograms_labels_take_the_rate_of_the_video_beside_them(caplog):
    path = film("cam.mp4")
    [(name, video)] = actdet.read(save("cam_labels.csv", DEEPETHOGRAM)).videos.items()
    assert (name, video.segments, video.coded) == ("cam", AT_10_FPS, [(0, 0.4), (0.5, 0.6)])
    assert (video.path, video.duration, caplog.text) == (str(path.resolve()), 0.6, "")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "\ufeffMouse 7\n\n" + text.replace("\n", ",,\r\n") + ",,,\n",
        lambda text: "Frame" + text.replace(",1", ",TRUE").replace(",0", ",0.0"),
        lambda text: text.replace("-1", ""),
        lambda text: text.replace("3,0,0,1\n", "\n,background,groom,rear\n") + "3,0,0,1\n",
        lambda text: text.replace("4,-1,-1,-1\n", ""),
        lambda text: "".join(line.partition(",")[2] for line in text.splitlines(True)),
    ],
)
def test_a_table_as_people_save_it(change):
    video = read(change(DEEPETHOGRAM))
    assert (video.segments, video.coded) == (AT_10_FPS, [(0, 0.4), (0.5, 0.6)])


def test_a_workbook_of_predictions():
    rows = [line.split(",") for line in DEEPETHOGRAM.splitlines()]
    Path("cam_predictions.xlsx").write_bytes(workbook.render(rows))
    timeline = actdet.read("cam_predictions.xlsx", label_rate=10)
    assert (timeline.videos["cam"].segments, timeline.is_scored) == (AT_10_FPS, True)


def test_a_typed_table_may_count_from_1_and_leave_out_its_zeros(caplog):
    video = read("frame,time,walk,notes\n1,0.0,,\n2,0.1,1,limps\n3,0.2,1,\n4,0.3,,\n")
    assert (video.segments, video.coded) == ([Segment("walk", 0.1, 0.3)], [(0, 0.4)])
    for note in ("counted from 1", "empty cells as 0", "without a behaviour: time, notes"):
        assert note in caplog.text


def test_a_frame_is_coded_if_all_begun_behaviours_are(caplog):
    video = read(",background,a,b,later\n0,0,1,0,-1\n1,0,1,-1,-1\n2,1,0,0,-1\n")
    assert (video.segments, video.coded) == ([Segment("a", 0, 0.2)], [(0, 0.1), (0.2, 0.3)])
    assert "no frame is labelled: later" in caplog.text
    assert "from row 3" in caplog.text
    assert read(",background,a\n0,-1,-1\n1,-1,-1\n").coded == []


def test_simbas_features_are_no_labels(caplog):
    assert read(SIMBA).segments == [Segment("Sniffing", 0, 0.2), Segment("Attack", 0.1, 0.3)]
    assert "left out 5 columns without a behaviour: Nose_x" in caplog.text
    assert "Attack, Sniffing" in caplog.text
    for text in (MACHINE_RESULTS, MACHINE_RESULTS.replace("_", " ")):
        assert read(text).segments == [Segment("Attack", 0.1, 0.3, 0.75)]


def test_a_feature_that_begins_with_zeros_is_no_label():
    rows = "".join(f"{n},1.5,2.5,1,{max(n - 250, 0)},{int(n < 5)}\n" for n in range(400))
    assert read(",a_x,a_y,near,seconds,bite\n" + rows).segments == [Segment("bite", 0, 0.5)]


def test_a_simba_project_gives_its_labels_only(caplog):
    film("p/videos/cam.avi", 3, codec="mjpeg")
    save("p/project_config.ini", "[SML settings]\nno_targets = 1\ntarget_name_1 = Sniffing\n")
    save("p/csv/targets_inserted/cam.csv", SIMBA)
    save("p/csv/features_extracted/cam.csv", SIMBA.replace("Sniffing", "Is_near"))
    save("p/csv/machine_results/cam.csv", MACHINE_RESULTS)
    assert actdet.read("p").rows() == [("cam", Segment("Sniffing", 0, 0.2))]
    assert "skipped 1 file of predictions" in caplog.text


@pytest.mark.parametrize("name", ["p/csv/targets_inserted/cam.csv", "p/cam_targets_inserted.csv"])
def test_simbas_corrected_predictions_are_labels(name):
    save(name, MACHINE_RESULTS.replace("0.6,1", "0.6,0"))
    save("p/csv/machine_results/cam.csv", MACHINE_RESULTS)
    labels = actdet.read("p", label_rate=10)
    assert (labels.rows(), labels.is_scored) == ([("cam", Segment("Attack", 0.2, 0.3))], False)


def test_a_deepethogram_project_gives_its_labels_only():
    for name in "ab":
        film(f"DATA/{name}/{name}.mp4")
        save(f"DATA/{name}/{name}_labels.csv", DEEPETHOGRAM)
        save(f"DATA/{name}/{name}_predictions.csv", DEEPETHOGRAM.replace("rear", "jump"))
    save("DATA/animals.csv", ",weight,treated\n0,21.5,1\n1,19.0,0\n")
    assert actdet.read("DATA").rows() == [(name, s) for name in "ab" for s in AT_10_FPS]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DEEPETHOGRAM.replace("3,0,0,1", "3,0,0,l"), "row 5: rear is 'l', not 1, 0 or -1"),
        (DEEPETHOGRAM.replace("3,0,0,1", "3,0,0,1,1"), "row 5: it has more cells"),
        (DEEPETHOGRAM.replace("3,0,0,1", "2,0,0,1"), "row 5: frame 2 has another row"),
        (DEEPETHOGRAM.replace("rear", "groom"), "row 1: has the column groom twice"),
        (DEEPETHOGRAM + "Total,1,3,2\n", "row 8: the frame is 'Total'"),
        (DEEPETHOGRAM + "1e30,1,0,0\n", "row 8: the frame is '1e30'"),
        ("frame,a\nnumber,flag\n0,1\n1,0\n2,0\n", "row 2: the frame is 'number'"),
        (",a_x,a_y\n0,1.5,2.5\n1,1.5,2.5\n", "has poses, but no column"),
        ("a,b\n1,0\n,\n0,1\n", "row 3: is empty"),
        (",video,label,strat,end\n0,v,a,0,1\n1,v,b,0,1\n", "has no column start_s"),
        ("video,start,end\n1,0,1\n", "has no column label"),
    ],
)
def test_bad_tables_name_the_place_and_the_cause(text, cause):
    with pytest.raises(InputError, match=f"cam.csv: {cause}"):
        read(text)


def test_a_label_on_each_line():
    save("gt/tea.txt", 15 * "background\n" + 30 * "take\n" + 45 * "pour it\n" + 15 * "take\n")
    save("gt/idle.txt", 30 * "background\n")
    save("gt/classes.txt", "background\ntake\npour it\n")
    bouts = [Segment("take", 1, 3), Segment("pour it", 3, 6), Segment("take", 6, 7)]
    videos = actdet.read("gt", label_rate=15).videos
    assert {name: (v.segments, v.coded) for name, v in videos.items()} == {
        "idle": ([], [(0, 2)]),
        "tea": (bouts, [(0, 7)]),
    }
    with pytest.raises(UsageError, match="--label-rate"):
        actdet.read("gt")
    with pytest.raises(InputError, match="row 6: is empty"):
        actdet.read(save("gap.txt", 5 * "a\n" + "\n" + 5 * "a\n"), label_rate=15)
    answers = save("answers.txt", "dig\n" + 4 * "no\n" + 4 * "yes\n")
    assert actdet.read(answers, label_rate=4).rows() == [("answers", Segment("dig", 1, 2))]


def test_a_numbered_copy_is_not_another_video():
    save("l/cam.frames.csv", DEEPETHOGRAM)
    save("l/cam.frames.1.csv", DEEPETHOGRAM.replace("rear", "jump"))
    with pytest.raises(InputError, match="both label cam"):
        actdet.read("l", label_rate=10)


def test_the_rate_is_never_guessed():
    with pytest.raises(UsageError, match=r"--label-rate\. Or put the video cam"):
        read(DEEPETHOGRAM, None)
    with pytest.raises(UsageError, match="--label-rate"):
        written(VideoTimeline(AT_10_FPS), None)
    film("cam.mjpeg", codec="mjpeg", format="mjpeg")
    with pytest.raises(UsageError, match="states no frame rate"):
        read(DEEPETHOGRAM, None)


def test_a_length_that_contradicts_the_video(caplog):
    film("cam.mp4", 30, 50)
    with pytest.raises(
        UsageError, match=r"has 6 frames, but .* 30 frames in 0.6 s.* 50 if.* 10 if"
    ):
        read(DEEPETHOGRAM, None)
    assert (read(DEEPETHOGRAM, 10).segments, caplog.text) == (AT_10_FPS, "")
    assert read(DEEPETHOGRAM, 50).coded == [(0, 0.08), (0.1, 0.12)]
    assert "6 rows in 0.12 s" in caplog.text


@pytest.mark.parametrize("name", ["cam.mp4", "cam.mkv"])
def test_frames_of_a_varying_rate_are_placed_by_their_timestamps(name, caplog):
    film(name, times=[0, 0.1, 0.2, 0.9, 1.0, 1.1])
    video = read(DEEPETHOGRAM, None)
    assert video.segments[:2] == [Segment("groom", 0.1, 0.9), Segment("rear", 0.2, 1.0)]
    assert written(video, None) == ("frame" + DEEPETHOGRAM).splitlines()
    assert read(DEEPETHOGRAM, 10).segments == AT_10_FPS
    assert "at a varying rate" in caplog.text


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi", "v.ts"])
def test_an_even_rate_is_recognised_in_any_container(name):
    clock = clock_of(film(name, 40, Fraction(30000, 1001)))
    assert (clock.count, clock.edges) == (40, None)
    assert clock.rate == pytest.approx(29.97, abs=0.001)


def test_the_clock_is_the_players_if_the_sound_starts_first(data):
    with Video(path := data / "cases/after-sound.mp4") as video:
        list(video.frames(1, picture.whole))
    assert clock_of(path).duration == pytest.approx(video.duration, abs=0.001)


def test_a_frame_belongs_to_the_segment_that_holds_its_middle(caplog):
    segments = [
        Segment("walk", 0.04, 0.25, 0.1, subject="Ann"),
        Segment("=sit", 0.16, 0.36, 0.9),
        Segment("=sit", 0.46, 0.54, 0.9),
    ]
    video = VideoTimeline(segments, duration=0.7, coded=[(0, 0.6)], lost=[(0.3, 0.4)])
    assert written(video) == [
        "frame,background,'=sit,Ann: walk",
        *("0,0,0,1", "1,0,0,1", "2,0,1,0", "3,-1,-1,-1", "4,1,0,0", "5,1,0,0", "6,-1,-1,-1"),
    ]
    assert "left out 1 segment in which no frame has its middle: cam at 0.46 s" in caplog.text


def test_the_video_gives_the_rate_and_the_length_to_write():
    film("cam.mp4", 4, 20)
    walk = [Segment("walk", 0.1, 0.2)]
    assert written(VideoTimeline(walk), None)[1:] == ["0,1,0", "1,1,0", "2,0,1", "3,0,1"]
    assert written(VideoTimeline(walk), 10)[1:] == ["0,1,0", "1,0,1"]
    slower = VideoTimeline(walk, path="cam.mp4", fps=10)
    assert written(slower, None)[1:] == ["0,1,0", "1,0,1", "2,1,0", "3,1,0"]
    with pytest.raises(UsageError, match="not at hand"):
        written(VideoTimeline(walk, path="cam.mp4", fingerprint="another"), None)


def test_a_detectors_labels_have_columns_even_if_none_is_found():
    video = VideoTimeline(duration=0.1, regions=[Region(name, (0, 0, 16, 16)) for name in "AB"])
    table = written(video, kind="trained", labels=["dig"])
    assert table == ["frame,background,A: dig,B: dig", "0,1,0,0"]


PROJECT = "project:\n  class_names:\n  - background\n  - rear\n  - dig\n  - groom\n"


@pytest.mark.parametrize(("labels", "dig"), [(None, 0), (["groom", "rear"], -1)])
def test_deepethogram_gets_its_own_order_and_names(labels, dig):
    save("p/project_config.yaml", PROJECT)
    film("p/DATA/cam/cam.mp4", 4)
    timeline = Timeline({"cam.mp4": VideoTimeline(AT_10_FPS[:2])}, MadeBy(labels=labels))
    actdet.convert(timeline, "out.deepethogram.csv", videos="p/DATA")
    assert Path("out/cam_labels.csv").read_text().splitlines() == [
        ",background,rear,dig,groom",
        *(f"0,1,0,{dig},0", f"1,0,0,{dig},1", f"2,0,1,{dig},1", f"3,0,1,{dig},0"),
    ]
    assert actdet.read("out", label_rate=10).videos["cam"].segments == AT_10_FPS[:2]


def test_the_order_of_a_projects_classes_is_never_guessed():
    timeline = Timeline({"cam": VideoTimeline([Segment("jump", 0, 1)], 1)})
    with pytest.raises(UsageError, match="inside the project's folder"):
        actdet.write(timeline, "p/out.deepethogram.csv", label_rate=1)
    save("p/project_config.ini", "[SML settings]\ntarget_name_1 = Sniffing\n")
    [file] = actdet.write(timeline, "p/out.deepethogram.csv", label_rate=1)
    assert file.read_text() == ",background,Sniffing,jump\n0,0,0,1\n"
    for text, cause in {
        PROJECT: "no class jump",
        "a: b": "'project' is missing",
        "{": "YAML",
    }.items():
        save("p/project_config.yaml", text)
        with pytest.raises(ActdetError, match=cause):
            actdet.write(timeline, "p/out.deepethogram.csv", label_rate=1)


def test_absurd_sizes_are_refused():
    for end, rate in ((1e12, 25), (1, 1e300)):
        with pytest.raises(ActdetError, match="over the limit of 1 GiB"):
            written(VideoTimeline([Segment("a", 0, end)]), rate)


def test_which_outputs_count_frames():
    names = "a.frames.csv", "A.LabelStudio.json", "a.csv", "a.mp4"
    assert [format_of(Path(name)).counts_frames for name in names] == [True, True, False, False]


@pytest.mark.parametrize("seed", range(30))
def test_a_round_trip_is_exact(seed):
    rng = random.Random(seed)
    rate = rng.choice([1, 12.5, 30000 / 1001, 240])
    labels = [
        "background",
        "frame",
        "video",
        "start",
        "end",
        "=1",
        "007",
        'a, "b";',
        "c: d",
        "歩く",
    ]
    lanes = [(label, subject) for label in labels for subject in (None, "Ann", "cage: 1")]

    def spans(frames, count):
        edges = [round(n / rate, 6) for n in sorted(rng.sample(frames, 2 * count))]
        return list(zip(edges[::2], edges[1::2], strict=True))

    def video():
        segments = [
            Segment(label, *span, subject=subject)
            for label, subject in rng.sample(lanes, 4)
            for span in spans(range(200), rng.randrange(4))
        ]
        coded = [(0, round(200 / rate, 6)), *spans(range(201, 300), 2)]
        return VideoTimeline(segments, duration=round(300 / rate, 6), coded=coded)

    timeline = Timeline({name: video() for name in ("a", "b<c", "d_labels")})
    files = actdet.write(timeline, "out.frames.csv", label_rate=rate)
    assert len({file.read_bytes().splitlines()[0] for file in files}) == 1
    again = actdet.read("out", label_rate=rate)
    assert set(again.rows()) == set(timeline.rows())
    for name, written in timeline.videos.items():
        read = again.videos[name]
        assert (read.coded, read.duration) == (written.coded, written.duration)
