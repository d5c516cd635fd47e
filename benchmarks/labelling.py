"""The report's order of labelling on `room`, with the true labels in the place of the person.

python benchmarks/labelling.py [accuracy] [time] [--folds 2 3] [--keep DIR]
"""

import argparse
import json
import shutil
import tempfile
import time
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from common import features_of, percent, print_header, print_row, processor
from playwright.sync_api import sync_playwright
from training import SHORT_TRAINING, folds_of, labels_of, prepare

import actdet
from actdet.features import file
from actdet.reports.stretches import cut_into_stretches
from actdet.timeline import Timeline, VideoTimeline, merged, within

SETTINGS = SHORT_TRAINING["pyramid"] | {"reads": "rgb_actor+rgb_position", "mirror": False}
SHARES = (0.1, 0.2, 0.3, 0.45, 0.65)  # of the footage. After each, the person trains and detects
TARGETS = (0.7, 0.8, 0.9)  # of the accuracy with all footage
MEASURES = {"Average mAP": "average_map", "Frame mAP": "frame_map"}
ORDERS = {"offered": "Offered", "random": "Random", "whole": "Whole videos"}
RESAMPLES = 2000
CALL = """([text, counts, count]) => {
  const stretches = JSON.parse(text), started = performance.now();
  const offers = labellingOrder(stretches, new Map(counts), count);
  return [offers.map(({ stretch }) => stretches.indexOf(stretch)), performance.now() - started];
}"""


@cache
def room():
    """Each video's feature file, its true segments, and the video as a report first knows it."""
    paths = features_of("room")
    truth = {Path(k).stem: v.segments for k, v in actdet.read(labels_of("room")).videos.items()}
    headers = {name: file.FeatureFile.open(path).header for name, path in paths.items()}
    bare = {name: header.identified(VideoTimeline()) for name, header in headers.items()}
    return paths, truth, bare


def stretches_of(videos):
    described = {name: cut_into_stretches(video, video.duration) for name, video in videos.items()}
    return [stretch | {"video": name} for name, own in described.items() for stretch in own]


def length(stretches):
    return sum(stretch["end"] - stretch["start"] for stretch in stretches)


def labelled(checked):
    """What the person saves: the checked time, and every true segment that reaches into it."""
    videos = {}
    for name in sorted({stretch["video"] for stretch in checked}):
        coded = merged((x["start"], x["end"]) for x in checked if x["video"] == name)
        videos[name] = VideoTimeline(
            [s for s in room()[1][name] if within([s], coded)], coded=coded
        )
    return Timeline(videos)


def offered(page, stretches, checked):
    """The number of the stretch that order.js offers next."""
    labels = [s.label for _, s in labelled([stretches[i] for i in checked]).rows()]
    marked = [stretch | {"isChecked": i in checked} for i, stretch in enumerate(stretches)]
    counts = [[label, labels.count(label)] for label in set(labels)]
    return page.evaluate(CALL, [json.dumps(marked), counts, 1])[0][0]


def trained(labels, seed):
    """The detections in all videos at --threshold 0, and the detector's own threshold."""
    paths = room()[0]
    with tempfile.TemporaryDirectory() as scratch:
        inputs, output = [paths[name] for name in labels.videos], Path(scratch, "d.safetensors")
        training = actdet.train(inputs, labels, output=output, seed=seed, settings=SETTINGS)
        return actdet.detect(list(paths.values()), model=output, threshold=0), training.threshold


def session(page, order, fold, seed):
    """Labels the other folds, and yields the share that is checked and the fold's detections."""
    fold_of, rng = folds_of("room"), np.random.default_rng([seed, fold])
    # Each seed has the videos in another order, and so starts with other stretches.
    names = rng.permutation([name for name in fold_of if fold_of[name] != fold]).tolist()
    stretches = stretches_of({name: room()[2][name] for name in names})
    count, total, checked = len(stretches), length(stretches), []
    fixed = rng.permutation(count).tolist() if order == "random" else range(count)
    is_offered = order == "offered"
    for share in (1,) if order == "all" else SHARES:
        while len(checked) < count and length(stretches[i] for i in checked) < share * total:
            checked.append(offered(page, stretches, checked) if is_offered else fixed[len(checked)])
        labels = labelled([stretches[i] for i in checked])
        found, threshold = trained(labels, seed)
        scored = {name: found.videos[name] for name in fold_of if fold_of[name] == fold}
        facts = length(stretches[i] for i in checked) / total, len(labels.rows())
        yield facts, Timeline(scored, found.made_by)
        if is_offered:
            shown = found.above(threshold).videos
            stretches = stretches_of({name: shown[name] for name in names})


def stored_session(page, order, fold, seed, folder):
    stem = f"{order} {fold} {seed}"
    if not (stored := folder / f"{stem}.facts").exists():
        rounds = list(session(page, order, fold, seed))
        for number, (_, found) in enumerate(rounds):
            actdet.write(found, folder / f"{stem} {number}.json")
        stored.write_text(json.dumps([facts for facts, _ in rounds]))
    rounds = enumerate(json.loads(stored.read_text()))
    return [(facts, actdet.read(folder / f"{stem} {number}.json")) for number, facts in rounds]


def curve(page, order, folds, seed, folder):
    """For each round: the share of the footage, the labelled segments and each of `MEASURES`."""
    rows = []
    for parts in zip(*(stored_session(page, order, k, seed, folder) for k in folds), strict=True):
        videos = {name: video for _, found in parts for name, video in found.videos.items()}
        scores = actdet.evaluate(Timeline(videos, parts[0][1].made_by), labels_of("room"))
        facts = np.mean([facts for facts, _ in parts], axis=0)
        rows.append([*facts, *(getattr(scores, name) for name in MEASURES.values())])
    return rows


def needed(runs, complete, column, target):
    """The share of the footage at which the mean curve first reaches `target` of the last score."""
    points = np.vstack([np.zeros(runs.shape[2]), runs.mean(axis=0), complete.mean(axis=0)])
    shares, scores = points[:, 0], points[:, column]
    after = np.argmax(scores >= target * scores[-1])
    return np.interp(
        target * scores[-1], scores[after - 1 : after + 1], shares[after - 1 : after + 1]
    )


def accuracy(page, arguments):
    with tempfile.TemporaryDirectory() as scratch:
        folder, runs = arguments.keep or Path(scratch), {}
        for seed in arguments.seeds:
            for order in (*ORDERS, "all"):
                runs.setdefault(order, []).append(curve(page, order, arguments.folds, seed, folder))
    runs = {order: np.array(own) for order, own in runs.items()}
    complete = runs.pop("all")
    for column, title in enumerate(["Labelled segments", *MEASURES], 1):
        print_header(title, "Runs", *(f"{share:.0%}" for share in SHARES), "All")
        for order, own in runs.items():
            cells = [*own[:, :, column].T, complete[:, 0, column]]
            print_row(ORDERS[order], len(own), *(with_error(x, column > 1) for x in cells))
        print()
    print_footage(runs, complete)


def with_error(values, is_score):
    if not is_score:
        return f"{values.mean():.0f}"
    error = f" ± {percent(values.std(ddof=1) / len(values) ** 0.5)}" if len(values) > 1 else ""
    return percent(values.mean()) + error


def print_footage(runs, complete):
    """The intervals hold 90% of resamples of the runs. They do not cover other videos."""
    rng = np.random.default_rng(0)

    def shares(column, target, draw):
        last = draw(complete)
        own = {order: needed(draw(x), last, column, target) for order, x in runs.items()}
        return [*own.values(), 1 - own["offered"] / own["random"]]

    print_header("Footage needed for", *(ORDERS[order] for order in runs), "Saved against random")
    for column, measure in enumerate(MEASURES, 2):
        for target in TARGETS:
            draws = [
                shares(column, target, lambda x: rng.choice(x, len(x))) for _ in range(RESAMPLES)
            ]
            values = shares(column, target, lambda x: x), *np.quantile(draws, [0.05, 0.95], axis=0)
            cells = (f"{x:.0%} ({a:.0%} to {b:.0%})" for x, a, b in zip(*values, strict=True))
            print_row(f"{target:.0%} of {measure.lower().replace('map', 'mAP')}", *cells)


def timing(page, _):
    """100 videos of an hour each, with a detection every five seconds."""
    segments = [
        actdet.Segment(f"label {i % 9}", 5 * i, 5 * i + 4, i % 80 / 100) for i in range(720)
    ]
    timeline = Timeline({str(number): VideoTimeline(segments) for number in range(100)})
    print_header("100 hours", "Seconds")
    started = time.perf_counter()
    described = {name: cut_into_stretches(video, 3600) for name, video in timeline.videos.items()}
    print_row("Cutting them into stretches", f"{time.perf_counter() - started:.2f}")
    stretches = [
        stretch | {"video": name, "isChecked": number % 50 == 0}
        for name, own in described.items()
        for number, stretch in enumerate(own)
    ]
    for count in 1, 10:
        milliseconds = page.evaluate(CALL, [json.dumps(stretches), [], count])[1]
        print_row(f"Offering {count} in the browser", f"{milliseconds / 1000:.2f}")


PARTS = {"accuracy": accuracy, "time": timing}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--folds", nargs="+", type=int, default=[2, 3], help="tune on 0 and 1")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(6)))
    parser.add_argument("--keep", type=Path, help="stores each run's timelines, and reuses them")
    arguments = parser.parse_args()
    prepare(1)
    print(processor())
    room()  # extracts before the browser starts
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_script_tag(
            content=files("actdet.reports").joinpath("web/order.js").read_text("utf-8")
        )
        for part in arguments.parts:
            print()
            PARTS[part](page, arguments)


if __name__ == "__main__":
    main()
