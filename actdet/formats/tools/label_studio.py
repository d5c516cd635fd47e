"""Label Studio's tasks. Timeline labels count frames from 1 and include their last frame."""

import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from actdet.errors import ActdetError, UsageError
from actdet.formats import fields, media, merging
from actdet.formats.format import Format, Output, json_that
from actdet.formats.reading import NotLabelsError, Reading
from actdet.support.text import listed, tidy
from actdet.timeline import Segment, Span, Timeline, VideoTimeline

log = logging.getLogger(__name__)

_RATE = re.compile(r"""<Video\b[^>]*\bframerate=["'](\d+(?:\.\d+)?)""", re.IGNORECASE)
_WHICH_RATE = " It is the labelling configuration's frameRate, which is 24 unless set."
_RATE_KEYS = ("fps", "framerate", "videofps", "videoframerate")  # in a task's data
_NOTES = ("subject", "modifier")


def fits(document: Any) -> bool:
    task = document[0] if isinstance(document, list) and document else document
    if not isinstance(task, dict):
        return False
    is_full = "data" in task and bool({"annotations", "predictions"} & task.keys())
    return is_full or "annotation_id" in task or {"annotation", "task"} <= task.keys()


def parse(document: Any, reading: Reading) -> Timeline:
    parts, path = [], reading.path
    with fields.errors_in(path, "a Label Studio export"), fields.Faults() as faults:
        if isinstance(document, dict) and "annotation" in document:  # a webhook's payload
            stated = _RATE.search(document.get("project", {}).get("label_config", ""))
            about = {"frame_rate": float(stated[1])} if stated else {}
            document = {**document["task"], "annotations": [document["annotation"]], "meta": about}
        # JSON-MIN has an entry for each annotation of a task.
        tasks: dict[tuple[Any, str], dict[str, Any]] = {}
        for number, entry in enumerate(document if isinstance(document, list) else [document], 1):
            with faults.at(f"{path}: entry {number}", "a task"):
                task = _full(entry)
                first = tasks.setdefault((task.get("id") or number, _media(task)), task)
                if first is not task:
                    first["annotations"] += task["annotations"]
        # In a file with annotations, predictions are only the suggestions that the annotator saw.
        annotated = any(task.get("annotations") for task in tasks.values())
        # --label-rate overrides the tasks' own rate only if they all have the same one.
        is_stated = reading.stated_rate() and not reading.options.rate_is_for_output
        overrides = is_stated and len({_rate_in(task) for task in tasks.values()}) == 1
        for (key, file), task in tasks.items():
            chosen = _chosen(task, "annotations" if annotated else "predictions", reading)
            if chosen is None:
                sentence = "left out {} that nobody has submitted"
                reading.remarks.add(sentence, "task", media.base_name(file))
                continue
            rate = _rate_in(task)
            if is_stated and rate and rate != reading.options.rate:
                whose = "--label-rate, and not their own" if overrides else "their own rate"
                reading.remarks.add(f"read {{}} at {whose}", "task", media.base_name(file))
            video = media.video_at(file, path.parent)
            for number, region in enumerate(chosen["result"], 1):
                with faults.at(f"{path}: task {key}, region {number}", "a region"):
                    spans = _spans(region, None if overrides else rate, reading)
                    video.segments += _segments(region, spans, annotated, f"{path}: task {key}")
            name = str((task.get("meta") or {}).get("actdet_video") or media.base_name(file))
            parts.append(merging.Part(f"task {key}", name, video))
    if not parts:
        raise NotLabelsError(f"{path}: none of its tasks has been annotated.")
    return merging.timeline_of(parts, reading, may_choose=True)


def _full(task: dict[str, Any]) -> dict[str, Any]:
    """A task in the full layout. JSON-MIN flattens a task and one of its annotations."""
    if "data" in task:
        return task
    values = [v for field in task.values() if isinstance(field, list) for v in field]
    annotation = {"result": [{"value": value} for value in values if isinstance(value, dict)]}
    is_annotated = task["annotation_id"] is not None
    return {"id": task.get("id"), "data": task, "annotations": [annotation] * is_annotated}


def _media(task: dict[str, Any]) -> str:
    texts = {key.lower(): value for key, value in task["data"].items() if isinstance(value, str)}
    texts = {key: text for key, text in texts.items() if key.replace("_", "") not in _RATE_KEYS}
    keys = sorted(texts, key=lambda key: ("video" not in key, "/" not in texts[key], len(key)))
    address = urlsplit(texts[keys[0]] if keys else "")
    file = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    if not media.base_name(file):
        raise ValueError("it names no video")
    return file


def _rate_in(task: dict[str, Any]) -> float | None:
    """The frame rate that a task states, for a configuration with `frameRate="$fps"`."""
    data = {key.lower().replace("_", ""): value for key, value in task["data"].items()}
    stated = [(task.get("meta") or {}).get("frame_rate"), *map(data.get, _RATE_KEYS)]
    return next((rate for rate in map(fields.optional_number, stated) if rate and rate > 0), None)


def _chosen(task: dict[str, Any], kind: str, reading: Reading) -> dict[str, Any] | None:
    """One annotation of the task, since several people's would count each action twice."""
    done = [entry for entry in task.get(kind) or [] if not entry.get("was_cancelled")]
    chosen = ([entry for entry in done if entry.get("ground_truth")] or done or [None])[-1]
    for _ in done[1:]:
        sentence = "left out {}. A task's ground truth is read, or else its last"
        reading.remarks.add(sentence, f"further {kind[:-1]}", media.base_name(_media(task)))
    return chosen


def _spans(region: dict[str, Any], rate: float | None, reading: Reading) -> list[Span]:
    value = region.get("value", {})
    if value.get("ranges") and value.get("timelinelabels"):
        rate = rate or reading.frames_a_second(_WHICH_RATE)
        frames = [fields.span([part["start"], part["end"]]) for part in value["ranges"]]
        return [(round((first - 1) / rate, 6), round(last / rate, 6)) for first, last in frames]
    if {"start", "end"} <= value.keys() and value.get("labels"):
        return [fields.span([value["start"], value["end"]])]
    sentence = "left out {} without a label and a span of time"
    reading.remarks.add(sentence, "region", str(region.get("type", "of unknown type")))
    return []


def _segments(
    region: dict[str, Any], spans: list[Span], is_true: bool, place: str
) -> Iterator[Segment]:
    notes = dict(line.partition(": ")[::2] for line in (region.get("meta") or {}).get("text", []))
    subject, modifier = (tidy(notes.get(key, "")) or None for key in _NOTES)
    score = None if is_true else fields.optional_number(region.get("score"))
    for span in spans:
        for label in region["value"].get("timelinelabels") or region["value"]["labels"]:
            name = fields.name(label, "label")
            yield Segment(name, *span, score, subject=subject, modifier=modifier, place=place)


def write(timeline: Timeline, output: Output) -> dict[Path, str]:
    tasks, files = [], _served_files(timeline, output.path.parent)
    kind = "predictions" if timeline.is_scored else "annotations"
    for name, video in timeline.videos.items():
        rate = output.rate or _rate_of(name, video)
        result = [_region(index, s, rate) for index, s in enumerate(video.segments)]
        address = f"/data/local-files/?d={quote(files[name], errors='replace')}"
        task = {"data": {"video": address, "frame_rate": rate}, kind: [{"result": result}]}
        tasks.append(task | {"meta": {"frame_rate": rate, "actdet_video": name}})
    return {output.path: json.dumps(tasks, ensure_ascii=False, indent=1) + "\n"}


def _served_files(timeline: Timeline, folder: Path) -> dict[str, str]:
    """Each video's path from Label Studio's document root.

    Label Studio serves only from folders below that root, and follows no `..`. The root is the
    tasks' folder if possible, and otherwise the nearest folder above all videos.
    """
    found = {n: v.path and media.local_path(v.path, Path()) for n, v in timeline.videos.items()}
    paths = {name: Path(path) for name, path in found.items() if path}
    files = {name: media.name_of(video.path or name) for name, video in timeline.videos.items()}
    if not paths:
        return files
    folders, root, home = {path.parent for path in paths.values()}, folder.resolve(), Path.home()
    if not all(root in parent.parents for parent in folders) or root in home.parents:
        try:
            root = Path(os.path.commonpath(folders))
        except ValueError as error:
            raise ActdetError(
                "Label Studio serves from one drive. Write a file for each."
            ) from error
        # From above the home folder, the paths would hold the user's name.
        root = root.parent if root in folders and root != home else root
    files |= {name: path.relative_to(root).as_posix() for name, path in paths.items()}
    if root in folders:
        log.warning("Label Studio cannot serve videos from %s itself. Put them in a folder.", root)
    log.info(
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT=%s, and add as local storage: %s",
        *(root, listed({str(root / files[name].split("/")[0]) for name in paths})),
    )
    return files


def _rate_of(name: str, video: VideoTimeline) -> float:
    if video.fps:
        return video.fps
    if not video.path or not Path(video.path).is_file():
        raise UsageError(
            f"Label Studio counts frames, and {name} is not at hand to give their rate. "
            "State it with `actdet convert --label-rate`."
        )
    from actdet.video import Video

    with Video(Path(video.path)) as opened:
        return round(opened.frame_rate, 6)


def _region(index: int, segment: Segment, rate: float) -> dict[str, Any]:
    # An instant gets the frame that shows it.
    first = max(int(round(segment.start * rate, 4 if segment.is_instant else 0)), 0) + 1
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


FORMAT = Format(
    "Label Studio",
    read_from=(".json",),
    recognise=json_that(fits),
    read=parse,
    written_to=(".labelstudio.json",),
    write=write,
    counts_frames=True,
    needs_marks=True,
)
