"""A sheet's further columns, such as notes or groups, which the page saves as they were."""

from actdet.timeline import Timeline, VideoTimeline

ALWAYS_OF_VIDEOS = ("subset", "coder", "observer", "annotator", "rater")


def columns_of_videos(labels: Timeline) -> set[str]:
    """Those that repeat one value in all rows of each video, as a column of animals does."""
    sheets = [video.other_cells.values() for video in labels.videos.values() if video.other_cells]

    def describes_videos(title: str) -> bool:
        is_repeated = any(len(rows) > 1 and all(row.get(title) for row in rows) for rows in sheets)
        return is_repeated and all(len({row.get(title) for row in rows}) == 1 for rows in sheets)

    titles = {title for rows in sheets for row in rows for title in row}
    return {x for x in titles if x.lower() in ALWAYS_OF_VIDEOS or describes_videos(x)}


def cells_of(video: VideoTimeline, of_videos: set[str]) -> dict[str, dict[str, str]]:
    """The cells for `all` rows, new ones too, and those for each mark, such as `(coded)`."""
    rows = video.other_cells
    shared = {x: cell * (x in of_videos) for row in rows.values() for x, cell in row.items()}
    return {"all": shared} | {x: row for x, row in rows.items() if x.startswith("(")}
