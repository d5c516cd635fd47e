"""The function that cuts a timeline's segments out of its videos."""

from functools import partial
from pathlib import Path

from actdet import formats
from actdet.api.keywords import takes
from actdet.api.options import ClipsOptions
from actdet.errors import Failures, InputError, UsageError
from actdet.sources import locate
from actdet.support import progress
from actdet.support.files import refuse_to_replace
from actdet.support.outputs import writing
from actdet.support.text import choose_labels, file_name, file_path
from actdet.timeline import Segment
from actdet.video.excerpts import Excerpts, encode


@takes(ClipsOptions)
def clips(options: ClipsOptions) -> list[Path]:
    """Cuts out each segment as `<output>/<video>/<start>-<end> <label>.mp4`. Returns the paths.

    If `output` ends in `.mp4`, it is one video of all the segments.
    """
    output, margin, only = Path(options.output), options.margin, options.only
    if not 0 <= margin < 1e6:
        raise UsageError(f"--margin {margin}: give seconds, 0 or more.")
    timeline = formats.read(options.source, options.read_options).read_as(options.read_as)
    timeline = timeline.in_regions(options.regions)
    wanted = set(choose_labels(only, timeline.labels) if only else timeline.labels)
    found = locate(timeline, options.videos, formats.folders_near(options.source))
    plans = {
        name: {
            _clip_path(output, name, s, margin): s
            for s in (segment.widened(options.point_width) for segment in video.segments)
            if s.label in wanted
        }
        for name, video in timeline.above(options.threshold).videos.items()
    }
    plans = {
        name: dict(sorted(x.items(), key=lambda pair: pair[1].start))
        for name, x in plans.items()
        if x
    }
    is_digest = output.suffix.lower() == ".mp4" and not output.is_dir()
    paths = [output] if is_digest else [path for plan in plans.values() for path in plan]
    refuse_to_replace(paths, (x.video for x in found.values()))
    written: list[Path] = []

    def opened(name: str) -> Excerpts:
        if name not in found:
            advice = "No video in --videos fits it" if options.videos else "Say where with --videos"
            raise InputError(f"{name}: its video is not where it was. {advice}.")
        about = timeline.videos[name]
        return Excerpts(found[name].video, about.duration, about.read_as)

    def cut_all(name: str) -> None:
        with opened(name) as video, progress.bar(name, len(plans[name])) as report:
            video.note_assumed_rate()
            for done, (path, segment) in enumerate(plans[name].items(), 1):
                start, end = _span(segment, margin)
                region = timeline.videos[name].region_of(segment)
                # Encoded anew, because a stream copy could only begin at a key frame.
                with writing(path) as scratch:
                    encode(
                        video, video.between(start, end, video.pixels, region), scratch, start, end
                    )
                written.append(path)
                report(done)

    failures = Failures()
    if not is_digest:
        list(failures.each(cut_all, plans))
        return failures.finish(written)
    from actdet.reports import digest  # which imports matplotlib

    def for_digest(name: str) -> digest.Source:
        about = timeline.videos[name]
        with opened(name) as video:
            video.note_assumed_rate()
            duration, has_sound = video.duration_for(about), video.has_sound
        spans = ((s, *_span(s, margin)) for s in plans[name].values())
        cuts = [digest.Cut(s, a, min(b, duration), about.region_of(s)) for s, a, b in spans]
        if cuts[-1].start >= duration:
            raise InputError(f"{video.path}: ends before the segment at {cuts[-1].start:g} s.")
        return digest.Source(name, partial(opened, name), cuts, has_sound)

    if sources := list(failures.each(for_digest, plans)):
        with writing(output) as scratch:
            digest.write(sources, scratch)
        written.append(output)
    return failures.finish(written)


def _span(segment: Segment, margin: float) -> tuple[float, float]:
    return max(segment.start - margin, 0), segment.end + margin


def _clip_path(folder: Path, video: str, segment: Segment, margin: float) -> Path:
    start, end = _span(segment, margin)
    name = f"{start:08.2f}-{end:08.2f} {file_name(segment.caption)}.mp4"
    return folder / file_path(video) / name
