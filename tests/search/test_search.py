"""Finding actions without training: by name, by phrase and by example."""

import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
from factories import ROOT, decode, labelled_features, noise_video, write_features, write_video
from hypothesis import given
from hypothesis import strategies as st

import actdet
from actdet import Segment
from actdet.backbones.xclip import XClip
from actdet.search.detector import cross_class_nms
from actdet.search.episodes import pool_within_episodes
from actdet.search.examples import ExampleClip
from actdet.timeline import spans_of, tiou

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


def test_one_action_gets_its_best_name_and_one_close_second():
    scores = {"dunking": 0.8, "basketball": 0.7, "shooting": 0.65, "later": 0.4, "faint": 0.1}
    ranked = [Segment(k, 9 * (k == "later"), 10 + 9 * (k == "later"), s) for k, s in scores.items()]
    result = cross_class_nms(ranked, 0.3)
    assert [s.label for s in result] == ["dunking", "basketball", "later", "shooting", "faint"]
    assert [s.score >= 0.3 for s in result] == [True, True, True, False, False]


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
    best = actdet.detect("v.mp4").rows()[0][1]
    narrowed = actdet.detect(only=best.label.upper())
    assert (narrowed.labels, narrowed.rows()[0][1].end) == ({best.label}, pytest.approx(best.end))
    for typed, meant in (("javlin", "javelin throw"), ("playing guitr", "playing guitar")):
        status, _, messages = cli("detect", "--only", typed)
        assert (status, f"Did you mean {meant}" in messages) == (2, True)


def test_a_phrase_is_found_whatever_else_is_asked_for(xclip_weights, monkeypatch):
    alone = actdet.detect(BUNNY, find=RABBIT)
    assert alone.labels == {RABBIT}
    Path("phrases.txt").write_text(f"a car drives through the snow\r\n\r\n {RABBIT}\r\n")
    among = actdet.detect(find_file="phrases.txt")
    assert among.labels == {RABBIT}
    assert among.rows()[0][1].score == pytest.approx(alone.rows()[0][1].score, abs=1e-4)
    with pytest.raises(actdet.IncompleteError, match="backbone xclip, not i3d"):
        actdet.detect()
    monkeypatch.delattr(XClip, "model")  # a search that is repeated does not load it
    assert actdet.detect(BUNNY, find=RABBIT).rows() == alone.rows()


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
    ):
        with pytest.raises(actdet.ActdetError, match=cause):
            actdet.detect(like=text)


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
    assert actdet.read("preds.json").made_by["labels"] == ["like 0@0-1"]
    assert sorted(p.as_posix() for p in Path().rglob("*.npz")) == [
        f"features/day/{n}.npz" for n in "01"
    ]


def test_the_walkthrough_leads_from_a_phrase_to_a_detector(cli, xclip_weights, brief, open_page):
    frames, _ = decode(BUNNY)
    for name, wait in (("a", 30), ("b", 60)):
        write_video(f"videos/{name}.mp4", [0 * frames[0]] * wait + frames)
    Path("new.mp4").write_bytes(BUNNY.read_bytes())
    text = (ROOT / "docs/walkthrough.md").read_text().replace("a person falls", RABBIT)
    for line in re.findall(r"^actdet .*", text, re.MULTILINE):
        arguments = shlex.split(line, comments=True)[1:]
        status, _, messages = cli(*arguments)
        assert status == 0, messages
        if arguments[0] == "report":
            page = open_page("report.html")
            for number in range(2):
                page.evaluate(f"location.hash = '{number}'")
                page.locator(".row:not(.accepted) .label").first.click()
                page.fill("#name", "stretch")
                page.click("#accept")
            with page.expect_download() as download:
                page.click("#save")
            download.value.save_as(download.value.suggested_filename)
    made_by = actdet.read("timeline.json").made_by
    assert (made_by["kind"], "stretch" in made_by["labels"]) == ("trained", True)


def test_a_corrected_timeline_is_valid_input_to_train(brief):
    rows = labelled_features("videos", videos=2)
    timeline = actdet.Timeline(made_by={"kind": "ready"})
    for name, label, start, end in rows:
        timeline.add(
            name, actdet.VideoTimeline([Segment(label, start, end, 0.5, (0, 99), (0, 99))])
        )
    for name in ("t.csv", "t.json"):
        actdet.write(timeline, name)
        training = actdet.train("videos", name, model="pdan")
        assert actdet.detect("videos", model=training.path).made_by["labels"] == ["jump", "wave"]
        assert actdet.detect(
            "videos", model="detector.safetensors", only="wave", threshold=0
        ).labels == {"wave"}
