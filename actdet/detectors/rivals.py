"""One name for one action. Kinetics' classes exclude each other, and many are near-synonyms."""

from bisect import bisect_left, insort
from dataclasses import replace

from actdet.timeline import Segment

COVERED = 0.5  # of a segment, by better ones
CLOSE = 0.7  # of the best score, from which one second name is shown too
JUST_UNDER = 0.98


def with_also_rans_hidden(ranked: list[Segment], threshold: float) -> list[Segment]:
    """Lowers them to just under the default `threshold`, where they still lead all the rest."""
    shown: list[tuple[float, float, float]] = []
    longest, result = 0.0, []
    for segment in ranked:
        start, end, score = segment.start, segment.end, segment.rank
        if score >= threshold:
            near = shown[bisect_left(shown, (start - longest,)) : bisect_left(shown, (end,))]
            shares = [((min(end, b) - max(start, a)) / (end - start), s) for a, b, s in near]
            covered = sum(max(share, 0) for share, _ in shares)
            is_close = covered < 1 + COVERED and score >= CLOSE * max(shares, default=(0, 0))[1]
            if covered < COVERED or is_close:
                insort(shown, (start, end, score))
                longest = max(longest, end - start)
            else:
                lowered = threshold * (JUST_UNDER + (1 - JUST_UNDER) * min(score, 0.99))
                segment = replace(segment, score=round(lowered, 5))
        result.append(segment)
    return sorted(result, key=lambda segment: -segment.rank)
