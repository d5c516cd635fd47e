"""What the benchmarks share: the data, a cache of features, and Markdown tables."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import actdet
from actdet.support.files import cache_folder

DATA = Path(os.environ.get("ACTDET_DATA", Path(__file__).parents[2] / "shared" / "data"))
# The benchmarks make their videos and stand-in weights as the tests do.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(*arguments):
    """Of a whole Python process, start-up included."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    seconds, peak = map(float, run.stdout.split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3))


def features_of(name, **recipe):
    """The feature files of a data set by video id. They are extracted once for each recipe."""
    words = (key if value is True else str(value) for key, value in recipe.items())
    folder = cache_folder() / "benchmarks" / "-".join([name, *words])
    return actdet.extract(DATA / name, folder, **recipe)


def processor():
    info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    flags = [flag for flag in ("avx2", "avx512f", "avx_vnni", "avx512_vnni") if flag in info]
    return f"{name[1] if name else platform.processor()}, {os.cpu_count()} cores, {' '.join(flags)}"


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def percent(fraction):
    return "" if fraction is None else f"{100 * fraction:.1f}"
