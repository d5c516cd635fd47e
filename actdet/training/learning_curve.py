"""Says whether more labels would help, from what twice the footage gained for pilot networks."""

from dataclasses import dataclass
from typing import Self

from actdet.scoring.scores import Scores

MIN_GAIN, MIN_LABEL_GAIN = 0.02, 0.05  # in average precision. Smaller gains are noise
# A label's curve is also flat while there are too few examples to learn it at all.
FEW_SEGMENTS, NOT_LEARNT = 15, 0.25
MAX_LABELS = 3


@dataclass(frozen=True)
class LearningCurve:
    """The pilots' held-out average mAP, from a third and from two thirds of the footage."""

    from_one_third: float
    from_two_thirds: float
    still_improving: list[str]  # the labels that gained most, best first
    too_rare: list[str]

    @classmethod
    def of(cls, fewer: Scores, more: Scores) -> Self:
        before = {label: own.average_ap or 0 for label, own in fewer.per_class.items()}
        after = {label: own.average_ap or 0 for label, own in more.per_class.items()}
        too_rare = [
            label
            for label, own in more.per_class.items()
            if own.segments < FEW_SEGMENTS and after[label] < NOT_LEARNT
        ]
        gains = {x: after[x] - before[x] for x in after if x in before and x not in too_rare}
        ranked = sorted(gains, key=lambda label: -gains[label])[:MAX_LABELS]
        improving = [label for label in ranked if gains[label] >= MIN_LABEL_GAIN]
        return cls(fewer.average_map or 0, more.average_map or 0, improving, too_rare)

    @property
    def is_rising(self) -> bool:
        return self.from_two_thirds - self.from_one_third >= MIN_GAIN
