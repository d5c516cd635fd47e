"""Search by phrase: the cheap networks rank the steps, and the judge says yes or no to a few."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from actdet.detectors.architecture import Member
from actdet.errors import UsageError
from actdet.features.file import Features
from actdet.features.recipe import Recipe
from actdet.search.detector import ReadyDetector
from actdet.search.episodes import POOLED_SHARE
from actdet.search.evidence import Tracks
from actdet.search.judge import Judge
from actdet.search.questions import Only, guessed_answers, inferred_answers
from actdet.search.ranking import PhraseRanking
from actdet.support.arrays import Floats, Rows
from actdet.support.text import tidy

log = logging.getLogger(__name__)

# The log-odds that a step shows a phrase: the weights of the judge's answer and of the ranking,
# and a constant. The ranking knows Kinetics' actions well, and hardly any others.
OUTSIDE_KINETICS, IN_KINETICS = (0.8, 0.0, 0.0), (0.5, 0.3, 0.3)
SHARPNESS = 1.5  # a whole segment is surer than any one of its steps
# The network places segments by the evidence's shape: each step against the best within this many.
PEAK_RADIUS = 16
PEAK, SLOPE = 2.0, 4.0  # on the scale that the network was trained on


def wordings_by_label(phrases: Sequence[str]) -> dict[str, list[str]]:
    """Each phrase is `[NAME=]TEXT`. Without a name, its text is its label."""
    wordings: dict[str, list[str]] = defaultdict(list)
    for phrase in phrases:
        name, text = map(tidy, phrase.split("=", 1) if "=" in phrase else ("", phrase))
        if not _spelled(text):
            raise UsageError(f'--find {phrase}: give a phrase, such as "a person falls".')
        wordings[name or text].append(text)
    return {label: list(dict.fromkeys(texts)) for label, texts in wordings.items()}


def _spelled(wording: str) -> str:
    """Punctuation misleads the models: they know "push ups" far better than "push-ups"."""
    return tidy(re.sub(r'[-.,;:!?"()/_]', " ", wording)).lower()


class PhraseDetector(ReadyDetector):
    """Scores a segment by the chance that it shows the phrase."""

    evidence: PhraseRanking

    def __init__(
        self, network: Member, phrases: Sequence[str], recipe: Recipe, judge: Judge
    ) -> None:
        self._wordings = wordings_by_label(phrases)
        texts = [_spelled(text) for texts in self._wordings.values() for text in texts]
        super().__init__(network, PhraseRanking(texts, recipe), 0.5, list(self._wordings))
        self.made_by = replace(self.made_by, phrases=self._wordings)
        self._judge = judge

    def _evidence_in(self, features: Features, rows: Rows, edges: Floats, pace: int) -> Tracks:
        rows = rows[:]
        ranked, known = self.evidence.tracks(rows, pace), self.evidence.in_kinetics
        weight, of_ranking, constant = np.outer(OUTSIDE_KINETICS, 1 - known) + np.outer(
            IN_KINETICS, known
        )
        others = of_ranking * ranked.log_odds + constant
        widths = np.cumsum([stream.shape[1] for stream in features.streams.values()])
        streams, middles = np.hsplit(rows, widths[:-1]), (edges[:-1] + edges[1:]) / 2
        texts, source = self.evidence.labels, features.header.source
        if not (has_pictures := self._judge.has_pictures_of(features.header)):
            log.warning(
                "%s: its video is not at hand, so the matches cannot be checked.", source.id
            )
        with self._judge.of(features.header) as judge:

            def ask(questions: Sequence[tuple[int, int]]) -> Floats:
                return judge.ask([(middles[step], texts[number]) for step, number in questions])

            can_ask, only = has_pictures and self._judge.is_available, None
            if judge.earlier is not None:
                only = Only(
                    *(
                        (np.searchsorted(edges, x) - 1).tolist()
                        for x in (judge.earlier, judge.latest)
                    )
                )
            answers, variances = inferred_answers(
                streams, ranked.log_odds, -others / weight, ask if can_ask else None, only
            )
        if not can_ask:
            answers += (1 - known) * (guessed_answers(ranked.log_odds) - answers)
        # Kinetics' actions fill an episode, though only its best moments may show them clearly.
        pooled = np.log(ranked.episodes.means_of(np.exp(answers)).clip(1e-9))
        answers += known * POOLED_SHARE * (pooled - answers)
        # What is less sure comes nearer to even odds (MacKay 1992).
        odds = (weight * answers + others) / np.sqrt(1 + np.pi / 8 * weight**2 * variances.clip(0))
        odds = self._by_label(odds)
        peaks = cv2.dilate(odds, np.ones((2 * PEAK_RADIUS + 1, 1), np.uint8)).reshape(odds.shape)
        return Tracks(
            PEAK + SLOPE * (odds - peaks),
            ranked.episodes,
            (1 + self._by_label(known)) / 2,
            SHARPNESS * odds,
        )

    def _by_label(self, values: Floats) -> Floats:
        """The mean over each label's wordings, which are the last axis."""
        counts = np.array([len(texts) for texts in self._wordings.values()])
        return np.add.reduceat(values, counts.cumsum() - counts, axis=-1) / counts
