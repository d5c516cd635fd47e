"""The functions that read a timeline, and write it in another format."""

from dataclasses import replace
from pathlib import Path

from actdet import formats
from actdet.api.keywords import takes
from actdet.api.options import ConvertOptions, ReadFileOptions, WriteFileOptions
from actdet.api.writing import check_output, format_of, need_a_figure, write_timeline
from actdet.errors import Failures, UsageError
from actdet.formats.benchmarks import thumos
from actdet.labels import with_truth
from actdet.reports.bouts import clean_bouts
from actdet.support.files import refuse_to_replace, replacing_folder, write_file
from actdet.timeline import Timeline


@takes(ReadFileOptions)
def read(options: ReadFileOptions) -> Timeline:
    """Reads labels or predictions."""
    return formats.read(options.path, options.read_options)


@takes(WriteFileOptions)
def write(options: WriteFileOptions) -> list[Path]:
    """Writes a timeline, or prints it as CSV for `-`. Returns the files that it wrote."""
    failures = Failures()
    written = write_timeline(
        formats.read(options.timeline),
        Path(options.path),
        failures,
        label_rate=options.label_rate,
        inputs=formats.files_of(options.timeline),
        is_shard=options.is_shard,
        near=formats.folders_near(options.timeline),
    )
    return failures.finish(written)


@takes(ConvertOptions)
def convert(options: ConvertOptions) -> Timeline:
    """Writes labels or predictions in the format that the extension of `output` names.

    Without an extension, it is a folder of THUMOS14's files. A figure also shows any `labels`.
    An .mp4 file is the video with its labels drawn on it.
    """
    target, read_options = Path(options.output), options.read_options
    inputs = formats.files_of(options.source) + formats.files_of(options.labels)
    is_file = target != formats.STANDARD_OUTPUT
    if source := formats.path_of(options.source):
        inputs.append(source)  # which may be a folder
    refuse_to_replace([target], inputs)
    if is_file and source and source.resolve() in target.resolve().parents:
        raise UsageError(f"{target}: would count as one of the label files. Write it elsewhere.")
    if target.suffix:
        check_output(target)
    if options.labels is not None:
        need_a_figure([target])
        timeline = formats.read(options.source)
        timeline = with_truth(timeline, formats.read(options.labels, read_options))
    else:
        counts_frames = bool(target.suffix) and format_of(target).counts_frames
        read_options = replace(read_options, rate_is_for_output=counts_frames)
        timeline = formats.read(options.source, read_options)
    timeline = clean_bouts(timeline, options.min_duration, options.merge_gap)
    timeline = timeline.read_as(options.read_as).in_regions(options.regions)
    failures = Failures()
    if is_file and not target.suffix and not timeline.is_scored:
        with replacing_folder(target) as scratch:
            for name, text in thumos.class_files(timeline).items():
                write_file(scratch / name, text)
    else:
        write_timeline(
            timeline,
            target,
            failures,
            label_rate=options.label_rate,
            inputs=inputs,
            videos=options.videos,
            near=formats.folders_near(options.source),
        )
    return failures.finish(timeline)
