"""Writes a timeline to any output: a format of `formats`, or a labelled video."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from actdet import formats
from actdet.errors import ActdetError, Failures, InputError, UsageError
from actdet.inputs import Paths
from actdet.labels import with_videos
from actdet.sources import locate
from actdet.support.files import refuse_to_replace
from actdet.support.outputs import check_writable, filling_folder, writing
from actdet.support.text import file_path
from actdet.timeline import Timeline

VIDEO_SUFFIX = ".mp4"


def is_video(path: Path) -> bool:
    return path.suffix.lower() == VIDEO_SUFFIX


is_figure, need_a_figure = formats.is_figure, formats.need_a_figure


def check_output(path: Path, inputs: Iterable[Path] = (), ids: Sequence[str] = ()) -> None:
    """Fails before the work if `path` names no format or one of `inputs`, or cannot be written.

    If the videos' `ids` are known, so are the files of a format that has one for each.
    """
    if not is_video(path):
        try:
            formats.writer_of(path)
        except UsageError as error:
            raise UsageError(f"{error} A labelled video's ends in {VIDEO_SUFFIX}.") from error
    if path != formats.STANDARD_OUTPUT:
        refuse_to_replace(
            [path, *(_video_paths(ids, path).values() if is_video(path) else ())], inputs
        )
        check_writable(path)


def write_timeline(
    timeline: Timeline,
    path: Path,
    failures: Failures,
    *,
    label_rate: float | None = None,
    inputs: Iterable[Path] = (),
    is_shard: bool = False,
    videos: Paths = (),
    near: Iterable[Path] = (),
) -> list[Path]:
    """As `formats.write`, and also for `NAME.mp4`. Returns the files that it wrote.

    Videos are found by `locate` among `videos` and in the folders `near`. If some of several fail,
    they are reported to `failures`, and the others are finished.
    """
    check_output(path)
    if not is_video(path) and (videos or formats.counts_frames(path)):
        timeline = with_videos(timeline, videos, near)
    if not is_video(path):
        return formats.write(
            timeline, path, label_rate=label_rate, inputs=inputs, is_shard=is_shard
        )
    from actdet.formats.ethogram import Palette
    from actdet.reports import labelled_video

    if not timeline.videos:
        raise ActdetError(f"{path}: the timeline holds no video, so there is nothing to show.")
    sources = {name: source.video for name, source in locate(timeline, videos, near).items()}
    targets = _video_paths(list(timeline.videos), path)
    refuse_to_replace(targets.values(), [*inputs, *sources.values()])
    palette, is_folder = Palette.of(timeline), len(targets) > 1

    def write(name: str) -> Path:
        if name not in sources:
            advice = "No video in --videos fits it" if videos else "Say where with --videos"
            raise InputError(f"{name}: its video was not found. {advice}.")
        check_writable(targets[name])
        with writing(targets[name], path if is_folder else None) as scratch:
            labelled_video.write(sources[name], timeline.videos[name], palette, scratch)
        return targets[name]

    if not is_folder:
        return list(map(write, targets))
    needed = {*targets.values(), *sources.values()}
    with filling_folder(path, path.with_suffix(""), needed, is_shard) as written:
        written += failures.each(write, targets)
    return written


def _video_paths(names: Sequence[str], path: Path) -> dict[str, Path]:
    """For several videos, `out.mp4` stands for `out/<id>.mp4`."""
    if len(names) == 1:
        return {names[0]: path}
    stems = [name.removesuffix(VIDEO_SUFFIX) for name in names]
    stems = stems if len(set(stems)) == len(names) else list(names)
    return {
        name: path.with_suffix("") / (file_path(stem) + path.suffix)
        for name, stem in zip(names, stems, strict=True)
    }
