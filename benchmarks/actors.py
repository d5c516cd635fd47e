"""Following each actor: the tracker on real video, and detectors for each actor.

python benchmarks/actors.py [tracks] [speed] [badminton] [room] [tiled] [--folds 0 1] [--seeds 0]
"""

import argparse
import csv
import logging
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import replace
from functools import partial
from statistics import fmean

import av
import numpy as np
from common import DATA, cost_of, percent, print_header, print_row, processor

# isort: split
import footage
import regions
from factories import looped, write_video
from phrases import PRESENT
from training import folds_of

import actdet
from actdet.support.files import cache_folder

PLAYERS = {"far": "actor 1", "near": "actor 2"}
ARENA, CENTRE = (309, 235), 147  # the centre is about half of the arena's area
POINT_WIDTH = 0.8
DECODING = """
import av, sys
with av.open(sys.argv[1]) as video:
    video.streams.video[0].thread_type = "AUTO"
    for frame in video.decode(video=0): pass
"""


def is_at_player(track, stroke):
    """Its centre is over his feet. These are marked on the floor, even when he jumps."""
    box = track.box_at(float(stroke["start_s"]))
    x, y = np.nan * np.ones(2) if box is None else box[:2] + box[2:] / 2
    return abs(x - float(stroke["foot_x"])) < 80 and 0 < float(stroke["foot_y"]) - y < 200


def tracks(arguments):
    print_header("Video", "Measure", "Result")
    found = actdet.track(DATA / "fixed/mouse.mp4", zone=f"centre={ARENA[0]},{ARENA[1]},{CENTRE}")
    [track] = found.videos["mouse"].tracks
    times, *true = np.loadtxt(DATA / "fixed/mouse-track.csv", delimiter=",", skiprows=1).T
    centres = [np.interp(times, track.times, column) for column in track.centres.T]
    error = np.median(np.hypot(*np.subtract(centres, true)))
    [seconds] = [row.total_s for row in actdet.summarise(found) if row.label == "centre"]
    expected = 0.2 * np.count_nonzero(np.hypot(*np.subtract(true, np.c_[list(ARENA)])) < CENTRE)
    print_row(
        "mouse",
        "Median error; time in the centre",
        f"{error:.1f} px; {seconds} s for {expected:.1f}",
    )

    visits = [x.span for x in actdet.track(DATA / "fixed/visitors.mp4").videos["visitors"].tracks]
    error = np.abs(np.subtract(visits, PRESENT)).max() if len(visits) == len(PRESENT) else np.nan
    print_row("visitors", "Actors; the worst entry or exit", f"{len(visits)}; {error:.2f} s off")

    with (DATA / "badminton/labels.csv").open() as sheet:
        strokes = [row for row in csv.DictReader(sheet) if row["subject"]]
    rallies = actdet.track(DATA / "badminton", actors=2).videos
    for title, folds in (("folds 0 and 1", "01"), ("folds 2 and 3", "23")):
        at = [
            (row, [x.name for x in rallies[row["video"][:-4]].tracks if is_at_player(x, row)])
            for row in strokes
            if row["fold"] in folds
        ]
        shares = fmean(bool(x) for _, x in at), fmean(PLAYERS[s["subject"]] in x for s, x in at)
        measure = "Strokes with a track at the player; with the right name"
        print_row(f"badminton, {title}", measure, "; ".join(f"{x:.0%}" for x in shares))


def decode(path):
    with av.open(path) as video:
        yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))


def as_a_camera(stream):
    stream.codec_context.options = {"preset": "veryfast", "g": "50"}


def speed(arguments):
    print(processor())
    print_header("720p", "Decoding", "`track`", "Ratio", "Memory")
    pictures = (x for rally in sorted(DATA.glob("badminton/*.mp4")) for x in decode(rally))
    match = footage.cached("match.mp4", lambda to: write_video(to, pictures, configure=as_a_camera))
    for times in (1, 5):
        video = footage.cached(f"match-{times}.mp4", partial(looped, match, times=times))
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ["ACTDET_CACHE"], kept = folder, cache_folder()
            decoding = cost_of("-c", DECODING, video).seconds
            cost = cost_of("-m", "actdet", "track", video, "--actors", 2)
            os.environ["ACTDET_CACHE"] = str(kept)
        length = f"{actdet.info(video)['stated_duration_s'] / 60:.0f} minutes"
        costs = f"{decoding:.1f} s", f"{cost.seconds:.1f} s", f"{cost.seconds / decoding:.2f}"
        print_row(length, *costs, f"{cost.megabytes:.0f} MB")


def labels_of(source, names_actors=True):
    labels = actdet.read(DATA / source / "labels.csv")
    for video in labels.videos.values():
        subjects = PLAYERS if names_actors else {}
        video.segments = [replace(s, subject=subjects.get(s.subject)) for s in video.segments]
    return labels


def place_for(source, actors):
    (folder := cache_folder() / "benchmarks" / f"{source}-actors-{actors}").mkdir(
        parents=True, exist_ok=True
    )
    return folder


def detector_for(source, actors, names_actors, seed, fold):
    """It is trained on the other folds. Like its features, it is kept."""
    path = place_for(source, actors) / f"{names_actors} {seed} {fold}.safetensors"
    videos = [DATA / source / f"{x}.mp4" for x, own in folds_of(source).items() if own != fold]
    if not path.exists():
        options = {"actors": actors, "seed": seed, "point_width": POINT_WIDTH}
        with chdir(path.parent):
            actdet.train(videos, labels_of(source, names_actors), output=path, **options)
    return path


def one_fold(source, actors, names_actors, seed, fold):
    logging.getLogger("actdet").setLevel(logging.ERROR)
    model = detector_for(source, actors, names_actors, seed, fold)
    videos = [DATA / source / f"{x}.mp4" for x, own in folds_of(source).items() if own == fold]
    with chdir(model.parent):
        return actdet.detect(videos, model=model, threshold=0)


def cross_validated(arguments, *run):
    """A pooled timeline for each seed. The first fold extracts most of the features for all."""
    jobs = [(*run, seed, fold) for seed in arguments.seeds for fold in arguments.folds]
    os.environ["OMP_NUM_THREADS"] = "1"
    first = one_fold(*jobs[0])
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        found = [first, *(job.result() for job in [pool.submit(one_fold, *x) for x in jobs[1:]])]
    for start in range(0, len(found), len(arguments.folds)):
        parts = found[start : start + len(arguments.folds)]
        yield replace(first, videos={k: video for x in parts for k, video in x.videos.items()})


def right_player(found):
    """For each stroke, whose is the best detection of any kind near it."""
    right = []
    for name, stroke in labels_of("badminton").rows():
        if video := found.videos.get(name.removesuffix(".mp4")):
            near = [s for s in video.segments if abs(s.start - stroke.start) <= POINT_WIDTH / 2]
            right.append(bool(near) and max(near, key=lambda s: s.rank).subject == stroke.subject)
    return fmean(right)


def badminton(arguments):
    print_header("Detector", "mAP, whoever hit", "mAP with the player", "The right player")
    for title, *run in (
        ("`--actors 2`, labels name the player", 2, True),
        ("`--actors 2`, labels do not", 2, False),
        ("The whole picture", None, False),
    ):
        figures = []
        for found in cross_validated(arguments, "badminton", *run):
            both = (labels_of("badminton", names_actors) for names_actors in (False, True))
            scores = (actdet.evaluate(found, x, point_width=POINT_WIDTH) for x in both)
            figures.append([*(x.average_map for x in scores), right_player(found)])
        cells = list(map(percent, np.mean(figures, axis=0)))
        print_row(title, *(cells if run[1] else [cells[0], "", ""]))


def scores_of(timelines):
    scores = [actdet.evaluate(found, labels_of("room")) for found in timelines]
    return [
        percent(fmean(getattr(x, name) or 0 for x in scores))
        for name in ("frame_map", "average_map")
    ]


def detection_cost(model, *videos):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.rmtree(cache_folder() / "tracks", ignore_errors=True)
        cost = cost_of("-m", "actdet", "detect", "--model", model, "--threshold", 0, *videos)
        return f"{cost.seconds:.1f} s", actdet.read("preds.json")


def room_videos(fold):
    return [DATA / f"room/{x}.mp4" for x, own in folds_of("room").items() if own == fold]


def room(arguments):
    print_header("`room`", "Frame mAP", "Average mAP", "Time for one fold")
    figures = scores_of(cross_validated(arguments, "room", 1, True))
    model = detector_for("room", 1, True, arguments.seeds[0], fold := arguments.folds[0])
    print_row("`--actors 1`", *figures, detection_cost(model, *room_videos(fold))[0])
    print_row("The whole picture", "", "", detection_cost("pdan", *room_videos(fold))[0])


def tiled(arguments):
    """Each segment counts for the video in whose quarter its actor mostly is."""
    videos = room_videos(fold := int(regions.FOLD))
    tiles = footage.cached(
        "tiled.mp4", lambda to: write_video(to, regions.tiled(videos), configure=regions.configure)
    )
    print_header("Four videos of `room`", "Average mAP")
    results = {"Apart, `--actors 1`": [], "Apart, `--actors auto`": [], "Tiled": []}
    for seed in arguments.seeds:
        model = detector_for("room", 1, True, seed, fold)
        with chdir(place_for("room", "auto")):
            alone, apart, together = (
                actdet.detect(inputs, model=model, actors=actors, threshold=0)
                for inputs, actors in ((videos, 1), (videos, "auto"), (tiles, "auto"))
            )
        split = {name: replace(x, segments=[], regions=[]) for name, x in apart.videos.items()}
        [video], tile = together.videos.values(), (regions.WIDTH, regions.HEIGHT)
        by_name = {track.name: track for track in video.tracks}
        for segment in video.segments:
            track = by_name[segment.subject]
            column, row = track.square_centre_at((segment.start + segment.end) / 2) >= tile
            split[videos[2 * row + column].stem].segments.append(replace(segment, subject=None))
        for title, found in zip(results, (alone, apart, replace(apart, videos=split)), strict=True):
            results[title].append(found)
    for title, timelines in results.items():
        print_row(title, scores_of(timelines)[1])


def main():
    tables = {x.__name__: x for x in (tracks, speed, badminton, room, tiled)}
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="*", default=tables)
    parser.add_argument("--folds", nargs="+", type=int, default=range(4))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    arguments = parser.parse_args()
    logging.getLogger("actdet").setLevel(logging.ERROR)
    for name in arguments.tables:
        tables[name](arguments)


if __name__ == "__main__":
    main()
