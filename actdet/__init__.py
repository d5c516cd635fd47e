"""Find actions in untrimmed video. The names here are the public interface.

They are imported when first used, because torch takes seconds to load and scoring does not need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from actdet.version import __version__

if TYPE_CHECKING:
    from actdet.errors import ActdetError, IncompleteError, UsageError
    from actdet.formats import read, write
    from actdet.scoring.scores import Scores
    from actdet.summary import Summary
    from actdet.timeline import Segment, Timeline, VideoTimeline
    from actdet.verbs.clips import clips
    from actdet.verbs.convert import convert
    from actdet.verbs.detect import detect
    from actdet.verbs.evaluate import evaluate
    from actdet.verbs.evaluate import evaluate as eval
    from actdet.verbs.extract import extract
    from actdet.verbs.import_weights import import_weights
    from actdet.verbs.report import report
    from actdet.verbs.summarise import summarise
    from actdet.verbs.train import Training, train

__all__ = [
    "ActdetError",
    "IncompleteError",
    "Scores",
    "Segment",
    "Summary",
    "Timeline",
    "Training",
    "UsageError",
    "VideoTimeline",
    "__version__",
    "clips",
    "convert",
    "detect",
    "eval",
    "evaluate",
    "extract",
    "import_weights",
    "read",
    "report",
    "summarise",
    "train",
    "write",
]

_MODULES = {
    "errors": ("ActdetError", "IncompleteError", "UsageError"),
    "formats": ("read", "write"),
    "scoring.scores": ("Scores",),
    "summary": ("Summary",),
    "timeline": ("Segment", "Timeline", "VideoTimeline"),
    "verbs.clips": ("clips",),
    "verbs.convert": ("convert",),
    "verbs.detect": ("detect",),
    "verbs.evaluate": ("eval", "evaluate"),
    "verbs.extract": ("extract",),
    "verbs.import_weights": ("import_weights",),
    "verbs.report": ("report",),
    "verbs.summarise": ("summarise",),
    "verbs.train": ("Training", "train"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            found = import_module(f"actdet.{module}")
            return getattr(found, "evaluate" if name == "eval" else name)
    raise AttributeError(f"module 'actdet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
