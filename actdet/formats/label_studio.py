"""Label Studio's tasks. Timeline labels count frames from 1 and include their last."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from actdet.errors import InputError, UsageError
from actdet.formats import fields
from actdet.formats.reading import Reading
from actdet.text import tidy
from actdet.timeline import Segment, Timeline, VideoTimeline

log = logging.getLogger(__name__)

_RATE = re.compile(r"""<Video\b[^>]*\bframerate=["'](\d+(?:\.\d+)?)""", re.IGNORECASE)
_WHICH_RATE = " It is the labelling configuration's frameRate, which is 24 unless set."
_NOTES = ("subject", "modifier")


def fits(document: Any) -> bool:
    if isinstance(document, list):
        return bool(document) and isinstance(document[0], dict)
    return isinstance(document, dict) and ("data" in document or "annotation" in document)


def parse(document: Any, path: Path, reading: Reading) -> Timeline:
    timeline = Timeline()
    with fields.errors_in(path, "a Label Studio export"):
        if isinstance(document, dict) and "annotation" in document:  # a webhook's payload
            stated = _RATE.search(document.get("project", {}).get("label_config", ""))
            about = {"frame_rate": float(stated[1])} if stated else {}
            document = {**document["task"], "annotations": [document["annotation"]], "meta": about}
        tasks = [_full(task) for task in (document if isinstance(document, list) else [document])]
        names = fields.media_names(_media(task) for task in tasks)
        # JSON-MIN has an entry for each annotation of a task.
        by_task: dict[Any, dict[str, Any]] = {}
        for number, task in enumerate(tasks):
            first = by_task.setdefault((task.get("id", number), _media(task)), task)
            if first is not task:
                first["annotations"] += task["annotations"]
        # Beside annotations, predictions are only what was offered to whoever made those.
        annotated = any(task.get("annotations") for task in tasks)
        for task in by_task.values():
            if chosen := _chosen(task, "annotations" if annotated else "predictions", path):
                meta = task.get("meta") or {}
                rate = reading.rate or meta.get("frame_rate")
                place = f"{path}: task {task.get('id', _media(task))}"
                with fields.errors_in(place, "a task"):
                    regions = chosen["result"]
                    segments = [
                        s for r in regions for s in _segments(r, rate, path, annotated, place)
                    ]
                timeline.add(
                    meta.get("actdet_video") or names[_media(task)], VideoTimeline(segments)
                )
    if not timeline.videos:
        raise InputError(f"{path}: none of its tasks has been annotated.")
    return timeline


def _full(task: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN flattens a task and one of its annotations."""
    if "data" in task:
        return task
    values = [v for field in task.values() if isinstance(field, list) for v in field]
    annotation = {"result": [{"value": value} for value in values if isinstance(value, dict)]}
    is_annotated = task["annotation_id"] is not None
    return {"id": task.get("id"), "data": task, "annotations": [annotation] * is_annotated}


def _media(task: dict[str, Any]) -> str:
    texts = {key.lower(): value for key, value in task["data"].items() if isinstance(value, str)}
    keys = sorted(texts, key=lambda key: ("video" not in key, "/" not in texts[key], len(key)))
    if not keys:
        raise ValueError("a task names no video")
    address = urlsplit(texts[keys[0]])
    return parse_qs(address.query).get("d", [unquote(address.path)])[0]


def _chosen(task: dict[str, Any], kind: str, path: Path) -> dict[str, Any] | None:
    """Pooled, the work of several people would count each action several times."""
    done = [entry for entry in task.get(kind) or [] if not entry.get("was_cancelled")]
    done = [entry for entry in done if entry.get("ground_truth")] or done
    if len(done) > 1:
        log.warning("%s: %s has %d %s. The last is read.", path, _media(task), len(done), kind)
    return done[-1] if done else None


def _segments(
    region: dict[str, Any], rate: float | None, path: Path, is_true: bool, place: str
) -> Iterator[Segment]:
    value = region.get("value", {})
    if "ranges" in value:
        rate, labels = Reading(rate).frames_a_second(path, _WHICH_RATE), value["timelinelabels"]
        frames = [fields.span([part["start"], part["end"]]) for part in value["ranges"]]
        spans = [(round((first - 1) / rate, 6), round(last / rate, 6)) for first, last in frames]
    elif {"start", "end", "labels"} <= value.keys():
        spans, labels = [fields.span([value["start"], value["end"]])], value["labels"]
    else:
        return
    notes = dict(line.partition(": ")[::2] for line in (region.get("meta") or {}).get("text", []))
    subject, modifier = (tidy(notes.get(key, "")) or None for key in _NOTES)
    score = None if is_true else fields.optional_number(region.get("score"))
    for span in spans:
        for label in labels:
            name = fields.name(label, "label")
            yield Segment(name, *span, score, subject=subject, modifier=modifier, place=place)


def render(timeline: Timeline, rate: float | None) -> str:
    tasks = []
    kind = "predictions" if timeline.is_scored else "annotations"
    for name, video in timeline.videos.items():
        own_rate = rate or _rate_of(name, video)
        result = [_region(index, s, own_rate) for index, s in enumerate(video.segments)]
        address = (
            f"/data/local-files/?d={quote((video.path or name).lstrip('/'), errors='replace')}"
        )
        task = {"data": {"video": address, "frame_rate": own_rate}, kind: [{"result": result}]}
        tasks.append(task | {"meta": {"frame_rate": own_rate, "actdet_video": name}})
    return json.dumps(tasks, ensure_ascii=False, indent=1) + "\n"


def _rate_of(name: str, video: VideoTimeline) -> float:
    if not video.path or not Path(video.path).is_file():
        raise UsageError(
            f"Label Studio counts frames, and {name} is not at hand to give their rate. "
            "State it with `actdet convert --label-rate`."
        )
    from actdet.video import Video

    with Video(Path(video.path)) as opened:
        return round(opened.frame_rate, 6)


def _region(index: int, segment: Segment, rate: float) -> dict[str, Any]:
    first = max(round(segment.start * rate), 0) + 1
    frames = {"start": first, "end": max(round(segment.end * rate), first)}
    notes = [f"{key}: {text}" for key in _NOTES if (text := getattr(segment, key))]
    return {
        "id": f"actdet{index}",
        "type": "timelinelabels",
        "from_name": "videoLabels",
        "to_name": "video",
        "value": {"ranges": [frames], "timelinelabels": [segment.label]},
        **({} if segment.score is None else {"score": segment.score}),
        **({"meta": {"text": notes}} if notes else {}),
    }
