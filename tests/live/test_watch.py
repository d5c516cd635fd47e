"""`watch` on files, pipes and servers of our own on loopback."""

import functools
import http.server
import itertools
import json
import os
import signal
import subprocess
import threading
import time
import traceback
from datetime import datetime
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import need
from factories import film, grey, noise_video, route, write_labels, write_video
from streaming import MEDIAMTX, PASSWORD, RtspCamera, Watching, free_port

import actdet
from actdet.inputs import without_secrets
from actdet.live.windows import SlidingDetector
from actdet.search.judge import Judge
from actdet.timeline import UNKNOWN, UNREADABLE
from actdet.video import connections, live

RED, BLUE = (200, 30, 30), (20, 20, 160)
# It crosses the picture from 2 to 6 s, rests outside it, and comes back from 9 to 13 s.
CROSSING = route((2, -20, 120), (6, 340, 120), (9, 340, 120), (13, -20, 120))
GATE = "gate=120,0,80,240"  # in which it is from 3.56 to 4.44 s, and from 10.56 to 11.44 s


@pytest.fixture(autouse=True)
def files_finish_soon(monkeypatch):
    monkeypatch.setattr(connections, "FINISHED_AFTER_S", 0.5)


@pytest.fixture(scope="module")
def crossing(tmp_path_factory):
    return film(tmp_path_factory.mktemp("live") / "cam.ts", 15, [(CROSSING, RED)])


def spans(events, label):
    """Also checks that the starts and ends of each subject and label take turns."""
    events = [x if isinstance(x, dict) else x.as_json() for x in events]
    for lane in {(x["subject"], x["label"]) for x in events}:
        kinds = [x["event"] for x in events if (x["subject"], x["label"]) == lane]
        assert kinds == ["start", "end"] * (len(kinds) // 2)
    ends = (x for x in events if (x["event"], x["label"]) == ("end", label) and x["score"] != 0)
    return np.reshape([(x["start_s"], x["end_s"]) for x in ends], (-1, 2))


def assert_near(found, expected, seconds):
    np.testing.assert_allclose(found, np.array(expected, float), atol=seconds, strict=True)


def found_by(timeline, label):
    return sorted((s.start, s.end) for _, s in timeline.rows() if s.label == label)


def test_movement_is_what_detect_finds_and_the_timeline_has_clock_times(cli, crossing):
    os.utime(crossing, (1.7e9, 1.7e9))
    status, output, _ = cli("watch", crossing, "--only", UNKNOWN, "-o", "t.json", "-o", "t.csv")
    events = list(map(json.loads, output.splitlines()))
    assert list(events[0]) == ["event", "label", "subject", "start_s", "end_s", "score", "clock"]
    expected = found_by(actdet.detect(crossing, only=UNKNOWN), UNKNOWN)
    assert (status, len(expected), events[0]["end_s"]) == (0, 2, None)
    assert_near(spans(events, UNKNOWN), expected, 0.05)
    clock = datetime.fromisoformat(events[1]["clock"]).timestamp()
    assert clock == pytest.approx(1.7e9 - 15 + events[1]["end_s"], abs=0.1)
    for name in ("t.json", "t.csv"):
        [row] = actdet.summarise(name)
        first = datetime.fromisoformat(row.first_clock).timestamp()
        assert (row.count, first) == (2, pytest.approx(1.7e9 - 15 + expected[0][0], abs=0.1))


@pytest.mark.parametrize(("actors", "names"), [(None, "12"), (1, "11")])
def test_a_zone_is_told_within_half_a_second(crossing, actors, names):
    events, lateness = [], []
    with actdet.watch(crossing, zone=GATE, actors=actors) as watched:
        for event in watched:
            events.append(event)
            if (event.event, event.label) == ("start", "gate"):
                lateness.append(watched._watcher.video.time - event.start_s)
    assert_near(spans(events, "gate"), [(3.56, 4.44), (10.56, 11.44)], 0.11)
    assert_near(spans(events, "present"), [(2, 6), (9, 13)], 0.35)
    assert [x.subject for x in events if x.label == "gate"][::2] == [f"actor {n}" for n in names]
    assert max(lateness) < 0.5


def test_regions_and_actors_are_subjects():
    actors = [(route((1, 40, 60), (4, 280, 60)), RED), (route((4, 280, 180), (7, 40, 180)), BLUE)]
    video = film("two.mp4", 8, actors)
    crop = ["top=0,0,320,120", "bottom=0,120,320,120"]
    for options, subjects in (
        ({"crop": crop}, ["top", "bottom"]),
        ({"actors": 2}, ["actor 1", "actor 2"]),
    ):
        events = list(actdet.watch(video, only=UNKNOWN, **options))
        assert [x.subject for x in events if x.event == "start"] == subjects
        assert_near(spans(events, UNKNOWN), [(1, 4), (4, 7)], 1)
    with pytest.raises(actdet.ActdetError, match="reaches outside"):
        list(actdet.watch(video, crop="300,0,64,64"))


@pytest.mark.parametrize("actors", [None, 2])
def test_a_trained_detector_finds_what_it_finds_in_the_whole_video(actors, brief):
    stops = [(time, 60 + 200 * (time // 4 % 2), 70) for time in range(0, 13, 2)]
    video = film("v.mp4", 12, [(route(*stops), RED), (route((0, 30, 190), (12, 290, 190)), BLUE)])
    labels = write_labels("l.csv", [("v", "run", start, start + 2) for start in (2, 6, 10)])
    options = {"settings": {"mirror": False, "members": 1, "decode": False}, "actors": actors}
    model = actdet.train(video, labels, fast=True, **options).path
    best = actdet.detect(video, model=model, threshold=0).best(1)[0][1]
    threshold = 0.5 * best.score
    ends = [x for x in actdet.watch(video, model=model, threshold=threshold) if x.event == "end"]
    assert {x.label for x in ends} == {"run"}
    assert max(x.score for x in ends) == pytest.approx(best.score, rel=0.5)


def test_an_example_is_found_again(crossing, real_weights):
    events = actdet.watch(crossing, like=f"right={crossing}@2.5-5.5")
    assert any(start < 4 < end for start, end in spans(events, "right"))


def test_the_judge_sees_a_phrase_in_the_latest_pictures_and_stores_nothing(
    monkeypatch, siglip2_weights, session_cache
):
    class Vision:
        def run(self, clips):
            return [clip.mean() for clip in clips]

    def answer(pictures, phrases):
        asked.append(pictures)
        return np.full(len(phrases), 6 if min(pictures) > 128 else -6)

    asked, stored = [], set(session_cache.glob("answers/*"))
    monkeypatch.setattr(Judge, "is_available", True)
    monkeypatch.setattr(Judge, "networks", (Vision(), answer))
    video = write_video("v.mp4", [grey(220 if 200 <= n < 350 else 30) for n in range(600)])
    events = list(actdet.watch(video, find="the light is on", backbone="siglip2"))
    assert_near(spans(events, "the light is on"), [(8, 14)], 1.3)
    assert (len(asked) < 15, set(session_cache.glob("answers/*"))) == (True, stored)


def test_a_growing_file_is_followed_through_a_new_size_and_new_timestamps(crossing):
    with av.open(crossing) as video:
        larger = [x.to_ndarray(width=640, height=480, format="rgb24") for x in video.decode()]
    later = write_video("later.ts", larger, times=5000 + np.arange(375) / 25).read_bytes()
    content, path = crossing.read_bytes() + later + crossing.read_bytes(), Path("growing.ts")

    def grow():
        with path.open("ab", buffering=0) as file:
            for start in range(0, len(content), size := len(content) // 20):
                file.write(content[start : start + size])
                time.sleep(0.05)

    path.touch()
    threading.Thread(target=grow).start()
    found = spans(actdet.watch(path, zone=GATE), "gate")
    assert_near(found, np.add.outer([0, 7, 15, 22, 30, 37], [3.56, 4.44]), 0.4)


def test_a_hole_in_the_timestamps_is_unreadable_and_not_quiet():
    times = np.append(np.arange(50), np.arange(150, 200)) / 25
    video = write_video("v.mkv", [grey(n) for n in range(100)], times)
    assert_near(spans(actdet.watch(video, actors=1, output="t.json"), UNREADABLE), [(2, 6)], 0.05)
    assert actdet.read("t.json").videos["v"].lost == [(1.96, 6)]


def test_an_actor_who_was_there_before_a_gap_is_not_told_in_it_or_after_it(crossing, monkeypatch):
    def timed(self):
        with av.open(crossing) as video:
            frames = list(video.decode())
        yield from ((frame, n / 25, False) for n, frame in enumerate(frames[:100]))
        yield from ((None, time, True) for time in np.linspace(4.0001, 9, 47))
        yield from ((frame, 9.153 + n / 25, not n) for n, frame in enumerate(frames[:40]))

    monkeypatch.setattr(live.LiveVideo, "_timed", timed)
    starts = [x.label for x in actdet.watch(crossing, zone=GATE) if x.event == "start"]
    assert sorted(starts) == [UNREADABLE, "gate", "moving", "present"]


def test_two_actors_who_appear_together_are_two():
    actors = [(route((1, -20, 60), (4, 280, 60)), RED), (route((1, -20, 180), (4, 280, 180)), BLUE)]
    events = actdet.watch(film("two.mp4", 5, actors), actors=2)
    present = [x.subject for x in events if (x.event, x.label) == ("start", "present")]
    assert present == ["actor 1", "actor 2"]


def test_a_zone_outside_the_picture_is_refused_and_the_picture_shows_where_it_is(cli, crossing):
    status, _, messages = cli("watch", crossing, "--zone", "door=400,0,50,50", "-o", "frame.png")
    assert (status, "lies outside" in messages) == (1, True)
    assert Path("frame.png").read_bytes().startswith(b"\x89PNG")
    assert cli("watch", crossing, "--zone", GATE, "-o", "t.tracks.csv")[0] == 2


def gaps_with_delays(video, monkeypatch, delay_of):
    """Plays the video through a pipe. `delay_of` takes the detector and a step's runs."""
    add, (out, into) = SlidingDetector._add, os.pipe()

    def slowly(self, runs):
        time.sleep(delay_of(self, runs))
        add(self, runs)

    def play():
        with os.fdopen(into, "wb", 0) as pipe:
            for part in np.array_split(np.frombuffer(video.read_bytes(), np.uint8), 100):
                pipe.write(part)
                time.sleep(0.04)
            time.sleep(2)

    monkeypatch.setattr(SlidingDetector, "_add", slowly)
    monkeypatch.setattr(live, "MOST_LAG_S", 0.4)
    monkeypatch.setattr(live, "CAUGHT_UP_S", 0.2)
    with actdet.watch(f"/dev/fd/{out}", only=UNKNOWN) as events:
        threading.Thread(target=play).start()
        return spans(events, UNREADABLE)


def test_a_slow_machine_drops_video_and_says_so(crossing, monkeypatch, caplog):
    def delay_of(detector, runs):
        lags.append(detector._video.lag)
        return 0.3 * any(runs)

    lags = []
    monkeypatch.setattr(live, "START_UP_S", 0)
    assert len(gaps_with_delays(crossing, monkeypatch, delay_of))
    assert ("cannot keep up" in caplog.text, max(lags) <= 0.4) == (True, True)


def test_a_slow_first_step_loses_no_video(crossing, monkeypatch):
    delays = iter([1.0])
    monkeypatch.setattr(live, "START_UP_S", 60)  # however busy this machine is
    assert not len(gaps_with_delays(crossing, monkeypatch, lambda *_: next(delays, 0)))


def test_leaving_early_keeps_the_open_segment_and_the_earlier_file(crossing):
    for _ in range(2):
        with actdet.watch(crossing, zone=GATE, output="t.json") as events:
            assert next(events).event == "start"
    for name in ("t.json", "t.1.json"):
        assert "present" in actdet.read(name).labels


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stop_ends_all_segments_and_a_kill_keeps_those_that_have_ended(crossing, ending):
    with Watching("-", "--zone", GATE, "-o", "t.json", stdin=subprocess.PIPE) as watching:
        content = crossing.read_bytes()
        watching.process.stdin.buffer.write(content[: len(content) * 5 // 6])
        watching.process.stdin.flush()
        watching.wait_until(lambda: watching.count("start", "gate") == 2)
        watching.process.send_signal(ending)
        status = watching.process.wait(30)
    if ending == signal.SIGKILL:
        assert len(found_by(actdet.read("t.json"), "present")) == 1
    else:
        assert (status, len(spans(watching.events, "present"))) == (0, 2)


def test_an_mp4_that_a_pipe_cannot_carry_is_explained():
    with Watching("-", "--actors", 1, stdin=subprocess.PIPE) as watching:
        watching.process.stdin.buffer.write(noise_video("v.mp4", 200).read_bytes())
        watching.process.stdin.close()
        assert watching.process.wait(60) == 1
    assert "name that file" in "".join(watching.messages)


@pytest.fixture
def web_server(tmp_path):
    """Serves the test's folder, and lists the paths that were asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path != "/mjpeg":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with av.open(noise_video("m.avi", 15, codec="mjpeg")) as video:
                for packet in (bytes(x) for x in video.demux() if x.size):
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(packet)}"
                    self.wfile.write(f"{head}\r\n\r\n".encode() + packet + b"\r\n")
                    time.sleep(0.2)
            return None

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_a_recording_over_http_is_read_once(web_server, crossing):
    Path("v.ts").write_bytes(crossing.read_bytes())
    assert len(spans(actdet.watch(f"{web_server[0]}/v.ts", zone=GATE), "gate")) == 2


def test_an_mjpeg_camera_is_timed_by_its_arrival_and_is_asked_again(web_server):
    with actdet.watch(f"{web_server[0]}/mjpeg", actors=1) as events:
        [(start, end)] = spans(itertools.islice(events, 2), UNREADABLE)
    assert (2 < start < end, web_server[1][:2]) == (True, ["/mjpeg"] * 2)


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat"])
@pytest.mark.parametrize("is_local", [False, True])
def test_the_addresses_in_a_playlist_are_never_opened(web_server, name, is_local):
    address, asked = web_server
    Path("list.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}/v.ts\n")
    Path("list.ffconcat").write_text(f"ffconcat version 1.0\nfile {address}/v.ts\n")
    with pytest.raises(actdet.ActdetError, match="playlist"):
        list(actdet.watch(name if is_local else f"{address}/{name}", zone=GATE))
    assert asked == [f"/{name}"] * (not is_local)


@pytest.mark.parametrize(
    "form",
    [
        "rtsp://admin:{secret}@{host}/a",
        "http://{host}/video?user=admin&pwd={secret}",
        "rtsp://{host}/user=admin_password={secret}_channel=1",
        "rtsp://admin:a@{secret}@{host}/",
        "ftp://admin:{secret}@{host}/",
    ],
)
def test_a_password_is_in_no_message_and_no_traceback(cli, form):
    address = form.format(secret=PASSWORD, host=f"127.0.0.1:{free_port()}")
    with pytest.raises(actdet.ActdetError, match=r"127\.0\.0\.1|must start") as raised:
        list(actdet.watch(address, zone=GATE))
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))
    status, _, messages = cli("detect", address)
    assert (status, "actdet watch" in messages, PASSWORD in messages) == (1, True, False)


@pytest.mark.parametrize("scheme", ["rtsp://", "rtsp:/", ""])
@pytest.mark.parametrize("command", ["info", "summary", "track", "watch", "watch v.ts"])
def test_a_password_is_not_shown_after_a_slip(cli, command, scheme):
    address = f"{scheme}admin:{PASSWORD}@127.0.0.1:{free_port()}/a"
    status, _, messages = cli(*command.split(), address, *["--zone", GATE] * ("watch" in command))
    assert (bool(status), PASSWORD in messages) == (True, False)


@pytest.mark.parametrize("password", ["se/cret", "se?cret", "se#cret"])
def test_a_password_that_looks_like_a_host_is_not_shown(password):
    assert without_secrets(f"rtsp://admin:{password}@camera.local/a") == "rtsp://…"


def test_an_rtsp_camera_through_a_restart_of_its_server(tmp_path):
    need(MEDIAMTX, "MediaMTX, in $ACTDET_MEDIAMTX or on the PATH")
    pacing = route(*((2 * n, 30 + 260 * (n % 2), 120) for n in range(31)))
    with (
        RtspCamera(film("cam.mp4", 60, [(pacing, RED)]), tmp_path) as camera,
        Watching(camera.address, "--zone", GATE, "--actors", 1, "-o", "t.json") as watching,
    ):
        watching.wait_until(lambda: watching.count("end", "gate"))
        camera.kill_server()
        watching.wait_until(lambda: watching.count("start", UNREADABLE))
        camera.start_server()
        watching.wait_until(lambda: watching.count("end", UNREADABLE))
        before = watching.count("end", "gate")
        watching.wait_until(lambda: watching.count("end", "gate") > before + 1)
        with pytest.raises(actdet.ActdetError, match="401"):
            list(actdet.watch(camera.address.replace(PASSWORD, "wrong"), zone=GATE))
    [video] = actdet.read("t.json").videos.values()
    [(first, last)] = spans(watching.events, UNREADABLE)
    assert video.lost == [(first, last)]
    assert all(end <= first or last <= start for start, end in spans(watching.events, "gate"))
    assert abs(video.started.timestamp() + video.duration - time.time()) < 10
    assert PASSWORD not in Path("t.json").read_text() + "".join(watching.messages)
