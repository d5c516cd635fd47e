"""MS-TCN's `groundTruth/`: a file for each video, with a line for the label of each frame."""

import itertools
import re

from actdet.formats.format import Document, Format
from actdet.formats.frames import reader
from actdet.formats.frames.header import BACKGROUND, INVALID, Header, state_of
from actdet.support.text import tidy

_NAME = re.compile(r"[^\W\d][^,;\t]*")


def recognise(document: Document) -> Header | None:
    """The lines as a per-frame table, if they are names that come in runs, unlike a list's."""
    lines = document.text.rstrip().splitlines()
    if not lines or 2 * sum(1 for _ in itertools.groupby(lines)) > len(lines):
        return None
    labels = {line: tidy(line) for line in dict.fromkeys(lines)}
    are_names = all(_NAME.fullmatch(line.strip()) for line in labels if labels[line])
    # A title above `yes` and `no` is a per-frame table of its own.
    if not are_names or all(state_of(line) != INVALID for line in set(lines[1:])):
        return None
    titles = list(dict.fromkeys([BACKGROUND, *filter(None, labels.values())]))
    rows = {
        line: [str(int(title == label)) if label else "" for title in titles]
        for line, label in labels.items()
    }
    return Header(
        lambda _: (rows[line] for line in lines), 0, titles, None, 0, [*range(1, len(titles))], {}
    )


FORMAT = Format("MS-TCN labels", (".txt",), recognise, reader.parse)
