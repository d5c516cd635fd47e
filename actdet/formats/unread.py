"""Other tools' label files that actdet knows, but does not read. Each gets a way in."""

import re
from contextlib import suppress
from pathlib import Path

from actdet.errors import InputError
from actdet.support.files import read_text

LOOKED_AT = 4096  # characters

_SHEET = "a sheet with the columns video, label, start_s and end_s"
_IN_MS = "a sheet with the columns video, label, start_ms and end_ms"
_RESAVE = "a workbook of another kind than .xlsx. Save it as .xlsx"
_ENDINGS = {
    ".annot": f"BENTO's annotations. Copy each bout's start and stop to {_SHEET}",
    ".opf": f"a Datavyu file. Export it, and copy its cells to {_IN_MS}",
    ".odx": "Observer XT's own data. Export the event log as .xlsx or .txt",
    ".textgrid": "a Praat TextGrid. Import it into ELAN, and save it as .eaf",
    ".anvil": f"ANVIL's annotations. Export them, and copy them to {_SHEET}",
    ".xls": _RESAVE,
    ".ods": _RESAVE,
}
# By how the text starts.
_SIGNATURES = {
    r"\W*Number of header lines": (
        "an EthoVision export. Save its behaviours' columns of 0 and 1, under one row of titles, "
        "as VIDEO.csv, and give the sample rate as --label-rate"
    ),
    r"\W*Time\W.*\bBehaviour\b": (
        f"Solomon Coder's output. Copy each bout's first time, and the time after it, to {_SHEET}"
    ),
    r".*\.ordinal\b.*\.onset\b": f"Datavyu's wide export. Copy each column's cells to {_IN_MS}",
    r"[\w-]+,\d+(,[01](\.\d+)?){4},\d+\b": (
        f"AVA's boxes. Write each timestamp as the second around it in {_SHEET}"
    ),
    r"\d+[.,]\d{6}\t\d+[.,]\d{6}\t": (
        "an Audacity label track. Add the header start_s, end_s, label, and a column named video"
    ),
    r"(?s:.*)<ALL_INSTANCES>": f"a Sportscode timeline. Copy its instances to {_SHEET}",
    # Cells that name a behaviour and a time. Prose has spaces after its commas.
    r"(?i)(?=.*\b(behaviou?r|action|label)\b)(?=.*\b(time|start|onset)\b).*\S[,;\t]\S": (
        f"a table of labels in an unknown layout. Move it away, or make it {_SHEET}"
    ),
}


def refuse(path: Path, text: str) -> None:
    """Fails if the text is one of these, so that in a folder its labels are not lost unnoticed."""
    for pattern, advice in _SIGNATURES.items():
        if re.match(pattern, text[:LOOKED_AT]):
            raise _cannot_read(path, advice)


def refuse_by_ending(path: Path) -> None:
    if advice := _ENDINGS.get(ending := path.suffix.lower()):
        raise _cannot_read(path, advice)
    text = ""
    if ending == ".xml":
        with suppress(InputError):  # cameras leave such files too
            text = read_text(path)
    refuse(path, text)


def _cannot_read(path: Path, advice: str) -> InputError:
    return InputError(f"{path}: cannot be read, as it looks like {advice}.")
