"""Ranks a video's steps for each phrase, cheaply, from its stored features.

SigLIP 2 or X-CLIP scores a step against the phrase, and against a fixed bank of other things that
a video may show. I3D raises the Kinetics names in the bank that it recognises. An entry that means
much the same as the phrase counts for it. No phrase is scored against another.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from actdet.backbones import TextBackbone
from actdet.backbones.i3d import I3D
from actdet.features.recipe import Recipe
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks, in_parts, kinetics_classifier, kinetics_labels
from actdet.support import cache
from actdet.support.arrays import Floats, Rows
from actdet.support.concurrency import on_all_cores
from actdet.support.files import shipped

BACKBONES = "i3d+siglip2", "siglip2", "xclip"  # the best comes first
BANK_FILE = "siglip2-bank.npz"
# An entry of the bank counts wholly for a phrase from this similarity of their topics. Below that,
# its share falls by a factor of e for each SYNONYM_FALL. A Kinetics name must also reach this part
# of the nearest name's similarity, or "playing trombone" would count for a violin.
SYNONYM, SYNONYM_FALL, NEAR_THE_NEAREST = 0.45, 0.04, 0.85
# A name's logit rises by I3D_WEIGHT × ln(1 + p / I3D_DOUBT), where p is I3D's probability for it.
I3D_WEIGHT, I3D_DOUBT = 2.5, 0.05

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


def bank_texts() -> list[str]:
    return [*kinetics_labels(), *BACKGROUND_PHRASES]


class PhraseRanking:
    """The evidence for each phrase against the bank. It has no level that means yes."""

    indifferent_to = frozenset({"view", "stride", "rate"})

    def __init__(self, phrases: Sequence[str], recipe: Recipe) -> None:
        self.labels, self.recipe, self.reads = list(phrases), recipe, list(recipe.by_stream)
        self.name = f"phrases in {recipe} features" + " with flow" * ("flow" in self.reads)
        *of_i3d, last = recipe.passes
        self._backbone, self._i3d_width = cast(TextBackbone, last.load()), I3D.width * len(of_i3d)
        self.width = self._backbone.width + self._i3d_width

    @cached_property
    def in_kinetics(self) -> Floats:
        """For each phrase, how far a name of Kinetics means the same, from 0 to 1."""
        return self._shares[: len(kinetics_labels())].max(axis=0)

    def tracks(self, rows: Rows, pace: int) -> Tracks:
        movement = (features := rows[:])[:, : self._i3d_width or None]
        rows, episodes = pool_within_episodes(movement, features, pace)
        self._log_odds(rows[:0])  # embeds the texts, before several threads would each do so
        return Tracks(np.concatenate(on_all_cores(self._log_odds, in_parts(rows))), episodes)

    def _log_odds(self, rows: Floats) -> Floats:
        pictures = rows[:, -self._backbone.width :]
        bank, phrase = (np.exp(pictures @ x.T, dtype=float) for x in (self._bank, self._phrases))
        raised = bank.copy()
        if self._i3d_width:
            matrix, bias = self._classifier
            logits = rows[:, : self._i3d_width] @ matrix.T + bias
            chances = np.exp((logits - logits.max(axis=1, keepdims=True)).clip(-30))
            chances /= chances.sum(axis=1, keepdims=True)
            raised[:, : len(bias)] *= (1 + chances / I3D_DOUBT) ** I3D_WEIGHT
        # A synonym's score is averaged with the phrase's own, so the picture must fit that too.
        synonyms = np.sqrt(phrase) * ((raised / np.sqrt(bank)) @ self._shares)
        return np.log((phrase + synonyms) / (raised @ (1 - self._shares)), dtype=np.float32)

    @cached_property
    def _classifier(self) -> tuple[Floats, Floats]:
        return kinetics_classifier(self.recipe)

    @cached_property
    def _shares(self) -> Floats:
        """How far each entry of the bank counts for each phrase."""
        # Without the two styles, "eating cake" and "a person eats", a text's topic remains.
        names = len(kinetics_labels())
        styles = [part.mean(axis=0) for part in np.split(self._bank, [names])]
        basis, _ = np.linalg.qr(np.column_stack(styles))
        topics = (x - x @ basis @ basis.T for x in (self._bank, self._phrases))
        bank, phrases = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in topics)
        similarity = bank @ phrases.T
        needed = np.full_like(similarity, SYNONYM)
        needed[:names] = np.maximum(SYNONYM, NEAR_THE_NEAREST * similarity[:names].max(axis=0))
        return np.exp((similarity - needed).clip(max=0) / SYNONYM_FALL)

    @cached_property
    def _phrases(self) -> Floats:
        # One at a time, so that no rounding depends on the others.
        return np.concatenate([self._embedded([phrase]) for phrase in self.labels])

    @cached_property
    def _bank(self) -> Floats:
        """The bank's vectors take most of a minute, so they are shipped for the usual weights."""
        with np.load(shipped(BANK_FILE)) as stored:
            if stored["weights"] == self._backbone.checksum:
                return stored["vectors"].astype(np.float32)
        return self._embedded(bank_texts())

    def _embedded(self, texts: list[str]) -> Floats:
        """The texts' vectors. They are cached, so a repeated search need not load the model."""
        path = cache.entry("phrases", self._backbone.checksum, texts)
        return cache.stored(path, lambda: self._backbone.embed(texts))
