"""HDR and wide-gamut video as an ordinary screen shows it (ITU-R BT.2100, BT.2408, BT.2087)."""

from functools import cache

import cv2
import numpy as np
from av import VideoFrame

from actdet.arrays import Floats, Integers, Pixels

PQ, HLG, BT_2020 = 16, 18, 9  # FFmpeg's numbers for transfers and primaries
WHITE_NITS = 203  # the brightness of a sheet of paper in HDR, which becomes white
HLG_PEAK_NITS, HLG_GAMMA = 1000, 1.2
SCREEN_GAMMA = 2.4
KNEE = 0.75  # of white. Brighter light is compressed, so that highlights keep some detail
_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_TO_BT_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def needs_mapping(frame: VideoFrame) -> bool:
    return frame.color_trc in (PQ, HLG) or frame.color_primaries == BT_2020


def mapped(rgb: Integers, frame: VideoFrame) -> Pixels:
    """`rgb` is the frame's signal in 16 bits."""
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
    """For each signal level: the screen's light in whites, or for HLG the scene's."""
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
