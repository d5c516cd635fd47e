"""Evidence from X-CLIP, for actions that the user describes in words.

Each phrase competes with a fixed bank of other things that a video may show, and never with the
other phrases. So its track does not depend on what else was asked for, and where it is absent,
something else wins.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from actdet.backbones.xclip import XClip
from actdet.errors import UsageError
from actdet.features.recipe import Recipe
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks, kinetics_labels
from actdet.support import cache
from actdet.support.arrays import Floats
from actdet.support.text import tidy

_PLACES = (
    *("a room", "a living room", "a bedroom", "a kitchen", "an office", "a corridor"),
    *("a shop", "a workshop", "a gym", "a street", "a garden", "a field"),
)
_DOINGS = ("stands", "sits", "walks")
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
    *(f"a person {doing} in {place}" for doing, place in itertools.product(_DOINGS, _PLACES)),
    *(f"{place} with nobody in it" for place in _PLACES),
    *_OTHERS,
)

SYNONYMS = 3  # the bank's nearest to a phrase, which do not compete with it
# The model was trained on Kinetics' exact words, and gives the same action in other words less.
HEAD_START = 2.5
# It also knows an action best by those words, so a phrase is drawn towards the nearest of them.
PULL, PULL_SOFTNESS = ((0.25, 0.6), (0.0, 1.2)), 0.05  # by nearness
# Its odds move less than those that the detectors were trained on, so their dips are deepened.
DEEPENING, PEAK_REACH = 0.7, 16
EPISODE_PENALTY = 20.0  # these features follow every change of view, and so split too readily
# A fixed camera's scene can look like a phrase all day. So a track that stays above USUAL for three
# quarters of a video is lowered to that, unless the video is short, or the phrase beats the bank.
USUAL, SCENE_FROM_STEPS, TRUE_FROM = -10.0, (30, 90), (-3.0, 0.0)
STEPS_AT_ONCE = 8192


class PhraseEvidence:
    name = "X-CLIP phrases"
    width = XClip.width
    indifferent_to = frozenset({"view", "stride", "rate"})
    is_exclusive = False
    threshold_share = 1.0

    def __init__(self, phrases: Sequence[str]) -> None:
        self.labels = list(dict.fromkeys(map(tidy, phrases)))
        if not all(self.labels):
            raise UsageError('--find: give a phrase, such as "a person falls".')
        self._backbone = XClip()
        self.recipe = Recipe(self._backbone.checksum, backbone="xclip")

    @cached_property
    def _as_written(self) -> Floats:
        # One at a time, so that no rounding depends on the others.
        return np.concatenate([self._embedded([label]) for label in self.labels])

    @cached_property
    def _bank(self) -> Floats:
        return self._embedded([*kinetics_labels(), *BACKGROUND_PHRASES])

    @cached_property
    def _nearness(self) -> Floats:
        """The cosine about the bank's centre: entries × phrases."""
        bank, phrases = (x - self._bank.mean(axis=0) for x in (self._bank, self._as_written))
        lengths = np.linalg.norm(bank, axis=1, keepdims=True) * np.linalg.norm(phrases, axis=1)
        return bank @ phrases.T / lengths

    @cached_property
    def _phrases(self) -> Floats:
        names = len(self._bank) - len(BACKGROUND_PHRASES)
        nearness = self._nearness[:names]
        weights = np.exp(nearness / PULL_SOFTNESS)
        nearest = (weights / weights.sum(axis=0)).T @ self._bank[:names]
        pull = np.interp(nearness.max(axis=0), *PULL).astype(np.float32)[:, None]
        return (self._as_written + pull * nearest) / (1 + pull)

    @cached_property
    def _competes(self) -> Floats:
        """1 where an entry of the bank competes with a phrase: entries × phrases."""
        return (self._nearness < np.sort(self._nearness, axis=0)[-SYNONYMS]).astype(float)

    def tracks(self, features: Floats, pace: int) -> Tracks:
        pooled, episodes = pool_within_episodes(features, features, pace, EPISODE_PENALTY)
        odds = np.concatenate(
            [
                self._log_odds(part)
                for part in np.split(pooled, range(STEPS_AT_ONCE, len(pooled), STEPS_AT_ONCE))
            ]
        )
        lasting = np.quantile(odds, 0.25, axis=0)
        is_scene = np.interp(pace * len(odds), SCENE_FROM_STEPS, [0, 1]) * np.interp(
            lasting, TRUE_FROM, [1, 0]
        )
        odds -= is_scene * (lasting - USUAL).clip(0)
        peaks = cv2.dilate(odds, np.ones((2 * PEAK_REACH + 1, 1), np.uint8)).reshape(odds.shape)
        return Tracks(odds - DEEPENING * (peaks - odds).clip(max=4) + HEAD_START, episodes)

    def _log_odds(self, features: Floats) -> Floats:
        rivals = np.exp(features @ self._bank.T, dtype=np.float64) @ self._competes
        return features @ self._phrases.T - np.log(rivals)

    def _embedded(self, texts: list[str]) -> Floats:
        """Kept in the cache, so that a search that is repeated need not load the model."""
        path = cache.entry("phrases", self.recipe.weights, texts)
        if stored := cache.load(path):
            return stored["vectors"]
        vectors = self._backbone.embed(texts)
        cache.save(path, vectors=vectors)
        return vectors
