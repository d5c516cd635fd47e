"""Writes a timeline to any output: a format of `formats`, a figure or a labelled video."""

import sys
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from actdet import formats
from actdet.errors import ActdetError, Failures, InputError, UsageError
from actdet.formats import STANDARD_OUTPUT, marks
from actdet.formats.format import Format, Output, each_video
from actdet.formats.read_options import check_rate
from actdet.inputs import VIDEO_SUFFIXES, Paths, as_paths
from actdet.labels import with_sources, with_truth
from actdet.sources import locate
from actdet.support import outputs
from actdet.support.files import refuse_to_replace
from actdet.support.outputs import Content
from actdet.support.text import file_path, tidy
from actdet.timeline import Timeline, VideoTimeline
from actdet.zones import parse_zones

if TYPE_CHECKING:
    from actdet.features.given import Given

# These import their modules only when they run, as matplotlib and PyAV are slow to import.


def _figure(name: str, video: VideoTimeline, file: Path) -> Content:
    from actdet.reports import figure

    return figure.draw(name, video, file.name[-3:].lower())


def _ethogram(timeline: Timeline, output: Output) -> dict[Path, Content]:
    from actdet.reports import ethogram

    return {output.path: ethogram.draw(timeline, output.path.suffix[1:].lower())}


def _paths(timeline: Timeline, output: Output) -> dict[Path, Content]:
    from actdet.reports import paths

    zones, kind = parse_zones(timeline.made_by.zones or ()), output.path.suffix[1:].lower()

    def write(name: str, file: Path) -> None:
        video = timeline.videos.get(name, VideoTimeline())
        file.write_bytes(paths.draw(name, video, zones, output.videos.get(name), kind))

    return {file: partial(write, name) for name, file in output.files.items()}


def _labelled_videos(timeline: Timeline, output: Output) -> dict[Path, Content]:
    from actdet.reports import ethogram, labelled_video

    if not timeline.videos:
        raise ActdetError(
            f"{output.path}: the timeline holds no video, so there is nothing to show."
        )
    palette = ethogram.Palette.of(timeline)

    def write(name: str, file: Path) -> None:
        if name not in output.videos:
            raise InputError(
                f"{name}: its video was not found. Name it, or its folder, in --videos."
            )
        labelled_video.write(output.videos[name], timeline.videos[name], palette, file)

    return {file: partial(write, name) for name, file in output.files.items()}


FIGURE = Format(
    "figure",
    written_to=(".png", ".svg"),
    write=each_video(_figure),
    is_per_video=True,
    needs_lengths=True,
)
ETHOGRAM = Format(
    "ethogram",
    written_to=(".ethogram.png", ".ethogram.svg", ".ethogram.pdf"),
    write=_ethogram,
    needs_lengths=True,
)
PATHS = Format(
    "paths",
    written_to=(".paths.png", ".paths.svg", ".paths.pdf"),
    write=_paths,
    is_per_video=True,
    needs_lengths=True,
)
VIDEO = Format("labelled video", written_to=(".mp4",), write=_labelled_videos, is_per_video=True)
OUTPUTS = formats.WRITTEN | {
    ending: form for form in (ETHOGRAM, PATHS, FIGURE, VIDEO) for ending in form.written_to
}


def format_of(path: Path) -> Format:
    ending = ".csv" if path == STANDARD_OUTPUT else formats.ending_of(path, OUTPUTS)
    if not ending:
        raise UsageError(f"{path}: an output's name must end in {', '.join(OUTPUTS)}.")
    return OUTPUTS[ending]


def is_figure(path: Path) -> bool:
    return OUTPUTS.get(formats.ending_of(path, OUTPUTS)) is FIGURE


def need_a_figure(paths: Iterable[Path]) -> None:
    if not any(map(is_figure, paths)):
        raise UsageError("--labels: are drawn in a figure. Name a .png or .svg file as the output.")


def check_output(path: Path, inputs: Iterable[Path] = (), ids: Sequence[str] = ()) -> None:
    """Fails before the work if `path` names no format or one of `inputs`, or cannot be written.

    If the videos' `ids` are known, so are the files of a format that has one for each.
    """
    files = _files_by_video(path, ids)
    if path != STANDARD_OUTPUT:
        refuse_to_replace([path, *files.values()], inputs)
        for file in [path, *filter(Path.is_file, files.values())]:
            outputs.check_writable(file)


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
    """Writes the format that the ending names, or CSV to standard output for `-`.

    Returns the files that it wrote, none of which may be among `inputs`. Videos are sought among
    `videos` and in the folders `near`. If some of several fail, they are reported to `failures`.
    """
    check_output(path)
    check_rate(label_rate)
    form, found = format_of(path), {}
    if form is VIDEO:
        found = locate(timeline, videos, near)
    elif videos or form.counts_frames or form.needs_lengths:
        found = locate(timeline, videos, [*near, path.parent])
        timeline = with_sources(timeline, found)
    sources = {name: source.video for name, source in found.items()}
    output = Output(path, _files_by_video(path, timeline.videos, is_shard), label_rate, sources)
    assert form.write
    files = form.write(marks.as_segments(timeline) if form.needs_marks else timeline, output)
    if path == STANDARD_OUTPUT:
        sys.stdout.write(str(files[path]))
        return []
    refuse_to_replace(files, [*inputs, *sources.values()])
    if path not in files:
        spared = {source.resolve() for source in sources.values()}
        return outputs.write_folder(path, _folder_for(path), files, failures, spared, is_shard)
    if is_shard:
        outputs.write_shared(path, files)
    else:
        for file, content in files.items():
            outputs.write_output(file, content)
    return list(files)


class Outputs:
    """A run's files. They are checked before any work, and again once the ids are known."""

    def __init__(
        self,
        paths: Paths,
        inputs: Iterable[Path],
        shard: str | None,
        labels: formats.TimelineLike | None = None,
    ) -> None:
        self._paths, self._inputs, self._is_shard = as_paths(paths), list(inputs), shard is not None
        for path in self._paths:
            check_output(path, self._inputs)
        if labels is not None:
            need_a_figure(self._paths)
        self._truth = None if labels is None else formats.read(labels)

    def check(self, videos: "Given") -> None:
        self._is_shard &= len(videos) > 1  # so that the shards write what the whole run would
        self._inputs += [Path(source.path) for source in videos if source.path]
        self._inputs += [stored.path for files in videos.values() for stored in files]
        for path in self._paths:
            check_output(path, self._inputs, [tidy(source.id) for source in videos])

    def write(self, timeline: Timeline, failures: Failures) -> None:
        """An output that fails does not keep the others from being written."""
        errors: list[ActdetError] = []
        # Standard output comes last, since its reader may have gone, as `head` does.
        paths = sorted(self._paths, key=lambda path: path == STANDARD_OUTPUT)
        for path in paths if timeline.videos else ():
            try:
                truth = self._truth if is_figure(path) else None
                shown = with_truth(timeline, truth) if truth else timeline
                write_timeline(shown, path, failures, inputs=self._inputs, is_shard=self._is_shard)
            except ActdetError as error:
                errors.append(error)
        if errors:
            failures.report(*map(str, errors[1:]))
            raise errors[0]


def _files_by_video(path: Path, ids: Collection[str], is_shard: bool = False) -> dict[str, Path]:
    """Each video's file. For several videos, or for a shard, `out.vtt` means `out/<id>.vtt`."""
    if not (form := format_of(path)).is_per_video:
        return {}
    if len(ids) < 2 and not (is_shard or form.file_ending):
        return {next(iter(ids), path.stem): path}
    ending = form.file_ending or formats.ending_of(path, OUTPUTS)
    # `cam.mp4`, and not `cam.mp4.mp4`. Other tools know a video without its extension.
    dropped = VIDEO_SUFFIXES if form.file_ending else [ending]
    stems = [name[: -len(formats.ending_of(Path(name), dropped)) or None] for name in ids]
    stems = stems if len(set(stems)) == len(ids) else list(ids)
    return {
        name: _folder_for(path) / (file_path(stem) + ending)
        for name, stem in zip(ids, stems, strict=True)
    }


def _folder_for(path: Path) -> Path:
    ending = formats.ending_of(path, OUTPUTS)
    return path.with_name(path.name[: -len(ending)] or ending[1:])
