"""An RTSP camera on loopback, served by MediaMTX, and a process that watches one."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import av

MEDIAMTX = os.environ.get("ACTDET_MEDIAMTX") or shutil.which("mediamtx")
PASSWORD = "hunter2secret"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RtspCamera:
    """Plays a video at real speed. Like a real camera, it goes on while its server is down."""

    def __init__(self, video, folder):
        self.port, self._video, self._stopped = free_port(), video, threading.Event()
        self.address = f"rtsp://viewer:{PASSWORD}@127.0.0.1:{self.port}/camera"
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "viewer", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": users,
            "paths": {"camera": {}},
        }
        self._settings = Path(folder, f"mediamtx-{self.port}.yml")
        self._settings.write_text(json.dumps(settings))
        self._publisher, self._is_on_air = threading.Thread(target=self._publish), threading.Event()

    def __enter__(self):
        self.start_server()
        self.started = time.time()  # of the video's first frame
        self._publisher.start()
        assert self._is_on_air.wait(20)
        return self

    def __exit__(self, *exception):
        self._stopped.set()
        self.kill_server()
        self._publisher.join()

    def start_server(self):
        self.server = subprocess.Popen([MEDIAMTX, self._settings], stdout=subprocess.DEVNULL)

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def _publish(self):
        output, options = None, {"rtsp_transport": "tcp"}
        with av.open(self._video) as video:
            source = video.streams.video[0]
            for packet in (packet for packet in video.demux(source) if packet.size):
                if self._stopped.wait(self.started + packet.dts * packet.time_base - time.time()):
                    break
                try:
                    if not output and packet.is_keyframe:
                        address = f"rtsp://127.0.0.1:{self.port}/camera"
                        output = av.open(address, "w", "rtsp", container_options=options)
                        stream = output.add_stream_from_template(source)
                    if output:
                        packet.stream = stream
                        output.mux(packet)
                        self._is_on_air.set()
                except (av.FFmpegError, OSError):
                    with suppress(av.FFmpegError, OSError, AttributeError):
                        output.close()
                    output = None


class Watching:
    """`actdet watch` in a process of its own. Each event also gets the time at which it came."""

    def __init__(self, *arguments, program=("-m", "actdet"), **options):
        command = [sys.executable, *program, "watch", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process, self.events, self.messages = (
            subprocess.Popen(command, **pipes, **options),
            [],
            [],
        )
        self._readers = [
            threading.Thread(target=x, daemon=True) for x in (self._read, self._listen)
        ]
        for reader in self._readers:
            reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.events.append(json.loads(line) | {"came": time.time()})

    def _listen(self):
        for line in self.process.stderr:
            self.messages.append(line)

    def wait_until(self, holds, seconds=90):
        deadline = time.monotonic() + seconds
        while not holds():
            assert time.monotonic() < deadline and self.process.poll() is None, self.messages
            time.sleep(0.05)

    def count(self, event, label):
        return sum((x["event"], x["label"]) == (event, label) for x in self.events)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        for reader in self._readers:
            reader.join()
