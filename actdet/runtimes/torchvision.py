"""Whether torchvision fits PyTorch. pip may take the two from sources with different builds."""

import re
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec

from actdet.errors import ActdetError


def check_torchvision() -> None:
    """Call this before importing torchvision, or a library that does and would hide the cause."""
    if cause := _import_failure():
        torch, vision = metadata.version("torch"), metadata.version("torchvision")
        raise ActdetError(
            f"torchvision {vision} does not work with torch {torch} ({cause}). The two must be "
            f"builds for each other. Run `{_mending_command(torch, vision)}` for the default "
            "builds, or install another pair as pytorch.org/get-started/locally shows."
        )


@cache  # a second attempt would trip over the remains of the first, and name another cause
def _import_failure() -> str | None:
    import_module("torch")  # its own faults are not torchvision's
    try:
        if find_spec("torchvision"):
            import_module("torchvision")
    # The class depends on how the builds differ.
    except Exception as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__
    return None


def _mending_command(torch: str, vision: str) -> str:
    """Pins torchvision and the torch that it was made for. Unlike `==`, `===` refuses `+cpu`."""
    needs = " ".join(metadata.requires("torchvision") or ())
    made_for = re.search(r"\btorch[ (]*[=>]=([\d.]+)", needs)
    pins = (made_for[1] if made_for else torch).partition("+")[0], vision.partition("+")[0]
    force = "--force-reinstall " if pins == (torch, vision) else ""  # or pip would do nothing
    return f"pip install {force}torch==={pins[0]} torchvision==={pins[1]}"
