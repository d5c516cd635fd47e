import shlex
from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.common import Device, Precision, Subset, call_and_show
from actdet.cli.evaluate import print_scores
from actdet.text import counted, printable


def run(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Videos, feature files or folders.")
    ],
    labels: Annotated[
        Path,
        typer.Option(metavar="FILE", help="CSV (video,label,start_s,end_s) or ActivityNet JSON."),
    ],
    subset: Subset = None,
    model: Annotated[str, typer.Option(metavar="NAME", help="pdan or tb-ssad.")] = "pdan",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: detector.safetensors"),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="One seed gives one detector.")] = 0,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Train a detector on your own labels."""
    call_and_show(
        lambda: actdet.train(
            inputs,
            labels,
            subset=subset,
            model=model,
            output=output,
            seed=seed,
            precision=precision,
            device=device,
        ),
        _print_training,
    )


def _print_training(training: "actdet.Training") -> None:
    videos = counted(len(training.kept_aside), "video")
    scope = f"kept aside from {videos}" if training.kept_aside else "that was trained on"
    print_scores(training.scores, f"on the footage {scope}")
    path = printable(str(training.path))
    print(f"Wrote {path} (epoch {training.epoch}, threshold {training.threshold}). To use it:")
    print(f"actdet detect --model {shlex.quote(path)} VIDEO", flush=True)
