"""The I3D backbone. It has its own translation to OpenVINO, which runs convolutions in int8."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from actdet import weights
from actdet.backbones import Backbone, MapShape
from actdet.runtimes import Runtime
from actdet.support import cache
from actdet.support.arrays import Floats, Pixels

if TYPE_CHECKING:
    from torch import nn

KERNEL, STRIDE = 7, 2  # of the stem, which is the first convolution
BEFORE, AFTER = 2, 3  # TensorFlow's SAME padding, for an even size
MID_GREY = 127.5  # the pixel value that is normalised to zero


class I3D(Backbone):
    weights_name = "rgb_imagenet.pt"
    width = 1024
    # Within a shot the map changes by under 0.11, and at a cut or a camera move by 0.2 to 0.4.
    feature_map: ClassVar[MapShape] = MapShape(
        832, rows_per_step=4, stride=16, new_shot_distance=0.15
    )
    mean = deviation = (MID_GREY / 255,)

    def load(self) -> "nn.Module":
        from actdet.backbones.i3d.network import from_state

        with weights.state_of(self.source, f"I3D with {self.channels} input channels") as state:
            return from_state(state, self.channels)

    def for_flow(self) -> Backbone:
        return FlowI3D()

    def in_openvino(self, precision: str) -> Runtime:
        from actdet.runtimes.openvino import OpenVinoRuntime

        return OpenVinoRuntime(self.graph, self.cache_key(), precision, StemInput)

    def in_pytorch(self, device: str, precision: str = "auto") -> Runtime:
        from actdet.backbones.i3d.fusion import fuse_layers
        from actdet.runtimes.pytorch import TorchRuntime

        network = fuse_layers(self.network(), for_cuda=device.startswith("cuda"))
        return TorchRuntime(network, device, precision, cuda_graphs=True)

    def graph(self, precision: str) -> tuple[Any, str]:
        from actdet.backbones.i3d.translation import translate
        from actdet.runtimes.openvino import int8_is_faster

        int8 = precision == "int8" or (precision == "auto" and int8_is_faster())
        graph = translate(self.load(), int8, _pixels_per_column(int8), MID_GREY)
        return graph, "int8" if int8 else "fp32"

    def classifier(self) -> tuple[Floats, Floats]:
        """The last layer, as a (classes, 1024) matrix and a bias that apply to stored features."""

        def read() -> Floats:
            with weights.state_of(self.source, "I3D") as state:
                matrix, bias = (state[f"logits.conv3d.{x}"].detach() for x in ("weight", "bias"))
            return np.column_stack([matrix.flatten(1).numpy(), bias.numpy()])

        both = cache.stored(cache.entry("classifiers", self.checksum), read)
        return np.ascontiguousarray(both[:, :-1]), both[:, -1]


class FlowI3D(I3D):
    weights_name = "flow_imagenet.pt"
    channels = 2


class SmallI3D(I3D):
    """A seventh of I3D's work, for trained detectors. It cannot name the actions of Kinetics."""

    rate, side, centre_short_side = 10, 144, 164
    width = 832

    def load(self) -> "nn.Module":
        network = super().load()
        del network.MaxPool3d_5a_2x2, network.Mixed_5b, network.Mixed_5c
        return network

    def for_flow(self) -> Backbone:
        return SmallFlowI3D()


class SmallFlowI3D(SmallI3D, FlowI3D):
    pass


def _pixels_per_column(int8: bool) -> int:
    """int8 kernels read channels in fours, so they get one more pixel, of zero weight."""
    return KERNEL + int8


class StemInput:
    """Rearranges clips (T, H, W, channels) of one shape for the stem. It is not thread-safe.

    Three input channels would leave most of a SIMD register unused. So this is im2col along the
    width: the pixels that an output column reads in a row become its channels, and the 7×7×7
    convolution becomes a 7×7×1 one. Those pixels are adjacent, so one strided copy does it.
    """

    def __init__(self, shape: tuple[int, ...], int8: bool) -> None:
        frames, height, width, channels = shape
        pixels = _pixels_per_column(int8)
        self.dtype = np.uint8 if int8 else np.float32
        padded_shape = frames + BEFORE + AFTER, height + BEFORE + AFTER, width + KERNEL, channels
        padded = np.full(padded_shape, round(MID_GREY) if int8 else MID_GREY, self.dtype)
        self._inside = padded[BEFORE:-AFTER, BEFORE:-AFTER, BEFORE : BEFORE + width]
        self.shape = 1, *padded_shape[:2], width // STRIDE, pixels * channels
        strides = 0, *padded.strides[:2], STRIDE * padded.strides[2], padded.itemsize
        self._columns = as_strided(padded, self.shape, strides)

    def write(self, clip: Pixels, target: np.ndarray) -> None:
        self._inside[...] = clip
        # Viewed as a single item, a column is copied at once instead of value by value.
        column = f"V{self.shape[-1] * target.itemsize}"
        target.view(column)[...] = self._columns.view(column)
