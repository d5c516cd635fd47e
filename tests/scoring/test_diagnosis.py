import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.scoring import segments
from actdet.scoring.diagnosis import KINDS, Confusion
from actdet.scoring.scores import score
from actdet.scoring.segments import rank

TRUE = [Segment("walk", 0, 10), Segment("walk", 20, 30), Segment("sit", 40, 42)]
RIGHT = [replace(s, score=score) for s, score in zip(TRUE, (0.9, 0.5, 0.9), strict=True)]
PLANTED = {
    "double detection": (0, 9),
    "wrong label": (40, 42),
    "localisation": (0, 3),
    "confusion": (40, 48),
    "background": (60, 70),
}


def evaluate(found, true=TRUE):
    timelines = (Timeline({"v": VideoTimeline(list(segments))}) for segments in (found, true))
    return actdet.evaluate(*timelines, diagnose=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_error_is_named_with_its_cost(kind):
    scores = evaluate([*RIGHT, Segment("walk", *PLANTED[kind], 0.7)])
    errors = {k: (e.count, e.cost) for k, e in scores.diagnosis.false_positives.items()}
    # The second walk is found at a precision of 2/3, in one of two labels.
    assert errors == dict.fromkeys(KINDS, (0, 0)) | {kind: (1, pytest.approx(1 / 12))}
    confused = [Confusion("sit", "walk", 1)] if kind in ("wrong label", "confusion") else []
    assert scores.diagnosis.confusions == confused
    assert scores.diagnosis.advice.startswith(f"Most is lost to {kind}.")
    assert scores.diagnosis.map == pytest.approx(scores.map[2])
    counts = scores.at_threshold
    assert (counts.precision[2], counts.recall[2], counts.f1[2]) == (0.75, 1, pytest.approx(6 / 7))


def test_misses_are_told_by_length_duration_and_concurrency():
    sleep = Segment("sleep", 35, 95)
    diagnosis = evaluate([*RIGHT[:2], replace(sleep, score=1)], [*TRUE, sleep]).diagnosis

    def figures(groups):
        return {name: (group.segments, group.missed, group.map) for name, group in groups.items()}

    lengths = {"up to 3 s": (1, 1, 0), "6 to 12 s": (2, 0, 1), "over 18 s": (1, 0, 1)}
    assert figures(diagnosis.by_length) == lengths
    assert figures(diagnosis.by_duration) == {"short": (3, 1, 0.5), "long": (1, 0, 1)}
    assert figures(diagnosis.by_concurrency) == {"alone": (3, 0, 1), "2 to 5 at once": (1, 1, 0)}
    assert "misses" in diagnosis.advice


def test_a_label_that_is_never_true_costs_precision():
    scores = evaluate([*RIGHT, Segment("run", 0, 10, 0.9)])
    assert (scores.average_map, scores.at_threshold.precision[2]) == (1, 0.75)
    assert scores.diagnosis.confusions == [Confusion("walk", "run", 1)]


@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=3, max_size=3).filter(any))
def test_a_draw_scores_as_its_videos_would_if_they_were_repeated(seed, times):
    rng = np.random.default_rng(seed)

    def video(scored):
        starts = rng.integers(0, 8, 4)
        return VideoTimeline(
            [Segment("a", t, t + 4, rng.random() if scored else None) for t in starts]
        )

    found, truth = ({name: video(scored) for name in "xyz"} for scored in (True, False))
    draws = np.tile(np.array(times, float), (segments.RESAMPLES, 1))
    total = segments._summed_precision(rank(found, truth, [0.5])["a"], draws)
    repeated = (
        {f"{name}{i}": side[name] for name, n in zip("xyz", times, strict=True) for i in range(n)}
        for side in (found, truth)
    )
    assert total[0] / (4 * sum(times)) == pytest.approx(score(*repeated, tiou=[0.5]).average_map)


def test_the_command_prints_the_interval_and_the_diagnosis(cli):
    found = {f"v{i}": VideoTimeline(RIGHT if i % 2 else []) for i in range(20)}
    actdet.write(Timeline(found), "p.json")
    actdet.write(Timeline({name: VideoTimeline(TRUE) for name in found}), "l.csv")
    scores = json.loads(cli("eval", "p.json", "l.csv", "--json", "--diagnose")[1])
    # Half of 20 videos, by the binomial distribution.
    assert scores["average_map_interval"] == pytest.approx([0.3, 0.7], abs=0.051)
    assert scores["diagnosis"]["by_length"]["up to 3 s"]["missed"] == 10
    output = cli("eval", "p.json", "l.csv", "--diagnose")[1]
    assert all(part in output for part in ("95% interval", "F1", "double detection", "by length"))
    assert max(map(len, output.splitlines())) <= 80
