"""Reading parts of a video by seeking."""

import math
from pathlib import Path

import numpy as np
import pytest
from factories import grey, write_video

from actdet.video.excerpts import Excerpts

FRAMES, PIXELS = 300, 64 * 48


def number_of(pixels):
    left, right = (round((half.mean() - 20) / 12) for half in np.hsplit(pixels, 2))
    return 18 * left + right


def numbered(count=FRAMES):
    return (np.hstack([grey(20 + 12 * x, (32, 48)) for x in divmod(i, 18)]) for i in range(count))


@pytest.mark.parametrize(("name", "rate"), [("v.mp4", 25), ("v.ts", 30), ("v.h264", 25)])
def test_each_instant_at_or_near_a_frames_edge_has_one_picture(name, rate):
    write_video(name, numbered(), rate=rate, format={"v.ts": "mpegts"}.get(name))
    rng = np.random.default_rng(0)
    frames = [*sorted(rng.integers(1, FRAMES, 60).tolist()), *rng.integers(1, FRAMES, 10).tolist()]
    with Excerpts(Path(name), FRAMES / rate) as video:
        for frame in frames:
            edge = frame / rate
            rounded = edge, math.nextafter(edge, 0), math.nextafter(edge, 99), edge - 5e-7
            wanted = {edge - 1e-4: [frame - 1], edge + 1e-4: [frame], edge - 1e-6: None}
            for time in rng.permutation([*rounded, *wanted]).tolist()[:3]:
                shown = [number_of(pixels) for pixels, _, _ in video.between(time, time, PIXELS)]
                expected = wanted.get(time, [frame])
                assert shown == expected if expected else shown in ([frame - 1], [frame])
            part = video.between(rng.choice(rounded), rng.choice(rounded) + 2 / rate, PIXELS)
            assert [number_of(x[0]) for x in part] == list(range(frame, min(frame + 2, FRAMES)))


def test_instants_past_the_end_do_not_decode_the_video_again(monkeypatch):
    write_video("v.h264", numbered(20))
    with Excerpts(Path("v.h264"), None) as video:
        with monkeypatch.context() as patch:
            patch.delattr("actdet.video.Video._open")
            assert [list(video.between(time, time, PIXELS)) for time in (1, 2, 3)] == [[]] * 3
        assert [number_of(pixels) for pixels, _, _ in video.between(0.5, 0.5, PIXELS)] == [12]
