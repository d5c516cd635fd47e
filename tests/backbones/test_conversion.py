"""Any PyTorch model gets the fast CPU path, and the example in docs/development.md works."""

import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import need
from factories import ROOT, noise_video
from torch import nn

import actdet
from actdet import weights
from actdet.backbones import BACKBONES, Backbone
from actdet.features import file
from actdet.features.windows import windows
from actdet.runtimes.devices import synthetic_clip
from actdet.runtimes.openvino import OpenVinoRuntime, int8_is_faster
from actdet.runtimes.pytorch import TorchRuntime
from actdet.video import Video, picture

needs_int8 = pytest.mark.skipif(not int8_is_faster(), reason="needs an x86 processor")


def run(runtime, clips):
    return np.stack(list(runtime.run(clips)))


def cosines(a, b):
    return torch.cosine_similarity(torch.tensor(a), torch.tensor(b)).numpy()


WARM_RUN = """
import sys, actdet
from actdet.backbones import BACKBONES
BACKBONES["dinov2"] = "dinov2:DinoV2"
actdet.extract("v.mp4", "warm", backbone="dinov2", device="cpu")
assert not {"torch", "transformers", "openvino_telemetry"} & set(sys.modules)
"""


@needs_int8
def test_the_documented_backbone_runs_on_the_fast_path(monkeypatch, tmp_path):
    page = (ROOT / "docs/development.md").read_text(encoding="utf-8")
    Path("dinov2.py").write_text(re.search("```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(BACKBONES, "dinov2", "dinov2:DinoV2")
    backbone = import_module("dinov2").DinoV2()
    need(weights.locate(backbone.source), "facebook/dinov2-small in Hugging Face's cache")

    runtime = backbone.runtime("cpu")
    assert (type(runtime), runtime.precision) == (OpenVinoRuntime, "int8")
    assert "openvino_telemetry" not in sys.modules
    with Video(ROOT / "examples/bunny.mp4") as video:
        clip = np.stack(next(windows(video.frames(25, picture.whole), 16, 16))[::8])
    assert clip.shape[1] % 14 or clip.shape[2] % 14
    assert cosines(run(runtime, [clip]), run(backbone.in_pytorch("cpu"), [clip])) > 0.99

    # A picture that fits the patch grid reaches the model as the library's own processor gives it.
    from transformers import AutoImageProcessor

    fitting = clip[:, :112, :168]
    processor = AutoImageProcessor.from_pretrained(weights.locate(backbone.source))
    pixels = processor(list(fitting), do_resize=False, do_center_crop=False, return_tensors="pt")
    theirs = backbone.load()(**pixels).pooler_output.mean(dim=0, keepdim=True)
    np.testing.assert_allclose(run(backbone.in_pytorch("cpu"), [fitting]), theirs, atol=1e-3)

    video = noise_video("v.mp4", 20)
    both = file.load(*actdet.extract(video, backbone="i3d+dinov2", device="cpu").values())
    shapes = {name: rows.shape for name, rows in both.streams.items()}
    actor = {"rgb_actor": (8, 832), "rgb_position": (8, 7)}
    assert shapes == {"rgb": (2, 1024), **actor, "dinov2": (2, 384)}
    subprocess.run([sys.executable, "-c", WARM_RUN], check=True)
    assert np.array_equal(file.load(*Path("warm").glob("*.npz")).rgb, both.streams["dinov2"])


class Tiny(Backbone):
    """A patch embedding and an MLP."""

    weights_name, checksum = "rgb_imagenet.pt", "tiny"
    width, side, patch_size, frame_step, per_frame, hidden = 8, 96, 14, 8, True, 512

    def load(self):
        torch.manual_seed(0)
        mlp = nn.Sequential(nn.Linear(8, self.hidden), nn.GELU(), nn.Linear(self.hidden, 8))
        return nn.ModuleList([nn.Conv2d(3, 8, 14, 14), mlp])

    def features(self, model, pixels):
        return model[1](model[0](pixels).flatten(2).transpose(1, 2)).mean(dim=1)


CLIPS = [synthetic_clip(2, 160, 3), 255 - synthetic_clip(2, 160, 3)]


@needs_int8
def test_int8_is_close_and_independent_of_other_clips():
    runtime = Tiny().runtime("cpu")
    found, exact = run(runtime, CLIPS), run(Tiny().in_pytorch("cpu"), CLIPS)
    assert runtime.precision == "int8"
    assert 1e-5 < np.abs(found - exact).max() < 0.01 * np.abs(exact).max()
    assert np.array_equal(run(runtime, CLIPS[::-1])[::-1], found)


class Convolutional(Tiny):
    hidden, fixed_size = 2, True

    def features(self, model, pixels):
        assert pixels.shape[2:] == (96, 96)
        return super().features(model, pixels)


class WithOutlier(Tiny):
    """One channel of each token is so large that int8 rounds the others to zero."""

    def features(self, model, pixels):
        tokens = model[0](pixels).flatten(2).transpose(1, 2)
        return model[1](10 * tokens + 1e5 * (torch.arange(8) == 0)).mean(dim=1)

    def load(self):
        model = super().load()
        model[1][0].weight.data[:, 0] = 0
        return model


@pytest.mark.parametrize(
    ("kind", "cause"), [(Convolutional, "transformer"), (WithOutlier, "off by")]
)
def test_fp32_is_used_where_int8_is_no_faster_or_inaccurate(kind, cause):
    runtime = kind().runtime("cpu")
    assert (type(runtime), runtime.precision) == (OpenVinoRuntime, "fp32")
    np.testing.assert_allclose(run(runtime, CLIPS), run(kind().in_pytorch("cpu"), CLIPS), atol=1e-4)
    with pytest.raises(actdet.UsageError, match=cause):
        kind().runtime("cpu", "int8")


class Branching(Tiny):
    def features(self, model, pixels):
        return super().features(model, pixels if pixels.mean() > 0 else -pixels)


class ShapeDependent(Tiny):
    def features(self, model, pixels):
        return super().features(model, pixels if pixels.shape[2] < pixels.shape[3] else -pixels)


@pytest.mark.parametrize(
    ("kind", "cause"), [(Branching, "be converted"), (ShapeDependent, "differs")]
)
def test_pytorch_runs_what_openvino_cannot(kind, cause, caplog):
    assert isinstance(kind().runtime("cpu", "fp32"), TorchRuntime)
    assert "runs in PyTorch" in caplog.text and cause in caplog.text


def test_a_changed_network_is_not_served_from_the_cache(monkeypatch):
    def scaled_by(factor):
        Path("scaled.py").write_text(
            "class Scaled(Tiny):\n"
            "    def features(self, model, pixels):\n"
            f"        return {factor} * super().features(model, pixels)\n"
        )
        module = SimpleNamespace(__file__="scaled.py")
        monkeypatch.setitem(sys.modules, "scaled", module)
        return runpy.run_path("scaled.py", {"Tiny": Tiny}, "scaled")["Scaled"]()

    once = run(scaled_by(1).runtime("cpu", "fp32"), CLIPS)
    np.testing.assert_allclose(run(scaled_by(2).runtime("cpu", "fp32"), CLIPS), 2 * once, atol=1e-6)
    monkeypatch.setattr(Tiny, "load", None)  # an unchanged network comes from the cache
    backbone = scaled_by(1)
    assert np.array_equal(run(backbone.runtime("cpu", "fp32"), CLIPS), once)

    keys = [backbone.cache_key()]
    backbone.checksum = "other weights"
    keys.append(backbone.cache_key())
    monkeypatch.setattr("importlib.metadata.Distribution.version", "99")
    keys.append(backbone.cache_key())
    assert keys[0] != keys[1] != keys[2]
