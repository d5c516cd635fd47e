"""The commands. Each calls the Python function of its name, and prints the result."""

import json
import logging
import os
import signal
import sys
import tomllib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

import actdet
from actdet.api import options
from actdet.api.gathering import gather_into
from actdet.cli.console import Quiet, print_json, print_paths
from actdet.cli.info import print_info
from actdet.cli.parsing import CommandWithPanels, Keywords, command
from actdet.cli.scores import print_diagnosis, print_scores, print_training_scores
from actdet.cli.summary import print_summary, print_transitions
from actdet.cli.timeline import print_timeline
from actdet.errors import IncompleteError, UsageError
from actdet.formats import STANDARD_OUTPUT
from actdet.formats.benchmarks import activitynet
from actdet.inputs import as_paths
from actdet.support.outputs import check_writable
from actdet.support.text import counted, printable
from actdet.support.windows import quoted
from actdet.timeline import UNKNOWN, Timeline

log = logging.getLogger(__name__)

DEFAULT_PREDICTIONS = Path("preds.json")
Result = TypeVar("Result")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
AsTransitions = Annotated[
    bool, typer.Option("--transitions", help="Instead, count which label follows which.")
]

app = typer.Typer(
    help="Find actions in untrimmed video. Start with: actdet detect video.mp4",
    epilog="Add --debug to any command to see the traceback of an error.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
weights_app = typer.Typer(help="List, download or import weights.", no_args_is_help=True)
app.add_typer(weights_app, name="weights")


def _call_and_show(call: Callable[[], Result], show: Callable[[Result], None]) -> None:
    """Shows the result even if some inputs failed, and then lets that failure end the run."""
    try:
        result = call()
    except IncompleteError as error:
        show(error.result)
        raise
    show(result)


@command(
    app,
    "extract",
    options.ExtractOptions,
    examples=["actdet extract video.mp4", "actdet extract videos/ --backbone i3d+siglip2"],
)
def extract(keywords: Keywords) -> None:
    """Write a feature file for each video, and print its path."""
    _call_and_show(lambda: actdet.extract(**keywords), lambda paths: print_paths(paths.values()))


@command(
    app,
    "detect",
    options.DetectOptions,
    examples=[
        'actdet detect video.mp4 --find "a dog jumps into water"',
        "actdet detect videos/ --model detector.safetensors -o found.csv",
    ],
)
def detect(keywords: Keywords, as_json: AsJson = False) -> None:
    """Find actions, print the timeline and write it to a file.

    Without -o or --json, the timeline is added to preds.json.
    """

    def show(timeline: Timeline) -> None:
        print_timeline(timeline)
        if UNKNOWN in timeline.labels and timeline.made_by.is_search:
            log.info(
                '"%s" is any movement. To tell what it is, describe it with --find, point to an '
                "example with --like, or label some and run `actdet train`.",
                UNKNOWN,
            )

    _make_timeline(actdet.detect, keywords, show, as_json)


@command(
    app,
    "track",
    options.TrackOptions,
    examples=[
        "actdet track door.mp4",
        "actdet track mouse.mp4 --actors 1 --zone centre=320,240,100 -o m.json -o m.paths.png",
    ],
)
def track(keywords: Keywords, as_json: AsJson = False) -> None:
    """Follow each actor on a fixed camera, and time its presence, movement and zones.

    Without --actors, each visit is an actor. Without -o, the timeline goes to preds.json.
    """

    def show(timeline: Timeline) -> None:
        print_summary(actdet.summarise(timeline))
        speeds = sorted({x.moving_speed for x in timeline.videos.values() if x.moving_speed})
        if speeds and "moving_speed" not in keywords:
            stated = " to ".join(f"{x:g}" for x in dict.fromkeys([speeds[0], speeds[-1]]))
            log.info(
                "Moving is over %s pixels a second, which is half an actor's length. To compare "
                "videos, give them all the same --moving-speed.",
                stated,
            )

    _make_timeline(actdet.track, keywords, show, as_json)


@command(
    app,
    "watch",
    options.WatchOptions,
    examples=[
        'actdet watch rtsp://camera.local/stream --find "a person falls" -o events.json',
        "actdet watch 0 --zone door=0,0,200,480",
    ],
)
def watch(keywords: Keywords) -> None:
    """Find actions in live video, and print a line of JSON as each starts and ends.

    With --zone, or with --actors and no search, the labels are those of track.
    """
    with actdet.watch(**keywords) as events, ExitStack() as stack:

        def stop(*_: object) -> None:
            events.stop()
            stack.close()  # a second Ctrl-C does not wait

        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, stop))
        for event in events:
            try:
                print(json.dumps(event.as_json()), flush=True)
            except BrokenPipeError:  # the reader has ended, as at Ctrl-C
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                events.stop()


def _make_timeline(
    make: Callable[..., Timeline],
    keywords: Keywords,
    show: Callable[[Timeline], None],
    as_json: bool,
) -> None:
    outputs = as_paths(keywords.get("output", ()))
    if as_json and STANDARD_OUTPUT in outputs:
        raise UsageError("--json and -o - both print the timeline. Give one of them.")
    if gathers := not (outputs or as_json):
        check_writable(DEFAULT_PREDICTIONS)

    def finish(timeline: Timeline) -> None:
        if not timeline.videos:
            return
        gathered = gather_into(DEFAULT_PREDICTIONS, timeline) if gathers else 0
        if as_json:
            print(activitynet.render(timeline, Path()).decode(), end="", flush=True)
        elif STANDARD_OUTPUT not in outputs:
            show(timeline)
        if gathered > len(timeline.videos):
            log.info("Added to %s, which holds %s", DEFAULT_PREDICTIONS, counted(gathered, "video"))
        elif files := [str(x) for x in outputs + [DEFAULT_PREDICTIONS] * gathers if x.is_file()]:
            log.info("Wrote %s", ", ".join(files))

    _call_and_show(lambda: make(**keywords), finish)


def _parse_settings(texts: list[str]) -> dict[str, Any]:
    """Each value is read as TOML, or else taken as a plain string."""
    settings = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise UsageError(f"--set {text}: write NAME=VALUE, such as epochs=50.")
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"value = {value}")["value"]
        settings[name.replace("-", "_")] = value
    return settings


@command(
    app,
    "train",
    options.TrainOptions,
    examples=[
        "actdet train videos/ --labels labels.csv",
        "actdet train videos/ --labels study.boris --folds 5 -o mice.safetensors",
    ],
    parsers={"settings": _parse_settings},
)
def train(keywords: Keywords) -> None:
    """Train a detector on your own labels."""

    def show(training: "actdet.Training") -> None:
        print_training_scores(training, is_grouped="group" in keywords)
        if predictions := training.held_out_predictions:
            print(
                f"Wrote {printable(str(predictions))}, with all the predictions that were scored."
            )
        path = printable(str(training.path))
        print(f"Wrote {path} (epoch {training.epoch}, threshold {training.threshold}). To use it:")
        proposals = "".join(f" --{x} FILE" for x in ("proposals", "tracks") if x in keywords)
        inputs = "NPY_FILE_OR_FOLDER" if training.needs_arrays else "VIDEO"
        print(f"actdet detect --model {quoted(path)}{proposals} {inputs}", flush=True)

    _call_and_show(lambda: actdet.train(**keywords), show)


def _parse_tiou(texts: list[str]) -> list[float]:
    text = ",".join(texts)
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise UsageError(f"--tiou {text}: give numbers and commas, such as 0.3,0.5.") from None


@command(
    app,
    "eval",
    options.EvaluateOptions,
    examples=[
        "actdet eval preds.json labels.csv",
        "actdet eval preds.json labels.csv --tiou 0.3,0.5 --diagnose",
    ],
    parsers={"tiou": _parse_tiou},
)
def evaluate(keywords: Keywords, as_json: AsJson = False) -> None:
    """Score a timeline against labels."""
    scores = actdet.evaluate(**keywords)
    if as_json:
        print_json(asdict(scores))
    else:
        print_scores(scores, f"on {counted(scores.videos, 'video')}, {scores.protocol} protocol")
        if scores.diagnosis:
            print_diagnosis(scores.diagnosis)
    for note in scores.notes:
        log.warning("%s", note)


@command(
    app,
    "report",
    options.ReportOptions,
    examples=[
        "actdet report preds.json",
        "actdet report preds.json --labels labels.csv",
        "actdet report videos/",
    ],
)
def report(keywords: Keywords) -> None:
    """Write a page on which to check and correct a timeline, or to label videos."""

    def show(path: Path | None) -> None:
        if path:
            log.info("Wrote %s. Open it in a browser.", path)

    _call_and_show(lambda: actdet.report(**keywords), show)


@command(
    app,
    "convert",
    options.ConvertOptions,
    examples=[
        "actdet convert preds.json subtitles.vtt",
        "actdet convert preds.json figure.png --labels labels.csv",
    ],
)
def convert(keywords: Keywords) -> None:
    """Write labels or predictions in another format, or draw them."""
    actdet.convert(**keywords)


@command(
    app,
    "summary",
    options.SummaryOptions,
    examples=[
        "actdet summary preds.json --threshold 0.5 -o summary.xlsx",
        "actdet summary labels.csv --videos videos/ --bin 300 --merge-gap 1",
    ],
)
def summary(keywords: Keywords, transitions: AsTransitions = False) -> None:
    """Count and time each label in each video."""
    show: Callable[[Any], None] = print_transitions if transitions else print_summary
    rows = (actdet.transitions if transitions else actdet.summarise)(**keywords)
    if "output" not in keywords:
        show(rows)
    elif (output := Path(keywords["output"])) != STANDARD_OUTPUT:
        log.info("Wrote %s", output)


@command(
    app,
    "clips",
    options.ClipsOptions,
    examples=["actdet clips preds.json --only jump --margin 1"],
)
def clips(keywords: Keywords) -> None:
    """Cut the segments out as MP4 files, and print their paths."""
    _call_and_show(lambda: actdet.clips(**keywords), print_paths)


@command(
    app,
    "info",
    options.InfoOptions,
    examples=["actdet info detector.safetensors", "actdet info labels.csv --json"],
)
def info(keywords: Keywords, as_json: AsJson = False) -> None:
    """Show what a detector, feature file, timeline or video holds."""
    facts = actdet.info(**keywords)
    if as_json:
        print_json(facts)
    else:
        print_info(facts)


@weights_app.command("list")
def list_weights() -> None:
    """Show each backbone's weights, and where they are on this machine."""
    from actdet import weights

    for source in weights.sources().values():
        place = printable(str(weights.locate(source) or "not downloaded"))
        print(f"{source.name}: {source.about} ({source.licence})")
        print(f"  from: {source.url}\n  here: {place}")


@weights_app.command(
    "fetch", cls=CommandWithPanels, epilog="actdet weights fetch i3d siglip2 smolvlm"
)
def fetch_weights(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="From weights list, or a backbone. Default: i3d"),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Download weights for later use offline, and print their paths."""
    from actdet import weights
    from actdet.backbones import BACKBONES, load_backbone
    from actdet.backbones.smolvlm import SmolVlm

    sources = weights.sources()
    for name in names or ["i3d"]:
        if name not in (known := [*BACKBONES, "smolvlm", *sources]):
            raise UsageError(f"{name}: use one of {', '.join(known)}.")
        source = SmolVlm().source if name == "smolvlm" else sources.get(name)
        print_paths([weights.fetch(source or load_backbone(name).source)])


@command(
    weights_app,
    "import",
    options.ImportWeightsOptions,
    examples=["actdet weights import pdan.pt --rate 24 --stride 8"],
)
def import_weights(keywords: Keywords) -> None:
    """Turn a trained PDAN into a detector for .npy features, and print its path.

    The authors' Charades features have --rate 24 --stride 8. Without these, detect asks for them.
    """
    print_paths([actdet.import_weights(**keywords)])
