"""Small helpers for text that people type and read."""

import difflib
import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from actdet.errors import UsageError

LONGEST_FILE_NAME = 200  # bytes, which leaves room for times and an extension


def tidy(name: str) -> str:
    """A label or video name without the differences that nobody can see."""
    return unicodedata.normalize("NFC", " ".join(re.sub("[\0\u200b\ufeff]", "", name).split()))


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text
    )


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def file_name(text: str) -> str:
    """One part of a path on any system, never a hidden file or an option. `unquote` reverses it."""
    unsafe = (
        r'[\x00-\x1f\x7f<>:"/\\|?*%]|^[.\-]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).'
    )
    name = re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", text, flags=re.IGNORECASE) or "%"
    encoded = name.encode(errors="backslashreplace")
    if len(encoded) <= LONGEST_FILE_NAME:
        return name
    start = encoded[: LONGEST_FILE_NAME - 9].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(encoded).hexdigest()[:8]}"


def file_path(video_id: str) -> str:
    """A video's id as a relative path that keeps its folders, and cannot escape upwards."""
    return "/".join(map(file_name, video_id.split("/")))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 5, sort: bool = True) -> str:
    ordered = sorted(names) if sort else list(names)
    rest = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + rest


def choose_labels(wanted: str | Sequence[str], labels: Collection[str]) -> list[str]:
    """The labels that --only names, in any letter case."""
    known = {label.casefold(): label for label in labels}
    names = [tidy(name).casefold() for name in ([wanted] if isinstance(wanted, str) else wanted)]
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, 3, 0.7)
            near += [label for label in known if label not in near and _has_word_like(label, name)]
            hint = f"Did you mean {listed((known[label] for label in near), 8, sort=False)}?"
            hint = hint if near else f"There are {listed(labels, 10) or 'none'}."
            raise UsageError(f"--only {name}: there is no such label. {hint}")
    return [label for label in labels if label.casefold() in names]


def _has_word_like(label: str, name: str) -> bool:
    return name in label or bool(difflib.get_close_matches(name, label.split(), 1, 0.75))


def listed_spans(spans: Iterable[tuple[float, float]]) -> str:
    return listed((f"{start:.1f}–{end:.1f} s" for start, end in spans), sort=False)


def clock_time(seconds: float) -> str:
    """A time as a player shows it, to the tenth: `1:07.3` or `2:01:07.3`."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}"
