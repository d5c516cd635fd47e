"""Errors reach a parent process whole."""

import inspect
import multiprocessing
import pickle
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest
from factories import noise_video

import actdet


def exception_classes():
    names = [module.name for module in pkgutil.walk_packages(actdet.__path__, "actdet.")]
    for name in sorted(set(names) - {"actdet.__main__"}):
        for kind in vars(import_module(name)).values():
            if inspect.isclass(kind) and issubclass(kind, Exception) and kind.__module__ == name:
                yield kind


def test_every_exception_survives_pickling():
    kinds = list(exception_classes())
    assert {"IncompleteError", "DeviceError", "ChildDiedError"} <= {k.__name__ for k in kinds}
    for kind in kinds:
        has_own_init = inspect.isfunction(kind.__init__)
        # Each argument is its parameter's name.
        error = kind(*inspect.signature(kind).parameters) if has_own_init else kind("text")
        error.add_note("a note")
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), copy.args) == (kind, str(error), error.args)
        assert vars(copy) == vars(error)


def test_a_damaged_video_in_a_pool_reaches_the_parent():
    noise_video("good.mp4")
    Path("damaged.mp4").write_bytes(Path("good.mp4").read_bytes()[:200])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        waiting = pool.apply_async(actdet.detect, [["good.mp4", "damaged.mp4"]])
        with pytest.raises(actdet.IncompleteError, match=r"damaged\.mp4") as raised:
            waiting.get(timeout=120)
    assert len(raised.value.problems) == 1
    assert list(raised.value.result.videos) == ["good"]
