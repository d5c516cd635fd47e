import http.server
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from making import noise_video

from actdet import weights

CONTENT = b"hello\n"
BLOB_ID = "ce013625030ba8dba906f756967f9e9ca394464a"  # from `echo hello | git hash-object --stdin`


@pytest.fixture
def server(monkeypatch):
    """Serves I3D's weights on loopback, with an empty cache and an empty folder of one's own."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(httpd.status)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(httpd.body)

        def log_message(self, *arguments):
            pass

    httpd = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    httpd.status, httpd.body, httpd.requests = 200, CONTENT, 0
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{httpd.server_port}/rgb_imagenet.pt"
    httpd.source = replace(weights.sources()["rgb_imagenet.pt"], url=url, checksum=BLOB_ID)
    monkeypatch.setattr(weights, "sources", lambda: {"rgb_imagenet.pt": httpd.source})
    monkeypatch.setenv("ACTDET_CACHE", "cache")
    monkeypatch.setenv("ACTDET_WEIGHTS", "own")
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
    [(200, b"jello\n", "wrong checksum"), (200, b"he", "wrong checksum"), (404, b"", "Not Found")],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, cli, status, body, cause):
    server.status, server.body = status, body
    code, _, messages = cli("extract", noise_video("a.mp4"), noise_video("b.mp4", seed=1))
    assert (code, server.requests) == (1, 1)
    assert all(part in messages for part in (cause, server.source.url, "own ($ACTDET_WEIGHTS)"))
    assert {path.name for path in Path().rglob("*") if path.is_file()} == {"a.mp4", "b.mp4"}


def test_a_file_of_ones_own_is_taken_as_it_is(server):
    Path("own").mkdir()
    Path("own/rgb_imagenet.pt").write_bytes(b"fine-tuned")
    assert weights.fetch(server.source) == Path("own/rgb_imagenet.pt")
    assert weights.identity(server.source) != BLOB_ID
    assert server.requests == 0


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


@pytest.mark.parametrize(
    ("sha256", "body", "cause"),
    [("", b"he", "did not arrive whole"), ("5891b5b5", b"jello\n", "wrong checksum")],
)
def test_weights_without_a_blob_id_are_checked_as_far_as_can_be(server, sha256, body, cause):
    source = replace(server.source, checksum=None, sha256=sha256)
    server.body = body
    with pytest.raises(weights.MissingWeightsError, match=cause):
        weights.fetch(source)
    server.body = CONTENT
    assert weights.identity(source) == BLOB_ID
