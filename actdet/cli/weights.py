from pathlib import Path
from typing import Annotated

import typer

import actdet
from actdet.cli.options import Rate, Stride, Window
from actdet.errors import UsageError
from actdet.support.text import printable

app = typer.Typer(help="List, download or import weights.", no_args_is_help=True)


@app.command("list")
def list_weights() -> None:
    """Show each backbone's weights, and where they are on this machine."""
    from actdet import weights

    for source in weights.sources().values():
        place = printable(str(weights.locate(source) or "not downloaded"))
        print(f"{source.name}: {source.about} ({source.licence})")
        print(f"  from: {source.url}\n  here: {place}")


@app.command()
def fetch(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="From weights list, or a backbone. Default: i3d"),
    ] = None,
) -> None:
    """Download weights now, for later use without a network, and print their paths."""
    from actdet import weights
    from actdet.backbones import BACKBONES, load_backbone

    sources = weights.sources()
    for name in names or ["i3d"]:
        if name not in (*BACKBONES, *sources):
            raise UsageError(f"{name}: use one of {', '.join([*BACKBONES, *sources])}.")
        source = sources.get(name) or load_backbone(name).source
        print(printable(str(weights.fetch(source))))


@app.command("import")
def import_weights(
    state_dict: Annotated[
        Path, typer.Argument(metavar="STATE_DICT", help="Saved by the code of PDAN's authors.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: detector.safetensors"),
    ] = None,
    flow: Annotated[
        Path | None, typer.Option(metavar="STATE_DICT", help="That of a second, flow stream.")
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A name per line. Default: c000, c001, ...")
    ] = None,
    rate: Rate = None,
    stride: Stride = None,
    window: Window = None,
) -> None:
    """Turn a trained PDAN into a detector file for bare .npy features, and print its path.

    The authors' Charades features have --rate 24 --stride 8. Without these, detect asks for them.
    """
    path = actdet.import_weights(
        state_dict, output, flow=flow, classes=classes, rate=rate, stride=stride, window=window
    )
    print(printable(str(path)))
