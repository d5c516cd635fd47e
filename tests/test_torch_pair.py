"""A torch and a torchvision that do not fit: actdet names them, and `make demo` avoids them."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from factories import ROOT, noise_video

from actdet.runtimes.torchvision import _mending_command

CAUSE = "operator torchvision::nms does not exist"


@pytest.fixture
def run_with_broken_torchvision(tmp_path):
    (package := tmp_path / "site/torchvision").mkdir(parents=True)
    (package / "__init__.py").write_text(f"raise RuntimeError({CAUSE!r})")
    env = os.environ | {"PYTHONPATH": f"{package.parent}{os.pathsep}{ROOT}"}
    env["ACTDET_CACHE"] = "cache"  # a network that is already converted needs no torchvision
    return lambda *words: subprocess.run(
        [sys.executable, *words], env=env, capture_output=True, text=True
    )


def test_the_command_names_the_pair(run_with_broken_torchvision, siglip2_weights):
    noise_video("v.mp4")
    run = run_with_broken_torchvision("-m", "actdet", "extract", "v.mp4", "--backbone", "siglip2")
    torch, vision = metadata.version("torch"), metadata.version("torchvision")
    assert run.returncode == 1
    assert f"torchvision {vision} does not work with torch {torch} ({CAUSE})" in run.stderr
    assert "Run `pip install " in run.stderr
    assert "fault in actdet" not in run.stderr


def test_all_that_loads_torchvision_names_it_and_i3d_does_not_load_it(run_with_broken_torchvision):
    code = """
import actdet
from actdet.backbones import BACKBONES, load_backbone
from actdet.features.flow import estimator

for name in [*BACKBONES, "raft"]:
    try:
        estimator(name, "cpu") if name == "raft" else load_backbone(name).load()
        print(name, "loads")
    except actdet.ActdetError as error:
        print(name, error)
"""
    run = run_with_broken_torchvision("-c", code)
    assert run.returncode == 0, run.stderr
    outcomes = dict(line.split(" ", 1) for line in run.stdout.splitlines())
    assert outcomes.pop("i3d") == outcomes.pop("i3d-small") == "loads"
    assert [name for name, outcome in outcomes.items() if CAUSE not in outcome] == []
    assert {"siglip2", "x3d-s", "raft"} <= outcomes.keys()


@pytest.mark.parametrize(
    ("torch", "vision", "needs", "option"),
    [
        ("2.13.0+cpu", "0.28.0", "torch (==2.13.0)", ""),
        ("2.14.1", "0.28.0", "torch==2.13.0", ""),
        ("2.12.0", "0.28.0", "torch (>=2.13.0)", ""),
        ("2.13.0+cu130", "0.28.0+cu126", "torch==2.13.0+cu126", ""),
        ("2.13.0", "0.28.0", "torch", "--force-reinstall "),
    ],
)
def test_the_mending_command(torch, vision, needs, option, monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda name: ["numpy", needs])
    expected = f"pip install {option}torch===2.13.0 torchvision===0.28.0"
    assert _mending_command(torch, vision) == expected


def write_wheel(folder, name, version, code="", needs=()):
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    Path(folder).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := Path(folder, f"{name}-{version}-py3-none-any.whl"), "w") as wheel:
        wheel.writestr(f"{name}.py", f"version = {version!r}\n{code}")
        wheel.writestr(
            f"{info}/METADATA", "\n".join(fields + [f"Requires-Dist: {n}" for n in needs])
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path.absolute()


def write_index(folder, build):
    """Stand-ins for the two, which import together only if they are of one build."""
    code = f"import torch\nassert torch.version == '1.0{build}'"
    for wheel in (
        write_wheel(f"{folder}/torch", "torch", f"1.0{build}"),
        write_wheel(f"{folder}/torchvision", "torchvision", f"0.1{build}", code, ["torch==1.0"]),
    ):
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')


@pytest.mark.skipif(
    sys.platform != "linux" or shutil.which("nvidia-smi"), reason="takes no CPU build"
)
@pytest.mark.parametrize(("has_cpu_index", "expected"), [(True, "1.0+cpu"), (False, "1.0")])
def test_the_demo_installs_a_pair_that_fits(has_cpu_index, expected, tmp_path):
    write_index("default", "")
    if has_cpu_index:
        write_index("cpu", "+cpu")
    write_wheel("strays", "torch", "1.0+stray")  # which pip prefers to both
    # In place of actdet, a project that needs only the two.
    project = write_wheel("built", "project", "1", needs=["torch", "torchvision"])
    Path("backend.py").write_text(
        "import shutil\n"
        f"def build_editable(to, *_): shutil.copy({str(project)!r}, to); return {project.name!r}"
    )
    Path("pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    Path("pip.conf").write_text(f"[global]\nfind-links = {tmp_path / 'strays'}")
    Path("build/demo-venv").mkdir(parents=True)
    Path("build/demo-venv/installed").touch()  # as release 0.4.0 left it, even if it was broken
    env = {
        "PATH": os.environ["PATH"],
        "PYTHON": sys.executable,
        "CPU_TORCH": (tmp_path / "cpu").as_uri(),
        "PIP_CONFIG_FILE": "pip.conf",
        "PIP_INDEX_URL": (tmp_path / "default").as_uri(),
        "PIP_EXTRA_INDEX_URL": " ",
        "PIP_CONSTRAINT": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    subprocess.run(["make", "-f", ROOT / "Makefile", "install-demo"], env=env, check=True)
    code = "import torch, torchvision; print(torch.version, end='')"
    assert (
        subprocess.check_output(["build/demo-venv/bin/python", "-c", code], text=True) == expected
    )
