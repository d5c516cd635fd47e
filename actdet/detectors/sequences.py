"""Transforms of sequences (..., steps, channels), for NumPy's arrays and for tensors alike."""

import numpy as np

from actdet.support.arrays import Array, beside, library_of


def with_differences(features: Array) -> Array:
    """Appends each feature's absolute differences to the previous and the next step, summed.

    Unlike the features themselves, these do not depend on a static background.
    """
    xp = library_of(features)
    diffs = abs(features[..., 1:, :] - features[..., :-1, :])
    if not diffs.shape[-2]:
        return xp.concatenate([features, xp.zeros_like(features)], axis=-1)
    diffs = xp.concatenate([diffs[..., :1, :], diffs, diffs[..., -1:, :]], axis=-2)
    return xp.concatenate([features, diffs[..., :-1, :] + diffs[..., 1:, :]], axis=-1)


def input_steps(features: Array, first: int, stop: int, change: bool) -> Array:
    """The network's input for steps `first` to `stop`, clipped to the sequence.

    With `change`, the temporal differences are appended, as computed on the whole sequence.
    """
    first = max(first, 0)
    if not change:
        return features[..., first:stop, :]
    before = min(first, 1)
    extended = with_differences(features[..., first - before : stop + 1, :])
    return extended[..., before : before + stop - first, :]


def stretched(features: Array, positions: int) -> Array:
    """Resamples the features to `positions` steps, by linear interpolation."""
    steps = features.shape[-2]
    if positions == steps:
        return features
    places = ((np.arange(positions) + 0.5) * steps / positions - 0.5).clip(0, steps - 1)
    before, after = (features[..., x.astype(int), :] for x in (places, np.ceil(places)))
    after -= before
    after *= beside(features, places[:, None] % 1)
    return library_of(features).add(after, before, out=after)
