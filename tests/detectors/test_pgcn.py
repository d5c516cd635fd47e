"""P-GCN, and labels for whole videos."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import labelled_features, write_labels

import actdet
from actdet.detectors.pgcn import graph
from actdet.detectors.pgcn.graph import NONE, neighbours, pooled, sample


def test_neighbours_overlap_much_or_are_the_nearest_that_do_not():
    spans = np.array([[10, 20], [11, 20], [10, 24], [15, 30], [20, 22], [0, 9], [50, 60.0]])
    assert neighbours(spans)[0].tolist() == [1, 2, *[NONE] * 6, 4, 5]
    assert (neighbours(spans[:1]) == NONE).all()


def test_a_graph_built_in_blocks_is_the_whole_graph(monkeypatch):
    rng = np.random.default_rng(0)
    spans = np.cumsum([rng.uniform(0, 500, 300), rng.uniform(4, 6, 300)], axis=0).T
    whole = neighbours(spans)
    monkeypatch.setattr(graph, "NEARBY", 40)
    assert (neighbours(spans) == whole).all()


def test_only_neighbours_that_exist_are_drawn():
    spans, rng = np.array([[0, 10], [0, 9], [20, 30], [0, 100.0]]), np.random.default_rng(0)
    assert [set(row) for row in sample(spans, np.array([0, 3]), 50, rng)] == [{1, 2}, {NONE}]


def test_pooling_takes_the_maximum_before_inside_and_after():
    maxima = pooled(torch.arange(20.0)[:, None], np.array([[8, 12], [0, 20.0]]))
    assert maxima[..., 0].tolist() == [[7, 11, 13], [0, 19, 19]]


def write_proposals(path, rows):
    """Each action a little too late, a part of it and its surroundings, without labels."""
    results = {}
    for video, _, start, end in rows:
        late = (end - start) / 8
        spans = (start + late, end + late), (start, start + 0.6), (end + 0.5, end + 1.5)
        results.setdefault(video, []).extend({"segment": span, "score": 0.5} for span in spans)
    Path(path).write_text(json.dumps({"results": results}))
    return path


@pytest.mark.parametrize("uncertainty", [True, False])
def test_proposals_from_a_file_are_named_and_moved_onto_the_actions(uncertainty, cli):
    old, new = labelled_features("old"), labelled_features("new", videos=3, seed=1)
    proposals, labels = write_proposals("p.json", old + new), write_labels("l.csv", old + new)
    settings = {"uncertainty": uncertainty}
    path = actdet.train("old", labels, model="p-gcn", proposals=proposals, settings=settings).path
    found = actdet.detect("new", model=path, proposals=proposals, threshold=0)
    assert actdet.evaluate(found, labels, tiou=[0.8]).map[0] > 0.7
    assert all(bool(s.start_interval) == uncertainty for _, s in found.rows())

    status, _, messages = cli("detect", "new", "--model", path)
    assert (status, "Give --proposals" in messages) == (2, True)
    status, output, messages = cli(
        "detect", "new", "--model", path, "--proposals", write_proposals("few.json", new[:4])
    )
    assert (status, "new0" in output) == (1, True)
    assert "few.json: does not list the video new1" in messages


def test_a_videos_two_best_classes_name_its_segments(brief):
    labels = write_labels("l.csv", labelled_features("old"))
    path = actdet.train("old", labels, model="tb-ssad").path
    classes = [
        {"label": name, "score": score} for name, score in zip("xyz", (0.1, 0.5, 0.25), strict=True)
    ]
    Path("v.json").write_text(json.dumps({"results": {"old0": classes}}))
    plain, named = (
        actdet.detect("old/old0.npz", model=path, threshold=0, video_labels=file).videos["old0"]
        for file in (None, "v.json")
    )
    best = plain.segments[0]
    same = [
        (s.label, s.score) for s in named.segments if (s.start, s.end) == (best.start, best.end)
    ]
    assert same == [
        ("y", pytest.approx(best.score / 2, 1e-4)),
        ("z", pytest.approx(best.score / 4, 1e-4)),
    ]
