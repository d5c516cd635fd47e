"""The rule for labels of one video that come from several files, sheets, observations or coders.

Equal parts are read once, and those that complement each other are joined. Parts that code the
same thing would count it twice, so one of them is chosen or they are refused.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from actdet.errors import InputError
from actdet.formats import fields, marks
from actdet.formats.reading import Reading, Remarks
from actdet.sources import Source, distinct_names
from actdet.timeline import Span, Timeline, VideoTimeline, merged


@dataclass(frozen=True)
class Part:
    """The labels of one video in one file, sheet, observation or task, or by one coder."""

    source: str  # as a message calls it
    name: str  # of the video
    video: VideoTimeline
    copy_of: str | None = None  # the same for a file and its numbered copies

    @cached_property
    def content(self) -> set[tuple[object, ...]]:
        """Its segments, to the millisecond, which every tool keeps."""
        return {
            (s.label, s.subject, s.modifier, round(s.start, 3), round(s.end, 3))
            for s in self.video.segments
        }

    @cached_property
    def spans(self) -> dict[tuple[str, str | None], list[Span]]:
        """Its segments' spans, by behaviour and subject. An instant needs a length to overlap."""
        spans = defaultdict(list)
        for s in (segment.widened() for segment in self.video.segments):
            spans[s.label.casefold(), s.subject and s.subject.casefold()].append((s.start, s.end))
        return spans

    @cached_property
    def extent(self) -> list[Span]:
        """The time that it covers."""
        spans = [span for spans in self.spans.values() for span in spans]
        return _hull(spans) if self.video.coded is None else merged(self.video.coded + spans)


def join_spellings(spellings: Mapping[str, VideoTimeline], name: str) -> VideoTimeline:
    """The labels of the video `name`, which they spell in several ways, such as `a` and `a.mp4`.

    If their segments do not overlap, they are one coding and are joined. Otherwise they conflict.
    """
    parts, remarks = [Part(source, name, video) for source, video in spellings.items()], Remarks()
    pairs = itertools.combinations(parts, 2)
    if not any(_shared(a.spans[key], b.spans.get(key, [])) for a, b in pairs for key in a.spans):
        return _joined(parts) if parts[1:] else parts[0].video
    video = _one_video(name, parts, remarks, may_choose=False, place="The labels")
    remarks.log("The labels")
    return video


def parts_of(timeline: Timeline, source: str) -> list[Part]:
    return [Part(source, name, video) for name, video in timeline.videos.items()]


def timeline_of(parts: Sequence[Part], reading: Reading, *, may_choose: bool) -> Timeline:
    """Joins the parts of each video. A conflict fails, unless it `may_choose` the fuller part.

    Choosing suits coders within one file. Of two files, either may be the outdated one.
    """
    timeline, by_video, remarks = Timeline(), defaultdict(list), reading.remarks
    names = distinct_names([(p.name, p.video.path or p.video.stated_path) for p in parts])
    changed = (
        new for new, part in zip(names, parts, strict=True) if new.count("/") > part.name.count("/")
    )
    for name in dict.fromkeys(changed):
        remarks.add("told {} of the same name apart by their folders", "video", name)
    for name, part in zip(names, parts, strict=True):
        marks.from_segments(part.video)
        by_video[name].append(part)
    with fields.Faults() as faults:
        for name, of_video in by_video.items():
            with faults.collected():
                timeline.videos[name] = _one_video(
                    name, of_video, remarks, may_choose, reading.path
                )
    return timeline


def drop_repeated_rows(timeline: Timeline, remarks: Remarks, is_benchmark: bool) -> None:
    """Reads a repeated segment once, except in a benchmark, whose official scorer counts it."""
    for name, video in timeline.videos.items():
        distinct = list(dict.fromkeys(video.segments))
        is_kept = is_benchmark or video.exhaustive
        sentence = "kept {}, as the official scorers do" if is_kept else "left out {}"
        for _ in range(len(video.segments) - len(distinct)):
            remarks.add(sentence, "exactly repeated segment", name)
        if not is_kept:
            video.segments = distinct


def _one_video(
    name: str, parts: Sequence[Part], remarks: Remarks, may_choose: bool, place: object
) -> VideoTimeline:
    if len(parts) == 1:
        return parts[0].video
    for a, b in itertools.combinations(parts, 2):
        if what := _contradiction(a, b):
            raise InputError(
                f"{place}: {name} has another {what} in {a.source} than in {b.source}. "
                "Remove one, or give the videos distinct names."
            )
    taken: dict[int, Part] = {}
    # A second coder often checks only a sample, so the part with most segments comes first.
    for index in sorted(range(len(parts)), key=lambda i: (-len(parts[i].content), -i)):
        part, others = parts[index], list(taken.values())
        if duplicate := next((p for p in others if p.content == part.content and p.content), None):
            where = f"{name} ({part.source} and {duplicate.source})"
            remarks.add("read {} once", "repeated coding", where)
            taken[index] = replace(part, video=replace(part.video, segments=[]), copy_of=None)
        elif not (conflicting := next((p for p in others if _conflict(p, part)), None)):
            taken[index] = part
        elif may_choose:
            remarks.add(
                "left out {} of the same behaviour and time. The one with the most segments is "
                "read, or of equals the last",
                "further coding",
                f"{name} (read {conflicting.source}, not {part.source})",
            )
        else:
            raise InputError(
                f"{place}: {part.source} and {conflicting.source} both label {name}, and differ. "
                "Together they would count its actions twice. Keep one, or merge them by hand."
            )
    if sum(bool(part.video.segments) for part in taken.values()) > 1:
        remarks.add("joined parts for other subjects, behaviours or times in {}", "video", name)
    return _joined([taken[index] for index in sorted(taken)])


def _contradiction(a: Part, b: Part) -> str | None:
    """What shows that they are not of one video. Its file is asked only if they disagree on it."""
    if len({a.video.subset, b.video.subset} - {None}) > 1:
        return "subset"
    references = {Source("", part.video.path, part.video.fingerprint) for part in (a, b)}
    known = references - {Source("")}
    if len(known) > 1 and len({reference.content for reference in known} - {None}) > 1:
        return "fingerprint"
    return None


def _conflict(a: Part, b: Part) -> bool:
    """Whether both code one behaviour of one subject over the same time."""
    if a.copy_of and a.copy_of == b.copy_of:
        return a.content != b.content
    shared = _shared(a.extent, b.extent)
    are_bounded = a.video.coded is not None and b.video.coded is not None
    for (label, subject), first in a.spans.items() if shared else ():
        for (other_label, other), second in b.spans.items():
            # A part without a subject may refer to any subject.
            if label == other_label and (subject == other or None in (subject, other)):
                interleave = not are_bounded and _shared(_hull(first), _hull(second))
                if interleave or (_shared(first, shared) and _shared(second, shared)):
                    return True
    return False


def _joined(parts: Sequence[Part]) -> VideoTimeline:
    videos = [part.video for part in parts]
    video = reduce(VideoTimeline.joined, videos)
    coded = video.coded
    if coded is not None:
        # One part's coded span must not hide another part that lies elsewhere.
        if any(v.segments and v.coded is not None for v in videos):
            unbounded = [part.extent for part in parts if part.video.coded is None]
            coded = coded + [
                s for extent in unbounded if not _shared(extent, coded) for s in extent
            ]
        coded = merged(coded)
    lost, ambiguous = (list(dict.fromkeys(spans)) for spans in (video.lost, video.ambiguous))
    return replace(video, coded=coded, lost=lost, ambiguous=ambiguous)


def _hull(spans: Sequence[Span]) -> list[Span]:
    """From the first start to the last end."""
    return [(min(start for start, _ in spans), max(end for _, end in spans))] if spans else []


def _shared(first: Sequence[Span], second: Sequence[Span]) -> list[Span]:
    pairs = ((max(a[0], b[0]), min(a[1], b[1])) for a in first for b in second)
    return [(start, end) for start, end in pairs if start < end]
