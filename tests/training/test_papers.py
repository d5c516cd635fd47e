"""Every table of the two papers, for an epoch on made-up features.

One epoch gives no score worth checking. So the tests check that each row trains the network that
its name says, and that known detections get the score that is worked out here.
"""

import importlib.util
import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from factories import ROOT

import actdet
from actdet.detectors import file
from actdet.detectors.network import Schedule
from actdet.timeline import StepScores
from actdet.training.config import config_for
from actdet.training.dataset import LabelledSpan

PAPERS = ROOT / "examples/papers"
SPEC = importlib.util.spec_from_file_location("reproduce", PAPERS / "reproduce.py")
reproduce = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(reproduce)
DATASETS = reproduce.load(PAPERS / "datasets.toml")
TABLES = {path.stem: reproduce.load(path) for path in sorted(PAPERS.glob("tables/*.toml"))}
CASES = sorted(
    {(t, name) for t in TABLES for row in TABLES[t]["rows"] for name in row["published"]}
)


def step_of(dataset):
    return dataset["timing"]["stride"] / dataset["timing"]["rate"]


def make_up(dataset):
    """Two streams of two videos, and their labels, proposals and whole-video labels."""
    step_s = step_of(dataset)
    spans = step_s * np.array([[10.3, 30], [50, 90]])
    labels, rng = {}, np.random.default_rng(0)
    for subset in dataset["subsets"]:
        for stream in ("rgb", "flow"):
            Path("features", stream).mkdir(parents=True, exist_ok=True)
            np.save(f"features/{stream}/{subset}.npy", rng.random((140, 8)))
        unit = dataset.get("label_rate", 1)
        actions = [[index, *(unit * span)] for index, span in enumerate(spans)]
        labels[subset] = {"subset": subset, "duration": 141 * step_s * unit, "actions": actions}
    Path("labels.json").write_text(json.dumps(labels))
    proposals = [{"segment": list(span + shift), "score": 1} for span in spans for shift in (0, 2)]
    for name, entries in (("proposals", proposals), ("classes", [{"label": "c000", "score": 1}])):
        Path(f"{name}.json").write_text(json.dumps({"results": dict.fromkeys(labels, entries)}))


def known_detections(step_s):
    """The first action exactly. The second at a tIoU of 0.52, and with one score for all steps."""
    segments = [
        actdet.Segment("c000", 10.3 * step_s, 30 * step_s, 0.9),
        actdet.Segment("c001", 50 * step_s, 70.8 * step_s, 0.8),
    ]
    scores = {"c000": 1.0 * np.isin(np.arange(140), range(11, 30)), "c001": np.ones(140)}
    return actdet.VideoTimeline(
        segments, steps=StepScores.of_labels(step_s * np.arange(141), scores)
    )


# What they score in the columns of each of the papers' tables. By PDAN's rules, steps 11 to 29 are
# the first action and 40 of the 140 are the second, so the frame mAP is (1 + 40/140) / 2.
KNOWN_SCORES = dict.fromkeys((f"pdan-{number}" for number in range(1, 8)), "64.3") | {
    "tb-ssad-1": "100.0 / 100.0 / 100.0 / 50.0 / 50.0",  # at tIoU 0.3 to 0.7
    "tb-ssad-2": "100.0 / 50.0 / 50.0 / 55.0",  # at 0.5, 0.75 and 0.95, and the mean of ten
    "tb-ssad-3": "100.0",  # at 0.5
}


def settings_named(name):
    """The architecture and the settings that a row's name stands for in its paper."""
    base, *additions = name.split(",")[0].split("+")
    if base == "P-GCN":
        return "p-gcn", {"uncertainty": "Uty" in additions}
    frameworks = {"Main stream": "main", "De-SSAD": "de-ssad", "Two branches": "tb-ssad"}
    if base == "Tb-SSAD" or base in frameworks:
        parts = {"kl_loss": "KL loss", "voting": "voting", "reliability": "reliability"}
        return "tb-ssad", {
            "framework": frameworks.get(base, "tb-ssad"),
            "apff": base == "Tb-SSAD" or "APFF" in additions,
            **{key: bool({"Uty", part} & set(additions)) for key, part in parts.items()},
        }
    kind, variant = re.fullmatch(r"(.*?)(?: \((.*)\))?", base).groups()
    with_attention = {"STCL": (), "Low": (1, 2), "High": (4, 5)}
    return "pdan", {
        "body": {"I3D classifier": "none", "Timeception": "timeception"}.get(kind, "pdan"),
        "blocks": {"3 blocks": 3, "4 blocks": 4, "6 blocks": 6, "Timeception": 3}.get(kind, 5),
        "dilation": kind not in ("Simple", "Residual"),
        "residual": kind not in ("Simple", "Dilation"),
        "attention": () if kind.startswith("NL-") else with_attention.get(variant),
        "non_local": {"NL-T1": "last", "NL-T2": "every"}.get(kind, "none"),
    }


@pytest.mark.parametrize(("table", "dataset"), CASES)
def test_each_row_trains_what_it_names_and_is_scored_as_in_its_paper(
    table, dataset, capsys, monkeypatch
):
    make_up(DATASETS[dataset])
    detect, runs = actdet.detect, []

    def detect_and_replace(files, **options):
        found = detect(files, **options)
        [(name, video)] = found.videos.items()
        assert (name, video.trained_on) == (DATASETS[dataset]["subsets"][1], False)
        assert video.segments or video.steps
        runs.append((file.load(options["model"]).ensemble, options["video_labels"]))
        return actdet.Timeline({name: known_detections(step_of(DATASETS[dataset]))})

    monkeypatch.setattr(actdet, "detect", detect_and_replace)
    extras = "--proposals proposals.json --video-labels classes.json --set epochs=1 --set width=8"
    reproduce.main([table, dataset, "features", "labels.json", *extras.split()])
    rows = [row for row in TABLES[table]["rows"] if dataset in row["published"]]
    printed = [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    for row, cells, (ensemble, video_labels) in zip(rows, printed, runs, strict=True):
        name, published = row["name"], np.ravel(row["published"][dataset])
        assert cells == [name, " / ".join(map(str, published)), KNOWN_SCORES[table]]
        architecture, settings = settings_named(name)
        assert ensemble.architecture == architecture
        assert ensemble.first.settings.model_dump(include=set(settings)) == settings, name
        rgb_only = name.endswith("RGB") or dataset == "tsu"
        assert list(ensemble.by_stream) == (["rgb"] if rgb_only else ["rgb", "flow"])
        assert bool(video_labels) == name.endswith("outside labels")
    assert len({json.dumps(ensemble.describe()) for ensemble, _ in runs}) == len(rows)


def test_a_method_has_the_same_published_figure_in_every_table():
    figures = defaultdict(set)
    for table in TABLES.values():
        for row in table["rows"]:
            for dataset, values in row["published"].items():
                columns = table.get("shown", ["frame mAP"])
                for column, value in zip(columns, np.ravel(values), strict=False):
                    figures[row["name"], dataset, column].add(value)
    assert figures["PDAN", "charades", "frame mAP"] == {26.5}
    assert {key: values for key, values in figures.items() if len(values) > 1} == {}


SCHEDULES = {
    "pdan": Schedule(
        epochs=300, batch_size=32, learning_rate=1e-3, decay="plateau", decay_factor=0.3
    ),
    "tb-ssad": Schedule(epochs=30, batch_size=48, learning_rate=1e-4),
    "p-gcn": Schedule(
        epochs=70,
        batch_size=32,
        optimiser="sgd",
        learning_rate=0.01,
        weight_decay=5e-4,
        decay="steps",
        decay_epochs=15,
    ),
}


@pytest.mark.parametrize("model", SCHEDULES)
def test_the_configs_keep_the_papers_settings(model):
    config = config_for(None, PAPERS / f"{model}.toml", {})
    assert (config.model, config.adapt, config.features.flow) == (model, False, "tvl1")
    span = LabelledSpan("v", {"rgb": np.zeros((9, 1024))}, np.arange(10.0), [])
    settings, schedule = config.resolve([span], ["a"])
    # The defaults of an architecture are its paper's, whose sizes its own tests check.
    assert settings == config.architecture(inputs=1024, classes=1)
    assert schedule == SCHEDULES[model]
