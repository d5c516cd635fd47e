from typing import Annotated

import typer

from actdet.errors import UsageError
from actdet.text import printable

app = typer.Typer(help="List or download the backbones' weights.", no_args_is_help=True)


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
        typer.Argument(metavar="[NAME]...", help="From weights list, or i3d (default) or xclip."),
    ] = None,
) -> None:
    """Download weights now, for later use without a network, and print their paths."""
    from actdet import weights
    from actdet.features.backbones import BACKBONES, load_backbone

    sources = weights.sources()
    for name in names or ["i3d"]:
        if name not in (*BACKBONES, *sources):
            raise UsageError(f"{name}: use one of {', '.join([*BACKBONES, *sources])}.")
        source = sources.get(name) or load_backbone(name).source
        print(printable(str(weights.fetch(source))))
