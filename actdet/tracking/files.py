"""Reads tracks: those of `actdet track`, of MOTChallenge and of DeepLabCut."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actdet import formats
from actdet.errors import InputError, UsageError
from actdet.formats import fields, tracks_table
from actdet.formats.table import delimited, first_rows
from actdet.sources import Source, match_names
from actdet.support.arrays import Floats
from actdet.support.files import read_text
from actdet.support.text import listed, tidy
from actdet.timeline import Timeline, VideoTimeline
from actdet.tracks import RATE, Track

log = logging.getLogger(__name__)

LONGEST_GAP_S = 0.5  # between two boxes, or else the actor is absent
LEAST_LIKELIHOOD = 0.6  # of a body part, as in DeepLabCut's own plots
SMALLEST_BOX = 0.02  # of the picture's longer side. A single body part has no size
MOST_KEPT = 0.9  # of a track's boxes fit its own video
ENDINGS = ".csv", ".tsv", ".txt", ".json"


@dataclass(frozen=True)
class Imported:
    subject: str
    rows: Floats  # each has a time or a frame from 0, and then a box
    counts_frames: bool = True

    def as_track(self, size: tuple[int, int], fps: float, duration: float) -> Track:
        """Its boxes at the ticks. Those after the end, or outside the picture, are left out."""
        rows = self.rows[np.isfinite(self.rows).all(axis=1)]
        is_inside = (rows[:, 1:3] < size) & (rows[:, 1:3] + rows[:, 3:] >= 0)
        times = (rows[:, 0] + 0.5) / fps if self.counts_frames else rows[:, 0]
        kept = is_inside.all(axis=1) & (times >= 0) & (times <= duration + 1 / RATE)
        times, chosen = np.unique(times[kept], return_index=True)
        if len(np.unique(rows[kept], axis=0)) > len(times):
            raise InputError(f"--tracks: {self.subject} has two boxes at one time. Rename one.")
        if not len(times):
            return Track.of(self.subject, 0, np.empty((0, 4)))
        boxes = rows[kept][chosen, 1:]
        growth = (SMALLEST_BOX * max(size) - boxes[:, 2:].max(axis=1, keepdims=True)).clip(0)
        boxes += growth * [-0.5, -0.5, 1, 1] * self.counts_frames
        step = np.median(np.diff(times)) if len(times) > 1 else 0
        reach = max(step, 1 / RATE) / 2 + 1e-6
        first, stop = max(int((times[0] - reach) * RATE), 0), int((times[-1] + reach) * RATE) + 1
        ticks = (np.arange(first, stop) + 0.5) / RATE
        after = np.searchsorted(times, ticks)
        since, until = (
            ticks - np.append(-np.inf, times)[after],
            np.append(times, np.inf)[after] - ticks,
        )
        is_known = (np.minimum(since, until) < reach) | (since + until <= LONGEST_GAP_S)
        is_known &= ticks < duration + 0.5 / RATE
        if np.mean(kept) < MOST_KEPT:
            log.warning(
                "%.0f%% of the boxes of %s lie outside the picture or after the video's end. Check "
                "that the tracks are of this video.",
                *(100 * np.mean(~kept), self.subject),
            )
        at_ticks = np.column_stack([np.interp(ticks, times, column) for column in boxes.T])
        return Track.of(self.subject, first, np.where(is_known[:, None], at_ticks, np.nan))


def read_tracks(paths: Sequence[Path], sources: Sequence[Source]) -> dict[Source, list[Imported]]:
    """Each video's tracks. One file that names no video goes with the one video."""
    files = [
        x
        for path in paths
        for x in formats.files_of(path)
        if x == path or (path.is_dir() and _is_tracks(x))
    ]
    found: dict[Source, list[Imported]] = {}
    for file in files if sources else ():
        for video, tracks in _read(file, sources, is_the_only_one=len(files) == 1):
            if found.setdefault(video, tracks) is not tracks:
                raise InputError(f"{file}: is the second of --tracks for {video}. Give only one.")
    return found


def _is_tracks(file: Path) -> bool:
    """MOTChallenge's folders also hold detections without identities."""
    return file.suffix.lower() in ENDINGS[:3] and file.name != "det.txt"


def _read(
    file: Path, sources: Sequence[Source], is_the_only_one: bool
) -> Iterator[tuple[Source, list[Imported]]]:
    if (ending := file.suffix.lower()) not in ENDINGS:
        raise UsageError(
            f"--tracks {file}: give a .json or .tracks.csv file from `actdet track`, "
            "MOTChallenge's .txt, or DeepLabCut's .csv, which it writes with save_as_csv=True."
        )
    if ending == ".json":
        named = formats.read(file)
        by_name = {name: _of_timeline(video) for name, video in named.videos.items()}
        if not any(by_name.values()):
            raise InputError(f"{file}: holds no tracks. Make them with `actdet track`.")
    elif (table := tracks_table.read(text := read_text(file), file)) is not None:
        named = Timeline({name: VideoTimeline() for name in table})
        by_name = {
            name: [Imported(subject, rows, counts_frames=False) for subject, rows in x.items()]
            for name, x in table.items()
        }
    else:
        if not (videos := _named_after(file, sources)) and is_the_only_one and not sources[1:]:
            log.warning("%s: is not named after %s, but is taken for its tracks.", file, *sources)
            videos = list(sources)
        yield from ((video, _of_other_tool(text, file)) for video in videos)
        return
    if not (matches := match_names(named, sources)) and is_the_only_one and named.videos:
        raise InputError(f"{file}: holds the tracks of other videos: {listed(named.videos, 3)}.")
    for index, names in matches.items():
        yield sources[index], [track for name in names for track in by_name[name]]


def _of_timeline(video: VideoTimeline) -> list[Imported]:
    tracks = (track for region in video.regions for track in region.tracks)
    return [Imported(x.name, np.column_stack([x.times, x.boxes]), False) for x in tracks]


def _named_after(file: Path, sources: Sequence[Source]) -> list[Source]:
    """As VIDEO.txt, VIDEO/gt/gt.txt or VIDEODLC_resnet50_....csv are."""
    place = file.resolve().parents[1] if file.name == "gt.txt" else file.resolve().with_suffix("")
    name = str(place.with_name(re.split("DLC_|DeepCut_", place.name)[0] or place.name))
    return [sources[i] for i in match_names(Timeline({Path(name).name: VideoTimeline()}), sources)]


def _of_other_tool(text: str, file: Path) -> list[Imported]:
    split = max(delimited(text).values(), key=lambda x: max(map(len, first_rows(x)), default=0))
    try:
        rows = [(number, cells) for number, cells in enumerate(split(0), 1) if any(cells)]
    except csv.Error as error:
        raise InputError(f"{file}: has a quote out of place.") from error
    # The header is all above the first row that starts with a frame's number.
    is_numbered = (fields.optional_number(cells[0]) is not None for _, cells in rows)
    header = next((index for index, is_data in enumerate(is_numbered) if is_data), len(rows))
    titles = {cells[0].lower(): cells[1:] for _, cells in rows[:header]}
    is_deeplabcut = "coords" in titles and "bodyparts" in titles
    width = 1 + len(titles["coords"]) // 3 * 3 if is_deeplabcut else 6
    words = {cell for _, cells in rows[:header] for cell in cells}
    is_other = not is_deeplabcut and {"likelihood", "video"} & words
    if is_other or len(rows) <= header or len(rows[header][1]) < width:
        raise InputError(
            f"{file}: holds no tracks of MOTChallenge (frame, id, left, top, width, height), of "
            f"DeepLabCut (with the rows bodyparts and coords) or of actdet "
            f"({', '.join(tracks_table.COLUMNS)}), which it writes to NAME.tracks.csv."
        )
    values = np.full((len(rows) - header, max(width, 7)), np.nan)
    for index, (number, cells) in enumerate(rows[header:]):
        with fields.errors_in(f"{file}: row {number}", "a row of tracks"):
            if len(cells) < width:
                raise ValueError(f"it has fewer than {width} cells")
            row = [
                float(x.replace(",", ".") or "nan") for x in cells[: width + (not is_deeplabcut)]
            ]
            values[index, : len(row)] = row
    return _of_deeplabcut(values, titles, file) if is_deeplabcut else _of_mot(values, file)


def _of_mot(values: Floats, file: Path) -> list[Imported]:
    """Frames and pixels count from 1. A confidence of 0 marks a row that is to be ignored."""
    values = values[values[:, 6] != 0]
    if not (values[:, 1] >= 0).all() or (values[:, 4:6] < 0).any():
        raise InputError(f"{file}: has boxes without an id or a size. Give a tracker's output.")
    rows, ids = values[:, [0, 2, 3, 4, 5]] - [1, 1, 1, 0, 0], values[:, 1]
    return [Imported(f"actor {number:.0f}", rows[ids == number]) for number in np.unique(ids)]


def _of_deeplabcut(values: Floats, titles: dict[str, list[str]], file: Path) -> list[Imported]:
    """An actor's box is that around its likely body parts."""
    coords = titles["coords"][: len(titles["coords"]) // 3 * 3]
    if not coords or coords != ["x", "y", "likelihood"] * (len(coords) // 3):
        raise InputError(f"{file}: lacks x, y and likelihood. Give the file of analyze_videos.")
    columns = defaultdict(list)
    for column in range(0, len(coords), 3):
        columns[tidy(titles.get("individuals", coords)[column])].append(column + 1)
    tracks = []
    # DeepLabCut keeps points that belong to no animal under the name `single`.
    for name in [name for name in columns if name != "single" or len(columns) == 1]:
        parts = np.stack([values[:, column : column + 3] for column in columns[name]])
        points = np.where(parts[..., 2:] >= LEAST_LIKELIHOOD, parts[..., :2], np.nan)
        points = _completed(points)
        low, high = np.fmin.reduce(points), np.fmax.reduce(points)
        subject = name if "individuals" in titles else "actor 1"
        tracks.append(Imported(subject, np.column_stack([values[:, 0], low, high - low])))
    return tracks


def _completed(points: Floats) -> Floats:
    """A body part that is hidden keeps its place among the others, or the box would jump."""
    frames, is_seen = np.arange(points.shape[1]), np.isfinite(points[..., 0])
    moves = np.diff(points, axis=1, prepend=points[:, :1])
    body = (np.nansum(moves, axis=0) / np.isfinite(moves).sum(axis=0).clip(1)).cumsum(axis=0)
    for part, seen in zip(points, is_seen, strict=True):
        for axis in range(2 * seen.any()):
            offsets = np.interp(frames, frames[seen], (part - body)[seen, axis])
            part[:, axis] = np.where(is_seen.any(axis=0), body[:, axis] + offsets, np.nan)
    return points
