import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from making import ROOT, noise_video

import actdet
from actdet.evidence import kinetics_labels
from actdet.features import file
from actdet.features.backbones import BACKBONES, load_backbone
from actdet.features.backbones.i3d import I3D
from actdet.features.backbones.i3d_network import inception_i3d, same_padding
from actdet.features.clips import windows
from actdet.features.extraction import Extractor
from actdet.features.recipe import Recipe
from actdet.features.runtimes import Hardware
from actdet.features.runtimes.pytorch import TorchRuntime
from actdet.video import Video, picture

ZOO = {"i3d-r50": 8, "x3d-s": 13, "slowfast-r50": 32}  # frames that each reads


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def run(runtime, clips):
    return np.stack(list(runtime.run(clips)))


def eager(clips):
    return I3D().network()(torch.from_numpy(clips).permute(0, 4, 1, 2, 3) / 127.5 - 1).numpy()


def clips_of(path, count, view=picture.whole, stride=16):
    with Video(path) as video:
        return np.array(list(itertools.islice(windows(video.frames(25, view), 16, stride), count)))


@pytest.fixture
def small_clips():
    rng = np.random.default_rng(0)
    return (rng.uniform(0, 255, (7, 16, 64, 96, 3)) * rng.random((7, 1, 1, 1, 3))).astype("uint8")


def test_i3d_has_the_published_size_and_padding():
    assert sum(p.numel() for p in inception_i3d().parameters()) + 400 * 1025 == 12_697_264
    assert same_padding([16, 224, 7], [7, 3, 2], [2, 2, 2]) == [0, 1, 0, 1, 2, 3]


def test_kinetics_names_are_in_torchvisions_order():
    from torchvision.models.video import R3D_18_Weights

    assert kinetics_labels() == R3D_18_Weights.DEFAULT.meta["categories"]


def test_i3d_agrees_with_its_authors_on_noise(data, real_weights):
    golden = np.load(data / "golden/i3d_noise.npz")
    noise = np.random.default_rng(0).uniform(-1, 1, (1, 3, 16, 224, 224)).astype(np.float32)
    feature = I3D().network()(torch.from_numpy(noise))[0].numpy()
    matrix, bias = I3D().classifier()
    assert np.abs(feature - golden["feature"]).max() < 1e-4
    assert np.abs(matrix @ feature + bias - golden["logits"]).max() < 1e-4


def test_i3d_agrees_with_its_authors_on_video(data, real_weights):
    view = Extractor(Recipe("", view="centre"), Hardware()).view
    clips = clips_of(data / "reels/reel1.mp4", 24, view)
    features = run(I3D().runtime(Hardware(precision="fp32")), clips)
    assert cosines(features, np.load(data / "golden/i3d_reel1_centre.npy")).min() >= 0.99


@pytest.mark.parametrize("folder", ["reels", "room", "home"])
def test_default_precision_is_close_to_fp32(data, real_weights, folder):
    clips = [clips_of(path, 2, stride=75) for path in sorted((data / folder).glob("*.mp4"))[::2]]
    fast, exact = (
        run(I3D().runtime(Hardware(precision=precision)), np.concatenate(clips))
        for precision in ("auto", "fp32")
    )
    assert cosines(fast, exact).mean() >= 0.99


def test_int8_does_not_overflow_without_avx512(data, real_weights):
    video, narrow = data / "home/s1_Fall_15.mp4", os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-m", "actdet", "extract", video], env=narrow, check=True)
    [exact] = actdet.extract(video, "exact", precision="fp32").values()
    assert cosines(file.load(Path("features", exact.name)).rgb, file.load(exact).rgb).min() > 0.99


def test_the_cpu_runtime_is_exact_in_fp32(small_clips):
    features = run(I3D().runtime(Hardware("cpu", "fp32")), small_clips)
    np.testing.assert_allclose(features, eager(small_clips), atol=1e-3)


def test_int8_suits_any_weights_and_forgets_earlier_clips(small_clips):
    runtime = I3D().runtime(Hardware("cpu", "int8"))
    features, exact = run(runtime, small_clips), eager(small_clips)
    # Without their mean, or any two features of an untrained network would look alike.
    assert cosines(features - exact.mean(0), exact - exact.mean(0)).mean() > 0.9
    run(runtime, small_clips[:, :, :32])
    assert np.array_equal(run(runtime, small_clips[::-1])[::-1], features)


def test_a_damaged_cache_is_made_again(small_clips, monkeypatch):
    monkeypatch.setenv("ACTDET_CACHE", "cache")
    before = run(I3D().runtime(Hardware("cpu")), small_clips)
    [stored] = Path("cache").rglob("*.bin")
    stored.write_bytes(stored.read_bytes()[:1000])
    assert np.array_equal(run(I3D().runtime(Hardware("cpu")), small_clips), before)


def test_pytorch_serves_where_openvino_is_missing(small_clips, monkeypatch):
    monkeypatch.setattr("actdet.features.backbones.i3d.find_spec", lambda name: None)
    runtime = I3D().runtime(Hardware("cpu"))
    runtime.batch_size = 3
    assert isinstance(runtime, TorchRuntime)
    np.testing.assert_allclose(run(runtime, small_clips), eager(small_clips), atol=1e-3)


class Probe(torch.nn.Module):
    """Records what it is given, and has memory for `fits` clips."""

    def __init__(self, fits):
        super().__init__()
        self.conv, self.fits, self.seen = torch.nn.Conv3d(3, 4, 1), fits, []

    def forward(self, clips):
        if len(clips) > self.fits:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        x = self.conv(clips)
        channels_last = clips.is_contiguous(memory_format=torch.channels_last_3d)
        self.seen.append((len(x), x.dtype, channels_last))
        return x.mean(dim=(2, 3, 4))


def test_the_gpu_path_halves_its_batch_until_it_fits(small_clips):
    probe = Probe(fits=2)
    expected = run(TorchRuntime(probe, [127.5], [127.5], "cpu", "fp32"), small_clips)
    probe.seen.clear()
    runtime = TorchRuntime(probe, [127.5], [127.5], "cpu", "fp16")
    runtime.batch_size = 4
    np.testing.assert_allclose(run(runtime, small_clips), expected, atol=5e-3)
    assert probe.seen == [(size, torch.float16, True) for size in (2, 2, 2, 1)]


def test_no_memory_for_one_clip_is_an_error(small_clips):
    with pytest.raises(actdet.ActdetError, match="--device cpu"):
        run(TorchRuntime(Probe(fits=0), [0], [1], "cpu"), small_clips)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "least"), [("auto", 0.999), ("fp32", 0.99999)])
def test_the_gpu_agrees_with_the_cpu(small_clips, precision, least):
    runtime = I3D().runtime(Hardware(precision=precision))
    clips = np.tile(small_clips, (5, 1, 1, 1, 1))
    assert runtime.device != "cpu"
    assert cosines(run(runtime, clips), eager(clips)).min() > least


@pytest.mark.parametrize("view", ["whole", "centre"])
@pytest.mark.parametrize("name", [name for name in BACKBONES if name not in ZOO])
def test_every_backbone_gives_a_row_per_step(name, view, request):
    if name == "xclip":
        request.getfixturevalue("xclip_weights")
    [path] = actdet.extract(noise_video("v.mp4", 20), backbone=name, view=view).values()
    features = file.load(path)
    assert features.rgb.shape == (2, load_backbone(name).width)
    assert features.times.tolist() == [[0, 0.64], [0.64, 0.8]]


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_a_zoo_feature_is_what_its_classifier_reads(name, monkeypatch):
    from pytorchvideo.models import hub

    backbone = load_backbone(name)
    torch.manual_seed(0)
    model = getattr(hub, backbone.builder)().eval()
    torch.save({"model_state": model.state_dict(), "epoch": 1}, backbone.weights_name)
    monkeypatch.setenv("ACTDET_WEIGHTS", ".")
    video = noise_video("v.mp4", backbone.window, rate=30)
    features = file.load(*actdet.extract(video, backbone=name, view="centre").values())
    assert features.rgb.shape == (1, backbone.width)
    assert features.times[0] == pytest.approx([0, backbone.window / 30])

    with Video(video) as opened:
        frames = list(opened.frames(30, Extractor(features.header.recipe, Hardware()).view))
    clip = torch.from_numpy(np.stack(frames[:: backbone.frame_step])).permute(3, 0, 1, 2)[None]
    assert clip.shape[2] == ZOO[name]
    clip, read = (clip / 255 - 0.45) / 0.225, []
    model.blocks[-1].proj.register_forward_pre_hook(lambda _, inputs: read.extend(inputs))
    model([clip[:, :, ::4], clip] if "slowfast" in name else clip)
    np.testing.assert_allclose(features.rgb[0], read[0].flatten(), rtol=1e-3, atol=1e-4)
    whole = file.load(*actdet.extract(video, backbone=name).values())
    assert whole.rgb.shape == features.rgb.shape


def test_xclip_features_are_the_librarys(xclip_weights):
    backbone = load_backbone("xclip")
    view = Extractor(Recipe("", "xclip", view="centre"), Hardware()).view
    clips = clips_of(ROOT / "examples/bunny.mp4", 1, view)[:, ::2]
    [ours] = run(backbone.runtime(Hardware("cpu", "fp32")), clips)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = ((torch.from_numpy(clips) / 255 - mean) / deviation).permute(0, 1, 4, 2, 3)
    theirs = backbone.model(pixel_values=pixels, **backbone.tokenise(["a rabbit"])[0]).video_embeds
    np.testing.assert_allclose(ours, theirs[0].numpy(), atol=1e-4)


def test_xclip_agrees_across_runtimes_on_the_whole_view(xclip_weights, monkeypatch):
    backbone, clips = (
        load_backbone("xclip"),
        clips_of(ROOT / "examples/bunny.mp4", 4, stride=30)[:, ::2],
    )
    fast, exact = (run(backbone.runtime(Hardware("cpu", p)), clips) for p in ("int8", "fp32"))
    monkeypatch.setattr("actdet.features.backbones.xclip.find_spec", lambda name: None)
    np.testing.assert_allclose(exact, run(backbone.runtime(Hardware("cpu")), clips), atol=1e-4)
    assert cosines(fast, exact).mean() > 0.99
