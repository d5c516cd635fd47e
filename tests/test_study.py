"""Follows "From videos to a paper" in docs/study.md, command by command."""

import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from factories import ROOT, moving, write_video

import actdet
from actdet.timeline import Segment, VideoTimeline

SECONDS = 16


def runs_of(day):
    """The spans in which the animal of each cage runs."""
    return {"left": [(1 + day / 2, 4 + day / 2), (10, 13)], "right": [(5 + day, 9 + day)]}


def film(day):
    scene = moving(1, (640, 240))[0]
    for time in np.arange(0, SECONDS, 0.1):
        shown = scene.copy()
        for left, spans in zip((0, 320), runs_of(day).values(), strict=True):
            ran = sum(np.clip(time, *span) - span[0] for span in spans)
            centre = left + 160 + round(90 * np.cos(4 * ran)), 120 + round(60 * np.sin(4 * ran))
            cv2.circle(shown, centre, 40, (0, 0, 0), -1)
        yield shown


def code(project, days, delay=0):
    videos = {
        f"day{day}": VideoTimeline(
            [
                Segment("run", start + delay, end, subject=cage)
                for cage, spans in runs_of(day).items()
                for start, end in spans
            ],
            duration=SECONDS,
            path=str(Path(f"videos/day{day}.mp4").resolve()),
        )
        for day in days
    }
    actdet.write(actdet.Timeline(videos), project)


def test_the_study_leads_from_videos_to_tables_and_figures(cli, monkeypatch):
    monkeypatch.setattr("actdet.backbones.i3d.I3D.side", 64)
    for day in range(1, 7):
        write_video(f"videos/day{day}.mp4", film(day), rate=10)
    code("coded.boris", [1, 2, 5, 6])
    code("check.boris", [3, 4]), code("second.boris", [3, 4], 0.5)
    page = (ROOT / "docs/study.md").read_text(encoding="utf-8")
    section = page.split("\n## From videos to a paper\n")[1].split("\n## ")[0]
    for line in re.findall(r"^actdet .*", section, re.MULTILINE):
        quicker = ["--set=epochs=20", "--set=members=1"] * line.startswith("actdet train")
        status, _, messages = cli(*shlex.split(line)[1:], *quicker)
        assert status == 0, messages

    assert actdet.evaluate("preds.json", "check.boris").per_class["run"].kappa > 0.7
    # Of 64 s, both code 17 s, and only one codes 3 s more.
    chance = 20 / 64 * 17 / 64 + 44 / 64 * 47 / 64
    coders = actdet.evaluate("second.boris", "check.boris").per_class["run"]
    assert coders.kappa == pytest.approx((61 / 64 - chance) / (1 - chance))
    totals = pd.read_csv("totals.csv").set_index(["video", "subject"])
    assert totals.loc["day4", "count"].to_dict() == {"left": 2, "right": 1}
    assert totals.loc["day4", "total_s"].tolist() == pytest.approx([6, 4], abs=1.5)
    assert set(totals.observed_s) == {SECONDS}
    assert pd.read_csv("bins.csv").total_s.sum() == pytest.approx(totals.total_s.sum())
    assert set(pd.read_csv("transitions.csv").subject) == {"left"}
    assert pd.read_csv("bouts/day4.frames.csv").shape[0] == 10 * SECONDS
    assert all(word in Path("study.ethogram.svg").read_text() for word in ("day4", "right", "run"))
    assert actdet.info("labelled/day4.mp4")["stated_duration_s"] == pytest.approx(SECONDS, abs=0.2)
