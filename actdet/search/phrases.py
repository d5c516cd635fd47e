"""Search by phrase: what the evidence from SigLIP 2 and that from X-CLIP have in common.

Each phrase is scored against a fixed bank of other things that a video may show, and never against
the other phrases. So its scores do not depend on what else was searched for, and they are low
wherever an entry of the bank fits the video better.
"""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from actdet.backbones import TextBackbone
from actdet.errors import UsageError
from actdet.features.recipe import Recipe
from actdet.search.episodes import Episodes
from actdet.search.evidence import Tracks, in_parts, kinetics_labels
from actdet.support import cache
from actdet.support.arrays import Floats
from actdet.support.concurrency import on_all_cores
from actdet.support.text import tidy

_PLACES = (
    *("a room", "a living room", "a bedroom", "a kitchen", "an office", "a corridor"),
    *("a shop", "a workshop", "a gym", "a street", "a garden", "a field"),
)
_VERBS = ("stands", "sits", "walks")
_OTHERS = (
    *("a person", "people", "a crowd", "a person talks", "a person lies still"),
    *("a person looks at something", "a person holds something", "a person bends over"),
    *("a person moves their arms", "a person waits", "a person sits on a bed"),
    *("a person sits on a chair", "a person sits at a table", "a person sits on the floor"),
    *("a close-up of a face", "a close-up of hands", "an animal", "a vehicle", "a landscape"),
    *("a sports event", "a cartoon", "a home video", "a dark, blurry video", "nothing happens"),
    *("a black screen", "a blank screen", "a title card with text", "a logo", "static noise"),
    *("surveillance camera footage", "a room seen from above", "a person seen from above"),
    *("furniture", "a floor", "a wall", "a door", "a bed", "a table"),
)

BACKGROUND_PHRASES = (
    *(f"a person {verb} in {place}" for verb, place in itertools.product(_VERBS, _PLACES)),
    *(f"{place} with nobody in it" for place in _PLACES),
    *_OTHERS,
)

PEAK_RADIUS, MAX_BELOW_PEAK = 16, 4  # steps, and log-odds


def bank_texts() -> list[str]:
    return [*kinetics_labels(), *BACKGROUND_PHRASES]


def wordings_by_label(phrases: Sequence[str]) -> dict[str, list[str]]:
    """Each phrase is `[NAME=]TEXT`. Without a name, its text is its label."""
    wordings: dict[str, list[str]] = defaultdict(list)
    for phrase in phrases:
        name, text = map(tidy, phrase.split("=", 1) if "=" in phrase else ("", phrase))
        if not text:
            raise UsageError(f'--find {phrase}: give a phrase, such as "a person falls".')
        wordings[name or text].append(text)
    return {label: list(dict.fromkeys(texts)) for label, texts in wordings.items()}


class PhraseEvidence(ABC):
    """Scores each step by how much better a label's wordings fit it than the bank does."""

    name: str
    width: int
    indifferent_to = frozenset({"view", "stride", "rate"})
    threshold_share: float
    # These log-odds vary less than those that the detectors were trained on. So each step's
    # distance below the highest score within PEAK_RADIUS is increased by this share.
    contrast_gain: float

    def __init__(self, phrases: Sequence[str], backbone: TextBackbone, recipe: Recipe) -> None:
        self.wordings = wordings_by_label(phrases)
        self.labels, self._backbone, self.recipe = list(self.wordings), backbone, recipe
        self.reads = list(recipe.by_stream)

    @abstractmethod
    def _pooled(self, features: Floats, pace: int) -> tuple[Floats, Episodes]:
        """The rows that `_log_odds` reads, pooled within the video's episodes."""

    @abstractmethod
    def _log_odds(self, rows: Floats) -> Floats:
        """Of each wording against the bank."""

    @abstractmethod
    def _against_scene(self, odds: Floats, pace: int) -> Floats:
        """A fixed camera's background can match a phrase all day. This lowers such a match."""

    def tracks(self, features: Floats, pace: int) -> Tracks:
        rows, episodes = self._pooled(features, pace)
        self._log_odds(rows[:0])  # embeds the texts, before several threads would each do so
        each = np.concatenate(on_all_cores(self._log_odds, in_parts(rows)))
        counts = np.array([len(texts) for texts in self.wordings.values()])
        odds = self._against_scene(
            np.add.reduceat(each, counts.cumsum() - counts, 1) / counts, pace
        )
        peaks = cv2.dilate(odds, np.ones((2 * PEAK_RADIUS + 1, 1), np.uint8)).reshape(odds.shape)
        return Tracks(odds - self.contrast_gain * (peaks - odds).clip(max=MAX_BELOW_PEAK), episodes)

    @cached_property
    def _wordings(self) -> Floats:
        # One at a time, so that no rounding depends on the others.
        texts = itertools.chain.from_iterable(self.wordings.values())
        return np.concatenate([self._embedded([self._spelled(text)]) for text in texts])

    def _spelled(self, wording: str) -> str:
        return wording

    @cached_property
    def _bank(self) -> Floats:
        return self._embedded(bank_texts())

    def _embedded(self, texts: list[str]) -> Floats:
        """The texts' vectors. They are cached, so a repeated search need not load the model."""
        path = cache.entry("phrases", self._backbone.checksum, texts)
        if stored := cache.load(path):
            return stored["vectors"]
        vectors = self._backbone.embed(texts)
        cache.save(path, vectors=vectors)
        return vectors
