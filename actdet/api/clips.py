from collections.abc import Sequence
from pathlib import Path

from actdet import formats
from actdet.errors import Failures, InputError, UsageError
from actdet.formats.read_options import ReadOptions
from actdet.inputs import Paths, check_fps
from actdet.labels import locate
from actdet.support import progress
from actdet.support.files import PathLike, refuse_to_replace
from actdet.support.text import choose_labels, file_name, file_path
from actdet.timeline import Segment, Timeline
from actdet.video import Video, cutting
from actdet.video.excerpts import Excerpts


def clips(
    source: Timeline | PathLike,
    output: PathLike = "clips",
    *,
    videos: Paths = (),
    only: str | Sequence[str] = (),
    threshold: float = 0,
    margin: float = 0,
    label_rate: float | None = None,
    fps: float | None = None,
) -> list[Path]:
    """Cuts out each segment as `<output>/<video>/<start>-<end> <label>.mp4`, and returns the paths.

    `videos` says where to look for videos that have moved, and `margin` adds seconds on both sides.
    """
    if not 0 <= margin < 1e6:
        raise UsageError(f"--margin {margin}: give seconds, 0 or more.")
    check_fps(fps)
    timeline = formats.as_timeline(source, ReadOptions(label_rate)).at_fps(fps)
    wanted = set(choose_labels(only, timeline.labels) if only else timeline.labels)
    found = locate(timeline, videos, [path.parent for path in formats.files_of(source)[:1]])
    plans = {
        name: {_path(Path(output), name, s, margin): s for s in video.segments if s.label in wanted}
        for name, video in timeline.above(threshold).videos.items()
    }
    refuse_to_replace((path for plan in plans.values() for path in plan), found.values())
    written: list[Path] = []

    def cut_all(name: str) -> None:
        if name not in found:
            advice = "No video in --videos fits it" if videos else "Say where with --videos"
            raise InputError(f"{name}: its video is not where it was. {advice}.")
        about = timeline.videos[name]
        with Video(found[name]) as video:
            view = cutting.full_size(video.pixels)
        with (
            Excerpts(found[name], view, about.duration, about.fps) as excerpts,
            progress.bar(name, len(plans[name])) as report,
        ):
            in_order = sorted(plans[name].items(), key=lambda pair: pair[1].start)
            for done, (path, segment) in enumerate(in_order, 1):
                cutting.cut(excerpts, *_span(segment, margin), path)
                written.append(path)
                report(done)

    failures = Failures()
    list(failures.each(cut_all, [name for name, plan in plans.items() if plan]))
    return failures.finish(written)


def _span(segment: Segment, margin: float) -> tuple[float, float]:
    return max(segment.start - margin, 0), segment.end + margin


def _path(folder: Path, video: str, segment: Segment, margin: float) -> Path:
    start, end = _span(segment, margin)
    name = f"{start:08.2f}-{end:08.2f} {file_name(segment.caption)}.mp4"
    return folder / file_path(video) / name
