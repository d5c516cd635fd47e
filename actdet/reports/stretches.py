"""Cuts videos into the stretches that the page offers for labelling. order.js ranks them.

What a stretch shows is told by k-means clusters of the steps of all videos, in any features that
are already stored. docs/accuracy.md says what that is worth.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actdet.errors import InputError
from actdet.features import file
from actdet.features.recipe import ACTOR, POSITION, Recipe
from actdet.support import progress
from actdet.support.arrays import Flags, Floats, Integers
from actdet.support.files import fingerprint_if_readable
from actdet.timeline import Region, Timeline, VideoTimeline, without

log = logging.getLogger(__name__)

STRETCH_S = 20
MIN_SCORE, MAX_LABELS = 0.2, 4  # of what is found in a stretch, since a ranked list has every guess
CLUSTERS, ITERATIONS = 32, 8
WITHOUT_FEATURES = CLUSTERS  # the cluster of all that is in videos without features
COMPONENTS = 32
CHANGE_WEIGHT = 0.6  # of how a step's surroundings change, beside what it shows
IDLE_BELOW = 0.5  # the share of a stretch's steps that are new
SAMPLED_FILES, SAMPLED_STEPS = 16, 8192  # for the components and the centres


class _Steps(NamedTuple):
    """The steps of one feature file."""

    rows: NDArray[Any]  # their features, and in the end their clusters
    times: Floats  # steps × (start, end)
    is_new: Flags  # a skipped step repeats the one before, so idle footage has few that are new


def describe(
    timeline: Timeline, durations: Mapping[str, float], feature_folders: Iterable[Path] = ()
) -> dict[str, list[dict[str, Any]]]:
    """Each video's stretches in order of time, without those that are mostly unreadable.

    `found` holds pairs of a label and its best score, and `clusters` pairs of a cluster's number
    and the seconds spent in it. Feature files are only read, and a video may have none.
    """
    clustered = _clustered(_feature_files(timeline, feature_folders))
    described = {}
    for name, video in timeline.videos.items():
        # The edges stay where they are if a later report knows the duration better.
        count = max(round(durations[name] / STRETCH_S), 1)
        edges = [*range(0, count * STRETCH_S, STRETCH_S), durations[name]]
        seconds = np.zeros((count, CLUSTERS + 1))
        for steps in clustered.get(name, ()):
            seconds += _seconds(steps, count)
        if clustered and name not in clustered:
            seconds[:, WITHOUT_FEATURES] = np.diff(edges)
        parts = zip(itertools.pairwise(edges), _found(video, count), seconds.round(1), strict=True)
        described[name] = [
            {
                "start": start,
                "end": end,
                "found": found,
                "clusters": [[k, x] for k, x in enumerate(own.tolist()) if x],
            }
            for (start, end), found, own in parts
            if 2 * sum(b - a for a, b in without([(start, end)], video.lost)) > end - start
        ]
    return described


def _seconds(steps: _Steps, count: int) -> Floats:
    """The time that each stretch spends in each cluster. Less of it counts if little is new."""
    index, seconds = _index(steps.times.mean(axis=1), count), np.zeros((count, CLUSTERS + 1))
    np.add.at(seconds, (index, steps.rows), np.diff(steps.times)[:, 0])
    new = np.bincount(index, steps.is_new, count) / np.bincount(index, None, count).clip(1)
    return seconds * (new[:, None] / IDLE_BELOW).clip(max=1)


def _index(times: Floats, count: int) -> Integers:
    """Which of a video's `count` stretches holds each time."""
    return (times // STRETCH_S).clip(0, count - 1).astype(int)


def _found(video: VideoTimeline, count: int) -> list[list[list[Any]]]:
    """A segment counts in the stretch that holds its middle."""
    segments = sorted((s for s in video.segments if s.rank >= MIN_SCORE), key=lambda s: -s.rank)
    middles = np.array([(s.start + s.end) / 2 for s in segments])
    best: list[dict[str, float]] = [{} for _ in range(count)]
    for segment, index in zip(segments, _index(middles, count).tolist(), strict=True):
        best[index].setdefault(segment.label, round(min(segment.rank, 1), 2))
    return [[list(pair) for pair in own.items()][:MAX_LABELS] for own in best]


def _feature_files(timeline: Timeline, folders: Iterable[Path]) -> list[tuple[str, Path]]:
    """Pairs of a video and a file of it or of one of its regions, all of the commonest recipe."""
    stored: dict[tuple[str | None, float | None, Region | None], dict[Recipe, Path]] = {}
    for path in sorted({path for folder in folders for path in folder.rglob("*.npz")}):
        with suppress(InputError):
            header = file.load_header(path)
            if not header.recipe.is_mirrored:
                key = header.source.fingerprint, header.source.fps, header.source.region
                stored.setdefault(key, {})[header.recipe] = path
    if not stored:
        return []
    fitting: list[tuple[str, dict[Recipe, Path]]] = []
    for name, video in timeline.videos.items():
        content = video.fingerprint or fingerprint_if_readable(Path(video.path or name))
        regions: list[Region | None] = [*video.regions] or [None]
        fitting += [(name, stored.get((content, video.fps, region), {})) for region in regions]
    counts = Counter(recipe for _, own in fitting for recipe in own)
    recipe = max(counts, key=lambda recipe: (counts[recipe], -len(recipe.tag)), default=None)
    return [(name, own[recipe]) for name, own in fitting if recipe and recipe in own]


def _clustered(files: list[tuple[str, Path]]) -> dict[str, list[_Steps]]:
    """For each file of each video, its steps' clusters. They are fitted to new steps alone."""
    if not files:
        return {}
    entry, rng = _entry([path for _, path in files]), np.random.default_rng(0)
    sampled = files[:: -(-len(files) // SAMPLED_FILES)]
    samples = [
        _sample(steps.rows[steps.is_new], SAMPLED_STEPS // len(sampled), rng)
        for _, steps in _read(sampled, entry)
    ]
    if not sum(map(len, samples)):
        return {}
    projection = _projection(np.vstack(samples))
    embedded = [
        (name, steps._replace(rows=_with_change(steps.rows @ projection)))
        for name, steps in _read(files, entry)
    ]
    everything = np.vstack([steps.rows[steps.is_new] for _, steps in embedded])
    centres = _centres(_sample(everything, SAMPLED_STEPS, rng), rng)
    clustered = defaultdict(list)
    for name, steps in embedded:
        clustered[name].append(steps._replace(rows=_nearest(steps.rows, centres)))
    return clustered


def _entry(paths: list[Path]) -> str:
    """The actor's streams if all files have them, since they tell actions apart better."""
    with suppress(InputError):
        names = [file.stream_names(path) for path in paths]
        main = names[0][0]
        actor = f"{main}{ACTOR}+{main}{POSITION}"
        return actor if all(file.streams_in([actor]) <= set(own) for own in names) else main
    return Recipe.streams


def _read(files: list[tuple[str, Path]], entry: str) -> Iterator[tuple[str, _Steps]]:
    with progress.bar("Reading features", len(files)) as report:
        for done, (name, path) in enumerate(files, 1):
            try:
                features = file.load(path, file.streams_in([entry]))
                rows = features.select([entry], 1).streams[entry]
            except InputError as error:
                log.debug("The order of labelling does without these features. %s", error)
                continue
            is_new = np.ones(len(rows), bool) if features.skipped is None else ~features.skipped
            yield name, _Steps(rows, features.times, is_new)
            report(done)


def _sample(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    return rows[rng.permutation(len(rows))[:count]]


def _projection(rows: Floats) -> Floats:
    """Onto the principal components of the standardised rows, whitened half-way."""
    deviations = rows.std(axis=0) + 1e-3
    standard = (rows - rows.mean(axis=0)) / deviations
    variances, components = np.linalg.eigh(standard.T @ standard / len(rows))
    scales = variances[-COMPONENTS:].clip(1e-3) ** 0.25
    return (components[:, -COMPONENTS:] / scales / deviations[:, None]).astype(np.float32)


def _with_change(rows: Floats) -> Floats:
    """Smooths the rows, and adds their change over four steps, which tells up from down."""
    padded = np.pad(rows, ((3, 3), (0, 0)), mode="edge")
    smooth = (padded[:-2] + 2 * padded[1:-1] + padded[2:]) / 4
    return np.hstack([smooth[2:-2], CHANGE_WEIGHT * (smooth[4:] - smooth[:-4])])


def _centres(rows: Floats, rng: np.random.Generator) -> Floats:
    """k-means++, whose first centres lie far apart, so that something rare can get its own."""
    centres, distances = rows[:1], np.full(len(rows), np.inf)
    while len(centres) < CLUSTERS:
        distances = np.minimum(distances, np.square(rows - centres[-1]).sum(axis=1))
        if not distances.any():
            break
        centres = np.vstack([centres, rng.choice(rows, p=distances / distances.sum())])
    for _ in range(ITERATIONS):
        nearest = _nearest(rows, centres)
        centres = np.array([rows[nearest == k].mean(axis=0) for k in np.unique(nearest)])
    return centres


def _nearest(rows: Floats, centres: Floats) -> Integers:
    closeness: Floats = rows @ centres.T - np.square(centres).sum(axis=1) / 2
    nearest: Integers = closeness.argmax(axis=1)
    return nearest
