"""Evidence for phrases from X-CLIP, which was trained on Kinetics and knows little else."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from actdet.backbones.xclip import XClip
from actdet.features.recipe import recipe_for
from actdet.search.episodes import Episodes, pool_within_episodes
from actdet.search.phrases import BACKGROUND_PHRASES, PhraseEvidence
from actdet.support.arrays import Floats

SYNONYMS = 3  # this many bank entries nearest to a phrase are not counted as its negatives
# Added to the log-odds, because the model scores Kinetics' exact class names above any paraphrase.
PHRASE_BIAS = 2.5
# For the same reason, a phrase's embedding is blended with those of the nearest class names. The
# blend's weight rises from 0 to 1.2 as their cosine similarity rises from 0.25 to 0.6.
BLEND_WEIGHT, BLEND_TEMPERATURE = ((0.25, 0.6), (0.0, 1.2)), 0.05
EPISODE_PENALTY = 20.0  # high, because these features change with every change of view
# If a phrase scores above BASELINE for three quarters of a video, its scores are lowered to that
# level. The correction fades in over SCENE_STEPS as videos get longer, and fades out over
# MATCH_ODDS as the phrase beats the bank.
BASELINE, SCENE_STEPS, MATCH_ODDS = -10.0, (30, 90), (-3.0, 0.0)


class XClipEvidence(PhraseEvidence):
    name = "X-CLIP phrases"
    width = XClip.width
    threshold_share, contrast_gain = 1.0, 0.7

    def __init__(self, phrases: Sequence[str], backbone: str) -> None:
        super().__init__(phrases, XClip(), recipe_for(backbone))

    @cached_property
    def _similarity(self) -> Floats:
        """Cosine similarity after subtracting the bank's mean: entries × phrases."""
        bank, phrases = (x - self._bank.mean(axis=0) for x in (self._bank, self._wordings))
        lengths = np.linalg.norm(bank, axis=1, keepdims=True) * np.linalg.norm(phrases, axis=1)
        return bank @ phrases.T / lengths

    @cached_property
    def _phrases(self) -> Floats:
        names = len(self._bank) - len(BACKGROUND_PHRASES)
        similarity = self._similarity[:names]
        weights = np.exp(similarity / BLEND_TEMPERATURE)
        nearest = (weights / weights.sum(axis=0)).T @ self._bank[:names]
        blend = np.interp(similarity.max(axis=0), *BLEND_WEIGHT).astype(np.float32)[:, None]
        return (self._wordings + blend * nearest) / (1 + blend)

    @cached_property
    def _negatives(self) -> Floats:
        """1 where a bank entry is a negative for a phrase: entries × phrases."""
        return (self._similarity < np.sort(self._similarity, axis=0)[-SYNONYMS]).astype(float)

    def _pooled(self, features: Floats, pace: int) -> tuple[Floats, Episodes]:
        return pool_within_episodes(features, features, pace, EPISODE_PENALTY)

    def _log_odds(self, rows: Floats) -> Floats:
        negatives = np.exp(rows @ self._bank.T, dtype=np.float64) @ self._negatives
        return rows @ self._phrases.T - np.log(negatives)

    def _against_scene(self, odds: Floats, pace: int) -> Floats:
        lower_quartile = np.quantile(odds, 0.25, axis=0)
        is_scene = np.interp(pace * len(odds), SCENE_STEPS, [0, 1]) * np.interp(
            lower_quartile, MATCH_ODDS, [1, 0]
        )
        return odds - is_scene * (lower_quartile - BASELINE).clip(0) + PHRASE_BIAS
