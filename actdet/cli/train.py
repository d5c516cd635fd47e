import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

import actdet
from actdet.cli.evaluate import print_scores
from actdet.cli.options import (
    Device,
    Fast,
    Fps,
    LabelRate,
    PointWidth,
    Precision,
    Proposals,
    Rate,
    Stride,
    Subset,
    Tiers,
    Window,
    call_and_show,
    with_standard_input,
)
from actdet.errors import UsageError
from actdet.formats.read_options import POINT_WIDTH_S
from actdet.support.text import counted, printable


def run(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Videos, feature files or folders.")
    ],
    labels: Annotated[
        Path,
        typer.Option(metavar="FILE", help="A sheet of video,label,start_s,end_s, or a tool's own."),
    ],
    subset: Subset = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="pyramid (default), pdan, tb-ssad or p-gcn.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: detector.safetensors"),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="One seed gives one detector.")] = 0,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="Cross-validate first, in K more trainings.")
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="As in extract. Default: the features', or i3d."),
    ] = None,
    streams: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="rgb, flow or rgb+flow. Default: the features', or rgb."),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, in TOML.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change one setting. May be repeated."),
    ] = None,
    proposals: Proposals = None,
    rate: Rate = None,
    stride: Stride = None,
    window: Window = None,
    label_rate: LabelRate = None,
    point_width: PointWidth = POINT_WIDTH_S,
    tiers: Tiers = None,
    all_coded: Annotated[
        bool,
        typer.Option("--all-coded", help="Videos without a stated span were coded to the end."),
    ] = False,
    fast: Fast = False,
    fps: Fps = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Train a detector on your own labels."""
    call_and_show(
        lambda: actdet.train(
            with_standard_input(inputs),
            labels,
            subset=subset,
            model=model,
            output=output,
            seed=seed,
            folds=folds,
            config=config,
            settings=dict(map(_setting, settings or [])),
            proposals=proposals,
            backbone=backbone,
            streams=streams,
            rate=rate,
            stride=stride,
            window=window,
            label_rate=label_rate,
            point_width=point_width,
            tiers=tiers or [],
            precision=precision,
            device=device,
            fast=fast,
            fps=fps,
            all_coded=all_coded,
        ),
        lambda training: _print_training(training, needs_proposals=proposals is not None),
    )


def _setting(text: str) -> tuple[str, Any]:
    """The value is TOML, or else a word."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set {text}: write NAME=VALUE, such as epochs=50.")
    try:
        return name.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.replace("-", "_"), value


def _print_training(training: "actdet.Training", needs_proposals: bool) -> None:
    if validation := training.cross_validation:
        print_scores(validation, f"cross-validated on {counted(validation.videos, 'video')}")
    else:
        videos = counted(len(training.kept_aside), "video")
        scope = f"kept aside from {videos}" if training.kept_aside else "that was trained on"
        print_scores(training.scores, f"on the footage {scope}")
    path = printable(str(training.path))
    print(f"Wrote {path} (epoch {training.epoch}, threshold {training.threshold}). To use it:")
    proposals = " --proposals FILE" if needs_proposals else ""
    print(f"actdet detect --model {shlex.quote(path)}{proposals} VIDEO", flush=True)
