"""A sheet's further columns, such as notes or groups, which the page saves as they were."""

from collections.abc import Collection, Iterable, Sequence

from actdet.timeline import Segment, VideoTimeline

ALWAYS_OF_VIDEO = ("subset", "coder", "observer", "annotator", "rater")


class OtherColumns:
    def __init__(self, videos: Iterable[VideoTimeline]) -> None:
        sheets = [video.other_cells.values() for video in videos if video.other_cells]
        self.titles = list(dict.fromkeys(x for rows in sheets for row in rows for x in row))
        self._of_videos = {title for title in self.titles if _describes_videos(title, sheets)}

    def of_row(self, video: VideoTimeline, segment: Segment) -> list[str] | None:
        row = video.other_cells.get(segment.place or "")
        return [row.get(title, "") for title in self.titles] if row else None

    def of_video(self, video: VideoTimeline) -> dict[str, list[str]]:
        """The cells for `all` rows, new ones too, and those for each mark, such as `(coded)`."""
        rows = video.other_cells
        cells = {x: [rows[x].get(t, "") for t in self.titles] for x in rows if x.startswith("(")}
        first = next(iter(rows.values()), {})
        return cells | {"all": [first.get(t, "") * (t in self._of_videos) for t in self.titles]}


def _describes_videos(title: str, sheets: Sequence[Collection[dict[str, str]]]) -> bool:
    """Whether the column, as one of animals does, repeats one value in all rows of each video."""
    values = [{row.get(title, "") for row in rows} for rows in sheets]
    is_repeated = any(len(rows) > 1 and all(row.get(title) for row in rows) for rows in sheets)
    return title.lower() in ALWAYS_OF_VIDEO or (is_repeated and all(len(x) == 1 for x in values))
