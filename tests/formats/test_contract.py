"""What every entry of the table of formats must do. A new one needs a writer, or a sample here."""

import json
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pytest
from factories import noise_video

import actdet
from actdet import Region, Segment, Timeline, Track, VideoTimeline, formats
from actdet.api.writing import OUTPUTS
from actdet.formats.read_options import ReadOptions
from actdet.timeline import MadeBy, StepScores

VIA = {
    "attribute": {},
    "file": {"1": {"fname": "v"}},
    "view": {"1": {"fid_list": ["1"]}},
    "metadata": {"m": {"vid": "1", "z": [1, 2], "xy": [], "av": {"1": "c001"}}},
}
# Each says that c001 lasts from 1 to 2 s in the video v, at 2 frames a second.
SAMPLES = {
    "JSON of dense labels": json.dumps({"v": {"actions": [[1, 2, 4]]}}),
    "VIA project": json.dumps(VIA),
    "VIA export": 'file_list,temporal_coordinates,metadata\n"[""v""]","[1,2]","{""1"":""c001""}"',
    "BORIS export": "Behavior,Start (s),Stop (s),Media file,Behavior type\nc001,1,2,v,STATE",
    "ELAN export": "tier\t\t1.000\t2.000\tc001",
    "Charades labels": "id,length,actions\nv,3,c001 1 2",
    "MS-TCN labels": "background\nbackground\nc001\nc001\n",
    "Observer XT event log": "Time_Relative_sf,Duration_sf,Behavior,Event_Type\n"
    "1,1,c001,State start",
    "TSU labels": "event,start_frame,end_frame\nc001,2,4",
}


def found(*names):
    steps = StepScores.of_labels(np.arange(4.0), {"c001": np.array([0, 1.0, 0])})
    segments = [Segment("c001", 1, 2, 1.0)]
    videos = {name: VideoTimeline(segments, 3, steps=steps, trained_on=True) for name in names}
    return Timeline(videos, MadeBy(kind="trained"))


@pytest.mark.parametrize("form", [f for f in formats.FORMATS if f.read], ids=lambda f: f.name)
def test_a_file_is_read_by_its_own_format_and_no_other(form, monkeypatch):
    if form.write:
        actdet.write(found("v"), path := Path(f"v{form.written_to[0]}"), label_rate=2)
    else:
        (path := Path(f"v{form.read_from[0]}")).write_text(SAMPLES[form.name])
    options = ReadOptions(rate=2, rate_is_for_output=True)
    among_all = formats.read(path, options)
    monkeypatch.setattr(formats, "FORMATS", [form])
    [(name, video)] = formats.read(path, options).videos.items()
    assert (name, video.segments) == ("v", among_all.videos["v"].segments)
    assert video.steps or [(s.label, s.start, s.end) for s in video.segments] == [("c001", 1, 2)]
    assert video.trained_on == form.holds_trained_on


@pytest.mark.parametrize("ending", OUTPUTS)
def test_shards_of_one_video_each_keep_all_results(ending):
    Path("project_config.yaml").write_text("project: {class_names: [background, c001]}")
    for name in "ab":
        noise_video(f"{name}.mp4")
        timeline, track = found(name), Track.of("actor 1", 0, np.ones((3, 4)))
        timeline.videos[name].regions = [Region(track.name, (0, 0, 64, 48), (track,), "1")]
        actdet.write(timeline, f"out{ending}", is_shard=True)
    if OUTPUTS[ending].is_per_video:
        ending = OUTPUTS[ending].file_ending or ending
        assert sorted(path.name for path in Path("out").iterdir()) == [f"a{ending}", f"b{ending}"]
    else:
        assert Path(f"out.1{ending}").read_bytes() != Path(f"out{ending}").read_bytes()


def test_readers_take_no_fingerprint_and_change_no_option(monkeypatch):
    path = str(noise_video("v.mp4").resolve())
    names = "l/v.eaf", "l/v.boris"
    for name in names:
        actdet.write(Timeline({"v": VideoTimeline([Segment("a", 0, 0.2)], path=path)}), name)
    monkeypatch.setattr("actdet.support.files.fingerprint", pytest.fail)
    for source in (*names, "l"):
        video = actdet.read(source).videos["v"]
        assert (video.path, video.fingerprint) == (path, None)
    with pytest.raises(FrozenInstanceError):
        ReadOptions().rate = 25
