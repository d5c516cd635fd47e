"""Fixtures. Tests that need real video or real weights skip where those are not at hand."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from factories import untrained_state, write_weights
from huggingface_hub import constants as hub_constants
from hypothesis import settings

from actdet import weights
from actdet.backbones import load_backbone
from actdet.backbones.i3d import I3D
from actdet.backbones.smolvlm import SmolVlm
from actdet.search.judge import Judge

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
    return write_weights(tmp_path_factory.mktemp("weights"), untrained_state())


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    """Parallel workers share only what takes long to prepare. CI has some of it from the demo."""
    cache = tmp_path_factory.mktemp("cache")
    kept = Path(os.environ.get("ACTDET_TEST_CACHE", tmp_path_factory.getbasetemp().parent))
    for name in ("networks", "phrases", "answers") if "PYTEST_XDIST_WORKER" in os.environ else ():
        (shared := kept / name).mkdir(parents=True, exist_ok=True)
        (cache / name).symlink_to(shared)
    return cache


@pytest.fixture(autouse=True)
def isolated(tmp_path, session_cache, monkeypatch, random_weights):
    """Each test runs in an empty folder, with the untrained I3D and away from the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("actdet.support.cache._kept", {})
    monkeypatch.setenv("ACTDET_CACHE", str(session_cache))
    monkeypatch.setenv("ACTDET_WEIGHTS", str(random_weights))


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Many tests compare features bit for bit, which a GPU's rounding does not allow."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("actdet.runtimes.devices.may_have_gpu", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the processes that a test starts


@pytest.fixture(scope="session")
def loaded_runtimes():
    return {}


@pytest.fixture(autouse=True)
def i3d_loaded_once(request, monkeypatch, loaded_runtimes):
    """Loading and compiling I3D would take most of a test's time, unless it is about that."""
    if request.path.parent.name in ("backbones", "runtimes", "tests"):
        return
    load = I3D.runtime

    def runtime(backbone, device, precision="auto"):
        key = type(backbone), backbone.checksum, device, precision
        if key not in loaded_runtimes:
            loaded_runtimes[key] = load(backbone, device, precision)
        return loaded_runtimes[key]

    monkeypatch.setattr(I3D, "runtime", runtime)


@pytest.fixture
def data():
    need(DATA.is_dir(), "the test data, in $ACTDET_DATA")
    return DATA


@pytest.fixture
def real_weights(isolated, monkeypatch):
    need((REAL_WEIGHTS / "rgb_imagenet.pt").exists(), "I3D's weights, in $ACTDET_WEIGHTS")
    monkeypatch.setenv("ACTDET_WEIGHTS", str(REAL_WEIGHTS))


def need_weights_of(backbone):
    present = weights.locate(load_backbone(backbone).source)
    need(present, f"weights: run `actdet weights fetch {backbone}`")


@pytest.fixture
def xclip_weights():
    need_weights_of("xclip")


@pytest.fixture
def siglip2_weights():
    need_weights_of("siglip2")


@pytest.fixture(scope="session")
def hub_without_judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    for model in Path(hub_constants.HF_HUB_CACHE).glob("models--*"):
        if "SmolVLM" not in model.name:
            (folder / model.name).symlink_to(model)
    return folder


@pytest.fixture(autouse=True)
def without_judge(request, monkeypatch, hub_without_judge):
    """The judge is slow, and results must not depend on whether this machine has it."""
    if "real_judge" not in request.fixturenames:
        monkeypatch.setattr(Judge, "is_installed", False)
        monkeypatch.setattr(Judge, "is_available", False)
        monkeypatch.setenv("HF_HUB_CACHE", str(hub_without_judge))  # for other processes


@pytest.fixture
def real_judge():
    need(weights.locate(SmolVlm().source), "weights: run `actdet weights fetch smolvlm`")


@pytest.fixture
def small_vjepa2(isolated, monkeypatch):
    """One untrained layer of V-JEPA 2 stands in for its 24. Returns the library's model."""
    from transformers import VJEPA2Config, VJEPA2Model

    torch.manual_seed(0)
    small = {"num_hidden_layers": 1, "mlp_ratio": 0.25, "pred_num_hidden_layers": 0}
    model = VJEPA2Model(VJEPA2Config(crop_size=64, initializer_range=0.05, **small)).eval()
    model.save_pretrained("own/vjepa2-vitl-fpc64-256")
    monkeypatch.setenv("ACTDET_WEIGHTS", "own")
    monkeypatch.setattr("actdet.backbones.vjepa2.VJepa2.side", 64)
    return model.requires_grad_(False)


@pytest.fixture
def brief(monkeypatch):
    """Two epochs, for tests that are not about how well a detector learns."""
    from actdet.training import jobs

    fit = jobs.fit

    def fit_briefly(network, examples, validate, schedule, *rest):
        return fit(network, examples, validate, schedule.model_copy(update={"epochs": 2}), *rest)

    monkeypatch.setattr(jobs, "fit", fit_briefly)
    monkeypatch.setattr(jobs, "MOST_PROCESSES", 1)  # another process would not be brief


@pytest.fixture
def extracted(monkeypatch):
    """The names of the videos that went through the network."""
    from actdet.features.extraction import Extractor

    names, original = [], Extractor.__call__

    def counting(self, work, *rest):
        names.append(work.source.file.as_posix())
        return original(self, work, *rest)

    monkeypatch.setattr(Extractor, "__call__", counting)
    return names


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


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "Chromium")
    return playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def firefox(playwright):
    """Mozilla's own build, which this channel drives through WebDriver BiDi."""
    path = shutil.which("firefox-esr")
    need(path, "Firefox ESR")
    # Playwright would let all local files share one storage, which no user's Firefox does.
    preferences = {"security.fileuri.strict_origin_policy": True}
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=path, firefox_user_prefs=preferences
    )


@pytest.fixture
def open_page(request):
    """Opens a file offline, in Chromium or in the parameter's browser. An error fails the test."""
    is_firefox = getattr(request, "param", None) == "firefox"
    browser, errors = request.getfixturevalue("firefox" if is_firefox else "browser"), []
    context = browser.new_context(offline=True, viewport={"width": 1366, "height": 650})

    def open_file(path):
        page = context.new_page()
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_file
    context.close()
    assert not errors
