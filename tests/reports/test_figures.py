"""The ethogram, the figure of one video, their fonts, and the frame with a grid."""

import io
from pathlib import Path

import numpy as np
import pytest
from defusedxml.ElementTree import fromstring
from factories import grey, write_labels, write_video
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from actdet import Segment, Timeline, VideoTimeline
from actdet.reports import ethogram, figure
from actdet.timeline import Lane, Region, StepScores

BLUE, ORANGE, NOT_CODED = "#0072B2", "#E69F00", "#dcdfe4"


def texts_of(svg):
    return [text.text for text in fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def having(png, colour, within=0.01):
    return np.abs(imread(io.BytesIO(png))[..., :3] - to_rgb(colour)).max(axis=2) < within


def test_bars_lie_at_their_times_and_share_the_row_where_they_overlap():
    video = VideoTimeline([Segment("a", 0, 40), Segment("b", 20, 60)], 100, coded=[(0, 80)])
    png = ethogram.draw(Timeline({"v": video}), "png")
    row = np.flatnonzero(having(png, BLUE).sum(axis=1) > 200)
    a, b, blank = (having(png, c)[row[2] : row[-2]].mean(axis=0) for c in (BLUE, ORANGE, NOT_CODED))
    left, right = np.argmax(a > 0), np.flatnonzero(blank > 0.5)[-1]
    at = np.interp([1, 19, 21, 39, 41, 59, 61, 79, 81], [0, 100], [left, right]).astype(int)
    assert a[at] == pytest.approx([1, 1, 0.5, 0.5, 0, 0, 0, 0, 0], abs=0.05)
    assert b[at] == pytest.approx([0, 0, 0.5, 0.5, 1, 1, 0, 0, 0], abs=0.05)
    assert blank[at] == pytest.approx([0] * 8 + [1], abs=0.05)


def test_an_instant_in_a_day_shows():
    def orange(end):
        segments = [Segment("a", 0, 86_400), Segment("b", 40_000, end)]
        return having(ethogram.draw(Timeline({"v": VideoTimeline(segments)}), "png"), ORANGE)

    for pixels in (orange(40_000.1), orange(40_000)):
        assert pixels[np.flatnonzero(pixels.any(axis=1))[0]].sum() in (2, 3)


def test_rows_and_the_legend_name_what_is_drawn_as_text():
    labels = ["歩く", "$x^$", "_<b>&"]
    segments = [Segment(label, 0, 1, subject=f"cage {9 + i}") for i, label in enumerate(labels)]
    videos = {
        "day 1": VideoTimeline(segments, 9, lost=[(2, 3)], regions=[Region("idle", (0, 0, 9, 9))]),
        "day 2": VideoTimeline([Segment("歩く", 0, 1)], 9),
    }
    texts = texts_of(svg := ethogram.draw(Timeline(videos), "svg"))
    rows = ["idle", "cage 9", "cage 10", "cage 11", "(no subject)"]
    assert [text for text in texts if text in rows] == rows
    assert {*labels, *videos, "not readable", "no label"} <= set(texts)
    assert not {"not coded", "ambiguous"} & set(texts)
    assert ethogram.draw(Timeline(videos), "svg") == svg


def test_videos_of_one_subject_each_take_one_line():
    videos = {"v": VideoTimeline([Segment("a", 0, 1, subject="m1")]), "w": VideoTimeline()}
    assert {"v: m1", "w"} <= set(texts_of(ethogram.draw(Timeline(videos), "svg")))


def test_the_limits_are_stated(caplog):
    videos = {f"v{i}": VideoTimeline([Segment(f"l{i % 23}", 0, 1 + i % 23)], 30) for i in range(62)}
    texts = texts_of(ethogram.draw(Timeline(videos), "svg"))
    assert {"v59", "l3", "3 other labels", "Time (min:s). Not shown: 2 more rows"} <= set(texts)
    assert not {"v60", "l2"} & set(texts)
    assert "leaves out 2" in caplog.text and "Grey: l0, l1, l2" in caplog.text
    palette = ethogram.Palette.of(Timeline(videos))
    assert len({str(palette.style(palette.index(f"l{i}"))) for i in range(23)}) == 21


@pytest.mark.parametrize("videos", [{}, {"v": VideoTimeline()}])
def test_a_pdf_is_as_wide_as_a_journal_and_has_truetype(videos):
    pdf = ethogram.draw(Timeline(videos), "pdf")
    assert b"/MediaBox [ 0 0 510.2" in pdf and b"/FontFile2" in pdf  # 180 mm in points


def test_the_figure_of_a_video_has_a_lane_and_a_curve_for_each_subject():
    segments = [Segment("run", 0, 1, 0.9, (0, 0.2), subject=name) for name in "ba"]
    steps = StepScores(np.arange(3.0), {Lane("a", "run"): np.array([0.9, 0.1])})
    texts = texts_of(figure.draw("v", VideoTimeline(segments, 2, steps=steps), "svg"))
    assert [text for text in texts if "run" in text] == ["a: run", "b: run"]
    assert texts[-3:] == ["found (darker is surer)", "score, from 0 to 1", "boundary interval"]


def test_true_labels_join_the_lanes_of_a_detector_without_subjects():
    video = VideoTimeline([Segment("run", 0, 1, 0.9)], truth=[Segment("run", 0, 1, subject="a")])
    assert [text for text in texts_of(figure.draw("v", video, "svg")) if "run" in text] == ["run"]


def test_a_font_of_the_system_draws_what_it_has_and_the_rest_is_spelt(monkeypatch, caplog):
    """The font's one letter is a long black bar."""
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in ((0, 700), (9000, 700), (9000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    font.setupGlyphOrder([".notdef", "bar"])
    font.setupCharacterMap({0x10FF00: "bar"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "bar": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (500, 0), "bar": (9000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Bar", "styleName": "Regular", "psName": "Bar"})
    font.setupOS2()
    font.setupPost()
    font.save(path := str(Path("bar.ttf").resolve()))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path, __file__])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    png = figure.draw("v", VideoTimeline([Segment("\U0010ff00", 0, 1)]), "png")
    assert (having(png, "black")[:, :150].sum(axis=1) > 130).sum() >= 9
    assert not caplog.text
    with figure.styled(["a\U0010ff01"], "png", 9) as legible:
        assert legible("a\U0010ff01") == "a[U+10FF01]"
    assert "No font here" in caplog.text


def extent(pixels):
    """Left, top, right and bottom of the columns and rows in which many pixels are set."""
    columns, rows = (np.flatnonzero(pixels.sum(axis=axis) > 100) for axis in (0, 1))
    return np.array([columns[0], rows[0], columns[-1], rows[-1]])


def test_a_region_is_drawn_at_its_pixels_of_the_upright_frame(cli):
    stored = grey(0, (200, 100))
    stored[...] = 0, 0, 255
    stored[20:60, 40:120] = 255, 0, 255  # upright, it lies at 20,80,40,80
    write_video("v.mp4", [stored] * 3, configure=lambda stream: stream.set_display_rotation(90))
    status, output, _ = cli("info", "v.mp4", "-o", "f.png", "--crop", "a=20,80,40,80")
    assert (status, "width" in output) == (0, True)
    png = Path("f.png").read_bytes()
    outline = having(png, "#F0E442")
    assert extent(outline) == pytest.approx(extent(having(png, "#ff00ff", 0.1)), abs=8)


@pytest.mark.parametrize("box", ["40,0,40,40", "900,900,40,40"])
def test_a_region_outside_the_picture_is_red_and_named(cli, box):
    write_video("v.mp4", [grey(128)] * 3)
    status, _, messages = cli("info", "v.mp4", "-o", "f.png", "--crop", f"a={box}")
    assert (status, "outside the picture, which is 64 × 48" in messages) == (0, True)
    assert having(Path("f.png").read_bytes(), "#dc2626")[:-60].sum() > 300  # above the legend


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("l.csv -o f.png", "l.csv is no video"),
        ("l.csv --crop 0,0,40,40", "l.csv is no video"),
        ("v.mp4 -o v.mp4", "must end in .png"),
        ("v.mp4 --crop 0,0,40,40", "Add -o"),
    ],
)
def test_a_frame_needs_a_video_and_a_png(cli, arguments, message):
    write_video("v.mp4", [grey(128)] * 3)
    write_labels("l.csv", [("v", "x", 0, 1)])
    status, _, messages = cli("info", *arguments.split())
    assert (status, message in messages, Path("f.png").exists()) == (2, True, False)


def test_an_instant_shows_in_the_figure_of_one_video():
    def true_pixels(end):
        video = VideoTimeline([Segment("a", 0, 9, 0.5)], 3600, truth=[Segment("a", 1800, end)])
        return having(figure.draw("v", video, "png"), figure.TRUE).sum()

    assert true_pixels(1800) > true_pixels(1800.001)
