"""Evidence from X-CLIP, for actions that the user describes in words.

Each phrase is scored against a fixed bank of other things that a video may show, and never against
the other phrases. So its scores do not depend on what else was searched for, and they are low
wherever an entry of the bank fits the video better.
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

SYNONYMS = 3  # this many bank entries nearest to a phrase are not counted as its negatives
# Added to the log-odds, because the model scores Kinetics' exact class names above any paraphrase.
PHRASE_BIAS = 2.5
# For the same reason, a phrase's embedding is blended with those of the nearest class names. The
# blend's weight rises from 0 to 1.2 as their cosine similarity rises from 0.25 to 0.6.
BLEND_WEIGHT, BLEND_TEMPERATURE = ((0.25, 0.6), (0.0, 1.2)), 0.05
# These log-odds vary less than those that the detectors were trained on. So each step's distance
# below the highest score within PEAK_RADIUS steps is increased by this share.
CONTRAST_GAIN, PEAK_RADIUS = 0.7, 16
EPISODE_PENALTY = 20.0  # high, because these features change with every change of view
# The background of a fixed camera can match a phrase all day. So if a phrase scores above BASELINE
# for three quarters of a video, its scores are lowered to that level. The correction fades in over
# SCENE_STEPS as videos get longer, and fades out over MATCH_ODDS as the phrase beats the bank.
BASELINE, SCENE_STEPS, MATCH_ODDS = -10.0, (30, 90), (-3.0, 0.0)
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
    def _raw_phrases(self) -> Floats:
        # One at a time, so that no rounding depends on the others.
        return np.concatenate([self._embedded([label]) for label in self.labels])

    @cached_property
    def _bank(self) -> Floats:
        return self._embedded([*kinetics_labels(), *BACKGROUND_PHRASES])

    @cached_property
    def _similarity(self) -> Floats:
        """Cosine similarity after subtracting the bank's mean: entries × phrases."""
        bank, phrases = (x - self._bank.mean(axis=0) for x in (self._bank, self._raw_phrases))
        lengths = np.linalg.norm(bank, axis=1, keepdims=True) * np.linalg.norm(phrases, axis=1)
        return bank @ phrases.T / lengths

    @cached_property
    def _phrases(self) -> Floats:
        names = len(self._bank) - len(BACKGROUND_PHRASES)
        similarity = self._similarity[:names]
        weights = np.exp(similarity / BLEND_TEMPERATURE)
        nearest = (weights / weights.sum(axis=0)).T @ self._bank[:names]
        blend = np.interp(similarity.max(axis=0), *BLEND_WEIGHT).astype(np.float32)[:, None]
        return (self._raw_phrases + blend * nearest) / (1 + blend)

    @cached_property
    def _negatives(self) -> Floats:
        """1 where a bank entry is a negative for a phrase: entries × phrases."""
        return (self._similarity < np.sort(self._similarity, axis=0)[-SYNONYMS]).astype(float)

    def tracks(self, features: Floats, pace: int) -> Tracks:
        pooled, episodes = pool_within_episodes(features, features, pace, EPISODE_PENALTY)
        odds = np.concatenate(
            [
                self._log_odds(part)
                for part in np.split(pooled, range(STEPS_AT_ONCE, len(pooled), STEPS_AT_ONCE))
            ]
        )
        lower_quartile = np.quantile(odds, 0.25, axis=0)
        is_scene = np.interp(pace * len(odds), SCENE_STEPS, [0, 1]) * np.interp(
            lower_quartile, MATCH_ODDS, [1, 0]
        )
        odds -= is_scene * (lower_quartile - BASELINE).clip(0)
        peaks = cv2.dilate(odds, np.ones((2 * PEAK_RADIUS + 1, 1), np.uint8)).reshape(odds.shape)
        return Tracks(odds - CONTRAST_GAIN * (peaks - odds).clip(max=4) + PHRASE_BIAS, episodes)

    def _log_odds(self, features: Floats) -> Floats:
        negatives = np.exp(features @ self._bank.T, dtype=np.float64) @ self._negatives
        return features @ self._phrases.T - np.log(negatives)

    def _embedded(self, texts: list[str]) -> Floats:
        """Kept in the cache, so that a search that is repeated need not load the model."""
        path = cache.entry("phrases", self.recipe.weights, texts)
        if stored := cache.load(path):
            return stored["vectors"]
        vectors = self._backbone.embed(texts)
        cache.save(path, vectors=vectors)
        return vectors
