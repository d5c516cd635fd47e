"""Takes each rule out of search by example in turn, and scores the folds that were not tuned on."""

import logging
from contextlib import ExitStack
from statistics import fmean
from unittest.mock import patch

import ready
import torch
from common import percent, print_header, print_row


def evidence_itself(_, inputs):
    """The logit of the confidence, from the first channel of `network_input`."""
    return (6 * torch.sinh(inputs[..., :1] - 2.4) - 4) / 3


# What is taken out, and the values that take it out.
RULES = {
    "Nothing": {},
    "The network": {"detectors.pdan.Pdan.logits": evidence_itself},
    "Short segments score less": {"search.detector.SHORT_SEGMENT_S": 1e-9},
    "Jumps make change points": {"search.episodes.JUMP_BONUS": 0},
    "The trend": {"search.examples.TREND_WEIGHT": 0},
    "The nearest example": {"search.examples.NEAREST_SHARE": 0},
    "Smoothing": {"search.examples.SMOOTHING": 0.01},
    "Subtracting the scene": {"search.examples._local_mean": lambda x: 0},
}


def main():
    logging.getLogger("actdet").setLevel(logging.ERROR)
    print_header("Taken out of `pdan`", "Frame mAP", "Average mAP")
    for title, values in RULES.items():
        with ExitStack() as stack:
            for name, value in values.items():
                stack.enter_context(patch(f"actdet.{name}", value))
            scores = [untuned for _, untuned in ready.by_example.__wrapped__("pdan")]
        figures = fmean(s.frame_map for s in scores), fmean(s.average_map for s in scores)
        print_row(title, *map(percent, figures))


if __name__ == "__main__":
    main()
