import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from factories import noise_video, write_labels
from pytest import approx
from sklearn.metrics import cohen_kappa_score

import actdet
from actdet import Segment, Timeline, VideoTimeline
from actdet.scoring.agreement import intraclass_correlation
from actdet.sources import Source
from actdet.timeline import Lane, MadeBy, Region, StepScores


def video(*rows, score=None, duration=100, **fields):
    """A row is a label, a start, an end, and perhaps a subject."""
    segments = [Segment(*row[:3], score, subject=(*row, None)[3]) for row in rows]
    return VideoTimeline(segments, duration, **fields)


def evaluate(found, true, made_by=None, **options):
    """Each side is one video, or a list of them."""
    found, true = (
        {f"v{i}": v for i, v in enumerate(side if isinstance(side, list) else [side])}
        for side in (found, true)
    )
    return actdet.evaluate(Timeline(found, MadeBy(**made_by or {})), Timeline(true), **options)


def kappa(*sides, **options):
    return evaluate(*sides, **options).per_class["a"].kappa


def has_note(scores, text):
    return any(text in note for note in scores.notes)


def test_kappa():
    # Both 20 s, found only 10 s, true only 20 s, neither 50 s.
    # p_o = 0.7 and p_e = 0.3 × 0.4 + 0.7 × 0.6 = 0.54.
    found = video(("a", 10, 30), ("a", 25, 40), score=0.6)
    assert kappa(found, video(("a", 20, 60))) == approx((0.7 - 0.54) / (1 - 0.54))
    assert kappa(video(("a", 0, 50)), video(("a", 50, 100))) == -1


@pytest.mark.parametrize(
    "mark", [{"coded": [(0, 50)]}, {"lost": [(50, 100)]}, {"ambiguous": [(50, 100)]}]
)
@pytest.mark.parametrize("side", [0, 1])
def test_time_that_either_side_did_not_observe_is_in_no_denominator(mark, side):
    sides = [video(("a", 0, 20), ("a", 60, 70)), video(("a", 10, 20), ("a", 80, 90))]
    sides[side] = replace(sides[side], **mark)
    agreement = evaluate(*sides).agreement
    # Of 50 s: p_o = 0.8 and p_e = 0.4 × 0.2 + 0.6 × 0.8 = 0.56.
    assert agreement.per_class["a"].kappa == approx(0.24 / 0.44)
    assert (agreement.observed_s, agreement.per_class["a"].count.found) == (50, 1)


@pytest.mark.parametrize("seed", range(20))
def test_kappa_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    instants = np.arange(0.05, 30, 0.1)  # all times are tenths, so these samples lose nothing

    def spans(count, longest=80):
        starts = rng.integers(0, 300, count)
        return [(start / 10, (start + rng.integers(1, longest)) / 10) for start in starts]

    def inside(spans):
        return sum(((a <= instants) & (instants < b) for a, b in spans), 0 * instants) > 0

    sides, samples = ([], []), ([], [])
    for _ in range(3):
        counts = np.ones(len(instants), bool)
        for side in sides:
            rows = [("a", *span, who) for who in "xy" for span in spans(rng.integers(1, 5))]
            marks = {"coded": [(0, 9), *spans(4)], "lost": spans(1, 20), "ambiguous": spans(1, 20)}
            side.append(video(*rows, duration=30, **marks))
            counts &= inside(marks["coded"]) & ~inside(marks["lost"] + marks["ambiguous"])
        for side, sample in zip(sides, samples, strict=True):
            for who in "xy":
                marked = inside((s.start, s.end) for s in side[-1].segments if s.subject == who)
                sample.extend(marked[counts])
    assert kappa(*sides) == approx(cohen_kappa_score(*samples))


def test_an_undefined_kappa_is_none():
    both = video(("a", 0, 100), ("point", 5, 5), ("b", 0, 10))
    agreement = evaluate(both, both).agreement
    assert {k: c.kappa for k, c in agreement.per_class.items()} == {"a": None, "point": 1, "b": 1}
    assert (agreement.mean_kappa, agreement.per_class["point"].count.found) == (1, 1)
    assert evaluate(both, replace(both, ambiguous=[(0, 100)])).agreement is None


def test_time_is_per_subject_only_if_both_sides_name_subjects():
    true = video(("a", 0, 20, "x"), ("a", 50, 70, "y"))
    # Of 200 s, each side marks 40 and both 20: p_o = 0.8 and p_e = 0.2² + 0.8² = 0.68.
    assert kappa(video(("a", 0, 20, "x"), ("a", 50, 70, "x")), true) == approx(0.12 / 0.32)
    assert kappa(video(("a", 0, 20), ("a", 50, 70)), true) == 1
    scores = evaluate(video(("a", 0, 20, "y"), ("a", 50, 70)), true)
    assert scores.per_class["a"].kappa == 1
    assert has_note(scores, "1 label ignores who acts")


def test_the_length_comes_from_the_video_or_else_is_assumed_with_a_note():
    Path("study").mkdir()
    write_labels("study/a.csv", [("v.mp4", "a", 0, 0.5)])
    write_labels("study/b.csv", [("v.mp4", "a", 0.25, 0.75)])
    scores = actdet.evaluate("study/a.csv", "study/b.csv")
    # In 0.75 s: p_o = 1/3 and p_e = 5/9.
    assert (scores.agreement.observed_s, scores.per_class["a"].kappa) == approx((0.75, -0.5))
    assert has_note(scores, "1 video of unknown length")
    duration = Source.at(Path(noise_video("study/v.mp4")), "v").stated_duration
    scores = actdet.evaluate("study/a.csv", "study/b.csv")
    assert (scores.agreement.observed_s, scores.notes) == (duration, [])
    in_frames = write_labels("study/c.csv", [("v.mp4", "a", 500, 900)])
    with pytest.raises(actdet.ActdetError, match="Give times in seconds"):
        actdet.evaluate(in_frames, in_frames)


def test_a_ranked_list_has_no_agreement_unless_it_states_where_to_cut():
    true = video(("a", 0, 10))
    found = VideoTimeline([Segment("a", 0, 10, 0.9), Segment("a", 10, 90, 0.001)])
    for made_by in ({"threshold": 0}, None):
        scores = evaluate(found, true, made_by)
        assert (scores.average_map, scores.agreement, scores.per_class["a"].kappa) == (
            1,
            None,
            None,
        )
        assert has_note(scores, "list every guess")
    scores = evaluate(found, true, {"threshold": 0, "default_threshold": 0.4})
    assert (scores.per_class["a"].kappa, scores.agreement.threshold) == (1, 0.4)
    assert (scores.threshold, scores.at_threshold.precision[0]) == (0, 0.5)


def bouts(count, seconds, score=None):
    return video(*(("a", 10 * i, 10 * i + seconds) for i in range(count)), score=score)


def test_counts_and_durations_across_videos():
    found = [bouts(count, 2, 0.5) for count in (2, 3, 7)]
    true = [bouts(count, 4) for count in (1, 3, 5)]
    agreed = evaluate(found, true).agreement.per_class["a"]
    # The mean squares are 10.5 for videos, 1.5 for sides and 0.5 for error.
    assert agreed.count.icc == approx((10.5 - 0.5) / (10.5 + 0.5 + 2 * (1.5 - 0.5) / 3))
    assert (agreed.count.found, agreed.count.true, agreed.count.mean_difference) == (4, 3, 1)
    assert agreed.count.limits_of_agreement == approx((1 - 1.96, 1 + 1.96))  # of 1, 0 and 2
    # Of 4, 6, 14 s against 4, 12, 20 s, they are 86, 24 and 6.
    assert agreed.total_s.icc == approx((86 - 6) / (86 + 6 + 2 * (24 - 6) / 3))
    assert (agreed.total_s.found, agreed.total_s.true, agreed.total_s.mean_difference) == (
        8,
        12,
        -4,
    )
    few = evaluate(found[:2], true[:2]).agreement.per_class["a"].count
    assert (few.icc, few.limits_of_agreement, few.mean_difference) == (None, None, 0.5)
    assert evaluate([bouts(2, 1)] * 3, [bouts(2, 1)] * 3).agreement.per_class["a"].count.icc is None


def test_the_icc_of_shrout_and_fleiss_example():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert intraclass_correlation(np.array(ratings, float)) == approx(0.29, abs=0.005)


def test_bouts_are_counted_as_in_a_summary():
    rows = ("a", 0, 10), ("a", 5, 20), ("a", 20, 25), ("a", 30, 60), ("a", 41, 49)
    labels = video(*rows, lost=[(40, 50)])
    agreed = evaluate(labels, labels).agreement.per_class["a"]
    assert (agreed.count.true, agreed.total_s.true) == (3, 20 + 5 + 20)


def test_a_video_without_the_label_counts_as_zero():
    sides = [bouts(3, 1), video(coded=[(0, 100)]), video(("b", 0, 1))]
    agreed = evaluate(sides, sides).agreement.per_class["a"]
    assert (agreed.observations, agreed.count.true, agreed.count.icc) == (3, 1, approx(1))


def test_two_coders_agree_alike_in_either_order(cli):
    shared = [("v", "(coded)", 0, 100)]
    write_labels("a.csv", [*shared, ("v", "a", 10, 40), ("v", "rare", 0, 5)])
    write_labels("b.csv", [*shared, ("v", "a", 20, 60), ("w", "a", 0, 9), ("w", "other", 0, 9)])
    for files in (("a.csv", "b.csv"), ("b.csv", "a.csv")):
        scores = json.loads(cli("eval", *files, "--json")[1])
        kappas = {label: c["kappa"] for label, c in scores["agreement"]["per_class"].items()}
        assert kappas == approx({"a": 0.16 / 0.46, "rare": 0})
        assert (scores["per_class"]["a"]["kappa"], scores["agreement"]["videos"]) == (
            kappas["a"],
            1,
        )
    _, output, messages = cli("eval", "a.csv", "b.csv")
    lines = output.splitlines()
    assert lines[0] == "Agreement of two coders on 1 video, 1:40.0 in all"
    assert " ".join(lines[3].split()) == "a 0.35 1.0 1.0 +0.0 - 30.0 40.0 -10.0 -"
    assert "mAP" not in output
    assert "1 video only in the second file, left out of the agreement" in messages


def test_a_detector_gets_both_tables_and_a_benchmark_only_its_own(cli):
    actdet.write(Timeline({"v": bouts(2, 5, 0.8)}, MadeBy(threshold=0.5)), "p.json")
    write_labels("l.csv", [("v", "a", 0, 5)])
    output = cli("eval", "p.json", "l.csv")[1]
    assert output.index("mAP") < output.index("kappa")
    assert "kappa" not in cli("eval", "p.json", "l.csv", "--protocol", "activitynet")[1]


def curves(**scores):
    """Four steps of 25 s. `x_a` is the label a in the region x."""
    named = {Lane(name[:-2] or None, name[-1]): np.array(x, float) for name, x in scores.items()}
    return StepScores(np.arange(5) * 25.0, named)


def test_several_labels_are_renamed_to_one_with_their_curves():
    steps = curves(p=[0.9, 0, 0.5, 0], q=[0, 0.8, 0, 0], r=[0, 0, 0, 0])
    found = video(("p", 0, 25), ("q", 25, 50), score=0.8, steps=steps)
    true = video(("a", 0, 25), ("a", 25, 50))
    scores = evaluate(found, true, {"labels": ["p", "q", "r"]}, rename=["p=a", "q = a"])
    assert (scores.average_map, scores.frame_map, scores.per_class["a"].kappa) == (1, 1, 1)
    assert (found.segments[0].label, list(steps.scores)) == ("p", ["p", "q", "r"])
    assert kappa(found, true, {"labels": ["p", "q", "r"]}, rename="r=a") == 0


@pytest.mark.parametrize(("old", "new"), [("x=1", "a"), ("x", "1=a"), ("x=1", "y=2")])
def test_renamed_labels_may_contain_an_equals_sign(old, new):
    found = video((old, 0, 9), ("x" if old != "x" else "x=1", 20, 30), score=0.5)
    assert evaluate(found, video((new, 0, 9)), rename=f"{old}={new}").average_map == 1


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ("a person fals=fall", "no label 'a person fals'. Did you mean a person falls"),
        ("down=a person falls", "The predicted label comes first"),
        ("zzz=fall", "They have a person falls"),
        ("fall", "give OLD=NEW"),
        ("a person falls=", "give OLD=NEW"),
        (["a person falls=a", "a person falls=b"], "already renamed to a"),
        ((), "--rename 'a person falls=fall'"),
    ],
)
def test_errors_lead_to_the_right_renaming(rename, message):
    with pytest.raises(actdet.ActdetError, match=message):
        evaluate(video(("a person falls", 0, 9), score=0.5), video(("fall", 0, 9)), rename=rename)


def cages(*rows, **scores):
    regions = [Region(name[0], (0, 0, 9, 9)) for name in scores]
    return video(*rows, score=0.8, steps=curves(**scores), regions=regions)


def test_each_region_is_scored_against_its_own_subject():
    rows = ("p", 0, 25, "x"), ("p", 0, 50, "y"), ("p", 50, 100, "z")
    found = cages(*rows, x_p=[0.9, 0.7, 0, 0], y_p=[0.6, 0.8, 0, 0], z_p=[1, 1, 1, 1])
    true = video(("a", 0, 25, "x"), ("a", 0, 50, "y"), ("a", 75, 100, "w"), ("a", 60, 70))
    scores = evaluate(found, true, rename="p=a", diagnose=True)
    assert (scores.average_map, scores.videos, scores.per_class["a"].kappa) == (1, 1, 1)
    # The three true steps rank first, second and fourth.
    assert scores.frame_map == approx((1 + 1 + 3 / 4) / 3)
    assert {k: g.segments for k, g in scores.diagnosis.by_concurrency.items()} == {"alone": 2}
    assert scores.diagnosis.false_positives["background"].count == 0
    assert scores.unmatched["regions_only_in_predictions"] == ["z"]
    assert scores.unmatched["subjects_only_in_labels"] == ["(none) in v0", "w in v0"]


def test_a_region_in_which_nothing_happens_is_observed_time():
    found = cages(("a", 0, 25, "x"), x_a=[1, 0, 0, 0], y_a=[0, 0, 0, 0])
    scores = evaluate([found, found], [video(("a", 0, 25, "x")), video(("a", 0, 25, "y"))])
    # Of 400 s, each side marks 50 and both 25: p_o = 7/8 and p_e = 50/64.
    assert scores.per_class["a"].kappa == approx(6 / 14)
    assert scores.agreement.per_class["a"].observations == 4
    assert scores.unmatched["regions_without_segments"] == ["x in v1", "y in v0"]


def test_regions_are_pooled_for_labels_without_subjects():
    found = cages(("a", 0, 25, "x"), ("a", 50, 75, "y"), x_a=[1, 0, 0, 0], y_a=[0, 0, 1, 0])
    scores = evaluate(found, video(("a", 0, 25), ("a", 50, 75)))
    assert (scores.average_map, scores.frame_map, scores.per_class["a"].kappa) == (1, 1, 1)
    with pytest.raises(actdet.ActdetError, match=r"share no subject.*x, y.*mouse"):
        evaluate(found, video(("a", 0, 25, "mouse")))
