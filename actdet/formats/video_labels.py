"""Classes for whole videos, in the results layout of ActivityNet's classification task."""

import math
from pathlib import Path
from typing import Any

from actdet.errors import InputError
from actdet.files import read_text
from actdet.formats import fields
from actdet.timeline import Segment, Timeline, VideoTimeline


def read(path: Path) -> Timeline:
    """Each class of a video becomes a segment without an end."""
    document = fields.json_document(read_text(path), path)
    try:
        return Timeline(
            {
                fields.name(video, "video's name"): VideoTimeline(list(map(_verdict, entries)))
                for video, entries in document["results"].items()
            }
        )
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{path}: is not of the form {{"results": {{VIDEO: [{{"label", "score"}}]}}}}.'
        ) from error


def _verdict(entry: dict[str, Any]) -> Segment:
    if not 0 <= (score := fields.number(entry["score"])) <= 1:
        raise ValueError(f"the score {score:g} is not between 0 and 1")
    return Segment(fields.name(entry["label"], "label"), 0, math.inf, score)
