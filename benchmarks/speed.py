"""From files to RGB features: the whole `actdet extract` process against I3D in eager fp32.

The baseline decodes, scales and centre-crops, and runs one segment at a time. It is timed on a
sample of segments before and after each run of actdet, without its start-up, so that both meet
the same load on the machine.

    python benchmarks/speed.py [FOLDER]
"""

import itertools
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import DATA, print_header, print_row, processor

from actdet import picture
from actdet.features import file
from actdet.features.backbones.i3d import I3D
from actdet.features.extraction import windows
from actdet.inputs import VIDEO_SUFFIXES, expand
from actdet.video import Video

SAMPLE = 24  # segments


def baseline_seconds_per_segment(network, path):
    started, count = time.perf_counter(), 0
    with Video(path) as video, torch.inference_mode():
        frames = video.frames(25, partial(picture.centre, short_side=256))
        for window in itertools.islice(windows(frames, 16, 16), SAMPLE):
            clip = torch.from_numpy(np.stack(window)).permute(3, 0, 1, 2)[None]
            network((clip / 127.5 - 1).contiguous())
            count += 1
    return (time.perf_counter() - started) / count


def actdet_seconds_per_segment(videos, *options):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "actdet", "extract", videos, "-o", folder, *options]
        started = time.perf_counter()
        subprocess.run([*command, "--device", "cpu"], check=True, capture_output=True)
        elapsed = time.perf_counter() - started
        return elapsed / sum(len(file.load(path).rgb) for path in Path(folder).rglob("*.npz"))


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else DATA / "reels"
    first = expand(folder, VIDEO_SUFFIXES)[0][0].path
    network = I3D().network()
    network(torch.zeros(1, 3, 16, 224, 224))
    print(processor())
    print_header("Run", "Baseline, ms a segment", "actdet, ms a segment", "Ratio", "× real time")
    for name, videos, options in (("default", folder, []), ("fp32", first, ["--precision=fp32"])):
        actdet_seconds_per_segment(first, "--stride=4096", *options)  # prepares the network
        before = baseline_seconds_per_segment(network, first)
        ours = actdet_seconds_per_segment(videos, *options)
        baseline = (before + baseline_seconds_per_segment(network, first)) / 2
        times = (f"{1000 * seconds:.0f}" for seconds in (baseline, ours))
        print_row(name, *times, f"{baseline / ours:.1f}", f"{0.64 / ours:.1f}")


if __name__ == "__main__":
    main()
