"""Find actions in untrimmed video. The names here are the public interface.

They are imported when first used, because torch takes seconds to load and scoring does not need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from actdet.support.version import __version__

if TYPE_CHECKING:
    from actdet.api.clips import clips
    from actdet.api.convert import convert, read, write
    from actdet.api.detect import detect
    from actdet.api.evaluate import evaluate
    from actdet.api.evaluate import evaluate as eval
    from actdet.api.extract import extract, extract_arrays
    from actdet.api.info import info
    from actdet.api.report import report
    from actdet.api.summarise import summarise, transitions
    from actdet.api.track import track
    from actdet.api.train import Training, import_weights, train
    from actdet.api.watch import watch
    from actdet.errors import ActdetError, IncompleteError, UsageError
    from actdet.live.events import Event
    from actdet.reports.summary import Summary, Transition
    from actdet.scoring.scores import Scores
    from actdet.timeline import Region, Segment, Timeline, VideoTimeline
    from actdet.tracks import Track

__all__ = [
    "ActdetError",
    "Event",
    "IncompleteError",
    "Region",
    "Scores",
    "Segment",
    "Summary",
    "Timeline",
    "Track",
    "Training",
    "Transition",
    "UsageError",
    "VideoTimeline",
    "__version__",
    "clips",
    "convert",
    "detect",
    "eval",
    "evaluate",
    "extract",
    "extract_arrays",
    "import_weights",
    "info",
    "read",
    "report",
    "summarise",
    "track",
    "train",
    "transitions",
    "watch",
    "write",
]

_MODULES = {
    "errors": ("ActdetError", "IncompleteError", "UsageError"),
    "scoring.scores": ("Scores",),
    "reports.summary": ("Summary", "Transition"),
    "timeline": ("Region", "Segment", "Timeline", "VideoTimeline"),
    "api.convert": ("convert", "read", "write"),
    "api.summarise": ("summarise", "transitions"),
    "api.detect": ("detect",),
    "api.evaluate": ("eval", "evaluate"),
    "api.extract": ("extract", "extract_arrays"),
    "api.info": ("info",),
    "api.clips": ("clips",),
    "api.report": ("report",),
    "api.watch": ("watch",),
    "live.events": ("Event",),
    "tracks": ("Track",),
    "api.track": ("track",),
    "api.train": ("Training", "import_weights", "train"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            found = import_module(f"actdet.{module}")
            return getattr(found, "evaluate" if name == "eval" else name)
    raise AttributeError(f"module 'actdet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
