"""Evidence for phrases from SigLIP 2, which sees states and objects, and I3D, which sees movement.

SigLIP 2 scores a step's picture against the phrase and the bank. I3D raises the Kinetics names in
the bank that it recognises. An entry that means much the same as the phrase counts for it.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from actdet.backbones.i3d import I3D
from actdet.backbones.siglip2 import SigLip2
from actdet.features.recipe import recipe_for
from actdet.search.episodes import Episodes, pool_within_episodes
from actdet.search.evidence import kinetics_labels
from actdet.search.names import kinetics_classifier
from actdet.search.phrases import PhraseEvidence, bank_texts
from actdet.support.arrays import Floats
from actdet.support.files import shipped
from actdet.support.text import tidy

BANK_FILE = "siglip2-bank.npz"
# An entry of the bank counts wholly for a phrase from this similarity of their topics. Below that,
# its share falls by a factor of e for each SYNONYM_FALL. A Kinetics name must also reach this part
# of the nearest name's similarity, or "playing trombone" would count for a violin.
SYNONYM, SYNONYM_FALL, NEAR_THE_NEAREST = 0.45, 0.04, 0.85
# A name's logit rises by I3D_WEIGHT × ln(1 + p / I3D_DOUBT), where p is I3D's probability for it.
I3D_WEIGHT, I3D_DOUBT = 2.5, 0.05
SLOPE, EVEN_ODDS = 2.0, -3.5  # a phrase that fits seldom outweighs all of the bank together
# A step loses the log-odds by which it falls short of this rise over the video's lower quartile.
RISE = 2.0


class SigLip2Evidence(PhraseEvidence):
    threshold_share, contrast_gain = 0.7, 0.5

    def __init__(self, phrases: Sequence[str], backbone: str) -> None:
        """`backbone` is `i3d+siglip2`, or `siglip2` alone."""
        super().__init__(phrases, SigLip2(), recipe_for(backbone))
        self._has_i3d = backbone != "siglip2"
        self.name = "phrases in SigLIP 2" + " and I3D" * self._has_i3d
        self.width = SigLip2.width + I3D.width * self._has_i3d

    @cached_property
    def _bank(self) -> Floats:
        """The bank's vectors take most of a minute, so they are shipped for the usual weights."""
        with np.load(shipped(BANK_FILE)) as stored:
            if stored["weights"] == self._backbone.checksum:
                return stored["vectors"].astype(np.float32)
        return self._embedded(bank_texts())

    @cached_property
    def _shares(self) -> Floats:
        """How far each entry of the bank counts for each wording."""
        # Without the two styles, "eating cake" and "a person eats", a text's topic remains.
        names = len(kinetics_labels())
        styles = [part.mean(axis=0) for part in np.split(self._bank, [names])]
        basis, _ = np.linalg.qr(np.column_stack(styles))
        topics = (x - x @ basis @ basis.T for x in (self._bank, self._wordings))
        bank, wordings = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in topics)
        similarity = bank @ wordings.T
        needed = np.full_like(similarity, SYNONYM)
        needed[:names] = np.maximum(SYNONYM, NEAR_THE_NEAREST * similarity[:names].max(axis=0))
        return np.exp((similarity - needed).clip(max=0) / SYNONYM_FALL)

    @cached_property
    def _classifier(self) -> tuple[Floats, Floats]:
        return kinetics_classifier()

    def _spelled(self, wording: str) -> str:
        """Punctuation misleads the model: it knows "push ups" far better than "push-ups"."""
        return tidy(re.sub(r'[-.,;:!?"()/_]', " ", wording))

    def _pooled(self, features: Floats, pace: int) -> tuple[Floats, Episodes]:
        movement = features[:, : I3D.width] if self._has_i3d else features
        return pool_within_episodes(movement, features, pace)

    def _log_odds(self, rows: Floats) -> Floats:
        pictures = rows[:, -SigLip2.width :]
        bank, phrase = (np.exp(pictures @ x.T) for x in (self._bank, self._wordings))
        raised = bank.copy()
        if self._has_i3d:
            matrix, bias = self._classifier
            logits = rows[:, : I3D.width] @ matrix.T + bias
            chances = np.exp((logits - logits.max(axis=1, keepdims=True)).clip(-30))
            chances /= chances.sum(axis=1, keepdims=True)
            raised[:, : len(bias)] *= (1 + chances / I3D_DOUBT) ** I3D_WEIGHT
        # A synonym's score is averaged with the phrase's own, so the picture must fit that too.
        synonyms = np.sqrt(phrase) * ((raised / np.sqrt(bank)) @ self._shares)
        odds = np.log((phrase + synonyms) / (raised @ (1 - self._shares)))
        return SLOPE * (odds - EVEN_ODDS)

    def _against_scene(self, odds: Floats, pace: int) -> Floats:
        return odds - (RISE - (odds - np.quantile(odds, 0.25, axis=0))).clip(0, RISE)
