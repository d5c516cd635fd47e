import hashlib
import http.server
import json
import math
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from factories import noise_video

from actdet import weights
from actdet.support.state_dicts import load_state

CONTENT, TENSORS = b"hello\n", "model.safetensors"
BLOB_ID = "ce013625030ba8dba906f756967f9e9ca394464a"  # from `echo hello | git hash-object --stdin`


@pytest.fixture
def server(monkeypatch):
    """Serves I3D's weights on loopback, with an empty cache and an empty folder of one's own."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            httpd.headers.append(self.headers)
            self.send_response(httpd.status)
            self.send_header("Content-Length", str(len(httpd.body)))
            self.end_headers()
            self.wfile.write(httpd.body[: 2 if httpd.requests <= httpd.cuts else None])

        def log_message(self, *arguments):
            pass

    httpd = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    httpd.status, httpd.body, httpd.requests = 200, CONTENT, 0
    httpd.cuts, httpd.headers = 0, []  # so many answers break off
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{httpd.server_port}/rgb_imagenet.pt"
    httpd.source = replace(weights.sources()["rgb_imagenet.pt"], url=url, checksum=BLOB_ID)
    monkeypatch.setattr(weights, "sources", lambda: {"rgb_imagenet.pt": httpd.source})
    monkeypatch.setenv("ACTDET_CACHE", "cache")
    monkeypatch.setenv("ACTDET_WEIGHTS", "own")
    monkeypatch.setenv("HF_TOKEN", "invented")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_weights_are_downloaded_once(server, cli):
    assert "not downloaded" in cli("weights", "list")[1]
    for _ in range(2):
        status, output, _ = cli("weights", "fetch")
        assert (status, Path(output.strip()).read_bytes(), server.requests) == (0, CONTENT, 1)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [(200, b"jello\n", "wrong checksum"), (404, b"", "Not Found")],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, cli, status, body, cause):
    server.status, server.body = status, body
    code, _, messages = cli("extract", noise_video("a.mp4"), noise_video("b.mp4", seed=1))
    assert (code, server.requests) == (1, 1)
    assert all(part in messages for part in (cause, server.source.url, "own ($ACTDET_WEIGHTS)"))
    assert {path.name for path in Path().rglob("*") if path.is_file()} == {"a.mp4", "b.mp4"}


def test_a_cut_connection_is_tried_again_without_the_hubs_token(server):
    server.cuts = 1
    assert (weights.fetch(server.source).read_bytes(), server.requests) == (CONTENT, 2)
    assert not any("invented" in str(headers) for headers in server.headers)


@pytest.mark.parametrize("checksum", [BLOB_ID, None])
def test_a_connection_that_is_always_cut_is_called_so(server, monkeypatch, checksum):
    server.cuts = math.inf
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(weights.MissingWeightsError, match="closed connection"):
        weights.fetch(source := replace(server.source, checksum=checksum))
    assert weights.locate(source) is None


def test_a_download_cannot_fill_the_disk(server, monkeypatch):
    monkeypatch.setattr(weights, "MAX_DOWNLOAD_BYTES", len(CONTENT) - 1)
    with pytest.raises(weights.MissingWeightsError, match="too large"):
        weights.fetch(server.source)


def test_a_file_of_ones_own_is_taken_as_it_is(server):
    Path("own").mkdir()
    Path("own/rgb_imagenet.pt").write_bytes(b"fine-tuned")
    assert weights.fetch(server.source) == Path("own/rgb_imagenet.pt")
    assert weights.identity(server.source) != BLOB_ID
    assert server.requests == 0


def damage(path):
    """The size stays, and so does the time, as when a disk fails between two runs."""
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    weights._has_checksum.cache_clear()


@pytest.mark.parametrize(
    "published", [{}, {"checksum": None, "sha256": "5891b5b5"}, {"checksum": None}]
)
def test_a_download_that_was_damaged_later_is_fetched_again(server, published):
    source = replace(server.source, **published)
    damage(weights.fetch(source))
    assert weights.identity(source) == BLOB_ID
    assert [weights.fetch(source).read_bytes() for _ in range(2)] == [CONTENT] * 2
    assert server.requests == 2


def test_damaged_weights_are_not_used_when_the_download_fails(server, cli):
    damage(weights.fetch(server.source))
    server.status = 404
    status, _, messages = cli("extract", noise_video("v.mp4"))
    assert status == 1
    assert "rgb_imagenet.pt: is damaged, and is downloaded again" in messages
    assert server.source.url in messages


def test_the_identity_of_published_weights_costs_no_reading(server, monkeypatch):
    weights.fetch(server.source)
    monkeypatch.delattr(weights, "blob_id")
    assert weights.identity(server.source) == BLOB_ID


def test_a_cache_that_cannot_be_written_is_explained(server, cli):
    Path("cache").write_text("Permissions do not stop root, but a file in the folder's place does.")
    status, _, messages = cli("weights", "fetch")
    assert (status, server.requests) == (1, 0)
    assert "rgb_imagenet.pt: cannot be saved in cache: " in messages
    assert "Set ACTDET_CACHE to a folder that you can write to" in messages


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hugging Face Hub on loopback that offers Xet, for a caller who has telemetry on."""
    from huggingface_hub import constants

    source = replace(weights.sources()["xclip-base-patch32"], checksum=BLOB_ID)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            httpd.requests.append((self.command, self.path, self.headers["User-Agent"]))
            name = self.path.rpartition("/")[2]
            httpd.tokens.append(token := self.headers["Authorization"])
            self.send_response(401 if token != httpd.token else 200 if name in httpd.files else 404)
            self.send_header("X-Repo-Commit", source.revision)
            self.send_header("Content-Length", str(len(CONTENT)))
            if name == TENSORS:
                self.send_header("X-Xet-Hash", "a" * 64)
                self.send_header("X-Xet-Refresh-Route", f"{address}/api/xet-read-token")
            self.send_header(
                "ETag", hashlib.sha256(CONTENT).hexdigest() if name == TENSORS else BLOB_ID
            )
            self.end_headers()

        def do_GET(self):
            if "/tree/" in self.path:
                entries = [{"type": "file", "path": n, "size": 6, "oid": ""} for n in httpd.files]
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(entries).encode())
                return
            self.do_HEAD()
            self.wfile.write(httpd.body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    httpd = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    httpd.source, httpd.body, httpd.requests, httpd.files = source, CONTENT, [], source.files
    httpd.token, httpd.tokens = None, []  # the only one that it accepts, and those that it got
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{httpd.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "invented")
    # The library has read its variables already: this is what HF_ENDPOINT and HF_HOME would set.
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "AGENT_HARNESSES_PATH": str(tmp_path / "agents.json"),
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
        **dict.fromkeys(
            ["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET"], False
        ),
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value, raising=False)
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_the_hub_is_asked_for_the_files_and_told_nothing(hub):
    from huggingface_hub import constants

    environment = dict(os.environ)
    assert (weights.fetch(hub.source) / TENSORS).read_bytes() == CONTENT
    folder = f"/{hub.source.repository}/resolve/{hub.source.revision}"
    assert {path for _, path, _ in hub.requests} == {f"{folder}/{n}" for n in hub.source.files}
    told = {part.partition("/")[0] for *_, agent in hub.requests for part in agent.split("; ")}
    assert not any(hub.tokens)
    assert told <= {"unknown", "hf_hub", "python"}
    assert (constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET) == (False, False)
    assert dict(os.environ) == environment


def test_the_token_is_sent_once_the_hub_asks_for_it(hub):
    hub.token = "Bearer invented"
    assert (weights.fetch(hub.source) / TENSORS).read_bytes() == CONTENT
    assert hub.tokens[:2] == [None, hub.token]


def test_a_file_in_the_hubs_shared_store_is_checked_by_its_first_link(hub):
    """`hf download` leaves such a chain, whose last name is the file's Xet hash."""
    file = weights.fetch(hub.source) / "tokenizer.json"
    blob = file.resolve().with_name(hashlib.sha256(CONTENT).hexdigest())
    blob.unlink()
    (shared := Path("hub/blobs/aa", "a" * 64).absolute()).parent.mkdir(parents=True)
    shared.write_bytes(CONTENT)
    blob.symlink_to(shared)
    file.unlink()
    file.symlink_to(blob)
    hub.requests.clear()
    assert weights.fetch(hub.source) == file.parent and not hub.requests
    damage(shared)
    assert (weights.fetch(hub.source) / file.name).read_bytes() == CONTENT


@pytest.mark.parametrize("name", [TENSORS, "config.json"])
def test_a_damaged_file_in_the_hubs_cache_is_fetched_again(hub, name):
    damage(weights.fetch(hub.source) / name)
    assert (weights.fetch(hub.source) / name).read_bytes() == CONTENT
    hub.requests.clear()
    weights.fetch(hub.source)
    assert not hub.requests


@pytest.mark.parametrize(
    "tensors", [[TENSORS], [f"{TENSORS}.index.json", "model-1.safetensors", "model-2.safetensors"]]
)
def test_a_hub_model_needs_only_its_name(hub, tensors):
    hub.files = [*tensors, "config.json", "pytorch_model.bin", "model.py", "onnx/config.json"]
    source = weights.hugging_face("someone/model")
    folder = weights.fetch(source)
    assert {path.name for path in folder.iterdir()} == {*tensors, "config.json"}
    assert hub.requests[-1][1].endswith(tensors[0])  # so a partial download is not taken for whole
    identity = weights.identity(source)
    damage(folder / tensors[-1])
    assert weights.identity(source) == identity
    hub.requests.clear()
    assert weights.fetch(source) == folder and not hub.requests


def test_a_hub_model_without_safetensors_is_refused(hub):
    hub.files = ["config.json", "pytorch_model.bin"]
    with pytest.raises(weights.MissingWeightsError, match=r"has no model\.safetensors"):
        weights.fetch(weights.hugging_face("someone/model"))


def test_a_wrong_file_from_the_hub_is_not_kept(hub):
    hub.body = b"jello\n"
    with pytest.raises(weights.MissingWeightsError, match="wrong checksum"):
        weights.fetch(hub.source)
    assert weights.locate(hub.source) is None


def test_a_hub_cache_that_cannot_be_written_is_explained(hub):
    Path("hub").write_text("no folder")
    with pytest.raises(weights.MissingWeightsError, match=r"saved in .*hub: .* Set HF_HUB_CACHE"):
        weights.fetch(hub.source)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("content", [b"", b"junk", {"x": torch.zeros(1)}, [1], MakesAFolder()])
def test_a_file_that_is_not_i3d_is_refused(cli, monkeypatch, content):
    monkeypatch.setenv("ACTDET_WEIGHTS", ".")
    if isinstance(content, bytes):
        Path("rgb_imagenet.pt").write_bytes(content)
    else:
        torch.save(content, "rgb_imagenet.pt")
    status, _, messages = cli("extract", noise_video("v.mp4"))
    assert status == 1
    assert "rgb_imagenet.pt: is damaged, or is not a state dict of I3D" in messages
    assert not Path("ran").exists()
    assert not Path("features").exists()


# The hook refuses every connection, so even a regression sends nothing.
WATCHED_RUN = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "os.fork"):
        with open("network.log", "a") as log:
            print(event, arguments, file=log)
        raise OSError("no network in this test")

sys.addaudithook(watch)
import actdet

actdet.extract("v.mp4", device="cpu")
assert ("torch" in sys.modules) == (sys.argv[1] == "first")
actdet.detect()
assert "openvino" in sys.modules and "openvino_telemetry" not in sys.modules
"""


def test_a_run_opens_no_connection_and_writes_no_tracking_id(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # OpenVINO's telemetry keeps quiet where CI is set, which would hide it from this test.
    env = {k: v for k, v in os.environ.items() if k not in ("CI", "TF_BUILD", "JENKINS_URL")}
    env |= {"HOME": str(home), "ACTDET_CACHE": "cache"}
    for seed, run in enumerate(["first", "warm"]):
        noise_video("v.mp4", seed=seed)
        subprocess.run([sys.executable, "-c", WATCHED_RUN, run], env=env, check=True)
    assert not Path("network.log").exists()
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_weights_are_checked_by_the_published_digits_of_their_sha256(server):
    source = replace(server.source, checksum=None, sha256="5891b5b5")
    server.body = b"jello\n"
    with pytest.raises(weights.MissingWeightsError, match="wrong checksum"):
        weights.fetch(source)
    server.body = CONTENT
    assert weights.identity(source) == BLOB_ID


def test_files_from_before_pytorch_1_6_are_read_without_running_code():
    matrix = torch.arange(12.0).view(3, 4)
    state = {"a": matrix.T, "b": matrix[1], "n": torch.tensor(7), "p": torch.nn.Parameter(matrix)}
    path, old_format = Path("old.pt"), {"_use_new_zipfile_serialization": False}
    torch.save(state, path, **old_format)
    torch.testing.assert_close(load_state(path), state)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="no state dict"):
        load_state(path)

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    torch.save({"a": MakesAFolder()}, path, **old_format)
    with pytest.raises(ValueError, match="no state dict"):
        load_state(path)
    assert not Path("made").exists()


def test_a_file_is_hashed_once_until_it_changes(monkeypatch):
    hashes, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *a: hashes.append(1) or digest(*a))
    monkeypatch.setattr(weights.time, "time", lambda: math.inf)
    (path := Path("weights.pt")).write_bytes(CONTENT)
    assert (weights.blob_id(path), weights.blob_id(path), len(hashes)) == (BLOB_ID, BLOB_ID, 1)
    path.write_bytes(CONTENT.upper())
    os.utime(path, (0, 0))
    assert weights.blob_id(path) != BLOB_ID
