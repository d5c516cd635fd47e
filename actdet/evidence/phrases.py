"""Evidence from X-CLIP, for actions that the user describes in words.

Each phrase competes with a fixed bank, the names of Kinetics, and never with the other phrases. So
its track does not depend on what else was asked for, and has the scale of a Kinetics track.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from actdet.arrays import Floats
from actdet.errors import UsageError
from actdet.evidence import kinetics_labels
from actdet.features.backbones.xclip import XClip
from actdet.features.recipe import Recipe
from actdet.files import cache_folder, replacing
from actdet.text import tidy

# The model was trained on the bank's exact words, and gives the same action in other words this
# much less (3 to 6 in log-odds, on clips of known actions).
HEAD_START = 3.5


class PhraseEvidence:
    name = "X-CLIP phrases"
    width = XClip.width

    def __init__(self, phrases: Sequence[str]) -> None:
        self.labels = list(dict.fromkeys(map(tidy, phrases)))
        if not all(self.labels):
            raise UsageError('--find: give a phrase, such as "a person falls".')
        self._backbone = XClip()
        self.recipe = Recipe(self._backbone.checksum, backbone="xclip")

    @cached_property
    def _phrases(self) -> Floats:
        return self._backbone.embed(self.labels)

    @cached_property
    def _bank(self) -> Floats:
        path = cache_folder() / "networks" / f"{self.recipe.weights}-kinetics400.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        bank = self._backbone.embed(kinetics_labels())
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.save(file, bank)
        return bank

    def tracks(self, features: Floats) -> Floats:
        rivals = np.logaddexp.reduce(features @ self._bank.T, axis=1, keepdims=True)
        return features @ self._phrases.T - rivals + HEAD_START
