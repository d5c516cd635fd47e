"""Makes deep grey and transparent pictures visible, where a plain conversion gives black."""

from collections.abc import Iterable

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange

BACKDROP = 128  # a grey against which both black and white shapes show
OUTLYING_PERCENT = 0.1  # of a frame's pixels at either end, such as a sensor's dead ones

Levels = tuple[float, float]  # the values that become black and white


def is_deep_grey(frame: VideoFrame) -> bool:
    [first, *others] = frame.format.components
    return frame.format.name.startswith("gray") and not others and 8 < first.bits <= 16


def has_alpha(frame: VideoFrame) -> bool:
    return any(component.is_alpha for component in frame.format.components)


def used_levels(frames: Iterable[VideoFrame]) -> Levels | None:
    """The range that deep grey frames use, or None if it is half of all their levels or more."""
    ends, top = [], 0
    for frame in filter(is_deep_grey, frames):
        values, top = _values(frame), (1 << frame.format.components[0].bits) - 1
        # Depth cameras mark with either extreme what they could not measure.
        if len(measured := values[(values > 0) & (values < top)]):
            ends += np.percentile(measured, [OUTLYING_PERCENT, 100 - OUTLYING_PERCENT]).tolist()
    if not ends or max(ends) - min(ends) >= top / 2:
        return None
    # With fewer levels than a screen has, an empty scene's noise would fill the range.
    spare = max(255 - (max(ends) - min(ends)), 0) / 2
    low = max(min(ends) - spare, 0)
    return low, max(max(ends) + spare, low + 255)


def stretched(frame: VideoFrame, levels: Levels) -> VideoFrame:
    if not is_deep_grey(frame):  # the format may change within a stream
        return frame
    low, high = levels
    above = np.maximum(_values(frame), round(low))
    grey = cv2.convertScaleAbs(above, alpha=255 / (high - low), beta=-255 * low / (high - low))
    result = VideoFrame.from_ndarray(grey, "gray")
    result.color_range = ColorRange.JPEG
    return result


def is_transparent(frame: VideoFrame) -> bool:
    return not frame.to_ndarray(format="rgba")[..., 3].any()


def composited(frame: VideoFrame) -> VideoFrame:
    rgba = frame.to_ndarray(format="rgba")
    if rgba[..., 3].min() == 255:
        return frame
    alpha = rgba[..., 3] / np.float32(255)
    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    blend = cv2.blendLinear(rgb, np.full_like(rgb, BACKDROP), alpha, 1 - alpha)
    return VideoFrame.from_ndarray(blend, "rgb24")


def _values(frame: VideoFrame) -> np.ndarray:
    [plane], order = frame.planes, ">" if frame.format.is_big_endian else "<"
    rows = np.frombuffer(memoryview(plane), f"{order}u2").reshape(plane.height, -1)
    return rows[:, : plane.width].astype(np.uint16, copy=False)
