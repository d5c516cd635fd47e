"""Takes each rule out of search in turn, and scores only footage that search was not tuned on."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

import ready
import torch
from common import percent, print_header, print_row

from actdet.search import READY

UNTUNED_SUBJECTS = ("s3", "s4")


def evidence_itself(_, inputs):
    """The logit of the confidence, from the first channel of `network_input`."""
    return (6 * torch.sinh(inputs[..., :1] - 2.4) - 4) / 3


NO_NETWORK = {"detectors.pdan.Pdan.logits": evidence_itself}
NO_RESCORING = {
    "search.detector.SHORT_SEGMENT_S": 1e-9,
    "search.detector.NO_EPISODE_FACTOR": ((0, 1), (1, 1)),
}
EVERY_SEARCH = ("name", "phrase", "example")
# What is taken out, the searches that it is a part of, and the values that take it out.
RULES = [
    ("Nothing", EVERY_SEARCH, {}),
    ("The network", EVERY_SEARCH, NO_NETWORK),
    ("The network, and the two rules below", EVERY_SEARCH, NO_NETWORK | NO_RESCORING),
    *(
        (title, EVERY_SEARCH, {name: NO_RESCORING[name]})
        for title, name in zip(
            ("Short segments score less", "Episodes score more"), NO_RESCORING, strict=True
        )
    ),
    ("Pooling within episodes", ("name", "phrase"), {"search.episodes.POOLED_SHARE": 0}),
    ("Jumps make change points", EVERY_SEARCH, {"search.episodes.JUMP_BONUS": 0}),
    ("Still pictures have no name", ("name",), {"search.names.STILLNESS_PENALTY": 0}),
    ("I3D's part in a phrase", ("phrase",), {"search.siglip2.I3D_WEIGHT": 0}),
    ("Synonyms", ("phrase",), {"search.siglip2.SYNONYM": 2}),
    ("Only the nearest names are synonyms", ("phrase",), {"search.siglip2.NEAR_THE_NEAREST": 0}),
    ("The rise over the scene", ("phrase",), {"search.siglip2.RISE": 0}),
    ("The gain in contrast", ("phrase",), {"search.siglip2.SigLip2Evidence.contrast_gain": 0}),
    ("The trend", ("example",), {"search.examples.TREND_WEIGHT": 0}),
    ("The nearest example", ("example",), {"search.examples.NEAREST_SHARE": 0}),
    ("Smoothing", ("example",), {"search.examples.SMOOTHING": 0.01}),
    ("Subtracting the scene", ("example",), {"search.examples._local_mean": lambda x: 0}),
]
TB_SSAD_RULES = [
    RULES[0],
    (
        "Snapping to episodes",
        ("name", "phrase"),
        {"search.detector._refine_with_episodes": lambda x, _: x},
    ),
]


def by_name(model):
    classes = sorted({s.label for _, s in ready.labels_of("reels").rows()})
    found = ready.detect("reels", model, threshold=0, only=classes)
    wrong = ready.named(ready.detect("home+falls+fixed", model))
    return percent(ready.map_by_half(found)[1]), len(wrong)


def falls_map(model):
    truth = ready.of_subjects(UNTUNED_SUBJECTS)
    for video in truth.videos.values():
        falls = [s for s in video.segments if s.label == "falling"]
        video.segments = [replace(s, label=wording) for s in falls for wording in ready.FALLS]
    return percent(ready.scores_of(ready.FALLS, model, truth).average_map)


def by_phrase(model):
    falls = ready.falls.__wrapped__(model, UNTUNED_SUBJECTS)
    found, false = sum(sum(hits.values()) for hits, _ in falls), sum(false for _, false in falls)
    reels = percent(ready.map_by_half(ready.reworded(model))[1])
    absent = ready.false_alarms(model, ["reels"])
    return (
        reels,
        absent,
        f"{found} / {false}",
        falls_map(model),
        ready.states(model, UNTUNED_SUBJECTS),
    )


def by_example(model):
    scores = [untuned for _, untuned in ready.by_example.__wrapped__(model)]
    frames = [s.frame_map for s in scores]
    return "" if None in frames else percent(fmean(frames)), percent(
        fmean(s.average_map for s in scores)
    )


COLUMNS = {
    "name": (by_name, ["reels by name", "Wrong names"]),
    "phrase": (
        by_phrase,
        [
            "reels by phrase",
            "Absent phrases",
            "Falls found / false",
            "Falls: average mAP",
            "States",
        ],
    ),
    "example": (by_example, ["room by example: frame mAP", "Average mAP"]),
}


def main():
    logging.getLogger("actdet").setLevel(logging.ERROR)
    header = [title for _, titles in COLUMNS.values() for title in titles]
    for model, rules in zip(READY, (RULES, TB_SSAD_RULES), strict=True):
        print_header(f"Taken out of `{model}`", *header)
        for title, searches, values in rules:
            with ExitStack() as stack:
                for name, value in values.items():
                    stack.enter_context(patch(f"actdet.{name}", value))
                cells = [
                    measure(model) if search in searches else [""] * len(titles)
                    for search, (measure, titles) in COLUMNS.items()
                ]
            print_row(title, *(cell for part in cells for cell in part))


if __name__ == "__main__":
    main()
