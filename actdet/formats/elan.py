"""ELAN files. An annotation's value is the label, and its tier's participant the subject."""

import mimetypes
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from actdet.errors import ActdetError, InputError, UsageError
from actdet.files import MAX_TEXT_BYTES, unreadable
from actdet.formats import fields
from actdet.formats.reading import Reading
from actdet.text import listed, printable, tidy
from actdet.timeline import Segment, Span, Timeline, VideoTimeline, in_lanes

MAX_DEPTH = 100
VIDEO_ID = "actdet video"
# The linguistic types of dependent tiers that hold a segment's other fields.
_FIELDS = {"actdet score": "score", "actdet modifier": "modifier"}


def read(path: Path, reading: Reading) -> Timeline:
    from pympi import Eaf

    reading.in_seconds(path)
    _check_xml(path)
    with fields.errors_in(path, "an ELAN file"):
        document = Eaf(path, suppress_version_warning=True)
        if unknown := set(reading.tiers) - set(document.tiers):
            raise UsageError(f"--tier {listed(unknown)}: {path} has {listed(document.tiers, 30)}.")
        media = sorted(document.media_descriptors, key=lambda m: "audio" in m.get("MIME_TYPE", ""))
        name = fields.base_name(unquote(media[0]["MEDIA_URL"])) if media else path.stem
        origin = int(media[0].get("TIME_ORIGIN", 0)) if media else 0
        segments = _segments(document, reading, origin, path)
        return Timeline(
            {tidy(dict(document.properties).get(VIDEO_ID) or name): VideoTimeline(segments)}
        )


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


def _segments(document: Any, reading: Reading, origin: int, path: Path) -> list[Segment]:
    spans = _spans(document)
    extras: dict[str, dict[str, str]] = defaultdict(dict)
    annotations = []
    for tier, (aligned, referring, about, _) in document.tiers.items():
        if field := _FIELDS.get(about.get("LINGUISTIC_TYPE_REF")):
            for parent, value, *_ in referring.values():
                extras[parent][field] = value
        elif tier in reading.tiers or not reading.tiers:
            values = {key: row[2] for key, row in aligned.items()}
            values |= {key: row[1] for key, row in referring.items()}
            annotations += [(key, tier, about, tidy(value)) for key, value in values.items()]
    # Some people name a tier for each behaviour, and leave all its annotations blank.
    by_tier = not any(value for *_, value in annotations)
    return [
        Segment(
            value or tidy(tier),
            *fields.span([round((time + origin) / 1000, 6) for time in spans[key]]),
            score=fields.optional_number(extras[key].get("score")),
            subject=tidy(about.get("PARTICIPANT") or "") or None,
            modifier=tidy(extras[key].get("modifier", "")) or None,
            place=f"{path}: tier {tier}",
        )
        for key, tier, about, value in annotations
        if value or by_tier
    ]


def _spans(document: Any) -> dict[str, Span]:
    """Each annotation's milliseconds. One that refers to another takes that one's."""
    times = dict(document.timeslots)
    spans: dict[str, Span] = {}
    parents: dict[str, str] = {}
    for aligned, referring, *_ in document.tiers.values():
        _align(times, {start: end for start, end, *_ in aligned.values()})
        spans |= {key: (times[start], times[end]) for key, (start, end, *_) in aligned.items()}
        parents |= {key: row[0] for key, row in referring.items()}
    for _ in document.tiers:  # a chain of references is no longer than the tiers are many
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
        if times[chain[-1]] is not None:
            for number, slot in enumerate(chain[:-1], 1):
                times[slot] = times[first] + (times[chain[-1]] - times[first]) * number // len(
                    chain
                )


def render(name: str, video: VideoTimeline) -> bytes:
    from pympi import Elan

    document = Elan.Eaf(author="actdet")
    document.remove_tier("default")
    document.add_property(VIDEO_ID, _checked(name))
    media = Path(video.path or name)
    kind = mimetypes.guess_type(media.name)[0] or "video/*"
    document.add_linked_file(
        media.as_uri() if media.is_absolute() else name, f"./{media.name}", kind
    )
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
