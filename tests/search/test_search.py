"""Finding actions without training: by name, by phrase and by example."""

import csv
import itertools
import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
from browsing import Person
from factories import (
    ROOT,
    decode,
    labelled_features,
    noise_video,
    write_features,
    write_labels,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet import Segment
from actdet.backbones import TextBackbone
from actdet.backbones.siglip2 import SigLip2
from actdet.search.episodes import _marginals, pool_within_episodes
from actdet.search.like import ExampleClip
from actdet.search.phrases import wordings_by_label
from actdet.search.ranking import BANK_FILE, bank_texts
from actdet.support.files import shipped
from actdet.support.text import clock_time
from actdet.timeline import UNKNOWN, MadeBy, spans_of, tiou

BUNNY = ROOT / "examples/bunny.mp4"
RABBIT = "a cartoon rabbit stretches its arms"


def scenes(lengths, seed=0):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(len(lengths), 64)).repeat(lengths, axis=0)
    return means + rng.normal(0, 0.4, means.shape)


def test_episodes_are_found_across_chunks():
    lengths = [5, 250, 4, 30, 400, 9]
    features = scenes(lengths)
    _, episodes = pool_within_episodes(features, features)
    assert np.flatnonzero(episodes.change_points > 0.5).tolist() == [0, *np.cumsum(lengths)]
    spans = np.array([[259.0, 289], [259, 274], [260, 291]])
    assert episodes.match_probability(spans) == pytest.approx([1, 0.2, 1], abs=0.01)
    assert episodes.snapped(spans)[2] == pytest.approx([259, 289], abs=0.3)


def test_the_means_of_the_episodes_are_those_that_pooling_takes():
    features = scenes([5, 50, 30])
    pooled, episodes = pool_within_episodes(features, values := features[:, :2])
    assert 0.8 * episodes.means_of(values) + 0.2 * values == pytest.approx(pooled, abs=0.02)
    _, episodes = pool_within_episodes(features := scenes([5, 900]), features[:, :0])
    assert episodes.means_of(np.full((905, 1), -4.0)) == pytest.approx(-4)


def test_skipped_steps_do_not_break_up_the_episodes_beside_them():
    features = scenes([1, 20, 20]).repeat([150] + [1] * 40, axis=0)
    _, episodes = pool_within_episodes(features, features)
    assert np.flatnonzero(episodes.change_points > 0.5).tolist() == [0, 150, 170, 190]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4))
def test_pooling_keeps_the_range_and_the_sum_of_the_values(lengths):
    features = scenes(lengths)
    values, _ = pool_within_episodes(features, features[:, :1])
    assert values.sum() == pytest.approx(features[:, 0].sum(), abs=1e-6)
    assert (
        features[:, 0].min() - 1e-9 <= values.min() <= values.max() <= features[:, 0].max() + 1e-9
    )


def test_a_fall_gets_no_kinetics_name_but_is_marked(cli, data, real_weights):
    messages = cli("detect", data / "falls/s2_fall_13.mp4")[2]
    found = actdet.read("preds.json")
    assert found.labels == {"unknown action"}
    assert any(s.start < 3.5 < s.end for _, s in found.rows())
    assert all(way in messages for way in ("--find", "--like", "train"))


@pytest.mark.parametrize("model", ["pdan", "tb-ssad"])
def test_nothing_happens_in_a_still_picture(real_weights, model):
    room = decode(BUNNY)[0][0]
    card = cv2.putText(np.zeros_like(room), "Chapter 1", (40, 90), 0, 1, (255, 255, 255), 2)
    noise = np.random.default_rng(0).normal(0, 2, (64, *room.shape))
    empty = list((room + noise).clip(0, 255).astype(np.uint8))
    write_video("v.mp4", [0 * card] * 64 + [card] * 48 + empty)
    assert actdet.detect("v.mp4", model=model).rows() == []


def test_only_narrows_and_suggests(cli):
    noise_video("v.mp4", 40)
    [_, best], *_ = (
        row for row in actdet.detect("v.mp4", threshold=0).rows() if row[1].label != UNKNOWN
    )
    narrowed = actdet.detect(only=best.label.upper(), threshold=0)
    assert (narrowed.labels, narrowed.rows()[0][1].end) == ({best.label}, pytest.approx(best.end))
    assert actdet.detect(only="unknown action").labels == {UNKNOWN}
    for typed, meant in (("javlin", "javelin throw"), ("playing guitr", "playing guitar")):
        status, _, messages = cli("detect", "--only", typed)
        assert (status, f"Did you mean {meant}" in messages) == (2, True)
    assert "describe it with --find" in cli("detect", "--only", "falling")[2]


def test_names_just_under_a_raised_threshold_are_near_misses(cli, real_weights):
    [(_, best)] = actdet.detect(BUNNY, top=1).rows()
    assert re.search(f"nearest misses(.*\n)+.*{best.label}", cli("detect", "--threshold", 1)[1])


@pytest.mark.parametrize("model", ["pdan", "tb-ssad"])
def test_the_rabbit_gets_no_name(real_weights, model):
    assert actdet.detect(BUNNY, model=model).labels == {UNKNOWN}


def test_the_judge_refuses_the_rabbits_name_and_confirms_an_archers(data, real_weights, real_judge):
    found = actdet.detect([BUNNY, *data.glob("clips/v_Archery*")])
    assert found.labels == {UNKNOWN, "archery"}


def test_a_phrase_without_its_quotes_is_not_searched_for(cli):
    status, _, messages = cli("detect", BUNNY, "--find", "a", "person", "falls")
    assert (status, '--find "a person falls"' in messages) == (2, True)


@pytest.mark.parametrize("backbone", ["i3d+siglip2", "xclip"])
def test_a_phrase_is_found_whatever_else_is_asked_for(backbone, request, monkeypatch, real_judge):
    request.getfixturevalue(f"{backbone.removeprefix('i3d+')}_weights")
    alone = actdet.detect(BUNNY, find=RABBIT, backbone=backbone)
    assert alone.labels == {RABBIT}
    Path("phrases.txt").write_text(f"a car drives through the snow\r\n\r\n {RABBIT}\r\n")
    among = actdet.detect(find_file="phrases.txt")  # the stored features decide the backbone
    assert among.labels == {RABBIT}
    assert among.rows()[0][1].score == pytest.approx(alone.rows()[0][1].score, abs=1e-4)
    if backbone == "i3d+siglip2":
        assert actdet.detect().rows() == actdet.detect(BUNNY).rows()
    else:
        with pytest.raises(actdet.IncompleteError, match=f"backbone {backbone}, not i3d."):
            actdet.detect()
    monkeypatch.delattr(TextBackbone, "model")  # a search that is repeated does not load it
    assert actdet.detect(find=RABBIT).rows() == alone.rows()


def test_the_readmes_phrase_finds_a_fall_and_nothing_else(
    data, real_weights, siglip2_weights, real_judge
):
    videos = [data / "home/s2_Fall_12.mp4", data / "home/s2_ADL_23.mp4"]
    [(name, fall)] = actdet.detect(videos, find="a person falls").rows()
    assert (name, fall.start) == ("s2_Fall_12", pytest.approx(6.9, abs=1.5))


def test_punctuation_does_not_change_a_phrase(siglip2_weights):
    def found(text):
        return actdet.detect(BUNNY, find=f"it={text}", backbone="siglip2", threshold=0).rows()

    assert found("A cartoon-rabbit.") == found("a cartoon rabbit") != []


def test_the_shipped_bank_is_that_of_the_published_weights(siglip2_weights):
    backbone = SigLip2()
    with np.load(shipped(BANK_FILE)) as stored:
        assert (stored["texts"].tolist(), stored["weights"]) == (bank_texts(), backbone.checksum)
        np.testing.assert_allclose(
            stored["vectors"][-2:], backbone.embed(bank_texts()[-2:]), atol=0.05
        )


def test_how_a_phrase_is_written():
    phrases = ["fall = a person falls", "x walks", "fall=a=b", "=1=1", "fall=a  person falls"]
    expected = {"fall": ["a person falls", "a=b"], "x walks": ["x walks"], "1=1": ["1=1"]}
    assert wordings_by_label(phrases) == expected
    with pytest.raises(actdet.UsageError, match="give a phrase"):
        wordings_by_label(["fall="])


def test_the_wordings_of_a_name_are_pooled(siglip2_weights):
    def peak(*texts):
        find = [f"it={text}" for text in texts]
        found = actdet.detect(BUNNY, find=find, backbone="siglip2", threshold=0)
        return max(
            (segment.score for _, segment in found.rows() if segment.label == "it"), default=0
        )

    car = "a car drives through the snow"
    assert peak(car) < peak(car, RABBIT) < peak(RABBIT)


def library(videos=6):
    """`wave` and `jump` in several videos, of which the first is labelled. Returns --like."""
    rows = labelled_features("videos", videos)
    return write_labels("l.csv", [row for row in rows if row[0] == "videos0"])


def test_top_gives_the_best_of_the_whole_ranking_in_order(cli):
    like = library()
    ranked = []
    for name, s in actdet.detect("videos", like=like, threshold=0).best(9999):
        same = [b for video, b in ranked if (video, b.label) == (name, s.label)]
        if not tiou(spans_of([s]), spans_of(same)).any():
            ranked.append((name, s))
    assert actdet.detect("videos", like=like, top=30).best(99) == ranked[:30]
    output = cli("detect", "videos", "--like", like, "--top", 4, "-o", "t.csv")[1]
    expected = [(name, segment.score) for name, segment in ranked[:4]]
    with Path("t.csv").open() as sheet:
        rows = [row for row in csv.DictReader(sheet) if row["label"] != "(nothing found)"]
    assert [(row["video"], float(row["score"])) for row in rows] == expected
    assert re.findall(r"videos\d", output) == [name for name, _ in expected]
    assert cli("detect", "videos", "--top", 0)[0] == 2


def test_a_search_of_many_videos_prints_moments_or_else_the_nearest_misses(cli):
    like = library()
    name, best = actdet.detect("videos", like=like).best(1)[0]
    row = " +".join([name, clock_time(best.start), clock_time(best.end), f"{best.score:.2f}"])
    assert re.search(f"best moments.*\n.*\n  {row}", cli("detect", "videos", "--like", like)[1])
    output = cli("detect", "videos", "--like", like, "--threshold", 1)[1]
    assert re.search(f"nearest misses.*\n.*\n  {row}", output)
    assert not actdet.read("preds.json").rows()


def test_eval_says_how_to_name_a_search(cli):
    like = library(2)
    cli("detect", "videos", "--like", "waving=videos/videos0.npz@1-4")
    assert "--like wave=..." in cli("eval", "preds.json", like)[2]


def test_a_false_alarm_that_is_corrected_goes_from_other_videos_too():
    """The lookalike shares most of what the action shows."""
    rng = np.random.default_rng(0)
    shared, wave, other = rng.normal(0, 0.5, (3, 128))
    for name in "ab":
        rows = 4 + rng.normal(0, 0.15, (200, 128))
        rows[20:30] += shared + 0.3 * wave
        rows[120:130] += shared + 0.3 * other
        for start in range(40, 200, 20):
            rows[start + 12 : start + 18] += rng.normal(0, 0.5, 128)
        write_features(f"features/{name}.npz", rows)

    def starts(like):
        found = actdet.detect(like=like).videos["b"].segments
        return sorted({round(segment.start / 6.4) for segment in found})

    assert starts("wave=features/a.npz@12.8-19.2") == [2, 12]
    assert starts(write_labels("l.csv", [("a", "wave", 12.8, 19.2), ("a", "(coded)", 0, 128)])) == [
        2
    ]


def test_labels_bring_their_own_videos_or_name_those_that_are_missing(cli):
    noise_video("coded/a.mp4", 64), noise_video("b.mp4", 64, 1)
    write_labels("coded/l.csv", [("a.mp4", "dim", 0.7, 1.2), ("gone.mp4", "dim", 0, 1)])
    status, _, messages = cli("detect", "b.mp4", "--like", "coded/l.csv", "--threshold", 0)
    assert (status, "left out: gone.mp4" in messages) == (0, True)
    assert list(actdet.read("preds.json").videos) == ["b"]
    Path("coded/a.mp4").unlink()
    assert "2 videos cannot be found" in cli("detect", "b.mp4", "--like", "coded/l.csv")[2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v.mp4@12.0-15.5", ("v.mp4", (12, 15.5), None)),
        ("=1+1=v.mp4@1:00-1:02.5", ("v.mp4", (60, 62.5), "=1+1")),
        ("a=b@1-2", ("a=b@1-2", None, None)),
        ("wave=a=b@1-2@3-4", ("a=b@1-2", (3, 4), "wave")),
    ],
)
def test_how_an_example_is_written(text, expected):
    for name in ("v.mp4", "a=b@1-2"):
        Path(name).touch()
    example = ExampleClip.parse(text)
    assert (str(example.path), example.span, example.name) == expected


def test_bad_examples_name_the_cause():
    write_features("features/v.npz", scenes([9]))
    for text, cause in (
        ("w.mp4@1-2", "no such"),
        ("features/v.npz@2-1", "before"),
        ("features/v.npz@8-9", "ends at 5.8"),
        (write_labels("empty.csv", []), "no segment"),
    ):
        with pytest.raises(actdet.ActdetError, match=cause):
            actdet.detect(like=text)


def test_an_instant_is_an_example_of_its_window():
    rows = np.random.default_rng(0).normal(5, 0.15, (100, 128))
    rows[[19, 20, 59, 60], :64] += 2
    write_features("features/v.npz", rows)
    instant, window = (
        actdet.detect(like=f"hit=features/v.npz@{span}").rows()
        for span in ("12.8-12.8", "12.3-13.3")
    )
    assert instant and instant == window


@pytest.mark.parametrize("model", ["pdan", "tb-ssad"])
@pytest.mark.parametrize("trimmed", [False, True])
def test_an_example_is_found_in_other_scenes(model, trimmed):
    """The scenes differ by far more than the actions do."""
    rng = np.random.default_rng(0)
    wave, jump = rng.normal(0, 0.5, (2, 128))
    for name, at in (("example", 20), ("a", 50), ("b", 70)):
        rows = rng.uniform(1, 9, 128) + rng.normal(0, 0.15, (100, 128))
        rows[at : at + 10] += wave
        rows[5:15] += jump
        write_features(f"features/{name}.npz", rows)
        if trimmed and name == "a":
            write_features("clip.npz", rows[at : at + 10])
    like = "wave=clip.npz" if trimmed else "wave=features/example.npz@12.8-19.2"
    found = actdet.detect(model=model, like=like).videos
    for name, at in (("a", 50), ("b", 70))[: 1 if trimmed else 2]:
        [segment] = found[name].segments
        assert segment.label == "wave"
        assert tiou(spans_of([segment]), 0.64 * np.array([[at, at + 10]])) > 0.7


def test_an_example_from_a_short_video_finds_itself(data, real_weights):
    video = data / "home/s2_Fall_12.mp4"
    [(_, best), *_] = actdet.detect(video, like=f"{video}@6.9-9").rows()
    assert tiou(spans_of([best]), np.array([[6.9, 9]])) > 0.3


def test_an_example_in_a_searched_video_is_extracted_once(cli):
    for seed in range(2):
        noise_video(f"in/day/{seed}.mp4", 48, seed)
    assert cli("detect", "in", "--like", "in/day/0.mp4@0-1")[0] == 0
    assert actdet.read("preds.json").made_by.labels == ["like 0@0-1"]
    assert sorted(p.as_posix() for p in Path().rglob("*.npz")) == [
        f"features/day/{n}.npz" for n in "01"
    ]


def test_the_walkthrough_leads_from_a_phrase_to_a_detector(cli, siglip2_weights, brief, open_page):
    frames, _ = decode(BUNNY)
    for name, wait in (("a", 30), ("b", 60)):
        write_video(f"videos/{name}.mp4", [0 * frames[0]] * wait + frames)
    Path("new.mp4").write_bytes(BUNNY.read_bytes())
    page = (ROOT / "docs/study.md").read_text(encoding="utf-8")
    section = page.split("\n## From a phrase to a detector\n")[1].split("\n## ")[0]
    text = section.replace("a person falls", RABBIT)
    for line in re.findall(r"^actdet .*", text, re.MULTILINE):
        arguments = shlex.split(line, comments=True)[1:]
        status, _, messages = cli(*arguments)
        assert status == 0, messages
        if arguments[0] == "report":
            person = Person(page := open_page("report.html"))
            for name in "ab":
                person.open_video(name)
                person.press("ArrowDown", "e")
                person.type("stretch")
                person.press("Enter", "c")
                if page.is_visible("#dialog"):
                    person.choose(re.compile("Reject|Mark it as checked"))
            person.save("reviewed.csv")
    made_by = actdet.read("timeline.json").made_by
    assert (made_by.kind, "stretch" in made_by.labels) == ("trained", True)


def test_a_corrected_timeline_is_valid_input_to_train(brief):
    rows = labelled_features("videos", videos=2)
    timeline = actdet.Timeline(made_by=MadeBy(kind="ready"))
    for name, label, start, end in rows:
        timeline.add(
            name, actdet.VideoTimeline([Segment(label, start, end, 0.5, (0, 99), (0, 99))])
        )
    for name in ("t.csv", "t.json"):
        actdet.write(timeline, name)
        training = actdet.train("videos", name, model="pdan")
        assert actdet.detect("videos", model=training.path).made_by.labels == ["jump", "wave"]
        assert actdet.detect(
            "videos", model="detector.safetensors", only="wave", threshold=0
        ).labels == {"wave"}


@given(st.integers(1, 7), st.integers(0, 99))
def test_episodes_have_their_share_of_all_segmentations(steps, seed):
    log_weights = np.random.default_rng(seed).normal(0, 10 ** (seed % 4), (steps + 1,) * 2)
    log_weights[np.tril_indices(steps + 1)] = -1e12
    ways = [np.flatnonzero([1, *cuts, 1]) for cuts in itertools.product([0, 1], repeat=steps - 1)]
    totals = np.array([log_weights[edges[:-1], edges[1:]].sum() for edges in ways])
    expected = np.zeros_like(log_weights)
    for edges, share in zip(ways, np.exp(totals - np.logaddexp.reduce(totals)), strict=True):
        expected[edges[:-1], edges[1:]] += share
    np.testing.assert_allclose(_marginals(log_weights), expected, atol=1e-9)
