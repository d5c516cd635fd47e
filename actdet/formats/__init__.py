"""Reads and writes timeline files. `FORMATS` chooses the format by the file extension.

Formats that share an extension, such as the CSV dialects, are told apart in `by_content.py`.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from actdet.errors import InputError, UsageError
from actdet.formats import (
    activitynet,
    boris,
    by_content,
    charades,
    dataframe,
    elan,
    folder,
    frame_writer,
    label_studio,
    marks,
    merging,
    players,
    sheet,
    thumos,
    workbook,
)
from actdet.formats.read_options import NotLabelsError, ReadOptions
from actdet.inputs import DataFrame
from actdet.support import outputs
from actdet.support.files import PathLike, refuse_to_replace
from actdet.support.text import file_path
from actdet.timeline import Region, Timeline, VideoTimeline

STANDARD_OUTPUT = Path("-")

TimelineLike = PathLike | Timeline | DataFrame
Content = str | bytes
# Takes a timeline, the output's name and any --label-rate. Returns each file's content.
Writer = Callable[[Timeline, Path, float | None], Mapping[Path, Content]]


@dataclass(frozen=True)
class Format:
    read: Callable[[Path, ReadOptions], Timeline] | None
    write: Writer | None
    counts_frames: bool = False  # so its writer uses --label-rate


def in_one_file(render: Callable[[Timeline], Content]) -> Writer:
    return lambda timeline, path, rate: {path: render(timeline)}


def _one_linked_file(render: Callable[[Timeline, Path], Content]) -> Writer:
    """As `in_one_file`. `render` also gets the folder in which the file will lie."""
    return lambda timeline, path, rate: {path: render(timeline, path.parent)}


def a_file_per_video(render: Callable[[str, VideoTimeline], Content]) -> Writer:
    """For several videos, `out.vtt` stands for `out/<id>.vtt`."""
    return _linked_file_per_video(lambda name, video, where: render(name, video))


def _linked_file_per_video(render: Callable[[str, VideoTimeline, Path], Content]) -> Writer:
    """As `a_file_per_video`. `render` also gets the folder in which its file will lie."""

    def write(timeline: Timeline, path: Path, rate: float | None) -> dict[Path, Content]:
        videos = timeline.videos or {path.stem: VideoTimeline()}
        names = _names_by_file(videos, path)
        return {file: render(name, videos[name], file.parent) for file, name in names.items()}

    return write


def _names_by_file(names: Collection[str], path: Path) -> dict[Path, str]:
    if len(names) == 1:
        return {path: next(iter(names))}
    ending = _ending(path, list(FORMATS))
    return {_folder_for(path) / (file_path(name) + ending): name for name in names}


def _frame_tables(timeline: Timeline, path: Path, rate: float | None) -> Mapping[Path, Content]:
    return frame_writer.Tables(timeline, _names_by_file(timeline.videos, path), path, rate)


def _folder_for(path: Path) -> Path:
    ending = _ending(path, list(FORMATS))
    return path.with_name(path.name[: -len(ending)] or ending[1:])


def _with_marks(write: Writer) -> Writer:
    return lambda timeline, path, rate: write(marks.as_segments(timeline), path, rate)


def _for_players(render: Callable[[str, VideoTimeline], Content]) -> Format:
    """Subtitles and chapters, which are only written, and show unreadable spans too."""
    return Format(None, a_file_per_video(lambda name, v: render(name, marks.with_unreadable(v))))


def _figure(timeline: Timeline, path: Path, rate: float | None) -> Mapping[Path, Content]:
    from actdet.formats import figure

    kind = path.suffix[1:].lower()
    return a_file_per_video(lambda name, video: figure.draw(name, video, kind))(
        timeline, path, rate
    )


def _ethogram(timeline: Timeline, path: Path, rate: float | None) -> Mapping[Path, Content]:
    from actdet.formats import ethogram

    return {path: ethogram.draw(timeline, path.suffix[1:].lower())}


FORMATS = {
    ".labelstudio.json": Format(
        by_content.read_json,
        lambda timeline, path, rate: {
            path: label_studio.render(marks.as_segments(timeline), rate, path.parent)
        },
        counts_frames=True,
    ),
    ".json": Format(by_content.read_json, _one_linked_file(activitynet.render)),
    ".frames.csv": Format(by_content.read_delimited, _frame_tables, counts_frames=True),
    ".csv": Format(by_content.read_delimited, in_one_file(lambda t: sheet.render(sheet.cells(t)))),
    ".tsv": Format(
        by_content.read_delimited, in_one_file(lambda t: sheet.render(sheet.cells(t), "\t"))
    ),
    ".xlsx": Format(
        by_content.read_workbook, in_one_file(lambda t: workbook.render(sheet.cells(t)))
    ),
    ".eaf": Format(elan.read, _with_marks(_linked_file_per_video(elan.render))),
    ".boris": Format(by_content.read_boris, _with_marks(_one_linked_file(boris.render))),
    ".boris.gz": Format(by_content.read_boris, None),
    ".charades.txt": Format(by_content.read_txt, in_one_file(charades.render_submission)),
    ".txt": Format(
        by_content.read_txt, lambda timeline, path, rate: thumos.results(timeline, path)
    ),
    ".vtt": _for_players(players.webvtt),
    ".srt": _for_players(players.srt),
    ".otio": Format(
        None,
        _linked_file_per_video(
            lambda name, v, where: players.otio(name, marks.with_unreadable(v), where)
        ),
    ),
    ".ffmetadata": _for_players(players.chapters),
    ".ffmeta": _for_players(players.chapters),
    ".ethogram.png": Format(None, _ethogram),
    ".ethogram.svg": Format(None, _ethogram),
    ".ethogram.pdf": Format(None, _ethogram),
    ".png": Format(None, _figure),
    ".svg": Format(None, _figure),
}


def writer_of(path: Path) -> Writer:
    writable = {ending: form.write for ending, form in FORMATS.items() if form.write}
    return writable[".csv" if path == STANDARD_OUTPUT else _ending(path, list(writable))]


def has_timeline_name(path: Path) -> bool:
    return path.name.lower().endswith(tuple(FORMATS))


def holds_label_files(folder: Path) -> bool:
    """By their names alone."""
    return any(file.name.lower().endswith(tuple(_readers())) for file in files_of(folder))


def counts_frames(path: Path) -> bool:
    """Whether an output of this name counts frames, and so has a use for --label-rate."""
    name = path.name.lower()
    return any(form.counts_frames and name.endswith(ending) for ending, form in FORMATS.items())


def can_mark_training_videos(path: Path) -> bool:
    """Whether a file of this name can say which videos the detector was trained on."""
    name = path.name.lower()
    return name.endswith((".json", ".csv", ".tsv", ".xlsx")) and not counts_frames(path)


def is_figure(path: Path) -> bool:
    return path.suffix.lower() in (".png", ".svg") and writer_of(path) is _figure


def need_a_figure(paths: Iterable[Path]) -> None:
    if not any(map(is_figure, paths)):
        raise UsageError("--labels: are drawn in a figure. Name a .png or .svg file as the output.")


def read(source: TimelineLike, read_options: ReadOptions | None = None) -> Timeline:
    if isinstance(source, Timeline):
        return source
    read_options = replace(read_options or ReadOptions())
    if isinstance(source, DataFrame):
        name, timeline = dataframe.NAME, dataframe.parse(source, read_options)
        _clean_up(timeline, read_options)
        dataframe.restore_details(timeline, source)
    elif (name := Path(source)).is_dir():
        timeline = folder.read(name, files_of(name), _read_file, read_options)
    else:
        _ending(name, list(_readers()))
        timeline = _read_file(name, read_options)
    read_options.refuse_unused_options(name)
    read_options.remarks.log(name)
    return Timeline(timeline.videos, timeline.made_by)


def read_predictions(source: TimelineLike, read_options: ReadOptions | None = None) -> Timeline:
    """Most formats hold only a video's id, and lack the videos in which nothing was found.

    For files that actdet wrote, its cache holds more.
    """
    timeline = read(source, read_options)
    about = (outputs.annotation_of(file) if (file := path_of(source)) else None) or {}
    has_the_same_ids = timeline.videos.keys() <= about.keys()
    for name, known in about.items():
        if has_the_same_ids:
            timeline.videos.setdefault(name, VideoTimeline())
        if (video := timeline.videos.get(name)) and not video.fingerprint:
            regions = [Region(own, tuple(box)) for own, box in known["regions"]]
            known |= {"regions": regions, "duration": video.duration or known["duration"]}
            timeline.videos[name] = replace(video, **known)
    return timeline


def _annotation(video: VideoTimeline) -> dict[str, object]:
    known = {
        name: getattr(video, name) for name in ("path", "fingerprint", "trained_on", "duration")
    }
    return known | {"regions": list(map(astuple, video.regions))}


def _readers() -> dict[str, Callable[[Path, ReadOptions], Timeline]]:
    return {ending: form.read for ending, form in FORMATS.items() if form.read}


def _read_file(path: Path, read_options: ReadOptions) -> Timeline:
    readers = _readers()
    if not path.name.lower().endswith(tuple(readers)):
        raise NotLabelsError(path)
    try:
        timeline = readers[_ending(path, list(readers))](path, read_options)
    except MemoryError as error:
        raise InputError(f"{path}: is too large for the memory. Split it.") from error
    _clean_up(timeline, read_options)
    return timeline


def _clean_up(timeline: Timeline, read_options: ReadOptions) -> None:
    for video in timeline.videos.values():
        marks.from_segments(video)
    merging.drop_repeated_rows(timeline, read_options.remarks, read_options.keeps_repeats)


def write(
    timeline: Timeline,
    path: PathLike,
    *,
    label_rate: float | None = None,
    inputs: Iterable[Path] = (),
    is_shard: bool = False,
) -> list[Path]:
    """Writes the format that the extension names, or CSV to standard output for `-`.

    Returns the files that it wrote, none of which may be among `inputs`.
    """
    path = Path(path)
    files = writer_of(path)(timeline, path, label_rate)
    if path == STANDARD_OUTPUT:
        sys.stdout.write(str(files[path]))
        return []
    refuse_to_replace(files, inputs)
    if path in files:
        for target, content in files.items():
            outputs.write_output(target, content)
        if timeline.is_scored:
            outputs.annotate(path, {name: _annotation(v) for name, v in timeline.videos.items()})
    else:
        outputs.write_folder(path, _folder_for(path), files, is_shard)
    return list(files)


def path_of(source: TimelineLike | None) -> Path | None:
    return None if source is None or isinstance(source, Timeline | DataFrame) else Path(source)


def files_of(source: TimelineLike | None) -> list[Path]:
    """The files that reading `source` may open."""
    if (path := path_of(source)) is None:
        return []
    if not path.is_dir():
        return [path, thumos.class_list_of(path)] if path.suffix == ".txt" else [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not any(p.startswith((".", "~$")) for p in file.relative_to(path).parts)
    ]


def folders_near(*sources: TimelineLike) -> list[Path]:
    """Where videos may lie beside these timelines: the folder of each one's first file."""
    return [file.parent for source in sources for file in files_of(source)[:1]]


def _ending(path: Path, endings: list[str]) -> str:
    for ending in endings:
        if path.name.lower().endswith(ending):
            return ending
    raise UsageError(f"{path}: a timeline's name must end in {', '.join(endings)}.")
