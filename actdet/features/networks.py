"""Loads the passes' networks on a device, and checks each GPU against the CPU before use."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actdet import weights
from actdet.backbones import Backbone
from actdet.errors import ActdetError
from actdet.features import flow
from actdet.features.actors import pooled_at_the_middle
from actdet.features.pooling import Pooling
from actdet.features.recipe import Pass, Sampling, with_present_weights
from actdet.runtimes import Runtime, devices
from actdet.runtimes.devices import DeviceError
from actdet.support import cache
from actdet.support.arrays import Floats
from actdet.support.version import __version__


class Network(NamedTuple):
    """All that computes one pass on one device."""

    device: str
    backbone: Backbone
    runtime: Runtime
    raft: flow.Estimator | None


class Networks:
    """Each is loaded once, when a video first needs it. Any thread may ask."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[Pass, str, str], Network] = {}
        self._faults: dict[str, DeviceError] = {}

    def of(self, passes: Mapping[str, Pass], device: str, precision: str) -> dict[str, Network]:
        """Raises `DeviceError` if the device fails its check."""
        return {name: self._network(pass_, device, precision) for name, pass_ in passes.items()}

    def _network(self, pass_: Pass, device: str, precision: str) -> Network:
        key = replace(pass_, sampling=Sampling(), is_mirrored=False), device, precision
        with nullcontext() if key in self._loaded else cache.LOADING:
            if device in self._faults:  # found while this thread waited
                raise self._faults[device]
            if key not in self._loaded:
                try:
                    self._loaded[key] = _checked(*key)
                except DeviceError as error:
                    self._faults[device] = error
                    raise
            return self._loaded[key]


def _checked(pass_: Pass, device: str, precision: str) -> Network:
    if different := with_present_weights(pass_).differences(pass_):
        raise ActdetError(
            f"The detector needs other {pass_.backbone} weights: in use are {different[0]}. Set "
            "ACTDET_WEIGHTS to the folder of those it was trained with."
        )
    if device.startswith("cuda"):
        devices.probe(device)  # finds the usual faults before any network is loaded
    return cache.in_memory((pass_, device, precision), lambda: _loaded(pass_, device, precision))


def _loaded(pass_: Pass, device: str, precision: str) -> Network:
    backbone = pass_.load()
    runtime = backbone.runtime(device, precision)
    raft = flow.estimator("raft", device) if pass_.flow == "raft" else None
    if device != "cpu":
        check_backbone(device, backbone, runtime)
        if raft:
            _check_raft(device, raft)
    return Network(device, backbone, runtime, raft)


def check_backbone(device: str, backbone: Backbone, runtime: Runtime) -> None:
    """Runs a full batch and a partial one, in which a clip alternates with its negative."""
    entry = _check_entry(device, backbone.cache_key(), runtime.precision)
    if cache.load(entry):
        return
    clip = devices.synthetic_clip(backbone.frames, backbone.side, backbone.channels)
    clips, order = [clip, 255 - clip], np.arange(runtime.batch_size + 1) % 2
    expected = np.stack(list(backbone.in_pytorch("cpu", "fp32").run(clips)))
    outputs = list(runtime.run((clips[index] for index in order), on_device=True))
    with devices.failures_of(device):
        found = devices.on_host(outputs)
        if backbone.feature_map and np.isfinite(found).all():
            devices.compare(
                device, *(_pooled(backbone, x, clip.shape) for x in (outputs, list(found)))
            )
    if np.isfinite(expected).all():  # a feature map is so large that it would hide these errors
        devices.compare(device, found[:, : backbone.width], expected[order, : backbone.width])
    _compare(device, found, expected[order], entry)


def _pooled(backbone: Backbone, outputs: Iterable[Any], clip_shape: Sequence[int]) -> Floats:
    """The actor's streams of these outputs, as if they were one shot."""
    maps: list[Any] = [backbone.split(output, clip_shape)[1] for output in outputs]
    pooling = Pooling(limit=np.inf)
    pooled = [*pooling.add([(x, 1) for x in maps]), *pooling.finish()]
    [middle] = devices.on_host([pooled_at_the_middle(maps[0])])
    return np.concatenate([middle, *(step.actor for step in pooled)])


def _check_raft(device: str, estimate: flow.Estimator) -> None:
    checksum = weights.identity(weights.sources()[flow.RAFT_WEIGHTS])
    entry = _check_entry(device, [checksum, metadata.version("torchvision")], "fp32")
    if not cache.load(entry):
        pair = devices.synthetic_clip(2, flow.RAFT_MIN_SIDE + 32, 3)
        found, expected = (
            f(*pair).reshape(1, -1) for f in (estimate, flow.estimator("raft", "cpu"))
        )
        _compare(device, found, expected, entry)


def _compare(device: str, found: Floats, expected: Floats, entry: Path) -> None:
    """Only a success is cached, because a failure may be caused by other programs."""
    if np.isfinite(expected).all():  # otherwise extraction reports the faulty weights
        devices.compare(device, found, expected)
        cache.save(entry, passed=True)


def _check_entry(device: str, network: list[str], precision: str) -> Path:
    """The cache entry of a successful check. It depends on the GPU, its driver and the network."""
    import torch

    system = [platform.platform()]  # on a Mac, the driver is a part of it
    if device.startswith("cuda"):
        gpu = torch.cuda.get_device_properties(device)
        system += [gpu.name, str(gpu.uuid)]
        with suppress(OSError):
            system.append(Path("/proc/driver/nvidia/version").read_text(encoding="utf-8"))
    pooling = cache.code_in(Path(__file__).with_name("pooling.py"))
    return cache.entry(
        "devices", system, __version__, pooling, torch.__version__, network, precision
    )
