"""Every network on a pretend GPU, which refuses tensors from two devices, and float64 as MPS does.

Backbones and RAFT run on PyTorch's fake tensors. Detectors decide by their outputs' values, which
fake tensors lack, so they run on tensors that claim another device and keep their values.
"""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from actdet.backbones import BACKBONES, TextBackbone, TransformersBackbone, load_backbone
from actdet.backbones.vjepa2 import VJepa2
from actdet.backbones.xclip import XClip
from actdet.detectors import ARCHITECTURES
from actdet.detectors.ensemble import Ensemble
from actdet.detectors.example import TrainingExample
from actdet.detectors.network import Schedule
from actdet.detectors.prediction import Prediction
from actdet.features import flow, networks
from actdet.runtimes.pytorch import ClipEncoder, TorchRuntime

aten = torch.ops.aten
GPU = torch.device("meta")  # autograd cannot run on a CUDA device that is not there
# These take their second argument from any device.
CROSSING = (aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class WrongTensorError(Exception):
    pass


class Strict(TorchDispatchMode):
    """Checks each operation, backward ones included."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        crossing = op.overloadpacket in CROSSING
        read = tree_leaves((args[0], args[2:]) if crossing else (args, kwargs))
        places = {x.device for x in read if torch.is_tensor(x) and (x.dim() or not x.is_cpu)}
        if len(places) > 1 and op is not aten._has_compatible_shallow_copy_type.default:
            raise WrongTensorError(f"{op}: mixed devices")
        result = self.run(op, args, kwargs or {})
        for x in tree_leaves(result):
            if torch.is_tensor(x) and not x.is_cpu and x.dtype == torch.float64:
                raise WrongTensorError(f"{op}: float64")
        return result

    def run(self, op, args, kwargs):
        return op(*args, **kwargs)


class Moved(torch.Tensor):
    """Is on `GPU` for all who ask."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, kept):
        layout = {"strides": kept.stride(), "storage_offset": kept.storage_offset()}
        with torch.inference_mode(False):  # or it could be no view of a parameter
            moved = cls._make_wrapper_subclass(
                cls, kept.shape, dtype=kept.dtype, device=GPU, **layout
            )
        moved.kept = kept
        return moved

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        return NotImplemented  # only `WithValues` computes with it


class WithValues(Strict):
    def run(self, op, args, kwargs):
        moved = any(isinstance(x, Moved) for x in tree_leaves((args, kwargs)))
        if kwargs.get("device"):
            moved, kwargs = kwargs["device"] == GPU, kwargs | {"device": torch.device("cpu")}
        on_cpu, options = tree_map_only(Moved, lambda x: x.kept, (args, kwargs))
        result = op(*on_cpu, **options)
        if on_cpu and result is on_cpu[0] and op._schema.is_mutable:
            return args[0]
        return tree_map_only(torch.Tensor, Moved, result) if moved else result


class Literals(TorchFunctionMode):
    """PyTorch would make these on `GPU` without any operation, and without their values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if function is torch.tensor and "device" in kwargs:
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        if function is torch.Tensor.__getitem__:
            return function(args[0], tree_map_only(np.ndarray, torch.from_numpy, args[1]))
        return function(*args, **kwargs)


@pytest.fixture
def without_weights(monkeypatch):
    """Networks stay as they were built, and X-CLIP is a small one."""

    load = TransformersBackbone.load

    def small_model(backbone):
        if isinstance(backbone, VJepa2):
            from transformers import VJEPA2Config, VJEPA2Model

            return VJEPA2Model(VJEPA2Config(num_hidden_layers=1, pred_num_hidden_layers=0)).eval()
        if not isinstance(backbone, TextBackbone):
            return load(backbone)
        from transformers import SiglipConfig, SiglipModel, XCLIPConfig, XCLIPModel

        small = {"num_hidden_layers": 2, "intermediate_size": 16}
        texts = small | {"vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1}
        if not isinstance(backbone, XClip):
            return SiglipModel(SiglipConfig(text_config=texts, vision_config=small)).eval()
        config = XCLIPConfig(text_config=texts, vision_config=small, prompt_layers=0)
        return XCLIPModel(config).eval()

    monkeypatch.setattr("actdet.weights.state_of", lambda *_: nullcontext({}))
    monkeypatch.setattr(nn.Module, "load_state_dict", lambda *_: None)
    monkeypatch.setattr(TransformersBackbone, "load", small_model)


def on_fake_gpu(runtime, shape):
    """The features of two clips, from the network of a runtime that was made for the CPU."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        runtime = TorchRuntime(runtime._network, "cuda:0", "fp32")
        with Strict():
            return runtime._forward(torch.zeros(2, *shape, dtype=torch.uint8), 2)


@pytest.mark.parametrize("name", BACKBONES)
def test_backbones(name, without_weights):
    backbone = load_backbone(name)
    shape = backbone.frames, 192, 256, 3
    features = on_fake_gpu(backbone.in_pytorch("cpu"), shape)
    assert (len(features), features.dtype) == (2, torch.float32)
    main, _ = backbone.split(np.zeros(features.shape[1]), shape)
    assert main.shape == (backbone.width,)
    assert features.device == torch.device("cuda:0")


def test_pooling_gives_on_a_device_what_it_gives_in_numpy():
    backbone, shape = load_backbone("i3d"), (16, 32, 48, 3)
    outputs = torch.rand(17, 1024 + 4 * 2 * 3 * 832)
    with Literals(), WithValues():
        found = networks._pooled(backbone, outputs.to(GPU), shape)
    np.testing.assert_allclose(found, networks._pooled(backbone, outputs.numpy(), shape), 1e-4)


def test_raft(without_weights, monkeypatch):
    from torchvision.models import optical_flow

    network, fetched = optical_flow.raft_large(), []
    monkeypatch.setattr(type(network).forward, "__defaults__", (1,))  # of its 12 equal updates
    monkeypatch.setattr(optical_flow, "raft_large", lambda: network)
    monkeypatch.setattr(FakeTensor, "numpy", lambda x: fetched.append(x))
    with FakeTensorMode(allow_non_fake_inputs=True):
        estimate = flow.estimator("raft", "cuda:0")
        with Strict(), torch.backends.cudnn.flags(enabled=False):  # whose sampler has no fake form
            estimate(*np.zeros((2, 64, 160, 3), np.uint8))
    assert next(network.parameters()).is_cuda
    assert [(x.shape, x.is_cpu) for x in fetched] == [((64, 160, 2), True)]


def train_and_predict(model, settings, device):
    torch.manual_seed(0)
    spans = 90 * np.array([[0, 1], [0, 0.9], [0.03, 0.1], [0.3, 0.4], [0.92, 0.98]])
    proposals = Prediction(spans, np.zeros(5, int), np.ones(5))
    rows = torch.rand(90, 8)
    examples = [
        TrainingExample(rows, np.array([[3.0, 9], [20, 80]]), np.arange(2), proposals, rows + 1)
    ]
    values = ARCHITECTURES[model].network_class().suited_to(examples) | {"width": 16} | settings
    schedule = Schedule(**{k: values.pop(k) for k in Schedule.model_fields if k in values})
    network = ARCHITECTURES[model].network_class()(inputs=8, classes=3, **values)
    network.prepare(examples)
    on_cpu = copy.deepcopy(network).eval()
    with Literals(), WithValues():
        network.to(device).eval()
        found = Ensemble({"rgb": [network]}).predict({"rgb": rows.numpy()}, proposals)
        if model == "pdan":
            Ensemble({"rgb": [network]}).attention({"rgb": rows.numpy()})
        loss = next(network.train().losses(examples, schedule, np.random.default_rng(0)))
        loss.backward()
        assert np.isfinite(loss.item())
        assert {p.grad.device for p in network.parameters() if p.grad is not None} == {device}
    return found, Ensemble({"rgb": [on_cpu]}).predict({"rgb": rows.numpy()}, proposals)


VARIANTS = [
    ("pdan", {"body": "timeception", "blocks": 2, "attention": (1,)}),
    ("pdan", {"non_local": "every", "blocks": 2, "attention": (1,)}),
    ("tb-ssad", {"framework": "de-ssad", "overlap": "de-ssad", "kl_loss": False}),
    ("tb-ssad", {"boundary_variance": True}),
    ("p-gcn", {"uncertainty": False}),
]


@pytest.mark.parametrize(("model", "settings"), [(name, {}) for name in ARCHITECTURES] + VARIANTS)
def test_detectors(model, settings):
    found, expected = train_and_predict(model, settings, GPU)
    assert found.scores.max() == pytest.approx(expected.scores.max(), 1e-3)


FAULTS = {
    "mixed devices": lambda x: x + torch.ones(x.shape[-1]),
    "float64": lambda x: (x * torch.tensor(np.ones(x.shape[-1])).to(x.device)).float(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_backbone_is_caught(fault):
    network = nn.Conv3d(3, 4, 1)
    network.register_forward_hook(lambda _, __, x: FAULTS[fault](x))
    runtime = TorchRuntime(ClipEncoder(network, load_backbone("i3d")), "cpu")
    assert len(list(runtime.run([np.zeros((2, 4, 4, 3), np.uint8)]))) == 1
    with pytest.raises(WrongTensorError, match=fault):
        on_fake_gpu(runtime, (2, 4, 4, 3))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_detectors_loss_is_caught(fault, monkeypatch):
    monkeypatch.setattr(
        "actdet.detectors.pgcn.network.improved_kl_loss", lambda x, _: FAULTS[fault](x)
    )
    train_and_predict("p-gcn", {}, torch.device("cpu"))
    with pytest.raises(WrongTensorError, match=fault):
        train_and_predict("p-gcn", {}, GPU)
