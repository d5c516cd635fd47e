import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import ROOT, noise_video, recipe_of

import actdet
from actdet import weights
from actdet.backbones import BACKBONES, TextBackbone, load_backbone
from actdet.backbones.i3d import I3D
from actdet.backbones.i3d.fusion import fuse_layers
from actdet.backbones.i3d.network import Unit, inception_i3d, same_padding
from actdet.backbones.i3d.translation import translate
from actdet.backbones.siglip2 import tokens_of
from actdet.backbones.xclip import XClip
from actdet.features import file
from actdet.features.reading import framing_of
from actdet.features.recipe import recipe_for
from actdet.features.windows import windows
from actdet.runtimes import ConversionError
from actdet.runtimes.openvino import OpenVinoRuntime, int8_is_faster
from actdet.runtimes.pytorch import TorchRuntime
from actdet.search.evidence import kinetics_labels
from actdet.search.ranking import PhraseRanking
from actdet.video import Video, picture

ZOO = {"i3d-r50": 8, "x3d-s": 13, "slowfast-r50": 32}  # frames that each reads
INT8 = "auto" if int8_is_faster() else "int8"  # so that all tests share one cached graph


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def run(runtime, clips):
    """For I3D, each row is its 1,024 features followed by its map."""
    return np.stack(list(runtime.run(clips)))


def eager(clips):
    return I3D().load()(torch.from_numpy(clips).permute(0, 4, 1, 2, 3) / 127.5 - 1).numpy()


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
    feature = I3D().load()(torch.from_numpy(noise))[0, :1024].numpy()
    matrix, bias = I3D().classifier()
    assert np.abs(feature - golden["feature"]).max() < 1e-4
    assert np.abs(matrix @ feature + bias - golden["logits"]).max() < 1e-4


def test_i3d_agrees_with_its_authors_on_video(data, real_weights):
    view = framing_of(recipe_of("", view="centre").sampling)
    features = run(I3D().runtime("cpu", "fp32"), clips_of(data / "reels/reel1.mp4", 8, view, 48))
    assert (
        cosines(features[:, :1024], np.load(data / "golden/i3d_reel1_centre.npy")[::3]).min()
        >= 0.99
    )


@pytest.mark.parametrize("folder", ["reels", "room", "home"])
def test_default_precision_is_close_to_fp32(data, real_weights, folder):
    paths = sorted((data / folder).glob("*.mp4"))[::2]
    clips = [clips_of(path, 1 + index % 2, stride=75)[-1] for index, path in enumerate(paths)]
    fast, exact = (run(I3D().runtime("cpu", precision), clips) for precision in ("auto", "fp32"))
    assert cosines(fast[:, :1024], exact[:, :1024]).mean() >= 0.99
    assert cosines(fast[:, 1024:], exact[:, 1024:]).mean() >= 0.99


IN_INT8 = """
import sys, numpy as np
from actdet.backbones import load_backbone
runtime = load_backbone(sys.argv[1]).runtime("cpu", sys.argv[2])
np.save("int8.npy", list(runtime.run(np.load("clips.npy"))))
"""


# X-CLIP is held to its mean, as it is with VNNI, where single clips fall to 0.985 too.
@pytest.mark.parametrize(("name", "summary"), [("i3d", np.min), ("xclip", np.mean)])
def test_int8_does_not_overflow_without_vnni(data, real_weights, name, summary, request):
    if name == "xclip":
        request.getfixturevalue("xclip_weights")
    backbone = load_backbone(name)
    clips = clips_of(data / "home/s1_Fall_15.mp4", 3, stride=48)[:, :: backbone.frame_step]
    clips[0] = 2 * clips[0].clip(max=127)  # overexposed, as bright pixels overflow first
    np.save("clips.npy", clips)
    assert backbone.runtime("cpu", INT8).precision == "int8"  # cached for the subprocess
    narrow = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", IN_INT8, name, INT8], env=narrow, check=True)
    fast, exact = np.load("int8.npy"), run(backbone.in_pytorch("cpu"), clips)
    assert summary(cosines(fast[:, : backbone.width], exact[:, : backbone.width])) > 0.99


def test_the_cpu_runtime_is_exact_in_fp32(small_clips):
    features = run(I3D().runtime("cpu", "fp32"), small_clips)
    np.testing.assert_allclose(features, eager(small_clips), atol=1e-3)


def test_the_map_is_mixed_4f_by_time_and_place(small_clips):
    network, seen = I3D().load(), []
    network.Mixed_4f.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    network(torch.from_numpy(small_clips[:1]).permute(0, 4, 1, 2, 3) / 127.5 - 1)
    [output] = run(I3D().runtime("cpu", "fp32"), small_clips[:1])
    _, feature_map = I3D().split(output, small_clips[0].shape)
    np.testing.assert_allclose(feature_map, seen[0].permute(1, 2, 3, 0), atol=1e-3)


def test_int8_suits_any_weights_and_forgets_earlier_clips(small_clips):
    runtime = I3D().runtime("cpu", "int8")
    whole = run(runtime, small_clips)
    features, exact = whole[:, :1024], eager(small_clips)[:, :1024]
    # Without their mean, or any two features of an untrained network would look alike.
    assert cosines(features - exact.mean(0), exact - exact.mean(0)).mean() > 0.9
    run(runtime, small_clips[:, :, :32])
    assert np.array_equal(run(runtime, small_clips[::-1])[::-1], whole)


class Applying(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class OtherUnit(Unit):
    pass


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (torch.nn.Sigmoid(), "Sigmoid"),
        (OtherUnit(4, 4), "OtherUnit"),
        (Applying(lambda x: x + x), "add"),
        (Applying(lambda x: x.tanh()), "tanh"),
        (Applying(lambda x: torch.cat([x, x], dim=2)), "cat"),
    ],
)
def test_the_i3d_translator_refuses_what_it_does_not_know(layer, name):
    for layers in ([Unit(3, 4, 7, 2), layer], [layer]):
        with pytest.raises(ConversionError, match=f"does not know {name}$"):
            translate(torch.nn.Sequential(*layers).requires_grad_(False), False, 7, 127.5)


def zero_the_middle(path, count):
    with path.open("rb+") as stored:
        stored.seek(path.stat().st_size // 2)
        stored.write(bytes(count))


def test_a_damaged_or_unwritable_cache_costs_only_time(small_clips, monkeypatch):
    def features():
        return run(I3D().runtime("cpu"), small_clips[:2])

    monkeypatch.setenv("ACTDET_CACHE", "cache")
    before = features()
    for stored in list(Path("cache/networks").iterdir()):  # the graph, and its compiled form
        zero_the_middle(stored, 65536)
        assert np.array_equal(features(), before)
    with monkeypatch.context() as patch:
        patch.setattr(I3D, "load", None)  # so it must come from the cache
        assert np.array_equal(features(), before)
    stored.write_bytes(stored.read_bytes()[:1000])
    assert np.array_equal(features(), before)
    monkeypatch.setenv("ACTDET_CACHE", str(stored / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(stored))
    assert np.array_equal(features(), before)


def test_cached_phrases_are_verified_and_optional(monkeypatch):
    vectors, asked = np.random.default_rng(0).random((40, 512), np.float32), []
    monkeypatch.setattr(XClip, "embed", lambda _, texts: asked.append(texts) or vectors)
    monkeypatch.setenv("ACTDET_CACHE", "cache")
    embedded = PhraseRanking(["a wave"], recipe_for("xclip"))._embedded
    assert np.array_equal(embedded(["a"]), embedded(["a"])) and len(asked) == 1
    [stored] = Path("cache/phrases").iterdir()
    zero_the_middle(stored, 512)
    assert np.array_equal(embedded(["a"]), vectors)
    monkeypatch.setenv("ACTDET_CACHE", str(stored / "cache"))
    assert np.array_equal(embedded(["a"]), vectors)


@pytest.mark.parametrize("for_cuda", [False, True])
@pytest.mark.parametrize(
    ("name", "size"), [("i3d", (64, 96)), ("i3d", (32, 32)), ("i3d-small", (48, 80))]
)
@pytest.mark.parametrize("is_flow", [False, True])
def test_the_fused_layers_compute_the_same(name, size, for_cuda, is_flow):
    backbone = load_backbone(name).for_flow() if is_flow else load_backbone(name)
    torch.manual_seed(0)
    clips = torch.randint(256, (2, 16, *size, backbone.channels), dtype=torch.uint8)
    fused = fuse_layers(backbone.network(), for_cuda)
    torch.testing.assert_close(fused(clips), backbone.network()(clips), atol=1e-3, rtol=1e-4)


def test_pytorch_serves_where_openvino_is_missing(small_clips, monkeypatch):
    monkeypatch.setattr("actdet.runtimes.find_spec", lambda name: name != "openvino")
    runtime = I3D().runtime("cpu")
    runtime.batch_size = 3
    assert isinstance(runtime, TorchRuntime)
    np.testing.assert_allclose(run(runtime, small_clips), eager(small_clips), atol=1e-3)


@pytest.mark.parametrize("view", ["whole", "centre"])
@pytest.mark.parametrize("name", [name for name in BACKBONES if name not in ZOO])
def test_every_backbone_gives_a_row_per_step(name, view, request):
    if name in ("xclip", "siglip2", "vjepa2"):
        request.getfixturevalue("small_vjepa2" if name == "vjepa2" else f"{name}_weights")
    backbone = load_backbone(name)
    video = noise_video("v.mp4", 20, rate=backbone.rate)
    features = file.load(*actdet.extract(video, backbone=name, view=view).values())
    assert features.rgb.shape == (2, backbone.width)
    np.testing.assert_allclose(features.times * backbone.rate, [[0, 16], [16, 20]])


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_a_zoo_feature_is_what_its_classifier_reads(name, monkeypatch, caplog):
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
        frames = list(opened.frames(30, framing_of(features.header.recipe.sampling)))
    clip = torch.from_numpy(np.stack(frames[:: backbone.frame_step])).permute(3, 0, 1, 2)[None]
    assert clip.shape[2] == ZOO[name]
    clip, read = (clip / 255 - 0.45) / 0.225, []
    model.blocks[-1].proj.register_forward_pre_hook(lambda _, inputs: read.extend(inputs))
    model([clip[:, :, ::4], clip] if "slowfast" in name else clip)
    np.testing.assert_allclose(features.rgb[0], read[0].flatten(), rtol=1e-3, atol=1e-4)
    monkeypatch.setattr(type(backbone), "side", 64)  # any other shape will do
    whole = file.load(*actdet.extract(video, backbone=name).values())
    assert whole.rgb.shape == features.rgb.shape
    assert "runs in PyTorch" not in caplog.text


def test_xclip_gives_the_librarys_features_on_every_runtime(xclip_weights, monkeypatch):
    backbone, video = load_backbone("xclip"), ROOT / "examples/bunny.mp4"
    int8 = backbone.runtime("cpu", INT8)
    monkeypatch.setattr("tempfile.tempdir", str(video))  # spares writing 490 MB to the cache
    fp32 = backbone.runtime("cpu", "fp32")
    assert (type(fp32), int8.precision) == (OpenVinoRuntime, "int8")

    view = framing_of(recipe_of("", backbone="xclip", view="centre").sampling)
    centre = clips_of(video, 1, view)[:, ::2]
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = ((torch.from_numpy(centre) / 255 - mean) / deviation).permute(0, 1, 4, 2, 3)
    theirs = backbone.model(pixel_values=pixels, **backbone.tokenise(["a rabbit"])[0]).video_embeds
    np.testing.assert_allclose(run(fp32, centre), theirs.numpy(), atol=1e-4)

    whole = clips_of(video, 4, stride=30)[:, ::2]
    exact = run(fp32, whole)
    np.testing.assert_allclose(exact[:2], run(backbone.in_pytorch("cpu"), whole[:2]), atol=1e-4)
    assert cosines(run(int8, whole), exact).mean() > 0.99


def test_vjepa2_gives_the_librarys_tokens_and_places_them_on_any_picture(small_vjepa2):
    backbone = load_backbone("vjepa2")
    clip = np.random.default_rng(0).integers(0, 256, (16, 32, 64, 3), np.uint8)
    mean, deviation = torch.tensor([backbone.mean, backbone.deviation])
    pixels = ((torch.from_numpy(clip[None]) / 255 - mean) / deviation).permute(0, 1, 4, 2, 3)
    # The library places tokens rightly only on a square of its `crop_size`. So this wide picture is
    # given as the upper half of such a square.
    upper_half = torch.arange(8 * 4 * 4).view(8, 4, 4)[:, :2].reshape(1, -1)
    encoder = small_vjepa2.encoder
    expected = encoder.layernorm(encoder.layer[0](encoder.embeddings(pixels), upper_half)[0])
    runtime = backbone.runtime("cpu", "fp32")
    assert isinstance(runtime, OpenVinoRuntime)
    main, tokens = backbone.split(*run(runtime, [clip]), clip.shape)
    np.testing.assert_allclose(tokens, expected.view(8, 2, 4, 1024), atol=1e-3)
    np.testing.assert_allclose(main, expected[0].mean(dim=0), atol=1e-3)

    square = np.concatenate([clip, clip[::-1]], axis=1)
    theirs = small_vjepa2.get_vision_features(torch.cat([pixels, pixels.flip(1)], dim=3))
    np.testing.assert_allclose(run(runtime, [square])[0, 1024:], theirs.flatten(), atol=1e-3)


def test_a_phrase_has_the_librarys_tokens_and_vector(siglip2_weights):
    backbone = load_backbone("siglip2")
    texts = ["a person falls", "ein bär 歩く 🙂\x07 <eos>\n\tx  [toxicity=0]", "far too long " * 40]
    [theirs] = backbone.tokenise(texts)
    path = weights.fetch(backbone.source) / "tokenizer.json"
    assert [tokens_of(path, [text])[0] for text in texts] == theirs["input_ids"].tolist()
    assert cosines(backbone.embed(texts), TextBackbone.embed(backbone, texts)).min() > 0.99999
