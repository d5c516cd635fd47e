"""Search by phrase on real video, on the footage that it was tuned on and on the rest.

python benchmarks/phrases.py [--model tb-ssad] [falls] [states] [pairs] [presence] [reels] [absent]

The first run takes half an hour on 2 cores. Later ones find the judge's answers in the cache.
"""

import argparse
import csv
import logging
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
from common import DATA, features_of, percent, print_header, print_row
from ready import TUNING_CLASSES, TUNING_FOLDS, labels_of

import actdet
from actdet.search.judge import Judge
from actdet.timeline import spans_of, tiou

FALLS = [
    *("a person falls", "falling down", "somebody trips and falls", "a person lying on the ground"),
    # These were not used in tuning.
    *("a person falls to the floor", "a person has fallen down", "someone falls over"),
    "a person collapses on the ground",
]
STATES = {
    "reading": "a person reads a book",
    "eating": "a person eats",
    "sitting": "a person sits",
    "standing": "a person stands",
    "walking": "a person walks",
}
PAIRS = {
    "handshake": "two people shake hands",
    "hug": "two people hug",
    "kick": "a person kicks another",
    "point": "a person points at another",
    "punch": "a person punches another",
    "push": "a person shoves another",
}
REWORDED = {
    "clay pottery making": "someone forms a vase out of wet clay",
    "drop kicking": "a person jumps and kicks with both legs",
    "dunking basketball": "a player jumps and stuffs the ball into the basket",
    "eating carrots": "someone chews on a carrot",
    "javelin throw": "an athlete runs up and throws a javelin",
    "juggling soccer ball": "someone keeps a football in the air with their feet",
    "playing trombone": "a musician blows a brass instrument with a slide",
    "pushing cart": "a person wheels a trolley along",
    "shuffling cards": "hands mix a deck of playing cards",
    "using segway": "a person rides a two-wheeled self-balancing scooter",
}
ABSENT = [
    *("someone folds laundry", "a person vacuums the floor", "someone types on a laptop"),
    *("a person swims in a pool", "a dog catches a ball"),
]
PERSON = "a person"
# When anyone is in view in visitors.mp4, in seconds. Model-labelled, from two frames a second.
PRESENT = [
    (6, 19.75),
    (22.75, 44.75),
    (50.25, 69.75),
    (74.5, 86.75),
    (92.25, 119.75),
    (123.5, 135.75),
]
SOUGHT = {
    "home+falls": {x: x for x in FALLS} | STATES,
    "pairs": PAIRS,
    "fixed": {x: x for x in (PERSON, *FALLS)},
    "reels": REWORDED | {x: x for x in ABSENT},
    "room": {x: x for x in ABSENT},
}


def is_tuning(video):
    """The reels are divided by class, and not by video."""
    if video.startswith("pair"):
        return int(video.split("_")[1]) <= 5
    return video.startswith(("s1", "s2")) or room_folds().get(video) in TUNING_FOLDS


@cache
def room_folds():
    with (DATA / "room/labels.csv").open() as sheet:
        return {Path(row["video"]).stem: row["fold"] for row in csv.DictReader(sheet)}


def is_searched(video):
    """Half of `room` is enough to count false segments."""
    return video != "mouse" and room_folds().get(video) not in ("1", "3")


@cache
def found_in(name, model, tuning=None, threshold=None):
    """One search for all of a set's phrases, which then share the pictures."""
    files = [features_of(part, backbone="i3d+siglip2") for part in name.split("+")]
    paths = [
        path
        for part in files
        for video, path in part.items()
        if is_searched(video) and tuning in (None, is_tuning(video))
    ]
    find = [f"{label}={text}" for label, text in SOUGHT[name].items()]
    return actdet.detect(paths, model=model, find=find, threshold=threshold)


def spans(video, label):
    return spans_of(segment for segment in video.segments if segment.label == label)


def falls(model, tuning):
    """A fall is found by a segment that starts within 1.5 s of it."""
    truth, found = (
        labels_of("home+falls").videos,
        dict(found_in("home+falls", model, tuning).videos),
    )
    found |= {} if tuning else found_in("fixed", model).videos
    hits, false, total = dict.fromkeys(FALLS, 0), dict.fromkeys(FALLS, 0), 0
    for name, video in found.items():
        true = spans(truth.get(name, actdet.VideoTimeline()), "falling")
        total += len(true)
        for wording in FALLS:
            shown = spans(video, wording)
            hits[wording] += (np.abs(shown[:, :1] - true[:, 0]) <= 1.5).any(axis=0).sum()
            false[wording] += np.count_nonzero(~tiou(shown, true).any(axis=1))
    found, wrong = (", ".join(map(str, counts.values())) for counts in (hits, false))
    return f"{found} of {total}; false {wrong}"


def states(model, tuning):
    if model != "pdan":  # which alone scores each step
        return ""
    found, truth = found_in("home+falls", model, tuning, 0), labels_of("home+falls")
    truth.videos = {name: truth.videos[name] for name in found.videos}
    scores = actdet.evaluate(found, truth).per_class
    return percent(
        fmean(x.frame_ap for label, x in scores.items() if label in STATES and x.segments)
    )


def pairs(model, tuning):
    truth, right = labels_of("pairs").videos, []
    for name, video in found_in("pairs", model, tuning, 0).videos.items():
        right.append(any(x.label == truth[name].segments[0].label for x in video.segments[:1]))
    return f"{fmean(right):.0%}"


def presence(model, tuning):
    if tuning:
        return ""
    video = found_in("fixed", model).videos["visitors"]
    times = np.arange(0, video.duration, 0.1)[:, None]
    found, true = (
        ((x[:, 0] <= times) & (times < x[:, 1])).any(axis=1)
        for x in (spans(video, PERSON), np.array(PRESENT))
    )
    return f"{2 * (found & true).sum() / (found.sum() + true.sum()):.2f}"


def reels(model, tuning):
    scores = actdet.evaluate(found_in("reels", model, None, 0), labels_of("reels")).per_class
    classes = {True: slice(TUNING_CLASSES), False: slice(TUNING_CLASSES, None), None: slice(None)}
    return percent(fmean(scores[label].average_ap for label in [*REWORDED][classes[tuning]]))


def absent(model, tuning):
    rates = []
    for found in (found_in("reels", model), found_in("room", model, tuning)):
        minutes = sum(video.duration for video in found.videos.values()) / 60
        count = sum(segment.label in ABSENT for _, segment in found.rows())
        rates.append(f"{count / len(ABSENT) / minutes * 10:.2f}")
    return ", ".join(rates)


def calibration(model, tuning):
    """A segment is right if at least half of it lies in true ones."""
    right = defaultdict(list)
    for name in ("home+falls", "pairs", "reels", "room"):
        truth = labels_of(name).videos
        for video, segment in found_in(name, model, None if name == "reels" else tuning).rows():
            if name == "reels" and tuning not in (None, segment.label in [*REWORDED][:5]):
                continue
            true = spans(truth[video], "falling" if segment.label in FALLS else segment.label)
            shared = np.diff(true.clip(segment.start, segment.end)).sum()
            right[segment.score >= 0.7, segment.score >= 0.9].append(
                2 * shared >= segment.end - segment.start
            )
    return "; ".join(f"{fmean(x):.0%} of {len(x)}" for _, x in sorted(right.items()))


ROWS = {
    falls: "Falls found by each wording; false segments, in `visitors` too",
    states: "Five states: frame mAP",
    pairs: "`pairs`: the right phrase of six ranks first",
    presence: '"a person" in `visitors`: frame F1',
    reels: "`reels`: average mAP",
    absent: "Absent phrases: segments each in 10 minutes of `reels`, of `room`",
    calibration: "Segments that are right, with scores from 0.5, from 0.7 and from 0.9",
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--model", default="pdan")
    parser.add_argument("--tuning-only", action="store_true")
    parser.add_argument("--no-judge", action="store_true")
    arguments = parser.parse_args()
    if arguments.no_judge:
        Judge.is_available = False
    logging.getLogger("actdet").setLevel(logging.ERROR)
    parts = {"Tuning": True} | ({} if arguments.tuning_only else {"Rest": False, "All": None})
    print_header("Measure", *parts)
    for measure, title in ROWS.items():
        if measure.__name__ in arguments.rows or not arguments.rows:
            print_row(title, *(measure(arguments.model, tuning) for tuning in parts.values()))


if __name__ == "__main__":
    main()
