"""A decoded frame as RGB at another size. Nearly all video is 8-bit YUV, which gets a fast path."""

from functools import cache
from typing import cast

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from actdet.arrays import Floats, Pixels
from actdet.video import hdr

_YUV = {f"yuv{full}{chroma}p" for full in ("", "j") for chroma in (420, 422, 444)} | {"nv12"}
# The shares of red and blue in luma, by FFmpeg's number for the matrix (ITU-T H.273).
_BT_601 = (0.299, 0.114)
_LUMA_SHARES = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593), 2: _BT_601, 5: _BT_601, 6: _BT_601}
# A picture is halved while it stays this much larger than wanted, so that the final filter still
# decides how sharp it is.
OVERSAMPLING = 1.5
# Without full chroma interpolation, swscale takes a short cut that darkens by over one level.
_EXACT = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT


class Scaler:
    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._reformatter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> Pixels:
        if hdr.needs_mapping(frame):
            # Planar, because swscale garbles packed 16-bit RGB where it does not also scale.
            signal = self._scaled(frame, "gbrp16le", ColorRange.JPEG).to_ndarray()
            return hdr.mapped(np.asarray(signal, np.uint16), frame)
        if frame.format.name not in _YUV or frame.colorspace not in _LUMA_SHARES:
            return np.asarray(self._scaled(frame, "rgb24", ColorRange.JPEG).to_ndarray(), np.uint8)
        full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        small = self._halved(frame)
        yuv = self._scaled(small, "yuvj444p" if full_range else "yuv444p", small.color_range)
        return cv2.transform(cv2.merge(_planes(yuv)), _to_rgb(frame.colorspace, full_range))

    def _scaled(self, frame: VideoFrame, form: str, colour_range: int) -> VideoFrame:
        return self._reformatter.reformat(
            frame,
            *self._size,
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


def _planes(frame: VideoFrame) -> list[Pixels]:
    """Views of the frame's own memory. NV12 holds both colours in its second plane."""
    views = []
    for index, plane in enumerate(frame.planes):
        depth = 2 if index and frame.format.name == "nv12" else 1
        rows = np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)[
            :, : depth * plane.width
        ]
        views.append(rows.reshape(plane.height, plane.width, depth))
    return views


@cache
def _to_rgb(matrix: int, full_range: bool) -> Floats:
    """The affine map (3 × 4) from 8-bit YUV to RGB."""
    red, blue = _LUMA_SHARES[matrix]
    from_rgb = np.array([[red, 1 - red - blue, blue]] * 3)
    from_rgb[1] = ([0, 0, 1] - from_rgb[0]) / (2 - 2 * blue)
    from_rgb[2] = ([1, 0, 0] - from_rgb[0]) / (2 - 2 * red)
    linear = np.linalg.inv(from_rgb) * (1 if full_range else 255 / np.array([219, 224, 224]))
    return np.column_stack([linear, -linear @ [0 if full_range else 16, 128, 128]])
