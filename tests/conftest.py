"""Fixtures. Tests that need real video or real weights skip where those are not at hand."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from making import flow_stand_in

from actdet.features.backbones.i3d_network import inception_i3d

SHARED = Path(__file__).parents[2] / "shared"
DATA = Path(os.environ.get("ACTDET_DATA", SHARED / "data"))
REAL_WEIGHTS = Path(os.environ.get("ACTDET_WEIGHTS", SHARED / "weights"))

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("ACTDET_REQUIRE_DATA") else pytest.skip)(f"needs {what}")


def pytest_runtest_setup(item):
    has_gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
    if item.get_closest_marker("gpu") and not has_gpu:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def random_weights(tmp_path_factory):
    """A folder with an untrained I3D whose batch norm fits its activations."""
    torch.manual_seed(0)
    network = inception_i3d()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm3d):
            layer.momentum = 1.0
            layer.weight.data.uniform_(0.3, 1.5)
            layer.bias.data.copy_(layer.weight.data * torch.empty_like(layer.bias).uniform_(0.5, 2))
    with torch.no_grad():
        network(torch.rand(6, 3, 16, 64, 64) * torch.rand(6, 3, 1, 1, 1) * 2 - 1)
    state = {k: v for k, v in network.state_dict().items() if "num_batches" not in k}
    state["logits.conv3d.weight"] = torch.randn(400, 1024, 1, 1, 1) / 8
    state["logits.conv3d.bias"] = torch.zeros(400)
    folder = tmp_path_factory.mktemp("weights")
    torch.save(state, folder / "rgb_imagenet.pt")
    torch.save(flow_stand_in(state), folder / "flow_imagenet.pt")
    return folder


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch, random_weights):
    """Each test runs in an empty folder, with the untrained I3D and away from the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACTDET_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("ACTDET_WEIGHTS", str(random_weights))


@pytest.fixture
def data():
    need(DATA.is_dir(), "the test data, in $ACTDET_DATA")
    return DATA


@pytest.fixture
def real_weights(isolated, monkeypatch):
    need((REAL_WEIGHTS / "rgb_imagenet.pt").exists(), "I3D's weights, in $ACTDET_WEIGHTS")
    monkeypatch.setenv("ACTDET_WEIGHTS", str(REAL_WEIGHTS))


@pytest.fixture
def xclip_weights():
    from actdet import weights

    present = weights.locate(weights.sources()["xclip-base-patch32"])
    need(present, "X-CLIP's weights: run `actdet weights fetch xclip`")


@pytest.fixture
def brief(monkeypatch):
    """Two epochs, for tests that are not about how well a detector learns."""
    from actdet.training import supervised

    fit = supervised.fit

    def fit_briefly(network, examples, judge, schedule, *rest):
        return fit(network, examples, judge, schedule.model_copy(update={"epochs": 2}), *rest)

    monkeypatch.setattr(supervised, "fit", fit_briefly)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process, and returns (status, output, messages)."""
    import logging

    from actdet.cli import main

    log = logging.getLogger("actdet")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["actdet", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run
