"""The last column of a sheet of predictions, which says what each row's video is.

Every row has it, so that rows can be sorted, deleted and concatenated. It is one cell of JSON,
which a spreadsheet never takes for a number or a date.
"""

import json
from collections import Counter
from pathlib import Path

from actdet.formats import fields, video_info
from actdet.formats.table import Row
from actdet.support.files import encoded
from actdet.support.version import __version__
from actdet.timeline import MadeBy, Timeline, VideoTimeline

TITLE = "video_info"

# What no other column has.
_KEYS = (
    "path",
    "duration",
    "fingerprint",
    "fps",
    "video_stream",
    "regions",
    "unseen",
    "moving_speed",
    "started",
)
_START = '{"actdet":'
MOST_LABELS = 50  # that were searched for. More would swell every row


def cells(timeline: Timeline, folder: Path) -> dict[str, str]:
    """Each video's cell, for a sheet in `folder`. There are none if they would say nothing."""
    # Only a detector's own timeline lists every video that it ran on.
    run: dict[str, object] = {"videos": len(timeline.videos)} if timeline.made_by else {}
    if 0 < len(timeline.made_by.labels or ()) <= MOST_LABELS:
        run["labels"] = timeline.made_by.labels
    infos = {
        name: run
        | {
            key: value
            for key, value in video_info.of(video.without_actors, folder).items()
            if key in _KEYS
        }
        for name, video in timeline.videos.items()
    }
    start = {"actdet": timeline.made_by.actdet or __version__}
    return (
        {name: _json(start | info) for name, info in infos.items()} if any(infos.values()) else {}
    )


def _json(info: dict[str, object]) -> str:
    return encoded(json.dumps(info, ensure_ascii=False, separators=(",", ":"))).decode()


class Infos:
    """Gathers the column's cells as the rows of a sheet in `folder` are read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._videos: dict[str, VideoTimeline] = {}
        self._seen: set[tuple[str, str]] = set()
        self._by_size_of_run: Counter[int] = Counter()
        self._version: str | None = None
        self._labels: dict[str, None] = {}

    def take(self, name: str, row: Row) -> None:
        """Removes the cell from the row, and notes what it says of the video `name`."""
        # A row from a sheet with fewer columns, pasted without its header, has it further left.
        title = TITLE if row[TITLE] else next((k for k in row if row[k].startswith(_START)), TITLE)
        cell, row[title] = row[title], ""
        if (name, cell) in self._seen or not cell.startswith(_START):
            return
        self._seen.add((name, cell))
        try:
            info = json.loads(cell)
            video = video_info.parse({key: info.get(key) for key in _KEYS}, self._folder)
            self._by_size_of_run[int(fields.number(info.get("videos", 0)))] += 1
            self._labels |= dict.fromkeys(fields.name(x, "label") for x in info.get("labels", ()))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ValueError(f"its {TITLE} is damaged. Empty that cell") from None
        self._version = str(info["actdet"])
        earlier = self._videos.get(name, video)
        if len({earlier.fingerprint, video.fingerprint} - {None}) > 1:
            raise ValueError(
                f"by its {TITLE}, {name} is another video than in an earlier row. Give the two "
                "distinct names, or empty that cell"
            )
        self._videos[name] = earlier.joined(video)

    def completed(self, name: str, video: VideoTimeline) -> VideoTimeline:
        return video.joined(self._videos[name]) if name in self._videos else video

    @property
    def made_by(self) -> MadeBy:
        """What made the sheet, if it still has every video of the runs that it came from.

        A video whose rows were all deleted must not pass for one that the detector never ran on.
        """
        sizes = self._by_size_of_run
        is_whole = all(size and count % size == 0 for size, count in sizes.items())
        return MadeBy(self._version, labels=list(self._labels) or None) if is_whole else MadeBy()
