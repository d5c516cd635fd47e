import itertools
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from factories import (
    labelled_features,
    noise_video,
    recipe_of,
    write_features,
    write_labels,
    write_video,
)
from torchvision.models.optical_flow import Raft_Large_Weights, raft_large

import actdet
from actdet import weights
from actdet.backbones.i3d import I3D, FlowI3D
from actdet.detectors import ARCHITECTURES
from actdet.features import file, flow
from actdet.search.evidence import kinetics_classifier
from actdet.support.state_dicts import load_state
from actdet.video import Video
from actdet.video.picture import whole


def drifting(frames, right, down, size=(128, 96)):
    """A smooth pattern that moves by so many pixels a frame."""
    noise = np.random.default_rng(0).random((64, 64, 3), np.float32)
    pattern = (255 * cv2.resize(noise, (512, 512), interpolation=cv2.INTER_CUBIC)).clip(0, 255)
    moved = (np.roll(pattern, (i * down, i * right), (0, 1)) for i in range(frames))
    return [picture[: size[1], : size[0]].astype(np.uint8) for picture in moved]


def in_pixels(field):
    return np.median(field.reshape(-1, 2), axis=0) / 127.5 * 20 - 20


@pytest.fixture
def small_pictures(monkeypatch):
    monkeypatch.setattr(I3D, "side", 64)


def fields(frames, method):
    estimate = flow.estimator(method, "cpu")
    pairs = itertools.pairwise([*frames, frames[-1]])
    return [flow.as_picture(flow.field(*pair, estimate)) for pair in pairs]


needs_contrib = pytest.mark.skipif(not hasattr(cv2, "optflow"), reason="needs OpenCV's contrib")


@pytest.mark.parametrize("method", ["dis", pytest.param("tvl1", marks=needs_contrib)])
def test_known_motion_is_measured_and_the_last_frame_stands_still(method):
    motions = list(map(in_pixels, fields(drifting(3, right=3, down=-2), method)))
    np.testing.assert_allclose(motions, [[3, -2], [3, -2], [0, 0]], atol=0.2)


def test_motion_is_clipped_at_twenty_pixels():
    assert flow.as_picture(np.array([[[25.0, -25.0]]])).tolist() == [[[255, 0]]]


def test_a_mirrored_field_is_that_of_the_mirrored_frames():
    pair = drifting(2, right=3, down=-2)
    field = flow.mirrored(flow.field(*pair, flow.estimator("dis", "cpu")))
    np.testing.assert_allclose(in_pixels(flow.as_picture(field)), [-3, -2], atol=0.2)


def test_a_field_does_not_depend_on_the_frames_before_it():
    used, pair = flow.estimator("dis", "cpu"), drifting(2, 2, 1)
    used(*drifting(2, -5, 4, size=(64, 224)))
    assert (used(*pair) == flow.estimator("dis", "cpu")(*pair)).all()


@pytest.mark.parametrize("is_left_empty", [False, True])
def test_tvl1_says_what_to_install(monkeypatch, is_left_empty):
    monkeypatch.delattr(cv2, "optflow", raising=False)
    if is_left_empty:
        monkeypatch.setattr(cv2, "optflow", object(), raising=False)
    with pytest.raises(actdet.ActdetError, match=r"contrib modules\. Run `pip install --force-r"):
        flow.estimator("tvl1", "cpu")


def test_dis_takes_one_thread_and_gives_the_callers_back(small_pictures, monkeypatch, request):
    during, convert, before = set(), cv2.cvtColor, cv2.getNumThreads()
    request.addfinalizer(lambda: cv2.setNumThreads(before))
    monkeypatch.setattr(cv2, "cvtColor", lambda *a: during.add(cv2.getNumThreads()) or convert(*a))
    cv2.setNumThreads(3)
    chosen = cv2.getNumThreads()
    actdet.extract([noise_video(f"{n}.mp4", 4 * n) for n in (1, 2, 3)], streams="flow", jobs=3)
    assert (during, cv2.getNumThreads()) == ({1}, chosen)


def test_raft_is_given_what_torchvision_would_give_it(monkeypatch):
    torch.manual_seed(0)
    network, pair = raft_large().eval(), drifting(2, 3, 0, size=(160, 128))
    assert weights.sources()[flow.RAFT_WEIGHTS].url == Raft_Large_Weights.DEFAULT.url
    torch.save(network.state_dict(), flow.RAFT_WEIGHTS)
    monkeypatch.setenv("ACTDET_WEIGHTS", ".")
    tensors = [torch.from_numpy(picture).permute(2, 0, 1)[None] for picture in pair]
    with torch.no_grad():
        expected = network(*Raft_Large_Weights.DEFAULT.transforms()(*tensors))[-1][0]
    estimate = flow.estimator("raft", "cpu")
    np.testing.assert_allclose(estimate(*pair), expected.permute(1, 2, 0), atol=0.01)
    assert estimate(*drifting(2, 3, 0, size=(160, 64))).shape == (64, 160, 2)


@torch.no_grad()
def test_both_streams_of_one_decoding_are_those_of_the_network(small_pictures):
    video = write_video("v.mp4", drifting(20, right=2, down=0))
    [path] = actdet.extract(video, streams="rgb+flow", precision="fp32").values()
    both = file.load(path)
    assert (path.name, both.header.recipe.by_stream["flow"].flow) == ("v.rgb+flow-dis.npz", "dis")
    for stream in ("rgb", "flow"):
        alone = file.load(actdet.extract(video, streams=stream, precision="fp32")["v"])
        assert list(alone.streams) == [stream, f"{stream}_actor", f"{stream}_position"]
        assert all((rows == both.streams[name]).all() for name, rows in alone.streams.items())

    with Video(video) as opened:
        frames = list(opened.frames(25, partial(whole, side=I3D.side)))
    clip = torch.from_numpy(np.stack(fields(frames, "dis")[:16]))
    expected = FlowI3D().load()(clip.permute(3, 0, 1, 2)[None] / 127.5 - 1)[0, :1024]
    np.testing.assert_allclose(both.streams["flow"][0], expected, atol=1e-3)


def test_int8_agrees_with_fp32_on_the_flow_of_real_video(data, real_weights, monkeypatch):
    from factories import flow_stand_in

    state = load_state(weights.fetch(weights.sources()["rgb_imagenet.pt"]))
    torch.save(flow_stand_in(state), "flow_imagenet.pt")
    monkeypatch.setenv("ACTDET_WEIGHTS", ".")
    video = data / "clips/v_PushUps_g02_c03.avi"
    fast, exact = (
        file.load(*actdet.extract(video, p, streams="flow", precision=p).values()).streams["flow"]
        for p in ("int8", "fp32")
    )
    assert torch.cosine_similarity(torch.tensor(fast), torch.tensor(exact)).mean() > 0.99


def test_the_mirrored_view_is_the_mirrored_video(small_pictures):
    def features(name, pictures, view):
        video = write_video(name, pictures, codec="ffv1")
        return file.load(*actdet.extract(video, view=view, precision="fp32").values()).rgb

    pictures = drifting(4, 2, 0, size=(256, 192))
    mirrored = features("a.mkv", pictures, "whole-mirrored")
    expected = features("b.mkv", [p[:, ::-1].copy() for p in pictures], "whole")
    plain = features("a.mkv", pictures, "whole")
    assert np.abs(mirrored - expected).mean() < np.abs(mirrored - plain).mean() / 3


@pytest.mark.parametrize("model", ARCHITECTURES)
def test_a_network_is_trained_for_each_stream(model, brief, cli):
    labels = write_labels("l.csv", labelled_features("rgb"))
    for path in Path("rgb").iterdir():
        recipe = recipe_of("test+other", streams="rgb+flow", flow="dis")
        write_features(Path("both", path.name), file.load(path).rgb, recipe)
    two = actdet.train("both", labels, model=model, output="two.safetensors").path
    assert list(actdet.detectors.file.load(two).ensemble.by_stream) == ["rgb", "flow"]
    assert len(actdet.detect("both", model=two).videos) == 6
    status, _, messages = cli("detect", "rgb", "--model", two)
    assert (status, "streams rgb, not rgb+flow" in messages) == (1, True)
    one = actdet.train("both", labels, model=model, streams="rgb").path
    assert actdet.detect("both", model=one).rows() == actdet.detect("rgb", model=one).rows()


@needs_contrib
def test_a_detector_extracts_the_flow_that_its_config_pinned(brief, small_pictures):
    Path("c.toml").write_text('mirror = false\n[features]\nstreams = "flow"\nflow = "tvl1"\n')
    labels = write_labels("l.csv", [("a", "wave", 0, 0.1)])
    training = actdet.train(noise_video("a.mp4", frames=3), labels, config="c.toml")
    actdet.detect(noise_video("b.mp4", frames=2, seed=1), model=training.path)
    assert sorted(p.name for p in Path("features").iterdir()) == [
        "a.flow-tvl1.npz",
        "b.flow-tvl1.npz",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--flow tvl1", "needs --streams"),
        ("--streams flow --flow farneback", "use dis, tvl1, raft"),
        ("--streams flow --backbone x3d-s", "only i3d has a flow stream"),
    ],
)
def test_wrong_options_are_named(cli, options, cause):
    status, _, messages = cli("extract", "v.mp4", *options.split())
    assert (status, cause in messages) == (2, True)


def test_search_fuses_the_logits_of_both_streams(small_pictures, cli):
    video = write_video("v.mp4", drifting(40, right=2, down=0))
    [path] = actdet.extract(video, streams="rgb+flow", precision="fp32").values()
    both = file.load(path)
    layers = {"rgb": I3D().classifier(), "flow": FlowI3D().classifier()}
    logits = [both.streams[name] @ matrix.T + bias for name, (matrix, bias) in layers.items()]
    matrix, bias = kinetics_classifier(both.header.recipe)
    fused = np.hstack([both.streams[name] for name in layers]) @ matrix.T + bias
    np.testing.assert_allclose(fused, np.mean(logits, axis=0), atol=1e-3)

    def curves(source, **options):
        [found] = actdet.detect(source, threshold=0, precision="fp32", **options).videos.values()
        return {label: curve.tolist() for label, curve in found.steps.scores.items()}

    for search in ({}, {"like": "v.mp4@0-0.7"}):
        assert curves(path, **search) == curves(video, streams="rgb+flow", **search)
        assert curves(path, **search) != curves(path, streams="rgb", **search)
        assert curves(path, streams="rgb", **search) == curves(video, **search)
    assert cli("detect", path, "--streams", "sound")[0] == 2
