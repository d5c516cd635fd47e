"""Choosing and checking devices. The GPUs are stand-ins that compute on the CPU, well or badly."""

import logging
import os
import pickle
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from factories import grey, header_of, interrupted_at, moving, noise_video, write_video

import actdet
from actdet.backbones import load_backbone
from actdet.backbones.i3d import I3D
from actdet.features import file, flow
from actdet.parallel.executor import local_workers
from actdet.runtimes import Hardware, devices, pytorch
from actdet.runtimes.devices import DeviceError
from actdet.runtimes.pytorch import ClipEncoder, TorchRuntime
from actdet.training.jobs import _seeded
from actdet.video import Video

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nSearch for..."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update"
NO_MEMORY = "CUDA out of memory. Tried to allocate 2.00 MiB."


def fails(text):
    def fail(*_, **__):
        raise RuntimeError(text)

    return fail


class StandIn:
    """A runtime whose features are a clip's mean colours, and then what `fault` makes of them."""

    def __init__(self, machine, device, precision):
        self.machine, self.name, self.device = machine, device, device.partition(":")[0]
        self.batch_size, fastest = (1, "int8") if device == "cpu" else (4, "fp16")
        self.precision = fastest if precision == "auto" else precision

    def run(self, clips, on_device=False):
        for index, clip in enumerate(clips):
            self.machine.clips[self.name] += 1
            width = 1024 + 4 * 832 * clip[0, ::16, ::16, 0].size
            row = np.resize(clip[:, :40].mean(axis=(1, 2), dtype=np.float32) - 100, width)
            fault = self.machine.faults.get(self.name, lambda row, **_: row)
            with devices.failures_of(self.name):
                yield fault(row, index=index, clip=clip, precision=self.precision)


@pytest.fixture
def machine(monkeypatch, caplog):
    """Two GPUs. `faults` spoil a device's networks, and `broken` devices fail at any work."""
    machine = SimpleNamespace(faults={}, broken={}, loaded=[], clips=Counter(), notes=caplog)
    linspace = torch.linspace

    def on_device(*arguments, device):
        return fails(machine.broken[device])() if device in machine.broken else linspace(*arguments)

    def load(kind):
        def runtime(backbone, device, precision):
            machine.loaded.append((device, kind))
            return StandIn(machine, device, precision)

        return runtime

    monkeypatch.setenv("ACTDET_CACHE", "cache")
    monkeypatch.setattr(devices, "may_have_gpu", lambda: True)
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", cache(lambda: False))
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda name: SimpleNamespace(name="GPU", uuid=name)
    )
    monkeypatch.setattr(torch, "linspace", on_device)
    monkeypatch.setattr(I3D, "runtime", load("fastest"))
    monkeypatch.setattr(I3D, "in_pytorch", load("reference"))
    caplog.set_level(logging.INFO, "actdet")
    devices.warn_left_out.cache_clear()
    return machine


def notes(machine, about="left out"):
    return [message for message in machine.notes.messages if about in message]


def videos(count):
    return [noise_video(f"in/{seed}.mp4", 20, seed) for seed in range(count)]


def made_on(paths):
    headers = [header_of(path) for path in paths.values()]
    return [(header.device, header.precision) for header in headers]


def test_a_batch_is_spread_over_all_gpus(machine, monkeypatch):
    monkeypatch.setattr("actdet.parallel.executor.usable_cores", lambda: 8)
    assert len(local_workers(print, Hardware())) == 4
    together, seen = threading.Barrier(4, timeout=20), Counter()

    def meet(device):
        def wait(row, clip, **_):
            if clip.min() == clip.max():  # a video's, and not the check's
                seen[device] += 1
                together.wait()
            return row

        return wait

    machine.faults = {device: meet(device) for device in ("cuda:0", "cuda:1")}
    actdet.extract([write_video(f"{n}.mkv", [grey(40 * n)], codec="ffv1") for n in range(4)])
    assert seen == {"cuda:0": 2, "cuda:1": 2}
    assert machine.loaded.count(("cuda:0", "fastest")) == 1
    assert Hardware("cuda:1").devices() == ["cuda:1"]


FAULTS = {
    "differs from the CPU's by 10%": lambda row, **_: 1.1 * row,
    "differs from the CPU's by 100%": lambda row, index, **_: row * (index < 4),  # a second batch
    "is not finite": lambda row, **_: row * np.nan,
    "too little free memory": fails(NO_MEMORY),
    "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED": fails(
        "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_that_fails_its_check_is_left_out(machine, cause, device):
    machine.faults["cuda:0"] = FAULTS[cause]
    assert made_on(actdet.extract(videos(3), device=device, jobs=3)) == [("cuda", "fp16")] * 3
    [note] = notes(machine)
    assert note.startswith("cuda:0 is left out") and cause in note
    assert machine.clips["cuda:0"] <= 5  # the check's, once
    assert machine.clips["cuda:1"] == 5 + 3 * 2


def test_without_a_working_gpu_the_cpu_takes_its_fast_path(machine):
    machine.broken = {"cuda:0": NO_KERNELS, "cuda:1": NO_KERNELS}
    assert len(actdet.detect(videos(2)).videos) == 2
    assert made_on(actdet.extract("in")) == [("cpu", "int8")] * 2
    assert [note[:6] for note in notes(machine, "no kernels")] == ["cuda:0", "cuda:1"]
    assert machine.loaded == [("cpu", "fastest")]


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_a_device_that_was_named_gives_an_error(machine, device):
    machine.faults = dict.fromkeys(["cuda:0", "cuda:1"], lambda row, **_: -row)
    with pytest.raises(DeviceError, match=r"cuda:1 cannot be used: .*200%.*--device cpu") as raised:
        actdet.extract(videos(1), device=device)
    assert not list(Path().rglob("features/*.npz"))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)  # as Ray sends it


def test_a_pass_is_remembered_and_a_failure_is_not(machine, monkeypatch):
    def references(folder, **options):
        machine.loaded.clear()
        monkeypatch.setattr("actdet.support.cache._kept", {})  # as in a new process
        actdet.extract("in", folder, device="cuda:0", **options)
        return machine.loaded.count(("cpu", "reference"))

    videos(1)
    machine.faults["cuda:0"] = fails(NO_MEMORY)
    with pytest.raises(DeviceError, match="memory"):
        references("a")
    machine.faults.clear()
    assert (references("a"), references("b")) == (1, 0)
    assert references("c", precision="fp32") == 1
    assert references("d", streams="rgb+flow") == 1  # for the weights that are new
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert references("e") == 1
    monkeypatch.setenv("ACTDET_CACHE", "in/0.mp4/cache")
    assert made_on(actdet.extract("in/0.mp4", "uncached"))[0][0] == "cuda"


def test_stored_features_need_no_network(machine):
    actdet.extract(videos(1), device="cpu")
    machine.loaded.clear()
    actdet.extract("in")
    assert not machine.loaded


def test_a_gpu_that_fails_later_hands_its_video_on(machine):
    actdet.extract(videos(1), "checked")
    machine.faults["cuda:0"] = lambda row, index, **_: fails(NO_MEMORY)() if index else row
    [again], [before] = actdet.extract("in").values(), actdet.extract("in", "checked").values()
    assert np.array_equal(file.load(again).rgb, file.load(before).rgb)
    assert len(notes(machine, "cuda:0 is left out")) == 1


def test_a_resumed_video_keeps_each_clips_place_in_its_batch(machine, monkeypatch):
    machine.faults["cuda:0"] = lambda row, index, **_: row * (1 + index % 4 / 1000)
    path = noise_video("v.mp4", 160)
    with interrupted_at(7):
        actdet.extract(path)
    resumed, whole = (file.load(*actdet.extract(path, to).values()) for to in ("features", "whole"))
    assert notes(machine, "resuming") == ["v.mp4: resuming at 0:03.8"]
    np.testing.assert_equal(resumed.streams, whole.streams)


def test_raft_is_checked_too(machine, monkeypatch):
    def estimator(method, device):
        return lambda first, _: np.full((*first.shape[:2], 2), 2.0 if device == "cuda:0" else 1)

    Path(flow.RAFT_WEIGHTS).write_text("RAFT")
    Path("flow_imagenet.pt").write_text("I3D")
    monkeypatch.setenv("ACTDET_WEIGHTS", ".")
    monkeypatch.setattr(flow, "estimator", estimator)
    assert made_on(actdet.extract(videos(1), streams="flow", flow="raft")) == [("cuda", "fp16")]
    assert notes(machine) == ["cuda:0 is left out: its output differs from the CPU's by 100%."]


def test_the_check_tells_a_wrong_network_from_rounding(real_weights):
    clip = devices.synthetic_clip(16, 96, 3)
    runtime = I3D().in_pytorch("cpu")
    exact, negative, backwards = runtime.run([clip, 255 - clip, clip[::-1]])
    # Each layer's weights and output are rounded as in fp16, which a CPU would take long over.
    for layer in runtime._network.modules():
        if isinstance(layer, torch.nn.Conv3d):
            layer.half().float().register_forward_hook(lambda _, __, x: x.half().float())
    [rounded] = runtime.run([clip])
    assert np.linalg.norm(rounded - exact) < devices.TOLERANCE / 5 * np.linalg.norm(exact)
    for wrong in (negative, backwards):
        with pytest.raises(DeviceError, match="differs"):
            devices.compare("cuda:0", wrong[None], exact[None])


def test_an_old_driver_is_named(machine, monkeypatch):
    def init():
        warnings.warn(f"CUDA initialization: {OLD_DRIVER}", stacklevel=1)
        raise RuntimeError(OLD_DRIVER)

    monkeypatch.setattr(torch.cuda, "init", init)
    with warnings.catch_warnings(action="error"):
        assert (Hardware().devices(), Hardware().detector_device()) == (["cpu"], "cpu")
    assert len(notes(machine, "driver is too old")) == 1
    with pytest.raises(actdet.UsageError, match="driver is too old"):
        Hardware("cuda").devices()


def test_only_a_gpu_that_is_there_to_use_is_missed(machine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "init", fails("No CUDA GPUs are available"))
    assert (Hardware().devices(), notes(machine)) == (["cpu"], [])
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with monkeypatch.context() as patch:
        patch.setattr(devices, "has_nvidia_driver", lambda: False)
        assert (Hardware().devices(), notes(machine)) == (["cpu"], [])
    assert (Hardware().devices(), len(notes(machine, "built without CUDA"))) == (["cpu"], 1)


def test_detectors_take_a_gpu_that_computes(machine):
    assert Hardware().detector_device() == "cuda:0"
    machine.broken["cuda:0"] = NO_KERNELS
    assert Hardware().detector_device() == Hardware("cuda").detector_device() == "cuda:1"
    with pytest.raises(DeviceError, match="no kernels"):
        Hardware("cuda:0").detector_device()


def test_detectors_stay_on_the_cpu_under_mps_and_ray(machine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert Hardware("cuda", ray="auto").detector_device() == "cpu"
    monkeypatch.setattr(torch.backends.mps, "is_available", cache(lambda: True))
    for hardware in (Hardware(), Hardware("mps")):
        assert (hardware.devices(), hardware.detector_device()) == (["mps"], "cpu")


def overflows(row, clip, precision, **_):
    return row * np.inf if precision == "fp16" and clip.min() > 200 else row


def test_a_video_that_overflows_in_fp16_is_done_in_fp32(machine):
    machine.faults["cuda:0"] = overflows
    paths = [write_video("white.mp4", [np.full((48, 64, 3), 255, np.uint8)]), *videos(1)]
    done = actdet.extract(paths, device="cuda:0", jobs=1)
    assert made_on({name: done[name] for name in ("white", "0")}) == [
        ("cuda", "fp32"),
        ("cuda", "fp16"),
    ]
    with pytest.raises(actdet.IncompleteError, match=r"white.*not finite in fp16") as raised:
        actdet.extract(paths, "half", device="cuda:0", precision="fp16", jobs=1)
    assert list(raised.value.result) == ["0"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without NVDEC")
def test_software_decodes_what_nvdec_cannot(machine, monkeypatch):
    monkeypatch.setattr("actdet.features.extraction.usable_cores", lambda: 2)
    path = write_video("v.mp4", moving(3, (1280, 720)))
    expected = file.load(*actdet.extract(path, "cpu", device="cpu").values())
    assert np.array_equal(file.load(*actdet.extract(path).values()).rgb, expected.rgb)
    assert notes(machine, "NVDEC") == ["v.mp4: NVDEC cannot read it, so the CPU decodes it."]


@pytest.mark.parametrize(("cores", "uses_nvdec"), [(2, True), (16, False)])
def test_nvdec_is_used_where_it_beats_the_cores_and_cannot_fall_back(
    machine, monkeypatch, cores, uses_nvdec
):
    decoders = []

    def in_software(path, read_as, decoder):
        decoders.extend([decoder] if decoder else [])
        return Video(path, read_as)

    monkeypatch.setattr("actdet.features.reading.Video", in_software)
    monkeypatch.setattr("actdet.features.extraction.usable_cores", lambda: cores)
    monkeypatch.setattr("actdet.features.extraction._needs_a_child", lambda *_: False)
    paths = [write_video("v.mp4", moving(1, (1280, 720))), *videos(1)]
    actdet.extract(paths, device="cuda:1", jobs=1)
    assert notes(machine, "NVDEC") == ["v.mp4: decoded by NVDEC."] * uses_nvdec
    assert [(d.device_id, d.allow_software_fallback) for d in decoders] == [(1, False)] * uses_nvdec


class Probe(torch.nn.Module):
    """Records what it is given, and has memory for `fits` clips."""

    def __init__(self, fits):
        super().__init__()
        self.conv, self.fits, self.seen = torch.nn.Conv3d(3, 4, 1), fits, []

    def forward(self, clips):
        if len(clips) > self.fits:
            raise torch.OutOfMemoryError(NO_MEMORY)
        x = self.conv(clips)
        channels_last = clips.is_contiguous(memory_format=torch.channels_last_3d)
        self.seen.append((len(x), x.dtype, channels_last))
        return x.mean(dim=(2, 3, 4))


def runtime_of(probe, *arguments):
    return TorchRuntime(ClipEncoder(probe, I3D()), *arguments)


CLIPS = np.random.default_rng(0).integers(0, 256, (7, 2, 4, 6, 3), np.uint8)


def test_the_gpu_path_halves_its_batch_until_it_fits():
    probe = Probe(fits=2)
    expected = list(runtime_of(probe, "cpu", "fp32").run(CLIPS))
    probe.seen.clear()
    runtime = runtime_of(probe, "cpu", "fp16")
    runtime.batch_size = 4
    np.testing.assert_allclose(list(runtime.run(CLIPS)), expected, atol=5e-3)
    assert probe.seen == [(size, torch.float16, True) for size in (2, 2, 2, 1)]


@pytest.fixture
def moves_to_mps(monkeypatch):
    """MPS is the CPU. Lists each copy to or from it, and whether other threads were kept out."""
    moves, to, tensor = [], torch.Tensor.to, torch.tensor

    def move(x, *arguments, **options):
        if arguments and str(arguments[0]) == "mps":
            moves.append(("to", pytorch._LAUNCHING.locked()))
            return x
        return to(x, *arguments, **options)

    def fetch(x):
        if not hasattr(x, "is_fetched"):
            moves.append(("from", pytorch._LAUNCHING.locked()))
        x.is_fetched = True
        return x

    monkeypatch.setattr(torch.Tensor, "to", move)
    monkeypatch.setattr(torch.Tensor, "cpu", fetch)
    monkeypatch.setattr(torch, "tensor", lambda data, device=None, **rest: tensor(data, **rest))
    return moves


def test_mps_is_used_by_one_thread_at_a_time(moves_to_mps, monkeypatch):
    class Raft(torch.nn.Conv2d):
        def forward(self, first, second):
            return [super().forward(second - first)]

    assert len(list(runtime_of(Probe(fits=4), "mps", "fp32").run(CLIPS))) == 7
    assert set(moves_to_mps) == {("to", True), ("from", True)}
    moves_to_mps.clear()
    raft = Raft(3, 2, 1)
    monkeypatch.setattr("torchvision.models.optical_flow.raft_large", lambda: raft)
    monkeypatch.setattr("actdet.weights.state_of", lambda *_: nullcontext(raft.state_dict()))
    assert flow.estimator("raft", "mps")(*CLIPS[0]).shape == (4, 6, 2)
    assert set(moves_to_mps) == {("to", True), ("from", True)}


def test_no_memory_for_the_network_or_for_one_clip_is_an_error(moves_to_mps, monkeypatch):
    with pytest.raises(DeviceError, match=r"too little free memory.*--device cpu"):
        list(runtime_of(Probe(fits=0), "mps", "fp32").run(CLIPS))
    monkeypatch.setattr(ClipEncoder, "to", fails(NO_MEMORY))
    with pytest.raises(DeviceError, match="cuda:1 cannot be used: it has too little free memory"):
        runtime_of(Probe(fits=1), "cuda:1")


def test_cuda_graphs_share_a_stream_and_a_pool_and_few_are_kept(monkeypatch):
    captures, alive = [], Counter()

    class Graph:
        def pool(self):
            return self.memory

        def replay(self):
            pass

        def __del__(self):
            alive[self.memory] -= 1

    @contextmanager
    def capture(graph, pool, stream, capture_error_mode):
        assert pool is None or alive[pool], "PyTorch refuses a pool whose graphs are gone"
        graph.memory = pool or object()
        alive[graph.memory] += 1
        captures.append((graph.memory, id(stream)))
        yield

    streams = []
    stand_ins = {
        "Stream": lambda *_: streams.append(SimpleNamespace(wait_stream=id)) or streams[-1],
        "CUDAGraph": Graph,
        "graph": capture,
        "current_stream": object,
        "synchronize": id,
        **dict.fromkeys(["device", "stream"], nullcontext),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    replays = pytorch.CudaGraphs(torch.clone, torch.device("cpu"))
    for width in range(2, 22):
        for shape in ((1, 1), (3, width)):
            assert replays(torch.zeros(shape, dtype=torch.uint8), 4).shape == shape
    assert (len(captures), len(set(captures))) == (21, 1)  # the one in use was never dropped
    assert alive.total() == pytorch.GRAPHS_KEPT
    replays.clear()
    replays(torch.zeros(1, 1, dtype=torch.uint8), 2)
    assert alive.total() == 1


def test_threads_load_xclip_in_turn_and_each_device_gets_its_own(monkeypatch):
    from transformers import AutoModel

    loading, at_once = [], []

    def load(*_, **__):
        loading.append(1)
        time.sleep(0.05)
        at_once.append(len(loading))
        loading.pop()
        parts = ("vision_model", "visual_projection", "mit")
        return torch.nn.ModuleDict({name: torch.nn.Identity() for name in parts})

    monkeypatch.setattr("actdet.weights.fetch", lambda source: Path())
    monkeypatch.setattr(AutoModel, "from_pretrained", load)
    one, other = load_backbone("xclip"), load_backbone("xclip")
    with ThreadPoolExecutor(3) as threads:
        runtimes = list(threads.map(lambda backbone: backbone.in_pytorch("cpu"), [one, one, other]))
    assert at_once == [1, 1, 1]
    assert len({id(runtime._network.model.vision_model) for runtime in runtimes}) == 3


@pytest.mark.parametrize(
    ("threads", "variable", "expected"),
    [(64, "", [4]), (32, "", [4]), (12, "", []), (64, "64", [])],
)
def test_torch_obeys_a_quota_unless_its_threads_were_chosen(
    monkeypatch, threads, variable, expected
):
    changes = []
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(devices, "usable_cores", lambda: 4)
    monkeypatch.setattr(torch, "get_num_interop_threads", lambda: 32)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(torch, "set_num_threads", changes.append)
    runtime_of(Probe(fits=1), "cpu")
    assert changes == expected


def test_openvino_obeys_a_quota(monkeypatch):
    monkeypatch.setattr("actdet.runtimes.openvino.usable_cores", lambda: 1)
    compiled = I3D().runtime("cpu")._slots_for((16, 32, 32, 3)).get().request.get_compiled_model()
    assert compiled.get_property("INFERENCE_NUM_THREADS") == 1


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_the_callers_fp32_precision_is_no_error_and_stays(request, precision):
    cudnn, seen = torch.backends.cudnn, []
    for kind, value in ((cudnn.rnn, "ieee"), (cudnn.conv, precision)):
        request.addfinalizer(partial(setattr, kind, "fp32_precision", kind.fp32_precision))
        kind.fp32_precision = value
    network = torch.nn.Flatten()
    network.register_forward_hook(lambda *_: seen.append(cudnn.conv.fp32_precision))
    list(TorchRuntime(network, "cpu").run(np.zeros((1, 1, 1, 1, 3), np.uint8)))
    with _seeded(0, "cpu"):
        assert cudnn.deterministic
    assert (seen, cudnn.conv.fp32_precision) == (["ieee"], precision)
