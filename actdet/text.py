"""Small helpers for text that people type and read."""

import unicodedata
from collections.abc import Iterable


def tidy(name: str) -> str:
    """A label or video name without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(name.replace("\u200b", "").split()))


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 5, sort: bool = True) -> str:
    ordered = sorted(names) if sort else list(names)
    rest = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + rest


def listed_spans(spans: Iterable[tuple[float, float]]) -> str:
    return listed((f"{start:.1f}–{end:.1f} s" for start, end in spans), sort=False)


def clock_time(seconds: float) -> str:
    """As a player shows it, to the tenth: `1:07.3` or `2:01:07.3`."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}"
