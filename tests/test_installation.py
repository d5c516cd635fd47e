"""actdet as users get it: installed away from the checkout, and through the examples."""

import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from factories import ROOT, noise_video

import actdet


def run(*command, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path} | variables
    return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)


def succeed(*command, **variables):
    result = run(*command, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_detects_with_both_ready_detectors(source, tmp_path):
    if source == "wheel":
        succeed(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
        [package] = Path("dist").glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target", "site"
    succeed(sys.executable, "-m", "pip", "install", *options, package)
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    where = "from actdet.support.files import shipped; print(shipped('pdan.safetensors'))"
    assert Path(succeed(sys.executable, "-c", where, **installed)).is_relative_to(tmp_path)
    noise_video("v.mp4", 64)
    for model in ("pdan", "tb-ssad"):
        succeed("site/bin/actdet", "detect", "v.mp4", "--model", model, **installed)
        timeline = actdet.read("preds.json")
        assert (timeline.made_by.architecture, bool(timeline.rows())) == (model, True)


def test_the_dockerfiles_steps_give_a_working_command(tmp_path):
    """The image's root is a folder here, and the dependencies are those of this environment."""
    root, environment = tmp_path / "image", {"PYTHONPATH": str(tmp_path / "site")}
    allowed = (ROOT / "examples/Dockerfile.dockerignore").read_text().split()
    for line in (ROOT / "examples/Dockerfile").read_text().splitlines():
        match shlex.split(line, comments=True):
            case ["WORKDIR", folder]:
                (here := root / folder[1:]).mkdir(parents=True)
            case ["COPY", *names, target]:
                assert all(f"!{name}" in allowed for name in names)
                for source in (ROOT / name for name in names):
                    (shutil.copytree if source.is_dir() else shutil.copy)(source, here / target)
            case ["RUN", "pip", "install", *options, "."]:
                options += "--no-deps", "--no-build-isolation", "--no-index", "--target", "site"
                succeed(sys.executable, "-m", "pip", "install", *options, here)
            case ["ENV", *settings]:
                pairs = (setting.split("=/") for setting in settings)
                environment |= {name: str(root / path) for name, path in pairs}
            case ["ENTRYPOINT", _]:
                [command] = json.loads(line.removeprefix("ENTRYPOINT"))
            case words:
                assert words[:1] in ([], ["FROM"]) or "torch" in words
    video = noise_video(here / "video.mp4", 32)
    succeed(f"site/bin/{command}", "detect", video, **environment)
    assert list(actdet.read("preds.json").videos) == ["video"]
    assert any((root / "cache").rglob("*.npz"))


def test_the_batch_example_finishes_the_good_videos():
    noise_video("my videos/day 1/a.mp4")
    Path("my videos/empty.mp4").touch()
    assert run("sh", ROOT / "examples/batch.sh", "my videos", "out").returncode == 1
    with Path("out/timeline.csv").open() as sheet:
        assert {row["video"] for row in csv.DictReader(sheet)} == {"day 1/a"}


def test_the_python_example():
    output = succeed(sys.executable, ROOT / "examples/time_per_action.py", noise_video("v.mp4", 32))
    assert actdet.detect().rows()[0][1].label in output


def test_the_demo_with_i3d(real_weights, siglip2_weights, real_judge):
    output = succeed("sh", ROOT / "examples/demo.sh")
    assert "Average precision" in output
    assert [path.name for path in Path("features").iterdir()] == ["bunny.i3d+siglip2.npz"]
    [(_, found)] = actdet.read("found.json").rows()
    assert (found.label, found.start, found.end) == ("lying", 0, pytest.approx(1.3, abs=0.4))


def test_the_demo_without_i3d(siglip2_weights, real_judge, tmp_path):
    # A stand-in for `actdet` that cannot get I3D's weights, and otherwise is the real one.
    stand_in = tmp_path / "actdet"
    real = f'exec "{sys.executable}" -P -m actdet "$@"'
    stand_in.write_text(f'#!/bin/sh\n[ "$*" = "weights fetch i3d" ] && exit 1\n{real}\n')
    stand_in.chmod(0o755)
    output = succeed("sh", ROOT / "examples/demo.sh", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert "runs without them" in output.splitlines()[0]
    assert "Average precision" in output
    assert [path.name for path in Path("features").iterdir()] == ["bunny.siglip2.npz"]
