"""The main process's CPU time for a step, with a network that does nothing.

It stands in for a GPU: child processes read the videos, batches have 16 clips, and the feature maps
are tensors. They have one channel, so that pooling makes all its calls and next to no arithmetic.
"""

import tempfile
import time
from functools import cache

import torch
from common import DATA, print_header, print_row, processor

# isort: split
import footage

import actdet
from actdet.backbones.i3d import I3D
from actdet.features import extraction, file
from actdet.runtimes import pytorch


@cache
def outputs(clips, frames, height, width, channels):
    return torch.ones(clips, I3D.width + 4 * (height // 16) * (width // 16))


class Nothing(torch.nn.Module):
    def forward(self, pixels):
        return outputs(*pixels.shape)


class Runtime(pytorch.TorchRuntime):
    def _stack(self, batch):
        """PyTorch reuses pinned memory, where fresh pages would cost a CPU extra."""
        torch.stack(
            list(map(torch.from_numpy, batch)), out=(pixels := buffer(len(batch), batch[0].shape))
        )
        return pixels


@cache
def buffer(clips, shape):
    return torch.zeros(clips, *shape, dtype=torch.uint8)


def cost(video):
    """Seconds of CPU time, and computed steps."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        [path] = actdet.extract(video, folder, device="cpu").values()
        return time.process_time() - started, (~file.load(path).skipped).sum()


def main():
    torch.set_num_threads(1)
    pytorch.BATCH_SIZES["cpu"] = 16
    I3D.feature_map = I3D.feature_map._replace(width=1)
    I3D.runtime = lambda *_: Runtime(Nothing(), "cpu")
    extraction._needs_a_child = lambda *_: True
    minute = DATA / "reels/reel1.mp4"
    cost(minute)
    seconds, steps = cost(footage.repeated(minute, 20))
    print(processor())
    print_header("Steps", "The main process's CPU time for each", "Target")
    print_row(steps, f"{1000 * seconds / steps:.2f} ms", "0.4 ms")


if __name__ == "__main__":
    main()
