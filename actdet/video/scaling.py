"""A decoded frame as RGB at another size, as an ordinary screen shows it.

Nearly all video is 8-bit YUV, which gets a fast path. HDR and wide-gamut video is tone-mapped
(ITU-R BT.2100, BT.2408, BT.2087).
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from actdet.support.arrays import Floats, Integers, Pixels

_YUV = {f"yuv{full}{chroma}p" for full in ("", "j") for chroma in (420, 422, 444)}
# The shares of red and blue in luma, by FFmpeg's number for the matrix (ITU-T H.273).
_BT_601 = (0.299, 0.114)
_LUMA_SHARES = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593), 2: _BT_601, 5: _BT_601, 6: _BT_601}
# A picture is halved while it stays this much larger than wanted, so that the final filter still
# decides how sharp it is.
OVERSAMPLING = 1.5
# Without full chroma interpolation, swscale takes a short cut that darkens by over one level.
_EXACT = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT

PQ, HLG, BT_2020 = 16, 18, 9  # FFmpeg's numbers for transfers and primaries
WHITE_NITS = 203  # the brightness of a sheet of paper in HDR, which becomes white
HLG_PEAK_NITS, HLG_GAMMA = 1000, 1.2
SCREEN_GAMMA = 2.4
KNEE = 0.75  # of white. Brighter light is compressed, so that highlights keep some detail
_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_TO_BT_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


# OpenCV's number of threads when each running video started. The first is the caller's own.
_threads_before: list[int] = []
_CHANGING_THREADS = threading.Lock()


@contextmanager
def one_opencv_thread() -> Iterator[None]:
    """Limits OpenCV to one thread. The cores are busy already, and its threads only add work.

    The setting is global, so the last of several concurrent blocks restores the caller's value.
    """
    with _CHANGING_THREADS:
        _threads_before.append(cv2.getNumThreads())
        if _threads_before[-1] != 1:
            cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _CHANGING_THREADS:
            if (before := _threads_before.pop()) != 1:
                cv2.setNumThreads(before)


class Scaler:
    """Turns frames into RGB of one size. Any number of threads may use it.

    It has two stages, so that a frame which is never looked at costs only the first.
    """

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._reformatters = threading.local()

    def shrunk(self, frame: VideoFrame) -> VideoFrame:
        """The frame in a form that takes little memory."""
        if needs_tone_mapping(frame):
            # Planar, because swscale garbles packed 16-bit RGB where it does not also scale.
            signal = self._scaled(frame, "gbrp16le", ColorRange.JPEG).to_ndarray()
            return VideoFrame.from_ndarray(tone_mapped(np.asarray(signal, np.uint16), frame))
        if frame.format.name == "nv12":  # from a GPU's decoder, with U and V in one plane
            frame = self._scaled(frame, "yuv420p", frame.color_range, (frame.width, frame.height))
        if frame.format.name not in _YUV or frame.colorspace not in _LUMA_SHARES:
            return self._scaled(frame, "rgb24", ColorRange.JPEG)
        return self._halved(frame)

    def rgb(self, shrunk: VideoFrame) -> Pixels:
        form = shrunk.format.name
        if form == "rgb24":
            return np.asarray(shrunk.to_ndarray(), np.uint8)
        full_range = shrunk.color_range == ColorRange.JPEG or form.startswith("yuvj")
        yuv = self._scaled(shrunk, "yuvj444p" if full_range else "yuv444p", shrunk.color_range)
        return cv2.transform(cv2.merge(_planes(yuv)), _to_rgb(shrunk.colorspace, full_range))

    def _scaled(
        self, frame: VideoFrame, form: str, colour_range: int, size: tuple[int, int] | None = None
    ) -> VideoFrame:
        # Each thread has a reformatter for each format, because setting one up is slow.
        reformatter = vars(self._reformatters).setdefault(form, VideoReformatter())
        return reformatter.reformat(
            frame,
            *(size or self._size),
            format=form,
            interpolation=_EXACT,
            src_color_range=frame.color_range,
            dst_color_range=colour_range,
            threads=1,
        )

    def _halved(self, frame: VideoFrame) -> VideoFrame:
        """Averaging 2×2 pixels runs at the speed of memory, where swscale's long filters do not."""
        while (
            frame.width % 4 == frame.height % 4 == 0
            and frame.width >= 2 * OVERSAMPLING * self._size[0]
            and frame.height >= 2 * OVERSAMPLING * self._size[1]
        ):
            half = VideoFrame(frame.width // 2, frame.height // 2, frame.format.name)
            half.colorspace, half.color_range = frame.colorspace, frame.color_range
            for source, target in zip(_planes(frame), _planes(half), strict=True):
                cv2.resize(source, target.shape[1::-1], target, interpolation=cv2.INTER_AREA)
            frame = half
        return frame


def thumbnail(shrunk: VideoFrame, size: tuple[int, int]) -> Pixels:
    """The frame's brightness and its two colour channels, as 3 × height × width."""
    width, height = size
    small, channels = np.empty((3, height, width), np.uint8), _planes(shrunk)
    if len(channels) == 1:
        channels = list(cv2.split(cv2.cvtColor(channels[0], cv2.COLOR_RGB2YUV)))
    for index, channel in enumerate(channels):
        rows, columns = channel.shape
        while columns > 2 * width and rows > 2 * height:
            rows, columns = rows // 2, columns // 2
            channel = cv2.resize(channel[: 2 * rows, : 2 * columns], (columns, rows))
        cv2.resize(channel, size, small[index])  # at a half, bilinear is the mean of 2×2 pixels
    return small


def _planes(frame: VideoFrame) -> list[Pixels]:
    """Views of the frame's own memory. RGB has one plane, with three channels."""
    channels = (3,) if frame.format.is_rgb else ()
    return [
        np.ndarray(
            (plane.height, plane.width, *channels),
            np.uint8,
            cast(bytes, plane),
            strides=(plane.line_size, *channels, 1),
        )
        for plane in frame.planes
    ]


@cache
def _to_rgb(matrix: int, full_range: bool) -> Floats:
    """The affine map (3 × 4) from 8-bit YUV to RGB."""
    red, blue = _LUMA_SHARES[matrix]
    from_rgb = np.array([[red, 1 - red - blue, blue]] * 3)
    from_rgb[1] = ([0, 0, 1] - from_rgb[0]) / (2 - 2 * blue)
    from_rgb[2] = ([1, 0, 0] - from_rgb[0]) / (2 - 2 * red)
    linear = np.linalg.inv(from_rgb) * (1 if full_range else 255 / np.array([219, 224, 224]))
    return np.column_stack([linear, -linear @ [0 if full_range else 16, 128, 128]])


def needs_tone_mapping(frame: VideoFrame) -> bool:
    return frame.color_trc in (PQ, HLG) or frame.color_primaries == BT_2020


def tone_mapped(rgb: Integers, frame: VideoFrame) -> Pixels:
    """The picture as an ordinary screen shows it. `rgb` is the frame's signal in 16 bits."""
    light = _light(frame.color_trc)[rgb]
    if frame.color_trc == HLG:
        luminance = (light @ _LUMA)[..., None]
        light *= luminance ** (HLG_GAMMA - 1) * (HLG_PEAK_NITS / WHITE_NITS)
    if frame.color_primaries == BT_2020:
        light = cv2.transform(light, _TO_BT_709).clip(0)
    if frame.color_trc in (PQ, HLG):
        # All channels are dimmed alike, which keeps the hue.
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(KNEE)
        light *= ((KNEE + (1 - KNEE) * np.tanh((peak - KNEE) / (1 - KNEE))) / peak)[..., None]
    return np.rint(255 * light.clip(0, 1) ** np.float32(1 / SCREEN_GAMMA)).astype(np.uint8)


@cache
def _light(transfer: int) -> Floats:
    """Maps each signal level to display light, with white as 1, or for HLG to scene light."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == PQ:
        power = signal ** (32 / 2523)
        ratio = (power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)
        light = 10_000 / WHITE_NITS * ratio ** (16384 / 2610)
    elif transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, upper)
    else:
        light = signal**SCREEN_GAMMA
    return light.astype(np.float32)
