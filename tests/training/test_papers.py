"""Every table of the two papers, for an epoch on made-up features."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from factories import ROOT

from actdet.detectors import file
from actdet.training.config import config_for

PAPERS = ROOT / "examples/papers"
SCRIPT = runpy.run_path(str(PAPERS / "reproduce.py"))
DATASETS = SCRIPT["load"](PAPERS / "datasets.toml")
TABLES = {path.stem: SCRIPT["load"](path) for path in sorted(PAPERS.glob("tables/*.toml"))}
CASES = sorted(
    {(t, name) for t in TABLES for row in TABLES[t]["rows"] for name in row["published"]}
)


def make_up(dataset):
    """Two streams of two videos, and their labels, proposals and whole-video labels."""
    step_s = dataset["timing"]["stride"] / dataset["timing"]["rate"]
    spans = step_s * np.array([[10.5, 30], [50, 90]])
    labels = {}
    for subset in dataset["subsets"]:
        for stream in ("rgb", "flow"):
            Path("features", stream).mkdir(parents=True, exist_ok=True)
            np.save(f"features/{stream}/{subset}.npy", np.random.default_rng(0).random((140, 8)))
        unit = dataset.get("label_rate", 1)
        actions = [[index, *(unit * span)] for index, span in enumerate(spans)]
        labels[subset] = {"subset": subset, "duration": 141 * step_s * unit, "actions": actions}
    Path("labels.json").write_text(json.dumps(labels))
    proposals = [{"segment": list(span + shift), "score": 1} for span in spans for shift in (0, 2)]
    for name, entries in (("proposals", proposals), ("classes", [{"label": "c000", "score": 1}])):
        Path(f"{name}.json").write_text(json.dumps({"results": dict.fromkeys(labels, entries)}))


@pytest.mark.parametrize(("table", "dataset"), CASES)
def test_each_row_is_trained_and_scored_beside_its_published_figure(table, dataset, capsys):
    make_up(DATASETS[dataset])
    extras = "--proposals proposals.json --video-labels classes.json --set epochs=1 --set width=8"
    SCRIPT["main"]([table, dataset, "features", "labels.json", *extras.split()])
    rows = [row for row in TABLES[table]["rows"] if dataset in row["published"]]
    printed = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [cells[0] for cells in printed] == [row["name"] for row in rows]
    assert all(0 <= float(value) <= 100 for cells in printed for value in cells[-1].split(" / "))
    detectors = [file.load(path) for path in Path("detectors").rglob("*.safetensors")]
    assert len({json.dumps(d.ensemble.describe()) for d in detectors}) == len(rows)


@pytest.mark.parametrize("model", ["pdan", "tb-ssad", "p-gcn"])
def test_the_configs_keep_the_papers_settings(model):
    plan = config_for(None, PAPERS / f"{model}.toml", {})
    assert (plan.model, plan.adapt, plan.features["flow"]) == (model, False, "tvl1")
