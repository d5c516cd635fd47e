"""Trains and scores each row of a paper's table, and prints the result beside the published one.

python examples/papers/reproduce.py pdan-1 charades FEATURES charades.json
"""

import argparse
import logging
import tomllib
from dataclasses import replace
from pathlib import Path

import actdet

HERE = Path(__file__).parent


def load(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def despite_failures(function, *arguments, **options):
    """Calls `function`, and goes on without the videos that failed, which it has logged."""
    try:
        return function(*arguments, **options)
    except actdet.IncompleteError as error:
        return error.result


def files_of(folder, labels, subset):
    names = {name for name, video in labels.videos.items() if video.subset == subset}
    return [path for path in sorted(folder.rglob("*.*")) if path.name.split(".")[0] in names]


def measure(row, config, dataset, arguments):
    """Trains the detector of one row, and scores it on the data set's test subset."""
    labels = actdet.read(arguments.labels, label_rate=dataset.get("label_rate"))
    training, test = dataset["subsets"]
    training_files, test_files = (files_of(arguments.inputs, labels, s) for s in (training, test))
    is_npy = any(path.suffix == ".npy" for path in training_files)
    stated = {key: getattr(arguments, key) for key in ("rate", "stride") if getattr(arguments, key)}
    proposals = arguments.proposals if load(config)["model"] == "p-gcn" else None
    name = "".join(c if c.isalnum() else "-" for c in f"{arguments.dataset} {row['name']}".lower())
    detector = arguments.output / arguments.table / f"{name}.safetensors"
    despite_failures(
        actdet.train,
        training_files,
        labels,
        subset=training,
        all_coded=True,
        output=detector,
        config=config,
        settings=dataset.get("set", {})
        | row.get("set", {})
        | tomllib.loads("\n".join(arguments.set)),
        streams=row.get("streams", dataset.get("streams")),
        proposals=proposals,
        **(dataset["timing"] | stated if is_npy else {}),
    )
    found = despite_failures(
        actdet.detect,
        test_files,
        model=detector,
        threshold=0,
        proposals=proposals,
        video_labels=arguments.video_labels if row.get("video_labels") else None,
    )
    implies = dataset.get("implies", {})
    for video in found.videos.values():
        video.segments += [
            replace(s, label=implies[s.label]) for s in video.segments if s.label in implies
        ]
    options = {"tiou": dataset["tiou"]} if "tiou" in dataset else {}
    protocol = arguments.protocol or dataset["protocol"]
    return actdet.evaluate(found, labels, subset=test, protocol=protocol, **options)


def format_scores(scores, shown):
    by_tiou = dict(zip(scores.tiou, scores.map, strict=True)) | {"average": scores.average_map}
    values = [by_tiou[key] for key in shown] if shown else [scores.frame_map]
    return " / ".join(f"{100 * value:.1f}" for value in values)


def parse(command_line):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=sorted(path.stem for path in HERE.glob("tables/*.toml")))
    parser.add_argument("dataset", choices=load(HERE / "datasets.toml"))
    parser.add_argument("inputs", type=Path, help="a folder of features or of videos")
    parser.add_argument("labels", type=Path)
    parser.add_argument("--proposals", help="for P-GCN; without them, a Tb-SSAD proposes")
    parser.add_argument("--video-labels", help="for the rows with outside labels")
    parser.add_argument("--protocol", help="in place of the data set's")
    parser.add_argument("--rate", type=float, help="in place of the data set's")
    parser.add_argument("--stride", type=int, help="in place of the data set's")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--output", type=Path, default=Path("detectors"))
    arguments = parser.parse_args(command_line)
    table = load(HERE / "tables" / f"{arguments.table}.toml")
    rows = [row for row in table["rows"] if arguments.dataset in row["published"]]
    if not rows:
        datasets = sorted({name for row in table["rows"] for name in row["published"]})
        parser.error(f"{arguments.table} has figures for {', '.join(datasets)} only")
    if any(row.get("video_labels") for row in rows) and not arguments.video_labels:
        parser.error(f"{arguments.table} needs --video-labels")
    return arguments, table, rows


def main(command_line=None):
    arguments, table, rows = parse(command_line)
    dataset = load(HERE / "datasets.toml")[arguments.dataset]
    shown = table.get("shown", [])
    metric = f"mAP at {' / '.join(map(str, shown))}" if shown else "frame mAP"
    print(f"| Method | Published {metric} | Measured |\n|---|---|---|")
    for row in rows:
        scores = measure(row, HERE / row.get("config", table["config"]), dataset, arguments)
        published = row["published"][arguments.dataset]
        published = " / ".join(map(str, published)) if shown else published
        print(f"| {row['name']} | {published} | {format_scores(scores, shown)} |", flush=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        main()
    except actdet.ActdetError as error:
        raise SystemExit(f"error: {error}") from None
