"""What a network finds. Time is counted in steps here: step i spans [i, i + 1)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from actdet.support.arrays import Flags, Floats, Integers

MIN_SCORE = 1e-4  # segments that score less are dropped, even with --threshold 0


@dataclass(frozen=True)
class Prediction:
    """The segments that a network finds in one sequence."""

    spans: Floats  # segments × (start, end)
    classes: Integers
    scores: Floats
    deviations: Floats | None = None  # standard deviation of each start and end
    step_scores: Floats | None = None  # steps × classes

    def only(self, rows: list[int] | Integers | Flags) -> "Prediction":
        """A copy of these segments."""
        deviations = None if self.deviations is None else self.deviations[rows]
        return Prediction(
            self.spans[rows], self.classes[rows], self.scores[rows], deviations, self.step_scores
        )


def concatenate(parts: Sequence[Prediction]) -> Prediction:
    """Joins the segments of all parts. Either every part has deviations, or none has."""
    columns = zip(*((p.spans, p.classes, p.scores) for p in parts), strict=True)
    spans, classes, scores = map(np.concatenate, columns)
    deviations = [part.deviations for part in parts if part.deviations is not None]
    return Prediction(spans, classes, scores, np.concatenate(deviations) if deviations else None)
