import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from conftest import need
from making import noise_video

import actdet
from actdet.features import file

ISOLATED = ["unshare", "--map-root-user", "--net"]


def test_a_cluster_survives_the_loss_of_an_actor_and_of_a_node():
    can_isolate = shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"]).returncode
    need(can_isolate and find_spec("ray"), "Ray, and a network namespace to keep it in")
    for seed in range(8):
        noise_video(f"in/{seed}.mp4", 64, seed)
    Path("in/bad.mp4").write_text("no video")
    expected = actdet.extract("in/?.mp4", "serial")
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes Ray take loopback for its address
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    command = [*ISOLATED, sys.executable, Path(__file__).with_name("ray_scenario.py")]
    run = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 1, run.stdout + run.stderr
    assert "on 2 nodes" in run.stdout, run.stdout + run.stderr
    assert "its worker was lost" in run.stdout
    assert "9 videos: " in run.stdout
    assert "1 failed" in run.stdout
    for name, path in expected.items():
        assert np.array_equal(file.load(Path(f"features/{name}.npz")).rgb, file.load(path).rgb)


def test_ray_never_starts_a_cluster_of_its_own():
    need(find_spec("ray"), "Ray")
    with pytest.raises(actdet.UsageError, match="leave --ray out"):
        actdet.extract(noise_video("v.mp4"), ray="local")
