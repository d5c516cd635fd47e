"""`actdet watch`: its accuracy, its delay, its load, its memory, and a server that keeps dying.

python benchmarks/watching.py [replay] [delay] [cameras] [week] [restarts]
"""

import argparse
import logging
import random
import resource
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from statistics import median

import numpy as np
from common import DATA, percent, print_header, print_row, processor

# isort: split
import footage
from factories import film, route, write_video
from streaming import RtspCamera, Watching
from training import folds_of

import actdet
from actdet.timeline import UNKNOWN, UNREADABLE, Segment, meeting

GATE, PERIOD = "gate=120,0,80,240", 8


def room(fold, is_held_out):
    return [
        DATA / f"room/{x}.mp4"
        for x, own in folds_of("room").items()
        if (own == fold) == is_held_out
    ]


def detector(fold):
    def train(path):
        options = {"fast": True, "settings": {"mirror": False}, "features": footage.FOLDER / "room"}
        actdet.train(room(fold, False), DATA / "room/labels.csv", output=path, **options)

    return footage.cached(f"room-fast-{fold}.safetensors", train)


def replayed(video, **options):
    """Its timeline, and each event with the video's time when it came."""
    with actdet.watch(video, output="watched.json", **options) as events:
        timed = [(event, events._watcher.video.time) for event in events]
    return actdet.read("watched.json"), timed


def replay(arguments):
    print_header("`room`", "`detect`", "`watch`", "Starts that end under the threshold")
    for title, options in ("At the default threshold", {}), ("At 0.05", {"threshold": 0.05}):
        whole, live, ends = actdet.Timeline(), actdet.Timeline(), []
        for fold in arguments.folds:
            options |= {"model": detector(fold), "features": footage.FOLDER / "room"}
            whole.videos |= actdet.detect(room(fold, True), **options).videos
            for video in room(fold, True):
                timeline, timed = replayed(video, **options)
                live.videos |= timeline.videos
                whole.made_by = live.made_by = timeline.made_by  # so other folds are not missed
                ends += [x.score < timeline.made_by.threshold for x, _ in timed if x.event == "end"]
        scores = (actdet.evaluate(x, DATA / "room/labels.csv").average_map for x in (whole, live))
        print_row(title, *map(percent, scores), f"{np.mean(ends):.0%}")


def crossings():
    """An actor crosses the picture in the first half of each period, and the gate at 1.56 s."""
    stops = [
        (PERIOD * n + at, (-20, 340)[(n + bool(at)) % 2], 120) for n in range(40) for at in (0, 4)
    ]
    return footage.cached(
        "crossings.mp4", lambda path: film(path, 40 * PERIOD, [(route(*stops), (200, 30, 30))])
    )


def delays(video, truth, seconds, *options):
    """From each true start to the first start of its label, while it lasts or just after.

    It stops after `seconds`. Those must end before the video does, which would make a gap.
    """
    with RtspCamera(video, ".") as camera, Watching(camera.address, *options) as watching:
        watching.wait_until(lambda: any("Watching" in line for line in watching.messages))
        ready = time.time() - camera.started + 2
        time.sleep(max(seconds - ready, 0))
    starts = [
        (x["label"], x["came"] - camera.started) for x in watching.events if x["event"] == "start"
    ]
    truth = [s for s in truth if ready < s.start < seconds - 6]
    found = [
        min(
            (
                t - s.start
                for label, t in starts
                if label == s.label and s.start - 1 < t < s.end + 4
            ),
            default=None,
        )
        for s in truth
    ]
    told = [x for x in found if x is not None]
    return (
        f"{median(told):.1f} s" if told else "",
        f"{len(told)} of {len(found)}",
        watching.count("start", UNREADABLE),
    )


def falls():
    """The videos with a fall, each after 4 s of its first picture."""
    labels, pictures, truth = actdet.read(DATA / "falls/labels.csv"), [], []
    for name, fall in [x for x in labels.rows() if x[1].label == "falling"]:
        with footage.Video(DATA / "falls" / name) as video:
            own = list(video.frames(25, lambda _: footage.picture.Framing((480, 360), (480, 360))))
        pictures += own[:1] * 100
        truth.append(
            Segment("a person falls", *(len(pictures) / 25 + x for x in (fall.start, fall.end)))
        )
        pictures += own
    return (
        footage.cached("falls.mp4", lambda path: write_video(path, pictures)),
        truth,
        len(pictures) / 25 - 1,
    )


def delay(arguments):
    print_header("From a true start to its line", "Median", "Told", "Gaps")
    moves = [Segment(UNKNOWN, PERIOD * n + 0.07, PERIOD * n + 4) for n in range(40)]
    print_row("Movement", *delays(crossings(), moves, 70))
    entries = [Segment("gate", PERIOD * n + 1.56, PERIOD * n + 2.44) for n in range(40)]
    print_row("A zone", *delays(crossings(), entries, 50, "--zone", GATE))
    video = room(fold := arguments.folds[0], True)[0]
    truth = actdet.read(DATA / "room/labels.csv").videos[video.name].segments
    seconds = actdet.info(video)["stated_duration_s"] - 1
    print_row("A trained detector", *delays(video, truth, seconds, "--model", detector(fold)))
    print_row("A phrase", *delays(*falls(), "--find", "a person falls"))


def cameras(arguments):
    """Eight processes watch five minutes of one camera's recording, as fast as they can."""
    video, started = footage.mostly_idle(1280, 720), time.perf_counter()
    with ExitStack() as stack:
        for watching in [stack.enter_context(Watching(video)) for _ in range(8)]:
            assert watching.process.wait() == 0
    seconds = time.perf_counter() - started
    print_header("Eight cameras at 720p, for 300 s", "Times real time")
    print_row(f"{seconds:.0f} s", f"{300 / seconds:.1f}")


# I3D would take hours over a week, so the mean of each clip stands in for its output.
WITHOUT_I3D = """
import numpy as np
from actdet import cli
from actdet.backbones.i3d import I3D
class Mean:
    def run(self, clips, on_device):
        return [np.full(1024 + 13 * x[0, ..., 0].size, x.mean() / 255, "f4") for x in clips]
I3D.runtime = lambda *_: Mean()
cli.main()
"""


def week(arguments):
    """A small camera with a frame a second, in which something passes every half hour."""
    pictures = np.full((1800, 48, 64, 3), 100, np.uint8)
    for second in range(5):
        pictures[second, :, 12 * second :][:, :12] = 250
    half_hour, taken = write_video("part.ts", pictures, rate=1).read_bytes(), []
    options = {"program": ("-c", WITHOUT_I3D), "stdin": subprocess.PIPE}
    with Watching("-", "-o", "week.json", **options) as watching:
        process = Path("/proc", str(watching.process.pid))
        for _ in range(round(48 * arguments.days)):
            watching.process.stdin.buffer.write(half_hour)
            if watching.events and watching.events[-1]["start_s"] > 3600:
                pages = int((process / "statm").read_text().split()[1])
                files = len(list((process / "fd").iterdir()))
                taken.append(f"{pages * resource.getpagesize() / 1e6:.0f} MB, {files} open files")
    print_header("After an hour", f"After {watching.events[-1]['start_s'] / 86400:.1f} days")
    print_row(taken[0], taken[-1])


def restarts(arguments):
    rng = random.Random(0)
    with (
        RtspCamera(crossings(), ".") as camera,
        Watching(camera.address, "--zone", GATE, "--actors", 1, "-o", "t.json") as watching,
    ):
        watching.wait_until(lambda: watching.events)
        for number in range(25):
            time.sleep(rng.uniform(5, 10))
            if number % 5 == 4:
                camera.server.send_signal(signal.SIGSTOP)
                time.sleep(rng.uniform(1, 8))
                camera.server.send_signal(signal.SIGCONT)
            else:
                camera.kill_server()
                time.sleep(rng.uniform(0, 2))
                camera.start_server()
    [video] = actdet.read("t.json").videos.values()
    offset = video.started.timestamp() - camera.started
    middles = np.arange(2, offset + video.duration - 2, PERIOD) - offset
    # The clock is good to about a second, and an actor must have travelled to be one.
    watched = [t for t in middles if t > 3 and not meeting(video.lost, t - 1.5, t + 1)]
    found = [(s.start + s.end) / 2 for s in video.segments if s.label == "gate"]
    near = np.abs(np.subtract.outer(middles, found)) < PERIOD / 2
    lost = sum(not near[list(middles).index(t)].any() for t in watched)
    print_header("20 kills and 5 stalls", "Crossings outside the gaps", "Lost", "Doubled")
    print_row(f"{len(video.lost)} gaps", len(watched), lost, np.count_nonzero(near.sum(axis=1) > 1))


def main():
    tables = {x.__name__: x for x in (week, replay, delay, cameras, restarts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=tables)
    parser.add_argument("--folds", nargs="+", type=int, default=range(4))
    parser.add_argument("--days", type=float, default=7)
    arguments = parser.parse_args()
    logging.getLogger("actdet").setLevel(logging.ERROR)
    print(processor())
    for name in arguments.tables:
        with tempfile.TemporaryDirectory() as folder, chdir(Path(folder)):
            tables[name](arguments)


if __name__ == "__main__":
    main()
