"""Trains the ready detectors on simulated evidence, and embeds the bank of search by phrase.

python weights/rebuild.py [pdan] [tb-ssad] [bank]
"""

import logging
import sys
from pathlib import Path

import numpy as np
import torch
from simulation import train_ready

from actdet.backbones.siglip2 import SigLip2
from actdet.detectors import file
from actdet.detectors.network import Schedule
from actdet.detectors.pdan.network import Pdan
from actdet.detectors.ssad.network import DEPARTURES, TbSsad
from actdet.search.ranking import BANK_FILE, bank_texts

FOLDER = Path(__file__).parent
VIDEOS = 1500
NETWORKS = {
    "pdan": lambda: Pdan(inputs=3, classes=1, width=32, dropout=0),
    "tb-ssad": lambda: TbSsad(
        inputs=3,
        classes=1,
        width=64,
        windows=[64, 96, 256, 1024],
        hops=3,
        step_scoring=True,
        nms_iou=0.5,
        boundary_weight=50,
        **DEPARTURES,
    ),
}
COMMON = {
    "epochs": 4,
    "weight_decay": 0.05,
    "decay": "cosine",
    "max_gradient": 1,
    "average_weights": True,
}
SCHEDULES = {
    "pdan": Schedule(learning_rate=3e-3, batch_size=32, crop=64, stretch=1.4, **COMMON),
    "tb-ssad": Schedule(learning_rate=2e-3, batch_size=48, stretch=1.8, **COMMON),
}
# Set on real video, so that both report about as many segments. The simulation is no guide here.
THRESHOLDS = {"pdan": 0.28, "tb-ssad": 0.22}


def write_bank():
    backbone, texts = SigLip2(), bank_texts()
    vectors = backbone.embed(texts).astype(np.float16)
    np.savez_compressed(FOLDER / BANK_FILE, weights=backbone.checksum, texts=texts, vectors=vectors)


def write_detector(name):
    torch.set_num_threads(1)  # the networks are too small to gain from more
    torch.manual_seed(0)
    detector = train_ready(NETWORKS[name](), VIDEOS, SCHEDULES[name], THRESHOLDS[name])
    file.save(FOLDER / f"{name}.safetensors", detector)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for name in sys.argv[1:] or ["bank", *NETWORKS]:
        write_bank() if name == "bank" else write_detector(name)
