"""The judge: which questions it gets, what is inferred from them, and the real model."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from factories import ROOT, decode, moving, write_video

import actdet
from actdet import weights
from actdet.backbones.smolvlm import SmolVlm
from actdet.features.recipe import recipe_for
from actdet.search import questions
from actdet.search.episodes import pool_within_episodes
from actdet.search.evidence import Tracks
from actdet.search.judge import Judge

IS_AVAILABLE = Judge.__dict__["is_available"]


def scenes(kinds, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(max(kinds) + 1, 64))[kinds] + rng.normal(0, 0.3, (len(kinds), 64))


def inferred(features, rankings, truth):
    """Which steps get a yes from a judge who knows the truth, and the questions that it got."""
    asked = []

    def ask(pairs):
        asked.extend(pairs)
        return np.array([3.0 if truth[step, number] else -3.0 for step, number in pairs])

    means, _ = questions.inferred_answers([features], rankings, 0 * rankings, ask)
    return means > 0, asked


@pytest.mark.parametrize("steps", [200, 20_000])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_action_is_found_with_few_questions_however_long_the_video(steps, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.integers(0, 6, steps // 10).repeat(10)
    kinds[50:60] = 6
    truth = np.c_[kinds == 6]
    rankings = 2.0 * truth + rng.normal(0, 0.5, truth.shape) - 6
    found, asked = inferred(scenes(kinds, seed), rankings, truth)
    assert np.array_equal(found, truth)
    assert len(set(asked)) == len(asked) <= 40


def test_a_phrase_may_fill_the_video_or_none_of_it_or_defy_the_ranking():
    kinds = np.arange(300) // 50
    truth = np.c_[kinds >= 0, kinds < 0, kinds == 2]
    rankings = np.c_[-9.0 + 0 * kinds, 2.0 + 0 * kinds, -2.0 * (kinds == 2)]
    found, asked = inferred(scenes(kinds), rankings, truth)
    assert np.array_equal(found, truth)
    _, alone = inferred(scenes(kinds), rankings[:, 2:], truth[:, 2:])
    assert [step for step, _ in alone] == [step for step, number in asked if number == 2]


def test_of_very_many_phrases_only_the_likeliest_are_asked_about(monkeypatch):
    monkeypatch.setattr(questions, "MOST_PHRASES", 2)
    rankings = np.tile([-9.0, -1, -8, -2], (30, 1))
    _, asked = inferred(scenes(np.arange(30) // 10), rankings, rankings > 0)
    assert {number for _, number in asked} == {1, 3}


class EvenRanking:
    """Knows nothing of any phrase."""

    indifferent_to, name, width = frozenset(), "nothing", 1024

    def __init__(self, phrases, backbones):
        self.labels, self.recipe, self.reads = phrases, recipe_for(), ["rgb"]
        self.in_kinetics = np.zeros(len(phrases))

    def tracks(self, features, pace):
        odds = np.full((len(features), len(self.labels)), -4.0)
        return Tracks(odds, pool_within_episodes(features, odds)[1])


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """Installs a judge who knows `bright` from `dark`. Returns the list of its questions."""
    phrases_asked = []

    def answer(pictures, phrases):
        phrases_asked.extend(phrases)
        return np.array([4.0 if (pictures[0] > 100) == (x == "bright") else -4.0 for x in phrases])

    vision = SimpleNamespace(run=lambda clips: (clip.mean() for clip in clips))
    monkeypatch.setattr(Judge, "networks", (vision, answer))
    monkeypatch.setattr(Judge, "is_available", True)
    monkeypatch.setattr("actdet.search.phrases.PhraseRanking", EvenRanking)
    monkeypatch.setattr("actdet.backbones.i3d.I3D.side", 64)
    monkeypatch.setattr("actdet.support.cache.cache_folder", lambda: tmp_path / "cache")
    return phrases_asked


def lit_between(path, start, end, seconds=16):
    """The left half is lit in this span, and the right half for the rest of the time."""
    pictures = []
    for index, scene in enumerate(moving(25 * seconds, (64, 64))):
        halves = [100 + scene // 2, scene // 4]
        pictures.append(np.hstack(halves if start <= index / 25 < end else halves[::-1]))
    return write_video(path, pictures)


def rows(timeline):
    return sorted((str(s.lane), round(s.start), round(s.end)) for _, s in timeline.rows())


@pytest.mark.parametrize("model", ["pdan", "tb-ssad"])
def test_each_region_is_judged_by_its_own_pictures_and_once(asked, model):
    search = {"find": "bright", "crop": ["left=0,0,64,64", "right=64,0,64,64"], "model": model}
    found = actdet.detect(lit_between("v.mp4", 5.12, 10.24), **search)
    assert rows(found) == [
        ("left: bright", 5, 10),
        ("right: bright", 0, 5),
        ("right: bright", 10, 16),
    ]
    assert all(segment.score > 0.7 for _, segment in found.rows())
    asked.clear()
    assert (actdet.detect(**search).rows(), asked) == (found.rows(), [])


def test_a_new_video_under_the_same_name_is_judged_anew(asked):
    search = {"find": "bright", "crop": "0,0,64,64"}
    assert rows(actdet.detect(lit_between("v.mp4", 0, 16), **search)) == [("bright", 0, 16)]
    assert rows(actdet.detect(lit_between("v.mp4", 0, 0), **search)) == []


def test_features_without_their_video_are_only_ranked(asked, cli):
    actdet.detect(video := lit_between("v.mp4", 0, 4, 4), find="bright")
    Path(video).unlink()
    asked.clear()
    status, output, messages = cli("detect", "--find", "bright", "--top", 1)
    assert (status, asked, "bright" in output) == (0, [], True)
    assert "v: its video is not at hand, so the matches cannot be checked." in messages


def test_a_judge_that_cannot_be_downloaded_is_done_without(asked, monkeypatch, cli):
    def fetch(source):
        raise weights.MissingWeightsError("It cannot be downloaded.")

    actdet.extract(video := lit_between("v.mp4", 0, 4, 4))
    monkeypatch.setattr(Judge, "is_available", IS_AVAILABLE)
    monkeypatch.setattr(
        "actdet.search.judge.weights", SimpleNamespace(**vars(weights) | {"fetch": fetch})
    )
    status, _, messages = cli("detect", video, "--find", "bright")
    assert (status, asked, "far more mistakes" in messages) == (0, [], True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_the_answers_are_those_of_the_librarys_model(real_judge, device):
    import cv2
    import torch

    from actdet.backbones import TransformersBackbone
    from actdet.backbones.smolvlm import ENDING, PROMPT

    model, frames = SmolVlm(), decode(ROOT / "examples/bunny.mp4")[0]
    pictures = np.stack([cv2.resize(frames[index], (512, 512)) for index in (90, 106)])
    phrases = ["a cartoon rabbit", "a car drives through snow"]
    library, expected = TransformersBackbone.load(model), []
    pixels = torch.from_numpy(pictures).permute(0, 3, 1, 2)[None] / 127.5 - 1
    for phrase in phrases:
        text = PROMPT.replace("\0", "<image>" * 64) + f' "{phrase}"{ENDING}'
        output = library(input_ids=torch.tensor([model._tokens(text)]), pixel_values=pixels)
        [yes], [no] = model._tokens(" Yes"), model._tokens(" No")
        expected.append(float(output.logits[0, -1, yes] - output.logits[0, -1, no]))
    assert expected[0] > 1 > -1 > expected[1]

    exact = list(model.in_pytorch("cpu").run(pictures[:, None]))
    found = model._language_model().on("cpu")(*model._inputs(exact, phrases))
    assert found[-1] == pytest.approx(expected[-1], abs=0.01)
    features, answer = list(model.runtime(device).run(pictures[:, None])), model.answerer(device)
    assert answer(features, phrases) == pytest.approx(expected, abs=1)
    assert answer(features, ["<end_of_utterance>", phrases[0]])[1] == pytest.approx(
        expected[0], abs=1
    )


def test_without_the_judge_a_phrase_counts_where_it_rises_above_its_video():
    rankings = np.c_[[-6.0] * 6 + [-3.0] * 4, [-6.0] * 10]
    assert np.array_equal(questions.guessed_answers(rankings) > 0, rankings > -4)
