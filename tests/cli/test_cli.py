import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from factories import noise_video, write_labels

import actdet


def results(path="preds.json"):
    return json.loads(Path(path).read_text())["results"]


def imported_by(line):
    command = [sys.executable, "-X", "importtime", "-m", "actdet", *line.split()]
    run = subprocess.run(command, check=True, capture_output=True, text=True)
    return {row.rpartition("|")[2].strip() for row in run.stderr.splitlines()}


@pytest.mark.parametrize("model", ["pdan", "tb-ssad"])
def test_the_three_lines(cli, model):
    noise_video("video.mp4", 40)
    assert cli("extract", "video.mp4")[:2] == (0, "features/video.npz\n")
    status, output, messages = cli("detect", "--model", model)
    best = results()["video"][0]
    assert status == 0
    assert output.startswith("video (0:01.6): ")
    assert best["label"] in output
    assert f"ready {model}" in messages
    assert "\x1b" not in output + messages
    Path("gt.json").write_text(json.dumps({"database": {"video": {"annotations": [best]}}}))
    status, output, _ = cli("eval", "preds.json", "gt.json", "--json")
    assert (status, json.loads(output)["average_map"]) == (0, 1)


def test_the_default_file_gathers_runs_and_is_never_lost(cli):
    for name in ["a.mp4", "b.mp4", "other/a.mp4", "a.mp4"]:
        messages = cli("detect", noise_video(name, seed=sum(name.encode())))[2]
    assert "Added to preds.json, which holds 3 videos" in messages
    assert [name.partition("~")[0] for name in results()] == ["a", "b", "a"]
    gathered = Path("preds.json").read_text()
    cli("detect", "b.mp4", "--threshold", "0.1")
    Path("preds.json").write_text("my notes")
    cli("detect", "b.mp4", "--model", "tb-ssad")
    assert list(results()) == ["b"]
    assert Path("preds.1.json").read_text() == gathered
    assert Path("preds.2.json").read_text() == "my notes"


def test_outputs_by_extension_and_to_standard_output(cli):
    options = "--threshold", "0", "-o", "out/t.json", "-o", "t.CSV", "-o", "-"
    status, output, _ = cli("detect", noise_video("v.mp4"), *options)
    assert (status, output) == (0, Path("t.CSV").read_text())
    assert len(list(csv.DictReader(output.splitlines()))) == len(results("out/t.json")["v"]) > 0
    assert not Path("preds.json").exists()


def test_a_video_and_its_features_are_one_input(cli):
    cli("extract", noise_video("day/v.mp4"))
    assert cli("detect", ".")[0] == 0
    assert list(results()) == ["day/v"]


@pytest.mark.parametrize("command", ["extract", "detect"])
@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "empty"), (b"text" * 99, "not a video")]
)
def test_a_bad_file_is_an_error_and_stops_no_other(cli, command, content, cause):
    if content is not None:
        Path("bad.mp4").write_bytes(content)
    status, output, messages = cli(command, "bad.mp4")
    [error] = [line for line in messages.splitlines() if line.startswith("error")]
    assert (status, output) == (1, "")
    assert error.startswith("error: bad.mp4: ")
    assert cause in error
    assert {path.name for path in Path().iterdir()} <= {"bad.mp4"}

    status, output, _ = cli(command, "bad.mp4", noise_video("good.mp4"))
    assert (status, "good" in output) == (1, True)
    assert [path.name for path in Path("features").iterdir()] == ["good.npz"]


def test_a_cut_video_never_passes_for_whole(cli):
    path = noise_video("v.mkv", 100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    assert [cli("extract", path)[0] for _ in range(2)] == [1, 1]
    status, output, _ = cli("detect")
    assert (status, "not readable from 0:01" in output) == (1, True)
    assert actdet.read("preds.json").videos["v"].lost[0][1] == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(
    "line",
    [
        "detect",
        "detect v.mp4 --model pdna",
        "detect v.mp4 --threshold 2",
        "detect v.mp4 -o out.doc",
        "detect v.mp4 --find=",
        "extract",
        "extract v.mp4 --view left",
        "extract v.mp4 --stride 0",
        "extract v.mp4 --backbone vit",
        "extract v.mp4 --streams depth",
        "extract v.mp4 --device cuda:99",
        "extract v.mp4 --precision fp16 --device cpu",
        "extract v.mp4 -o l.csv",
        "train v.mp4",
        "train v.mp4 --labels l.csv -o l.csv",
        "eval l.csv l.csv --tiou 30",
        "eval l.csv l.csv --tiou high",
        "eval l.csv l.csv --protocol coco",
        "convert l.csv ./l.csv",
        "weights fetch vit",
    ],
)
def test_wrong_usage_exits_with_2_and_writes_nothing(cli, line):
    files = {noise_video("v.mp4"), write_labels("l.csv", [("v", "a", 0, 1)])}
    status, output, messages = cli(*line.split())
    assert (status, output, set(Path().iterdir())) == (2, "", files)
    assert "error" in messages.lower()


def test_a_traceback_needs_debug(cli):
    assert cli("convert", "no\x1b[2J.csv", "x.json")[::2] == (
        1,
        "error: no\\x1b[2J.csv: cannot be read: no such file.\n",
    )
    with pytest.raises(actdet.ActdetError):
        cli("convert", "no.csv", "x.json", "--debug")


@pytest.mark.parametrize("line", ["--help", "detect --help", "eval l.csv l.csv", "convert l.csv -"])
def test_light_commands_do_not_import_torch(line):
    write_labels("l.csv", [("v", "a", 0, 1)])
    imported = imported_by(line)
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "av"}


@pytest.mark.parametrize("model", ["pdan", "tb-ssad"])
def test_detection_in_stored_features_imports_no_large_library(model):
    actdet.detect(noise_video("v.mp4"), model=model)
    assert not imported_by(f"detect --model {model}") & {"torch", "openvino", "pandas", "scipy"}


COMMANDS = "extract detect train eval report convert summary clips weights:import weights:fetch"


@pytest.mark.parametrize("command", [name.split(":") for name in COMMANDS.split()], ids=" ".join)
def test_help_fits_80_columns_and_its_examples_use_real_options(cli, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    status, output, _ = cli(*command, "--help")
    options, _, examples = output.partition("\nExamples:\n")
    assert status == 0
    assert output.isascii()
    assert max(map(len, output.splitlines())) <= 80
    assert examples.startswith(f"  actdet {' '.join(command)} ")
    for flag in re.findall(r" (--?[a-z-]+)", examples):
        assert re.search(rf"^  (-\w, )?{flag}\b", options, re.MULTILINE)


def test_help_has_panels_with_the_everyday_options_first(cli):
    _, output, _ = cli("detect", "--help")
    order = ["Options:", "--model", "without training:", "--find ", "Hardware:", "--device"]
    places = [output.index(text) for text in order]
    assert places == sorted(places)
    assert "[NAME=]VIDEO@START-END" in output


def test_brackets_in_a_message_are_not_markup(cli):
    assert "--[/bold]" in cli("detect", "--[/bold]")[2]
    assert "[red]x.csv" in cli("convert", "[red]x.csv", "-")[2]


def test_every_public_name_exists():
    assert all(getattr(actdet, name) for name in actdet.__all__)
    assert actdet.eval is actdet.evaluate
