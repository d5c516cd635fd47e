"""Backbones turn a clip into a feature vector. A new one is a file and a line in `BACKBONES`.

A backbone's file imports torch only inside its methods, so that a run with a cached graph skips it.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from actdet import weights
from actdet.errors import ActdetError, UsageError
from actdet.runtimes import Runtime, fastest_form
from actdet.runtimes.devices import limit_torch_threads
from actdet.runtimes.torchvision import check_torchvision
from actdet.support import cache
from actdet.support.arrays import Floats
from actdet.support.cache import LOADING

if TYPE_CHECKING:
    from torch import Tensor, nn

BACKBONES = {
    "i3d": "actdet.backbones.i3d:I3D",
    "i3d-small": "actdet.backbones.i3d:SmallI3D",
    "siglip2": "actdet.backbones.siglip2:SigLip2",
    "xclip": "actdet.backbones.xclip:XClip",
    "vjepa2": "actdet.backbones.vjepa2:VJepa2",
    "i3d-r50": "actdet.backbones.pytorchvideo:I3DResNet",
    "x3d-s": "actdet.backbones.pytorchvideo:X3DSmall",
    "slowfast-r50": "actdet.backbones.pytorchvideo:SlowFast",
}
TEXTS_PER_BATCH = 64


class MapShape(NamedTuple):
    """A map of feature vectors over time and the picture, such as a hidden layer's output."""

    width: int
    rows_per_step: int
    stride: int  # pixels from one place of the picture to the next
    # The change, as a share of the vectors' energy, that most of the picture shows only at a cut.
    new_shot_distance: float


class Backbone(ABC):
    """Describes a network: its weights, its input and its output. docs/development.md adds one."""

    weights_name: ClassVar[str]  # its entry in weights/sources.toml, unless it sets `source`
    library: ClassVar[str] = "torch"  # the package that defines the model

    width: ClassVar[int]  # of its main stream
    # If there is a map, it follows the main vector, flattened from (rows, height, width, channels).
    feature_map: ClassVar[MapShape | None] = None

    rate: ClassVar[int] = 25  # frames a second
    window: ClassVar[int] = 16  # frames in a clip
    frame_step: ClassVar[int] = 1  # the network sees every n-th frame of a clip
    per_frame: ClassVar[bool] = False  # an image model, whose output is averaged over the frames

    channels: ClassVar[int] = 3
    side: ClassVar[int] = 224  # of the square that the network was trained on
    centre_short_side: ClassVar[int] = 256  # the picture's short side before a centre crop
    patch_size: ClassVar[int] = 1  # pictures are resized to the nearest multiple of it
    fixed_size: ClassVar[bool] = False  # pictures are resized to `side` × `side`
    # The normalisation of pixels from 0 to 1. The default is ImageNet's.
    mean: ClassVar[tuple[float, ...]] = (0.485, 0.456, 0.406)
    deviation: ClassVar[tuple[float, ...]] = (0.229, 0.224, 0.225)

    def __init__(self) -> None:
        if not find_spec(self.library):
            raise ActdetError(
                f"This backbone needs {self.library}. Run `pip install {self.library}`."
            )

    @abstractmethod
    def load(self) -> "nn.Module":
        """Returns a new copy of the model, with its weights."""

    def features(self, model: Any, pixels: "Tensor") -> "Tensor":
        """Maps normalised clips (N, channels, T, H, W) to vectors (N, width).

        With `per_frame`, `pixels` is a batch of frames (N, channels, H, W).
        """
        return model(pixels)

    def for_flow(self) -> "Backbone":
        """The backbone for optical flow that goes with this one."""
        raise UsageError("Of the backbones, only i3d has a flow stream. Use --streams rgb.")

    def split(self, output: Floats, clip_shape: Sequence[int]) -> tuple[Floats, Floats | None]:
        """Splits a clip's output into its main vector and its map."""
        row, rest = output[: self.width], output[self.width :]
        if not self.feature_map:
            if len(rest):
                raise ValueError(f"the backbone gives {len(rest)} more values than it declares")
            return row, None
        width, map_rows, stride, _ = self.feature_map
        picture = [self.side] * 2 if self.fixed_size else clip_shape[1:3]
        return row, rest.reshape(map_rows, *((n + stride // 2) // stride for n in picture), width)

    @cached_property
    def source(self) -> weights.Source:
        return weights.sources()[self.weights_name]

    @cached_property
    def checksum(self) -> str:
        return weights.identity(self.source)

    @property
    def seen_frames(self) -> slice:
        """Those of a clip that the network sees. An image model's lie around the middle."""
        return slice(self.frame_step // 2 if self.per_frame else 0, None, self.frame_step)

    @property
    def frames(self) -> int:
        return len(range(self.window)[self.seen_frames])

    def cache_key(self) -> list[str]:
        """Identifies the network by its weights, and by the code that defines and converts it."""
        package = Path(__file__).parents[1]
        own = {Path(inspect.getfile(x)) for x in type(self).__mro__ if issubclass(x, Backbone)}
        if self.source.revision and (folder := weights.own_copy(self.source)):
            own |= set(folder.glob("config.json"))
        code = cache.code_in(package / "backbones", package / "runtimes", *own)
        libraries = sorted({"torch", "openvino", self.library})
        versions = [x.version for name in libraries for x in metadata.distributions(name=name)]
        return [type(self).__qualname__, self.checksum, code, *versions]

    def runtime(self, device: str, precision: str = "auto") -> Runtime:
        return fastest_form(
            self.source.name,
            device,
            lambda: self.in_openvino(precision),
            lambda: self.in_pytorch(device, precision),
        )

    def in_openvino(self, precision: str) -> Runtime:
        from actdet.runtimes.openvino import OpenVinoRuntime

        return OpenVinoRuntime(self.graph, self.cache_key(), precision)

    def in_pytorch(self, device: str, precision: str = "auto") -> Runtime:
        """Loads a new copy of the network. GPUs are checked against such a copy on the CPU."""
        from actdet.runtimes.pytorch import TorchRuntime

        return TorchRuntime(self.network(), device, precision)

    def graph(self, precision: str) -> tuple[Any, str]:
        """Builds the OpenVINO model. Also returns its precision, which `auto` leaves open."""
        from actdet.runtimes.conversion import convert

        return convert(self.network(), self.frames, self.side, self.channels, precision)

    def network(self) -> "nn.Module":
        """The model with its preprocessing: uint8 clips (N, T, H, W, channels) to vectors."""
        from actdet.runtimes.pytorch import ClipEncoder

        with LOADING:
            limit_torch_threads()
            return ClipEncoder(self.load(), self).eval().requires_grad_(False)


class TransformersBackbone(Backbone):
    """A model that the `auto_class` of transformers loads from `source`."""

    library, auto_class = "transformers", "AutoModel"

    def load(self) -> Any:
        with LOADING:
            check_torchvision()
            import transformers
            from transformers.utils import logging as messages

            folder = weights.fetch(self.source)
            limit_torch_threads()
            messages.disable_progress_bar()
            # The library warns about its own defaults, which a user can do nothing about.
            verbosity = messages.get_verbosity()
            messages.set_verbosity_error()
            try:
                model = getattr(transformers, self.auto_class).from_pretrained(
                    folder, use_safetensors=True, local_files_only=True
                )
            finally:
                messages.set_verbosity(verbosity)
        return model.float().eval().requires_grad_(False)


class TextBackbone(TransformersBackbone):
    """A model that also embeds phrases. Its `load` may keep only the part that sees pictures."""

    padding: ClassVar[str] = "longest"  # the tokeniser's

    @cached_property
    def model(self) -> Any:
        """The whole model, which embeds phrases on the CPU."""
        return TransformersBackbone.load(self)

    def text_features(self, tokens: dict[str, Any]) -> "Tensor":
        return self.model.text_model(**tokens).pooler_output

    def embed(self, texts: Sequence[str]) -> Floats:
        """A vector per text, scaled so that its product with a feature is the model's logit."""
        vectors = np.concatenate([self.text_features(x).numpy() for x in self.tokenise(texts)])
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / lengths * self.model.logit_scale.exp().item()

    def tokenise(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """The texts as batches of tokens, in the lower case that the models were trained on."""
        lower = [text.lower() for text in texts]
        longest = self.model.config.text_config.max_position_embeddings
        options = {"padding": self.padding, "truncation": True, "max_length": longest}
        return [
            dict(self._tokenizer(lower[i : i + TEXTS_PER_BATCH], return_tensors="pt", **options))
            for i in range(0, len(texts), TEXTS_PER_BATCH)
        ]

    @cached_property
    def _tokenizer(self) -> Any:
        with LOADING:
            from transformers import AutoTokenizer

            folder, config = weights.fetch(self.source), self.model.config
            return AutoTokenizer.from_pretrained(folder, config=config, local_files_only=True)


def load_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UsageError(f"--backbone {name}: use {', '.join(BACKBONES)}.")
    return resolve_name(BACKBONES[name])()
