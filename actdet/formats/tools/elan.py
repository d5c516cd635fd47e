"""ELAN files. An annotation's value is the label, and its tier's participant the subject."""

import mimetypes
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from actdet.errors import ActdetError, InputError
from actdet.formats import fields, media, merging
from actdet.formats.format import Format, each_video
from actdet.formats.reading import Reading
from actdet.support.files import MAX_TEXT_BYTES, unreadable
from actdet.support.text import printable, tidy
from actdet.timeline import Segment, Span, Timeline, VideoTimeline, in_lanes

MAX_DEPTH = 100
VIDEO_ID = "actdet video"
# The linguistic types of dependent tiers that hold a segment's other fields.
_FIELDS = {"actdet score": "score", "actdet modifier": "modifier"}


class Annotation(NamedTuple):
    tier: str
    segment: Segment  # whose label may be blank
    annotator: str = ""


def read(path: Path, reading: Reading) -> Timeline:
    from pympi import Eaf

    _check_xml(path)
    with fields.errors_in(path, "an ELAN file"):
        document = Eaf(path, suppress_version_warning=True)
        tiers = reading.chosen_tiers(list(document.tiers))
        linked = sorted(document.media_descriptors, key=lambda m: "audio" in m.get("MIME_TYPE", ""))
        first = linked[0] if linked else {}
        for other in linked[1:]:
            if "audio" not in other.get("MIME_TYPE", ""):
                sentence = "labelled only the first linked video, and not {}"
                reading.remarks.add(sentence, "other", media.base_name(other.get("MEDIA_URL", "")))
        addresses = [first.get(key) or "" for key in ("MEDIA_URL", "RELATIVE_MEDIA_URL")]
        name, video = video_of(addresses, path)
        name = tidy(dict(document.properties).get(VIDEO_ID) or name)
        annotations = list(_annotations(document, tiers, int(first.get("TIME_ORIGIN", 0)), path))
        # A blank tier is no label if it only segments time for other tiers, or depends on one.
        parents = {tier: about.get("PARENT_REF") for tier, (*_, about, _) in document.tiers.items()}
        structure = {parents[a.tier] for a in annotations if a.segment.label}
        if structure:
            structure |= {tier for tier, parent in parents.items() if parent}
        parts = parts_of(annotations, name, video, reading, structure)
    return merging.timeline_of(parts, reading, may_choose=True)


def video_of(addresses: Sequence[str], path: Path, file: str = "") -> tuple[str, VideoTimeline]:
    """The linked video's name, and empty labels for it."""
    links = [re.sub(r"^file:/*(?=[A-Za-z]:|\.\.?/)|^file:(//(?=/))?", "", a) for a in addresses]
    if not (links := [link for link in links if media.base_name(link)]):
        stem = (file or str(path.resolve())).rpartition(".")[0]
        return media.base_name(stem) if file else tidy(path.stem), VideoTimeline(stated_path=stem)
    # ELAN does not escape what it writes, and other programs do.
    present = (media.local_path(f, path.parent) for link in links for f in (link, unquote(link)))
    found, stated = next(filter(None, present), None), unquote(links[0])
    return media.base_name(stated), VideoTimeline(path=found, stated_path=stated)


def parts_of(
    annotations: Sequence[Annotation],
    name: str,
    video: VideoTimeline,
    reading: Reading,
    structure: Collection[str | None] = (),
) -> list[merging.Part]:
    """A part for each annotator. Some people name a tier for a behaviour, and leave it blank."""
    with_values = {a.tier for a in annotations if a.segment.label}
    by_annotator: dict[str, list[Segment]] = defaultdict(list)
    for tier, segment, annotator in annotations:
        if segment.label:
            by_annotator[annotator].append(segment)
        elif tier in with_values or tier in structure:
            reading.remarks.add("left out {}", "blank annotation", f"tier {tier}")
        else:
            reading.remarks.add("took the tier's name for {}", "blank annotation", tier)
            by_annotator[annotator].append(replace(segment, label=tidy(tier)))
    return [
        merging.Part(
            f"annotator {who or '(none)'}",
            name,
            VideoTimeline(segments, path=video.path, stated_path=video.stated_path),
        )
        for who, segments in (by_annotator or {"": []}).items()
    ]


def _check_xml(path: Path) -> None:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import iterparse

    depth = 0
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: is over the limit of 1 GiB.")
        with path.open("rb") as file:
            for event, element in iterparse(file, ("start", "end")):
                depth += 1 if event == "start" else -1
                element.clear()
                if depth > MAX_DEPTH:
                    raise InputError(f"{path}: is nested past the limit of {MAX_DEPTH} levels.")
    except OSError as error:
        raise unreadable(path, error) from error
    except DefusedXmlException as error:
        raise InputError(f"{path}: declares XML entities, which ELAN files do not.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: is not valid XML: {error}.") from error


def _annotations(
    document: Any, tiers: Sequence[str], origin: int, path: Path
) -> Iterator[Annotation]:
    spans = _spans(document)
    extras: dict[str, dict[str, Any]] = defaultdict(dict)
    for _, referring, about, _ in document.tiers.values():
        if field := _FIELDS.get(about.get("LINGUISTIC_TYPE_REF")):
            convert = fields.optional_number if field == "score" else fields.optional_name
            for parent, value, *_ in referring.values():
                extras[parent][field] = convert(value)
    with fields.Faults() as faults:
        for tier, (aligned, referring, about, _) in document.tiers.items():
            if tier not in tiers or about.get("LINGUISTIC_TYPE_REF") in _FIELDS:
                continue
            values = {key: row[2] for key, row in aligned.items()}
            values |= {key: row[1] for key, row in referring.items()}
            place = f"{path}: tier {tier}"
            subject = fields.optional_name(about.get("PARTICIPANT"))
            annotator = tidy(about.get("ANNOTATOR") or "")
            for key, value in values.items():
                with faults.at(f"{place}, annotation {key}", "an annotation"):
                    if None in spans.get(key, [None]):
                        raise ValueError("it has no time. Align it in ELAN, or choose other tiers")
                    start, end = spans[key]
                    times = start, start if end == start + 1 else end  # as ELAN holds an instant
                    span = fields.span([round((time + origin) / 1000, 6) for time in times])
                    found = Segment(tidy(value), *span, subject=subject, place=place, **extras[key])
                    yield Annotation(tier, found, annotator)


def _spans(document: Any) -> dict[str, Span]:
    """Each annotation's span in milliseconds. A reference annotation takes its parent's span."""
    times = dict(document.timeslots)
    spans: dict[str, Span] = {}
    parents: dict[str, str] = {}
    for aligned, referring, *_ in document.tiers.values():
        _align(times, {start: end for start, end, *_ in aligned.values()})
        spans |= {key: (times[start], times[end]) for key, (start, end, *_) in aligned.items()}
        parents |= {key: row[0] for key, row in referring.items()}
    for _ in document.tiers:  # a chain of references has at most one link for each tier
        spans |= {key: spans[parent] for key, parent in parents.items() if parent in spans}
        parents = {key: parent for key, parent in parents.items() if key not in spans}
    return spans


def _align(times: dict[str, Any], following: dict[str, str]) -> None:
    """Spreads slots without a time evenly between their neighbours, as ELAN shows them."""
    for first in following:
        if times[first] is None:
            continue
        chain = [following[first]]
        while times[chain[-1]] is None and chain[-1] in following and len(chain) <= len(following):
            chain.append(following[chain[-1]])
        if (last := times[chain[-1]]) is not None:
            for number, slot in enumerate(chain[:-1], 1):
                times[slot] = times[first] + (last - times[first]) * number // len(chain)


def render(name: str, video: VideoTimeline, file: Path) -> bytes:
    from pympi import Elan

    document = Elan.Eaf(author="actdet")
    document.remove_tier("default")
    document.add_property(VIDEO_ID, _checked(name))
    link = media.link_to(name, video, file.parent)
    if not (link.startswith("../") or PureWindowsPath(link).anchor):
        link = f"./{link}"
    kind = mimetypes.guess_type(media.base_name(link))[0] or "video/*"
    # Where the first address leads nowhere, ELAN follows the second from the file's folder.
    document.add_linked_file(_checked(f"file:{link}"), link, kind)
    for kind in _FIELDS:
        document.add_linguistic_type(kind, "Symbolic_Association", timealignable=False)
    # Annotations in one tier may not overlap.
    for (label, subject), lanes in in_lanes(video.segments, lambda s: (s.label, s.subject)).items():
        for lane in lanes:
            _add_tier(document, _checked(label), subject and _checked(subject), lane)
    return ElementTree.tostring(Elan.to_adocument(document, True), "UTF-8", xml_declaration=True)


def _add_tier(document: Any, label: str, subject: str | None, segments: list[Segment]) -> None:
    tier = _free_name(document, f"{label} ({subject})" if subject else label)
    document.add_tier(tier, part=subject)
    for segment in segments:
        start, end = (max(round(1000 * time), 0) for time in (segment.start, segment.end))
        document.add_annotation(tier, start, max(end, start + 1), label)
    for kind, field in _FIELDS.items():
        values = zip(document.tiers[tier][0], (getattr(s, field) for s in segments), strict=True)
        if stated := {key: _checked(str(value)) for key, value in values if value is not None}:
            document.add_tier(child := _free_name(document, f"{tier} {field}"), kind, tier)
            # pympi's own call would search the whole tier for each.
            for parent, value in stated.items():
                key = document.generate_annotation_id()
                document.tiers[child][1][key] = parent, value, None, None


def _free_name(document: Any, name: str) -> str:
    names = (
        f"{name} #{number}" if number > 1 else name for number in range(1, len(document.tiers) + 2)
    )
    return next(free for free in names if free not in document.tiers)


def _checked(text: str) -> str:
    if printable(text) != text:
        raise ActdetError(f"An ELAN file cannot hold {text!r}. Write a .csv or .json file.")
    return text


FORMAT = Format(
    "ELAN",
    read_from=(".eaf",),
    read=read,
    written_to=(".eaf",),
    write=each_video(render),
    is_per_video=True,
    needs_marks=True,
)
