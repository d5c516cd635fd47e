"""Optical flow, as the pictures that I3D's flow network reads.

A field has two channels, x and y. It is clipped to ±20 pixels and stored in 0 to 255, like the
flow pictures that the network was trained on.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from actdet import weights
from actdet.errors import ActdetError
from actdet.runtimes.devices import failures_of, limit_torch_threads
from actdet.runtimes.torchvision import check_torchvision
from actdet.support.arrays import Floats, Pixels

METHODS = ("dis", "tvl1", "raft")
LIMIT = 20
RAFT_WEIGHTS = "raft_large_C_T_SKHT_V2-ff5fadd5.pth"
RAFT_MIN_SIDE = 128

# Two RGB pictures to (H, W, (x, y)): how far each pixel of the first moves.
Estimator = Callable[[Pixels, Pixels], Floats]


def estimator(method: str, device: str) -> Estimator:
    """Returns a thread-safe estimator."""
    return _raft(device) if method == "raft" else _opencv(method)


def field(frame: Pixels, following: Pixels, estimate: Estimator) -> Floats:
    # Video of under 25 fps repeats frames, and the last frame follows itself.
    if following is frame or np.array_equal(frame, following):
        return np.zeros((*frame.shape[:2], 2), np.float32)
    return estimate(frame, following)


def mirrored(field: Floats) -> Floats:
    return field[:, ::-1] * np.array([-1, 1], np.float32)


def as_picture(field: Floats) -> Pixels:
    return np.rint((field.clip(-LIMIT, LIMIT) / LIMIT + 1) * 127.5).astype(np.uint8)


def _opencv(method: str) -> Estimator:
    import cv2

    # A plain OpenCV that was installed over the contrib one leaves an empty `optflow`.
    if method == "tvl1" and not hasattr(getattr(cv2, "optflow", None), "DualTVL1OpticalFlow"):
        raise ActdetError(
            "--flow tvl1 needs OpenCV's contrib modules. "
            "Run `pip install --force-reinstall --no-deps opencv-contrib-python-headless`."
        )
    local = threading.local()  # the algorithms keep buffers

    def algorithm() -> Any:
        if method == "dis":
            return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        return cv2.optflow.DualTVL1OpticalFlow.create()

    def estimate(*pair: Pixels) -> Floats:
        if not hasattr(local, "algorithm"):
            local.algorithm = algorithm()
        return local.algorithm.calc(*(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in pair), None)

    return estimate


def _raft(device: str) -> Estimator:
    check_torchvision()
    import torch
    from torchvision.models.optical_flow import raft_large

    from actdet.runtimes.pytorch import exclusive

    limit_torch_threads()
    network, running = raft_large().eval(), threading.Lock()  # RAFT has state during a call
    with weights.state_of(weights.sources()[RAFT_WEIGHTS], "RAFT") as state:
        network.load_state_dict(state)
    with failures_of(device), exclusive(device):
        network.to(device)

    @torch.inference_mode()
    def estimate(*pair: Pixels) -> Floats:
        height, width = pair[0].shape[:2]
        pads = 0, max(RAFT_MIN_SIDE - width, 0), 0, max(RAFT_MIN_SIDE - height, 0)
        with running, failures_of(device), exclusive(device):
            pictures = torch.from_numpy(np.stack(pair)).to(device).permute(0, 3, 1, 2) / 127.5 - 1
            pictures = torch.nn.functional.pad(pictures.contiguous(), pads, mode="replicate")
            field = network(*pictures.split(1))[-1]
            return field[0, :, :height, :width].permute(1, 2, 0).cpu().numpy()

    return estimate
