"""What a keyword accepts, and what reaches the function."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import make_dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
import torch
from factories import write_labels

from actdet import Timeline
from actdet.api.keywords import Option, takes
from actdet.errors import ArgumentError
from actdet.formats import TimelineLike
from actdet.inputs import Inputs, Paths

TABLE = pd.DataFrame({"video": ["a.mp4"]})


def received(annotation, value):
    options = make_dataclass("Options", [("value", Annotated[annotation, Option("", "")])])
    return takes(options)(lambda given: given.value)(value)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (int | None, np.int64(3), 3),
        (bool, np.True_, True),
        (float, np.float32(0.5), 0.5),
        (float, Fraction(1, 4), 0.25),
        (float, 2, 2),
        (Paths, ("not UTF-8 \udcff",), ["not UTF-8 \udcff"]),
        (str | Sequence[str], "", ""),
        (str | Sequence[str], np.array(["a", "b"]), ["a", "b"]),
        (Sequence[float], np.array([0.5]), [0.5]),
        (Inputs, pd.Series(["a", "b"]), ["a", "b"]),
        (TimelineLike | Paths, (name for name in ["a", Path("b")]), ["a", Path("b")]),
        (Mapping[str, object], MappingProxyType({"epochs": np.int64(2)}), {"epochs": 2}),
    ],
)
def test_values_become_plain(annotation, value, expected):
    assert repr(received(annotation, value)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        *((Inputs, x) for x in (np.ones((2, 3)), np.ones(3), np.ones((0, 3)), torch.ones(2, 3))),
        *((TimelineLike | Paths, x) for x in (TABLE, Timeline(), Path("a"))),
    ],
)
def test_data_is_passed_on_untouched(annotation, value):
    assert received(annotation, value) is value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        *((float, x) for x in (True, np.True_, "1", Decimal(1), np.ones(1), None)),
        *((int, x) for x in (True, "1", 1.0)),
        *((bool, x) for x in (1, "yes")),
        *((Sequence[float], x) for x in (0.5, "1", b"1", [True], {1: 2}, np.ones((1, 1)))),
        *((Paths, x) for x in ("", ["a", ""], b"a", [["a"]], TABLE, np.array([]))),
        *((Inputs, x) for x in ({1: np.ones(3)}, {"a": [1]})),
    ],
)
def test_values_that_are_refused(annotation, value):
    with pytest.raises(ArgumentError, match=r"value takes .*, but got"):
        received(annotation, value)


def test_a_call_does_not_wait_for_all_of_pydantic():
    write_labels("l.csv", [("v", "a", 0, 1)])
    code = """
import sys, actdet.api.options
assert "pydantic_core" not in sys.modules
actdet.info("l.csv"), actdet.evaluate("l.csv", "l.csv", tiou=[0.5])
assert "pydantic" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
