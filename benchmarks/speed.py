"""The speed table: whole `actdet` processes against I3D in eager fp32, within one run.

    python benchmarks/speed.py [PART]... [--device cuda]

Without the test data, it generates its videos. Without I3D's weights it
takes untrained ones, which are as fast. Flow always runs on a stand-in made from the RGB weights.
"""

import argparse
import itertools
import os
import shutil
import tempfile
import time
from collections import Counter, deque
from contextlib import chdir
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from common import DATA, cost_of, print_header, print_row, processor

# isort: split
import footage
from factories import ROOT, untrained_state, write_weights

import actdet
from actdet import weights
from actdet.backbones.i3d import I3D, FlowI3D, StemInput
from actdet.features import file, flow
from actdet.features.windows import windows
from actdet.runtimes import Hardware
from actdet.support.state_dicts import load_state
from actdet.video import Video, picture

GFLOP = 55.6  # of a 16×224×224 segment
CENTRE = partial(picture.centre, short_side=256)


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ms(seconds):
    return f"{1000 * seconds:,.{1 if seconds < 0.02 else 0}f} ms"


class Benchmark:
    def __init__(self, device):
        self.device, self.first_device = device, Hardware(device).devices()[0]
        self.on_gpu = self.first_device != "cpu"
        self.has_data = DATA.is_dir()
        self.minute = DATA / "reels/reel1.mp4"
        if not self.has_data:
            self.minute = footage.repeated(footage.generated(), 3)
        self.videos = self.minute.parent
        if self.on_gpu or not self.has_data:
            self.videos = footage.folder_of(self.minute, *((16, 10) if self.on_gpu else (4, 1)))

    def extract(self, videos, *options):
        """The process's cost, and the video's length in segments. A first run prepares for it."""
        with tempfile.TemporaryDirectory() as folder:
            command = "-m", "actdet", "extract", "--device", self.device, *options
            cost_of(*command, footage.generated(), "--stride=4096", "-o", Path(folder, "first"))
            cost = cost_of(*command, videos, "-o", Path(folder, "timed"))
            files = Path(folder, "timed").rglob("*.npz")
            return cost, sum(
                file.FeatureFile.open(path).header.decoding.duration for path in files
            ) / 0.64

    def per_segment(self, videos, *options):
        cost, segments = self.extract(videos, *options)
        return cost.seconds / segments

    @torch.inference_mode()
    def baseline(self, path, segments, flow_method=None):
        """Seconds a segment, one centre-cropped segment at a time, without start-up."""
        device = self.first_device
        networks = [kind().load().to(device) for kind in [I3D, FlowI3D][: 1 + bool(flow_method)]]
        networks[0](torch.zeros(1, 3, 16, 224, 224, device=device)).cpu()
        with Video(path) as video:
            clips = windows(zip(video.frames(25, CENTRE)), 16, 16)
            if flow_method:  # TV-L1's time depends on the motion, so the sample is spread out
                runs = list(windows(video.frames(25, CENTRE), 17, 1500 // segments))
                estimate = flow.estimator(flow_method, "cpu")
                clips = (
                    [
                        (a, flow.as_picture(flow.field(a, b, estimate)))
                        for a, b in itertools.pairwise(run)
                    ]
                    for run in runs
                )
            started = time.perf_counter()
            for window in itertools.islice(clips, segments):
                for network, stream in zip(networks, zip(*window, strict=True), strict=True):
                    clip = torch.from_numpy(np.stack(stream)).to(device).permute(3, 0, 1, 2)
                    network((clip[None] / 127.5 - 1).contiguous()).cpu()
            return (time.perf_counter() - started) / segments

    def extraction(self, name, target, *options, videos=None, baseline_video=None):
        measure = partial(self.per_segment, videos or self.videos, *options)
        self.against_baseline(name, target, measure, video=baseline_video)

    def against_baseline(self, name, target, measure, flow_method=None, video=None):
        """The baseline is timed before and after, so that both meet the same load."""
        sample = 3 if flow_method == "tvl1" else 90 if self.on_gpu and not flow_method else 10
        before = self.baseline(video or self.minute, sample, flow_method)
        ours = measure()
        baseline = (before + self.baseline(video or self.minute, sample, flow_method)) / 2
        measured = f"{ms(ours)} a segment, {0.64 / ours:.0f}× real time"
        print_row(name, measured, f"baseline {ms(baseline)}", f"{baseline / ours:.1f}×", target)

    def rgb(self):
        self.extraction("RGB, default", "10×" if self.on_gpu else "12×")

    def hour(self):
        self.extraction("One video of an hour", "", videos=footage.repeated(self.minute, 60))

    def hd_batch(self):
        source = footage.at_30_fps(self.minute, 1920, 1080)
        one, eight = footage.repeated(source, 15), footage.folder_of(source, 8, 15)
        for name, videos in (("One video", one), ("8 videos", eight)):
            self.extraction(f"{name} of 5 minutes in 1080p", "", videos=videos, baseline_video=one)

    def clip(self):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name in ("the first time", "later"):
                options = ROOT / "examples/bunny.mp4", "--device", self.device
                cost = cost_of("-m", "actdet", "detect", *options)
                shutil.rmtree("features")
                measured = f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB"
                print_row(f"`detect` on 5 s of video, {name}", measured, "", "", "")

    def idle(self):
        for size, times in (((320, 240), 12), ((1280, 720), 2)):
            name = "A fixed camera at {}×{}, active a tenth of the time".format(*size)
            self.extraction(name, "80×", videos=footage.repeated(footage.mostly_idle(*size), times))

    def fast(self):
        self.extraction("RGB, `--fast`", "25×", "--fast")

    def trained(self):
        """From the videos to the timeline, with a detector from `train --fast`."""
        model, videos = footage.room_detector(backbone="i3d-small"), DATA / "room"

        def detect():
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                command = "-m", "actdet", "detect", "--device", self.device, "--model", model
                cost_of(*command, min(videos.glob("*.mp4")), "-o", "first.json")
                shutil.rmtree("features")
                seconds = cost_of(*command, videos).seconds
                found = actdet.read("preds.json").videos.values()
                return seconds / sum(video.duration / 0.64 for video in found)

        self.against_baseline("`detect` after `train --fast`", "50×", detect)

    def flow(self):
        videos = footage.folder_of(self.minute, 8, 3) if self.on_gpu else self.videos
        ours = self.per_segment(videos, "--streams=rgb+flow")
        targets = {"dis": ""} if self.on_gpu else {"tvl1": "60×", "dis": ""}
        for method, target in targets.items():
            self.against_baseline(f"RGB and DIS, against {method}", target, lambda: ours, method)

    def fp32(self):
        """The centre view, for its known count of operations, against the fastest library."""
        square = torch.randn(3072, 3072)
        products = [partial(torch.mm, square, square), partial(np.dot, *[square.numpy()] * 2)]
        products.append(partial(torch.nn.functional.linear, *[square.to_mkldnn()] * 2))
        fastest = min(seconds_of(product) for product in products for _ in range(5))
        peak = 2 * len(square) ** 3 / fastest / 1e9
        videos = footage.repeated(self.minute, 2)
        ours = GFLOP / self.per_segment(videos, "--precision=fp32", "--view=centre")
        against = f"matrix product {peak:.0f} GFLOP/s"
        print_row("RGB, fp32", f"{ours:.0f} GFLOP/s", against, f"{ours / peak:.0%}", "90%")

    def hd(self):
        sizes = (1920, 1080), (340, 256)
        large, small = (footage.repeated(footage.at_30_fps(self.minute, *s), 5) for s in sizes)

        def decode():
            with av.open(large) as container:
                container.streams.video[0].thread_type = "AUTO"
                for _ in container.decode(video=0):
                    pass

        ours, base = (self.extract(video)[0].seconds for video in (large, small))
        decoding = seconds_of(decode)
        against = f"340×256 {base:.1f} s, bare decoding {decoding:.1f} s"
        ratio = f"+{(ours - base) / decoding:.2f} decodings"
        print_row("100 s of 1080p at 30 fps", f"{ours:.1f} s", against, ratio, "+1.1")

    def length(self):
        source = footage.at_30_fps(self.minute, 340, 256)
        short, long = (self.extract(footage.repeated(source, times))[0] for times in (18, 180))
        print_row(
            "An hour",
            f"{long.seconds:.0f} s, {long.megabytes:.0f} MB",
            f"6 minutes {short.seconds:.1f} s, {short.megabytes:.0f} MB",
            f"{long.seconds / short.seconds:.1f}×, {long.megabytes / short.megabytes:.2f}×",
            "11×, 1.2×",
        )

    def start(self):
        def best(*arguments):
            return min(cost_of(*arguments).seconds for _ in range(3))

        torch_s = best("-c", "import torch")
        scored = DATA / "scoring/preds/scnn.json", DATA / "scoring/gt/thumos14_test.json"
        for name, arguments, target in (
            ("`--help`", ["--help"], "0.5×"),
            ("`eval` of S-CNN on THUMOS14", ["eval", *scored], "2×"),
        ):
            ours = best("-m", "actdet", *arguments)
            against = f"`import torch` {ms(torch_s)}"
            print_row(name, ms(ours), against, f"{ours / torch_s:.2f}×", target)

    def network(self):
        with Video(self.minute) as video:
            steps = itertools.islice(windows(video.frames(25, CENTRE), 16, 16), 16)
            clips = [np.stack(step) for step in steps]
        runtime = I3D().runtime(self.first_device)
        ours = np.array(list(runtime.run(clips)))
        count = 4096 if self.on_gpu else 64
        pace = seconds_of(lambda: deque(runtime.run(clips * (count // 16)), maxlen=0)) / count
        target = "1,000" if self.on_gpu else ""
        print_row("The network alone", f"{1 / pace:,.0f} segments a second", "", "", target)
        exact = torch.from_numpy(np.array(list(I3D().runtime("cpu", "fp32").run(clips))))
        lowest = torch.cosine_similarity(torch.from_numpy(ours), exact).min()
        print_row("Its features", f"lowest cosine {lowest:.4f}", "fp32 on the CPU", "", "0.99")

    def phrases(self):
        for backbone in ("i3d+siglip2", "siglip2", "xclip"):
            self.extraction(backbone, "", f"--backbone={backbone}", videos=self.minute)

    def profile(self):
        """Where one core's time goes for a segment, by OpenVINO's counters."""
        from actdet.runtimes.openvino import ov  # which a machine with a GPU can do without

        with Video(self.minute) as video:
            started = time.process_time()
            clips = [np.stack(step) for step in windows(video.frames(25, picture.whole), 16, 16)]
            parts = Counter({"decoding, scaling": (time.process_time() - started) / len(clips)})
        model, stem = I3D().graph("int8")[0], StemInput(clips[0].shape, int8=True)
        model.reshape(list(stem.shape))
        settings = {
            "INFERENCE_NUM_THREADS": 1,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERF_COUNT": True,
        }
        request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
        for clip in clips[:20]:
            write = partial(stem.write, clip, request.get_input_tensor().data)
            parts["im2col"] += seconds_of(write) / 20
            request.infer()
        for layer in request.profiling_info:
            kind = {"Convolution": "3×3×3", "MaxPool": "pooling"}.get(layer.node_type, "other")
            kind = "1×1×1" if "1x1" in layer.exec_type else kind
            kind = "7×7×7" if kind == "3×3×3" and "7×7×7" not in parts else kind
            parts[kind] += layer.real_time.total_seconds()
        shares = ", ".join(
            f"{name} {part / parts.total():.0%}" for name, part in parts.most_common()
        )
        print_row("Profile", shares, "", "", "")


ON_A_CPU = ["rgb", "fast", "flow", "hd", "length", "network", "fp32"]
ON_A_GPU = ["clip", "network", "rgb", "hour", "hd_batch", "flow"]
NEED_DATA = ["idle", "trained", "phrases", "start", "profile"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=", ".join(dict.fromkeys(ON_A_CPU + NEED_DATA + ON_A_GPU))
    )
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.device)
    parts = ON_A_GPU if benchmark.on_gpu else ON_A_CPU + NEED_DATA * benchmark.has_data
    print(processor())
    if arguments.device.startswith("cuda"):
        print(f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}")
    with tempfile.TemporaryDirectory() as folder:
        real = weights.locate(I3D().source)
        write_weights(Path(folder), load_state(real) if real else untrained_state())
        if real:  # the very file, so that cached features still fit
            Path(folder, real.name).write_bytes(real.read_bytes())
        os.environ["ACTDET_WEIGHTS"] = folder
        print_header("Work", "actdet", "Against", "Ratio", "Target")
        for part in arguments.parts or parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
